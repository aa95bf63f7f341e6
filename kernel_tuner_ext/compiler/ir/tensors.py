"""Axes, tensors, and the index expressions that connect them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernel_tuner_ext.compiler.ir.expressions import Expression
from kernel_tuner_ext.dtypes import dtype_named
from kernel_tuner_ext.errors import InputError

ITEMSIZES = {"float32": 4, "tf32": 4, "float16": 2, "bfloat16": 2}
"""The types that kernels are generated for, with their sizes in bytes."""


class _Affine:
    """Lets axes be written into index expressions such as `y * 2 + r - 1`."""

    def as_index(self) -> Index:
        raise NotImplementedError

    def __add__(self, other: _Affine | int) -> Index:
        left, right = _undivided(self), _undivided(other)
        return Index(left.terms + right.terms, left.offset + right.offset)

    def __sub__(self, other: _Affine | int) -> Index:
        return self + other * -1

    def __mul__(self, factor: int) -> Index:
        index = _undivided(self)
        return Index(tuple((axis, step * factor) for axis, step in index.terms), index.offset * factor)

    __radd__ = __add__
    __rmul__ = __mul__


@dataclass(frozen=True)
class Axis(_Affine):
    """A loop from 0 up to `extent`. Sums and whole multiples of axes are indices.

    Attributes:
        name: Letters, digits and underscores. Parameters are named after it, such as `y_thread`.
        extent: The number of turns.

    Example:
        >>> y, r = Axis("y", 56), Axis("r", 3)
        >>> print(y * 2 + r - 1)
        y * 2 + r - 1
    """

    name: str
    extent: int

    def __hash__(self) -> int:
        return hash(self.name)

    def as_index(self) -> Index:
        return Index(((self, 1),))

    def __floordiv__(self, divisor: int) -> Index:
        return Index(((self, 1),), divisor=divisor)

    def __mod__(self, divisor: int) -> Index:
        return Index(()) if divisor == 1 else Index(((self, 1),), divisor=divisor, remainder=True)


@dataclass(frozen=True)
class Index(_Affine):
    """A position along one dimension of a tensor: the sum of axis times step over `terms`, plus `offset`.

    With a `divisor`, it is a single axis's quotient by that, or its `remainder`.
    """

    terms: tuple[tuple[Axis, int], ...]
    offset: int = 0
    divisor: int = 1
    remainder: bool = False

    def as_index(self) -> Index:
        return self

    @property
    def moving(self) -> tuple[tuple[Axis, int], ...]:
        """The terms whose axis has more than one turn."""
        return tuple(term for term in self.terms if term[0].extent > 1)

    @property
    def highest(self) -> int:
        if self.remainder:
            return self.divisor - 1
        return (self.offset + sum((axis.extent - 1) * step for axis, step in self.terms)) // self.divisor

    def __str__(self) -> str:
        text = " + ".join(axis.name if step == 1 else f"{axis.name} * {step}" for axis, step in self.terms)
        if self.divisor != 1:
            return f"{text} {'%' if self.remainder else '//'} {self.divisor}"
        if text and self.offset:
            return f"{text} {'+' if self.offset > 0 else '-'} {abs(self.offset)}"
        return text or str(self.offset)


def extent(axes: Iterable[Axis]) -> int:
    """The positions along all of them together."""
    return math.prod(axis.extent for axis in axes)


def _as_index(value: _Affine | int) -> Index:
    return value.as_index() if isinstance(value, _Affine) else Index((), value)


def _undivided(value: _Affine | int) -> Index:
    index = _as_index(value)
    if index.divisor != 1:
        raise InputError(f"`{index}` has to be a whole index, and cannot be added to or multiplied")
    return index


@dataclass(frozen=True)
class Tensor:
    """A row-major array. Indexing it with axes gives a `Read`.

    Attributes:
        name: Letters, digits and underscores.
        shape: The elements along each dimension.
        dtype: "float32", "float16", "bfloat16", or "tf32": float32 of which products need keep only 10 mantissa bits.

    Example:
        >>> print(Tensor("A", (64, 32))[Axis("i", 64), Axis("k", 32)])
        A[i, k]
    """

    name: str
    shape: tuple[int, ...]
    dtype: str = "float32"

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))  # a log's shapes are lists

    def __getitem__(self, indices: _Affine | int | tuple[_Affine | int, ...]) -> Read:
        return Read(self, tuple(map(_as_index, indices if isinstance(indices, tuple) else (indices,))))

    @property
    def size(self) -> int:
        """In elements."""
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        """The bytes of an element."""
        return ITEMSIZES[self.dtype]

    @property
    def storage(self) -> np.dtype:
        """NumPy's type for the elements in memory."""
        return dtype_named("float32" if self.dtype == "tf32" else self.dtype)


@dataclass(frozen=True)
class Read(Expression):
    """One element of a tensor. Positions outside the tensor are padding."""

    tensor: Tensor
    indices: tuple[Index, ...]

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(dict.fromkeys(axis for index in self.indices for axis, _ in index.terms))

    @cached_property
    def steps(self) -> dict[str, tuple[int, ...]]:
        """How far each index moves with a step along an axis, by the axis's name."""
        return {
            axis.name: tuple(sum(step for other, step in index.terms if other == axis) for index in self.indices)
            for axis in self.axes
        }

    @cached_property
    def is_padded(self) -> bool:
        return any(i.offset < 0 or i.highest >= size for i, size in zip(self.indices, self.tensor.shape, strict=True))

    def own_dimension(self, axis: Axis) -> int | None:
        """The one dimension that the axis moves along, if it covers it whole and alone."""
        (dimension, *others) = [d for d, index in enumerate(self.indices) if axis in dict(index.terms)] or [0, 0]
        index, size = self.indices[dimension], self.tensor.shape[dimension]
        is_whole = (index.moving, index.offset, size) == (((axis, 1),), 0, axis.extent)
        return dimension if is_whole and not others else None

    def __str__(self) -> str:
        return f"{self.tensor.name}[{', '.join(map(str, self.indices))}]"
