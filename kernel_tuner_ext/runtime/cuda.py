"""CUDA kernels through the driver itself, in the context that PyTorch and CuPy share."""

import contextlib
import ctypes
import dataclasses
import functools
import threading
from collections.abc import Iterator, Sequence
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

import numpy as np

from kernel_tuner_ext.backends import driver
from kernel_tuner_ext.backends.nvrtc import NvrtcCompiler, options_like_cupy
from kernel_tuner_ext.backends.tensor_maps import encode
from kernel_tuner_ext.core import Binary, DeviceInfo, Kernel, Launch, Runnable
from kernel_tuner_ext.core.candidate import Arguments, Stream
from kernel_tuner_ext.errors import DeviceError, MissingExtra
from kernel_tuner_ext.runtime.binaries import source_with_files
from kernel_tuner_ext.runtime.target import Recipe, Target

_MAJOR, _MINOR, _MAX_DYNAMIC_SHARED_BYTES = 75, 76, 8  # from cuda.h

_KEPT_MAPS = 256
"""For each tensor map, at so many addresses. A caching allocator hands out the same few again and again."""


def _get(kind: Any, function: str, *arguments: Any) -> Any:
    driver.call(function, byref(result := kind()), *arguments)
    return result


def gpu_name(number: int) -> str:
    driver.call("cuDeviceGetName", name := ctypes.create_string_buffer(256), 256, _get(c_int, "cuDeviceGet", number))
    return name.value.decode()


class CudaTarget(Target):
    def __init__(self, recipe: Recipe, number: int) -> None:
        super().__init__(recipe)
        driver.call("cuInit", 0)
        self._number, device = number, _get(c_int, "cuDeviceGet", number)
        major, minor = (_get(c_int, "cuDeviceGetAttribute", key, device).value for key in (_MAJOR, _MINOR))
        self._capability = 10 * major + minor
        self._context = _get(c_void_p, "cuDevicePrimaryCtxRetain", device)

    @property
    def identity(self) -> str:
        return f"sm_{self._capability} {driver.version()}"

    def _build(self, kernel: Kernel) -> Binary:
        if kernel.architecture not in (None, f"sm_{self._capability}a"):
            raise DeviceError(
                f"The kernel runs only on {kernel.architecture}, and GPU {self._number} is sm_{self._capability}. "
                "Tune it again on this GPU."
            )
        with source_with_files(kernel) as source:
            try:
                compiler = NvrtcCompiler()
                target = compiler.target(self._capability)
                options = options_like_cupy(self.recipe.options, target, headers="include" in source)
            except ImportError as error:
                raise MissingExtra.needed(str(error.name), "cuda13") from None
            return dataclasses.replace(kernel, source=source).precompile(compiler, DeviceInfo(nvrtc_options=options))

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        """The first call may come while a graph is captured, which forbids a thread much of the driver."""
        driver.call("cuCtxPushCurrent_v2", self._context)
        driver.call("cuThreadExchangeStreamCaptureMode", byref(mode := c_int(driver.CAPTURE_RELAXED)))
        try:
            yield
        except RuntimeError as error:
            raise DeviceError(f"The kernel does not fit GPU {self._number}: {error}. Tune it again there.") from None
        finally:
            driver.call("cuThreadExchangeStreamCaptureMode", byref(mode))
            _get(c_void_p, "cuCtxPopCurrent_v2")

    def _load(self, kernel: Kernel, binary: Binary) -> Runnable:
        with self._current():
            module = _get(c_void_p, "cuModuleLoadData", binary.code)
            symbols = (binary.symbols[name].encode() for name in kernel.function_names)
            functions = [_get(c_void_p, "cuModuleGetFunction", module, symbol) for symbol in symbols]
            # A function may be launched several times, so its limit is set from the smallest need upwards.
            needs = sorted((x.dynamic_shared_bytes, n) for n, x in enumerate(kernel.launches) if x.dynamic_shared_bytes)
            for size, number in needs:
                driver.call("cuFuncSetAttribute", functions[number], _MAX_DYNAMIC_SHARED_BYTES, size)
            for name, values in self.recipe.constants.items():
                driver.call("cuModuleGetGlobal_v2", byref(address := c_uint64()), None, module, name.encode())
                driver.call("cuMemcpyHtoD_v2", address, c_void_p(values.ctypes.data), c_size_t(values.nbytes))
                driver.call("cuStreamSynchronize", None)  # the copy may still be on its way
            count = len(self.recipe.interface.arguments) + len(kernel.workspace_bytes)
            return _Launches(self._context, functions, kernel.launches, count)


class _Launches(Runnable):
    """Each argument has a slot of 8 bytes, to which the launches' lists of parameters point once and for all."""

    def __init__(
        self, context: c_void_p, functions: Sequence[c_void_p], launches: Sequence[Launch], count: int
    ) -> None:
        self._context, self._current, self._lock = context, c_void_p(), threading.Lock()
        self._slots, self._library = (c_uint64 * count)(), driver.library()
        self._to_current, self._addresses, self._launches = byref(self._current), [-1] * count, []
        self._maps: list[list[tuple[Any, int, Any]]] = [[] for _ in range(count)]
        for function, launch in zip(functions, launches, strict=True):
            own = range(count) if launch.arguments is None else launch.arguments
            slots = (ctypes.addressof(self._slots) + 8 * position for position in own)
            parameters = (c_void_p * (len(own) + len(launch.tensor_maps)))(*slots)
            for place, each in enumerate(launch.tensor_maps, len(own)):
                encoded = functools.lru_cache(_KEPT_MAPS)(functools.partial(_encoded, each))
                self._maps[own[each.argument]].append((parameters, place, encoded))
            config = driver.LaunchConfig.of(function.value, launch)
            self._launches.append((config, byref(config), function, parameters))

    def __call__(self, arguments: Arguments, stream: Stream) -> None:
        library = self._library
        with self._lock:
            library.cuCtxGetCurrent(self._to_current)
            if is_other := self._current.value != self._context.value:  # another GPU's, or none in a new thread
                driver.call("cuCtxPushCurrent_v2", self._context)
            try:
                self._fill(arguments)
                for config, pointer, function, parameters in self._launches:
                    config.stream = stream
                    if status := library.cuLaunchKernelEx(pointer, function, parameters, None):
                        raise DeviceError(f"The kernel cannot be launched: {driver.error_name(status)}.")
            finally:
                if is_other:
                    _get(c_void_p, "cuCtxPopCurrent_v2")

    def _fill(self, arguments: Arguments) -> None:
        """Weights stay where they are, so only an address that has changed is written."""
        for position, value in enumerate(arguments):
            if value.__class__ is not int:
                self._slots[position] = int.from_bytes(value.tobytes(), "little")
            elif value != self._addresses[position]:
                self._addresses[position] = -1  # in case this is interrupted
                for parameters, place, encoded in self._maps[position]:
                    parameters[place] = encoded(value)[0]
                self._slots[position] = self._addresses[position] = value


def _encoded(tensor_map: Any, address: int) -> tuple[int, np.ndarray]:
    """The map's address on the host, and the array that keeps it there."""
    array = encode(tensor_map, address)
    return array.ctypes.data, array
