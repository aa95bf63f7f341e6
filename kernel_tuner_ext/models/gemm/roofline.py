"""A matrix product's time and power from a GPU's data sheet. The constants are round figures for vendors' libraries."""

import itertools

import numpy as np
import pandas as pd

from kernel_tuner_ext.compiler.ir import ITEMSIZES
from kernel_tuner_ext.core import DeviceInfo
from kernel_tuner_ext.errors import InputError

_FLOOR_CYCLES = 4500  # of a launch in a graph, with the first loads and the last stores
_COMPUTE_SHARE, _BANDWIDTH_SHARE = 0.8, 0.85  # of the peaks, which a large product reaches
_SHARPNESS = 4  # of the norm that joins the two times
_IDLE_SHARE = 0.25  # of the power limit
_TILE_SIDES, _SPLITS = (16, 32, 64, 128, 256), (1, 2, 4, 8)
_FETCHED_BYTES_PER_CYCLE = 48  # from L2 to a multiprocessor
_TILE_CYCLES, _SPLIT_CYCLES = 500, 2000  # for a tile's start and end, and for adding up a split
_CACHED_SHARE = 1 / 16  # of L2. Operands up to this size are still there when a product recurs among others


def peak_tflops(gpu: DeviceInfo, dtypes: pd.Series) -> np.ndarray:
    if gpu.tensor_tflops is None:
        raise InputError(
            f"The GPU {gpu.name!r} lacks tensor_tflops, its dense peak in 16 bits. Add it with --gpus FILE."
        )
    rates = {"tf32": gpu.tensor_tflops / 2, "float32": gpu.peak_gflops / 1000}
    return dtypes.map(dict.fromkeys(ITEMSIZES, gpu.tensor_tflops) | rates).to_numpy(float)


def roofline(rows: pd.DataFrame, gpu: DeviceInfo) -> pd.DataFrame:
    """`ms`, `watts`, and the terms that they follow from. `rows` have `batch`, `m`, `n`, `k` and `dtype`."""
    batch, m, n, k = rows[["batch", "m", "n", "k"]].to_numpy(float).T
    flops_per_ms, itemsize = 1e9 * peak_tflops(gpu, rows["dtype"]), rows["dtype"].map(ITEMSIZES).to_numpy(float)
    compute, tiled = 2 * batch * m * n * k / flops_per_ms, np.full(len(rows), np.inf)
    cycles_per_ms = 1000 * gpu.clock_mhz
    for down, across, split in itertools.product(_TILE_SIDES, _TILE_SIDES, _SPLITS):
        waves = np.ceil(batch * np.ceil(m / down) * np.ceil(n / across) * split / gpu.multiprocessors)
        multiplying = 2 * down * across * gpu.multiprocessors / (_COMPUTE_SHARE * flops_per_ms)
        term_ms = np.maximum(multiplying, (down + across) * itemsize / _FETCHED_BYTES_PER_CYCLE / cycles_per_ms)
        fixed_ms = (waves * _TILE_CYCLES + _SPLIT_CYCLES * (split > 1)) / cycles_per_ms
        tiled = np.minimum(tiled, waves * term_ms * k / split + fixed_ms)
    in_l2 = batch * itemsize * ((m + n) * k + m * n) / gpu.l2_bytes
    missed = batch * itemsize * np.clip(in_l2 / _CACHED_SHARE - 1, 0, 1) / (1e6 * gpu.bandwidth_gbs)
    read, written, floor = missed * (m + n) * k, missed * m * n, _FLOOR_CYCLES / cycles_per_ms
    ms = floor + (tiled**_SHARPNESS + ((read + written) / _BANDWIDTH_SHARE) ** _SHARPNESS) ** (1 / _SHARPNESS)
    load = np.minimum(1, (2 * compute + read + written) / ms)
    terms = {
        "floor_share": floor / ms,
        "compute_share": compute / ms,
        "tiled_share": tiled / ms,
        "read_share": read / ms,
        "written_share": written / ms,
        "log_share_of_l2": np.log(in_l2),
        "log_ms": np.log(ms),
        "blocks_per_sm": np.log(batch * np.ceil(m / 128) * np.ceil(n / 128) / gpu.multiprocessors),
    }
    return pd.DataFrame(
        {"ms": ms, "watts": gpu.power_w * (_IDLE_SHARE + (1 - _IDLE_SHARE) * load), **terms}, rows.index
    )
