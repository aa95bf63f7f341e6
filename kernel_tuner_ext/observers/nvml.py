"""An NVIDIA GPU's energy through NVML."""

from typing import Any

from kernel_tuner_ext import compat
from kernel_tuner_ext.backends import SustainedLoad
from kernel_tuner_ext.devices import Hardware
from kernel_tuner_ext.observers.cross_check import CounterCheck
from kernel_tuner_ext.observers.energy import PowerObserver
from kernel_tuner_ext.observers.power_sources import SampleBuffer, nvml_sources

_KEEP_SAMPLES_S = 1.0
"""In a long load the driver's samples are fetched this often, well before its buffer drops them."""

_SILENT_S = 0.7
"""A source without a reading for this long gives way to the next. The slowest gives one every 0.1 s."""


@compat.accepts_nvml_parameters
class EnergyObserver(PowerObserver):
    """Measures the energy of an NVIDIA GPU through NVML.

    Rows get `nvml_energy` and `nvml_energy_uncertainty` in J per launch, `nvml_power` in W, `sustained_time` in ms,
    `temperature` in °C, and `throttle_reasons`.

    Args:
        source: "samples", "counter", "instant_power" or "average_power". By default the first that the GPU has.
        optional: Whether a device without a sensor is no error. Its rows then have no energy.
        hardware: A stand-in for NVML.

    Example:
        >>> results, env = tune_kernel(..., observers=[EnergyObserver()], objective="nvml_energy")  # doctest: +SKIP
    """

    prefix = "nvml"

    def __init__(self, *, source: str | None = None, optional: bool = False, hardware: Hardware | None = None) -> None:
        super().__init__(optional=optional, hardware=hardware)
        self.source = source

    def open_sensor(self, dev: compat.StockBackend) -> dict[str, Any]:
        self._gpu = self.open_gpu(dev)
        self.power_source, *self._spare_sources = nvml_sources(self._gpu, self.source)
        self._check = CounterCheck(self._gpu) if isinstance(self.power_source, SampleBuffer) else None
        return {"source": self.power_source.name} | ({"emulated": "NVML"} if self._gpu.is_stand_in else {})

    def temperature_c(self) -> float | None:
        return self._gpu.temperature_c()

    def counter_j(self) -> float | None:
        return self._gpu.energy_j()

    def begin(self, load: SustainedLoad) -> None:
        super().begin(load)
        self._window.power_limit_w = self._gpu.enforced_power_limit_w()
        self._throttling: dict[str, float] = {}
        self._checked_s: float | None = None
        self._source_began_s = load.now_s()

    def _is_silent(self, now_s: float) -> bool:
        """Whether the source, which answered when it was opened, has since stopped giving readings."""
        latest_s = next((each.moment_s for each in reversed(self._window.readings) if each.watts > 0), 0.0)
        return now_s - max(latest_s, self._source_began_s) > _SILENT_S

    def poll(self, load: SustainedLoad) -> bool:
        now_s = load.now_s()
        if reasons := self._gpu.throttle_reasons():
            self._window.note_throttling(now_s, by_power_cap=set(reasons) == {"power_cap"})
            self._throttling |= dict.fromkeys(reasons, now_s)
        # Reading the counter can hold up launches, so it is read while the sensor settles, once the queue is full.
        if self._check and self._checked_s is None and now_s > self.power_source.settle_s / 4:
            self._check.note()
            self._checked_s = now_s
        elif self._check and self._checked_s and now_s - self._checked_s > _KEEP_SAMPLES_S:
            self._check.keep_samples()
            self._checked_s = now_s
        has_enough = super().poll(load)
        if self._spare_sources and self._is_silent(now_s):
            self.power_source, self._check = self._spare_sources.pop(0), None
            self.begin(load)
            return False
        return has_enough

    def finish(self, load: SustainedLoad) -> dict[str, Any]:
        row, start_s = super().finish(load), self._window.start_s(self._end_s(load))
        row["throttle_reasons"] = sorted(reason for reason, last_s in self._throttling.items() if last_s > start_s)
        if self._check is None or "nvml_energy" not in row:
            return row
        if load.ends_s[-1] > self.power_source.shortest_s * 4:
            self._check.note()
        if (excess := self._check.disagreement()) is not None:
            row["counter_disagreement"] = excess
            if (
                0
                < (1 + excess) * row["nvml_power"]
                <= self._most_of_limit * (self._window.power_limit_w or float("inf"))
            ):
                row["nvml_energy_uncertainty"] = max(row["nvml_energy_uncertainty"], abs(excess) * row["nvml_energy"])
        return row
