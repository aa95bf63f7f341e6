"""A contraction as a product of matrices whose rows and columns are groups of axes, and its blocking."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from kernel_tuner_ext.compiler.ir import Axis, Read, Workload, extent, without_divisions
from kernel_tuner_ext.compiler.templates.base import Schedule, counted
from kernel_tuner_ext.core import Params
from kernel_tuner_ext.core.device import ceil_div

_FEWEST_COLUMNS = 4
"""They fill half a vector of AVX2."""


def padded_shape(read: Read) -> list[int]:
    """Of the copy that a padded read is made from."""
    return [index.highest + 1 - index.offset for index in read.indices]


def strides_of(read: Read, shape: Sequence[int]) -> dict[Axis, int]:
    """How far a read moves in a row-major array of this shape with a step along each of its axes."""
    steps = [math.prod(shape[n + 1 :]) for n in range(len(shape))]
    return {axis: sum(a * b for a, b in zip(read.steps[axis.name], steps, strict=True)) for axis in read.axes}


@dataclass(frozen=True)
class Product:
    """`scalars` is the factor that has the rows, and `vectors` the one that has the columns. K is all terms."""

    workload: Workload
    scalars: Read
    vectors: Read
    batch: tuple[Axis, ...]
    rows: tuple[Axis, ...]
    columns: tuple[Axis, ...]

    @property
    def blocked(self) -> Axis:
        """The reduction axis along which K is cut into blocks."""
        return max(self.workload.reduce_axes, key=lambda axis: axis.extent)

    @staticmethod
    def is_copied(read: Read) -> bool:
        """Whether it is first copied whole, with its padding and as floats."""
        return read.is_padded or read.tensor.itemsize != 4

    def strides(self, read: Read) -> dict[Axis, int]:
        return strides_of(read, padded_shape(read) if self.is_copied(read) else read.tensor.shape)


@functools.lru_cache(maxsize=256)
def as_product(workload: Workload, vector_operand: int) -> Product:
    whole = without_divisions(workload)
    scalars, vectors, axes = (
        whole.reads[1 - vector_operand],
        whole.reads[vector_operand],
        [x for x in whole.axes if x.extent > 1],
    )
    rows = tuple(axis for axis in axes if axis not in vectors.axes)
    batch, columns = (
        tuple(x for x in axes if x in vectors.axes and (x in scalars.axes) == flag) for flag in (True, False)
    )
    return Product(whole, scalars, vectors, batch, rows, columns)


def vector_operands(workload: Workload) -> list[int]:
    """The factors along whose own axes the vectors can lie."""
    if len(workload.reads) != 2 or not workload.reuses_inputs:
        return []
    products = {number: as_product(workload, number) for number in (1, 0)}
    return [n for n, each in products.items() if extent(each.columns) >= _FEWEST_COLUMNS and each.rows]


@dataclass(frozen=True)
class GemmSchedule(Schedule):
    """Threads take blocks of tiles. For each block of K, they pack its columns, and then go through its tiles by rows.

    Attributes:
        vector_operand: The factor that is packed, 0 or 1. The other is read where it lies.
        lanes: The floats of a vector.
        tile_rows, tile_vectors: The size of the tile of accumulators.
        row_blocks, column_blocks, k_blocks: Into how many parts each is cut.
    """

    template = "cpu_gemm"
    is_c = True
    vector_operand: int
    lanes: int
    tile_rows: int
    tile_vectors: int
    row_blocks: int
    column_blocks: int
    k_blocks: int

    @classmethod
    def names(cls) -> list[str]:
        return [each.name for each in dataclasses.fields(cls)[1:]]

    @classmethod
    def from_params(cls, workload: Workload, params: Params) -> "GemmSchedule":
        operand, lanes, *counts = (int(params[name]) for name in cls.names())
        if operand not in vector_operands(workload) or lanes not in (4, 8, 16) or min(counts) < 1:
            raise ValueError("a size is out of range")
        return cls(workload, operand, lanes, *counts)

    @property
    def params(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in self.names()}

    @functools.cached_property
    def product(self) -> Product:
        return as_product(self.workload, self.vector_operand)

    @property
    def tile_columns(self) -> int:
        return self.lanes * self.tile_vectors

    @property
    def tiles(self) -> tuple[int, int]:
        """Along the rows, and along the columns."""
        return ceil_div(extent(self.product.rows), self.tile_rows), ceil_div(
            extent(self.product.columns), self.tile_columns
        )

    @property
    def block(self) -> tuple[int, int, int]:
        """The largest block's tiles along the rows and the columns, and its terms."""
        blocked, (rows, columns) = self.product.blocked, self.tiles
        terms = self.workload.terms_per_output // blocked.extent * ceil_div(blocked.extent, self.k_blocks)
        return ceil_div(rows, self.row_blocks), ceil_div(columns, self.column_blocks), terms

    @property
    def tasks(self) -> int:
        return extent(self.product.batch) * self.row_blocks * self.column_blocks

    def describe(self) -> list[str]:
        packed = f"{self.product.vectors.tensor.name} packed"
        return [
            f"{self.tile_rows}x{self.tile_columns} register tile",
            packed,
            counted(self.tasks, "task"),
            counted(self.k_blocks, "K block"),
        ]
