"""OpenCL devices, timed by their profiling events."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from kernel_tuner_ext.backends.base import Backend, Call, DeviceFacts, Replay
from kernel_tuner_ext.errors import DeviceError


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
        return DeviceFacts(self.dev.name, is_cpu, None, self.pci_address, limits, versions)

    @property
    def pci_address(self) -> str | None:
        device = self.dev.ctx.devices[0]
        if "cl_nv_device_attribute_query" not in device.extensions:
            return None
        domain = getattr(device, "pci_domain_id_nv", 0)
        return f"{domain:08x}:{device.pci_bus_id_nv:02x}:{device.pci_slot_id_nv >> 3:02x}.{device.pci_slot_id_nv & 7}"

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
