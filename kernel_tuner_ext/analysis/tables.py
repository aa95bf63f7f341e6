"""Rows and picks as tables of text, for the terminal, LaTeX and the report alike."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from kernel_tuner_ext.analysis.baselines import Comparison
from kernel_tuner_ext.analysis.notes import CLOCK_NOT_HELD
from kernel_tuner_ext.analysis.pareto import objectives_of
from kernel_tuner_ext.analysis.picks import Pick
from kernel_tuner_ext.analysis.quantities import Column, column, exact_text, key_for, quantities_of, varying_parameters
from kernel_tuner_ext.analysis.sweeps import Sweep, sweep_panels
from kernel_tuner_ext.core.rows import DEVICE_SETTINGS

Cells = list[tuple[str, list[str]]]
"""Each column's heading and cells."""


def rounded(value: float) -> str:
    """Format a measurement with four significant digits, or as nothing if it is absent."""
    if isinstance(value, float):
        return "" if not math.isfinite(value) else f"{value:.0f}" if 999.95 <= abs(value) < 1e9 else f"{value:#.4g}"
    return "" if value is pd.NA else str(value)


def result_columns(table: pd.DataFrame, objectives: Sequence[str] | None) -> list[Column]:
    """Return the objectives, then power, performance and efficiency where the cache has them."""
    keys = [objective.key for objective in objectives_of(table, objectives)]
    keys += filter(None, (key_for(table, kind) for kind in ("power", "rate", "efficiency")))
    return [column(table, key) for key in dict.fromkeys(keys)]


def result_cells(rows: pd.DataFrame, columns: Iterable[Column]) -> Cells:
    cells = []
    for shown in columns:
        texts = [rounded(value) for value in shown.values.loc[rows.index].tolist()]
        if shown.uncertainty is not None:
            halves = shown.uncertainty.loc[rows.index].tolist()
            texts = [f"{t} ± {float(f'{h:.2g}'):g}" if t and h >= 0 else t for t, h in zip(texts, halves, strict=True)]
        cells.append((shown.label, texts))
    return cells


def parameter_cells(table: pd.DataFrame, rows: pd.DataFrame, names: Iterable[str]) -> Cells:
    return [
        (shown.label, [exact_text(value) for value in shown.values.tolist()])
        for shown in (column(table, rows[name]) for name in names)
    ]


def flag_cells(flags: Sequence[Sequence[str]]) -> Cells:
    return [("Remarks", ["; ".join(each) for each in flags])] if any(flags) else []


def configuration_text(parameters: Mapping[str, Any], names: Iterable[str]) -> str:
    return " ".join(f"{name}={parameters[name]}" for name in names)


def hypervolume_text(table: pd.DataFrame, keys: Sequence[str], volume: float, reference: Sequence[float]) -> str:
    """Describe a hypervolume in the cache's own units, which are those that `--reference` takes."""
    units = {key: "J" for key in keys if key not in table} | table.attrs["units"]  # only energy is ever derived
    point = (f"{key} = {value:.5g} {units.get(key) or ''}".strip() for key, value in zip(keys, reference, strict=True))
    return f"Hypervolume: {volume:.5g}, from {', '.join(point)}"


def pick_cells(table: pd.DataFrame, picks: Sequence[Pick], objectives: Sequence[str] | None = None) -> Cells:
    """Tabulate each pick's number, rule and values, and the device settings that it needs."""
    settings = [name for name in varying_parameters(table) if name in DEVICE_SETTINGS]
    names = [("#", [str(pick.record) for pick in picks]), ("Pick", [pick.rule for pick in picks])]
    rows = table.loc[[pick.key for pick in picks]]
    return [*names, *change_cells(table, picks, objectives), *parameter_cells(table, rows, settings)]


def change_cells(table: pd.DataFrame, picks: Sequence[Pick], objectives: Sequence[str] | None) -> Cells:
    """Tabulate each pick's time, energy and power, with the changes of the first two."""
    measured = quantities_of(table, [objective.key for objective in objectives_of(table, objectives)])
    rows = table.loc[[pick.key for pick in picks]]
    cells = result_cells(rows, [column(table, each) for each in measured.values()])
    changes: list[list[float | None]] = [[pick.time_change for pick in picks], [pick.energy_change for pick in picks]]
    for (_, texts), fractions in zip(cells, changes, strict=False):
        texts[:] = [f"{text} ({by:+.1%})" if by else text for text, by in zip(texts, fractions, strict=True)]
    return cells


def baseline_cells(table: pd.DataFrame, baselines: Sequence[Comparison]) -> Cells:
    """Tabulate each library's time and energy, and how the best rows compare with it."""
    measured, cells = quantities_of(table), [("Library", [each.name for each in baselines])]
    for kind, values, heading, ratios in (
        ("time", [x.time for x in baselines], "Speed-up of the fastest row", [x.speedup for x in baselines]),
        ("energy", [x.energy for x in baselines], "Gain in work per joule", [x.efficiency_gain for x in baselines]),
    ):
        if kind in measured and any(values):
            shown = column(table, measured[kind])
            cells.append((shown.label, [rounded(value * shown.factor) if value else "" for value in values]))
            cells.append((heading, [f"{ratio:.2f}×" if ratio else "" for ratio in ratios]))
    return cells


def sweep_cells(table: pd.DataFrame, sweep: Sweep) -> Cells:
    curve = sweep.curve
    return [
        (column(table, sweep.setting).label, [exact_text(value) for value in curve.index.tolist()]),
        *((c.label, [rounded(value * c.factor) for value in curve[name]]) for name, c in sweep_panels(table, sweep)),
        *flag_cells([[] if held else [CLOCK_NOT_HELD] for held in curve["held"]]),
    ]
