"""A contraction seen as a batch of matrix products, `output[batch, m, n] = sum over k of A[m, k] * B[n, k]`.

Each of batch, M, N and K numbers some of the workload's axes together, in row-major order. The matrices are never
formed, so a convolution is an implicit GEMM. Axes of extent 1 belong to no group.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from kernel_tuner_ext.compiler.emit.elements import VECTOR_BYTES
from kernel_tuner_ext.compiler.emit.frame import value_of
from kernel_tuner_ext.compiler.emit.indexing import Linear, total, unflatten
from kernel_tuner_ext.compiler.ir import Axis, Index, Read, Workload, extent
from kernel_tuner_ext.core import DeviceInfo

Group = tuple[Axis, ...]


def runs(axes: Sequence[Axis], strides: Mapping[Axis, int]) -> list[tuple[int, int]]:
    """The extent and the stride of each group of neighbouring axes that acts as one axis, outermost first."""
    merged: list[tuple[int, int]] = []
    for axis in axes:
        stride = strides.get(axis, 0)
        count = merged.pop()[0] if merged and merged[-1][1] == stride * axis.extent else 1
        merged.append((count * axis.extent, stride))
    return merged


def coordinates(group: Group, number: Linear) -> dict[Axis, Linear]:
    """Each axis's value at a position along the group."""
    return dict(zip(group, unflatten(number, [axis.extent for axis in group]), strict=True))


