"""A reduction that is split across blocks: its second launch, which combines the partial results in a fixed order.

The first launch writes every element of a float32 workspace, `[split][output position]`, without the epilogue and
without a mean's division. So nothing needs zeroing, and no result depends on the order in which blocks run.
"""

import dataclasses
from collections.abc import Sequence

from kernel_tuner_ext.compiler.emit.elements import definitions
from kernel_tuner_ext.compiler.emit.frame import PARTIALS, assemble
from kernel_tuner_ext.compiler.emit.indexing import Linear
from kernel_tuner_ext.compiler.emit.languages import WARP_SIZE, Language
from kernel_tuner_ext.compiler.emit.statements import If, Loop, Statement
from kernel_tuner_ext.compiler.emit.terms import OutputStatements
from kernel_tuner_ext.compiler.ir import ACCUMULATOR_BYTES, Workload
from kernel_tuner_ext.core import Kernel, Launch
from kernel_tuner_ext.core.device import ceil_div

MAX_WORKSPACE_BYTES = 256 * 2**20
"""Partial results beyond this size take longer to write and read than a split can gain."""

_THREADS = 256

_LOADS_IN_FLIGHT = 8
"""A thread loads so many partial results before it waits for the first."""

_ENOUGH_THREADS = 2**16
"""To keep a large GPU's memory busy. With fewer outputs, several threads share each one's partial results."""


def workspace_bytes(workload: Workload, splits: int) -> int:
    return ACCUMULATOR_BYTES * splits * workload.output.size


def store_partials(workload: Workload, language: Language, splits: int, position: Linear, sums: Sequence[str]) -> str:
    """Store adjacent outputs' sums for the split that the variable `part` numbers, in vectors of up to four."""
    first = Linear.variable("part", splits) * workload.output.size + position
    if len(sums) == 1:
        return f"{PARTIALS}[{first}] = {sums[0]};"
    width = min(len(sums), 4)
    vectors = (language.vector.format(width=width, lanes=", ".join(sums[n : n + 4])) for n in range(0, len(sums), 4))
    stores = (
        language.store_vector.format(width=width, array=PARTIALS, index=first + 4 * n, value=vector)
        for n, vector in enumerate(vectors)
    )
    return " ".join(stores)


def assemble_split(
    workload: Workload,
    language: Language,
    body: Sequence[Statement],
    launch: Launch,
    unroll: int,
    splits: int,
    min_blocks: int = 0,
    functions: str = "",
) -> Kernel:
    """As `assemble`, for a body that stores partial sums if there are several `splits`."""
    first = assemble(workload, language, body, launch, unroll, min_blocks, splits > 1, functions)
    return with_combining_launch(first, workload, language, splits) if splits > 1 else first


def with_combining_launch(first: Kernel, workload: Workload, language: Language, splits: int) -> Kernel:
    """Add the workspace, and the launch that combines it, applies the epilogue and stores the output."""
    columns, lanes = _block_shape(workload.output.size, splits)
    launch = Launch(
        f"{workload.name}_combine",
        (ceil_div(workload.output.size, columns), 1, 1),
        (columns * lanes, 1, 1),
        overlaps=True,
    )
    body = _combine(workload, language, splits, columns, lanes)
    second = assemble(workload, language, body, launch, _LOADS_IN_FLIGHT, has_partials=True)
    return dataclasses.replace(
        first,
        source=f"{first.source}\n{second.source.removeprefix(definitions(workload, language))}",
        launches=(*first.launches, *second.launches),
        workspace_bytes=(workspace_bytes(workload, splits),),
    )


def _block_shape(outputs: int, splits: int) -> tuple[int, int]:
    """The adjacent outputs of a block, and the threads that share each one's partial results: a power of two."""
    lanes, most = 1, _THREADS // min(outputs, WARP_SIZE // 4)
    while 2 * lanes <= most and lanes * _LOADS_IN_FLIGHT < splits and lanes * outputs < _ENOUGH_THREADS:
        lanes *= 2
    return min(outputs, _THREADS // lanes), lanes


def _combine(workload: Workload, language: Language, splits: int, columns: int, lanes: int) -> list[Statement]:
    output, outputs, turns = OutputStatements(workload, language, []), workload.output.size, ceil_div(splits, lanes)
    lane, column = Linear.variable("tid", columns * lanes) // columns, f"tid % {columns}"
    split = Linear.variable("turn", turns) * lanes + lane
    inside = Linear.variable("position", ceil_div(outputs, columns) * columns).within(outputs)
    term = If(
        split.within(splits), [output.combine(f"{PARTIALS}[{split * outputs + Linear.variable('position', outputs)}]")]
    )
    body: list[Statement] = [
        f"const int tid = {language.thread};",
        f"const int position = {language.block} * {columns} + {column};",
        f"float {output.start()}",
        If(inside, [Loop("turn", turns, [term])]),
    ]
    if lanes > 1:
        body += [language.shared.format(name="folded", size=columns * lanes), "folded[tid] = acc;"]
    while (lanes := lanes // 2) > 0:
        fold = [output.combine(f"folded[tid + {columns * lanes}]"), "folded[tid] = acc;"]
        body += [language.barrier, If([f"tid < {columns * lanes}"], fold)]
    return [*body, If([*lane.within(1), *inside], [output.finish()])]
