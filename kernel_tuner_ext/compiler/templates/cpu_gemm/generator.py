"""The source of a packed product, with GCC's vector types, which Clang has too."""

import math
from collections.abc import Mapping, Sequence

from kernel_tuner_ext.compiler.emit import elements, openmp
from kernel_tuner_ext.compiler.emit.languages import Language
from kernel_tuner_ext.compiler.emit.openmp import Sum, block, loop
from kernel_tuner_ext.compiler.ir import Axis, Read, extent
from kernel_tuner_ext.compiler.templates.cpu_gemm.schedule import GemmSchedule, padded_shape, strides_of
from kernel_tuner_ext.compiler.templates.gemm import runs
from kernel_tuner_ext.core import Kernel
from kernel_tuner_ext.core.device import ceil_div

_UNROLLED_TERMS = 9
"""The innermost loops over K are unrolled for up to so many terms, such as a 3x3 window's."""


def generate(schedule: GemmSchedule, language: Language) -> Kernel:
    return _Generator(schedule).kernel()


def _offset(number: str, axes: Sequence[Axis], strides: Mapping[Axis, int]) -> str:
    """Where the element with this number among these axes lies."""
    terms, groups = [], runs(axes, strides)
    for position, (count, stride) in enumerate(groups):
        after = math.prod(each for each, _ in groups[position + 1 :])
        value = f"({number})" + (f" / {after}" if after > 1 else "") + (f" % {count}" if position else "")
        terms += [value if stride == 1 else f"{value} * {stride}"] * bool(stride)
    return " + ".join(terms) or "0"


def _unrolled(name: str, count: str, body: Sequence[str]) -> list[str]:
    return ["#pragma GCC unroll 16", *loop(name, count, body)]


