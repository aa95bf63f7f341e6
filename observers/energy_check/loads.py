"""Kernels from about 10 µs to 10 ms on an H100, and from nearly idle to its power limit. All take the same buffers."""

from pathlib import Path

import numpy as np

from kernel_tuner_ext.compiler import generate
from kernel_tuner_ext.compiler.templates.tiled import TiledSpace
from kernel_tuner_ext.core import Data, DeviceInfo, Kernel, Launch
from kernel_tuner_ext.sketches import Sketch

_M = 1 << 20
_TILINGS = {
    "a": (1, 8, 1, 2, 1, 16, 1, 2, 4, 4, 4, 4, 1024),
    "b": (1, 16, 1, 4, 1, 16, 1, 4, 4, 4, 4, 4, 1024),
    "c": (2, 16, 1, 4, 2, 16, 1, 4, 4, 2, 4, 4, 1024),
    "d": (1, 4, 1, 1, 1, 32, 1, 1, 8, 2, 1, 1, 64),
}
_MATMULS = {256: "bc", 384: "abd", 512: "abcd", 768: "bc", 1024: "abcd", 2048: "acd", 4096: "abc"}
_STREAMS = {  # blocks, vectors read, distinct vectors, multiply-adds and tensor-core products for each
    "l2": (528, 5 * _M, _M, 0, 0),
    "dram": (1056, 16 * _M, 16 * _M, 0, 0),
    "dram_fma": (1056, 32 * _M, 16 * _M, 128, 0),
    "fma_short": (528, _M, _M, 256, 0),
    "fma_long": (1056, 256 * _M, _M, 512, 0),
    "few_blocks": (16, _M, _M, 64, 0),
    "half_chip": (66, 8 * _M, 16 * _M, 64, 8),
    "tensor": (1056, 16 * _M, _M, 0, 32),
    "tensor_short": (528, 2 * _M, _M, 0, 8),
    "everything": (1056, 16 * _M, 16 * _M, 32, 12),
    "everything_long": (1056, 512 * _M, 16 * _M, 64, 16),
}
KERNEL_NAME = "load_kernel"


def loads() -> dict[str, Kernel]:
    kernels = {}
    for size, tilings in _MATMULS.items():
        workload = Sketch.from_workload(f"matmul:{size},{size},{size}").workload
        for tiling in tilings:
            kernel = generate(TiledSpace(workload, DeviceInfo()).schedule(_TILINGS[tiling]))
            launch = Launch(KERNEL_NAME, kernel.launches[0].grid, kernel.launches[0].block)
            kernels[f"matmul_{size}{tiling}"] = Kernel(
                kernel.source.replace(workload.kernel_name, KERNEL_NAME), (launch,)
            )
    source = Path(__file__).with_name("load.cu").read_text()
    for name, (blocks, *values) in _STREAMS.items():
        defines = zip(("VECTORS", "FOOTPRINT", "FMAS", "MMAS"), values, strict=True)
        prefix = "".join(f"#define {macro} {value}\n" for macro, value in defines)
        kernels[name] = Kernel(prefix + source, (Launch(KERNEL_NAME, (blocks, 1, 1), (256, 1, 1)),))
    return kernels


def random_buffers() -> Data:
    """The output starts as NaN. With data in it, the runner would restore it, and the reference would count that."""
    rng = np.random.default_rng(0)
    inputs = [rng.random(size * _M, dtype=np.float32) * 2 - 1 for size in (64, 16)]
    return Data([*inputs, np.full(16 * _M, np.nan, np.float32)])
