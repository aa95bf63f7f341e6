"""Figures of a Pareto front: in its objectives, or as performance against energy efficiency."""

import itertools
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from kernel_tuner_ext.analysis.baselines import compare_with_baselines
from kernel_tuner_ext.analysis.importance import most_influential_parameter
from kernel_tuner_ext.analysis.latex import latex_rows, latex_table
from kernel_tuner_ext.analysis.notes import rows_with, title_of
from kernel_tuner_ext.analysis.pareto import costs, objectives_of, require_front
from kernel_tuner_ext.analysis.picks import Pick
from kernel_tuner_ext.analysis.plots import figures
from kernel_tuner_ext.analysis.quantities import Column, column, energy_of, key_for, time_of
from kernel_tuner_ext.caches.table import Results, table_of
from kernel_tuner_ext.core.dominance import front_indices
from kernel_tuner_ext.core.objectives import Objective
from kernel_tuner_ext.core.rows import positive
from kernel_tuner_ext.errors import InputError, KteWarning
from kernel_tuner_ext.files import PathLike

_CLOSE_UP_POINTS = 300  # chosen so that the points of a close-up can be told apart


def plot_front(
    table: Results,
    path: PathLike,
    objectives: Sequence[str] | None = None,
    title: str | None = None,
    *,
    inches: tuple[float, float] | None = None,
    picks: Mapping[str, Pick] | None = None,
) -> None:
    """Draw all configurations and the Pareto front, with a close-up of the front beside them.

    Args:
        table: A table from `read_cache`, or what `tune_kernel` returns.
        path: A PDF, PNG or SVG file to write.
        objectives: As for `pareto_front`. The first two are the axes. A single one is drawn over the run's course.
        title: By default, the kernel and the device. "" leaves it out.
        inches: The figure's width and height.
        picks: From `find_picks`, to mark them.

    Example:
        >>> from kernel_tuner_ext.caches import read_cache
        >>> plot_front(read_cache("caches/conv2d_h100.json.gz"), "front.png")
    """
    table = table_of(table)
    title = title_of(table) if title is None else title
    with figures.figure_file(path, title, table.attrs["emulated"], inches or (7.2, 3.5)) as figure:
        require_front(table, objectives)
        chosen = objectives_of(table, objectives)
        cost = costs(table, chosen)
        usable = _finite_rows(cost)
        rows = table[usable]
        columns = [column(rows, objective.key) for objective in chosen[:2]]
        if len(chosen) == 1:
            _draw_progress(figure.subplots(), rows, np.flatnonzero(usable) + 1, columns[0], chosen[0])
        else:
            _draw_front(figure, rows, columns, front_indices(cost[usable]), joined=len(chosen) == 2)
        for pick in (picks or {}).values():
            across = [table.index.get_loc(pick.key) + 1] if len(chosen) == 1 else []
            for axes in figure.axes[:2]:
                figures.mark_pick(axes, pick, [*across, *(shown.values.get(pick.key, np.nan) for shown in columns)])
        _draw_baselines(figure.axes[0], table, [objective.key for objective in chosen[:2]], columns)
        _count_dropped(figure.axes[0], table[~usable])


def plot_efficiency(table: Results, path: PathLike, title: str | None = None, *, front: bool = True) -> str:
    """Draw performance against energy efficiency, coloured by the swept setting or the most influential parameter.

    Args:
        table: A table from `read_cache`, or what `tune_kernel` returns. If it has no energy or power, its time is
            drawn instead, with a warning.
        path: A PDF, PNG or SVG file to write.
        title: By default, the kernel and the device.
        front: Whether to mark the Pareto front.

    Returns:
        That front as a LaTeX `tabular`.

    Example:
        >>> from kernel_tuner_ext.caches import read_cache
        >>> latex = plot_efficiency(read_cache("caches/conv2d_h100.json.gz"), "efficiency.pdf")
    """
    table = table_of(table)
    performance, efficiency = _performance_and_efficiency(table)
    if efficiency is None:
        plot_front(table, path, None, title)
        warnings.warn("The cache has neither energy nor power, so the plot shows only its time.", KteWarning, 2)
        return latex_table(table)
    with figures.figure_file(path, title or title_of(table), table.attrs["emulated"], (7.2, 4.2)) as figure:
        points = np.column_stack([efficiency.values, performance.values])
        usable = _finite_rows(points)
        rows, points, axes = table[usable], points[usable], figure.subplots()
        colour = figures.swept_setting(rows)
        if colour is None and (name := most_influential_parameter(rows, performance.values[usable])):
            colour = column(rows, name)
        figures.scatter(axes, rows, points, colour, 9 if len(rows) > 500 else 20)
        best = front_indices(-points[:, ::-1])
        if front:
            label = f"Pareto front ({len(best)} of {len(rows)})"
            axes.plot(*points[best].T, "o-", color=figures.FRONT_COLOUR, mfc="none", ms=5.5, lw=0.9, label=label)
        _count_dropped(axes, table[~usable])
        axes.set(xlabel=efficiency.label, ylabel=performance.label)
        if colour:
            figures.add_colour_bar(figure, colour)
    return latex_rows(table, rows.iloc[best], [performance, efficiency])


