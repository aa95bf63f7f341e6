"""What this machine can measure and control. Nothing is ever probed by writing."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from kernel_tuner_ext.core.read_only import is_read_only
from kernel_tuner_ext.counters import Ncu, Request
from kernel_tuner_ext.devices import Hardware, Tegra
from kernel_tuner_ext.devices.nvml.controls import NvmlControls
from kernel_tuner_ext.devices.rapl import Rapl
from kernel_tuner_ext.devices.settings import RESTORE_ADVICE, describe_abandoned
from kernel_tuner_ext.errors import DeviceError

_EXTRAS = (  # the topic, the package that it needs, and the extra that brings it
    ("PyTorch", "torch", "torch"),
    ("Triton", "triton", "triton"),
    ("ONNX", "onnx", "onnx"),
    ("MetaSchedule", "tvm", "tvm"),
    ("kte serve", "fastapi", "serve"),
    ("Ray", "ray", "ray"),
)


@dataclass(frozen=True)
class Finding:
    """One line of `kte doctor`: whether a `topic` is `available`, what was found, and if it is not, what to do."""

    topic: str
    available: bool
    detail: str
    advice: str = ""


class _Lacking(Exception):
    """Ends a check. Its arguments are what was found, and the advice."""

    def __init__(self, detail: str, advice: str = "") -> None:
        super().__init__(detail, advice)


def diagnose(hardware: Hardware | None = None) -> list[Finding]:
    """Check this machine's backends, sensors, device settings and tools.

    Args:
        hardware: Stand-ins to check in place of NVML and a Jetson's files.

    Example:
        >>> lacking = [finding.topic for finding in diagnose() if not finding.available]
    """
    hardware = hardware or Hardware()
    addresses = hardware.nvidia_addresses()
    findings = [Finding("Device settings", False, message, RESTORE_ADVICE) for message in describe_abandoned()]
    findings.append(
        _check("CUDA", partial(_cuda, len(addresses)), "Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use OpenCL.")
    )
    for number, address in enumerate(addresses):
        findings.append(_check(f"GPU {number} sweeps", partial(_sweeps, hardware, address), "Tune without sweeps."))
        advice = "Tune for time alone, or attach a PowerSensor3."
        findings.append(_check(f"GPU {number} energy", partial(_energy, hardware, address), advice))
    for number, address in enumerate(hardware.amd_addresses()):
        advice = "Install ROCm's package amdsmi, and join the groups render and video."
        findings.append(_check(f"AMD GPU {number}", partial(_amd, hardware, address), advice))
    return [
        *findings,
        _check("OpenCL", _opencl, "Install the extra `opencl`, and the driver of your device."),
        _check("C", _c, "Install g++ to tune C functions."),
        _check("CPU energy", partial(_rapl, hardware), "As root, load intel_rapl_msr and make it readable."),
        _check("Tegra", partial(_tegra, hardware), "Nothing, unless this is a Jetson. There: `modprobe ina3221`."),
        _check("PowerSensor3", _power_sensor, "Plug one in, or try the emulator."),
        _check("Counters", _counters, "Put Nsight Compute's ncu on the PATH, and allow it to profile."),
        *(_check(topic, partial(_package, name), f"Install the extra `{extra}`.") for topic, name, extra in _EXTRAS),
    ]


def _check(topic: str, find: Callable[[], str], advice: str) -> Finding:
    """`find` describes what is there, or raises. `advice` is given unless that brings its own."""
    try:
        return Finding(topic, True, find())
    except _Lacking as lack:
        return Finding(topic, False, lack.args[0], lack.args[1] or advice)
    except DeviceError as error:
        return Finding(topic, False, str(error), advice)


def _require(condition: object, detail: str, advice: str = "") -> None:
    if not condition:
        raise _Lacking(detail, advice)


def _cuda(gpus: int) -> str:
    _require(gpus, "no NVIDIA GPU is visible")
    _require(find_spec("cupy"), "CuPy is not installed", "Install the extra `cuda12` or `cuda13`, to match the driver.")
    return f"{gpus} GPU(s), through CuPy"


def _energy(hardware: Hardware, address: str) -> str:
    from kernel_tuner_ext.observers.power_sources import nvml_sources

    source, *_ = nvml_sources(gpu := hardware.gpu(None, address))
    return f"{gpu.name}: {source.name}, from {source.shortest_s} s a configuration"


def _sweeps(hardware: Hardware, address: str) -> str:
    controls = NvmlControls(gpu := hardware.gpu(None, address))
    core, memory, limits = gpu.supported_core_clocks_mhz(), controls.memory_clocks_mhz(), gpu.power_limit_range_w()
    offers = [f"{len(core)} core clocks from {min(core)} to {max(core)} MHz"] if core else []
    offers += [f"memory clocks {', '.join(map(str, memory))} MHz"] if memory else []
    offers += [f"limits from {limits[0]:g} to {limits[1]:g} W"] if limits else []
    _require(detail := "; ".join(offers), "no settings")
    _require(
        gpu.is_stand_in or not is_read_only(),
        detail,
        "KTE_READ_ONLY is set, so every write is refused. Unset it on a GPU of your own.",
    )
    _require(
        gpu.is_stand_in or os.geteuid() == 0, detail, "Run a sweep as root, which it usually needs. This was not tried."
    )
    controls.require_unlocked()
    return detail


def _opencl() -> str:
    _require(find_spec("pyopencl"), "pyopencl is not installed")
    import pyopencl as cl

    from kernel_tuner_ext.backends.opencl import require_compiler

    try:
        platforms = {platform: platform.get_devices() for platform in cl.get_platforms()}
    except cl.Error as error:
        raise _Lacking(str(error)) from None
    usable, faults = [], []
    for p, devices in enumerate(platforms.values()):
        for d, device in enumerate(devices):
            try:
                require_compiler(device)
                usable.append(f"{device.name} (--platform {p} --device {d})")
            except DeviceError as error:
                faults.append(str(error))
    _require(usable, "no device builds kernels", " ".join(faults))
    can_link = shutil.which("ld") or any("PoCL" not in platform.version for platform in platforms)
    _require(can_link, "; ".join(usable), "PoCL needs the linker ld. Install binutils.")
    return "; ".join(usable)


def _c() -> str:
    _require(compiler := shutil.which("g++") or "", "no g++ on the PATH")
    return compiler


def _rapl(hardware: Hardware) -> str:
    return f"RAPL: {', '.join(Rapl(hardware.sysfs).zones.values())}"


def _amd(hardware: Hardware, address: str) -> str:
    _require(watts := (gpu := hardware.amd_gpu(address)).power_w(), f"{gpu.name} reports no power")
    return f"{gpu.name} at {address} draws {watts:g} W"


def _tegra(hardware: Hardware) -> str:
    try:
        tegra = Tegra(hardware.sysfs)
        return f"rail {tegra.rail[0]}, {len(tegra.supported_clocks_hz())} clocks"
    except DeviceError:
        raise _Lacking("no Jetson GPU with a power rail") from None


def _power_sensor() -> str:
    ports = sorted(map(str, Path("/dev").glob("ttyACM*")))
    _require(ports, "no /dev/ttyACM* port")
    is_open = any(os.access(port, os.R_OK | os.W_OK) for port in ports)
    _require(is_open, f"{ports[0]} cannot be opened", "Join the group that owns the port.")
    return f"may be on {', '.join(ports)}; no port was opened"


def _counters() -> str:
    (ncu := Ncu()).check(Request("fast"))
    return f"ncu {ncu.version} profiles on GPU 0"


def _package(name: str) -> str:
    _require(find_spec(name), "not installed")
    return "installed"
