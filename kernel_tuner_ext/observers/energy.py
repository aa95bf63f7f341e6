"""Energy per launch: the power under a sustained load, times the time per launch in that same window."""

from abc import abstractmethod
from functools import partial
from typing import Any

from kernel_tuner_ext import backends, compat
from kernel_tuner_ext.backends import Load
from kernel_tuner_ext.devices import Hardware, Tegra
from kernel_tuner_ext.errors import DeviceError
from kernel_tuner_ext.observers.cross_check import CounterCheck
from kernel_tuner_ext.observers.power_sources import PolledPower, PowerSource, SampleBuffer, nvml_source
from kernel_tuner_ext.observers.sustained import SustainedObserver
from kernel_tuner_ext.observers.window import THROTTLED_WINDOW_S, Window

_IMPLAUSIBLE = 1.5
"""No GPU sustains this multiple of its power limit, so a sensor that says so is wrong."""

_KEEP_SAMPLES_S, _DRAIN_S = 1.0, 0.015


class _PowerObserver(SustainedObserver):
    """Turns any source of power readings into a row's keys."""

    prefix: str
    max_window_s = THROTTLED_WINDOW_S
    _source: PowerSource

    def __init__(self, *, optional: bool = False, hardware: Hardware | None = None) -> None:
        self.optional, self.hardware = optional, hardware or Hardware()
        self._description: dict[str, Any] = {}
        self._last_w: float | None = None

    @abstractmethod
    def _open(self, dev: Any) -> dict[str, Any]:
        """Find the sensor, set `_source`, and describe it."""

    @abstractmethod
    def _temperature_c(self) -> float | None: ...

    def register_device(self, dev: Any) -> None:
        super().register_device(dev)
        try:
            self._description = self._open(dev)
        except DeviceError as error:
            message = f"{getattr(dev, 'name', '') or 'This device'} has no energy sensor: {str(error).rstrip('.')}."
            if not self.optional:
                raise DeviceError(f"{message} Tune for time alone.") from None
            self._description, self.units = {"unavailable": message}, {}
            return
        energy, power = f"{self.prefix}_energy", f"{self.prefix}_power"
        self.units = {
            energy: "J",
            f"{energy}_uncertainty": "J",
            power: "W",
            "sustained_time": "ms",
            "energy_window": "ms",
        }

    def describe(self) -> dict[str, Any]:
        return self._description

    def begin(self, load: Load) -> None:
        self._window = Window(self._source.settle_s, self._source.shortest_s, previous_w=self._last_w)
        self._source.begin(load)

    def poll(self, load: Load) -> bool:
        self._window.add(self._source.read(load))
        now_s = self._polled_s = load.now_s()
        if not load.ends_s or not self._window.is_enough(now_s):
            return False
        start_s = self._window.start_s(now_s)  # power may vary within a long launch, so a whole one is averaged
        return start_s + load.ends_s[0] <= now_s and load.launch_ms(start_s) is not None

    def _end_s(self, load: Load) -> float:
        """Nobody polls while the last long launch drains, so that part of the load is left out.

        The device's clock starts late, but the load has lasted at least until the last poll.
        """
        return min(max(load.ends_s[-1], self._polled_s), self._polled_s + _DRAIN_S)

    def finish(self, load: Load) -> dict[str, Any]:
        self._window.add(self._source.read(load))
        end_s = self._end_s(load)
        estimate = self._window.estimate(end_s)
        row: dict[str, Any] = {"energy_window": 1000 * end_s, "energy_source": self._source.name}
        if (temperature := self._temperature_c()) is not None:
            row["temperature"] = temperature
        if "emulated" in self._description:
            row["energy_source"] = f"emulated {self._source.name}"
        launch_ms = estimate and load.launch_ms(estimate.start_s)
        limit_w = self._window.power_limit_w
        if not estimate or not launch_ms:
            return row | {"energy_absent": f"the sensor gave no reading in {end_s:.1f} s"}
        if limit_w and estimate.watts > _IMPLAUSIBLE * limit_w:
            return row | {"energy_absent": f"the sensor read {estimate.watts:.0f} W under a limit of {limit_w:.0f} W"}
        joules, self._last_w = estimate.watts * launch_ms / 1000, estimate.watts
        return row | {
            f"{self.prefix}_energy": joules,
            f"{self.prefix}_energy_uncertainty": joules * estimate.relative_error,
            f"{self.prefix}_power": estimate.watts,
            "sustained_time": launch_ms,
        }