def _performance_and_efficiency(table: pd.DataFrame) -> tuple[Column, Column | None]:
    """Return the cache's own metrics, or else derive them from its time and energy."""
    rate, own, energy = key_for(table, "rate"), key_for(table, "efficiency"), energy_of(table)
    launches_per_s = 1000 / time_of(table)
    performance = column(table, rate) if rate else Column("Launches per second", "", launches_per_s)
    if own or energy is None:
        return performance, column(table, own) if own else None
    work = (rate.removesuffix("/s") if rate.endswith("/s") else f"{rate}·s") + "/J" if rate else "Launches per joule"
    name = work if energy.name in table else f"{work}, from {energy.name}"
    return performance, Column(name, "", performance.values / launches_per_s / energy)


def _draw_baselines(axes: Axes, table: pd.DataFrame, keys: Sequence[str], columns: Sequence[Column]) -> None:
    """A star for each, or with one objective a line. The legend says what was gained or lost."""
    for baseline, colour in zip(compare_with_baselines(table), itertools.cycle(figures.BASELINE_COLOURS)):
        values = [positive(baseline.measured.get(key)) for key in keys]
        point = [value * shown.factor for value, shown in zip(values, columns, strict=True) if value]
        label = "\n".join([textwrap.shorten(baseline.name, 60), *baseline.verdict.replace(", ", ",\n").splitlines()])
        if len(point) == 2:
            axes.plot(*point, "*", color=colour, ms=11, mec="white", mew=0.5, zorder=4, label=label)
        elif len(point) == len(keys):
            axes.axhline(point[0], color=colour, linestyle="--", linewidth=1, label=label)


def _count_dropped(axes: Axes, undrawn: pd.DataFrame) -> None:
    """Say in the legend how many correct rows have no place in the figure, as they have no energy."""
    if count := rows_with(undrawn, "dropped").sum():
        axes.plot([], [], " ", label=f"Not drawn: {count} slow, only timed")


def _finite_rows(points: np.ndarray) -> np.ndarray:
    usable = np.isfinite(points).all(axis=1)
    if not usable.any():
        raise InputError("There is nothing to plot: no configuration of this cache was measured successfully.")
    return usable


def close_up_box(points: np.ndarray, front: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the corners of a box around the front and the nearest fifth of the points, within 3% to 25% of it."""
    distance = distance_to_front(points, front)
    share = min(0.2, _CLOSE_UP_POINTS / len(points))
    near = points[distance <= max(0.03, min(0.25, np.quantile(distance, share)))]
    low, high = near.min(axis=0), near.max(axis=0)
    margin = np.maximum(0.08 * (high - low), 0.005 * np.abs(high) + 1e-12)
    return low - margin, high + margin


def distance_to_front(points: np.ndarray, front: np.ndarray) -> np.ndarray:
    """Return each point's largest relative difference from the nearest point of the front, given by its indices."""
    distance = np.full(len(points), np.inf)
    for best in points[front[:: -(-len(front) // 100)]]:  # at most 100 of them, for speed
        distance = np.minimum(distance, (np.abs(points - best) / np.maximum(np.abs(best), 1e-30)).max(axis=1))
    distance[front] = 0
    return distance


def _draw_progress(axes: Axes, rows: pd.DataFrame, order: np.ndarray, shown: Column, objective: Objective) -> None:
    values = shown.values.to_numpy()
    figures.scatter(axes, rows, np.column_stack([order, values]), None, 12)
    best = (np.maximum if objective.maximise else np.minimum).accumulate(values)
    axes.step(order, best, where="post", color=figures.FRONT_COLOUR, label="Best so far")
    axes.set(xlabel="Configurations tried", ylabel=shown.label)
    figures.use_log_scale_if_wide(axes, "y", values)


def _draw_front(figure: Figure, rows: pd.DataFrame, columns: list[Column], front: np.ndarray, *, joined: bool) -> None:
    whole, close = figure.subplots(1, 2)
    points, colour = np.column_stack([shown.values for shown in columns]), figures.swept_setting(rows)
    if not colour:
        whole.plot([], [], "o", color=figures.POINT_COLOUR, alpha=0.65, mew=0, ms=4, label=f"Measured ({len(rows)})")
    line: dict[str, Any] = {"color": figures.FRONT_COLOUR, "mfc": "none", "ds": "steps-post", "ms": 5.5, "lw": 1.1}
    label = f"Pareto front ({len(front)} of {len(rows)})"
    for axes, size in ((whole, 10), (close, 18)):
        figures.scatter(axes, rows, points, colour, size)
        axes.plot(*points[front].T, "o-" if joined else "o", **line, label=label)
        axes.set(xlabel=columns[0].label, ylabel=columns[1].label)
    low, high = close_up_box(points, front)
    for index, (name, shown) in enumerate(zip("xy", columns, strict=True)):
        figures.use_log_scale_if_wide(whole, name, shown.values.to_numpy())
        if shown.uncertainty is not None and shown.uncertainty.iloc[front].count():
            half, centres = shown.uncertainty.iloc[front].abs().to_numpy(), points[front, index]
            style: dict[str, Any] = {f"{name}err": half, "color": "0.25", "lw": 0.7, "capsize": 2}
            close.errorbar(*points[front].T, **style, fmt="none", label="90% interval")
            low[index] = min(low[index], np.nanmin(centres - 1.2 * half))
            high[index] = max(high[index], np.nanmax(centres + 1.2 * half))
    close.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    whole.add_patch(Rectangle(tuple(low), *(high - low), fill=False, edgecolor="0.3", linewidth=0.7, zorder=3))
    whole.set_title("All configurations", fontsize=9)
    close.set_title("Near the front", fontsize=9)
    if colour:
        figures.add_colour_bar(figure, colour)
