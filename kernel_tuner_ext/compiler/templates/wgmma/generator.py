"""The generator for `wgmma` schedules. `kernel.cu.j2` has the kernel's outline, and this module its indices."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kernel_tuner_ext.compiler.emit.elements import definitions
from kernel_tuner_ext.compiler.emit.frame import linear_launch, parameters
from kernel_tuner_ext.compiler.emit.indexing import Linear, unflatten
from kernel_tuner_ext.compiler.emit.languages import Language
from kernel_tuner_ext.compiler.emit.partials import with_combining_launch
from kernel_tuner_ext.compiler.emit.statements import Block, If, Statement, render
from kernel_tuner_ext.compiler.emit.terms import vector_results
from kernel_tuner_ext.compiler.templates.base import instructions_beside
from kernel_tuner_ext.compiler.templates.gemm import Matrix
from kernel_tuner_ext.compiler.templates.tensor_core.tiles import OutputVector, declare_job
from kernel_tuner_ext.compiler.templates.wgmma import copies
from kernel_tuner_ext.compiler.templates.wgmma.schedule import INSTRUCTION_BYTES, STEP_BYTES, WgmmaSchedule
from kernel_tuner_ext.core import Kernel

ARCHITECTURE = "sm_90a"

_PTX_TYPES = {"float16": "f16", "bfloat16": "bf16", "tf32": "tf32"}

_TRADE = """// Neighbouring lanes trade a pair, so that each has four adjacent sums and a row's store fills a sector.
const bool is_odd = lane % 2;
#pragma unroll
for (int n = 0; n < 2; ++n) {
  const float got = __shfl_xor_sync(0xffffffff, is_odd ? sum[n] : sum[2 + n], 1);
  sum[n] = is_odd ? got : sum[n], sum[2 + n] = is_odd ? sum[2 + n] : got;
}""".splitlines()


@functools.cache
def _outline() -> Any:
    import jinja2

    loader, undefined = jinja2.FileSystemLoader(Path(__file__).parent), jinja2.StrictUndefined
    options = {"trim_blocks": True, "lstrip_blocks": True, "keep_trailing_newline": True}
    return jinja2.Environment(loader=loader, undefined=undefined, **options).get_template("kernel.cu.j2")  # type: ignore[arg-type]


def generate(schedule: WgmmaSchedule, language: Language) -> Kernel:
    workload, product = schedule.multiplied, schedule.product
    maps = {"a_map": copies.load_a(schedule), "b_map": copies.load_b(schedule)}
    if schedule.tma_store and product.output:
        maps["output_map"] = copies.store(schedule, product.output)
    a, b, *stored = maps.values()
    declared = parameters(workload, language, schedule.parts > 1, overlaps=True)
    taps = {**product.extents("tap"), "depth_step": schedule.depth_steps}
    source = _outline().render(
        s=schedule,
        a=a,
        b=b,
        maps=list(maps),
        functions="".join(
            [instructions_beside(__file__), *(each.function for each in maps.values()), _multiply(schedule)]
        ),
        parameters=[*declared, *(f"const __grid_constant__ TensorMap {name}" for name in maps)],
        job=_declare_job(schedule),
        loads=[*_digits("step", taps), f"const int depth = depth_step * {schedule.tile_k};", *a.calls, *b.calls],
        store=render(_stage_pairs(schedule) if stored else _store(schedule), 0),
        store_piece=stored[0].calls[0] if stored else "",
    )
    launch = linear_launch(workload, schedule.blocks, schedule.threads, schedule.shared_bytes, overlaps=True)
    launch = dataclasses.replace(launch, tensor_maps=tuple(each.tensor_map for each in maps.values()))
    kernel = Kernel(definitions(workload, language) + source, (launch,), architecture=ARCHITECTURE)
    if schedule.parts > 1:
        kernel = with_combining_launch(kernel, workload, language, schedule.parts)
    return schedule.completed(kernel, language)


def _digits(variable: str, extents: Mapping[str, int]) -> list[str]:
    values = unflatten(Linear.variable(variable, math.prod(extents.values())), list(extents.values()))
    return [f"const int {name} = {value};" for name, value in zip(extents, values, strict=True)]


def _declare_job(schedule: WgmmaSchedule) -> list[str]:
    row, column = (
        f"(tile_{side} * 2 + rank)" if blocks > 1 else f"tile_{side}"
        for side, blocks in (("row", schedule.cluster_m), ("column", schedule.cluster_n))
    )
    return [
        *declare_job(schedule, *schedule.cluster_tiles),
        f"const int first_row = {row} * {schedule.tile_m}, first_column = {column} * {schedule.tile_n};",
        *_digits("batch", schedule.product.extents("outer")),
    ]


def _multiply(schedule: WgmmaSchedule) -> str:
    """The function for one instruction. Its immediates are: add to the sums, negate neither, and the transposes."""
    product, count, kind = schedule.product, schedule.tile_n // 2, _PTX_TYPES[schedule.workload.dtype]
    shape = f"m64n{schedule.tile_n}k{INSTRUCTION_BYTES // product.a.tensor.itemsize}.f32.{kind}.{kind}"
    flags = "1, 1, 1" + "".join(f", {int(not x.is_k_major)}" for x in (product.a, product.b) if kind != "tf32")
    registers = ", ".join(f"%{n}" for n in range(count))
    operands = ", ".join(f'"+f"(sums[{n}])' for n in range(count))
    return (
        f"KTE_INLINE void multiply(float (&sums)[{count}], unsigned long long a, unsigned long long b) {{\n"
        f'  asm volatile("wgmma.mma_async.sync.aligned.{shape} {{{registers}}}, %{count}, %{count + 1}, {flags};"\n'
        f'               : {operands}\n               : "l"(a), "l"(b));\n}}\n'
    )


def _output(schedule: WgmmaSchedule) -> Matrix:
    workload, runs = schedule.multiplied, schedule.product.runs
    outer = tuple(run[0] for name, run in runs.items() if name.startswith("outer"))
    return Matrix(workload.output[workload.axes], outer, runs["row"], runs["column"])


def _vector(schedule: WgmmaSchedule, first: int, width: int) -> tuple[OutputVector, list[str]]:
    """Some of the kernel's four values `sum`, and when they are inside the output."""
    vector = OutputVector(schedule.multiplied, _output(schedule), [f"sum[{first + n}]" for n in range(width)])
    down, across = schedule.cluster_tiles
    covered = down * schedule.cluster_m * schedule.tile_m, across * schedule.cluster_n * schedule.tile_n
    return vector, vector.inside(*covered)


