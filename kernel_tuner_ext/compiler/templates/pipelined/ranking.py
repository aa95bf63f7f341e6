"""The pipelined schedules that the time estimate favours, without listing the space.

Block shapes are estimated by the ten thousand, as arrays and assuming good layouts. Each of the best is then completed
with a few reduction tiles and layouts, and estimated in full.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from kernel_tuner_ext.compiler.ir import ACCUMULATOR_BYTES, Axis, Workload
from kernel_tuner_ext.compiler.templates.estimate import SECTOR_BYTES, ResourceUsage, constants_of, estimate
from kernel_tuner_ext.compiler.templates.favourites import favourites
from kernel_tuner_ext.compiler.templates.pipelined.choices import Choice, Choices
from kernel_tuner_ext.compiler.templates.pipelined.cost import usage
from kernel_tuner_ext.compiler.templates.pipelined.layouts import PACKED, PADDED, WIDEST, WORD_BYTES
from kernel_tuner_ext.compiler.templates.pipelined.schedule import PipelinedSchedule, has_window
from kernel_tuner_ext.compiler.templates.tiling import SPARE_REGISTERS, bounding_box
from kernel_tuner_ext.core import Config, DeviceInfo
from kernel_tuner_ext.core.device import Numbers

_MAX_SHAPES = 60_000
"""So many block shapes are estimated at most. With the shortlist, that takes about half a second."""

_SHORTLIST = 80
"""So many of them are completed."""

_ALIKE_ON_SHORTLIST = 5
"""So many of those may share a register tile."""

_TERMS_PER_ITERATION = 32
"""What a thread should sum between two barriers: enough to hide one, and few enough for two stages to fit."""

_REPEAT_PENALTY = 1.06
"""The factor on a schedule's estimate for each better one with the same register tile and layouts."""

_ALONG_K_PENALTIES = (1.05, 1.15)
"""A matrix product takes so many times longer if K is the innermost axis of its first operand, or of its second.

This and the next two are rounded from an H200's times for 2816x3072x3072, 1408x2560x6144 and 384x1024x3072.
"""

_SHORT_LOOP_PENALTY = 1.03
"""Likewise, if its unrolled loop has fewer than eight terms."""

_PRODUCT_REGISTERS = 1.5
"""The registers that a thread of a matrix product needs for each accumulator. With fewer it spills."""


def ranked_configs(workload: Workload, device: DeviceInfo) -> list[Config]:
    """The best completion of each shortlisted block shape for each way of storing the tiles, best first.

    The estimate errs alike for similar schedules, so those are spread out over the list.
    """
    return favourites(PipelinedSchedule.template, workload, device, lambda: _rank(workload, device))


def _rank(workload: Workload, device: DeviceInfo) -> list[Config]:
    choices, constants = Choices(workload, device), constants_of(PipelinedSchedule.template)

    def estimate_ms(config: Config) -> float:
        schedule = choices.schedule(*choices.parse(config))
        return estimate(usage(schedule), device, constants).ms * _product_penalty(schedule.main)

    # Where an operand can be packed, transposing each of its tiles is slower.
    tried_kinds = [(PADDED, PACKED) if PACKED in kinds else kinds[PADDED:] for kinds in choices.layouts]

    costs: dict[Config, float] = {}
    kinds: dict[Config, Config] = {}
    for shape in _shortlist(choices):
        for layouts in itertools.product(*tried_kinds):
            if tried := {config: estimate_ms(config) for config in _completions(choices, shape, layouts)}:
                best = min(tried, key=tried.__getitem__)
                costs[best], kinds[best] = tried[best], (layouts, *(shape[axis][::2] for axis in workload.axes))
    seen: Counter[Config] = Counter()
    for config in sorted(costs, key=costs.__getitem__):
        costs[config] *= _REPEAT_PENALTY ** seen[kinds[config]]
        seen[kinds[config]] += 1
    return sorted(costs, key=costs.__getitem__)


def _product_penalty(schedule: PipelinedSchedule) -> float:
    """What the estimate does not see in a matrix product: the register file's banks, and loads at a loop's start."""
    workload = schedule.workload
    if has_window(workload):
        return 1
    factor = _SHORT_LOOP_PENALTY if max(split.inner for split in schedule.reduce_splits) < 2 * WIDEST else 1
    for read, summed in zip(workload.reads, workload.summed, strict=True):
        factor *= _ALONG_K_PENALTIES[workload.axes[-1] in read.axes] if summed[-1] else 1
    return factor


def _completions(choices: Choices, shape: Choice, layouts: tuple[int, ...]) -> Iterator[Config]:
    """Windows are unrolled whole. Tiles that are read along the reduction need several terms for a wide load."""
    axis, summed = choices.k_axis, choices.workload.summed
    windows: Choice = {other: (1, 1, other.extent) for other in choices.workload.reduce_axes if other != axis}
    window, slices = math.prod(split[2] for split in windows.values()), shape[axis][1]
    is_along = any(kind == PADDED and own[-1] for kind, own in zip(layouts, summed, strict=True))
    inners = (1, 2, 4) if is_along and window > 1 else (1,) if window > 1 else (4, 8)
    splits = [split for split in choices.splits[axis] if split[1] == slices]
    splits = [split for split in splits if split[2] in inners] or splits[:1]
    splits.sort(key=lambda split: abs(math.log(split[0] * split[2] * window / _TERMS_PER_ITERATION)))
    for split in splits[:4]:
        for stages in (2, 1) if math.prod(split) < axis.extent else (1,):
            if choices.fits(choice := shape | windows | {axis: split}, options := (0, stages, *layouts, 1)):
                yield choices.config(choice, options)
                break


