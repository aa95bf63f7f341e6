"""NVIDIA GPUs through CuPy: binaries from NVRTC, checks on the device, and timing by CUDA-graph replay."""

import ctypes
import dataclasses
import random
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import cupy as cp
import numpy as np

from kernel_tuner_ext import compat
from kernel_tuner_ext.backends import driver
from kernel_tuner_ext.backends.base import Backend, Buffer, Function, KernelRunnable, raw
from kernel_tuner_ext.backends.cuda_device import SETTLING_STREAMS, UNSETTLED_GAIN_MS, read_device
from kernel_tuner_ext.backends.cuda_kernels import OwnKernels
from kernel_tuner_ext.backends.cuda_upload import upload_if_large
from kernel_tuner_ext.backends.nvrtc import NvrtcCompiler, options_like_cupy
from kernel_tuner_ext.backends.tensor_maps import encode
from kernel_tuner_ext.backends.timing import GraphTimer, Mark, Timer
from kernel_tuner_ext.core import Binary, Data, DeviceInfo, Kernel, Launch, Params, Runnable
from kernel_tuner_ext.core.candidate import Arguments, Stream
from kernel_tuner_ext.errors import CompileError


class CupyBackend(Backend):
    timing = "CUDA events around replays of a CUDA graph"
    replays_graphs = True

    def device_info(self) -> DeviceInfo:
        versions = {
            "cuda_driver": self.dev.env["cuda_version"],
            "nvrtc": ".".join(map(str, cp.cuda.nvrtc.getVersion())),
        }
        identity: dict[str, Any] = {"name": self.dev.name, "uuid": self.uuid, "pci_address": self.pci_address}
        device, identity["memory_bytes"] = read_device(self.dev.dev.id), self.dev.dev.mem_info[0]
        return dataclasses.replace(device, **identity, versions=versions, nvrtc_options=self._nvrtc_options)

    @property
    def stream(self) -> Stream:
        return self.dev.stream

    @cached_property
    def _nvrtc_options(self) -> tuple[str, ...]:
        return options_like_cupy(self.dev.compiler_options, self._target)

    @cached_property
    def _target(self) -> str:
        return NvrtcCompiler().target(int(self.dev.cc))

    def load_kernel(self, kernel: Kernel, binary: Binary | None = None) -> KernelRunnable:
        if kernel.architecture and binary is None and kernel.build_digest not in self._functions:
            binary = kernel.precompile(NvrtcCompiler(), DeviceInfo(nvrtc_options=self._nvrtc_options))
        return super().load_kernel(kernel, binary)

    def _build(self, source: str, names: Sequence[str], binary: Binary | None) -> list[Function]:
        return _functions(binary or NvrtcCompiler().compile(source, names, self._nvrtc_options), names)

    @cached_property
    def kernels(self) -> OwnKernels:
        return OwnKernels(self._build_own)

    @property
    def cache_bytes(self) -> int:  # type: ignore[override]
        return self.dev.dev.attributes["L2CacheSize"]

    @cached_property
    def settled(self) -> list[Stream]:
        """Put the context into the state that programs with several streams or graphs have it in.

        At some point of using those, every launch in a graph becomes 0.18 µs slower for good, also in older graphs.
        Left alone, that happens in the middle of a run, and favours the rows before it.
        """
        streams = [cp.cuda.Stream() for _ in range(SETTLING_STREAMS)]
        for stream in streams:
            self.kernels.empty(1, stream)
        self.synchronize()
        return streams

    def _build_own(self, source: str, names: Sequence[str]) -> list[Function]:
        """The user's options stay out of it: fast maths, for one, would hide a NaN from the comparison."""
        return _functions(NvrtcCompiler().compile(source, names, [self._target]), names)

    def activate(self, runnable: KernelRunnable, data: Data, params: Params) -> None:
        binding, first = cp.cuda.driver, runnable.functions[0]
        # A function may be launched several times, so its limit is set from the smallest need upwards.
        needs = sorted(zip(runnable.launches, runnable.functions, strict=True), key=lambda x: x[0].dynamic_shared_bytes)
        for launch, function in needs:
            if launch.dynamic_shared_bytes:
                limit = binding.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                binding.funcSetAttribute(function.ptr, limit, launch.dynamic_shared_bytes)
        # Kernel Tuner's observers look for these on its backend.
        self.dev.func, self.dev.smem_size = first, runnable.launches[0].dynamic_shared_bytes
        self.dev.num_regs = binding.funcGetAttribute(binding.CU_FUNC_ATTRIBUTE_NUM_REGS, first.ptr)
        for name, values in (data.constants or {}).items():
            array, address = np.ascontiguousarray(values), first.module.get_global_var(name)
            cp.cuda.runtime.memcpy(address, array.ctypes.data, array.nbytes, cp.cuda.runtime.memcpyHostToDevice)
        super().activate(runnable, dataclasses.replace(data, constants=None), params)

    def launch(self, function: Function, launch: Launch, arguments: Arguments, stream: Stream) -> None:
        if launch.tensor_maps:
            arguments = (*arguments, *(encode(each, arguments[each.argument].data.ptr) for each in launch.tensor_maps))
        if launch.overlaps:
            _launch_overlapping(function, launch, arguments, stream)
        else:
            function(launch.grid, launch.block, tuple(arguments), stream=stream, shared_mem=launch.dynamic_shared_bytes)

    def timer(self, runnable: Runnable, arguments: Arguments) -> Timer:
        return _CupyTimer(self, runnable, arguments)

    def release_memory(self) -> None:
        cp.get_default_memory_pool().free_all_blocks()

    def upload(self, arguments: Sequence[Any]) -> list[Any]:
        return [compat.upload(self.dev, argument, lambda x: upload_if_large(raw(x))) for argument in arguments]

    def as_array(self, argument: Buffer) -> Any:
        return argument

    def keep(self, array: np.ndarray) -> Any:
        try:
            return cp.array(raw(array))
        except cp.cuda.memory.OutOfMemoryError:
            return super().keep(array)

    def keep_uploaded(self, argument: Buffer, array: np.ndarray) -> Any:
        return self.snapshot(argument, array)

    def snapshot(self, argument: Buffer, like: np.ndarray) -> Any:
        try:
            kept = cp.empty_like(argument)
        except cp.cuda.memory.OutOfMemoryError:
            return super().snapshot(argument, like)
        self.restore(kept, argument)
        return kept

    def restore(self, argument: Buffer, kept: Any) -> None:
        if isinstance(kept, np.ndarray):
            argument.set(kept)
        else:  # both were laid out from the same host array
            argument.data.copy_from_device(kept.data, kept.nbytes)

    def copy(self, destination: Buffer, source: Buffer, like: np.ndarray, stream: Stream) -> None:
        self.kernels.copy(destination, source, stream)

    def download(self, argument: Buffer, like: np.ndarray) -> np.ndarray:
        return argument.get(order="A").view(like.dtype)

    def equals(self, argument: Buffer, like: np.ndarray, kept: Any) -> bool:
        return (
            super().equals(argument, like, kept) if isinstance(kept, np.ndarray) else self.kernels.equal(argument, kept)
        )

    def matches(self, argument: Buffer, like: np.ndarray, expected: Any, atol: float, rtol: float) -> bool:
        if (are_close := self.kernels.are_close(argument, like.dtype, expected, atol, rtol)) is not None:
            return are_close
        return super().matches(argument, like, cp.asnumpy(expected, order="A"), atol, rtol)


