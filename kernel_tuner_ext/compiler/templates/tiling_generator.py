"""The loop variables and tile positions that the tiled and the pipelined generator share."""

import math
from collections.abc import Iterable, Mapping, Sequence

from kernel_tuner_ext.compiler.emit.elements import widening_functions
from kernel_tuner_ext.compiler.emit.frame import address, read_names, store_output, value_of, weighted
from kernel_tuner_ext.compiler.emit.indexing import Linear, flatten, unflatten
from kernel_tuner_ext.compiler.emit.languages import STATIC_SHARED_BYTES, Language
from kernel_tuner_ext.compiler.emit.partials import store_partials
from kernel_tuner_ext.compiler.emit.staging import Dimension
from kernel_tuner_ext.compiler.emit.statements import If, Statement, nest
from kernel_tuner_ext.compiler.ir import ACCUMULATOR_BYTES, Axis, Index, Read
from kernel_tuner_ext.compiler.templates.tiling import Tiling


class TilingGenerator:
    """Subclasses add the K loop. `origin`, `offset` and `absolute` are positions along each axis: of the
    block's tile, within it, and their sum.
    """

    def __init__(self, schedule: Tiling, language: Language) -> None:
        self.schedule, self.workload, self.language = schedule, schedule.workload, language
        axes, self.factors = self.workload.axes, self._levels()
        self.names = read_names(self.workload.reads)
        self.widening = widening_functions(language, self.workload.reads[0].tensor)
        self.thread = Linear.variable("tid", schedule.threads)
        self.origin = {axis: self._variable(axis, "tile") * tile for axis, tile in schedule.tiles.items()}
        self.offset = {axis: self._combine(axis, list(levels)[1:]) for axis, levels in self.factors.items()}
        self.absolute = {axis: self.origin[axis] + self.offset[axis] for axis in self.factors}
        own = [self._combine(axis, ["vthread", "outer", "inner"]) for axis in axes]
        self.own_output = flatten(own, [position.maximum + 1 for position in own])
        self.accumulator = f"acc[{self.own_output}]"

    def _levels(self) -> dict[Axis, dict[str, int]]:
        """Each axis's levels with their counts, outermost first."""
        return {axis: {"tile": self.schedule.tile_count(axis), **own} for axis, own in self.schedule.levels.items()}

    def _variable(self, axis: Axis, level: str) -> Linear:
        return Linear.variable(f"{axis.name}_{level}_i", self.factors[axis][level])

    def _combine(self, axis: Axis, levels: Sequence[str]) -> Linear:
        return flatten([self._variable(axis, level) for level in levels], [self.factors[axis][x] for x in levels])

    def _loops(self, axes: Iterable[Axis], level: str, body: Sequence[Statement]) -> list[Statement]:
        loops = [(f"{axis.name}_{level}_i", self.factors[axis][level]) for axis in axes]
        return nest(loops, body, replicated=level == "vthread")

    def _declare_tiles(self, size_bytes: int) -> tuple[str, int]:
        """The declaration of shared memory, and the dynamic shared bytes that the launch must ask for."""
        dynamic = self.language.dynamic_shared if size_bytes > STATIC_SHARED_BYTES else None
        declaration = (dynamic or self.language.shared).format(name="tiles", size=size_bytes // ACCUMULATOR_BYTES)
        return declaration, size_bytes if dynamic else 0

    def _positions(self, name: str, axes: Sequence[Axis], level: str) -> list[str]:
        shape = [self.factors[axis][level] for axis in axes]
        positions = unflatten(Linear.variable(name, math.prod(shape)), shape)
        return [
            f"const int {axis.name}_{level}_i = {position};"
            for axis, position in zip(axes, positions, strict=True)
            if position.terms
        ]

    def _for_each_output(self, statement: Statement) -> list[Statement]:
        axes = self.workload.axes
        return self._loops(axes, "outer", self._loops(axes, "inner", self._loops(axes, "vthread", [statement])))

    def _dimensions(self, read: Read, box: Sequence[int], strides: Sequence[int]) -> list[Dimension]:
        """Where the block's tile of an input lies in the tensor, and in shared memory."""
        return [
            Dimension(size, span, Linear() if i.remainder and span == i.divisor else value_of(i, self.origin), stride)
            for i, size, span, stride in zip(read.indices, read.tensor.shape, box, strides, strict=True)
        ]

    def _box_offset(self, index: Index, span: int, offsets: Mapping[Axis, Linear]) -> Linear:
        """Where along a dimension of an input's tile a thread reads."""
        offset, divisor = weighted(index, offsets), index.divisor
        if divisor == 1 or (index.remainder and span < divisor):
            return offset
        shifted = weighted(index, self.origin) % divisor + offset
        return shifted % divisor if index.remainder else shifted // divisor

    def _inside(self, axes: Iterable[Axis]) -> list[str]:
        return [condition for axis in axes for condition in self.absolute[axis].within(axis.extent)]

    def _store(
        self, value: str, at: Mapping[Axis, Linear], before: Sequence[Statement] = (), parts: int = 1
    ) -> Statement:
        """Store an output, or one of its `parts`, unless its position is beyond the output's end."""
        workload = self.workload
        inside = [condition for axis in workload.axes for condition in at[axis].within(axis.extent)]
        if parts == 1:
            return If(inside, [*before, store_output(workload, self.language, value, at)])
        position = address(workload.output[workload.axes], at)
        return If(inside, [*before, store_partials(workload, self.language, parts, position, [value])])