def _shortlist(choices: Choices) -> Iterator[Choice]:
    """Splits of the output axes with a number of K slices, by an estimate that assumes good layouts."""
    axes = (*choices.workload.axes, choices.k_axis)
    options: dict[Axis, np.ndarray] = {axis: np.array(choices.splits[axis]) for axis in axes}
    options[axes[-1]] = np.array(sorted({(1, split[1], 1) for split in choices.splits[axes[-1]]}))
    chosen, rng = np.ones((1, 0, 3), dtype=np.int64), np.random.default_rng(0)
    for axis in axes:
        own = options[axis]
        own = own[(own[:, 0] == 1) | (own[:, 2] == WIDEST)]  # virtual threads serve to keep wide loads adjacent
        sizes = chosen.prod(axis=1)[:, None] * own
        fits = choices.fits_block(sizes[..., 1], sizes[..., 0] * sizes[..., 2], 1)
        old, new = np.nonzero(fits)
        if len(old) > _MAX_SHAPES:  # a sample, which leans towards large register tiles
            work = (sizes[..., 0] * sizes[..., 2])[old, new].clip(max=32) ** (2 if axis in axes[-2:] else 0)
            kept = np.argpartition(rng.exponential(size=len(old)) / work, _MAX_SHAPES)[:_MAX_SHAPES]
            old, new = old[kept], new[kept]
        chosen = np.concatenate([chosen[old], own[new, None]], axis=1)
    seen: Counter[bytes] = Counter()
    times_ms = _rough_ms(choices, dict(zip(axes, chosen.transpose(1, 2, 0), strict=True)))
    if not has_window(choices.workload):
        vthreads, threads, inner = chosen.prod(axis=1).T
        times_ms[_PRODUCT_REGISTERS * vthreads * inner > choices.device.register_limit(threads, 1)] *= 10
    for row in np.argsort(times_ms, kind="stable")[: 50 * _SHORTLIST]:
        seen[tile := chosen[row, :, ::2].tobytes()] += 1
        if seen[tile] <= _ALIKE_ON_SHORTLIST:
            yield dict(zip(axes, map(tuple, chosen[row].tolist()), strict=True))
            if sum(min(count, _ALIKE_ON_SHORTLIST) for count in seen.values()) == _SHORTLIST:
                return


def _rough_ms(choices: Choices, splits: dict[Axis, np.ndarray]) -> np.ndarray:
    """The estimate for arrays of block shapes, as if they had two stages and no bank conflicts."""
    workload, sliced = choices.workload, choices.k_axis
    window = workload.terms_per_output // sliced.extent
    slices = splits[sliced][1]
    depth = np.minimum(-(-_TERMS_PER_ITERATION // window), -(-sliced.extent // slices))
    tiles: dict[Axis, Numbers] = {axis: axis.extent for axis in workload.reduce_axes}
    own = tiles | {axis: splits[axis][2] for axis in workload.axes} | {sliced: depth}
    tiles |= {axis: splits[axis].prod(axis=0) for axis in workload.axes} | {sliced: depth * slices}
    threads = math.prod(split[1] for split in splits.values())
    accumulators = math.prod(split[0] * split[2] for split in splits.values())
    elements = choices.elements(tiles)
    instructions = passes = copies = fetched = 0.0
    for read, summed, size in zip(workload.reads, workload.summed, elements, strict=True):
        box = bounding_box(read, own)
        loads = math.prod(box) * math.prod(splits[axis][0] for axis in read.axes if axis in splits)
        if summed[-1]:  # wide, and the same for neighbouring threads
            instructions, passes, fetched = instructions + loads / WIDEST, passes + loads * 0.6, fetched + size
        else:
            row = bounding_box(read, tiles)[-1]
            instructions, passes = instructions + loads / np.minimum(box[-1], 2), passes + loads
            fetched += size * np.where(row >= read.tensor.shape[-1], 1, 1 + (SECTOR_BYTES // WORD_BYTES - 1) / row)
        copies += size / threads / (1 if read.is_padded else WIDEST)
    products = accumulators * depth * window
    shared_bytes = np.maximum(2 * WORD_BYTES * sum(elements), ACCUMULATOR_BYTES * threads * accumulators)
    rough = ResourceUsage(
        threads=threads,
        blocks=math.prod(-(-axis.extent // tiles[axis]) for axis in workload.axes),
        tensor_bytes=workload.tensor_bytes,
        k_iterations=np.maximum(1, sliced.extent / tiles[sliced]),
        products=products,
        copies=copies,
        fetched_bytes=WORD_BYTES * fetched,
        tile_bytes=WORD_BYTES * sum(elements),
        accumulators=accumulators,
        registers=accumulators + 2 * np.sqrt(accumulators) + SPARE_REGISTERS,
        shared_bytes=shared_bytes,
        stages=2,
        operand_loads=instructions,
        bank_passes=passes,
        unrolled_products=accumulators * max(window, WIDEST),
    )
    ms = estimate(rough, choices.device, constants_of(PipelinedSchedule.template)).ms
    # A shape that is far over the device's shared memory may still fit with one stage, but hardly pays.
    return np.where(shared_bytes < 2 * choices.device.shared_bytes_per_block, ms, 10 * ms)
