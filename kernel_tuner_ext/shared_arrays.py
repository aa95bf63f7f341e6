"""Large arrays on their way to another process, through memory that both map."""

import ctypes
import itertools
import mmap
import os
import pickle
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO

LEAST_BYTES = 1 << 20
"""A smaller array goes through the pipe as quickly."""

_CHUNK_BYTES, _THREADS = 32 << 20, 8  # one core copies a few GB/s, and takes the page faults more slowly still

_MFD_CLOEXEC = 1
"""From Linux's memfd.h."""

Span = tuple[int, int]
"""An array's offset and length in bytes."""


def memory_file(name: str) -> BinaryIO:
    """A file that exists only in memory. Conda's builds of Python lack `os.memfd_create`."""
    if (descriptor := ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _MFD_CLOEXEC)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return os.fdopen(descriptor, "r+b")


class SharedArrays:
    """An unnamed file, which holds the arrays of the latest message that had any. Its pages serve the next one too."""

    def __init__(self) -> None:
        self._file = memory_file("kte-arrays")
        self._memory: Any = b""

    def fileno(self) -> int:
        return self._file.fileno()

    def write(self, buffers: Sequence[pickle.PickleBuffer]) -> list[Span]:
        import numpy as np

        sources = [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]
        *starts, end = itertools.accumulate((len(x) + -len(x) % mmap.PAGESIZE for x in sources), initial=0)
        if end > len(self._memory):
            self._file.truncate(end)
            self._memory = np.frombuffer(mmap.mmap(self.fileno(), end), np.uint8)
        with ThreadPoolExecutor(_THREADS) as threads:
            for start, source in zip(starts, sources, strict=True):
                for first in range(0, len(source), _CHUNK_BYTES):
                    chunk = source[first : first + _CHUNK_BYTES]
                    threads.submit(np.copyto, self._memory[start + first :][: len(chunk)], chunk)
        return [(start, len(source)) for start, source in zip(starts, sources, strict=True)]

    def close(self) -> None:
        self._memory = b""
        self._file.close()


def read_arrays(descriptor: int, spans: Sequence[Span], *, copies: bool) -> list[Any]:
    """In the other process. What it writes to them stays its own. `copies` lie in memory like any other array's."""
    import numpy as np

    views = (
        np.frombuffer(mmap.mmap(descriptor, size, access=mmap.ACCESS_COPY, offset=at), np.uint8) for at, size in spans
    )
    return [view.copy() if copies else view for view in views]
