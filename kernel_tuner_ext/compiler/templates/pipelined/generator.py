"""The generator for pipelined schedules.

Each step of the main loop starts the copies of one tile, and multiplies the tile that was started `stages - 1` steps
before. Afterwards the threads of every K slice put their sums into shared memory, where they are added in a fixed
order. With split-K across blocks, they leave as partial sums, which a second launch adds.

A matrix product is bound by the register file, whose two banks each give one operand in a cycle. So where its operands
arrive in vectors along the output's rows, each multiply-add shares an operand with the one before, and its sum lies in
another bank than the other operand.
"""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence

from kernel_tuner_ext.compiler.emit import overlap
from kernel_tuner_ext.compiler.emit.copy_plan import copy_tile, for_each_element
from kernel_tuner_ext.compiler.emit.frame import linear_launch
from kernel_tuner_ext.compiler.emit.indexing import Linear, flatten, total
from kernel_tuner_ext.compiler.emit.languages import Language
from kernel_tuner_ext.compiler.emit.partials import assemble_split
from kernel_tuner_ext.compiler.emit.statements import If, Loop, Statement, nest
from kernel_tuner_ext.compiler.ir import Axis
from kernel_tuner_ext.compiler.templates.packing import with_packing_launch
from kernel_tuner_ext.compiler.templates.pipelined.schedule import PipelinedSchedule, k_axis
from kernel_tuner_ext.compiler.templates.tiling_generator import TilingGenerator
from kernel_tuner_ext.core import Kernel
from kernel_tuner_ext.errors import InputError

_MAX_UNROLLED_SLICES = 32
"""Up to this many slices' sums are added without a loop."""


def generate(schedule: PipelinedSchedule, language: Language) -> Kernel:
    if schedule.packing and language.name != "cuda":
        raise InputError("A kernel that packs its operands exists only in CUDA. Tune with --backend opencl for OpenCL.")
    kernel = next(PipelinedGenerator(schedule.main, language).kernels([schedule.unroll]))
    return with_packing_launch(kernel, schedule.workload, schedule.packing) if schedule.packing else kernel


