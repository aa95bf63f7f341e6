"""The page's charts, as Plotly figures. Plotly reads tags in any text, so all text from a cache is escaped."""

import html
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from kernel_tuner_ext.analysis.baselines import compare_with_baselines
from kernel_tuner_ext.analysis.notes import CLOCK_NOT_HELD, flags_of
from kernel_tuner_ext.analysis.pareto import numbers_of
from kernel_tuner_ext.analysis.plots import figures
from kernel_tuner_ext.analysis.plots.front import close_up_box
from kernel_tuner_ext.analysis.plots.sweeps import sweep_lines
from kernel_tuner_ext.analysis.quantities import Column, column, varying_parameters
from kernel_tuner_ext.analysis.sweeps import Sweep
from kernel_tuner_ext.analysis.tables import parameter_cells, result_cells
from kernel_tuner_ext.core.objectives import Objective
from kernel_tuner_ext.core.rows import positive
from kernel_tuner_ext.files import strict_json

Chart = dict[str, Any]

# These three are chosen for legibility.
_MAX_BARS = 12
_MAX_HOVER_LINES = 12
_MAX_ROWS_ON_LINEAR_AXIS = 500
_SWEEP_STYLES: dict[str, Chart] = {
    "curve": {"mode": "lines+markers", "line": {"color": figures.POINT_COLOUR}},
    "best": {"mode": "lines", "line": {"color": "#555", "dash": "dash", "width": 1.5}},
    "off": {"mode": "markers", "marker": {"color": "black", "symbol": "x", "size": 9}},
    "model": {"mode": "lines", "line": {"color": figures.FRONT_COLOUR, "width": 1.5}},
}


def _escape(text: str) -> str:
    return html.escape(text, quote=False)


def _axis(label: str, values: np.ndarray | None = None) -> Chart:
    """Return an axis, which is logarithmic if `values` are given and span a wide range."""
    axis = {"title": {"text": _escape(label)}, "automargin": True, "zeroline": False}
    if values is None or (ticks := figures.log_ticks(values)) is None:
        return axis
    return axis | {"type": "log", "tickvals": ticks, "ticktext": [f"{tick:g}" for tick in ticks]}


