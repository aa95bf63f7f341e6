"""OpenCL devices, timed by their profiling events."""

import ctypes
import functools
import statistics
import time
import warnings
from collections.abc import Sequence
from typing import Any
from uuid import UUID

import numpy as np
import pyopencl as cl

from kernel_tuner_ext import compat
from kernel_tuner_ext.backends.base import Backend, Buffer, Function, KernelRunnable, raw
from kernel_tuner_ext.backends.cpu_timing import CpuLibraryTimer
from kernel_tuner_ext.backends.timing import Mark, Rotation, SustainedLoad, Timer, work_of
from kernel_tuner_ext.core import Binary, DeviceInfo, Kernel, Launch, Runnable
from kernel_tuner_ext.core.candidate import Arguments, Stream
from kernel_tuner_ext.core.memory import free_host_bytes
from kernel_tuner_ext.errors import DeviceError

_CL_DEVICE_UUID_KHR = 0x106A
_STATUS = cl.status_code
_BUILD_FAILURES = (
    _STATUS.BUILD_PROGRAM_FAILURE,
    _STATUS.INVALID_BUILD_OPTIONS,
    _STATUS.INVALID_BINARY,
    _STATUS.INVALID_KERNEL_NAME,
)

_LARGE_BYTES, _LARGEST_SHARE = 16 << 20, 0.25
"""From this size on, and up to this share of the device's memory, an argument is restored and compared there."""

_DIFFER = """
__kernel void differ(__global const uchar *one, __global const uchar *other, long bytes, __global int *differs) {
    const long item = get_global_id(0);
    if (64 * item + 64 <= bytes) {
        if (any(((__global const uint16 *)one)[item] != ((__global const uint16 *)other)[item])) *differs = 1;
    } else {
        for (long i = 64 * item; i < bytes; i++) if (one[i] != other[i]) *differs = 1;
    }
}"""


def device_uuid(device: cl.Device) -> str | None:
    """What the extension `cl_khr_device_uuid` gives. PyOpenCL lacks the query, so its OpenCL library is called."""
    get_info, found = ctypes.CDLL(cl._cl.__file__).clGetDeviceInfo, ctypes.create_string_buffer(16)
    status = get_info(ctypes.c_void_p(device.int_ptr), _CL_DEVICE_UUID_KHR, ctypes.c_size_t(len(found)), found, None)
    return None if status else str(UUID(bytes=found.raw))


def _build_empty(context: cl.Context) -> cl.Program:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)
        return cl.Program(context, "__kernel void empty() {}").build(cache_dir=False)


@functools.cache
def require_compiler(device: cl.Device) -> None:
    """Refuse a CPU on which nothing builds. A runtime lists the CPU even if its compiler does not know it."""
    if not device.type & cl.device_type.CPU:
        return
    try:
        _build_empty(cl.Context([device]))
    except cl.Error as error:
        if "unknown target CPU" in str(error):
            raise DeviceError(
                f"This PoCL is too old to compile for {device.name}. "
                "Install a newer one, such as Debian's package pocl-opencl-icd."
            ) from None
        log = " ".join(str(error).split())
        raise DeviceError(f"OpenCL cannot build an empty kernel on {device.name}: {log}") from None


class _ReusedBuffers:
    """The large buffers of one problem serve the next. On a CPU, the page faults of a new one take ten times a copy."""

    def __init__(self, context: cl.Context) -> None:
        self._context, self._is_uploading = context, False
        self._used: list[cl.Buffer] = []
        self._spare: list[cl.Buffer] = []

    @property
    def spare_bytes(self) -> int:
        return sum(each.size for each in self._spare)

    def begin_problem(self) -> None:
        """The last problem's buffers become spare. They are freed instead if they exceed the host's free memory."""
        self._spare, self._used, self._is_uploading = [*self._spare, *self._used], [], True
        if self.spare_bytes > free_host_bytes():
            self._spare.clear()

    def take(self, size_bytes: int) -> cl.Buffer:
        sizes = [each.size for each in self._spare]
        if size_bytes in sizes:
            buffer = self._spare.pop(sizes.index(size_bytes))
        else:
            self._spare.clear()
            buffer = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, size_bytes)
        if self._is_uploading:  # later ones, such as workspaces, go when their kernel does
            self._used.append(buffer)
        return buffer

    def end_uploads(self) -> None:
        """The problem has its data, so the spare buffers that it did not take are freed."""
        self._spare, self._is_uploading = [], False


