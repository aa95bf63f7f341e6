"""Kernel Tuner observers that watch a sustained load of the kernel, and one that profiles it."""

from kernel_tuner_ext.observers.amd import AmdEnergyObserver
from kernel_tuner_ext.observers.clock import ClockObserver
from kernel_tuner_ext.observers.energy import PowerObserver
from kernel_tuner_ext.observers.ncu.observer import NcuObserver
from kernel_tuner_ext.observers.nvml import EnergyObserver
from kernel_tuner_ext.observers.powersensor import PowerSensorObserver
from kernel_tuner_ext.observers.rapl import RaplObserver
from kernel_tuner_ext.observers.sustained import SustainedObserver
from kernel_tuner_ext.observers.tegra import TegraEnergyObserver

SENSORS: dict[str, type[PowerObserver]] = {
    "nvml": EnergyObserver,
    "amdsmi": AmdEnergyObserver,
    "rapl": RaplObserver,
    "tegra": TegraEnergyObserver,
    "powersensor": PowerSensorObserver,
}
"""The energy observers, by their names for `--observer`. To add one, write its file and add its line here."""

__all__ = [
    "SENSORS",
    "AmdEnergyObserver",
    "ClockObserver",
    "EnergyObserver",
    "NcuObserver",
    "PowerObserver",
    "PowerSensorObserver",
    "RaplObserver",
    "SustainedObserver",
    "TegraEnergyObserver",
]
