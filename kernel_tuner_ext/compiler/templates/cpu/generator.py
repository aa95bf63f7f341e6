"""The source for a plan's stages."""

import math
from collections.abc import Sequence

from kernel_tuner_ext.compiler.emit import elements, openmp
from kernel_tuner_ext.compiler.emit.languages import Language
from kernel_tuner_ext.compiler.emit.openmp import Sum, block, index_of, loop
from kernel_tuner_ext.compiler.ir import Read
from kernel_tuner_ext.compiler.templates.cpu.schedule import CpuSchedule
from kernel_tuner_ext.compiler.templates.cpu.stages import Loop, Plan, Stage
from kernel_tuner_ext.core import Kernel

_STACK_FLOATS = 4096
"""A buffer up to this size is a local array, which the compiler may keep in registers."""

_MOST_VECTOR_LOOPS = 64
"""Unrolling makes no more copies of a vectorised loop, whatever its limit. g++ 12 takes minutes over some hundreds."""

_Lines = tuple[list[str], float]
"""Source, and how many statements it executes once unrolled. That is infinite if it still has a loop."""


def generate(schedule: CpuSchedule, language: Language) -> Kernel:
    return _Generator(Plan(schedule)).kernel()


class _Generator:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._workload, self._stages = plan, plan.workload, plan.stages
        self._start = elements.start_of(plan.workload, openmp.C)

    def kernel(self) -> Kernel:
        *buffered, _ = stages = list(self._stages.values())
        roots = [stage for stage in stages if not stage.around]
        sizes = {f"{stage.name}_buffer": (math.prod(stage.shape), bool(stage.around)) for stage in buffered}
        shared = {name: size for name, (size, is_inside) in sizes.items() if not is_inside}
        private = {name: size for name, (size, is_inside) in sizes.items() if is_inside and size > _STACK_FLOATS}
        is_parallel = any(self._plan.parallel_extent(stage) > 1 for stage in roots)
        body = [line for stage in roots for line in self._root(stage, is_parallel=is_parallel)]
        return openmp.function(self._workload, body, shared, private, is_parallel=is_parallel)

    def _root(self, stage: Stage, *, is_parallel: bool) -> list[str]:
        count = min(self._plan.params[f"{stage.name}_parallel"], self._plan.parallel_loops(stage))
        lines = self._inside(stage, count)[0]
        if not (fused := [each for each in stage.loops[:count] if each.extent > 1]):
            return [*["#pragma omp single"] * is_parallel, *block("", lines)]
        for each in reversed(fused):
            lines = loop(each.name, each.extent, lines)
        return [f"#pragma omp for collapse({len(fused)})", *lines]

    def _inside(self, stage: Stage, depth: int) -> _Lines:
        """All that lies inside so many of the stage's own loops."""
        lines, loops, steps = list[str](), stage.loops, 0.0
        for other in self._stages.values():
            if depth and other.around[-1:] == [loops[depth - 1]]:
                size = math.prod(other.shape)
                lines += [f"alignas(64) float {other.name}_buffer[{size}];"] * (size <= _STACK_FLOATS)
                lines, steps = lines + block("", self._inside(other, 0)[0]), math.inf
        if depth == next((n for n, each in enumerate(loops) if each.reduces), -1):
            started = self._guarded(stage, [f"{self._target(stage)} = {self._start};"], reduces=False), 1.0
            for each in reversed([each for each in loops[depth:] if not each.reduces]):
                started = self._loop(stage, each, started)
            lines += started[0]
        if depth == len(loops):
            return lines + self._guarded(stage, [*stage.derived, self._statement(stage)], reduces=True), steps + 1
        inner, count = self._loop(stage, loops[depth], self._inside(stage, depth + 1))
        return lines + inner, steps + count

    def _loop(self, stage: Stage, own: Loop, body: _Lines) -> _Lines:
        """The limit for unrolling counts statements, from the innermost loop outwards, as TVM does."""
        (lines, steps), limit = body, self._plan.params.get(f"{stage.name}_unroll", 0)
        if own.extent == 1:
            return body
        if own == self._plan.vector_loop(stage) and steps == 1:
            return ["#pragma omp simd", *loop(own.name, own.extent, lines)], max(1, limit / _MOST_VECTOR_LOOPS)
        if (steps := steps * own.extent) <= limit:
            return [f"#pragma GCC unroll {own.extent}", *loop(own.name, own.extent, lines)], steps
        return loop(own.name, own.extent, lines), math.inf

    def _guarded(self, stage: Stage, lines: list[str], *, reduces: bool) -> list[str]:
        conditions = [text for text, is_of_terms in stage.guards if reduces or not is_of_terms]
        return block(f"if ({' && '.join(conditions)})", lines) if conditions else lines

    def _target(self, stage: Stage) -> str:
        if stage.name == "sum" and "store" not in self._stages:
            return f"{self._workload.output_name}_global[{self._place(stage)}]"
        return stage.element()

    def _place(self, stage: Stage) -> Sum:
        return openmp.flat([stage.at[axis] for axis in self._workload.axes], self._workload.output.shape)

    def _statement(self, stage: Stage) -> str:
        workload, stages = self._workload, self._stages
        if stage.name == "pad":  # its region may overhang where the tiles do
            overhangs = any(each.guards for each in stages.values())
            padded = openmp.load(workload.reads[0], stage.coordinates, self._start, checks_all=overhangs)
            return f"{stage.element()} = {padded};"
        earlier = {"store": "sum", "sum": "partial"}.get(stage.name, "")
        value = stages[earlier].element(for_reader=True) if earlier in stages else self._product(stage)
        if stage.name == "store" or not workload.reduce_axes:
            elements = {read: self._load(read, stage) for read in workload.epilogue_reads}
            return openmp.store(
                workload, value if stage.name == "store" else f"({value})", self._place(stage), elements
            )
        target = self._target(stage)
        if workload.reduction == "max":
            return f"{target} = larger({target}, {value});"
        return f"{target} += {value};"

    def _product(self, stage: Stage) -> str:
        reads: Sequence[str] = [self._load(read, stage) for read in self._workload.reads]
        padded = [self._stages["pad"].element(for_reader=True)] if "pad" in self._stages else reads[:1]
        return " * ".join([*padded, *reads[1:]])

    def _load(self, read: Read, stage: Stage) -> str:
        return openmp.load(read, [index_of(index, stage.at) for index in read.indices], self._start)
