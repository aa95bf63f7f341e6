"""OpenCL kernels on arrays of the host. Each call copies them to the device and back, and waits."""

import ctypes
import threading
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernel_tuner_ext.core import Binary, Kernel, Runnable
from kernel_tuner_ext.core.candidate import Arguments, Stream
from kernel_tuner_ext.core.interface import Argument
from kernel_tuner_ext.dtypes import dtype_named
from kernel_tuner_ext.errors import DeviceError, MissingExtra
from kernel_tuner_ext.runtime.binaries import source_with_files
from kernel_tuner_ext.runtime.target import Recipe, Target

try:
    import pyopencl as cl
except ImportError:
    raise MissingExtra.needed("pyopencl", "opencl") from None

_QUEUES: dict[Any, cl.CommandQueue] = {}


class OpenCLTarget(Target):
    """The device that has the cache's name, or else the first."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        try:
            devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
            self._device = next((each for each in devices if each.name == recipe.device_name), devices[0])
        except (cl.Error, IndexError):
            raise DeviceError(
                "The kernel is OpenCL, and this machine has no OpenCL device. Install a driver."
            ) from None
        if self._device not in _QUEUES:
            _QUEUES[self._device] = cl.CommandQueue(cl.Context([self._device]))
        self._queue = _QUEUES[self._device]

    @property
    def identity(self) -> str:
        return f"{self._device.name} {self._device.driver_version} {self._device.platform.version}"

    def _built(self, *given: Any) -> cl.Program:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            return cl.Program(self._queue.context, *given).build(list(self.recipe.options), cache_dir=False)

    def _build(self, kernel: Kernel) -> Binary:
        with source_with_files(kernel) as source:
            try:
                return Binary(bytes(self._built(source).binaries[0]))
            except cl.Error as error:
                return Binary(error=str(error))

    def _load(self, kernel: Kernel, binary: Binary) -> Runnable:
        program = self._built([self._device], [binary.code])
        functions = [cl.Kernel(program, name) for name in kernel.function_names]
        return _Launches(self._queue, functions, kernel, self.recipe.interface.arguments)


class _Launches(Runnable):
    def __init__(self, queue: Any, functions: Sequence[Any], kernel: Kernel, arguments: Sequence[Argument]) -> None:
        self._queue, self._functions, self._launches, self._lock = queue, functions, kernel.launches, threading.Lock()
        sizes = {n: x.size * dtype_named(x.dtype).itemsize for n, x in enumerate(arguments) if x.role != "scalar"}
        self._sent = {n: size for n, size in sizes.items() if arguments[n].role != "output" or arguments[n].value}
        self._fetched = {n: size for n, size in sizes.items() if arguments[n].role != "input"}
        sizes |= dict(enumerate(kernel.workspace_bytes, len(arguments)))
        self._buffers = {n: cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, size) for n, size in sizes.items()}

    def __call__(self, arguments: Arguments, stream: Stream) -> None:
        every = [self._buffers.get(position, value) for position, value in enumerate(arguments)]
        with self._lock:
            try:
                for position, size in self._sent.items():
                    cl.enqueue_copy(self._queue, every[position], _memory(arguments[position], size))
                for function, launch in zip(self._functions, self._launches, strict=True):
                    function.set_args(*(every if launch.arguments is None else [every[n] for n in launch.arguments]))
                    threads = [blocks * size for blocks, size in zip(launch.grid, launch.block, strict=True)]
                    cl.enqueue_nd_range_kernel(self._queue, function, threads, launch.block)
                for position, size in self._fetched.items():
                    cl.enqueue_copy(self._queue, _memory(arguments[position], size), every[position])
            except cl.Error as error:
                raise DeviceError(f"The kernel does not run on this device: {error}. Tune it again here.") from None


def _memory(address: int, size: int) -> np.ndarray:
    return np.asarray(memoryview((ctypes.c_uint8 * size).from_address(address)))