class _Generator:
    def __init__(self, schedule: GemmSchedule) -> None:
        self._schedule, self._product, self._workload = schedule, schedule.product, schedule.product.workload
        self._m, self._n, self._width = extent(self._product.rows), extent(self._product.columns), schedule.tile_columns
        self._factors = {"scalars": self._product.scalars, "vectors": self._product.vectors}

    def kernel(self) -> Kernel:
        schedule, (rows, columns, depth) = self._schedule, self._schedule.block
        copied = {name: read for name, read in self._factors.items() if self._product.is_copied(read)}
        shared = {f"{name}_copy": math.prod(padded_shape(read)) for name, read in copied.items()}
        private = {"packed": columns * depth * self._width}
        private |= {"partial": rows * columns * schedule.tile_rows * self._width} if schedule.k_blocks > 1 else {}
        body = [*(line for name, read in copied.items() for line in self._copy(name, read)), *self._tasks()]
        vector = f"typedef float floats __attribute__((vector_size({4 * schedule.lanes}), aligned(4), may_alias));\n\n"
        helpers = vector + "\n".join([*self._pack(), "", *self._tile(), "", ""])
        return openmp.function(self._workload, body, shared, private, is_parallel=schedule.tasks > 1, helpers=helpers)

    def _copy(self, name: str, read: Read) -> list[str]:
        """Row by row, each as its padding before, its elements, and its padding after."""
        shape, last = padded_shape(read), read.indices[-1]
        places = [Sum({f"d{n}": 1}) for n in range(len(shape))]
        indices = [place + Sum({}, index.offset) for place, index in zip(places, read.indices, strict=True)]
        target, variable = f"{name}_copy[{openmp.flat(places, shape)}]", f"d{len(shape) - 1}"
        first = min(max(0, -last.offset), shape[-1])
        end = max(first, min(shape[-1], read.tensor.shape[-1] - last.offset))
        inside = [f"(unsigned long)({at}) < {size}" for at, size in zip(indices[:-1], read.tensor.shape, strict=False)]
        value = elements.load(read.tensor, str(openmp.flat(indices, read.tensor.shape)))
        lines = [
            *loop(variable, shape[-1], [f"{target} = 0.0f;"]) * read.is_padded,
            *block(f"if ({' && '.join(inside) or 'true'})", loop(variable, end, [f"{target} = {value};"], first)),
        ]
        for number in reversed(range(len(shape) - 1)):
            lines = loop(f"d{number}", shape[number], lines)
        if not shape[1:]:
            return self._shared_out("single", block("", lines))
        return self._shared_out(f"for collapse({len(shape) - 1})", lines)

    def _shared_out(self, directive: str, lines: Sequence[str]) -> list[str]:
        """Without a team of the kernel's own, a directive would share the work out among the caller's threads."""
        return [*[f"#pragma omp {directive}"] * (self._schedule.tasks > 1), *lines]

    def _over_terms(self, read: Read, body: Sequence[str]) -> list[str]:
        """The loops over a block of K. The body finds the read's `term`."""
        product, strides = self._product, self._product.strides(read)
        axes = [axis for axis in self._workload.reduce_axes if axis.extent > 1 or axis == product.blocked]
        lines, count = (
            [f"const long term = {Sum({f'k_{x.name}': strides[x] for x in axes if x in strides})};", *body],
            1,
        )
        for axis in reversed(axes):
            bounds = ("end", "start") if axis == product.blocked else (axis.extent, 0)
            factor = (
                min(4, _UNROLLED_TERMS // count)
                if axis == product.blocked
                else axis.extent * (count * axis.extent <= _UNROLLED_TERMS)
            )
            lines = [f"#pragma GCC unroll {max(1, factor)}", *loop(f"k_{axis.name}", bounds[0], lines, bounds[1])]
            count *= axis.extent
        return lines

    def _pack(self) -> list[str]:
        """One tile's columns, term by term. Those past the last column repeat it, and are never stored."""
        product, lanes, width = self._product, self._schedule.lanes, self._width
        place = _offset(
            f"column + j < {self._n} ? column + j : {self._n - 1}", product.columns, product.strides(product.vectors)
        )
        moves = [
            f"if (is_adjacent[v]) *(floats*)(to + v * {lanes}) = *(const floats*)(from + term + places[v * {lanes}]);",
            f"else for (long j = v * {lanes}; j < (v + 1) * {lanes}; ++j) to[j] = from[term + places[j]];",
        ]
        flag, follows = f"is_adjacent[j / {lanes}]", "places[j] == places[j - 1] + 1"
        body = [
            f"int places[{width}];",
            f"bool is_adjacent[{self._schedule.tile_vectors}];",
            *loop("j", width, [f"places[j] = {place};", f"{flag} = j % {lanes} == 0 || ({flag} && {follows});"]),
            *self._over_terms(
                product.vectors, [*_unrolled("v", str(self._schedule.tile_vectors), moves), f"to += {width};"]
            ),
        ]
        parameters = "const float* __restrict__ from, long column, long start, long end, float* __restrict__ to"
        return block(f"static void pack({parameters})", body)

    def _tile(self) -> list[str]:
        """Adds a block of K to a tile's sums, which lie row by row."""
        product, lanes = self._product, self._schedule.lanes
        row = _offset("row + i", product.rows, product.strides(product.scalars))
        stored = f"*(floats*)(sums + i * {self._width} + v * {lanes})"

        def each(statement: str) -> list[str]:
            return _unrolled("i", "ROWS", _unrolled("v", "VECTORS", [statement]))

        terms = [
            *each(f"acc[i][v] += rows[i][term] * *(const floats*)(packed + v * {lanes});"),
            f"packed += {self._width};",
        ]
        body = [
            "floats acc[ROWS][VECTORS];",
            "const float* rows[ROWS];",
            *_unrolled("i", "ROWS", [f"rows[i] = from + {row};"]),
            *each(f"acc[i][v] = start ? {stored} : floats{{}};"),
            *self._over_terms(product.scalars, terms),
            *each(f"{stored} = acc[i][v];"),
        ]
        given = "const float* from, long row, const float* packed, long start, long end, float* __restrict__ sums"
        return [
            "template <int ROWS, int VECTORS>",
            *block(f"__attribute__((noinline)) static void tile({given})", body),
        ]

    def _start_of(self, name: str) -> str:
        """A factor's first element for this `batch`."""
        read, product = self._factors[name], self._product
        batch = _offset("batch", product.batch, product.strides(read))
        first = openmp.flat([Sum({}, index.offset) for index in read.indices], read.tensor.shape)
        return f"{name}_copy + {batch}" if product.is_copied(read) else f"{read.tensor.name}_global + {first} + {batch}"

    def _one_tile(self, rows: int, columns: int) -> list[str]:
        product, workload = self._product, self._workload

        def place(read: Read) -> str:
            strides, first = (
                strides_of(read, read.tensor.shape),
                openmp.flat([Sum({}, x.offset) for x in read.indices], read.tensor.shape),
            )
            groups = ("batch", product.batch), ("row + i", product.rows), ("column + j", product.columns)
            return " + ".join([str(first), *(_offset(*group, strides) for group in groups)])

        output, values = (
            workload.output[workload.axes],
            {x: elements.load(x.tensor, place(x)) for x in workload.epilogue_reads},
        )
        lines = [openmp.store(workload, f"sums[i * {self._width} + j]", place(output), values)]
        order = [("j", columns), ("i", rows)]
        for name, count in (
            order if workload.axes.index(product.columns[-1]) > workload.axes.index(product.rows[-1]) else order[::-1]
        ):
            lines = loop(name, count, lines)
        vectors = ceil_div(columns, self._schedule.lanes)
        call = f"tile<{rows}, {vectors}>({self._start_of('scalars')}, row, panel, start, end, sums);"
        return [call, *block(f"if (end == {product.blocked.extent})", lines)]

    def _tasks(self) -> list[str]:
        schedule, product, (_, across, depth) = self._schedule, self._product, self._schedule.block
        height, width, size = schedule.tile_rows, self._width, schedule.tile_rows * self._width

        def edges(name: str, total: int, step: int) -> list[tuple[str, int]]:
            return [
                *[(f"{name} + {step} <= {total}", step)] * (total >= step),
                *[(f"{name} + {step} > {total}", total % step)] * bool(total % step),
            ]

        def part(name: str, total: int, parts: int) -> str:
            share = f"* {total} / {parts}"
            return f"const long {name}_first = {name}_block {share}, {name}_last = ({name}_block + 1) {share};"

        sums = f"float* sums = partial + ((m - m_first) * {across} + n - n_first) * {size};"
        lines = [
            f"const long row = m * {height}, column = n * {width};",
            f"const float* panel = packed + (n - n_first) * {depth * width};",
        ]
        lines.append(sums if schedule.k_blocks > 1 else f"alignas(64) float sums[{size}];")
        for down, rows in edges("row", self._m, height):
            for along, columns in edges("column", self._n, width):
                lines += block(f"if ({down} && {along})", self._one_tile(rows, columns))
        terms, parts = product.blocked.extent, min(schedule.k_blocks, product.blocked.extent)
        packing = (
            f"pack({self._start_of('vectors')}, n * {width}, start, end, packed + (n - n_first) * {depth * width});"
        )
        lines = [
            f"const long start = k * {terms} / {parts}, end = (k + 1) * {terms} / {parts};",
            *loop("n", "n_last", [packing], "n_first"),
            *loop("m", "m_last", loop("n", "n_last", lines, "n_first"), "m_first"),
        ]
        lines = [
            part("m", schedule.tiles[0], schedule.row_blocks),
            part("n", schedule.tiles[1], schedule.column_blocks),
            *loop("k", parts, lines),
        ]
        lines = loop(
            "batch",
            extent(product.batch),
            loop("n_block", schedule.column_blocks, loop("m_block", schedule.row_blocks, lines)),
        )
        return self._shared_out("for collapse(3) schedule(dynamic)", lines)
