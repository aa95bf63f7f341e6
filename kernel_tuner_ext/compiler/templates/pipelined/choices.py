"""The splits and options from which a pipelined schedule is put together, and which combinations fit a device."""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from kernel_tuner_ext.compiler.factors import divisors
from kernel_tuner_ext.compiler.ir import ACCUMULATOR_BYTES, Axis, Read, Workload
from kernel_tuner_ext.compiler.templates.pipelined.layouts import (
    PACKED,
    PADDED,
    PLAIN,
    TRANSPOSED,
    WIDEST,
    WORD_BYTES,
    size_bound,
)
from kernel_tuner_ext.compiler.templates.pipelined.schedule import (
    MAX_STAGES,
    PipelinedSchedule,
    has_window,
    k_axis,
    packed_dimension,
)
from kernel_tuner_ext.compiler.templates.tiling import (
    MAX_COUNTED,
    ReduceSplit,
    Split,
    block_tiles,
    bounding_box,
    fits_block,
)
from kernel_tuner_ext.core import Config, DeviceInfo
from kernel_tuner_ext.core.device import Numbers

UNROLLS = (0, 1024)
"""Inner loops are unrolled anyway, so the limit decides only whether the middle ones are."""

MIN_BLOCKS = (0, 1, 2, 3, 4)

_K_SLICES = (*range(1, 17), 18, 20, 24, 28, 30, 32, 36, 48, 64, 128)
"""Every small count, since the best one fills the block up to whole warps, and fewer of the large ones."""

_MAX_INNER = 32
"""A longer register tile along one axis would leave no registers for another axis."""

_MAX_OVERHANG = 1 / 8
"""The share of an axis by which its tiles may overhang it. That work is wasted."""

_LEAST_PACKED_ROW, _LEAST_PACKED_USES = 64, 256
"""An operand is packed only if its rows have so many elements, and each takes part in so many multiply-adds.

At an H100's peak rates, copying an element takes as long as 80 multiply-adds.
"""

Choice = dict[Axis, Config]
"""A split for each axis: (vthread, thread, inner) of an output, and (middle, K slices, inner) of a reduction."""

Options = Sequence[int]
"""The unroll limit, the stages, each input's layout, and `min_blocks`."""


def _covers(extent: int, tile: int) -> bool:
    return -extent % tile <= _MAX_OVERHANG * extent


