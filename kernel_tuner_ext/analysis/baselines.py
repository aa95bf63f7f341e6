"""What a cache's best rows gain or lose against the libraries that were measured beside them."""

from dataclasses import dataclass

import pandas as pd

from kernel_tuner_ext.analysis.quantities import current, key_for, time_of
from kernel_tuner_ext.core.baseline import device_settings, is_measured, stored_baselines
from kernel_tuner_ext.core.rows import Row, positive


@dataclass(frozen=True)
class Comparison:
    """A library beside the best rows at the same device settings.

    Attributes:
        name: The library with its version, its call, and any device settings.
        measured: Its entry in the header, with the keys of a row.
        time: Its time in ms.
        energy: Its energy in J, if that was measured.
        speedup: Its time over that of the fastest row. Below 1, the library is faster.
        efficiency_gain: Its energy over the least of any row, which is the ratio of their work per joule.
    """

    name: str
    measured: Row
    time: float
    energy: float | None
    speedup: float | None
    efficiency_gain: float | None

    @property
    def verdict(self) -> str:
        """The two figures may be those of different rows."""
        speed = self.speedup and f"the fastest row has {self.speedup:.2f}× its speed"
        work = self.efficiency_gain and f"the most frugal has {self.efficiency_gain:.2f}× its work per joule"
        return ", and ".join(part for part in (speed, work) if part)


def compare_with_baselines(table: pd.DataFrame) -> list[Comparison]:
    """Return a comparison for each baseline in the header of a table from `read_cache`."""
    found, key = [], key_for(table, "energy")
    for entry in filter(is_measured, stored_baselines(table.attrs)):
        settings, alike = device_settings(entry), pd.Series(True, table.index)
        for name, value in settings.items():
            alike &= table.get(name) == value
        energy, least_ms = positive(entry.get(key or "")), positive(float(time_of(table)[alike].min()))
        least_j = positive(float(current(table, table[key])[alike].min())) if key else None
        details = ", ".join([str(entry.get("call")), *(f"{name}={value:g}" for name, value in settings.items())])
        name = " ".join(str(part) for part in (entry["library"], entry.get("version"), f"({details})") if part)
        speedup, gain = least_ms and entry["time"] / least_ms, energy and least_j and energy / least_j
        found.append(Comparison(name, entry, entry["time"], energy, speedup, gain))
    return found


def why_no_baseline(table: pd.DataFrame) -> str | None:
    """Return a sentence if a run tried libraries, and measured none."""
    entries = stored_baselines(table.attrs)
    reasons = "; ".join(f"{entry['library']}: {str(entry.get('absent')).rstrip('.')}" for entry in entries)
    return f"No baseline. {reasons}." if entries and not any(map(is_measured, entries)) else None
