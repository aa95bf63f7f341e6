"""Encoding tensor maps with the CUDA driver, for which CuPy has no binding."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernel_tuner_ext.backends import driver
from kernel_tuner_ext.core import TensorMap

DATA_TYPES = {"float16": 6, "float32": 7, "bfloat16": 9, "tf32": 11}
"""`CUtensorMapDataType`"""

SWIZZLES = {32: 1, 64: 2, 128: 3}
"""`CUtensorMapSwizzle`"""

_NO_INTERLEAVE, _L2_PROMOTION_128_BYTES, _FILL_WITH_ZEROS = 0, 2, 0
_MAP_BYTES = 128

LAST_FAULTY_DRIVER, SMALL_TENSOR_BYTES, FAULTY_BIT = 13010, 128 << 10, 1 << 21
"""Drivers up to CUDA 13.1 set a bit of a map's second word that has to be clear for small tensors. CUTLASS clears it
too, in `cute/atom/copy_traits_sm90_tma.hpp`."""


def _array(kind: Any, values: Sequence[int]) -> Any:
    return (kind * len(values))(*values)


@functools.lru_cache(maxsize=4096)
def encode(tensor_map: TensorMap, address: int) -> np.ndarray:
    """The map of the tensor at a device address, as an array of one element, which CuPy passes by value.

    A launch copies it, also into a graph that is being captured.
    """
    if address % 16:
        raise ValueError(f"argument {tensor_map.argument} is misaligned: it has to start at a multiple of 16 bytes")
    room = np.zeros(2 * _MAP_BYTES, np.uint8)
    encoded = room[-room.ctypes.data % _MAP_BYTES :][:_MAP_BYTES]
    if tensor_map.window_strides:
        corners = (_array(ctypes.c_int, corner) for corner in (tensor_map.lower_corner, tensor_map.upper_corner))
        function, box = "cuTensorMapEncodeIm2col", [*corners, *tensor_map.box]
    else:
        function, box = "cuTensorMapEncodeTiled", [_array(ctypes.c_uint32, tensor_map.box)]
    driver.call(
        function,
        ctypes.c_void_p(encoded.ctypes.data),
        DATA_TYPES[tensor_map.dtype],
        len(tensor_map.shape),
        ctypes.c_void_p(address),
        _array(ctypes.c_uint64, tensor_map.shape),
        _array(ctypes.c_uint64, tensor_map.stride_bytes),
        *box,
        _array(ctypes.c_uint32, tensor_map.element_strides),
        _NO_INTERLEAVE,
        SWIZZLES[tensor_map.swizzle_bytes],
        _L2_PROMOTION_128_BYTES,
        _FILL_WITH_ZEROS,
    )
    if driver.version() <= LAST_FAULTY_DRIVER and tensor_map.tensor_bytes < SMALL_TENSOR_BYTES:
        encoded.view(np.uint64)[1] &= ~np.uint64(FAULTY_BIT)
    return encoded.view([("opaque", np.uint64, _MAP_BYTES // 8)])
