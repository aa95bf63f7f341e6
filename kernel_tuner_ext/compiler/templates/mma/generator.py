"""The generator for `mma.sync` schedules.

A step of the main loop has one barrier and no branch. It multiplies one stage, and meanwhile fills the stage that the
step before has used. Fragments are loaded one instruction's depth ahead. Afterwards all sums go into shared memory,
where those of the K slices and of a cluster's blocks are added in a fixed order.
"""

from kernel_tuner_ext.compiler.emit import overlap
from kernel_tuner_ext.compiler.emit.frame import assemble, linear_launch
from kernel_tuner_ext.compiler.emit.indexing import Linear, flatten, unflatten
from kernel_tuner_ext.compiler.emit.languages import WARP_SIZE, Language
from kernel_tuner_ext.compiler.emit.partials import assemble_split
from kernel_tuner_ext.compiler.emit.statements import Block, If, Loop, Statement, nest
from kernel_tuner_ext.compiler.ir import ACCUMULATOR_BYTES
from kernel_tuner_ext.compiler.templates.base import instructions_beside
from kernel_tuner_ext.compiler.templates.mma.operands import FRAGMENT_ROWS
from kernel_tuner_ext.compiler.templates.mma.schedule import SUMS_PADDING, MmaSchedule
from kernel_tuner_ext.compiler.templates.tensor_core.tiles import OutputVector, declare_job
from kernel_tuner_ext.core import Kernel
from kernel_tuner_ext.core.device import ceil_div

_SHAPES = {
    "float16": "m16n8k16.row.col.f32.f16.f16.f32",
    "bfloat16": "m16n8k16.row.col.f32.bf16.bf16.f32",
    "tf32": "m16n8k8.row.col.f32.tf32.tf32.f32",
}

_UNROLLED_STORES = 4
"""So many of a thread's vectors of outputs are on their way at once. More would only lengthen the code."""


def generate(schedule: MmaSchedule, language: Language) -> Kernel:
    workload, body = schedule.multiplied, _Generator(schedule).body()
    functions = instructions_beside(__file__).replace("SHAPE", _SHAPES[workload.dtype])
    functions = functions.replace("SPACE", "shared::cluster" if schedule.cluster_k else "shared")
    launch = linear_launch(workload, schedule.blocks, schedule.threads, schedule.shared_bytes, overlaps=True)
    if schedule.cluster_k:
        kernel = assemble(workload, language, body, launch, 0, 1, functions=functions, cluster=schedule.parts)
    else:
        kernel = assemble_split(workload, language, body, launch, 0, schedule.parts, 1, functions)
    return schedule.completed(kernel, language)


