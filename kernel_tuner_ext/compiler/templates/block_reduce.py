"""The block-reduce template: a block's threads take turns at the terms of one output, and then combine them."""

from dataclasses import dataclass
from functools import partial

from kernel_tuner_ext.compiler.emit.frame import linear_launch
from kernel_tuner_ext.compiler.emit.indexing import Linear, flatten
from kernel_tuner_ext.compiler.emit.languages import WARP_SIZE, Language
from kernel_tuner_ext.compiler.emit.partials import assemble_split, store_partials
from kernel_tuner_ext.compiler.emit.statements import If, Loop, Statement
from kernel_tuner_ext.compiler.emit.terms import OutputStatements, add_terms
from kernel_tuner_ext.compiler.ir import ACCUMULATOR_BYTES, Workload
from kernel_tuner_ext.compiler.templates.base import Template
from kernel_tuner_ext.compiler.templates.estimate import SECTOR_BYTES, ResourceUsage
from kernel_tuner_ext.compiler.templates.split_k import useful_splits, with_combining
from kernel_tuner_ext.compiler.templates.untiled import (
    UntiledSchedule,
    UntiledSpace,
    streams_along_terms,
    stride_along,
    warp_loads,
)
from kernel_tuner_ext.core import DeviceInfo, Kernel
from kernel_tuner_ext.core.device import ceil_div

_LEAST_TERMS, _MOST_BLOCKS = 1024, 1 << 13
"""A split leaves a block a vector for each of 256 threads, and gives no more blocks than a few waves have."""


@dataclass(frozen=True)
class BlockReduceSchedule(UntiledSchedule):
    template = "cooperative"

    @staticmethod
    def items(workload: Workload) -> int:
        return workload.terms_per_output

    @classmethod
    def splits(cls, workload: Workload) -> list[int]:
        return useful_splits(workload, (2**power for power in range(1, 13)), _LEAST_TERMS, _MOST_BLOCKS)

    @property
    def blocks(self) -> int:
        return self.workload.output.size

    @property
    def turns(self) -> int:
        """How many terms or vectors a thread takes."""
        return ceil_div(self.workload.terms_per_output, self.parts * self.threads * self.width)


def usage(schedule: BlockReduceSchedule) -> ResourceUsage:
    workload, threads = schedule.workload, schedule.threads
    turns = schedule.loads_in_flight(schedule.turns)
    iterations, terms = ceil_div(schedule.turns, turns), turns * schedule.width
    strides = [(read, stride_along(read, workload.reduce_axes or workload.axes)) for read in workload.reads]
    reads = [warp_loads(read, stride, schedule.width) for read, stride in strides]
    elements = workload.terms_per_output / iterations / schedule.parts
    own_launch = ResourceUsage(
        threads=threads,
        blocks=schedule.blocks * schedule.parts,
        tensor_bytes=workload.tensor_bytes,
        k_iterations=iterations,
        products=terms,
        copies=terms * sum(loads for loads, _ in reads),
        fetched_bytes=elements
        * sum(min(max(1, stride) * read.tensor.itemsize, SECTOR_BYTES) for read, stride in strides),
        tile_bytes=elements * sum(read.tensor.itemsize for read in workload.reads),
        shared_bytes=ACCUMULATOR_BYTES * threads if threads > WARP_SIZE else 0,  # a single warp combines by shuffles
        operands=terms * len(reads),
        bank_passes=terms * sum(passes for _, passes in reads),
        unrolled_products=terms,
    )
    return with_combining(own_launch, workload, schedule.parts)


def generate(schedule: BlockReduceSchedule, language: Language) -> Kernel:
    workload, threads, width = schedule.workload, schedule.threads, schedule.width
    turns, units = schedule.turns, workload.terms_per_output // width
    first, counters = Linear.variable("term", units) * width, [("term", workload.reduce_axes)]
    lanes = [OutputStatements(workload, language, counters, {"term": first + lane}) for lane in range(width)]
    parts, outputs, block = schedule.parts, schedule.blocks, language.block
    term = flatten(
        [Linear.variable(name, count) for name, count in (("turn", turns), ("part", parts), ("tid", threads))],
        [turns, parts, threads],
    )
    turn: list[Statement] = [f"const int term = {term};", If(term.within(units), add_terms(lanes))]
    stored = store_partials(workload, language, parts, Linear.variable("position", outputs), ["acc"])
    body: list[Statement] = [
        f"const int tid = {language.thread};",
        f"const int position = {block}{f' / {parts}, part = {block} % {parts}' if parts > 1 else ''};",
        f"float {lanes[0].start()}",
        Loop("turn", turns, turn),
        *_gather(lanes[0], language, threads),
        If(["tid == 0"], [stored if parts > 1 else lanes[0].finish()]),
    ]
    launch = linear_launch(workload, outputs * parts, threads, overlaps=schedule.overlaps)
    return assemble_split(workload, language, body, launch, schedule.unroll, parts)


def _gather(output: OutputStatements, language: Language, threads: int) -> list[Statement]:
    """Combine every thread's `acc` into thread 0's: first into the first warp, and then by halves."""
    lanes = min(threads, WARP_SIZE)
    steps: list[Statement] = []
    if threads > lanes or (language.shuffle_down is None and threads > 1):
        steps += [language.shared.format(name="partial", size=threads), "partial[tid] = acc;", language.barrier]
    if threads > lanes:
        warps = -(-threads // lanes)
        other = Linear.variable("tid", lanes) + (Linear.variable("warp", warps - 1) + 1) * lanes
        fold = Loop("warp", warps - 1, [If(other.within(threads), [output.combine(f"partial[{other}]")])], True)
        steps.append(If([f"tid < {lanes}"], [fold] if language.shuffle_down else [fold, "partial[tid] = acc;"]))
        steps.append(f"if (tid >= {lanes}) return;" if language.shuffle_down else language.barrier)
    while lanes > 1:
        distance = (lanes + 1) // 2
        takers = [f"tid < {lanes - distance}"]
        if language.shuffle_down:
            mask = (1 << min(threads, WARP_SIZE)) - 1
            shuffled = language.shuffle_down.format(mask=f"{mask:#x}u", value="acc", distance=distance)
            steps += [f"const float above_{distance} = {shuffled};", If(takers, [output.combine(f"above_{distance}")])]
        else:
            steps += [
                If(takers, [output.combine(f"partial[tid + {distance}]"), "partial[tid] = acc;"]),
                language.barrier,
            ]
        lanes = distance
    return steps


def applies(workload: Workload, device: DeviceInfo) -> bool:
    if workload.reuses_inputs:
        return workload.is_memory_bound and streams_along_terms(workload)
    return workload.terms_per_output > WARP_SIZE


TEMPLATE = Template(
    schedule=BlockReduceSchedule,
    applies=applies,
    space=partial(UntiledSpace.of, BlockReduceSchedule),
    usage=usage,
    generate=generate,
)
