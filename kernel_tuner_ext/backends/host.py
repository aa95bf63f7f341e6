"""C and Fortran functions, which run on the host and return their own time."""

import contextlib
import ctypes
import dataclasses
import importlib
import os
import platform
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from subprocess import CalledProcessError
from typing import Any

import numpy as np

from kernel_tuner_ext import compat
from kernel_tuner_ext.backends.base import Backend, Buffer, FromGpu, Function, KernelRunnable, raw
from kernel_tuner_ext.backends.c_compiler import GENERATED_OPTIONS, host_device, open_library
from kernel_tuner_ext.backends.cpu_timing import CpuLibraryTimer, CpuTimer
from kernel_tuner_ext.backends.timing import Timer, work_of
from kernel_tuner_ext.core import Binary, Data, DeviceInfo, Launch, Params, Runnable
from kernel_tuner_ext.core.candidate import Arguments, Stream
from kernel_tuner_ext.core.memory import free_host_bytes

_SC_LEVEL3_CACHE_SIZE = 194
"""Its number in glibc, for which Python has no name."""

_LIBC = ctypes.CDLL(None)


def host_cache_bytes() -> int:
    return max(Backend.cache_bytes, os.sysconf(_SC_LEVEL3_CACHE_SIZE))


def processor_name() -> str | None:
    model = re.search(r"^(?:model name|CPU part)\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return model[1] if model else None


def _bits(value: Any) -> Any:
    """Kernel Tuner passes no float16 to C."""
    return value.view(np.uint16) if isinstance(value, np.ndarray) and value.dtype == np.float16 else raw(value)


class HostBackend(Backend):
    timing = "the function's return value"

    reported_ms = 0.0
    """The sum of what the functions have returned since it was last set to 0."""

    @property
    def cache_bytes(self) -> int:  # type: ignore[override]
        return host_cache_bytes()

    def device_info(self) -> DeviceInfo:
        """For users' source the name is Kernel Tuner's, often empty, which it checks when it continues a cache."""
        is_generated = set(GENERATED_OPTIONS) <= set(self.dev.compiler_options or ())
        name = (is_generated and processor_name()) or self.dev.name
        versions = {"compiler": self.dev.compiler, "compiler_version": self.dev.env["CC Version"]}
        versions |= {"machine": platform.machine(), "processor": processor_name()}
        limits: dict[str, Any] = {"threads_per_block": self.dev.max_threads, "memory_bytes": free_host_bytes()}
        return dataclasses.replace(host_device(), name=name, versions=versions, **limits)

    def _build(self, source: str, names: Sequence[str], binary: Binary | None) -> list[Function]:
        if binary is None:
            return super()._build(source, names, binary)
        library = open_library(binary.code)
        functions = [library[name] for name in names]
        for function in functions:
            function.restype = ctypes.c_float
        return functions

    def _compiler_log(self, error: Exception) -> str | None:
        if isinstance(error, CalledProcessError):
            return error.stderr or str(error)
        return None if isinstance(error, OSError) and error.errno else super()._compiler_log(error)

    def activate(self, runnable: KernelRunnable, data: Data, params: Params) -> None:
        """A host function has nothing but its arguments."""

    def launch(self, function: Function, launch: Launch, arguments: Arguments, stream: Stream) -> None:
        self.reported_ms += function(*[argument.ctypes for argument in arguments])

    def call_once(self, runnable: Runnable, arguments: Arguments) -> tuple[float, Arguments]:
        self.reported_ms = 0.0
        wall_ms, returned = super().call_once(runnable, arguments)
        return self.reported_ms if isinstance(runnable, KernelRunnable) else wall_ms, returned

    @contextlib.contextmanager
    def observed(self) -> Iterator[None]:
        """The function runs in a thread, so that observers are called while it runs, as they are for a GPU."""
        dev, calls = self.dev, list[Future[float]]()
        with ThreadPoolExecutor(1) as thread:
            methods = {
                "run_kernel": lambda *launch: calls.append(thread.submit(type(dev).run_kernel, dev, *launch)),
                "kernel_finished": lambda: calls[-1].done(),
                "synchronize": lambda: calls and calls.pop().result(),
            }
            for name, method in methods.items():
                setattr(dev, name, method)
            try:
                yield
            finally:
                for name in methods:
                    delattr(dev, name)

    def timer(self, runnable: Runnable, arguments: Arguments) -> Timer:
        work = work_of(runnable)
        if work is None:  # only the restoring of arguments is timed
            return CpuTimer(self, runnable, arguments)
        return (_ReportedTimer if isinstance(work, KernelRunnable) else CpuLibraryTimer)(self, runnable, arguments)

    def upload(self, arguments: Sequence[Any]) -> list[Any]:
        def place(value: Any) -> Any:
            return importlib.import_module("cupy").asarray(raw(value)) if isinstance(value, FromGpu) else _bits(value)

        return [compat.upload(self.dev, argument, place) for argument in arguments]

    def as_array(self, argument: Buffer) -> np.ndarray:
        return argument.numpy

    def restore(self, argument: Buffer, kept: Any) -> None:
        if isinstance(argument.numpy, np.ndarray):
            np.copyto(argument.numpy, _bits(kept))
        else:
            argument.numpy.set(np.asarray(kept))

    def copy(self, destination: Buffer, source: Buffer, like: np.ndarray, stream: Stream) -> None:
        np.copyto(destination.numpy, source.numpy)

    def download(self, argument: Buffer, like: np.ndarray) -> np.ndarray:
        array = argument.numpy
        return (array.copy(order="K") if isinstance(array, np.ndarray) else array.get(order="A")).view(like.dtype)

    def equals(self, argument: Buffer, like: np.ndarray, kept: Any) -> bool:
        """Compares in place where the layouts agree, since copying a large argument would take longer."""
        array = argument.numpy
        if isinstance(array, np.ndarray) and array.flags.forc and array.strides == kept.strides:
            return not _LIBC.memcmp(array.ctypes, kept.ctypes, ctypes.c_size_t(kept.nbytes))
        return super().equals(argument, like, kept)


class _ReportedTimer(CpuTimer):
    backend: HostBackend
    times_single_calls = True

    def _readings(self, count: int) -> list[float]:
        return [self._once_ms() for _ in range(count)]

    def _once_ms(self) -> float:
        self.backend.reported_ms = 0.0
        self.runnable(self.arguments, None)
        return self.backend.reported_ms / self.repeats
