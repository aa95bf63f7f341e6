"""A workload's maths as statements that read straight from global memory."""

import math
from collections.abc import Mapping, Sequence

from kernel_tuner_ext.compiler.emit import elements
from kernel_tuner_ext.compiler.emit.frame import epilogue, read_names, value_of
from kernel_tuner_ext.compiler.emit.indexing import Linear, flatten, unflatten
from kernel_tuner_ext.compiler.emit.languages import Language
from kernel_tuner_ext.compiler.emit.statements import If, Statement
from kernel_tuner_ext.compiler.ir import Axis, Read, Workload

Counters = Sequence[tuple[str, tuple[Axis, ...]]]


class OutputStatements:
    """A workload's statements for the output numbered `position`, which accumulate in `acc`.

    Each of `counters` is a variable that numbers some reduction axes together, in row-major order. `values` has
    expressions that stand in for such variables.
    """

    def __init__(
        self,
        workload: Workload,
        language: Language,
        counters: Counters,
        values: Mapping[str, Linear] | None = None,
        acc: str = "acc",
    ) -> None:
        self.workload, self.language, self.acc, self._values = workload, language, acc, values or {}
        self._counter = {axis: (name, axes) for name, axes in [("position", workload.axes), *counters] for axis in axes}
        self._coordinates = {axis: self._number([axis]) for axis in self._counter}

    def start(self) -> str:
        return f"{self.acc} = {elements.start_of(self.workload, self.language)};"

    def combine(self, value: str) -> str:
        if self.workload.reduction == "max":
            return f"{self.acc} = larger({self.acc}, {value});"
        return f"{self.acc} {'+=' if self.workload.reduce_axes else '='} {value};"

    def add_term(self, loaded: Mapping[Read, str] | None = None) -> Statement:
        """A term with a factor from the padding is left out. `loaded` names the factors that are in registers."""
        factors = ((loaded or {}).get(read) or self._element(read) for read in self.workload.reads)
        inside = [condition for read in self.workload.reads for condition in self.inside(read)]
        return If(inside, [self.combine(" * ".join(factors))])

    def inside(self, read: Read) -> list[str]:
        return [
            condition
            for index, size in zip(read.indices, read.tensor.shape, strict=True)
            for condition in value_of(index, self._coordinates).within(size, at_most=index.highest)
        ]

    def result(self, loaded: Mapping[Read, str] | None = None) -> str:
        return epilogue(self.workload, self.language, self.acc, lambda r: (loaded or {}).get(r) or self._element(r))

    def finish(self) -> str:
        output = self.workload.output
        return elements.store(self.language, output, self.address(output[self.workload.axes]), [self.result()])

    def _number(self, run: Sequence[Axis]) -> Linear:
        """The row-major number over adjacent axes of one counter."""
        name, axes = self._counter[run[0]]
        start, extents = axes.index(run[0]), [axis.extent for axis in axes]
        parts = extents[:start], extents[start : start + len(run)], extents[start + len(run) :]
        number = self._values.get(name, Linear.variable(name, math.prod(extents)))
        return unflatten(number, [math.prod(part) for part in parts])[1]

    def _follows(self, axis: Axis, previous: Axis) -> bool:
        axes = self._counter[previous][1]
        return self._counter[axis] == self._counter[previous] and axes.index(axis) == axes.index(previous) + 1

    def _element(self, read: Read) -> str:
        return elements.load(read.tensor, self.address(read))

    def address(self, read: Read) -> Linear:
        """Dimensions that are numbered together anyway are not taken apart, which saves their divisions."""
        coordinates: list[Linear] = []
        sizes: list[int] = []
        run: list[Axis] = []
        for index, size in zip(read.indices, read.tensor.shape, strict=True):
            whole = next((axis for axis in read.axes if index == axis.as_index() and axis.extent == size), None)
            if whole and run and self._follows(whole, run[-1]):
                run.append(whole)
                coordinates[-1], sizes[-1] = self._number(run), sizes[-1] * size
            else:
                run = [whole] if whole else []
                coordinates.append(value_of(index, self._coordinates))
                sizes.append(size)
        return flatten(coordinates, sizes)


def add_terms(lanes: Sequence[OutputStatements]) -> list[Statement]:
    """A term for each lane."""
    loads, loaded = _load_vectors(lanes, lanes[0].workload.reads)
    return [*loads, *map(OutputStatements.add_term, lanes, loaded)]


def finish_vector(lanes: Sequence[OutputStatements], position: Linear) -> list[Statement]:
    """Put adjacent outputs through the epilogue, and store them in one access."""
    loads, results = vector_results(lanes)
    return [*loads, elements.store(lanes[0].language, lanes[0].workload.output, position, results)]


def vector_results(lanes: Sequence[OutputStatements]) -> tuple[list[str], list[str]]:
    """The loads for the epilogues of adjacent outputs, and then each one's value."""
    loads, loaded = _load_vectors(lanes, lanes[0].workload.epilogue_reads)
    return loads, list(map(OutputStatements.result, lanes, loaded))


def _load_vectors(lanes: Sequence[OutputStatements], reads: Sequence[Read]) -> tuple[list[str], list[dict[Read, str]]]:
    """Load what the lanes read side by side, from an aligned address, as vectors. Also returns each lane's values."""
    first, width = lanes[0], len(lanes)

    def is_vector(read: Read) -> bool:
        start = first.address(read)
        is_aligned = all(step % width == 0 for step in (start.constant, *(step for _, _, step in start.terms)))
        return is_aligned and all(
            lane.address(read) == start + n and not lane.inside(read) for n, lane in enumerate(lanes)
        )

    loads: list[str] = []
    loaded: list[dict[Read, str]] = [{} for _ in lanes]
    for read, name in dict(zip(reads, read_names(reads), strict=True)).items():
        tensor = read.tensor
        if 1 < width <= elements.VECTOR_BYTES // tensor.itemsize and is_vector(read):
            vector = elements.load_vector(first.language, tensor, first.address(read), width)
            loads.append(f"const {elements.vector_type(tensor, width)} {name}_vector = {vector};")
            for own, value in zip(loaded, elements.lanes_of(tensor, f"{name}_vector", width), strict=True):
                own[read] = value
    return loads, loaded
