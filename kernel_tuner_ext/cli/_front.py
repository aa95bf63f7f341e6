"""A front as `kte pareto` and `kte tune` print it. This imports pandas, so they import it only when they run."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from kernel_tuner_ext import compat
from kernel_tuner_ext.analysis import tables
from kernel_tuner_ext.analysis.baselines import Comparison, compare_with_baselines, why_no_baseline
from kernel_tuner_ext.analysis.descriptions import describe_rows
from kernel_tuner_ext.analysis.notes import emulation_notice, flags_of, notes_on
from kernel_tuner_ext.analysis.pareto import front_hypervolume, numbers_of, objectives_of, pareto_front, records_of
from kernel_tuner_ext.analysis.picks import Pick, find_picks
from kernel_tuner_ext.analysis.quantities import energy_of, varying_parameters
from kernel_tuner_ext.analysis.selection import select_rows
from kernel_tuner_ext.analysis.sweeps import NO_SWEEP, find_sweeps
from kernel_tuner_ext.caches import read_cache
from kernel_tuner_ext.cli._output import print_columns, printable, quantity
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.files import PathLike, strict_json


def read_selected(path: PathLike, condition: str | None) -> pd.DataFrame:
    """Read a cache, or those of its rows that `--where` chooses."""
    table = read_cache(path)
    try:
        return table if condition is None else select_rows(table, condition)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def summarise(
    table: pd.DataFrame,
    objectives: Sequence[str] | None,
    picks: Mapping[str, Pick] | None = None,
    reference: Sequence[float] | None = None,
) -> dict[str, Any]:
    """Return the JSON document for a table's front. `picks` default to those of `find_picks`."""
    chosen, front = objectives_of(table, objectives), pareto_front(table, objectives)
    records = records_of(front)
    if reference and not chosen[1:]:
        raise InputError("--reference is for the hypervolume, which takes two or more objectives.")
    volume, point = front_hypervolume(front, chosen, reference) if len(front) and chosen[1:] else (None, None)
    return {
        "objectives": [objective.key for objective in chosen],
        "maximise": [objective.maximise for objective in chosen],
        "rows": len(table),
        "failed": int(table[compat.ERROR_KEY].notna().sum()),
        "emulated": table.attrs["emulated"],
        "notes": notes_on(table),
        "hypervolume": volume if volume is None or math.isfinite(volume) else None,
        "reference": point,
        "picks": {name: dataclasses.asdict(pick) for name, pick in (picks or find_picks(table, objectives)).items()},
        "front": records,
        "records": numbers_of(table, front),
        "descriptions": describe_rows(table, records),
        "baselines": [strict_json(dataclasses.asdict(each)) for each in compare_with_baselines(table)],
    }


def print_front(
    name: str,
    table: pd.DataFrame,
    objectives: Sequence[str] | None,
    picks: Mapping[str, Pick] | None = None,
    reference: Sequence[float] | None = None,
    *,
    raw: bool = False,
) -> None:
    """Print the front and the picks as tables, under the cache's `name`. With `raw`, no row is described in words."""
    picks = picks or find_picks(table, objectives)
    summary, front = summarise(table, objectives, picks, reference), pareto_front(table, objectives)
    names, described = varying_parameters(front), None if raw else summary["descriptions"]
    listed = [("Parameters", [tables.configuration_text(row, names) for row in summary["front"]])] if names else []
    if notice := emulation_notice(table.attrs["emulated"]):
        print(printable(notice))
    print_columns(
        f"{name}: {summary['rows']} configuration{'' if summary['rows'] == 1 else 's'} "
        f"on {table.attrs['device_name'] or 'an unnamed device'}, "
        f"{summary['failed']} failed, {len(front)} on the front",
        [
            ("#", list(map(str, summary["records"]))),
            *tables.result_cells(front, tables.result_columns(table, objectives)),
            *([("Kernel", described)] if described else listed),
            *tables.flag_cells(flags_of(table, front)),
        ],
    )
    lines = list(summary["notes"])
    if (
        len(front)
        and not described
        and (shared := [key for key in table.attrs["tune_params_keys"] if key not in names])
    ):
        common = tables.configuration_text(summary["front"][0], shared)
        lines.insert(0, f"{'In every row' if names else 'With'}: {common}")
    if summary["hypervolume"] is not None:
        lines.append(tables.hypervolume_text(table, *(summary[k] for k in ("objectives", "hypervolume", "reference"))))
    elif not objectives and (energy := energy_of(table)) is not None and energy.name not in table:
        lines.append(f"The cache has power, but no energy. `--objective time,energy` takes {energy.name} for it.")
    lines += [*map(_baseline_text, compare_with_baselines(table)), *filter(None, [why_no_baseline(table)])]
    print(printable("\n".join(lines)))
    if len(picks) > 1:
        _print_picks(table, objectives, list(picks.values()), summary["records"], raw=raw)


def _baseline_text(baseline: Comparison) -> str:
    costs = filter(None, (quantity("time", baseline.time), quantity("energy", baseline.energy)))
    verdict = baseline.verdict and f"\n{baseline.verdict.capitalize()}."
    return f"Baseline: {baseline.name} takes {' and '.join(costs)}.{verdict}"


def _print_picks(
    table: pd.DataFrame, objectives: Sequence[str] | None, picks: Sequence[Pick], on_front: Sequence[int], *, raw: bool
) -> None:
    cells = tables.pick_cells(table, picks, objectives) + tables.flag_cells([pick.flags for pick in picks])
    print_columns("\nPicks, with their change from the fastest", cells)
    for number, parameters in {pick.record: pick.parameters for pick in picks if pick.record not in on_front}.items():
        described = None if raw else describe_rows(table, [parameters])
        text = described[0] if described else tables.configuration_text(parameters, varying_parameters(table))
        print(printable(f"#{number}, off the front: {text}"))


def print_sweeps(table: pd.DataFrame) -> None:
    if not (sweeps := find_sweeps(table)):
        print(f"\n{NO_SWEEP}")
    for sweep in sweeps:
        others = f" with {tables.configuration_text(sweep.parameters, sweep.parameters)}" if sweep.parameters else ""
        print_columns(f"\nSweep of {sweep.setting}{others}", tables.sweep_cells(table, sweep))
        print(sweep.verdict)


def print_saving(table: pd.DataFrame, objectives: Sequence[str] | None, saving: Mapping[str, Pick]) -> None:
    picks = list(saving.values())
    cells = tables.pick_cells(table, picks, objectives) + tables.flag_cells([pick.flags for pick in picks])
    print_columns("\nThe least energy, with its change from the start", cells)
    if "clocks" not in saving:
        print("Clocks alone cannot be told, since the start's kernel was measured at no other setting.")
    if "tuning" not in saving:
        print("Tuning alone cannot be told, since no other kernel was measured at the start's settings.")
