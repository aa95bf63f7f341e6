"""The Pareto front of a table from `read_cache`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from kernel_tuner_ext import compat
from kernel_tuner_ext.analysis.quantities import energy_of, key_for, time_of, values_of
from kernel_tuner_ext.analysis.selection import selection_of
from kernel_tuner_ext.caches.table import Results, table_of
from kernel_tuner_ext.core.dominance import front_indices, hypervolume
from kernel_tuner_ext.core.objectives import Objective, resolve_objectives
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.files import strict_json


def objectives_of(table: pd.DataFrame, names: Sequence[str] | None = None) -> list[Objective]:
    """Resolve the names of objectives. The default is time, and energy or else efficiency if the table has it.

    A cache without any time falls back on the objective that it was tuned for. Where only power was measured, the
    name `energy` stands for power times time.
    """
    attrs = table.attrs
    numeric = {key for key, dtype in table.dtypes.items() if dtype.kind in "iuf"} - set(attrs["tune_params_keys"])
    energy = key_for(table, "energy")
    if not names:
        tuned_for = [key for key in attrs["objective"] if key in numeric] if "time" not in numeric else []
        names = tuned_for or ["time", *filter(None, [energy or key_for(table, "efficiency")])]
    names = [names] if isinstance(names, str) else names
    means_energy = {"energy", "min:energy", "max:energy"}.intersection(names)
    if means_energy and not energy and (derived := energy_of(table)) is not None:
        numeric = numeric - {"energy"} | {energy := str(derived.name)}
    if energy and "energy" not in numeric:
        names = [name.replace("energy", energy) if name in means_energy else name for name in names]
    return resolve_objectives(names, {"time", *numeric}, attrs["objective_higher_is_better"])


def costs(table: pd.DataFrame, objectives: Sequence[Objective]) -> np.ndarray:
    """Return the objectives as costs to minimise, with NaN for rows that failed or have no valid time."""
    values = np.column_stack([values_of(table, objective.key).to_numpy(float) for objective in objectives])
    invalid = table[compat.ERROR_KEY].notna() | (time_of(table).isna() & ("time" in table.attrs["measurements"]))
    values[invalid.to_numpy()] = np.nan
    return values * [-1 if objective.maximise else 1 for objective in objectives]


def pareto_front(table: Results, objectives: Sequence[str] | None = None) -> pd.DataFrame:
    """Find the rows that no other row dominates. Of rows that are equal in every objective, the first is kept.

    Args:
        table: A table from `read_cache`, or what `tune_kernel` returns.
        objectives: Keys of the table, such as `["time", "max:GB/s"]`. By default, time and energy if it was measured.

    Returns:
        Those rows of the table, from the best to the worst in the first objective.

    Example:
        >>> from kernel_tuner_ext.caches import read_cache
        >>> front = pareto_front(read_cache("caches/conv2d_h100.json.gz"), ["time", "energy"])
        >>> front["time"].is_monotonic_increasing, front["nvml_energy"].is_monotonic_decreasing
        (True, True)
    """
    table = table_of(table)
    chosen = objectives_of(table, objectives)
    front = table.iloc[front_indices(costs(table, chosen))]
    return front.assign(**{each.key: values_of(front, each.key) for each in chosen if each.key not in table})


def require_front(table: pd.DataFrame, objectives: Sequence[str] | None = None) -> None:
    """Raise, with the cause, if no row has a value for every objective."""
    chosen = objectives_of(table, objectives)
    if np.isfinite(costs(table, chosen)).all(axis=1).any():
        return
    failed, keys = table[compat.ERROR_KEY].count(), [objective.key for objective in chosen]
    if failed == len(table):
        cause = f"all {failed} of its rows failed. `kte cache info` tells why" if failed else "it has no rows"
    elif "time" in keys and "time" not in table.attrs["measurements"]:
        cause = (
            "it has no measured time. Call that column `time (ms)`, with its own unit, or give another --objective. "
            f"It has: {', '.join(key for key in table if key != compat.ERROR_KEY)[:200]}"
        )
    else:
        cause = f"no row that ran has a current value above zero for {' and for '.join(keys)}"
    raise InputError(f"The cache has no front, because {cause}.")


def numbers_of(table: pd.DataFrame, rows: pd.DataFrame) -> list[int]:
    """Return the rows' positions in the cache, counted from 0. They are the only numbers that rows are shown with."""
    selection = selection_of(table)
    return (selection.keys if selection else table.index).get_indexer(rows.index).tolist()


def front_hypervolume(
    front: pd.DataFrame, objectives: Sequence[Objective], reference: Sequence[float] | None = None
) -> tuple[float, list[float]]:
    """Return the hypervolume of a non-empty front and its reference point, both in the cache's units.

    The default reference lies a tenth of the front's extent beyond its worst values.
    """
    cost, signs = costs(front, objectives), np.array([-1 if objective.maximise else 1 for objective in objectives])
    if reference is None:
        worst, extent = cost.max(axis=0), np.ptp(cost, axis=0)
        reference = ((worst + 0.1 * np.where(extent > 0, extent, np.abs(worst))) * signs).tolist()
    if len(reference) != len(objectives):
        keys = ", ".join(objective.key for objective in objectives)
        raise InputError(f"The reference point has {len(reference)} values. Give one for each of: {keys}.")
    return hypervolume(cost, signs * reference), list(reference)


def records_of(rows: pd.DataFrame) -> list[dict[str, Any]]:
    """Convert rows to strict JSON, under the cache's own keys and without absent values."""
    bare = pd.DataFrame(rows)  # without attrs, which pandas would copy for each column
    plain = strict_json(bare.to_dict("records"))
    for name, declared in rows.attrs["tune_params"].items():
        stored = {value: value for value in declared if type(value) is int}  # a column of 1 and 0.5 holds 1.0
        for row in plain:
            if type(row.get(name)) is float:
                row[name] = stored.get(row[name], row[name])
    names = rows.attrs["tune_params_keys"]
    return [{key: value for key, value in row.items() if value is not None or key in names} for row in plain]