def _launch_overlapping(function: Function, launch: Launch, arguments: Arguments, stream: Stream) -> None:
    """CuPy takes no launch attributes."""
    values = [np.array(x.data.ptr, np.uint64) if isinstance(x, cp.ndarray) else np.asarray(x) for x in arguments]
    parameters = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
    config = driver.LaunchConfig.of(function.ptr, launch, (stream or cp.cuda.get_current_stream()).ptr)
    driver.call("cuLaunchKernelEx", ctypes.byref(config), ctypes.c_void_p(function.ptr), parameters, None)


def _functions(binary: Binary, names: Sequence[str]) -> list[Function]:
    if binary.error is not None:
        raise CompileError(binary.error)
    module = cp.cuda.Module()
    module.load(binary.code)
    return [module.get_function(binary.symbols[name]) for name in names]


class _CupyTimer(GraphTimer):
    def __init__(self, backend: CupyBackend, runnable: Runnable, arguments: Arguments) -> None:
        self._device, self._kernels, self._random = backend.dev.dev, backend.kernels, random.Random(0)
        self._streams = backend.settled
        super().__init__(backend, runnable, arguments)
        launches = len(self.work.launches) if isinstance(self.work, KernelRunnable) else 1
        self.uncertain_ms = launches * UNSETTLED_GAIN_MS

    def perturb_block_placement(self) -> None:
        """Launch an empty kernel with a random grid.

        Back-to-back launches tend to reuse one assignment of blocks to SMs, which biases their time by up to 10%.
        """
        self._kernels.empty(self._random.randint(1, 128), self.stream)

    def _capture(self) -> Callable[[], None]:
        stream = self.stream
        stream.begin_capture()
        try:
            self._call_batch()
        finally:
            graph = stream.end_capture()
        graph.upload(stream)
        return lambda: graph.launch(stream)

    def mark(self) -> Mark:
        self._device.use()  # the current device is per thread
        event = cp.cuda.Event()
        event.record(self.stream)
        return event

    def elapsed_ms(self, start: Mark, end: Mark) -> float:
        end.synchronize()
        return cp.cuda.get_elapsed_time(start, end)
