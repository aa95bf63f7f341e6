"""Collecting what the report shows, and rendering its template."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from kernel_tuner_ext.analysis import tables as cells
from kernel_tuner_ext.analysis.baselines import compare_with_baselines, why_no_baseline
from kernel_tuner_ext.analysis.importance import MIN_ROWS, parameter_importance
from kernel_tuner_ext.analysis.networks import NetworkFolder
from kernel_tuner_ext.analysis.notes import emulation_notice, flags_of, labels_of, overview_of, rows_with, title_of
from kernel_tuner_ext.analysis.pareto import costs, front_hypervolume, numbers_of, objectives_of, require_front
from kernel_tuner_ext.analysis.picks import find_picks
from kernel_tuner_ext.analysis.plots.front import distance_to_front
from kernel_tuner_ext.analysis.portability import find_transfers
from kernel_tuner_ext.analysis.quantities import column, quantities_of, time_of, varying_parameters
from kernel_tuner_ext.analysis.report import charts
from kernel_tuner_ext.analysis.report.networks import network_section
from kernel_tuner_ext.analysis.report.rendering import render
from kernel_tuner_ext.analysis.sweeps import find_sweeps, sweep_panels
from kernel_tuner_ext.caches.table import Results, table_of
from kernel_tuner_ext.core.dominance import front_indices
from kernel_tuner_ext.core.picks import WITHIN_PERCENT
from kernel_tuner_ext.counters import counters_in
from kernel_tuner_ext.counters.diagnosis import diagnose
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.files import PathLike
from kernel_tuner_ext.outputs import write_output

_TABLE_ROWS = 500  # chosen, like the next, to keep the page small and responsive
_CHART_POINTS = 6000
_POOR_R_SQUARED = 0.5  # chosen: a model that explains less than half of the variance gets a caveat
_SHARES = {
    "Compute (%)": "compute_throughput_pct",
    "Memory (%)": "memory_throughput_pct",
    "Occupancy (%)": "warp_occupancy_pct",
}


def write_report(
    tables: Mapping[str, Results],
    path: PathLike,
    objectives: Sequence[str] | None = None,
    *,
    title: str | None = None,
    within_percent: float = WITHIN_PERCENT,
    power_cap_w: float | None = None,
    networks: Sequence[NetworkFolder] = (),
    reload_s: float | None = None,
) -> None:
    """Write one HTML page, which needs no network, about one or several caches.

    If a cache has no front, the page is written with its failures, and then an `InputError` names the cause.

    Args:
        tables: By name, tables from `read_cache` or what `tune_kernel` returns.
        path: The file to write.
        objectives: As for `pareto_front`.
        title: By default, the kernel and the device.
        within_percent, power_cap_w: As for `find_picks`.
        networks: From `read_network`, for a section on each. A layer's table is found under the path of its cache.
        reload_s: For caches that are still being written: the browser loads the page again after so many seconds, and
            a cache need not have a front yet.

    Example:
        >>> from kernel_tuner_ext.caches import read_cache
        >>> write_report({"conv2d": read_cache("caches/conv2d_h100.json.gz")}, "report.html")
    """
    read = {name: table_of(table) for name, table in tables.items()}
    labelled = dict(zip(labels_of(read), read.values(), strict=True))
    sections = []
    for name, (label, table) in zip(read, labelled.items(), strict=True):
        try:
            picks = _picks(table, objectives, within_percent, power_cap_w)
            sections.append({"file": name, "label": label, **picks, **_section(table, objectives)})
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    title = title or (sections[0]["title"] if len(sections) == 1 else None) or "Tuning report"
    layers = [{name: read.get(str(each.path / name)) for name in each.layers["cache"]} for each in networks]
    overviews = {"networks": list(map(network_section, networks, layers)), "transfers": find_transfers(labelled)}
    write_output(path, render("page.html.j2", title=title, reload_s=reload_s, sections=sections, **overviews), "report")
    for name, table in () if reload_s else read.items():
        try:
            require_front(table, objectives)
        except InputError as error:
            raise InputError(f"{name}: {error} {path} shows the rest.") from None


def _picks(table: pd.DataFrame, objectives: Sequence[str] | None, within: float, cap: float | None) -> dict[str, Any]:
    """Tabulate the picks. A power cap that no row meets becomes a note, since another cache may meet it."""
    try:
        picks, unmet = find_picks(table, objectives, within_percent=within, power_cap_w=cap), None
    except InputError as error:
        picks, unmet = find_picks(table, objectives, within_percent=within), str(error)
    if not (listed := list(picks.values())):
        return {"picks": [], "unmet": unmet}
    names = varying_parameters(table) or table.attrs["tune_params_keys"]
    where = ("Configuration", [cells.configuration_text(pick.parameters, names) for pick in listed])
    remarks = cells.flag_cells([pick.flags for pick in listed])
    return {"picks": [*cells.pick_cells(table, listed, objectives), where, *remarks], "unmet": unmet}


def _section(table: pd.DataFrame, objectives: Sequence[str] | None) -> dict[str, Any]:
    measured = {kind: values for kind, values in quantities_of(table).items() if kind != "power"}
    return {
        "title": title_of(table),
        "notice": emulation_notice(table.attrs["emulated"]),
        "facts": overview_of(table),
        "baselines": cells.baseline_cells(table, found) if (found := compare_with_baselines(table)) else None,
        "no_baseline": why_no_baseline(table),
        "front": _front(table, objectives),
        "importance": {name: _importance(table, values) for name, values in measured.items()},
        "convergence": [charts.convergence(table, column(table, values)) for values in measured.values()],
        "sweeps": [
            {"sweep": sweep, "charts": [charts.sweep(table, sweep, *panel) for panel in sweep_panels(table, sweep)]}
            for sweep in find_sweeps(table)
        ],
    }


def _front(table: pd.DataFrame, objectives: Sequence[str] | None) -> dict[str, Any] | None:
    """Of a large cache, list the rows nearest to the front, and chart those and a sample of the rest."""
    chosen = objectives_of(table, objectives)
    cost = costs(table, chosen)
    usable = np.flatnonzero(np.isfinite(cost).all(axis=1))
    if not len(usable):
        return None
    front = front_indices(cost[usable])
    others = np.argsort(distance_to_front(cost[usable], front), kind="stable")
    order = usable[np.concatenate([front, others[~np.isin(others, front)]])]
    near = max(len(front), _CHART_POINTS // 2)
    sample = np.random.default_rng(0).permutation(order[near:])[: _CHART_POINTS // 2]
    drawn, listed = np.concatenate([order[:near], sample]), table.iloc[order[: max(len(front), _TABLE_ROWS)]]
    columns = cells.result_columns(table, objectives)
    volume = front_hypervolume(listed[: len(front)], chosen) if len(chosen) > 1 else None
    return {
        "size": len(front),
        "usable": len(usable),
        "drawn": len(drawn),
        "crosses": rows_with(table, "clock_held", False).iloc[drawn].any(),
        "hypervolume": cells.hypervolume_text(table, [each.key for each in chosen], *volume) if volume else None,
        "charts": charts.front(table, drawn, len(front), chosen, columns),
        "diagnosis": _diagnosis(table, listed[: len(front)]),
        "table": [
            ("#", list(map(str, numbers_of(table, listed)))),
            ("Front", ["yes"] * len(front) + [""] * (len(listed) - len(front))),
            *cells.result_cells(listed, columns),
            *cells.flag_cells(flags_of(table, listed)),
            *cells.parameter_cells(table, listed, varying_parameters(table)),
        ],
    }


def _diagnosis(table: pd.DataFrame, front: pd.DataFrame) -> cells.Cells:
    """Tabulate the diagnosis for those of the front's rows that have counters."""
    rows = []
    for number, row in zip(numbers_of(table, front), pd.DataFrame(front).to_dict("records"), strict=True):
        if counters := counters_in(row):
            found = diagnose(counters)
            bound = f"{found.bound or ''}{', near the limit' if found.near_limit else ''}"
            shares = (f"{counters[key]:.0f}" if key in counters else "" for key in _SHARES.values())
            rows.append([str(number), bound, *shares, found.limiter or "", " ".join(found.advice)])
    names = ["#", "Bound", *_SHARES, "Occupancy limiter", "Advice"]
    return [(name, [row[i] for row in rows]) for i, name in enumerate(names)] if rows else []


def _importance(table: pd.DataFrame, values: pd.Series) -> dict[str, Any]:
    """Model the best tenth separately, because other parameters may matter there than among all rows."""
    only_timed = rows_with(table, "dropped") & values.isna()  # leaving them out would hide what makes a row slow
    values = values.mask(only_timed, time_of(table) * (values / time_of(table)).median())
    subsets = {"All rows": values, "The best tenth": values.nsmallest(values.count() // 10)}
    found = {name: each for name, subset in subsets.items() if (each := parameter_importance(table, subset))}
    if not found:
        return {"chart": None, "text": f"This needs at least {MIN_ROWS} rows that differ."}
    fits = "; ".join(
        f"{name.lower()} {max(each.r_squared, 0):.1%}"
        + (", too little to rely on its shares" if each.r_squared < _POOR_R_SQUARED else "")
        for name, each in found.items()
    )
    shares = pd.DataFrame({name: each.shares for name, each in found.items()}).fillna(0)
    text = f"How much worse a model predicts once a parameter is shuffled. Held-out variance explained: {fits}."
    text += " Rows that were only timed count with the median power." if only_timed.any() else ""
    return {"chart": charts.importance(table, shares), "text": text}
