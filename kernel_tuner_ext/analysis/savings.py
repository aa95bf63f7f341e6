"""How much of an energy saving comes from the kernel's parameters, and how much from the device's settings."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from kernel_tuner_ext.analysis.pareto import numbers_of, objectives_of
from kernel_tuner_ext.analysis.picks import Pick, describe_picks
from kernel_tuner_ext.analysis.quantities import quantities_of, sortable, varying_parameters
from kernel_tuner_ext.caches.table import Results, table_of
from kernel_tuner_ext.core.rows import DEVICE_SETTINGS
from kernel_tuner_ext.errors import InputError


def split_saving(table: Results, objectives: Sequence[str] | None = None, start: int | None = None) -> dict[str, Pick]:
    """Find the least energy that tuning alone reaches, that clocks alone reach, and that both do.

    Args:
        table: A table from `read_cache`, or what `tune_kernel` returns. It needs a sweep of clocks or power limits.
        objectives: As for `pareto_front`. They choose the sensor if several measured energy.
        start: The number of the row that the saving is counted from. By default, the fastest row at the highest
            settings, which is what tuning for time alone would ship.

    Returns:
        The picks "start", "tuning", "clocks" and "both", with their changes from the start. Each rule says among how
        many rows it chose. "clocks" is left out if the start's kernel was measured at no other setting, and "tuning"
        if no other kernel was measured at its settings.

    Example:
        >>> rows = [{"nvml_gr_clock": f, "tile": t, "time": t / f, "energy": f / t} for f in (1, 2) for t in (1, 4)]
        >>> {name: pick.energy_change for name, pick in split_saving(rows).items()}
        {'start': 0.0, 'tuning': -0.75, 'clocks': -0.5, 'both': -0.875}
    """
    table = table_of(table)
    measured = quantities_of(table, [objective.key for objective in objectives_of(table, objectives)])
    if not {"time", "energy"} <= measured.keys():
        raise InputError("A saving needs rows with a time and an energy, and the cache has none.")
    time, energy = (measured[kind].to_numpy(float) for kind in ("time", "energy"))
    usable = np.isfinite(time * energy)
    varying = varying_parameters(table[usable])
    if not (settings := [name for name in DEVICE_SETTINGS if name in varying]):
        raise InputError(f"A saving is split only if the cache has a sweep of one of {', '.join(DEVICE_SETTINGS)}.")
    if start is None:
        highest_first = [-table[name].to_numpy(float) for name in reversed(settings)]
        first = int(np.lexsort((time, *highest_first, ~usable))[0])
    elif start not in (numbers := numbers_of(table, table)) or not usable[first := numbers.index(start)]:
        raise InputError(f"Row {start} is not among the rows with a time and an energy. Choose a number under #.")
    found = {"start": ("Start", first)}
    for name, rule, fixed in (
        ("tuning", "Tuning alone", settings),
        ("clocks", "Clocks alone", [name for name in varying if name not in settings]),
        ("both", "Both", []),
    ):
        if len(among := np.flatnonzero(usable & _alike(table, fixed, first))) > 1:
            least = among[np.lexsort((time[among], energy[among]))[0]]
            found[name] = (f"{rule}, of {len(among)} rows", int(least))
    return describe_picks(table, measured, found, first)


def _alike(table: pd.DataFrame, names: Sequence[str], position: int) -> np.ndarray:
    """Return a mask of the rows that agree with the one at this position in these parameters."""
    codes = [pd.factorize(sortable(table[name]))[0] for name in names]
    return np.all([each == each[position] for each in codes], axis=0)