@dataclass(frozen=True)
class Matrix:
    """A tensor as a batch of matrices. An operand's rows are M or N, and its columns K. The output's are M and N."""

    read: Read
    batch: Group
    rows: Group
    columns: Group

    @property
    def itemsize(self) -> int:
        return self.read.tensor.itemsize

    @cached_property
    def _dimensions(self) -> list[tuple[Index, int]]:
        shape = self.read.tensor.shape
        return [(index, math.prod(shape[d + 1 :])) for d, index in enumerate(self.read.indices)]

    @cached_property
    def strides(self) -> dict[Axis, int]:
        """The elements that a step along each axis moves by, leaving out the indices that are divided."""
        strides = dict.fromkeys((*self.batch, *self.rows, *self.columns), 0)
        for index, stride in self._dimensions:
            for axis, step in index.moving if index.divisor == 1 else ():
                strides[axis] += step * stride
        return strides

    @cached_property
    def origin(self) -> int:
        """The offset of the first element. Padding makes it negative."""
        return sum(index.offset * stride for index, stride in self._dimensions)

    @cached_property
    def padded(self) -> list[tuple[Index, int]]:
        """The indices that can leave the tensor, each with the size of its dimension."""
        pairs = zip(self.read.indices, self.read.tensor.shape, strict=True)
        return [(index, size) for index, size in pairs if index.offset < 0 or index.highest >= size]

    def offset_along(self, group: Group, number: Linear) -> Linear:
        """What a position along one group adds to `origin`. Axes that are adjacent in memory need no division."""
        merged = runs(group, self.strides)
        parts = unflatten(number, [count for count, _ in merged])
        known = coordinates(group, number)
        return total(
            [part * stride for part, (_, stride) in zip(parts, merged, strict=True) if stride]
            + [
                value_of(i, known) * stride
                for i, stride in self._dimensions
                if i.divisor > 1 and i.terms[0][0] in known
            ]
        )

    def offset(self, batch: Linear, row: Linear, column: Linear) -> Linear:
        """An element's position in the tensor. It is meaningless unless the element is `inside`."""
        return total(map(self.offset_along, (self.batch, self.rows, self.columns), (batch, row, column))) + self.origin

    def inside(self, batch: Linear, row: Linear, column: Linear) -> list[str]:
        """The C conditions under which an element is neither padding nor beyond the last row or column."""
        known = dict.fromkeys(self.read.axes, Linear()) | coordinates(self.batch, batch)
        known |= coordinates(self.rows, row) | coordinates(self.columns, column)
        conditions = row.within(extent(self.rows)) + column.within(extent(self.columns))
        for index, size in self.padded:
            conditions += value_of(index, known).within(size, at_most=index.highest)
        return conditions

    def vector(self, group: Group) -> int:
        """How many elements along a group, up to 16 bytes, are always adjacent, aligned, and all inside or outside."""
        divided = [(index, stride) for index, stride in self._dimensions if index.divisor > 1]
        irregular = {axis for index, _ in (*self.padded, *divided) for axis, _ in index.terms}
        run, others = 1, dict(self.strides)
        for axis in reversed(group):
            if axis in irregular or others[axis] != run:
                break
            run *= axis.extent
            del others[axis]
        steps = (*others.values(), *(stride for _, stride in divided))
        return math.gcd(VECTOR_BYTES // self.itemsize, run, self.origin, *steps)

    def pitch(self, group: Group) -> float:
        """The elements between neighbours along a group."""
        return (self.strides[group[-1]] if group else 0) or math.inf

    @cached_property
    def is_k_major(self) -> bool:
        """Whether neighbours along the columns, which for an operand are K, lie closer in memory than along rows."""
        along_rows, along_columns = ((self.pitch(group), -self.vector(group)) for group in (self.rows, self.columns))
        return along_columns <= along_rows

    @cached_property
    def width(self) -> int:
        """The `vector` in the direction that `is_k_major` names."""
        return self.vector(self.columns if self.is_k_major else self.rows)


@dataclass(frozen=True)
class Gemm:
    """The two operands and the output. N has the output's innermost axis, unless that is a batch axis."""

    a: Matrix
    b: Matrix
    output: Matrix

    @cached_property
    def batch(self) -> int:
        return extent(self.output.batch)

    @cached_property
    def m(self) -> int:
        return extent(self.a.rows)

    @cached_property
    def n(self) -> int:
        return extent(self.b.rows)

    @cached_property
    def k(self) -> int:
        return extent(self.a.columns)


def is_contraction(workload: Workload) -> bool:
    """Whether it sums products of two factors, of which one serves several outputs."""
    return len(workload.reads) == 2 and workload.reuses_inputs


def suits_tensor_cores(workload: Workload, device: DeviceInfo) -> bool:
    """A depthwise convolution does not: each of its short sums would fill one row of an instruction."""
    if workload.dtype == "float32" or (device.compute_capability or 0) < 8 or not is_contraction(workload):
        return False
    gemm = as_gemm(workload)
    return (
        gemm.batch == 1 or min(gemm.m, gemm.n) > 2 or not any(x.moving[1:] for r in workload.reads for x in r.indices)
    )


@lru_cache(maxsize=256)
def as_gemms(workload: Workload) -> tuple[Gemm, ...]:
    """The views of a contraction, which differ in the order of the axes within K. The widest copies come first.

    An order follows one operand's memory, or has the longest axis innermost, so that a convolution's position in its
    window seldom changes.
    """
    moving = [axis for axis in workload.axes if axis.extent > 1]
    summed = [axis for axis in workload.reduce_axes if axis.extent > 1]
    a, b = workload.reads
    batch = tuple(axis for axis in moving if axis in a.axes and axis in b.axes)
    free = [axis for axis in moving if axis not in batch]
    if free and free[-1] in a.axes:
        a, b = b, a
    m = tuple(axis for axis in free if axis in a.axes)
    n = tuple(axis for axis in free if axis not in m)
    output = Matrix(workload.output[workload.axes], batch, m, n)

    def view(k: Group) -> Gemm:
        return Gemm(Matrix(a, batch, m, k), Matrix(b, batch, n, k), output)

    first = view(tuple(summed))
    orders = [sorted(summed, key=each.strides.__getitem__, reverse=True) for each in (first.a, first.b)]
    longest = max(summed, key=lambda axis: axis.extent, default=None)
    orders.append(sorted(orders[0], key=lambda axis: axis == longest))
    views = sorted(map(view, dict.fromkeys(map(tuple, orders))), key=lambda each: -each.a.width - each.b.width)
    return tuple(views)


def as_gemm(workload: Workload) -> Gemm:
    return as_gemms(workload)[0]