def _output_splits(extent: int, most_threads: int) -> list[Config]:
    """Those that divide the axis, and those with a register tile of whole vectors that overhang it a little."""
    even = ((v, t, i) for v in (1, 2) for i in divisors(extent) for t in divisors(extent) if extent % (v * t * i) == 0)
    uneven = (
        (v, t, i)
        for v, i in ((1, 1), (1, 2), (1, 4), (1, 8), (2, 4))
        for t in (2, 4, 8, 16, 32, *(-(-extent // (v * i * parts)) for parts in (1, 2, 3)))
        if _covers(extent, v * t * i)
    )
    return sorted({(v, t, i) for v, t, i in (*even, *uneven) if i <= _MAX_INNER and t <= most_threads and t >= v})


def _reduce_splits(extent: int, *, is_sliced: bool) -> list[Config]:
    if not is_sliced:
        return [(m, 1, i) for i in divisors(extent) for m in divisors(extent // i)]
    splits = itertools.product((1, 2, 3, 4, 8, 16), _K_SLICES, (1, 2, 3, 4, 8))
    return [split for split in splits if _covers(extent, math.prod(split))]


class Choices:
    """`splits` lists those of each axis, and `options` the values of each option.

    A padded tile counts with the most that padding may add, so that whether it fits is known without laying it out.
    """

    def __init__(self, workload: Workload, device: DeviceInfo) -> None:
        self.workload, self.device, self.k_axis = workload, device, k_axis(workload)
        self.splits = {axis: _output_splits(axis.extent, device.threads_per_block) for axis in workload.axes}
        self.splits |= {
            axis: _reduce_splits(axis.extent, is_sliced=axis == self.k_axis) for axis in workload.reduce_axes
        }
        self.layouts = [
            (PLAIN, PADDED, *[TRANSPOSED] * (summed[-1] and not all(summed)), *[PACKED] * self._may_pay_to_pack(read))
            for read, summed in zip(workload.reads, workload.summed, strict=True)
        ]
        self.options = [UNROLLS, tuple(range(1, MAX_STAGES + 1)), *self.layouts, MIN_BLOCKS]

    def _may_pay_to_pack(self, read: Read) -> bool:
        workload, shape = self.workload, read.tensor.shape
        if not self.device.compute_capability or has_window(workload):
            return False
        if (dimension := packed_dimension(workload, read)) is None:
            return False
        is_ready = math.prod(shape[dimension + 1 :]) == 1 and shape[dimension] % WIDEST == 0
        uses = workload.output.size * workload.terms_per_output / read.tensor.size
        return not is_ready and shape[dimension] >= _LEAST_PACKED_ROW and uses >= _LEAST_PACKED_USES

    def schedule(self, choice: Choice, options: Options) -> PipelinedSchedule:
        workload, (unroll, stages, *layouts, min_blocks) = self.workload, options
        splits = tuple(
            Split(vthread, thread, 1, inner) for vthread, thread, inner in map(choice.__getitem__, workload.axes)
        )
        summed = tuple(ReduceSplit(*choice[axis][::2]) for axis in workload.reduce_axes)
        slices = choice[self.k_axis][1]
        return PipelinedSchedule(workload, splits, summed, unroll, stages, slices, tuple(layouts), min_blocks)

    def config(self, choice: Choice, options: Options) -> Config:
        """The values of the schedule's `params`, without making the schedule."""
        (unroll, stages, *rest), slices = options, choice[self.k_axis][1]
        factors = [factor for axis in self.workload.axes for factor in choice[axis]]
        factors += [factor for axis in self.workload.reduce_axes for factor in choice[axis][::2]]
        return (*factors, unroll, stages, slices if slices > 1 else 0, *rest)

    def parse(self, config: Config) -> tuple[Choice, list[int]]:
        """The inverse of `config`."""
        values = iter(config)
        choice: Choice = {axis: (next(values), next(values), next(values)) for axis in self.workload.axes}
        choice |= {axis: (next(values), 1, next(values)) for axis in self.workload.reduce_axes}
        unroll, stages, slices, *rest = values
        middle, _, inner = choice[self.k_axis]
        return choice | {self.k_axis: (middle, max(1, slices), inner)}, [unroll, stages, *rest]

    def fits_block(self, threads: Numbers, accumulators: Numbers, min_blocks: int) -> Numbers:
        """Whether the threads, their registers and their results fit."""
        device, blocks = self.device, max(1, min_blocks)
        has_threads = device.warps(threads) * blocks <= max(1, device.threads_per_block // device.warp_size)
        has_room = ACCUMULATOR_BYTES * threads * accumulators <= device.shared_bytes_per_block
        return has_threads & has_room & fits_block(threads, accumulators, device, blocks)

    def stage_bytes(self, elements: Sequence[Numbers], layouts: Sequence[int]) -> Numbers:
        return WORD_BYTES * sum(map(size_bound, layouts, elements))

    def elements(self, tiles: Mapping[Axis, Numbers]) -> list[Numbers]:
        """The size of each input's tile."""
        return [math.prod(bounding_box(read, tiles)) for read in self.workload.reads]

    def fits(self, choice: Choice, options: Options) -> bool:
        _, stages, *layouts, min_blocks = options
        threads = math.prod(split[1] for split in choice.values())
        accumulators = math.prod(choice[axis][0] * choice[axis][2] for axis in self.workload.axes)
        if not self.fits_block(threads, accumulators, min_blocks):
            return False
        elements = self.elements({axis: math.prod(split) for axis, split in choice.items()})
        return stages * self.stage_bytes(elements, layouts) <= self.device.shared_bytes_per_block

    def count(self) -> int | None:
        """The number of combinations that fit. Those with equal tiles are counted together."""
        workload, limit = self.workload, self.device.shared_bytes_per_block
        options = {axis: [(t, v * i, 1) for v, t, i in self.splits[axis]] for axis in workload.axes}
        counted = block_tiles(options, lambda t, w: self.fits_block(t, w, 0))
        reductions = math.prod(len(self.splits[axis]) for axis in workload.reduce_axes)
        if not counted or max(counted[1].max(), 1000) * reductions > 50 * MAX_COUNTED:  # these steps are far cheaper
            return None
        tiles, tile_of, threads, work, ways = counted
        _, sizes, size_of = np.unique(work * (threads.max() + 1) + threads, return_index=True, return_inverse=True)
        depths: dict[Config, Numbers] = defaultdict(int)  # for each tile of the reduction, the ways for each of `tiles`
        for slices in {split[1] for split in self.splits[self.k_axis]}:
            bounds = np.sum([self.fits_block(threads[sizes] * slices, work[sizes], n) for n in MIN_BLOCKS], axis=0)
            by_tile = np.bincount(tile_of, ways * bounds[size_of]).astype(int)
            for splits in itertools.product(*map(self.splits.__getitem__, workload.reduce_axes)):
                if math.prod(split[1] for split in splits) == slices:
                    depths[tuple(map(math.prod, splits))] += by_tile
        total = 0
        for depth, counts in depths.items():
            elements = self.elements(tiles | dict(zip(workload.reduce_axes, depth, strict=True)))
            for layouts in itertools.product(*self.layouts):
                total += int(np.sum(counts * np.minimum(limit // self.stage_bytes(elements, layouts), MAX_STAGES)))
        return total * len(UNROLLS)
