"""The elementwise template: each thread computes whole outputs by itself. It can compute any workload."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from kernel_tuner_ext.compiler.emit.frame import linear_launch
from kernel_tuner_ext.compiler.emit.indexing import Linear
from kernel_tuner_ext.compiler.emit.languages import WARP_SIZE, Language
from kernel_tuner_ext.compiler.emit.partials import assemble_split, store_partials
from kernel_tuner_ext.compiler.emit.statements import Block, If, Loop, Statement, nest
from kernel_tuner_ext.compiler.emit.terms import Counters, OutputStatements, add_terms, finish_vector
from kernel_tuner_ext.compiler.ir import Workload
from kernel_tuner_ext.compiler.templates.base import Template
from kernel_tuner_ext.compiler.templates.estimate import ResourceUsage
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

_LEAST_TERMS, _MOST_PARTIALS = 16, 1 << 21
"""With fewer terms, partial sums cost as much as the inputs. So many are a vector for each thread of a large GPU."""


@dataclass(frozen=True)
class ElementwiseSchedule(UntiledSchedule):
    """A thread takes `repeats` outputs or vectors, a block's width apart, or one if that is 0."""

    template = "serial"

    repeats: int = 0

    @staticmethod
    def items(workload: Workload) -> int:
        return workload.output.size

    @classmethod
    def splits(cls, workload: Workload) -> list[int]:
        longest = max((axis.extent for axis in workload.reduce_axes), default=1)
        counts = (2**power for power in range(1, 11) if 2**power <= longest)
        return useful_splits(workload, counts, _LEAST_TERMS, _MOST_PARTIALS)

    @property
    def outputs_per_thread(self) -> int:
        return self.width * max(1, self.repeats)

    @property
    def blocks(self) -> int:
        return ceil_div(self.workload.output.size, self.threads * self.outputs_per_thread)


def usage(schedule: ElementwiseSchedule) -> ResourceUsage:
    workload, outputs = schedule.workload, schedule.outputs_per_thread
    own_terms, blocks = ceil_div(workload.terms_per_output, schedule.parts), schedule.blocks * schedule.parts
    terms = schedule.loads_in_flight(own_terms)
    iterations = ceil_div(own_terms, terms)
    reads = [warp_loads(read, stride_along(read, workload.axes), schedule.width) for read in workload.reads]
    # Neighbouring threads and terms share their sectors in L1, so a block fetches about its share of the inputs.
    fetched_bytes = sum(each.size * each.itemsize for each in workload.inputs) / (blocks * iterations)
    own_launch = ResourceUsage(
        threads=schedule.threads,
        blocks=blocks,
        tensor_bytes=workload.tensor_bytes,
        k_iterations=iterations,
        products=outputs * terms,
        copies=outputs * terms * sum(loads for loads, _ in reads),
        fetched_bytes=fetched_bytes,
        tile_bytes=fetched_bytes,
        accumulators=outputs,
        operands=outputs * terms * len(reads),
        bank_passes=outputs * terms * sum(passes for _, passes in reads),
        unrolled_products=outputs * terms,
    )
    return with_combining(own_launch, workload, schedule.parts)


class _Reduction:
    """A thread's loops over its terms. With a split, block `part` has its own stretch of the longest axis."""

    def __init__(self, schedule: ElementwiseSchedule, language: Language) -> None:
        axes, parts = schedule.workload.reduce_axes, schedule.parts
        self.counters: Counters = [(f"{axis.name}_i", (axis,)) for axis in axes]
        self.loops = {f"{axis.name}_i": axis.extent for axis in axes}
        self.values: dict[str, Linear] = {}
        self.inside: list[str] = []
        self.declarations: list[Statement] = []
        self.block = language.block
        if parts > 1:
            name, extent = max(self.loops.items(), key=lambda loop: loop[1])
            stretch = self.loops[name] = ceil_div(extent, parts)
            self.values[name] = Linear.variable("part", parts) * stretch + Linear.variable(name, stretch)
            self.inside, self.block = self.values[name].within(extent), f"{language.block} % {schedule.blocks}"
            self.declarations = [f"const int part = {language.block} / {schedule.blocks};"]

    def nest(self, body: Sequence[Statement], *, replicated: bool = False) -> list[Statement]:
        return nest(list(self.loops.items()), [If(self.inside, body)], replicated=replicated)


def generate(schedule: ElementwiseSchedule, language: Language) -> Kernel:
    workload, reduction = schedule.workload, _Reduction(schedule, language)
    body = (_several_outputs if schedule.outputs_per_thread > 1 else _one_output)(schedule, language, reduction)
    launch = linear_launch(workload, schedule.blocks * schedule.parts, schedule.threads, overlaps=schedule.overlaps)
    return assemble_split(workload, language, reduction.declarations + body, launch, schedule.unroll, schedule.parts)


def _one_output(schedule: ElementwiseSchedule, language: Language, reduction: _Reduction) -> list[Statement]:
    workload, parts = schedule.workload, schedule.parts
    output = OutputStatements(workload, language, reduction.counters, reduction.values)
    position = Linear.variable("position", schedule.blocks * schedule.threads)
    stored = store_partials(workload, language, parts, position, ["acc"]) if parts > 1 else output.finish()
    return [
        f"const int position = {reduction.block} * {schedule.threads} + {language.thread};",
        If(
            position.within(workload.output.size),
            [f"float {output.start()}", *reduction.nest([output.add_term()]), stored],
        ),
    ]


def _several_outputs(schedule: ElementwiseSchedule, language: Language, reduction: _Reduction) -> list[Statement]:
    """Threads beyond the end repeat the last output's loads, so that no branch keeps the loads apart."""
    workload, threads, width, repeats = schedule.workload, schedule.threads, schedule.width, max(1, schedule.repeats)
    units, repeat = workload.output.size // width, Linear.variable("repeat", repeats)
    first, sums = Linear.variable("unit", units) * width, [f"acc[{repeat * width + lane}]" for lane in range(width)]
    lanes = [
        OutputStatements(workload, language, reduction.counters, reduction.values | {"position": first + lane}, own)
        for lane, own in enumerate(sums)
    ]
    unit = Linear.variable("start", (schedule.blocks - 1) * repeats * threads + threads) + repeat * threads
    clamped = f"min({unit}, {units - 1})" if unit.within(units) else unit
    terms = Loop("repeat", repeats, [f"const int unit = {clamped};", *add_terms(lanes)], replicated=True)
    stored = finish_vector(lanes, first) if width > 1 else [lanes[0].finish()]
    stored = [store_partials(workload, language, schedule.parts, first, sums)] if schedule.parts > 1 else stored
    is_short = math.prod(reduction.loops.values()) <= min(schedule.unroll, 2 * WARP_SIZE)
    return [
        f"const int start = {reduction.block} * {threads * repeats} + {language.thread};",
        f"float acc[{repeats * width}];",
        Loop("repeat", repeats, [lane.start() for lane in lanes], replicated=True),
        Block([], reduction.nest([terms], replicated=is_short)),
        Loop("repeat", repeats, [f"const int unit = {unit};", If(unit.within(units), stored)], replicated=True),
    ]


def applies(workload: Workload, device: DeviceInfo) -> bool:
    return not workload.reuses_inputs or (workload.is_memory_bound and not streams_along_terms(workload))


TEMPLATE = Template(
    schedule=ElementwiseSchedule,
    applies=applies,
    space=partial(UntiledSpace.of, ElementwiseSchedule, repeats=(0, 2, 4, 8)),
    usage=usage,
    generate=generate,
)