class _Generator:
    def __init__(self, schedule: MmaSchedule) -> None:
        self.schedule, self.thread = schedule, Linear.variable("tid", schedule.threads)
        warps = (schedule.warps_k, schedule.warps_m, schedule.warps_n)
        self.slice, *self.warp = unflatten(self.thread // WARP_SIZE, warps)
        self.down, self.across, self.depth = schedule.fragments
        self.i, self.j = Linear.variable("i", self.down), Linear.variable("j", self.across)
        self.first_row = Linear.variable("tile_row", schedule.tiles[0]) * schedule.tile_m
        self.first_column = Linear.variable("tile_column", schedule.tiles[1]) * schedule.tile_n

    def body(self) -> list[Statement]:
        schedule = self.schedule
        ahead, last = schedule.stages - 1, f"tiles + {(schedule.stages - 1) * schedule.stage_bytes}"
        early = [f"const unsigned filled = tiles + step * {schedule.stage_bytes};", *self._fetch("step")]
        return [
            "extern __shared__ __align__(128) char stages[];",
            "const unsigned tiles = (unsigned)__cvta_generic_to_shared(stages);",
            "const int tid = threadIdx.x, lane = tid % 32, job = blockIdx.x;",
            *declare_job(schedule, *schedule.tiles),
            *(f"unsigned short {each.name}_held[{each.held}];" for each in schedule.operands if each.held),
            overlap.WAIT,
            "#pragma unroll 1",
            f"for (int step = 0; step < {ahead}; ++step)",
            Block([], [*early, *self._deposit()]),
            f"float sums[{self.down}][{2 * self.across}][4] = {{}};",
            f"unsigned used = tiles, filled = {last};",
            "#pragma unroll 1",
            "for (int step = 0; step < steps; ++step)",
            Block(
                [], [*self._step(), f"filled = used, used = used == {last} ? tiles : used + {schedule.stage_bytes};"]
            ),
            "await_copies<0>();",
            "__syncthreads();",
            *self._share_sums(),
            "sync_cluster();" if schedule.cluster_k else "__syncthreads();",
            *self._write_out(),
            *["sync_cluster();  // the others may still be reading this block's sums"] * schedule.cluster_k,
        ]

    def _fetch(self, step: str) -> list[Statement]:
        schedule = self.schedule
        batch, term = Linear.variable("batch", schedule.gemm.batch), Linear.variable("fetched", schedule.steps)
        lines: list[Statement] = [f"const int fetched = first_step + {step};", f"const bool is_due = {step} < steps;"]
        for operand, first in zip(schedule.operands, (self.first_row, self.first_column), strict=True):
            lines += operand.fetch("filled", batch, first, term * schedule.tile_k, "is_due")
        return [*lines, "commit_copies();"]

    def _deposit(self) -> list[Statement]:
        return [line for operand in self.schedule.operands for line in operand.deposit("filled")]

    def _step(self) -> list[Statement]:
        ahead = self.schedule.stages - 1
        lines: list[Statement] = [f"await_copies<{ahead - 1}>();", "__syncthreads();"]
        lines += [f"unsigned a[2][{self.down}][4], b[2][{self.across}][4];", *self._load(0)]
        lines += self._fetch(f"step + {ahead}")
        for k in range(self.depth):
            a, b = f"a[{k % 2}][{self.i}]", f"b[{k % 2}][{self.j}]"
            products = [
                f"multiply(sums[{self.i}][{self.j * 2 + n}], {a}, {b}[{2 * n}], {b}[{2 * n + 1}]);" for n in (0, 1)
            ]
            lines += self._load(k + 1) if k + 1 < self.depth else []
            lines += nest([("i", self.down), ("j", self.across)], products, replicated=True)
        return [*lines, *self._deposit()]

    def _load(self, k: int) -> list[Statement]:
        lines: list[Statement] = []
        sides = zip(self.schedule.operands, self.warp, "ij", (self.down, self.across), strict=True)
        for operand, warp, variable, count in sides:
            own = Linear.variable(variable, count)
            to, depth = f"{operand.name}[{k % 2}][{own}]", self.slice * self.depth + k
            lines.append(Loop(variable, count, operand.load_fragment(to, "used", warp * count + own, depth), True))
        return lines

    def _place(self, row: Linear, column: Linear) -> Linear:
        """The bytes from the start of a slice's sums."""
        return (row * (self.schedule.tile_n + SUMS_PADDING) + column) * ACCUMULATOR_BYTES

    def _share_sums(self) -> list[Statement]:
        """Of every 16 x 8 sums, a thread has two adjacent ones in two rows."""
        lane, block = Linear.variable("lane", WARP_SIZE), Linear.variable("j", 2 * self.across)
        row = (self.warp[0] * self.down + self.i) * FRAGMENT_ROWS + lane // 4
        column = (self.warp[1] * 2 * self.across + block) * 8 + lane % 4 * 2
        own, start = f"sums[{self.i}][{block}]", self.slice * self.schedule.slice_bytes
        stores = [
            f"store_sums(tiles + {start + self._place(row + 8 * n, column)}, {own}[{2 * n}], {own}[{2 * n + 1}]);"
            for n in (0, 1)
        ]
        return nest([("i", self.down), ("j", 2 * self.across)], stores, replicated=True)

    def _write_out(self) -> list[Statement]:
        schedule, output = self.schedule, self.schedule.gemm.output
        width, sharers = output.vector(output.columns), schedule.parts if schedule.cluster_k else 1
        vector = OutputVector(schedule.multiplied, output, [f"sum[{n}]" for n in range(width)])
        units, rows = schedule.tile_n // width, min(schedule.tile_m, schedule.gemm.m)
        turns = ceil_div(rows * units, sharers * schedule.threads)
        digits = [Linear.variable("turn", turns), Linear.variable("part", sharers), self.thread]
        number = flatten(digits, [turns, sharers, schedule.threads])
        row, unit = number // units, number % units
        source = f"in_block(tiles, {Linear.variable('rank', sharers)})" if schedule.cluster_k else "tiles"
        place = Linear.variable("slice", schedule.warps_k) * schedule.slice_bytes + self._place(row, unit * width)
        added = nest(
            [("rank", sharers), ("slice", schedule.warps_k)], [f"add_sums(sum, {source} + {place});"], replicated=True
        )
        inside = vector.inside(schedule.tiles[0] * schedule.tile_m, schedule.tiles[1] * schedule.tile_n)
        turn: list[Statement] = [
            f"const int row = {self.first_row + row}, unit = {self.first_column // width + unit};",
            f"float sum[{width}] = {{}};",
            If([*row.within(schedule.tile_m), *inside], [*added, *vector.store(schedule.partial_sums)]),
        ]
        return [f"#pragma unroll {_UNROLLED_STORES}", f"for (int turn = 0; turn < {turns}; ++turn)", Block([], turn)]
