"""The parameters of an `mma.sync` kernel, and the sizes that follow from them."""

from dataclasses import dataclass
from functools import cached_property

from kernel_tuner_ext.compiler.emit.languages import WARP_SIZE
from kernel_tuner_ext.compiler.ir import ACCUMULATOR_BYTES
from kernel_tuner_ext.compiler.templates.base import block_phrase, counted
from kernel_tuner_ext.compiler.templates.gemm import Gemm, as_gemms
from kernel_tuner_ext.compiler.templates.mma.operands import FRAGMENT_BYTES, FRAGMENT_ROWS, Operand
from kernel_tuner_ext.compiler.templates.tensor_core.schedule import TensorCoreSchedule
from kernel_tuner_ext.core.device import ceil_div

MAX_CLUSTER = 8
"""The largest that every GPU with clusters launches."""

SUMS_PADDING = 8
"""The floats between rows of sums in shared memory, so that a warp writes four rows without bank conflicts."""


@dataclass(frozen=True)
class MmaSchedule(TensorCoreSchedule):
    """A block for each tile and each part of the split. Its sums leave through shared memory, in whole rows.

    Attributes:
        tile_k: The terms of a stage.
        warps_m: The warps that share a tile's rows.
        warps_n: Likewise its columns.
        warps_k: Likewise a stage's terms.
        cluster_k: 1 if the blocks of a split are a cluster, and add their sums in each other's shared memory instead
            of in a second launch. That takes compute capability 9.0.
        k_order: The order of the axes within K, as a position in `as_gemms`.
    """

    template = "mma"

    tile_k: int
    warps_m: int
    warps_n: int
    warps_k: int
    cluster_k: int
    k_order: int

    def own_fault(self) -> str | None:
        sizes = (self.tile_m, self.tile_n, self.tile_k, self.warps_m, self.warps_n, self.warps_k)
        if any(size < 1 or size & (size - 1) for size in sizes):
            return "tiles and warps have to be powers of two"
        if min(self.fragments) < 1:
            return f"a warp needs {FRAGMENT_ROWS} rows, as many columns, and {FRAGMENT_BYTES} bytes of terms"
        if self.cluster_k not in (0, 1) or (self.cluster_k and not 1 < self.split_k <= MAX_CLUSTER):
            return f"a cluster takes a split into 2 to {MAX_CLUSTER} parts"
        return None if 0 <= self.k_order < len(as_gemms(self.multiplied)) else "K has no such order"

    def describe(self) -> list[str]:
        slices = [counted(self.warps_k, "K slice")] * (self.warps_k > 1)
        return self.phrases(self.tile_k, block_phrase(self.threads), *["in a cluster"] * self.cluster_k, *slices)

    @cached_property
    def gemm(self) -> Gemm:
        return as_gemms(self.multiplied)[self.k_order]

    @cached_property
    def operands(self) -> tuple[Operand, Operand]:
        a = Operand("a", self.gemm.a, self.tile_m, self.tile_k, self.threads, 0)
        return a, Operand("b", self.gemm.b, self.tile_n, self.tile_k, self.threads, a.bytes)

    @property
    def threads(self) -> int:
        return WARP_SIZE * self.warps_m * self.warps_n * self.warps_k

    @cached_property
    def fragments(self) -> tuple[int, int, int]:
        """Of a warp in a stage: along M, N and K."""
        down, across = self.tile_m // self.warps_m, self.tile_n // self.warps_n
        depth_bytes = self.tile_k * self.workload.output.itemsize // self.warps_k
        return down // FRAGMENT_ROWS, across // FRAGMENT_ROWS, depth_bytes // FRAGMENT_BYTES

    @property
    def accumulators(self) -> int:
        """Of a thread."""
        return self.tile_m * self.tile_n * self.warps_k // self.threads

    @property
    def steps(self) -> int:
        return ceil_div(self.gemm.k, self.tile_k)

    @property
    def tiles(self) -> tuple[int, int]:
        """How many cover the rows, and the columns."""
        return ceil_div(self.gemm.m, self.tile_m), ceil_div(self.gemm.n, self.tile_n)

    @property
    def blocks(self) -> int:
        return self.gemm.batch * self.tiles[0] * self.tiles[1] * self.parts

    @property
    def partial_sums(self) -> int:
        """Of each output, in the workspace. 1 stands for none."""
        return 1 if self.cluster_k else self.parts

    @property
    def stage_bytes(self) -> int:
        return sum(operand.bytes for operand in self.operands)

    @property
    def slice_bytes(self) -> int:
        """The sums of one K slice."""
        return ACCUMULATOR_BYTES * self.tile_m * (self.tile_n + SUMS_PADDING)

    @property
    def shared_bytes(self) -> int:
        return max(self.stages * self.stage_bytes, self.warps_k * self.slice_bytes)
