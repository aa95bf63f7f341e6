"""The energy of a Jetson's GPU, from its power rail."""

from typing import Any

from kernel_tuner_ext import compat
from kernel_tuner_ext.devices import Tegra
from kernel_tuner_ext.observers.energy import PowerObserver
from kernel_tuner_ext.observers.power_sources import PolledPower


class TegraEnergyObserver(PowerObserver):
    """Measures the energy on the rail that feeds a Jetson's GPU.

    Rows get `tegra_energy` and `tegra_energy_uncertainty` in J per launch, and `tegra_power` in W.

    Args:
        optional: Whether a machine without such a rail is no error. Its rows then have no energy.
        hardware: A stand-in for the Jetson's files.

    Example:
        >>> results, env = tune_kernel(..., observers=[TegraEnergyObserver()])  # doctest: +SKIP
    """

    prefix = "tegra"

    def open_sensor(self, dev: compat.StockBackend) -> dict[str, Any]:
        self._tegra = Tegra(self.hardware.sysfs)
        rail = self._tegra.rail[0]
        self.power_source = PolledPower("rail", self._tegra.rail_power_w, settle_s=0.4, shortest_s=1.0)
        return {"source": "rail", "rail": rail} | ({"emulated": "Tegra"} if self._tegra.is_stand_in else {})

    def temperature_c(self) -> float | None:
        return self._tegra.temperature_c()