class PipelinedGenerator(TilingGenerator):
    schedule: PipelinedSchedule

    def _levels(self) -> dict[Axis, dict[str, int]]:
        levels, axis = super()._levels(), k_axis(self.workload)
        tile, middle, inner = levels[axis].values()
        return levels | {axis: {"tile": tile, "middle": middle, "thread": self.schedule.k_slices, "inner": inner}}

    def kernels(self, unrolls: Iterable[int]) -> Iterator[Kernel]:
        """The kernel under each of these unroll limits for its copy and store loops. They share the slow work."""
        schedule, workload, language = self.schedule, self.workload, self.language
        shared, dynamic_bytes = self._declare_tiles(schedule.shared_bytes)
        body = [
            shared,
            f"float acc[{schedule.accumulators}];",
            f"const int tid = {language.thread};",
            *self._declare_block(),
            *self._positions("tid", (k_axis(workload), *workload.axes), "thread"),
            *self._positions("bid", workload.axes, "tile"),
            *self._for_each_output(f"{self.accumulator} = 0.0f;"),
            *[overlap.WAIT] * (language.name == "cuda"),
            Loop("step", schedule.part_iterations + schedule.stages - 1, self._step(), rolled=True),
            language.barrier,
            *self._write_out(),
        ]
        launch = linear_launch(
            workload, schedule.blocks * schedule.parts, schedule.threads, dynamic_bytes, overlaps=True
        )
        for unroll in unrolls:
            kernel = assemble_split(
                workload, language, body, launch, unroll, schedule.parts, schedule.min_blocks, self.widening
            )
            yield dataclasses.replace(kernel, source=language.copy_functions + kernel.source)

    def _declare_block(self) -> list[str]:
        """`bid` numbers the tile. A block of a split has `steps` iterations from `first` on, which may be none."""
        schedule, block = self.schedule, self.language.block
        if schedule.parts == 1:
            return [f"const int bid = {block};"]
        return [
            f"const int bid = {block} % {schedule.blocks}, part = {block} / {schedule.blocks};",
            f"const int first = part * {schedule.part_iterations};",
            f"const int steps = min({schedule.part_iterations}, {schedule.k_iterations} - first);",
        ]

    def _loops(self, axes: Iterable[Axis], level: str, body: Sequence[Statement]) -> list[Statement]:
        nested = list(body)
        for axis in reversed(list(axes)):
            unrolled = axis in self.workload.axes or (axis, level) in self.schedule.unrolled
            nested = [Loop(f"{axis.name}_{level}_i", self.factors[axis][level], nested, unrolled, not unrolled)]
        return nested

    def _step(self) -> list[Statement]:
        """With several stages one barrier is enough: past it, the oldest tile has arrived and a slot is free."""
        language, ahead, k_iterations = self.language, self.schedule.stages - 1, self.schedule.k_iterations
        is_split = self.schedule.parts > 1
        step, steps = ("first + step", "steps") if is_split else ("step", k_iterations)
        if not ahead:
            arrival = [*language.commit_copies, *language.await_copies(0), language.barrier]
            number = "step" if self.schedule.part_iterations > 1 else "0"  # a loop of one turn has no variable
            declarations = self._declare_iteration(step.replace("step", number))
            has_work = [f"{number} < steps"] * is_split
            copies, products = If(has_work, list(self._copies())), If(has_work, self._accumulate())
            return [*declarations, language.barrier, copies, *arrival, products]
        has_arrived = [f"step >= {ahead}", *[f"step < steps + {ahead}"] * is_split]
        return [
            *language.await_copies(ahead - 1),
            language.barrier,
            If([f"step < {steps}"], [*self._declare_iteration(step), *self._copies()]),
            *language.commit_copies,
            If(has_arrived, [*self._declare_iteration(f"{step} - {ahead}"), *self._accumulate()]),
        ]

    def _declare_iteration(self, number: str) -> list[str]:
        """Declare which part of the reduction an iteration of the K loop has, and where its tiles are."""
        schedule = self.schedule
        lines = [f"const unsigned refill = {number};", *self._positions("refill", self.workload.reduce_axes, "tile")]
        start = Linear.variable("refill", schedule.k_iterations) % schedule.stages * schedule.stage_size
        for name, layout in zip(self.names, schedule.stored, strict=True):
            lines.append(f"{self.language.shared_pointer} const {name}_shared = tiles + ({start});")
            start += layout.size
        return lines

    def _copies(self) -> Iterator[Statement]:
        schedule = self.schedule
        for name, read, box, layout in zip(
            self.names, self.workload.reads, schedule.boxes, schedule.stored, strict=True
        ):
            dimensions = self._dimensions(read, box, layout.strides)
            yield from copy_tile(self.language, name, read.tensor, dimensions, schedule.threads)

    def _accumulate(self) -> list[Statement]:
        schedule, reduce_axes, operands, pointers = self.schedule, self.workload.reduce_axes, [], []
        threads = {f"{axis.name}_thread_i" for axis in self.factors}
        for name, read, box, layout in zip(
            self.names, self.workload.reads, schedule.boxes, schedule.stored, strict=True
        ):
            inside = (self._box_offset(index, span, self.offset) for index, span in zip(read.indices, box, strict=True))
            position = total(offset * stride for offset, stride in zip(inside, layout.strides, strict=True) if stride)
            if schedule.loads_output_rows:  # NVRTC 13.0 would work out each load's address anew
                own = Linear(tuple(term for term in position.terms if term[0] in threads))
                pointers.append(f"{self.language.shared_pointer} const {name}_own = {name}_shared + ({own});")
                rest = Linear(tuple(term for term in position.terms if term[0] not in threads), position.constant)
                operands.append(f"{name}_own[{rest}]")
            else:
                operands.append(f"{name}_shared[{position}]")
        product = f"{self.accumulator} += {' * '.join(operands)};"
        update = self._in_serpentine_order(product) if schedule.loads_output_rows else self._for_each_output(product)
        guarded = If(self._inside(axis for axis in reduce_axes if not self._ends_in_zeros(axis)), update)
        return [*pointers, *self._loops(reduce_axes, "middle", self._loops(reduce_axes, "inner", [guarded]))]

    def _in_serpentine_order(self, statement: Statement) -> list[Statement]:
        """The statement for each output of the register tile, with every second row taken backwards."""
        *above, last = self.workload.axes
        levels = [(axis, level) for axis in above for level in ("vthread", "inner")]
        counts, split = [self.factors[axis][level] for axis, level in levels], self.schedule.splits[-1]
        row, columns = flatten([self._variable(*each) for each in levels], counts), split.vthread * split.inner
        body: list[Statement] = [
            f"const int column = ({row}) % 2 ? {columns - 1} - turn : turn;",
            f"const int {last.name}_inner_i = column % {split.inner};",
            *[f"const int {last.name}_vthread_i = column / {split.inner};"] * (split.vthread > 1),
            statement,
        ]
        body = [Loop("turn", columns, body, True)]
        for axis, level in reversed(levels):
            body = self._loops([axis], level, body)
        return body

    def _ends_in_zeros(self, axis: Axis) -> bool:
        """Whether every factor is zero beyond the end of the axis, so that terms there need not be left out."""
        whole = (axis.as_index(), axis.extent)
        return all(whole in zip(read.indices, read.tensor.shape, strict=True) for read in self.workload.reads)

    def _write_out(self) -> list[Statement]:
        schedule, axes = self.schedule, self.workload.axes
        shape = [schedule.tiles[axis] for axis in axes]
        group = self._variable(k_axis(self.workload), "thread")
        own = flatten([group, *(self.offset[axis] for axis in axes)], [schedule.k_slices, *shape])
        # A wide store takes adjacent registers. Sums that leave in swapped pairs get the other bank than their operand.
        swapped = "({}) ^ 1".format if schedule.loads_output_rows else str

        def finish(offsets: Sequence[Linear]) -> list[Statement]:
            coordinates = {axis: self.origin[axis] + offset for axis, offset in zip(axes, offsets, strict=True)}
            position = flatten(offsets, shape)
            other = position + (Linear.variable("group", schedule.k_slices - 1) + 1) * math.prod(shape)
            others = [("group", schedule.k_slices - 1)]
            add = nest(
                others, [f"sum += tiles[{swapped(other)}];"], replicated=schedule.k_slices <= _MAX_UNROLLED_SLICES
            )
            body = [f"sum = tiles[{swapped(position)}];", *(add if schedule.k_slices > 1 else [])]
            return [self._store("sum", coordinates, body, schedule.parts)]

        return [
            *self._for_each_output(f"tiles[{own}] = acc[{swapped(self.own_output)}];"),
            self.language.barrier,
            "float sum;",
            *for_each_element(
                shape, schedule.threads, lambda fixed, moving: ([], finish(list(map(Linear.__add__, fixed, moving))))
            ),
        ]
