"""Python functions on the host. The backends for a GPU add to this one, since a call may have arrays on both."""

import contextlib
import platform
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from kernel_tuner_ext.backends.base import Backend, Buffer, comparable
from kernel_tuner_ext.backends.cpu_timing import CpuTimer
from kernel_tuner_ext.backends.host import host_cache_bytes, processor_name
from kernel_tuner_ext.backends.python import pickling
from kernel_tuner_ext.backends.python.arrays import Bytes, host_copy
from kernel_tuner_ext.backends.python.modes import TorchModes
from kernel_tuner_ext.backends.python.runnable import Parts, SentCall, TunedRunnable
from kernel_tuner_ext.backends.timing import ForegroundLoad, SustainedLoad, Timer
from kernel_tuner_ext.core import DeviceInfo, Runnable
from kernel_tuner_ext.core.candidate import Arguments, Stream
from kernel_tuner_ext.core.clock import Clock
from kernel_tuner_ext.core.memory import free_host_bytes

_Result = TypeVar("_Result")

ANY_BLOCK = 1 << 30
"""A function's parameters need not be threads, whatever they are called, so Kernel Tuner's limit is lifted."""


class Device:
    """What observers and the worker ask of Kernel Tuner's backend and its interface. A function has neither."""

    continuous_observers = ()

    def __init__(self, name: str, uuid: str | None = None, pci_address: str | None = None) -> None:
        self.name, self.max_threads = name, ANY_BLOCK
        self.env = {"device_name": name, "uuid": uuid, "pci_bus_id": pci_address}

    def get_environment(self) -> dict[str, Any]:
        return {key: value for key, value in self.env.items() if value}


def bytes_of(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


class PythonBackend(Backend):
    """Its buffers are flat arrays of bytes.

    Attributes:
        modes: Those under which the function is called.
    """

    timing = "host clock around batches of calls"
    modes: TorchModes | None = None

    def __init__(self, device: Device | None = None) -> None:
        super().__init__(device or Device(processor_name() or "CPU"))
        self.interface = self.dev
        self._loaded: dict[str, Parts] = {}

    @property
    def cache_bytes(self) -> int:  # type: ignore[override]
        return host_cache_bytes()

    def device_info(self) -> DeviceInfo:
        versions = {"machine": platform.machine(), "python": platform.python_version()}
        limits: dict[str, Any] = {"threads_per_block": ANY_BLOCK, "memory_bytes": free_host_bytes()}
        return DeviceInfo(self.dev.name, is_cpu=True, versions=versions, **limits)

    def settle(self) -> None:
        """Prepare a process of our own for a whole run."""

    def load_call(self, call: SentCall, keywords: Mapping[str, Any], results: int) -> Runnable:
        def parts(buffers: Arguments) -> Parts:
            if call.digest not in self._loaded:
                self._loaded[call.digest] = pickling.loads(call.payload, buffers)
            return self._loaded[call.digest]

        if call.modes and call.modes != self.modes:
            call.modes.adopt()
        runnable, self.modes = TunedRunnable(parts, keywords, rotates=call.rotates), call.modes
        runnable.results = results
        return runnable

    def forget_kernels(self) -> None:
        self._loaded.clear()

    def as_caller(self, action: Callable[[], _Result]) -> _Result:
        """Do something in any thread as the function's own caller would."""
        with self.modes.in_thread() if self.modes else contextlib.nullcontext():
            return action()

    def call_once(self, runnable: Runnable, arguments: Arguments) -> tuple[float, Arguments]:
        return self.as_caller(lambda: Backend.call_once(self, runnable, arguments))

    def synchronize(self) -> None:
        """A call has ended when it returns."""

    def is_unharmed(self) -> bool:
        """Most errors are exceptions of Python. A fault on a GPU makes every later wait fail too."""
        try:
            self.synchronize()
        except Exception:
            return False
        return True

    def timer(self, runnable: Runnable, arguments: Arguments) -> Timer:
        return _EagerCpuTimer(self, runnable, arguments)

    def upload(self, arguments: Sequence[Any]) -> list[Any]:
        return [self.keep(argument) for argument in arguments]

    def keep(self, array: np.ndarray) -> Bytes:
        return np.array(bytes_of(array))

    def snapshot(self, argument: Buffer, like: np.ndarray) -> Bytes:
        return host_copy(argument)

    def restore(self, argument: Buffer, kept: Any) -> None:
        np.copyto(argument, bytes_of(kept))

    def copy(self, destination: Buffer, source: Buffer, like: np.ndarray, stream: Stream) -> None:
        np.copyto(destination, source)

    def download(self, argument: Buffer, like: np.ndarray) -> np.ndarray:
        return host_copy(argument).view(like.dtype).reshape(like.shape)

    def equals(self, argument: Buffer, like: np.ndarray, kept: Any) -> bool:
        return np.array_equal(argument, kept)

    def sole_value(self, kept: Any, like: np.ndarray) -> np.ndarray | None:
        items = kept.reshape(like.size, like.itemsize)
        is_uniform = len(items) and all(bool((part == items[0]).all()) for part in (items[:64], items))
        return host_copy(items[0]).view(like.dtype) if is_uniform else None

    def matches(self, argument: Buffer, like: np.ndarray, expected: Any, atol: float, rtol: float) -> bool:
        """`expected` is kept from an array of `like`'s type, made `comparable`."""
        if not (atol or rtol) and like.dtype == compared_dtype(like):
            return np.array_equal(host_copy(argument), host_copy(expected))
        return super().matches(argument, like, host_copy(expected).view(compared_dtype(like)), atol, rtol)


def compared_dtype(like: np.ndarray) -> np.dtype:
    return comparable(np.zeros(1, like.dtype)).dtype


class EagerTimer(Timer):
    """Calls the function from Python, so its time includes the host's."""

    backend: PythonBackend

    def _call_batch(self) -> None:
        self.backend.as_caller(super()._call_batch)

    def sustain(self) -> SustainedLoad:
        return ForegroundLoad(self, Clock())


class _EagerCpuTimer(EagerTimer, CpuTimer):
    """For a function that does its work on the host."""
