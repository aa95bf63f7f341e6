"""Copying a large host array to a GPU, several chunks at a time.

CuPy would pin a whole second copy of it, and fill that with one core. Both take longer than the transfer.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cupy as cp
import numpy as np

CHUNK_BYTES, THREADS = 8 << 20, 8


def upload_if_large(value: Any) -> Any:
    """A CuPy array in the same layout. Anything other than a large contiguous NumPy array is returned as it is."""
    is_plain = type(value) is np.ndarray and value.flags.forc and value.dtype.kind in "biufc" and value.dtype.isnative
    if not is_plain or value.nbytes < THREADS * CHUNK_BYTES:
        return value
    target = cp.empty(value.shape, value.dtype, order="C" if value.flags.c_contiguous else "F")
    source, device = value.ravel(order="K").view(np.uint8), cp.cuda.Device()

    def send(share: int) -> None:
        device.use()  # the current device is per thread
        pinned = np.frombuffer(cp.cuda.alloc_pinned_memory(CHUNK_BYTES), np.uint8, CHUNK_BYTES)
        for first in range(share * CHUNK_BYTES, len(source), THREADS * CHUNK_BYTES):
            chunk = source[first : first + CHUNK_BYTES]
            np.copyto(pinned[: len(chunk)], chunk)
            (target.data + first).copy_from_host(pinned.ctypes.data, len(chunk))

    with ThreadPoolExecutor(THREADS) as threads:
        list(threads.map(send, range(THREADS)))
    return target
