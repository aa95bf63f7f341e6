"""Energy per launch: the power under a sustained load, times the time per launch in that same window."""

from abc import abstractmethod
from typing import Any

from kernel_tuner_ext import compat
from kernel_tuner_ext.backends import SustainedLoad
from kernel_tuner_ext.devices import Hardware
from kernel_tuner_ext.errors import DeviceError, InputError
from kernel_tuner_ext.observers.power_sources import PowerSource
from kernel_tuner_ext.observers.sustained import SustainedObserver
from kernel_tuner_ext.observers.window import THROTTLED_WINDOW_S, Window

_IMPLAUSIBLE = 1.5
"""No GPU sustains this multiple of its power limit, so a sensor that says so is wrong."""

_DRAIN_S = 0.015
"""What is still queued when a load of short launches is stopped finishes within this time."""


class PowerObserver(SustainedObserver):
    """The base of energy observers. It turns the readings of a `PowerSource` into a row's keys.

    A subclass sets `prefix` and writes `open_sensor`. Rows then get `<prefix>_energy` and its `_uncertainty` in J per
    launch, `<prefix>_power` in W, and `sustained_time` and `energy_window` in ms.

    Args:
        optional: Whether a device without the sensor is no error. Its rows then have no energy.
        hardware: Stand-ins for the sensors.

    Example:
        >>> from kernel_tuner_ext.observers.power_sources import PolledPower
        >>> class WallMeter(PowerObserver):
        ...     prefix = "wall"
        ...
        ...     def open_sensor(self, dev):
        ...         self.power_source = PolledPower("meter", lambda: 230.0, settle_s=0.2, shortest_s=0.5)
        ...         return {"source": "meter"}
    """

    prefix: str
    max_window_s = THROTTLED_WINDOW_S
    power_source: PowerSource
    _most_of_limit = _IMPLAUSIBLE

    def __init__(self, *, optional: bool = False, hardware: Hardware | None = None) -> None:
        self.optional, self.hardware = optional, hardware or Hardware()
        self._last_w: float | None = None

    @abstractmethod
    def open_sensor(self, dev: compat.StockBackend) -> dict[str, Any]:
        """Find the sensor and set `power_source`, or raise `DeviceError`. The result describes it in the cache."""

    @classmethod
    def from_option(cls, argument: str, hardware: Hardware, *, optional: bool) -> "PowerObserver":
        """The observer for `--observer NAME`, or for `NAME:ARGUMENT`."""
        if argument:
            raise InputError(f"That observer takes no argument. Leave out :{argument}.")
        return cls(optional=optional, hardware=hardware)

    def temperature_c(self) -> float | None:
        return None

    def counter_j(self) -> float | None:
        """The sensor's running total of energy, if it keeps one."""
        return None

    def register_device(self, dev: compat.StockBackend) -> None:
        super().register_device(dev)
        try:
            self._description = self.open_sensor(dev)
        except DeviceError as error:
            message = f"{compat.name_of(dev) or 'This device'} has no energy sensor: {str(error).rstrip('.')}."
            if not self.optional:
                raise DeviceError(f"{message} Tune for time alone.") from None
            self.unavailable, self.units = message, {}
            return
        self.unavailable = None
        energy, power = f"{self.prefix}_energy", f"{self.prefix}_power"
        self.units = {
            energy: "J",
            f"{energy}_uncertainty": "J",
            power: "W",
            "sustained_time": "ms",
            "energy_window": "ms",
        }

    def begin(self, load: SustainedLoad) -> None:
        self._window = Window(self.power_source.settle_s, self.power_source.shortest_s, previous_w=self._last_w)
        self.power_source.begin(load)

    def poll(self, load: SustainedLoad) -> bool:
        self._window.add(self.power_source.read(load))
        now_s = self._polled_s = load.now_s()
        if not load.ends_s or not self._window.is_enough(now_s):
            return False
        start_s = self._window.start_s(now_s)  # power may vary within a long launch, so a whole one is averaged
        return start_s + load.ends_s[0] <= now_s and load.launch_ms(start_s) is not None

    def _end_s(self, load: SustainedLoad) -> float:
        """Nobody polls while the last long launch drains, so that part of the load is left out.

        The device's clock starts late, but the load has lasted at least until the last poll.
        """
        return min(max(load.ends_s[-1], self._polled_s), self._polled_s + _DRAIN_S)

    def finish(self, load: SustainedLoad) -> dict[str, Any]:
        self._window.add(self.power_source.read(load))
        end_s = self._end_s(load)
        estimate = self._window.estimate(end_s)
        row: dict[str, Any] = {"energy_window": 1000 * end_s, "energy_source": self.power_source.name}
        if (temperature := self.temperature_c()) is not None:
            row["temperature"] = temperature
        if "emulated" in self._description:
            row["energy_source"] = f"emulated {self.power_source.name}"
        launch_ms = estimate and load.launch_ms(estimate.start_s)
        limit_w = self._window.power_limit_w
        if not estimate or not launch_ms:
            return row | {"energy_absent": f"the sensor gave no reading in {end_s:.1f} s"}
        if limit_w and estimate.watts > self._most_of_limit * limit_w:
            return row | {"energy_absent": f"the sensor read {estimate.watts:.0f} W under a limit of {limit_w:.0f} W"}
        joules, self._last_w = estimate.watts * launch_ms / 1000, estimate.watts
        return row | {
            f"{self.prefix}_energy": joules,
            f"{self.prefix}_energy_uncertainty": joules * estimate.relative_error,
            f"{self.prefix}_power": estimate.watts,
            "sustained_time": launch_ms,
        }
