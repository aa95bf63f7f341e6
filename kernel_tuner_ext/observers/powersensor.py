"""Energy per launch from a PowerSensor3."""

import contextlib
import math
import weakref
from collections.abc import Sequence
from typing import Any

from kernel_tuner_ext import compat
from kernel_tuner_ext.backends import SustainedLoad
from kernel_tuner_ext.devices import Hardware, NvmlGpu
from kernel_tuner_ext.devices.powersensor.sensor import PowerSensor, Reader
from kernel_tuner_ext.errors import DeviceError
from kernel_tuner_ext.observers.energy import PowerObserver
from kernel_tuner_ext.observers.power_sources import Period, PowerSource
from kernel_tuner_ext.observers.window import Reading

_SPAN_S = 0.02
"""Frames are averaged over spans as long as NVML's samples, so that the same rules decide when a load has settled."""


class _Stream(PowerSource):
    """The mean of all frames in each span. The sensor has no lag, but the GPU needs time to adapt to a load."""

    name, settle_s, shortest_s = "powersensor", 0.06, 0.15

    def __init__(self, sensor: PowerSensor) -> None:
        self._sensor = sensor

    def begin(self, load: Period) -> None:
        self._last, self._read_s = self._sensor.read(), load.now_s()

    def read(self, load: Period) -> list[Reading]:
        if load.now_s() - self._read_s < _SPAN_S:
            return []
        last, self._last, self._read_s = self._last, self._sensor.read(), load.now_s()
        span_s = self._last.seconds - last.seconds
        if span_s <= 0:
            return []
        watts = (self._last.joules - last.joules) / span_s
        if watts <= 0 and self._read_s - span_s > self.settle_s:
            raise DeviceError(
                f"The PowerSensor3 at {self._sensor.path} reads {watts:.1f} W while the kernel runs. "
                f"Check that the pairs {self._sensor.pairs} feed the GPU, and their polarity."
            )
        return [Reading(self._read_s, watts, span_s)]


class PowerSensorObserver(PowerObserver):
    """Measures the energy that passes a PowerSensor3.

    Rows get `ps_energy` and `ps_energy_uncertainty` in J per launch, and `ps_power` in W.

    Args:
        port: The serial port. It is locked from the start of tuning until `close`.
        pairs: The sensor pairs to add up, by number or name. By default all that are in use.
        reader: "official" or "serial". By default the official `powersensor` module, if it is installed.
        hardware: A stand-in for NVML, which tells whether a load is throttled.

    Example:
        >>> with PowerSensorObserver("/dev/ttyACM0", pairs=[0, 1]) as sensor:  # doctest: +SKIP
        ...     results, env = kernel_tuner.tune_kernel(..., observers=[sensor])
    """

    prefix = "ps"
    _most_of_limit = math.inf  # its pairs may feed more than the GPU
    _release: weakref.finalize | None = None
    _gpu: NvmlGpu | None = None  # where there is one, it tells when a load is throttled and needs longer

    def __init__(
        self,
        port: str = "/dev/ttyACM0",
        *,
        pairs: Sequence[int | str] | None = None,
        reader: Reader | None = None,
        hardware: Hardware | None = None,
    ) -> None:
        super().__init__(hardware=hardware)
        self.port, self.pairs, self.reader = port, pairs, reader

    @classmethod
    def from_option(cls, argument: str, hardware: Hardware, *, optional: bool) -> "PowerSensorObserver":
        return cls(*filter(None, [argument]), hardware=hardware)

    def register_device(self, dev: compat.StockBackend) -> None:
        self.close()
        self._sensor = PowerSensor(self.port, self.pairs, self.reader)
        self._release = weakref.finalize(self, self._sensor.close)
        super().register_device(dev)

    def open_sensor(self, dev: compat.StockBackend) -> dict[str, Any]:
        self.power_source, self._gpu = _Stream(self._sensor), None
        with contextlib.suppress(DeviceError):
            self._gpu = self.open_gpu(dev)
        if self._gpu:
            self._gpu.require_whole()
        pairs = {"pairs": [f"{pair}: {name}" for pair, name in self._sensor.pairs.items()]}
        return pairs | ({"emulated": "PowerSensor3"} if self._sensor.is_emulated else {})

    def temperature_c(self) -> float | None:
        return self._gpu.temperature_c() if self._gpu else None

    def begin(self, load: SustainedLoad) -> None:
        super().begin(load)
        self._window.power_limit_w = self._gpu.enforced_power_limit_w() if self._gpu else None

    def poll(self, load: SustainedLoad) -> bool:
        if self._gpu and (reasons := self._gpu.throttle_reasons()):
            self._window.note_throttling(load.now_s(), by_power_cap=set(reasons) == {"power_cap"})
        return super().poll(load)

    def finish(self, load: SustainedLoad) -> dict[str, Any]:
        row = super().finish(load)
        if "energy_absent" in row:
            raise DeviceError(f"The PowerSensor3 at {self.port} failed: {row['energy_absent']}. Check its cable.")
        return row | ({"ps_emulated": True} if self._sensor.is_emulated else {})

    def close(self) -> None:
        if self._release is not None:
            self._release()
