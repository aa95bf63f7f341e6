"""Python functions on a GPU: replayed as a CUDA graph where that holds all their work, and otherwise called."""

import contextlib
import contextvars
import random
import sys
import time
import types
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from kernel_tuner_ext.backends.base import Buffer
from kernel_tuner_ext.backends.cuda_device import SETTLING_STREAMS, UNSETTLED_GAIN_MS
from kernel_tuner_ext.backends.python import driver
from kernel_tuner_ext.backends.python.arrays import Bytes, OnHost, host_copy, is_floating, library_of
from kernel_tuner_ext.backends.python.host import Device, EagerTimer, PythonBackend, bytes_of, compared_dtype
from kernel_tuner_ext.backends.timing import GraphTimer, Mark, Timer, work_of
from kernel_tuner_ext.core import Runnable
from kernel_tuner_ext.core.candidate import Arguments, Stream
from kernel_tuner_ext.core.rows import EAGER_KEY, IDLE_REASON

_Result = TypeVar("_Result")

_COMPARED_ELEMENTS = 1 << 25
"""So many are compared at a time, which bounds the temporary arrays."""

_BUSY_S, _TIMES_IDLE = 1e-4, 3
"""Work has escaped a capture if waiting for the GPU then takes this long plus so many times a wait for an idle one."""

_CAPTURES = 5
"""So many are tried. Escaped work shows after each of them, and a delay of the host only after some."""

_PLACEMENT_BYTES = 4096
"""PyTorch and CuPy fill about this much with one block, or with a few."""


