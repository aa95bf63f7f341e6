"""What a pipelined schedule asks of a device."""

import math

from kernel_tuner_ext.compiler.emit.elements import VECTOR_BYTES
from kernel_tuner_ext.compiler.templates.estimate import BANKS, ResourceUsage, coalescing, run_length
from kernel_tuner_ext.compiler.templates.pipelined.schedule import PipelinedSchedule
from kernel_tuner_ext.compiler.templates.split_k import with_combining
from kernel_tuner_ext.compiler.templates.tiling import SPARE_REGISTERS

_MAX_OPERAND_REGISTERS = 24
"""For one input. Beyond about this many, the compiler loads operands again rather than keep them."""


def usage(schedule: PipelinedSchedule) -> ResourceUsage:
    if schedule.packing:
        return schedule.packing.added_to(usage(schedule.main))
    workload, threads, accumulators = schedule.workload, schedule.threads, schedule.accumulators
    terms = math.prod(split.middle * split.inner for split in schedule.reduce_splits)
    turns = terms / math.prod(count for (_, level), count in schedule.unrolled.items() if level == "inner")
    vthreads = {axis: split.vthread for axis, split in zip(workload.axes, schedule.splits, strict=True)}

    operands = loads = passes = conflicts = copies = tile_bytes = fetched_bytes = 0.0
    registers = accumulators + SPARE_REGISTERS
    for read, box, own, layout in zip(workload.reads, schedule.boxes, schedule.fragments, schedule.stored, strict=True):
        repeats, itemsize = math.prod(vthreads.get(axis, 1) for axis in read.axes), read.tensor.itemsize
        count, run = turns * repeats * math.prod(own), run_length(read.tensor.shape, box)
        vectors = count / layout.run * math.ceil(layout.run / layout.width)
        operands, loads, passes = operands + count, loads + vectors, passes + vectors * layout.passes
        along_outputs = (
            span for span, index in zip(own, read.indices, strict=True) if any(a in vthreads for a, _ in index.terms)
        )
        held = repeats * math.prod(along_outputs)
        registers += min(held * (layout.width if held < layout.run else 1), _MAX_OPERAND_REGISTERS)
        elements = math.prod(box)
        last = max((d for d, span in enumerate(box) if span > 1), default=0)
        if layout.strides[last] > 1:  # a transposing copy moves single elements, with bank conflicts
            copies += elements / threads
            conflicts += elements / threads * math.gcd(layout.strides[last], BANKS)
        else:
            copies += elements / threads / (1 if read.is_padded else math.gcd(run, VECTOR_BYTES // itemsize))
        tile_bytes += itemsize * elements
        fetched_bytes += itemsize * elements / coalescing(itemsize * run)

    products, output = accumulators * terms, workload.output
    stored_run = run_length(output.shape, [schedule.tiles[axis] for axis in workload.axes])
    all_products = schedule.blocks * schedule.parts * threads * schedule.part_iterations * products
    own_launch = ResourceUsage(
        threads=threads,
        blocks=schedule.blocks * schedule.parts,
        tensor_bytes=workload.tensor_bytes,
        k_iterations=schedule.part_iterations,
        products=products,
        copies=math.ceil(copies),
        fetched_bytes=fetched_bytes,
        tile_bytes=tile_bytes,
        accumulators=accumulators,
        registers=registers,
        shared_bytes=schedule.shared_bytes,
        stages=schedule.stages,
        min_blocks=max(1, schedule.min_blocks),
        operands=operands,
        operand_loads=loads,
        bank_passes=passes,
        copy_conflicts=conflicts,
        unrolled_products=accumulators * math.prod(schedule.unrolled.values()),
        store_coalescing=coalescing(output.itemsize * stored_run),
        useful_share=output.size * workload.terms_per_output / all_products,
    )
    return with_combining(own_launch, workload, schedule.parts)
