"""What this machine can measure and control. Nothing is ever probed by writing."""

import importlib.util
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kernel_tuner_ext.counters import Ncu, Request
from kernel_tuner_ext.devices import Hardware, NvmlGpu, Tegra, is_read_only
from kernel_tuner_ext.devices.nvml import cuda_pci_addresses
from kernel_tuner_ext.devices.settings import RESTORE_ADVICE, describe_abandoned
from kernel_tuner_ext.errors import DeviceError


@dataclass(frozen=True)
class Finding:
    """One line of the diagnosis. `advice` says what to do if the thing is not `available`."""

    topic: str
    available: bool
    detail: str
    advice: str = ""


def diagnose(hardware: Hardware | None = None) -> list[Finding]:
    hardware = hardware or Hardware()
    addresses = ["stand-in"] if hardware.nvml else cuda_pci_addresses()
    return [
        *(Finding("Device settings", False, message, RESTORE_ADVICE) for message in describe_abandoned()),
        _cuda(len(addresses)),
        *(finding for number, address in enumerate(addresses) for finding in _gpu(hardware, number, address)),
        _opencl(),
        _found("C", shutil.which("g++"), "no g++ on the PATH", "Install g++ to tune C functions."),
        _tegra(hardware),
        _power_sensor(),
        _counters(),
        _found("Ray", _installed("ray"), "not installed", "For several GPUs, install the extra `ray`."),
    ]


def _found(topic: str, detail: str | None, otherwise: str, advice: str) -> Finding:
    return Finding(topic, True, detail) if detail else Finding(topic, False, otherwise, advice)


def _installed(module: str) -> str | None:
    return "installed" if importlib.util.find_spec(module) else None


def _cuda(gpus: int) -> Finding:
    if not gpus:
        return Finding(
            "CUDA", False, "no NVIDIA GPU is visible", "Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use OpenCL."
        )
    advice = "Install the extra `cuda12` or `cuda13`, whichever matches the driver."
    return _found("CUDA", _installed("cupy") and f"{gpus} GPU(s), through CuPy", "CuPy is not installed", advice)


def _gpu(hardware: Hardware, number: int, address: str) -> Iterator[Finding]:
    from kernel_tuner_ext.observers.power_sources import nvml_source

    try:
        gpu = hardware.gpu(None, address)
        yield _sweeps(f"GPU {number} sweeps", gpu)
        source = nvml_source(gpu)
        yield Finding(
            f"GPU {number} energy", True, f"{gpu.name}: {source.name}, from {source.shortest_s} s a configuration"
        )
    except DeviceError as error:
        yield Finding(f"GPU {number} energy", False, str(error), "Tune for time alone, or attach a PowerSensor3.")


def _sweeps(topic: str, gpu: NvmlGpu) -> Finding:
    core, memory, limits = gpu.supported_core_clocks_mhz(), gpu.supported_memory_clocks_mhz(), gpu.power_limit_range_w()
    offers = [f"{len(core)} core clocks from {min(core)} to {max(core)} MHz"] if core else []
    offers += [f"memory clocks {', '.join(map(str, memory))} MHz"] if memory else []
    offers += [f"limits from {limits[0]:g} to {limits[1]:g} W"] if limits else []
    detail = "; ".join(offers) or "no settings"
    if is_read_only() and not gpu.is_stand_in:
        return Finding(topic, False, detail, "KTE_READ_ONLY is set, so every write is refused.")
    if os.geteuid() and not gpu.is_stand_in:
        return Finding(topic, False, detail, "Setting them usually needs root. This was not tried.")
    return Finding(topic, bool(offers), detail)


def _opencl() -> Finding:
    advice = "Install the extra `opencl`, and the driver of your device."
    if not _installed("pyopencl"):
        return Finding("OpenCL", False, "pyopencl is not installed", advice)
    import pyopencl as cl

    from kernel_tuner_ext.backends.opencl import require_compiler

    try:
        platforms = [(platform, platform.get_devices()) for platform in cl.get_platforms()]
    except cl.Error as error:
        return Finding("OpenCL", False, str(error), advice)
    usable, faults = [], []
    for p, (_, devices) in enumerate(platforms):
        for d, device in enumerate(devices):
            try:
                require_compiler(device)
                usable.append(f"{device.name} (--platform {p} --device {d})")
            except DeviceError as error:
                faults.append(str(error))
    if faults and not usable:
        return Finding("OpenCL", False, "no device builds kernels", " ".join(faults))
    listed = "; ".join(usable)
    if all("PoCL" in platform.version for platform, _ in platforms) and not shutil.which("ld"):
        return Finding("OpenCL", False, listed, "PoCL needs the linker ld. Install binutils.")
    return _found("OpenCL", listed, "no devices", advice)


def _tegra(hardware: Hardware) -> Finding:
    try:
        tegra = Tegra(hardware.sysfs)
        return Finding("Tegra", True, f"rail {tegra.find_rail()[0]}, {len(tegra.supported_clocks_hz())} clocks")
    except DeviceError:
        return Finding("Tegra", False, "no Jetson GPU with a power rail")


def _counters() -> Finding:
    try:
        ncu = Ncu()
        ncu.check(Request("fast"))
    except DeviceError as error:
        return Finding("Counters", False, str(error))
    return Finding("Counters", True, f"ncu {ncu.version} profiles on GPU 0")


def _power_sensor() -> Finding:
    ports = sorted(Path("/dev").glob("ttyACM*"))
    if ports and not any(os.access(port, os.R_OK | os.W_OK) for port in ports):
        return Finding("PowerSensor3", False, f"{ports[0]} cannot be opened", "Join the group that owns the port.")
    detail = ports and f"may be on {', '.join(map(str, ports))}; no port was opened"
    return _found("PowerSensor3", detail or None, "no /dev/ttyACM* port", "Plug one in, or try the emulator.")