def _chart(table: pd.DataFrame, traces: list[Chart], x: Chart, y: Chart, **layout: Any) -> Chart:
    if table.attrs.get("emulated"):
        middle = {"x": 0.5, "y": 0.5, "xref": "paper", "yref": "paper", "showarrow": False}
        layout["annotations"] = [{"text": "EMULATED", "opacity": 0.25, "font": {"size": 44}, **middle}]
    legend = {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"}
    common = {"height": 340, "margin": {"l": 10, "r": 10, "t": 56, "b": 10}, "hovermode": "closest", "legend": legend}
    chart = {"data": traces, "layout": {"xaxis": x, "yaxis": y, **common, **layout}}
    return strict_json(chart, lambda values: values.tolist())


def front(
    table: pd.DataFrame, drawn: np.ndarray, size: int, objectives: Sequence[Objective], columns: Sequence[Column]
) -> list[Chart]:
    """Chart the rows at the positions `drawn`, whose first `size` are the front, in full and as a close-up.

    A single objective is drawn against the order of the run.
    """
    rows, flags = table.iloc[drawn], flags_of(table, table.iloc[drawn])
    shown = [column(table, objective.key) for objective in objectives[:2]]
    if len(shown) == 1:
        shown.insert(0, Column("Configurations tried", "", pd.Series(np.arange(1, len(table) + 1))))
    points = np.column_stack([each.values.iloc[drawn] for each in shown])
    marker: Chart = {"size": 6 if len(rows) > 500 else 8, "opacity": 0.65, "color": figures.POINT_COLOUR}
    marker["symbol"] = ["x" if CLOCK_NOT_HELD in each else "circle" for each in flags]
    if colour := figures.swept_setting(rows):
        steps, labels = figures.colour_steps(colour)
        bar = {"title": {"text": _escape(colour.label), "side": "right"}, "thickness": 12}
        bar |= {"tickvals": list(labels), "ticktext": list(map(_escape, labels.values()))}
        marker |= {"color": steps, "colorscale": "Viridis", "colorbar": bar}
    hover = _hover_texts(table, rows, columns, flags)
    everything = {"name": "Configuration", "mode": "markers", "marker": marker, "showlegend": False}
    best = {
        "name": "Pareto front" if len(objectives) > 1 else "Best",
        "mode": "lines+markers" if len(objectives) == 2 else "markers",
        "line": {"color": figures.FRONT_COLOUR, "shape": "hv", "width": 1.5},
        "marker": {"color": figures.FRONT_COLOUR, "symbol": "circle-open", "size": 10, "line": {"width": 1.5}},
    }
    traces = [
        {"x": points[:count, 0], "y": points[:count, 1], "text": hover[:count], "hoverinfo": "text", **trace}
        for count, trace in ((len(rows), everything), (size, best))
    ]
    stars = _baselines(table, objectives, shown) if len(objectives) > 1 else []
    layout: Chart = {"height": 460, "showlegend": True}
    layout |= {"hoverlabel": {"align": "left", "bgcolor": "white", "font": {"size": 12}}}
    y = _axis(shown[1].label, points[:, 1])
    if len(objectives) == 1:
        return [_chart(table, traces, _axis(shown[0].label), y, **layout)]
    low, high = close_up_box(points, np.arange(size))
    close = [_axis(each.label) | {"range": [low[i], high[i]]} for i, each in enumerate(shown)]
    inside = np.flatnonzero(((points >= low) & (points <= high)).all(axis=1))
    return [
        _chart(table, traces + stars, _axis(shown[0].label, points[:, 0]), y, **layout),
        _chart(table, [_subset(traces[0], inside), traces[1]], *close, **layout),
    ]


def _baselines(table: pd.DataFrame, objectives: Sequence[Objective], shown: Sequence[Column]) -> list[Chart]:
    traces = []
    for baseline, colour in zip(compare_with_baselines(table), itertools.cycle(figures.BASELINE_COLOURS)):
        x, y = (positive(baseline.measured.get(objective.key)) for objective in objectives[:2])
        if x and y:
            point = {"x": [x * shown[0].factor], "y": [y * shown[1].factor], "mode": "markers", "hoverinfo": "text"}
            names = {"name": _escape(baseline.measured["library"]), "text": [_escape(baseline.name)]}
            traces.append({**point, **names, "marker": {"symbol": "star", "size": 14, "color": colour}})
    return traces


def sums(front: pd.DataFrame, labels: Sequence[str]) -> Chart:
    """Chart a network's front, whose two columns are the sums over its layers."""
    line = {"color": figures.FRONT_COLOUR, "shape": "hv"}
    trace = {"x": front.iloc[:, 0], "y": front.iloc[:, 1], "mode": "lines+markers", "line": line}
    return _chart(front, [trace], _axis(labels[0]), _axis(labels[1]))


def modules(parts: pd.DataFrame, key: str, label: str) -> Chart:
    """Chart the modules that cost most by one column of a breakdown."""
    top = parts[key].nlargest(2 * _MAX_BARS)
    names = [_escape(f"{name} ({parts['type'][name]})") for name in top.index]
    trace = {"type": "bar", "orientation": "h", "x": top, "y": names, "marker": {"color": figures.POINT_COLOUR}}
    y = {"type": "category", "automargin": True, "ticksuffix": " ", "autorange": "reversed"}
    return _chart(parts, [trace], _axis(label), y, height=120 + 22 * len(top))


def _subset(trace: Chart, kept: np.ndarray) -> Chart:
    """Return the trace with only some of its points, on the same colour scale."""
    marker = dict(trace["marker"], symbol=np.array(trace["marker"]["symbol"])[kept])
    if "colorbar" in marker:
        marker |= {"color": marker["color"][kept], "cmin": 0, "cmax": marker["color"].max()}
    return trace | {key: np.array(trace[key])[kept] for key in ("x", "y", "text")} | {"marker": marker}


def _hover_texts(
    table: pd.DataFrame, rows: pd.DataFrame, columns: Sequence[Column], flags: Sequence[Sequence[str]]
) -> list[str]:
    results = result_cells(rows, columns)
    parameters = parameter_cells(table, rows, varying_parameters(table) or table.attrs["tune_params_keys"])
    per_line = max(1, -(-len(parameters) // _MAX_HOVER_LINES))
    texts = []
    for index, (number, remarks) in enumerate(zip(numbers_of(table, rows), flags, strict=True)):
        pairs = [_escape(f"{name} = {values[index]}") for name, values in parameters]
        lines = [f"<b>{_escape(name)}: {_escape(values[index])}</b>" for name, values in results if values[index]]
        lines += [", ".join(pairs[start : start + per_line]) for start in range(0, len(pairs), per_line)]
        texts.append("<br>".join([f"#{number}", *lines, *(f"<i>{_escape(remark)}</i>" for remark in remarks)]))
    return texts


def importance(table: pd.DataFrame, shares: pd.DataFrame) -> Chart:
    """Chart `shares`, which has a row for each parameter and a column for each set of rows that was modelled."""
    top = shares.loc[shares.sum(axis=1).nlargest(_MAX_BARS).index]
    bars = {"type": "bar", "orientation": "h", "y": list(map(_escape, top.index)), "hovertemplate": "%{x:.1%}"}
    traces = [
        bars | {"name": name, "x": top[name], "marker": {"color": colour}}
        for name, colour in zip(top, (figures.POINT_COLOUR, figures.FRONT_COLOUR), strict=False)
    ]
    y = {"type": "category", "automargin": True, "ticksuffix": " ", "autorange": "reversed"}
    return _chart(table, traces, _axis("Share") | {"tickformat": ".0%"}, y, height=120 + 26 * len(top))


def convergence(table: pd.DataFrame, shown: Column) -> Chart:
    """Chart the least value so far against the number of rows, failed ones included."""
    best = pd.Series(shown.values.cummin().ffill().to_numpy(), np.arange(1, len(table) + 1)).dropna()
    steps = best[(best.diff() != 0) | (best.index == len(table))]
    line = {"color": figures.FRONT_COLOUR, "shape": "hv"}
    trace = {"x": steps.index, "y": steps, "mode": "lines+markers", "line": line}
    x = _axis("Configurations tried", steps.index.to_numpy() if len(table) > _MAX_ROWS_ON_LINEAR_AXIS else None)
    y = _axis(f"{shown.label}, best so far", steps.to_numpy())
    return _chart(table, [trace], x, y)


def sweep(table: pd.DataFrame, found: Sweep, quantity: str, shown: Column) -> Chart:
    traces = [
        {"name": name, "x": values.index, "y": values * shown.factor, **_SWEEP_STYLES[role]}
        for name, (values, role) in sweep_lines(found, quantity).items()
    ]
    ridge = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "line": {"dash": "dot", "width": 1}}
    shapes = [ridge | {"x0": found.model.ridge_mhz, "x1": found.model.ridge_mhz}] if found.model else []
    x = _axis(column(table, found.setting).label)
    return _chart(table, traces, x, _axis(shown.label), shapes=shapes, showlegend=True)
