"""From the names of sensors to energy observers."""

from pathlib import Path
from typing import Any

from kernel_tuner_ext.backends.base import Backend
from kernel_tuner_ext.devices import Hardware
from kernel_tuner_ext.devices.rapl import rapl_zones
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.observers import SENSORS, PowerObserver
from kernel_tuner_ext.observers.own import OwnSensor
from kernel_tuner_ext.plugins import is_plugin
from kernel_tuner_ext.workflows.opening import observer_named

Sensor = str | PowerObserver

_JETSON_FILE = Path("/dev/nvmap")


class NoSensor(PowerObserver):
    """For measuring time alone."""

    prefix, unavailable = "none", "no sensor was asked for"

    def open_sensor(self, dev: Any) -> dict[str, Any]:
        return {}

    def register_device(self, dev: Any) -> None:
        """It gets no units, and so takes no part."""


def as_observer(sensor: Sensor, hardware: Hardware) -> PowerObserver:
    if isinstance(sensor, PowerObserver):
        return sensor
    if (name := str(sensor).partition(":")[0]) not in SENSORS and not is_plugin(str(sensor)):
        raise InputError(f"There is no sensor {name!r}. Choose from: {', '.join(SENSORS)}.")
    if not isinstance(observer := observer_named(str(sensor), hardware), PowerObserver):
        raise InputError(f"{sensor} is no energy sensor. Derive it from PowerObserver.")
    return observer


def own_sensor(backend: Backend, hardware: Hardware) -> PowerObserver:
    """The device's, which may turn out to be missing."""
    return _optional("tegra", hardware) if _is_jetson(hardware) else OwnSensor(hardware).choose(backend)


def machine_sensors(hardware: Hardware) -> list[PowerObserver]:
    """Those of this machine's GPUs, and then its CPU's. Without any, the CPU's says why it is missing."""
    is_real = hardware == Hardware()
    present = {
        "tegra": _is_jetson(hardware),
        "nvml": not _is_jetson(hardware) and hardware.nvidia_addresses(),
        "amdsmi": hardware.amd_addresses(),
        "rapl": (is_real or hardware.sysfs != Hardware().sysfs) and rapl_zones(hardware.sysfs),
    }
    return [_optional(name, hardware) for name in [name for name in present if present[name]] or ["rapl"]]


def _optional(name: str, hardware: Hardware) -> PowerObserver:
    return SENSORS[name].from_option("", hardware, optional=True)


def _is_jetson(hardware: Hardware) -> bool:
    if hardware.nvml or hardware.amdsmi:
        return False
    return _JETSON_FILE.exists() if hardware == Hardware() else not rapl_zones(hardware.sysfs)
