"""Describing a cache: its title, an overview, and caveats on it and its rows, worded alike in every output."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from kernel_tuner_ext import compat
from kernel_tuner_ext.analysis.quantities import key_for, sortable, time_of
from kernel_tuner_ext.analysis.selection import selection_of
from kernel_tuner_ext.caches.table import CLOCK_TOLERANCE_MHZ
from kernel_tuner_ext.core.failures import stored_kind
from kernel_tuner_ext.core.rows import NOTABLE_DRIFT, OUTDATED_KEY, REASON_KEY
from kernel_tuner_ext.files import strict_json

CLOCK_NOT_HELD = "clock not held"

_SUFFIX = re.compile(r"\.(json|csv|parquet)(\.gz|\.bz2)?$")


def title_of(table: pd.DataFrame) -> str:
    workload = table.attrs.get("workload")
    what = (workload.get("title") if isinstance(workload, dict) else None) or table.attrs["kernel_name"]
    return " on ".join(str(part) for part in (what, table.attrs["device_name"]) if part)


def labels_of(tables: Mapping[str, pd.DataFrame]) -> list[str]:
    """Label each table by the first of these that is unique: its device, its name without the suffix, its name."""
    options = [(table.attrs["device_name"], _SUFFIX.sub("", name), name) for name, table in tables.items()]
    counts = Counter(label for each in options for label in set(each))
    return [
        next((label for label in each if label and counts[label] == 1), each[-1])
        + (" (EMULATED)" if table.attrs["emulated"] else "")
        for each, table in zip(options, tables.values(), strict=True)
    ]


def emulation_notice(emulated: Sequence[str]) -> str | None:
    return f"EMULATED, not measured: values come from a stand-in for {', '.join(emulated)}." if emulated else None


def rows_with(table: pd.DataFrame, key: str, value: bool = True) -> pd.Series:
    """Return a mask of the rows whose flag, such as `clock_held`, has this value. A missing flag never matches."""
    return table[key].eq(value).fillna(False).astype(bool) if key in table else pd.Series(False, table.index)


def flags_of(table: pd.DataFrame, rows: pd.DataFrame) -> list[list[str]]:
    """Return, for each of these rows of the table, the reasons to trust it less."""
    any_confirmed, energy = rows_with(table, "confirmed").any(), key_for(table, "energy")
    conditions = {
        CLOCK_NOT_HELD: rows_with(rows, "clock_held", False),
        "unconfirmed": ~rows_with(rows, "confirmed") & any_confirmed,
        "only timed": (dropped := rows_with(rows, "dropped")),
        "no energy": ~dropped & (rows[energy].isna() if energy else False),
    }
    throttles = rows["throttle_reasons"] if "throttle_reasons" in rows else [None] * len(rows)
    return [
        [flag for flag, holds in zip(conditions, held, strict=True) if holds]
        + ([f"throttled ({', '.join(map(str, reasons))})"] if isinstance(reasons, list) and reasons else [])
        for *held, reasons in zip(*conditions.values(), throttles, strict=True)
    ]


def notes_on(table: pd.DataFrame) -> list[str]:
    """Return the caveats on the cache as a whole, as sentences."""
    notes, timed = [], time_of(table).notna()
    if selection := selection_of(table):
        notes.append(f"These are the {len(table)} of {len(selection.keys)} rows with {selection.condition}.")
    if off := (rows_with(table, "clock_held", False) & timed).sum():
        notes.append(f"{off} of {timed.sum()} rows ran more than {CLOCK_TOLERANCE_MHZ} MHz off their clock.")
    if (outdated := rows_with(table, OUTDATED_KEY)).any():
        notes.append(f"{outdated.sum()} rows were measured with other code, data or checks, and are ignored.")
    if "time" in table and (untimed := (table[compat.ERROR_KEY].isna() & ~timed & ~outdated).sum()):
        notes.append(f"{untimed} rows have no time above zero, and are ignored.")
    if dropped := (rows_with(table, "dropped") & timed).sum():
        notes.append(f"{dropped} of the rows were far slower than the best, and were therefore only timed.")
    energy = key_for(table, "energy")
    lacking = timed & ~rows_with(table, "dropped") & (table[energy].isna() if energy else "energy_absent" in table)
    if lacking.any():
        reasons = table.reindex(columns=["energy_absent"])["energy_absent"][lacking].dropna().map(str)
        why = f" The usual reason: {reasons.mode()[0].rstrip('.')}." if len(reasons) else ""
        notes.append(f"{lacking.sum()} rows have a time but no energy.{why}")
    if "device" in table and (devices := table["device"].dropna().map(str).nunique()) > 1:
        notes.append(f"{devices} different GPUs measured these rows, and chips of one model differ in power.")
    if "anchor_drift" in table.attrs["measurements"] and (drift := table["anchor_drift"].abs().max()) > NOTABLE_DRIFT:
        notes.append(f"The energy of a reference configuration drifted by up to {drift:.1%} during the run.")
    return notes


def failures_of(table: pd.DataFrame) -> dict[str, int]:
    """Count the failed rows by reason, the most frequent first."""
    failed = table[table[compat.ERROR_KEY].notna()]
    reasons = failed[compat.ERROR_KEY]
    if REASON_KEY in failed:
        kinds = failed[REASON_KEY].map(lambda text: kind.value if (kind := stored_kind(text)) else text, "ignore")
        reasons = kinds.map(str, "ignore").combine_first(reasons)
    return {str(reason): int(count) for reason, count in reasons.value_counts().items()}


def overview_of(table: pd.DataFrame) -> dict[str, Any]:
    """Return the header's facts, the failures, the parameters' values and the measurements' ranges, as strict JSON."""
    attrs, failures = table.attrs, failures_of(table)
    stated = ("format", "closed", "kernel_name", "device_name", "problem_size", "objective", "emulated")
    finite = {key: table[key][np.isfinite(table[key])] for key in attrs["measurements"]}
    facts = {key: attrs.get(key) for key in stated} | {
        "rows": len(table),
        "failed": sum(failures.values()),
        "failures": failures,
        "parameters": {name: _parameter(table[name], declared) for name, declared in attrs["tune_params"].items()},
        "measurements": {key: _measurement(table, key, values) for key, values in finite.items() if len(values)},
        "notes": notes_on(table),
    }
    return strict_json(facts)


def _parameter(values: pd.Series, declared: list[Any]) -> dict[str, list[Any]]:
    seen = values[sortable(values).drop_duplicates().sort_values().index].tolist()
    return {"values": seen, "untried": [value for value in declared if value not in seen]}


def _measurement(table: pd.DataFrame, key: str, values: pd.Series) -> dict[str, Any]:
    higher = table.attrs["objective_higher_is_better"].get(key)
    return {
        "unit": table.attrs["units"].get(key),
        "higher_is_better": None if higher is None else bool(higher),
        "rows": len(values),
        "min": float(values.min()),
        "max": float(values.max()),
    }