class OpenCLBackend(Backend):
    timing = "OpenCL profiling events of back-to-back launches"

    events: list[cl.Event] | None = None
    """While it is a list, each launch adds its event to it."""

    bound: dict[int, tuple[int, ...]] | None = None
    """While it is a dictionary, it has the arguments that each function was given, and they are not set again."""

    def __init__(self, dev: compat.StockBackend) -> None:
        super().__init__(dev)
        require_compiler(dev.ctx.devices[0])
        self._is_cpu = bool(dev.ctx.devices[0].type & cl.device_type.CPU)
        self._buffers = _ReusedBuffers(dev.ctx)

    @property
    def cache_bytes(self) -> int:  # type: ignore[override]
        return max(Backend.cache_bytes, self.dev.ctx.devices[0].global_mem_cache_size)

    def device_info(self) -> DeviceInfo:
        device = self.dev.ctx.devices[0]
        free_bytes = free_host_bytes() + self._buffers.spare_bytes if self._is_cpu else device.global_mem_size
        return DeviceInfo(
            name=self.dev.name,
            is_cpu=self._is_cpu,
            memory_bytes=min(device.global_mem_size, free_bytes),
            uuid=self.uuid,
            pci_address=self.pci_address,
            threads_per_block=min(device.max_work_group_size, device.max_work_item_sizes[0]),
            shared_bytes_per_block=device.local_mem_size,
            shared_bytes_per_sm=max(device.local_mem_size, DeviceInfo.shared_bytes_per_sm),
            multiprocessors=device.max_compute_units,
            versions={"platform": device.platform.version, "driver": device.driver_version},
        )

    @property
    def uuid(self) -> str | None:
        """Only an NVIDIA GPU's, for NVML. NVIDIA's own queries for the PCI address are undocumented."""
        device = self.dev.ctx.devices[0]
        return device_uuid(device) if "cl_nv_device_attribute_query" in device.extensions else None

    @property
    def pci_address(self) -> str | None:
        """Only an AMD GPU's, for amdsmi. The extension does not give the domain."""
        device = self.dev.ctx.devices[0]
        if "cl_amd_device_attribute_query" not in device.extensions or not device.type & cl.device_type.GPU:
            return None
        place = device.topology_amd  # its bytes are signed
        return f"{place.bus & 0xFF:02x}:{place.device:02x}.{place.function}"

    @property
    def stream(self) -> Stream:
        return self.dev.queue

    def launch(self, function: Function, launch: Launch, arguments: Arguments, stream: Stream) -> None:
        (x, y, z), (a, b, c) = launch.grid, launch.block
        bound, given = {} if self.bound is None else self.bound, tuple(map(id, arguments))
        if bound.get(id(function)) != given:
            function.set_args(*arguments)
            bound[id(function)] = given
        event = cl.enqueue_nd_range_kernel(stream, function, (x * a, y * b, z * c), launch.block)
        if self.events is not None:
            self.events.append(event)

    def release_memory(self) -> None:
        if self._is_cpu:
            self._buffers.begin_problem()

    def load_kernel(self, kernel: Kernel, binary: Binary | None = None) -> KernelRunnable:
        self._buffers.end_uploads()
        return super().load_kernel(kernel, binary)

    def upload(self, arguments: Sequence[Any]) -> list[Any]:
        uploaded = []
        for argument in arguments:
            if self._is_cpu and isinstance(argument, np.ndarray) and argument.nbytes >= _LARGE_BYTES:
                uploaded.append(self._buffers.take(argument.nbytes))
                cl.enqueue_copy(self.stream, uploaded[-1], raw(argument))
            else:
                uploaded += super().upload([argument])
        return uploaded

    def keep_uploaded(self, argument: Buffer, array: np.ndarray) -> Any:
        """A large array's copy stays on the device if there is room, so that no configuration waits for a transfer.

        A CPU needs no copy: it reads the array itself, which no kernel gets.
        """
        if not _LARGE_BYTES <= array.nbytes <= _LARGEST_SHARE * self.dev.ctx.devices[0].global_mem_size:
            return self.keep(array)
        if self._is_cpu:
            return cl.Buffer(self.dev.ctx, cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR, hostbuf=raw(array))
        try:
            kept = cl.Buffer(self.dev.ctx, cl.mem_flags.READ_WRITE, array.nbytes)
            cl.enqueue_copy(self.stream, kept, argument).wait()
        except cl.MemoryError:
            return self.keep(array)
        return kept

    def restore(self, argument: Buffer, kept: Any) -> None:
        if isinstance(kept, cl.Buffer):
            cl.enqueue_copy(self.stream, argument, kept).wait()
        else:
            super().restore(argument, kept)

    def equals(self, argument: Buffer, like: np.ndarray, kept: Any) -> bool:
        if not isinstance(kept, cl.Buffer):
            return super().equals(argument, like, kept)
        flags, differs = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, np.zeros(1, np.int32)
        on_device = cl.Buffer(self.dev.ctx, flags, hostbuf=differs)
        items = -(-like.nbytes // (64 * 256)) * 256
        self._differ(self.stream, (items,), None, argument, kept, np.int64(like.nbytes), on_device)
        cl.enqueue_copy(self.stream, differs, on_device)
        return not differs[0]

    @functools.cached_property
    def _differ(self) -> cl.Kernel:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            return cl.Program(self.dev.ctx, _DIFFER).build().differ

    def _compiler_log(self, error: Exception) -> str | None:
        """PyOpenCL puts three lines of its own, and the device's name, before the log."""
        if isinstance(error, cl.Error) and error.code not in _BUILD_FAILURES:
            return None
        return str(error).split(">:\n", 1)[-1]

    def copy(self, destination: Buffer, source: Buffer, like: np.ndarray, stream: Stream) -> None:
        cl.enqueue_copy(stream, destination, source)

    @functools.cached_property
    def empty_kernel(self) -> KernelRunnable:
        return KernelRunnable(self, [_build_empty(self.dev.ctx).empty], [Launch("empty", (1, 1, 1), (1, 1, 1))])

    def timer(self, runnable: Runnable, arguments: Arguments) -> Timer:
        work = work_of(runnable)
        return (_QueueTimer if isinstance(work, KernelRunnable | None) else _LibraryTimer)(self, runnable, arguments)

    def as_array(self, argument: Buffer) -> np.ndarray:
        """On a CPU, a copy of the buffer's bytes, which is in the same kind of memory."""
        if not self._is_cpu:
            return super().as_array(argument)
        return self.download(argument, np.empty(argument.size, np.uint8))


class _LibraryTimer(CpuLibraryTimer):
    """For a library that works on the CPU itself, outside the queue. The host's clock times each call."""

    times_single_calls = True

    def _call_once_ms(self) -> float:
        assert self.work is not None
        self.prepare_launch()
        start = time.perf_counter()
        for arguments in self._rotation.sets if self._rotation else [self.arguments]:
            self.work(arguments, self.stream)
        return 1000 * (time.perf_counter() - start) / self.repeats

    def _readings(self, count: int) -> list[float]:
        self._call_once_ms()  # its threads have to wake, and it sets itself up for new arguments
        return [self._call_once_ms() for _ in range(count)]

    def _call_batch(self) -> None:
        for _ in range(self.batch_size // self.repeats):
            self._call_once_ms()

    @functools.cached_property
    def overhead(self) -> Timer | None:
        return Timer(self.backend, Rotation(None, (), self._rotation.upkeep), ()) if self._rotation else None


class _QueueTimer(Timer):
    """Python queues each launch, which leaves gaps between short ones. A load finds them from a sample of events."""

    backend: OpenCLBackend
    times_single_calls = True
    queue_ms = 10.0  # two of Python's usual switch intervals

    def _events_of_a_call(self) -> list[cl.Event]:
        events: list[cl.Event] = []
        self.backend.events = events
        try:
            self.runnable(self.arguments, self.stream)
        finally:
            self.backend.events = None
        return events

    def _readings(self, count: int) -> list[float]:
        return self._durations_ms([self._events_of_a_call() for _ in range(count)])

    def _durations_ms(self, calls: list[list[cl.Event]]) -> list[float]:
        self.backend.synchronize()
        return [sum(x.profile.end - x.profile.start for x in events) / 1e6 / self.repeats for events in calls]

    def sustain(self) -> SustainedLoad:
        self._sampled: list[list[cl.Event]] = []
        return super().sustain()

    def _call_batch(self) -> None:
        self.backend.bound = {}
        try:
            for _ in range(self.batch_size // self.repeats - 1):
                self.runnable(self.arguments, self.stream)
            self._sampled.append(self._events_of_a_call())
        finally:
            self.backend.bound = None

    @functools.cached_property
    def overhead(self) -> Timer:
        return super().overhead or self.backend.timer(self.backend.empty_kernel, ())

    def overhead_ms(self, load_ms: float) -> float:
        return max(0.0, load_ms - statistics.fmean(self._durations_ms(self._sampled[len(self._sampled) // 2 :])))

    def mark(self) -> Mark:
        marker = cl.enqueue_marker(self.stream)
        self.stream.flush()
        return marker

    def elapsed_ms(self, start: Mark, end: Mark) -> float:
        end.wait()
        return (end.profile.end - start.profile.end) / 1e6
