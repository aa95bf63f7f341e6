"""What an `mma.sync` schedule asks of a device, and which ones are worth trying."""

import itertools
from collections.abc import Iterator, Sequence

from kernel_tuner_ext.compiler.factors import up_to
from kernel_tuner_ext.compiler.ir import Workload
from kernel_tuner_ext.compiler.templates.estimate import ResourceUsage, constants_of, estimate
from kernel_tuner_ext.compiler.templates.gemm import as_gemm, as_gemms
from kernel_tuner_ext.compiler.templates.mma.schedule import MmaSchedule
from kernel_tuner_ext.compiler.templates.split_k import with_combining
from kernel_tuner_ext.compiler.templates.tensor_core.packing import packing_of
from kernel_tuner_ext.compiler.templates.tensor_core.space import (
    RASTERS,
    TensorCoreSpace,
    is_distinct_raster,
    splits_for,
)
from kernel_tuner_ext.core import DeviceInfo, Params

_SIDES, _DEPTH_BYTES, _WARPS = (16, 32, 64, 128, 256), (32, 64, 128, 256, 512), (1, 2, 4, 8)
_STAGES = (2, 3, 4, 6, 8)
_MAX_THREADS = 512

_MAX_COPIES = 48
"""Of a thread in a step. They are unrolled, and each may hold an address in a register."""

_MMA_SLOTS = 6
"""An instruction's cycles in a quarter of a multiprocessor: 8 on an A100 and 4 on an H100, by their peak rates."""

_OTHER_REGISTERS = 24

_PLAIN_COPY_SHARE = 0.3
"""Of the instructions of a copy whose position has to be worked out, what one at a constant distance takes."""


def usage(schedule: MmaSchedule) -> ResourceUsage:
    (down, across, depth), operands, gemm = schedule.fragments, schedule.operands, schedule.gemm
    loads = sum(count * (4 if each.loads_words else 1) for count, each in zip((down, across), operands, strict=True))
    is_plain = [not (each.held or each.matrix.padded) for each in operands]
    copies = sum((x.held or x.turns) * (_PLAIN_COPY_SHARE if y else 1) for x, y in zip(operands, is_plain, strict=True))
    products, fetched_bytes = 2 * down * across * depth * _MMA_SLOTS, sum(each.fetched_bytes for each in operands)
    covered = schedule.blocks * schedule.tile_m * schedule.tile_n * schedule.part_steps * schedule.tile_k
    own_launch = ResourceUsage(
        threads=schedule.threads,
        blocks=schedule.blocks,
        tensor_bytes=schedule.workload.tensor_bytes,
        k_iterations=schedule.part_steps,
        products=products,
        copies=copies,
        fetched_bytes=fetched_bytes,
        tile_bytes=fetched_bytes,
        accumulators=schedule.accumulators,
        registers=schedule.accumulators
        + 4 * (down + across) * min(2, depth)
        + sum(each.held + each.turns * (not plain) for each, plain in zip(operands, is_plain, strict=True))
        + _OTHER_REGISTERS,
        shared_bytes=schedule.shared_bytes,
        stages=2 if any(each.held for each in operands) else schedule.stages,
        operands=4 * (down + across) * depth,
        operand_loads=loads * depth,
        bank_passes=4 * (down + across) * depth,
        copy_conflicts=schedule.stage_bytes / schedule.threads / 4,
        unrolled_products=products,
        useful_share=gemm.batch * gemm.m * gemm.n * gemm.k / covered,
        further_launches=schedule.cluster_k / 4,  # for its two barriers
    )
    return schedule.completed_usage(with_combining(own_launch, schedule.workload, schedule.partial_sums))


def mma_space(workload: Workload, device: DeviceInfo, known: Sequence[MmaSchedule] = ()) -> TensorCoreSpace:
    gemm, packing = as_gemm(workload), packing_of(workload)
    variants = [workload, *([packing.workload] if packing else [])]
    depths = [each // workload.output.itemsize for each in _DEPTH_BYTES]
    values: dict[str, Sequence[int]] = {
        "tile_m": up_to(_SIDES, gemm.m),
        "tile_n": up_to(_SIDES, gemm.n),
        "tile_k": up_to(depths, as_gemm(variants[-1]).k),
        "pack": range(len(variants)),
        "split_k": splits_for(workload),
        "stages": _STAGES,
        "raster": RASTERS,
        "early_trigger": (0, 1) if (device.compute_capability or 0) >= 9 else (0,),
        "cluster_k": (0, 1) if (device.compute_capability or 0) >= 9 else (0,),
        "k_order": range(max(len(as_gemms(each)) for each in variants)),
        **dict.fromkeys(("warps_m", "warps_n", "warps_k"), _WARPS),
    }

    def estimate_ms(schedule: MmaSchedule) -> float | None:
        if (
            schedule.threads > _MAX_THREADS
            or schedule.shared_bytes > device.shared_bytes_per_block
            or schedule.stages > schedule.part_steps + 1
            or sum(each.turns for each in schedule.operands) > _MAX_COPIES
            or not is_distinct_raster(schedule.raster, *schedule.tiles)
        ):
            return None
        own = usage(schedule)
        fits = own.registers <= device.register_limit(schedule.threads)
        return estimate(own, device, constants_of(schedule.template)).ms if fits else None

    def starts(rows: int, columns: int, pack: int, cluster: int) -> Iterator[Params]:
        """Four or more warps of up to 64 x 64, and stages of 128 bytes along K, or 256 for a small tile."""
        fixed = {"tile_m": rows, "tile_n": columns, "pack": pack, "cluster_k": cluster, "split_k": 2 * cluster}
        warps_m, warps_n = (max(min(2, side // 16), side // 64) for side in (rows, columns))
        fixed |= {
            "warps_m": warps_m,
            "warps_n": warps_n,
            "warps_k": 1,
            "k_order": 0,
            "early_trigger": values["early_trigger"][-1],
        }
        for depth, stages, raster in itertools.product(depths[2 + (rows + columns <= 96) :: -1], (4, 3, 2), (8, 4, 1)):
            yield fixed | {"tile_k": depth, "stages": stages, "raster": raster}

    shapes = itertools.product(*(values[name] for name in ("tile_m", "tile_n", "pack", "cluster_k")))
    listed = list(shapes)
    return TensorCoreSpace(
        MmaSchedule, workload, device, values, estimate_ms, lambda: itertools.starmap(starts, listed), known
    )