def _store(schedule: WgmmaSchedule) -> list[Statement]:
    """`sum` has two adjacent columns, and the two that are 8 further on."""
    output = _output(schedule)
    width = min(output.vector(output.columns), 4 if output.itemsize == 2 and schedule.parts == 1 else 2)
    lines: list[Statement] = [*_TRADE] if width == 4 else []
    for first in range(0, 4, width):
        within = "lane % 2 * 8 + lane % 4 / 2 * 4" if width == 4 else f"lane % 4 * 2 + {first // 2 * 8 + first % 2}"
        vector, inside = _vector(schedule, first, width)
        unit = f"const int unit = (unsigned)(piece_column + across + {within}) / {width};"
        lines.append(Block([], [unit, If(inside, vector.store(schedule.parts))]))
    return lines


def _stage_pairs(schedule: WgmmaSchedule) -> list[Statement]:
    """Into the warp's buffer, with the swizzle of the output's tensor map. TMA leaves out what is beyond the output."""
    output, width, lines = schedule.workload.output, schedule.store_row_bytes, list[Statement]()
    for first in (0, 2):
        vector, inside = _vector(schedule, first, 2)
        loads, results = vector_results(vector.lanes)
        pair = ", ".join(results) if output.itemsize == 4 else f"pack_{output.dtype}({', '.join(results)})"
        swizzle = f"down / {STEP_BYTES // width} % {width // 16} * 16"
        place = f"buffer + down * {width} + ((within * {output.itemsize}) ^ ({swizzle}))"
        declarations = (
            f"const int within = across + lane % 4 * 2 + {first * 4}, unit = (unsigned)(piece_column + within) / 2;"
        )
        stored = If(inside if schedule.workload.epilogue_reads else [], [*loads, f"store_shared({place}, {pair});"])
        lines.append(Block([], [declarations, stored]))
    return lines