class GpuBackend(PythonBackend, ABC):
    """Subclasses supply the library. `xp` is its module, of which only functions that both have are used."""

    timing = "CUDA events around replays of a CUDA graph, or the host's clock around calls that cannot be captured"
    replays_graphs = True
    xp: Any

    def __init__(self, device: Device, number: int) -> None:
        super().__init__(device)
        self.number, self._variables = number, contextvars.copy_context()
        self.forget_kernels()

    @abstractmethod
    def adopt(self, buffer: Bytes) -> Bytes:
        """Bytes as an array of this library on the GPU: a copy from the host, and otherwise the same memory."""

    @abstractmethod
    def _typed(self, buffer: Bytes, dtype: np.dtype, *, widened: bool = False) -> Any:
        """The bytes as values. With `widened`, converted to at least 32 bits."""

    @abstractmethod
    def on_stream(self, stream: Stream) -> contextlib.AbstractContextManager[Any]:
        """Makes the device and the stream current in this thread."""

    @abstractmethod
    def new_stream(self) -> Stream: ...

    @abstractmethod
    def address_of(self, stream: Stream) -> int: ...

    @abstractmethod
    def current_streams(self) -> set[int]:
        """The address of each library's current stream."""

    @abstractmethod
    def capture(self, queue: Callable[[], None]) -> Callable[[], None]:
        """Record what `queue` queues on `stream`. If that fails, the library is left fit for more work."""

    @abstractmethod
    def mark(self) -> Mark: ...

    @abstractmethod
    def elapsed_ms(self, start: Mark, end: Mark) -> float: ...

    @cached_property
    def stream(self) -> Stream:
        return self.new_stream()

    def settle(self) -> None:
        """As `CupyBackend.settled`, so that the rows of a run can be compared."""
        self._streams = [self.new_stream() for _ in range(SETTLING_STREAMS)]
        for stream in self._streams:
            self.fill_blocks(1, stream)
        self.synchronize()

    @cached_property
    def _scratch(self) -> Bytes:
        return self.adopt(np.zeros(128 * _PLACEMENT_BYTES, np.uint8))

    def fill_blocks(self, count: int, stream: Stream) -> None:
        """Launch a very short kernel, whose grid grows with `count`."""
        part = self._scratch[: count * _PLACEMENT_BYTES]
        with self.on_stream(stream):
            self.xp.add(part, 0, out=part)

    def as_caller(self, action: Callable[[], _Result]) -> _Result:
        with self.on_stream(self.stream):
            return self._variables.copy().run(super().as_caller, action)  # Triton's allocator is such a variable

    def forget_kernels(self) -> None:
        super().forget_kernels()
        self._tried: Runnable | None = None

    def timer(self, runnable: Runnable, arguments: Arguments) -> Timer:
        work = work_of(runnable)
        if work is not None:
            if work is not self._tried:
                self._tried, (self._nodes, reason) = work, self._try_capture(work, arguments)
                work.facts = {EAGER_KEY: reason} if reason else {}
            self._is_eager = bool(work.facts)
        if self._is_eager:
            return EagerTimer(self, runnable, arguments)
        timer = _GraphTimer(self, runnable, arguments)
        timer.uncertain_ms = self._nodes * UNSETTLED_GAIN_MS
        return timer

    def _try_capture(self, work: Runnable, arguments: Arguments) -> tuple[int, str | None]:
        """The nodes in the graph of one call, and why replaying it would not do what the call does."""
        own, nodes, outside = self.address_of(self.stream), [0], set[int]()

        def queue() -> None:
            with _watching(self.current_streams) as streams:
                work(arguments, self.stream)
            nodes[0] = driver.captured_nodes(own)
            outside.update(stream for stream in streams if not driver.is_captured(stream))

        for _ in range(_CAPTURES):
            self.synchronize()
            try:
                self.as_caller(lambda: self.capture(queue))
            except Exception as error:
                self.synchronize()
                return 0, f"it cannot be captured in a CUDA graph ({_first_line(error)})"
            self.elapsed_ms(self.mark(), self.mark())  # waits for what the library itself queues for a capture
            if outside:
                break
            first_s, idle_s = self._wait_s(), self._wait_s()
            if first_s < _BUSY_S + _TIMES_IDLE * idle_s:
                return nodes[0], None if nodes[0] else IDLE_REASON
        return 0, "it queues work on a stream that does not wait for the current one"

    def _wait_s(self) -> float:
        start = time.perf_counter()
        self.synchronize()
        return time.perf_counter() - start

    def upload(self, arguments: Sequence[Any]) -> list[Any]:
        return [np.array(bytes_of(x)) if isinstance(x, OnHost) else self.adopt(bytes_of(x)) for x in arguments]

    def keep(self, array: np.ndarray) -> Bytes:
        with contextlib.suppress(MemoryError, self._out_of_memory):
            return self.upload([array])[0]
        return super().keep(array)

    @property
    def _out_of_memory(self) -> type[Exception]:
        return getattr(self.xp, "OutOfMemoryError", MemoryError)

    def snapshot(self, argument: Buffer, like: np.ndarray) -> Bytes:
        if not isinstance(argument, np.ndarray):
            with contextlib.suppress(MemoryError, self._out_of_memory), self.on_stream(self.stream):
                self.restore(kept := self.xp.empty_like(argument), argument)
                return kept
        return host_copy(argument)

    def restore(self, argument: Buffer, kept: Any) -> None:
        self.synchronize()
        if isinstance(argument, np.ndarray):
            super().restore(argument, kept)
        elif isinstance(kept, np.ndarray):
            with self.on_stream(self.stream):
                for part in _parts(len(argument)):  # the GPU may have no room for all of it twice
                    argument[part] = self.adopt(bytes_of(kept)[part])
        else:
            self.copy(argument, kept, kept, self.stream)
        self.synchronize()

    def copy(self, destination: Buffer, source: Buffer, like: np.ndarray, stream: Stream) -> None:
        """By a kernel, which goes through the L2 cache as the copy engines need not."""
        if isinstance(destination, np.ndarray):
            super().copy(destination, source, like, stream)
        elif len(source):
            word = np.dtype(next(f"i{size}" for size in (8, 4, 2, 1) if len(source) % size == 0))
            with self.on_stream(stream):
                self.xp.add(self._typed(source, word), 0, out=self._typed(destination, word))

    def store(self, argument: Buffer, like: np.ndarray, result: Any) -> None:
        if library_of(result) != self.xp.__name__ or isinstance(argument, np.ndarray):
            super().store(argument, like, result)
            return
        values = result.detach() if library_of(result) == "torch" else result
        with self.on_stream(self.stream):
            self._typed(argument, like.dtype)[:] = values.reshape(like.size)
        self.synchronize()

    def equals(self, argument: Buffer, like: np.ndarray, kept: Any) -> bool:
        if isinstance(kept, np.ndarray) or isinstance(argument, np.ndarray):
            return np.array_equal(host_copy(argument), host_copy(kept))
        return all(bool((argument[part] == kept[part]).all()) for part in _parts(len(kept)))

    def matches(self, argument: Buffer, like: np.ndarray, expected: Any, atol: float, rtol: float) -> bool:
        if isinstance(expected, np.ndarray) or isinstance(argument, np.ndarray):
            return super().matches(argument, like, expected, atol, rtol)
        if not is_floating(like.dtype):
            return (
                super().matches(argument, like, expected, atol, rtol)
                if atol or rtol
                else self.equals(argument, like, expected)
            )
        pairs = (argument, like.dtype), (expected, compared_dtype(like))
        for part in _parts(like.size):
            values = (
                self._typed(buffer[part.start * dtype.itemsize : part.stop * dtype.itemsize], dtype, widened=True)
                for buffer, dtype in pairs
            )
            if not self.xp.allclose(*values, rtol=rtol, atol=atol, equal_nan=True):
                return False
        return True


def _parts(count: int) -> list[slice]:
    return [slice(start, start + _COMPARED_ELEMENTS) for start in range(0, count, _COMPARED_ELEMENTS)]


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


@contextlib.contextmanager
def _watching(read: Callable[[], set[int]]) -> Iterator[set[int]]:
    """All that `read` gives at any line of Python that runs in the block."""
    seen, previous = set[int](), sys.gettrace()

    def trace(frame: types.FrameType, event: str, argument: Any) -> Any:
        seen.update(read())
        return trace

    sys.settrace(trace)
    try:
        yield seen
    finally:
        sys.settrace(previous)


class _GraphTimer(GraphTimer):
    backend: GpuBackend

    def __init__(self, backend: GpuBackend, runnable: Runnable, arguments: Arguments) -> None:
        self._random = random.Random(0)
        super().__init__(backend, runnable, arguments)

    def perturb_block_placement(self) -> None:
        self.backend.fill_blocks(self._random.randint(1, 128), self.stream)

    def _call_batch(self) -> None:
        self.backend.as_caller(super()._call_batch)

    def _capture(self) -> Callable[[], None]:
        return self.backend.as_caller(lambda: self.backend.capture(self._call_batch))

    def mark(self) -> Mark:
        return self.backend.mark()

    def elapsed_ms(self, start: Mark, end: Mark) -> float:
        return self.backend.elapsed_ms(start, end)
