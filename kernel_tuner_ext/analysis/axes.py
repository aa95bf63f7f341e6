"""What a figure's axis can show: a key of the cache, time, energy or power, or a rate of operations."""

import re
from collections.abc import Sequence

import pandas as pd

from kernel_tuner_ext.analysis.quantities import Column, column, quantities_of
from kernel_tuner_ext.caches.columns import kind_of
from kernel_tuner_ext.core.rows import Row, positive
from kernel_tuner_ext.errors import InputError

_FLOP_RATE = re.compile(r"([MGTP])FLOP(?:(S|/S)|S?/[JW])", re.IGNORECASE)  # the second group tells seconds from joules
_OPERATIONS = {"M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15}
_CONSTANT = 1.02  # chosen: the largest ratio between the rows' work, where a metric is work over time or energy


def axis_of(table: pd.DataFrame, name: str, preferred: Sequence[str] = ()) -> Column:
    """`preferred` keys choose among sensors. A rate such as TFLOPS/J follows from any other, such as GFLOP/s."""
    measured = quantities_of(table, preferred)
    if name in table and table[name].dtype.kind in "iuf":
        return column(table, name)
    if name in measured:
        return column(table, measured[name])
    known = next((found for key in table.attrs["measurements"] if (found := _per_second(key))), None)
    if known and "time" in measured and (wanted := _FLOP_RATE.fullmatch(name)):
        rate = table[known[0]] * _OPERATIONS[known[1].upper()] / _OPERATIONS[wanted[1].upper()]
        if wanted[2]:
            return Column(name, "", rate.where(measured["time"].notna()))
        if "energy" in measured:
            return Column(name, "", rate * measured["time"] / 1000 / measured["energy"])
    listed = ", ".join(dict.fromkeys([*measured, *table.attrs["measurements"]]))[:400]
    raise InputError(f"The cache has no numbers for the axis {name}. Besides parameters, it has: {listed}")


def baseline_on_axis(table: pd.DataFrame, name: str, baseline: Row, preferred: Sequence[str] = ()) -> float | None:
    """A library's value in the axis's unit, or None if it has none, as for a kernel's parameter."""
    measured, shown = quantities_of(table, preferred), axis_of(table, name, preferred)
    if value := positive(baseline.get(str(measured[name].name) if name in measured else name)):
        return value * shown.factor
    cost = measured.get({"rate": "time", "efficiency": "energy"}.get(kind_of(name) or "", ""))
    if cost is None or not (own := positive(baseline.get(str(cost.name)))):
        return None
    work = shown.values * cost
    return float(work.median()) / own if work.max() <= _CONSTANT * work.min() else None


def _per_second(key: str) -> re.Match[str] | None:
    return found if (found := _FLOP_RATE.fullmatch(key)) and found[2] else None
