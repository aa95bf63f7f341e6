"""The frame of a kernel for a CPU: one C function, in which all threads run one body, and which times itself.

The source is compiled as C++, as Kernel Tuner compiles C. It includes no header, which would double the compile time.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kernel_tuner_ext.compiler.emit import elements
from kernel_tuner_ext.compiler.emit.frame import epilogue
from kernel_tuner_ext.compiler.emit.languages import language_named
from kernel_tuner_ext.compiler.ir import Axis, Index, Read, Workload
from kernel_tuner_ext.core import Kernel, Launch

C = language_named("c")

_DECLARATIONS = 'extern "C" { double omp_get_wtime(); float erff(float) throw(); float expf(float) throw(); }\n\n'
_LINE_BYTES = 64


@dataclass(frozen=True)
class Sum:
    """A constant plus multiples of variables, none of them negative."""

    terms: Mapping[str, int] = field(default_factory=dict)
    constant: int = 0

    def __add__(self, other: "Sum") -> "Sum":
        names = dict.fromkeys([*self.terms, *other.terms])
        return Sum({x: self.terms.get(x, 0) + other.terms.get(x, 0) for x in names}, self.constant + other.constant)

    def __mul__(self, factor: int) -> "Sum":
        return Sum({name: step * factor for name, step in self.terms.items()}, self.constant * factor)

    def highest(self, extents: Mapping[str, int]) -> int:
        return self.constant + sum((extents[name] - 1) * step for name, step in self.terms.items())

    def __str__(self) -> str:
        parts = [name if step == 1 else f"{name} * {step}" for name, step in self.terms.items()]
        return " + ".join([*parts, *[str(self.constant)] * bool(self.constant)]).replace("+ -", "- ") or "0"


def index_of(index: Index, at: Mapping[Axis, Sum]) -> Sum:
    """A quotient or a remainder becomes a variable that is spelt as its expression."""
    value = sum((at[axis] * step for axis, step in index.terms), Sum({}, index.offset))
    return value if index.divisor == 1 else Sum({f"(({value}) {'%' if index.remainder else '/'} {index.divisor})": 1})


def flat(indices: Sequence[Sum], shape: Sequence[int]) -> Sum:
    return sum((each * math.prod(shape[n + 1 :]) for n, each in enumerate(indices)), Sum())


def load(read: Read, indices: Sequence[Sum], padding: str = "0.0f", *, checks_all: bool = False) -> str:
    """An element as a float. Unless it `checks_all`, only dimensions where the read leaves its tensor are checked."""
    sides = zip(indices, read.indices, read.tensor.shape, strict=True)
    inside = [
        f"(unsigned long)({at}) < {size}"
        for at, x, size in sides
        if x.offset < 0 or x.highest >= size or (checks_all and at.terms)
    ]
    value = elements.load(read.tensor, str(flat(indices, read.tensor.shape)))
    return f"({' && '.join(inside)} ? {value} : {padding})" if inside else value


def store(workload: Workload, value: str, place: Sum | str, element: Mapping[Read, str]) -> str:
    """The statement that puts a reduced value through the epilogue, rounds it and stores it."""
    result = epilogue(workload, C, value, element.__getitem__)
    rounded = result if workload.output.itemsize == 4 else f"to_{workload.dtype}({result})"
    return f"{workload.output_name}_global[{place}] = {rounded};"


def block(opening: str, body: Sequence[str]) -> list[str]:
    return [f"{opening} {{".strip(), *(f"  {line}" for line in body), "}"]


def loop(name: str, count: int | str, body: Sequence[str], start: int | str = 0) -> list[str]:
    return block(f"for (long {name} = {start}; {name} < {count}; ++{name})", body)


def function(
    workload: Workload,
    body: Sequence[str],
    shared: Mapping[str, int],
    private: Mapping[str, int],
    *,
    is_parallel: bool,
    helpers: str = "",
) -> Kernel:
    """`shared` and `private` are the floats of each scratch buffer: for all threads together, and for each.

    The body is a function of its own, since OpenMP would not keep what `restrict` says.
    """
    tensors = [*((x, "const ") for x in workload.inputs), (workload.output, "")]
    given = [f"{const}{elements.element_type(x)}* __restrict__ {x.name}_global" for x, const in tensors]
    names = [*(f"{x.name}_global" for x, _ in tensors), *shared, *private]

    def around(buffers: Mapping[str, int], inner: Sequence[str]) -> list[str]:
        sizes = {name: -(-4 * count // _LINE_BYTES) * _LINE_BYTES for name, count in buffers.items()}
        made = [f"float* {x} = (float*)__builtin_aligned_alloc({_LINE_BYTES}, {size}UL);" for x, size in sizes.items()]
        return [
            *made,
            *(f"if (!{x}) __builtin_abort();" for x in sizes),
            *inner,
            *(f"__builtin_free({x});" for x in sizes),
        ]

    threads = [*["#pragma omp parallel"] * is_parallel, *block("", around(private, [f"work({', '.join(names)});"]))]
    timed = [
        "const double start = omp_get_wtime();",
        *around(shared, threads),
        "return 1000 * (omp_get_wtime() - start);",
    ]
    scratch = [f"float* __restrict__ {name}" for name in (*shared, *private)]
    lines = [
        *block(f"__attribute__((noinline)) static void work({', '.join(given + scratch)})", body),
        "",
        "// Returns its own time in ms.",
        *block(f'extern "C" float {workload.kernel_name}({", ".join(given)})', timed),
    ]
    source = _DECLARATIONS + elements.definitions(workload, C) + helpers + "\n".join(lines) + "\n"
    return Kernel(source, (Launch(workload.kernel_name, (1, 1, 1), (1, 1, 1)),))
