"""Choosing one configuration by a named rule, and what that choice gains and costs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from kernel_tuner_ext.analysis.notes import flags_of, rows_with
from kernel_tuner_ext.analysis.pareto import numbers_of, objectives_of, records_of
from kernel_tuner_ext.analysis.quantities import quantities_of
from kernel_tuner_ext.caches.table import Results, table_of
from kernel_tuner_ext.core.picks import WITHIN_PERCENT, pick_rows
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.files import strict_json


@dataclass(frozen=True)
class Pick:
    """The row that a rule chose. A value that the cache lacks is None.

    Attributes:
        name: The rule's name, such as "least-energy".
        rule: The rule in words.
        key: The row's key in the cache, and its index in the table.
        record: Its number in the cache, counted from 0, as every table shows it and `--record` takes it.
        parameters: Its configuration.
        time_ms, energy_j, power_w: Its time and energy per launch, and its mean power.
        time_change, energy_change: Relative to the fastest row, or to the start of a saving: -0.1 is 10% less.
        flags: Reasons to trust the row less, such as "clock not held".

    Example:
        >>> from kernel_tuner_ext.caches import read_cache
        >>> find_picks(read_cache("caches/conv2d_h100.json.gz"))["fastest"].time_change
        0.0
    """

    name: str
    rule: str
    key: str
    record: int
    parameters: dict[str, Any]
    time_ms: float
    energy_j: float | None
    power_w: float | None
    time_change: float
    energy_change: float | None
    flags: list[str]


def find_picks(
    table: Results,
    objectives: Sequence[str] | None = None,
    *,
    within_percent: float = WITHIN_PERCENT,
    power_cap_w: float | None = None,
) -> dict[str, Pick]:
    """Choose a row by each rule that the table has the values for. Ties go to less time, then to less energy.

    Args:
        table: A table from `read_cache`, or what `tune_kernel` returns.
        objectives: As for `pareto_front`. They choose the sensor if several measured energy.
        within_percent: How much slower than the fastest row the pick "within" may be.
        power_cap_w: Adds the pick "power-cap": the fastest row whose mean power is at most this.

    Returns:
        The picks by name. Without energy or power there is only "fastest".

    Example:
        >>> from kernel_tuner_ext.caches import read_cache
        >>> list(find_picks(read_cache("caches/conv2d_h100.json.gz"), within_percent=2))
        ['fastest', 'least-energy', 'least-edp', 'within']
    """
    table = table_of(table)
    measured = quantities_of(table, [objective.key for objective in objectives_of(table, objectives)])
    if "time" not in measured:
        return {}
    values = pd.DataFrame(measured, columns=["time", "energy", "power"], dtype=float)
    time, joules, watts = values.to_numpy().T
    found = pick_rows(time, joules, watts, within_percent, power_cap_w)
    if power_cap_w is not None and "power-cap" not in found:
        why = f"has no row under {measured['power'].min():.4g} W" if "power" in measured else "has no power"
        dropped = rows_with(table, "dropped").sum()
        rest = f" {dropped} slow rows were only timed; tune with --no-drop to measure them." if dropped else ""
        raise InputError(f"Nothing runs under {power_cap_w:g} W: the cache {why}.{rest}")
    return describe_picks(table, measured, found, found["fastest"][1])


def describe_picks(
    table: pd.DataFrame, measured: Mapping[str, pd.Series], found: Mapping[str, tuple[str, int]], reference: int
) -> dict[str, Pick]:
    """`found` has each pick's rule and position in the table. Changes are from the row at the position `reference`."""
    values = pd.DataFrame(measured, columns=["time", "energy", "power"], dtype=float)
    spread = table.get(f"{measured['energy'].name}_uncertainty") if "energy" in measured else None
    picks, start = {}, values.iloc[reference]
    for name, (rule, position) in found.items():
        chosen, rows = values.iloc[position], table.iloc[[position]]
        (row,), (flags,), change = records_of(rows), flags_of(table, rows), chosen / start - 1
        noise_j = 0 if spread is None else math.hypot(*spread[[start.name, chosen.name]])
        if 0 < abs(chosen["energy"] - start["energy"]) < noise_j:
            flags.append("energy change within its uncertainty")
        parameters = {parameter: row[parameter] for parameter in table.attrs["tune_params_keys"]}
        time_ms, energy_j, power_w, time_change, energy_change = strict_json([*chosen, *change[["time", "energy"]]])
        key, (record,) = str(chosen.name), numbers_of(table, rows)
        picks[name] = Pick(
            name, rule, key, record, parameters, time_ms, energy_j, power_w, time_change, energy_change, flags
        )
    return picks


def pick_named(table: pd.DataFrame, name: str, picks: Mapping[str, Pick] | None = None) -> Pick:
    """Return one of `picks`, which default to those of `find_picks`, or raise with the reason why it is missing."""
    if name in (picks := picks or find_picks(table)):
        return picks[name]
    if name == "power-cap":
        raise InputError("The pick power-cap needs a cap. Give --power-cap WATTS.")
    lacking = f"an energy. Choose from: {', '.join(picks)}" if picks else "a time"
    raise InputError(f"The cache has no pick {name}: none of the rows in question has {lacking}.")
