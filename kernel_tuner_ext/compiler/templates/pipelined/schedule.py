"""The parameters of the pipelined template."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from kernel_tuner_ext.compiler.ir import ACCUMULATOR_BYTES, Axis, Read, Workload
from kernel_tuner_ext.compiler.templates.base import counted
from kernel_tuner_ext.compiler.templates.packing import Packing, packed
from kernel_tuner_ext.compiler.templates.pipelined.layouts import PACKED, PADDED, WORD_BYTES, Lanes, Layout, lay_out
from kernel_tuner_ext.compiler.templates.split_k import split_phrase
from kernel_tuner_ext.compiler.templates.tiling import ReduceSplit, Split, Tiling, bounding_box, factors_of
from kernel_tuner_ext.core import Params
from kernel_tuner_ext.core.device import ceil_div

MAX_STAGES = 4

MAX_UNROLLED_PRODUCTS = 2560
"""A longer loop body takes seconds to compile, and outgrows the instruction cache."""


def k_axis(workload: Workload) -> Axis:
    """The reduction axis that is split into slices: the longest."""
    return max(workload.reduce_axes, key=lambda axis: axis.extent)


def has_window(workload: Workload) -> bool:
    """Whether it sums along several axes, as a 3x3 convolution does and a matrix product does not."""
    return workload.terms_per_output > k_axis(workload).extent


def packed_dimension(workload: Workload, read: Read) -> int | None:
    """The dimension that packing makes innermost: that of the longest output axis which only this operand has."""
    others = {axis for other in workload.reads if other != read for axis in other.axes}
    own = [d for axis in workload.axes if axis not in others and (d := read.own_dimension(axis)) is not None]
    return max(own, key=read.tensor.shape.__getitem__, default=None)


@lru_cache(maxsize=256)
def _packing(workload: Workload, chosen: tuple[bool, ...]) -> Packing | None:
    pairs = zip(workload.reads, chosen, strict=True)
    return packed(workload, [packed_dimension(workload, read) if is_chosen else None for read, is_chosen in pairs])


@dataclass(frozen=True)
class PipelinedSchedule(Tiling):
    """Register tiles are always unrolled here, so a split's `outer` is 1 and is no parameter.

    Attributes:
        stages: Shared memory holds so many tiles of each input, and the next are copied while one is used.
        k_slices: Split-K within a block: so many groups of threads sum different parts of `k_axis` for the same
            outputs, and add their sums in shared memory. Its parameter is `reduce_threads`, which is 0 for one slice.
        layouts: How each input's tile is stored: `PLAIN`, `PADDED`, `TRANSPOSED` or `PACKED`.
        min_blocks: The compiler is to leave registers for so many blocks on a multiprocessor. 0 leaves that to it.
        split_k: So many blocks share the iterations of a tile's K loop, and a second launch adds their sums. 0 is one.
    """

    template = "pipelined"

    stages: int
    k_slices: int
    layouts: tuple[int, ...]
    min_blocks: int
    split_k: int = 0

    @classmethod
    def from_params(cls, workload: Workload, params: Params) -> "PipelinedSchedule":
        outputs = (factors_of(params, axis, ("vthread", "thread", "inner")) for axis in workload.axes)
        splits = tuple(Split(vthread, thread, 1, inner) for vthread, thread, inner in outputs)
        summed = tuple(ReduceSplit(*factors_of(params, axis, ReduceSplit._fields)) for axis in workload.reduce_axes)
        stages, slices, min_blocks = (int(params.get(name, 0)) for name in ("stages", "reduce_threads", "min_blocks"))
        layouts = tuple(int(params.get(f"layout_{i}", 0)) for i in range(len(workload.reads)))
        split_k = int(params.get("split_k", 0))
        if not 0 < stages <= MAX_STAGES or min(slices, min_blocks, split_k, *layouts) < 0 or max(layouts) > PACKED:
            raise ValueError(f"stages has to be 1 to {MAX_STAGES}, a layout 0 to {PACKED}, and nothing negative")
        return cls(
            workload, splits, summed, int(params["unroll"]), stages, max(1, slices), layouts, min_blocks, split_k
        )

    @property
    def params(self) -> dict[str, int]:
        return {
            **{name: factor for name, factor in self.split_params().items() if not name.endswith("_outer")},
            "unroll": self.unroll,
            "stages": self.stages,
            "reduce_threads": self.k_slices if self.k_slices > 1 else 0,
            **{f"layout_{i}": layout for i, layout in enumerate(self.layouts)},
            "min_blocks": self.min_blocks,
            "split_k": self.split_k,
        }

    def describe(self) -> list[str]:
        sliced = [counted(self.k_slices, "K slice")] if self.k_slices > 1 else []
        phrases = [*super().describe(), counted(self.stages, "stage"), *sliced, *split_phrase(self.split_k)]
        return phrases + ["packed"] * bool(self.packing)

    @cached_property
    def packing(self) -> Packing | None:
        return _packing(self.workload, tuple(x == PACKED for x in self.layouts)) if PACKED in self.layouts else None

    @cached_property
    def main(self) -> "PipelinedSchedule":
        """The schedule of the launch that multiplies, whose tiles are those of any packed copies."""
        if not self.packing:
            return self
        layouts = tuple(PADDED if layout == PACKED else layout for layout in self.layouts)
        return replace(self, workload=self.packing.workload, layouts=layouts)

    @property
    def parts(self) -> int:
        """The blocks that share a tile."""
        return max(1, self.split_k)

    @property
    def part_iterations(self) -> int:
        """Of each such block. The last ones may have fewer."""
        return ceil_div(self.k_iterations, self.parts)

    @cached_property
    def tiles(self) -> dict[Axis, int]:
        tiles = dict(super().tiles)
        tiles[k_axis(self.workload)] *= self.k_slices
        return tiles

    @property
    def threads(self) -> int:
        return super().threads * self.k_slices

    @cached_property
    def boxes(self) -> list[list[int]]:
        """The shape of each input's tile. Where it overhangs its tensor, it is filled with zeros."""
        return [bounding_box(read, self.tiles) for read in self.workload.reads]

    @cached_property
    def unrolled(self) -> dict[tuple[Axis, str], int]:
        """The turns of each reduction loop that is unrolled, by axis and level. Register tiles always are."""
        loops: dict[tuple[Axis, str], int] = {}
        products = self.accumulators
        for level, limit in (("inner", MAX_UNROLLED_PRODUCTS), ("middle", self.unroll)):
            for axis, split in reversed(list(zip(self.workload.reduce_axes, self.reduce_splits, strict=True))):
                products *= getattr(split, level)
                if products > limit:
                    return loops
                loops[axis, level] = getattr(split, level)
        return loops

    @cached_property
    def fragments(self) -> list[list[int]]:
        """The box of each tile that a virtual thread reads in the unrolled inner loops."""
        spans = {axis: self.unrolled.get((axis, "inner"), 1) for axis in self.workload.reduce_axes}
        spans |= {axis: split.outer * split.inner for axis, split in zip(self.workload.axes, self.splits, strict=True)}
        return [bounding_box(read, spans) for read in self.workload.reads]

    @cached_property
    def stored(self) -> list[Layout]:
        """Where each input's tile lies in its part of a stage."""
        workload, sliced = self.workload, k_axis(self.workload)
        levels = [(sliced.name, self.k_slices, self.reduce_splits[workload.reduce_axes.index(sliced)].inner)]
        levels += [(a.name, s.thread, s.outer * s.inner) for a, s in zip(workload.axes, self.splits, strict=True)]
        levels = [level for level in levels if level[1] > 1]
        parts = zip(workload.reads, self.layouts, self.boxes, self.fragments, workload.summed, strict=True)
        return [
            lay_out(kind, tuple(box), tuple(own), summed, _lanes(read, levels))
            for read, kind, box, own, summed in parts
        ]

    @property
    def loads_output_rows(self) -> bool:
        """Whether it has no window, and a thread loads an operand in vectors along the last output axis."""
        last, pairs = self.workload.axes[-1], zip(self.workload.reads, self.stored, strict=True)
        strides = (layout.strides[d] for read, layout in pairs if (d := read.own_dimension(last)) is not None)
        return not has_window(self.workload) and self.splits[-1].inner % 2 == 0 and 1 in strides

    @property
    def stage_size(self) -> int:
        """In words."""
        return sum(layout.size for layout in self.main.stored)

    @property
    def shared_bytes(self) -> int:
        """After the K loop, the same memory holds every thread's sums."""
        return max(WORD_BYTES * self.stages * self.stage_size, ACCUMULATOR_BYTES * self.threads * self.accumulators)


def _lanes(read: Read, levels: Sequence[tuple[str, int, int]]) -> Lanes:
    """`levels` are the axes that threads share out: the name, the threads, and each one's elements."""
    still = (0,) * len(read.indices)
    return tuple([(count, tuple([s * own for s in read.steps.get(name, still)])) for name, count, own in levels])
