"""What a tiled schedule asks of a device."""

import math
import operator
from collections import Counter
from functools import lru_cache

from kernel_tuner_ext.compiler.emit.elements import VECTOR_BYTES
from kernel_tuner_ext.compiler.ir import ACCUMULATOR_BYTES, Read
from kernel_tuner_ext.compiler.templates.estimate import (
    BANKS,
    SECTOR_BYTES,
    ResourceUsage,
    coalescing,
    run_length,
)
from kernel_tuner_ext.compiler.templates.tiled.schedule import TiledSchedule
from kernel_tuner_ext.compiler.templates.tiling import SPARE_REGISTERS, bounding_box

_OTHER_REGISTERS = 3 * SPARE_REGISTERS
"""Copies pass through registers here, so a thread holds up to 32 elements besides its addresses."""


def usage(schedule: TiledSchedule) -> ResourceUsage:
    workload, threads, accumulators = schedule.workload, schedule.threads, schedule.accumulators
    reduce_spans = {axis: min(schedule.tiles[axis], axis.extent) for axis in workload.reduce_axes}
    splits = dict(zip(workload.axes, schedule.splits, strict=True))
    spans = {**reduce_spans, **{axis: split.outer * split.inner for axis, split in splits.items()}}

    operands = loads = passes = fetched_bytes = 0.0
    for read, box in zip(workload.reads, schedule.boxes, strict=True):
        own, itemsize = bounding_box(read, spans), read.tensor.itemsize
        count = math.prod(own) * math.prod(splits[axis].vthread for axis in read.axes if axis in splits)
        lanes = _lanes(schedule, read, box)
        width = math.gcd(VECTOR_BYTES // ACCUMULATOR_BYTES, run_length(box, own), *(stride for _, stride in lanes))
        operands, loads = operands + count, loads + count / width
        passes += count * max(0.5, _conflicts(lanes) / width)  # a warp gets at most two words each in a cycle
        fetched_bytes += itemsize * math.prod(box) / coalescing(itemsize * run_length(read.tensor.shape, box))

    products = accumulators * math.prod(reduce_spans.values())
    last, itemsize = schedule.splits[-1], workload.output.itemsize
    return ResourceUsage(
        threads=threads,
        blocks=schedule.blocks,
        tensor_bytes=workload.tensor_bytes,
        k_iterations=schedule.k_iterations,
        products=products,
        copies=math.ceil(sum(map(math.prod, schedule.boxes)) / threads),
        fetched_bytes=fetched_bytes,
        tile_bytes=schedule.shared_bytes,
        accumulators=accumulators,
        registers=accumulators + _OTHER_REGISTERS,
        shared_bytes=schedule.shared_bytes,
        operands=operands,
        operand_loads=loads,
        bank_passes=passes,
        unrolled_products=min(products, max(1, schedule.unroll)),
        store_coalescing=coalescing(itemsize * last.thread) / min(last.outer * last.inner, SECTOR_BYTES // itemsize),
    )


def _lanes(schedule: TiledSchedule, read: Read, box: list[int]) -> tuple[tuple[int, int], ...]:
    """For each axis that threads share: their number, and the elements between two of them in the input's tile."""
    pitches = [math.prod(box[d + 1 :]) for d in range(len(box))]
    strides = {name: sum(map(operator.mul, steps, pitches)) for name, steps in read.steps.items()}
    splits = zip(schedule.workload.axes, schedule.splits, strict=True)
    return tuple((s.thread, strides.get(axis.name, 0) * s.outer * s.inner) for axis, s in splits if s.thread > 1)


@lru_cache(maxsize=1 << 14)
def _conflicts(lanes: tuple[tuple[int, int], ...]) -> int:
    """The most words that a block's first warp reads from one bank."""
    words = [0]
    for threads, stride in reversed(lanes):
        if len(words) < BANKS:
            words = [word + i * stride for i in range(min(threads, BANKS)) for word in words][:BANKS]
    return max(Counter(word % BANKS for word in set(words)).values())
