"""The choice of a device's own energy sensor, which has to wait until the device is open."""

from dataclasses import dataclass

from kernel_tuner_ext.backends.base import Backend
from kernel_tuner_ext.devices import Hardware
from kernel_tuner_ext.observers.amd import AmdEnergyObserver
from kernel_tuner_ext.observers.energy import PowerObserver
from kernel_tuner_ext.observers.nvml import EnergyObserver
from kernel_tuner_ext.observers.rapl import RaplObserver


@dataclass(frozen=True)
class OwnSensor:
    """Stands among a pool's observers for amdsmi on an AMD GPU, RAPL on a CPU, and otherwise NVML."""

    hardware: Hardware
    optional: bool = True

    def choose(self, backend: Backend) -> PowerObserver:
        kind: type[PowerObserver] = EnergyObserver
        if self.hardware.is_amd(backend.pci_address):
            kind = AmdEnergyObserver
        elif not self.hardware.nvml and backend.device_info().is_cpu:
            kind = RaplObserver
        return kind(optional=self.optional, hardware=self.hardware)
