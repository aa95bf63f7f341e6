"""OpenCL devices, timed by their profiling events."""

import ctypes
import functools
import warnings
from collections.abc import Sequence
from typing import Any
from uuid import UUID

import pyopencl as cl

from kernel_tuner_ext.backends.base import Backend, Call, DeviceFacts, Replay
from kernel_tuner_ext.errors import DeviceError

_CL_DEVICE_UUID_KHR = 0x106A


def device_uuid(device: cl.Device) -> str | None:
    """What the extension `cl_khr_device_uuid` gives. PyOpenCL lacks the query, so its OpenCL library is called."""
    get_info, found = ctypes.CDLL(cl._cl.__file__).clGetDeviceInfo, ctypes.create_string_buffer(16)
    status = get_info(ctypes.c_void_p(device.int_ptr), _CL_DEVICE_UUID_KHR, ctypes.c_size_t(len(found)), found, None)
    return None if status else str(UUID(bytes=found.raw))


@functools.cache
def require_compiler(device: cl.Device) -> None:
    """Refuse a CPU on which nothing builds. A runtime lists the CPU even if its compiler does not know it."""
    if not device.type & cl.device_type.CPU:
        return
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            cl.Program(cl.Context([device]), "__kernel void empty() {}").build(cache_dir=False)
    except cl.Error as error:
        if "unknown target CPU" in str(error):
            raise DeviceError(
                f"This PoCL is too old to compile for {device.name}. "
                "Install a newer one, such as Debian's package pocl-opencl-icd."
            ) from None
        log = " ".join(str(error).split())
        raise DeviceError(f"OpenCL cannot build an empty kernel on {device.name}: {log}") from None


class OpenCLBackend(Backend):
    timing = "OpenCL profiling events of back-to-back launches"

    def __init__(self, dev: Any) -> None:
        super().__init__(dev)
        require_compiler(dev.ctx.devices[0])

    def facts(self) -> DeviceFacts:
        device = self.dev.ctx.devices[0]
        limits = {
            "threads_per_block": min(device.max_work_group_size, device.max_work_item_sizes[0]),
            "shared_bytes_per_block": device.local_mem_size,
            "multiprocessors": device.max_compute_units,
        }
        versions = {"platform": device.platform.version, "driver": device.driver_version}
        is_cpu = bool(device.type & cl.device_type.CPU)
        return DeviceFacts(self.dev.name, is_cpu, self.uuid, None, limits, versions)

    @property
    def uuid(self) -> str | None:
        """Only an NVIDIA GPU's, for NVML. NVIDIA's own queries for the PCI address are undocumented."""
        device = self.dev.ctx.devices[0]
        return device_uuid(device) if "cl_nv_device_attribute_query" in device.extensions else None

    def replay(self, calls: Sequence[Call], arguments: Sequence[Any]) -> Replay:
        return _QueueReplay(self, calls, arguments)


class _QueueReplay(Replay):
    times_single_launches = True
    queue_ms = 10.0

    def _launch(self) -> list[Any]:
        events = []
        for call in self.calls:
            self.backend.launch([call], self.arguments)
            events.append(self.backend.dev.event)
        return events

    def times(self, count: int) -> list[float]:
        launches = [self._launch() for _ in range(count)]
        self.backend.dev.synchronize()
        return [sum(event.profile.end - event.profile.start for event in events) / 1e6 for events in launches]

    def mark(self) -> Any:
        marker = cl.enqueue_marker(self.backend.dev.queue)
        self.backend.dev.queue.flush()
        return marker

    def elapsed_ms(self, start: Any, end: Any) -> float:
        end.wait()
        return (end.profile.end - start.profile.end) / 1e6
