"""What a `wgmma` schedule asks of a device, and which ones are worth trying."""

import itertools
import math
from collections.abc import Iterator, Sequence

from kernel_tuner_ext.compiler.emit.languages import WARP_SIZE
from kernel_tuner_ext.compiler.factors import up_to
from kernel_tuner_ext.compiler.ir import Workload
from kernel_tuner_ext.compiler.templates.estimate import ResourceUsage, constants_of, estimate
from kernel_tuner_ext.compiler.templates.gemm import suits_tensor_cores
from kernel_tuner_ext.compiler.templates.split_k import with_combining
from kernel_tuner_ext.compiler.templates.tensor_core.packing import packing_of
from kernel_tuner_ext.compiler.templates.tensor_core.space import (
    RASTERS,
    TensorCoreSpace,
    is_distinct_raster,
    splits_for,
)
from kernel_tuner_ext.compiler.templates.wgmma.schedule import SLAB_ROWS, STEP_BYTES, WgmmaSchedule
from kernel_tuner_ext.compiler.templates.wgmma.views import Product, product_of
from kernel_tuner_ext.core import DeviceInfo, Params
from kernel_tuner_ext.core.device import SM_PARTITIONS, ceil_div

_ROWS, _COLUMNS, _STAGES = (64, 128, 192, 256), (16, 32, 48, 64, 96, 128, 160, 192, 256), (2, 3, 4, 5, 6, 8, 12)

_BYTES_PER_CYCLE = 4096
"""A multiprocessor's peak, as multiply-adds times the bytes of an element: 989 TFLOP/s on 132 at 1,830 MHz."""

_SHARED_BYTES_PER_CYCLE = 128
_OTHER_REGISTERS = 32


def _products(workload: Workload) -> dict[int, Product]:
    """For each value of `pack` that can be used."""
    packing = packing_of(workload)
    found = map(product_of, [workload, *([packing.workload] if packing else [])])
    return {pack: product for pack, product in enumerate(found) if product}


def applies(workload: Workload, device: DeviceInfo) -> bool:
    return device.compute_capability == 9 and suits_tensor_cores(workload, device) and bool(_products(workload))


def usage(schedule: WgmmaSchedule) -> ResourceUsage:
    """The estimate counts what warps issue, so the tensor cores' and shared memory's cycles are shared out to them."""
    product, warps = schedule.product, schedule.threads // WARP_SIZE
    cycles = schedule.tile_m * schedule.tile_n * STEP_BYTES / 2 / _BYTES_PER_CYCLE
    read_bytes = schedule.tile_m // SLAB_ROWS * (SLAB_ROWS + schedule.tile_n) * STEP_BYTES
    fetched_bytes = STEP_BYTES * (schedule.loaded_rows / schedule.cluster_n + schedule.tile_n / schedule.cluster_m)
    blocks, products = schedule.jobs * schedule.cluster, cycles / ceil_div(warps, SM_PARTITIONS)
    covered = blocks * schedule.tile_m * schedule.tile_n * schedule.part_steps * schedule.tile_k
    outputs = schedule.tile_m * schedule.tile_n / schedule.threads
    own_launch = ResourceUsage(
        threads=schedule.threads,
        blocks=blocks,
        tensor_bytes=schedule.workload.tensor_bytes,
        k_iterations=schedule.part_steps,
        products=products,
        copies=0,
        fetched_bytes=fetched_bytes,
        tile_bytes=fetched_bytes,
        accumulators=outputs / 2,  # they leave in pairs
        registers=outputs + _OTHER_REGISTERS,
        shared_bytes=schedule.shared_bytes,
        stages=schedule.stages,
        min_blocks=schedule.min_blocks,
        operands=read_bytes / schedule.threads / 4,
        bank_passes=read_bytes / _SHARED_BYTES_PER_CYCLE / warps,
        unrolled_products=products,
        store_coalescing=1 if schedule.tma_store else 0.75,
        further_launches=(schedule.cluster - 1) / 4,  # for a cluster's start and its barrier
        useful_share=math.prod(map(product.extent, product.runs)) / covered,
    )
    return schedule.completed_usage(with_combining(own_launch, schedule.workload, schedule.parts))


def wgmma_space(workload: Workload, device: DeviceInfo, known: Sequence[WgmmaSchedule] = ()) -> TensorCoreSpace:
    products = _products(workload)
    rows, columns = (max((each.extent(side) for each in products.values()), default=1) for side in ("row", "column"))
    values: dict[str, Sequence[int]] = {
        "tile_m": up_to(_ROWS, rows),
        "tile_n": up_to(_COLUMNS, columns),
        "pack": list(products) or [0],
        "split_k": splits_for(workload),
        "stages": _STAGES,
        "raster": RASTERS,
        "early_trigger": (0, 1),
        "tma_store": (0, 1),
        "multiprocessors": (device.multiprocessors,),
        **dict.fromkeys(("consumers", "cluster_m", "cluster_n", "min_blocks"), (1, 2)),
    }

    def estimate_ms(schedule: WgmmaSchedule) -> float | None:
        product, resident = schedule.product, device.resident_blocks(schedule.threads, 1, schedule.shared_bytes)
        down, across = (
            ceil_div(product.extent("row"), schedule.tile_m),
            ceil_div(product.extent("column"), schedule.tile_n),
        )
        if (
            schedule.shared_bytes > device.shared_bytes_per_block
            or resident < schedule.min_blocks
            or schedule.stages > max(2, schedule.part_steps * schedule.turns)
            or schedule.cluster_m > down
            or schedule.cluster_n > across
            or not is_distinct_raster(schedule.raster, down, across)
        ):
            return None
        own = usage(schedule)  # the grid has `min_blocks` for each multiprocessor, even where more would fit
        own = own._replace(shared_bytes=max(own.shared_bytes, device.shared_bytes_per_sm // (schedule.min_blocks + 1)))
        return estimate(own, device, constants_of(schedule.template)).ms

    def starts(rows: int, columns: int, pack: int, min_blocks: int) -> Iterator[Params]:
        """With the most stages that fit, up to 8."""
        fixed = {"tile_m": rows, "tile_n": columns, "pack": pack, "multiprocessors": device.multiprocessors}
        fixed |= {"split_k": 0, "tma_store": 0, "cluster_m": 1, "cluster_n": 1, "min_blocks": min_blocks}
        for consumers, stages, raster in itertools.product((2, 1), _STAGES[-2::-1], (8, 4, 1)):
            yield fixed | {"consumers": consumers, "stages": stages, "raster": raster, "early_trigger": 1}

    listed = list(itertools.product(*(values[name] for name in ("tile_m", "tile_n", "pack", "min_blocks"))))
    return TensorCoreSpace(
        WgmmaSchedule, workload, device, values, estimate_ms, lambda: itertools.starmap(starts, listed), known
    )
