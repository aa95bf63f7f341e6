"""What the tiled and the pipelined template share: each block owns a tile of the output, and loops over K."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kernel_tuner_ext.compiler.ir import Axis, Index, Read
from kernel_tuner_ext.compiler.templates.base import Schedule, block_phrase
from kernel_tuner_ext.core import Params
from kernel_tuner_ext.core.device import DeviceInfo, Numbers, ceil_div

SPARE_REGISTERS = 16
"""The fewest registers that a thread needs besides its accumulators, for operands and addresses."""

MAX_COUNTED = 20_000_000
"""The combinations that counting a space goes through at once, in a second or two. Beyond that, its size is unknown."""


class Split(NamedTuple):
    """How one block covers an output axis, from the outermost level inwards."""

    vthread: int
    thread: int
    outer: int
    inner: int


class ReduceSplit(NamedTuple):
    """How much of a reduction axis a thread sums in one iteration of the K loop."""

    middle: int
    inner: int


@dataclass(frozen=True)
class Tiling(Schedule):
    """Blocks stage their inputs in shared memory, and accumulate in registers.

    Loop nests of up to `unroll` statements are unrolled.
    """

    splits: tuple[Split, ...]
    reduce_splits: tuple[ReduceSplit, ...]
    unroll: int

    def __post_init__(self) -> None:
        if not self.workload.reuses_inputs:
            raise ValueError("it cannot be tiled")
        if min(map(min, (*self.splits, *self.reduce_splits))) < 1 or self.unroll < 0:
            raise ValueError("a size is below 1")

    @property
    def levels(self) -> dict[Axis, dict[str, int]]:
        """Each axis's factors by level, outermost first."""
        splits: list[Split | ReduceSplit] = [*self.splits, *self.reduce_splits]
        return {axis: split._asdict() for axis, split in zip(self.workload.all_axes, splits, strict=True)}

    def split_params(self) -> dict[str, int]:
        """The factors by name, such as `x_thread`."""
        return {f"{axis.name}_{level}": n for axis, own in self.levels.items() for level, n in own.items()}

    @cached_property
    def tiles(self) -> dict[Axis, int]:
        """The part of each axis that a block covers at a time. It need not divide the axis, and may exceed it."""
        return dict(zip(self.workload.all_axes, map(math.prod, (*self.splits, *self.reduce_splits)), strict=True))

    def describe(self) -> list[str]:
        """The tile is that of the implicit GEMM: the outputs that only the first input varies along, the others, K."""
        others = self.workload.reads[1:]
        rows = [axis for axis in self.workload.axes if not any(axis in read.axes for read in others)]
        sides = (rows, [axis for axis in self.workload.axes if axis not in rows], self.workload.reduce_axes)
        tile = "x".join(str(math.prod(self.tiles[axis] for axis in side)) for side in sides)
        return [f"{tile} tile", block_phrase(self.threads)]

    def tile_count(self, axis: Axis) -> int:
        return ceil_div(axis.extent, self.tiles[axis])

    @cached_property
    def blocks(self) -> int:
        return math.prod(map(self.tile_count, self.workload.axes))

    @property
    def threads(self) -> int:
        return math.prod(split.thread for split in self.splits)

    @cached_property
    def accumulators(self) -> int:
        """Outputs per thread."""
        return math.prod(split.vthread * split.outer * split.inner for split in self.splits)

    @cached_property
    def k_iterations(self) -> int:
        """How often a block fills shared memory."""
        return math.prod(map(self.tile_count, self.workload.reduce_axes))


def factors_of(params: Params, axis: Axis, levels: Iterable[str]) -> list[int]:
    return [int(params[f"{axis.name}_{level}"]) for level in levels]


def bounding_box(read: Read, spans: Mapping[Axis, Numbers]) -> list[Numbers]:
    """The extents of the box that `read` touches while each axis covers its span."""
    return [_box_extent(index, spans) for index in read.indices]


def _box_extent(index: Index, spans: Mapping[Axis, Numbers]) -> Numbers:
    span, divisor = 1, index.divisor
    for axis, step in index.terms:
        span = span + step * (spans[axis] - 1)
    if divisor == 1:
        return span
    # A tile starts at a multiple of its span, so it starts within a period at a multiple of this.
    unit = np.gcd(span, divisor)
    extent = np.where(unit == span, span, divisor) if index.remainder else (divisor - unit + span - 1) // divisor + 1
    return extent if np.ndim(extent) else int(extent)


def fits_block(threads: Numbers, accumulators: Numbers, device: DeviceInfo, blocks: int = 1) -> Numbers:
    """Whether a block may have so many threads, and so many blocks can keep their accumulators in registers."""
    registers, lanes = accumulators + SPARE_REGISTERS, device.warps(threads) * device.warp_size * blocks
    has_registers = (registers <= device.registers_per_thread) & (registers * lanes <= device.registers_per_block)
    return has_registers & (threads <= device.threads_per_block)


def block_tiles(
    options: Mapping[Axis, Sequence[tuple[int, int, int]]], fits: Callable[[Numbers, Numbers], Numbers]
) -> tuple[dict[Axis, np.ndarray], np.ndarray, np.ndarray, np.ndarray, np.ndarray] | None:
    """Count the ways in which a block can cover a tile of the output, without listing them.

    An axis's option is (threads, outputs per thread, the number of splits that have these). Returns the distinct
    tiles. Then, for each pair of tile and threads that `fits`: its tile's number, threads, outputs per thread and ways.
    Returns None if there are too many.
    """
    threads, work, ways, code = np.array([[1], [1], [1], [0]])  # `code` numbers the tiles, in row-major order
    lengths = [np.unique([t * w for t, w, _ in listed]) for listed in options.values()]
    for listed, own in zip(options.values(), lengths, strict=True):
        if len(threads) * len(listed) > MAX_COUNTED:
            return None
        t, w, n = np.array(listed).T
        old, new = np.nonzero(fits(np.outer(threads, t), np.outer(work, w)))
        threads, work = threads[old] * t[new], work[old] * w[new]
        code = code[old] * len(own) + np.searchsorted(own, t * w)[new]
        _, first, same = np.unique(code * (threads.max() + 1) + threads, return_index=True, return_inverse=True)
        threads, work, code, ways = threads[first], work[first], code[first], np.bincount(same, ways[old] * n[new])
    codes, tile_of = np.unique(code, return_inverse=True)
    places = zip(options, lengths, np.unravel_index(codes, list(map(len, lengths))), strict=True)
    return {axis: own[at] for axis, own, at in places}, tile_of, threads, work, ways
