"""Which tile of the output a block has, and how its sums leave."""

from collections.abc import Sequence

from kernel_tuner_ext.compiler.emit.indexing import Linear
from kernel_tuner_ext.compiler.emit.languages import Language
from kernel_tuner_ext.compiler.emit.partials import store_partials
from kernel_tuner_ext.compiler.emit.statements import Statement
from kernel_tuner_ext.compiler.emit.terms import OutputStatements, finish_vector
from kernel_tuner_ext.compiler.ir import Workload, extent
from kernel_tuner_ext.compiler.templates.gemm import Matrix
from kernel_tuner_ext.compiler.templates.tensor_core.schedule import TensorCoreSchedule


def declare_job(schedule: TensorCoreSchedule, down: int, across: int) -> list[str]:
    """Take the variable `job` apart, for a grid of so many tiles.

    That gives `batch`, `tile_row`, `tile_column`, the `part` of the split, and its `steps` from `first_step` on.
    """
    parts, band, own = schedule.parts, min(schedule.raster, down), schedule.part_steps
    height = f"min({band}, {down} - top)" if down % band else band
    steps = f"min({own}, {schedule.steps} - first_step)" if schedule.steps % own else own
    return [
        f"const int part = job % {parts}, tile = job / {parts} % {down * across};",
        f"const int batch = job / {parts * down * across};",
        f"const int top = tile / {band * across} * {band}, height = {height}, in_band = tile % {band * across};",
        "const int tile_row = top + in_band % height, tile_column = in_band / height;",
        f"const int first_step = part * {own}, steps = {steps};",
    ]


class OutputVector:
    """Adjacent outputs whose `sums` a thread has: in the variables `batch` and `row`, vector number `unit`.

    Their number has to divide the output's `vector` along its columns.
    """

    def __init__(self, workload: Workload, output: Matrix, sums: Sequence[str]) -> None:
        self.workload, self.sums, units = workload, sums, extent(output.columns) // len(sums)
        batch, row = Linear.variable("batch", extent(output.batch)), Linear.variable("row", extent(output.rows))
        column = Linear.variable("unit", units) * len(sums)
        counters = [("batch", output.batch), ("row", output.rows), ("column", output.columns)]
        self.lanes = [
            OutputStatements(workload, Language(), counters, {"column": column + lane}, own)
            for lane, own in enumerate(sums)
        ]
        self.position, self._limits = output.offset(batch, row, column), (extent(output.rows), units)

    def inside(self, rows: int, columns: int) -> list[str]:
        """The conditions for a grid of tiles that covers so many rows and columns."""
        spans = zip(("row", "unit"), (rows, columns // len(self.sums)), self._limits, strict=True)
        return [f"{name} < {limit}" for name, span, limit in spans if span > limit]

    def store(self, splits: int) -> list[Statement]:
        """As outputs, or as partial sums."""
        if splits > 1:
            return [store_partials(self.workload, Language(), splits, self.position, self.sums)]
        return finish_vector(self.lanes, self.position)