@compat.accepts_nvml_parameters
class EnergyObserver(_PowerObserver):
    """The energy of an NVIDIA GPU, from NVML.

    `source` is "samples", "counter", "instant_power" or "average_power"; by default the first that the GPU has.
    With `optional`, a device without a sensor is no error, and the rows have no energy.
    """

    prefix = "nvml"

    def __init__(self, *, source: str | None = None, optional: bool = False, hardware: Hardware | None = None) -> None:
        super().__init__(optional=optional, hardware=hardware)
        self.source = source

    def _open(self, dev: Any) -> dict[str, Any]:
        backend = backends.extend(dev)
        self._gpu = self.hardware.gpu(backend.uuid, backend.pci_address)
        self._source = nvml_source(self._gpu, self.source)
        self._check = CounterCheck(self._gpu) if isinstance(self._source, SampleBuffer) else None
        return {"source": self._source.name} | ({"emulated": "NVML"} if self._gpu.is_stand_in else {})

    def _temperature_c(self) -> float | None:
        return self._gpu.temperature_c()

    def begin(self, load: Load) -> None:
        super().begin(load)
        self._window.power_limit_w = self._gpu.enforced_power_limit_w()
        self._throttling: dict[str, float] = {}
        self._checked_s: float | None = None

    def poll(self, load: Load) -> bool:
        now_s = load.now_s()
        if reasons := self._gpu.throttle_reasons():
            self._window.note_throttling(now_s, by_power_cap=set(reasons) == {"power_cap"})
            self._throttling |= dict.fromkeys(reasons, now_s)
        # Reading the counter can hold up launches, so it is read while the sensor settles, once the queue is full.
        if self._check and self._checked_s is None and now_s > self._source.settle_s / 4:
            self._check.note()
            self._checked_s = now_s
        elif self._check and self._checked_s and now_s - self._checked_s > _KEEP_SAMPLES_S:
            self._check.keep_samples()
            self._checked_s = now_s
        return super().poll(load)

    def finish(self, load: Load) -> dict[str, Any]:
        row, start_s = super().finish(load), self._window.start_s(self._end_s(load))
        row["throttle_reasons"] = sorted(reason for reason, last_s in self._throttling.items() if last_s > start_s)
        if self._check is None or "nvml_energy" not in row:
            return row
        if load.ends_s[-1] > self._source.shortest_s * 4:
            self._check.note()
        if (excess := self._check.disagreement()) is not None:
            row["counter_disagreement"] = excess
            if 0 < (1 + excess) * row["nvml_power"] <= _IMPLAUSIBLE * (self._window.power_limit_w or float("inf")):
                row["nvml_energy_uncertainty"] = max(row["nvml_energy_uncertainty"], abs(excess) * row["nvml_energy"])
        return row


class TegraEnergyObserver(_PowerObserver):
    """The energy on the rail that feeds a Jetson's GPU."""

    prefix = "tegra"

    def _open(self, dev: Any) -> dict[str, Any]:
        self._tegra = Tegra(self.hardware.sysfs)
        rail, folder, channel = self._tegra.find_rail()
        self._source = PolledPower("rail", partial(self._tegra.rail_power_w, folder, channel), 0.4, 1.0)
        return {"source": "rail", "rail": rail} | ({"emulated": "Tegra"} if self._tegra.is_stand_in else {})

    def _temperature_c(self) -> float | None:
        return self._tegra.temperature_c()
