"""The clocks at which a kernel really ran."""

import statistics
from collections.abc import Callable, Mapping
from typing import Any

from kernel_tuner_ext import compat
from kernel_tuner_ext.backends import SustainedLoad, wrap
from kernel_tuner_ext.core.rows import CORE_CLOCK, MEMORY_CLOCK, TEGRA_CLOCK
from kernel_tuner_ext.devices import Hardware, Tegra
from kernel_tuner_ext.errors import DeviceError
from kernel_tuner_ext.observers.sustained import SustainedObserver

_HELD_WITHIN_MHZ = 15
"""One step between the clocks that recent NVIDIA GPUs support."""

_ASKED = {CORE_CLOCK: ("core_freq", 1.0), MEMORY_CLOCK: ("mem_freq", 1.0), TEGRA_CLOCK: ("core_freq", 1e-6)}
"""For each setting, the key of the clock that it sets, and the factor from its unit to MHz."""


@compat.accepts_nvml_parameters
class ClockObserver(SustainedObserver):
    """Reads the clocks at which a kernel really ran.

    Rows get `core_freq` and `mem_freq`, the means over the second half of the load in MHz. `clock_held` is false if
    any reading in that half was more than 15 MHz from the clock that was asked for or, without a sweep, from their
    median.

    Args:
        tegra: Whether to read a Jetson's clock instead of the GPU driver's.
        optional: Whether a device that shows no clocks is no error.
        hardware: Stand-ins for the sensors and, in stock Kernel Tuner, for the device settings.

    Example:
        >>> with ClockObserver() as clocks:  # doctest: +SKIP
        ...     kernel_tuner.tune_kernel(..., tune_params={"nvml_gr_clock": [1485, 1515]}, observers=[clocks])
    """

    max_window_s = 0.04  # some twenty polls

    def __init__(self, *, tegra: bool = False, optional: bool = False, hardware: Hardware | None = None) -> None:
        self.tegra, self.optional, self.hardware = tegra, optional, hardware or Hardware()
        self._readers: Mapping[str, Callable[[], float | None]] = {}

    def register_device(self, dev: compat.StockBackend) -> None:
        super().register_device(dev)
        try:
            self._readers = {key: read for key, read in self._open(dev).items() if read() is not None}
            if not self._readers:
                raise DeviceError("its driver does not report them")
        except DeviceError as error:
            message = f"The clocks of {compat.name_of(dev) or 'this device'} cannot be read: {str(error).rstrip('.')}."
            if not self.optional:
                raise DeviceError(message) from None
            self.unavailable = message
        self.units = dict.fromkeys(self._readers, "MHz")

    def _open(self, dev: compat.StockBackend) -> Mapping[str, Callable[[], float | None]]:
        if self.tegra:
            tegra = Tegra(self.hardware.sysfs)
            self._description = {"emulated": "Tegra"} if tegra.is_stand_in else {}
            return {"core_freq": lambda: tegra.core_clock_hz() / 1e6}
        if self.hardware.is_amd(address := wrap(dev).pci_address):
            amd = self.hardware.amd_gpu(address)
            self._description = {"emulated": "amdsmi"} if amd.is_stand_in else {}
            return {"core_freq": lambda: amd.clock_info("GFX")["clk"], "mem_freq": lambda: amd.clock_info("MEM")["clk"]}
        gpu = self.open_gpu(dev)
        self._description = {"emulated": "NVML"} if gpu.is_stand_in else {}
        return {"core_freq": gpu.core_clock_mhz, "mem_freq": gpu.memory_clock_mhz}

    def begin(self, load: SustainedLoad) -> None:
        self._polls: list[dict[str, Any]] = []

    def poll(self, load: SustainedLoad) -> bool:
        self._polls.append({key: read() for key, read in self._readers.items()})
        return load.now_s() >= self.max_window_s

    def finish(self, load: SustainedLoad) -> dict[str, Any]:
        late = self._polls[len(self._polls) // 2 :]
        seen = {key: clocks for key in self._readers if (clocks := [poll[key] for poll in late if poll[key]])}
        expected = {key: statistics.median(clocks) for key, clocks in seen.items()}
        expected |= {key: self.params[name] * scale for name, (key, scale) in _ASKED.items() if name in self.params}
        held = all(abs(clock - expected[key]) <= _HELD_WITHIN_MHZ for key, clocks in seen.items() for clock in clocks)
        return {key: statistics.fmean(clocks) for key, clocks in seen.items()} | ({"clock_held": held} if seen else {})
