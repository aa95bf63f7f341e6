"""The interface through which a device's clocks and power limit are set, and the read-only guard."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from kernel_tuner_ext.core.read_only import is_read_only
from kernel_tuner_ext.devices.journal import Journal
from kernel_tuner_ext.errors import DeviceError, InputError

Sweep = Mapping[str, Sequence[float]]
"""The values of each swept setting, by its name in `DEVICE_SETTINGS`."""

ALL_CLOCKS = [0]  # a sweep with these values asks for every clock that the device supports


class Controls(ABC):
    """The settings of one device."""

    name: str
    identity: str  # names the device's journal, so it is the same in every process
    is_stand_in: bool

    @abstractmethod
    def resolve(self, sweep: Sweep) -> dict[str, list[float]]:
        """Return each setting's values to sweep, or raise an error that lists the supported ones. Write nothing."""

    @abstractmethod
    def set(self, parameter: str, value: float, journal: Journal) -> None:
        """Change a setting, inside `journal.record_undo`."""

    @abstractmethod
    def undo(self, setting: str, original: Any) -> None: ...

    def require_writable(self) -> None:
        """Raise if this is a real device and `KTE_READ_ONLY` is set. Every write calls this first."""
        if is_read_only() and not self.is_stand_in:
            raise DeviceError(
                f"KTE_READ_ONLY is set, so the clocks and the power limit of {self.name} are not changed. "
                "Tune without a sweep, or sweep on a machine that is yours to set."
            )

    def _choose_clocks(self, what: str, values: Sequence[float], supported: Sequence[int], unit: str) -> list[float]:
        if not supported:
            raise DeviceError(f"{self.name} has no {what}s to choose from. Tune without that sweep.")
        if list(values) == ALL_CLOCKS:
            return sorted(supported)
        for value in values:
            if value not in supported:
                nearest = sorted(sorted(supported, key=lambda clock: abs(clock - value))[:2])
                raise InputError(
                    f"{self.name} has no {what} of {value} {unit}. The nearest are {' and '.join(map(str, nearest))}, "
                    f"in a range from {min(supported)} to {max(supported)}; 0 sweeps them all."
                )
        return [int(value) for value in values]
