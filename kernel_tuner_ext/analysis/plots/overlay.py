"""Several caches with their fronts and baselines in one figure, on axes of the user's choice."""

import itertools
import textwrap
from collections.abc import Mapping, Sequence

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from kernel_tuner_ext.analysis.axes import axis_of, baseline_on_axis
from kernel_tuner_ext.analysis.baselines import compare_with_baselines
from kernel_tuner_ext.analysis.notes import CLOCK_NOT_HELD, labels_of, rows_with, title_of
from kernel_tuner_ext.analysis.pareto import objectives_of, pareto_front, require_front
from kernel_tuner_ext.analysis.picks import Pick
from kernel_tuner_ext.analysis.plots import figures
from kernel_tuner_ext.analysis.quantities import Column
from kernel_tuner_ext.caches.table import Results, table_of
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.files import PathLike

_COLOURS = [mpl.colormaps["tab10"](index) for index in range(10)]
_LABEL_CHARS = 48  # chosen so that two labels fit beside each other


def plot_overlay(
    tables: Mapping[str, Results],
    path: PathLike,
    objectives: Sequence[str] | None = None,
    title: str | None = None,
    *,
    axes: Sequence[str] | None = None,
    inches: tuple[float, float] | None = None,
    picks: Mapping[str, Mapping[str, Pick]] | None = None,
) -> None:
    """Draw up to ten caches in one panel, each in a colour of its own, with its front and its baselines.

    Args:
        tables: By name, tables from `read_cache` or what `tune_kernel` returns. The legend has their devices if those
            tell them apart, and otherwise the names.
        path: A PDF, PNG or SVG file to write.
        objectives: As for `pareto_front`. They decide the fronts, whatever the axes.
        title: By default, the kernel, and the device if there is one. "" leaves it out.
        axes: What is across and what is up: keys of the tables, `energy`, `power`, or a rate such as `TFLOPS` or
            `TFLOPS/J`, which follows from any other rate of FLOPs. By default, time and energy.
        inches: The figure's width and height.
        picks: From `find_picks`, by the tables' names, to mark them.

    Example:
        >>> from kernel_tuner_ext.caches import read_cache
        >>> tables = {name: read_cache(f"caches/{name}.json.gz") for name in ("conv2d_h100", "matmul_float16_h200")}
        >>> plot_overlay(tables, "both.svg", axes=["TFLOPS/J", "TFLOPS"])
    """
    read = {name: table_of(table) for name, table in tables.items()}
    if not 1 <= len(read) <= len(_COLOURS):
        raise InputError(f"A figure takes 1 to {len(_COLOURS)} caches, and {len(read)} were given.")
    if len(names := list(axes or objectives or ["time", "energy"])[: None if axes else 2]) != 2:
        raise InputError("Name two axes, across and up, such as TFLOPS/J,TFLOPS.")
    names = [name.removeprefix("max:").removeprefix("min:") for name in names]
    columns = {name: _columns(name, table, names, objectives) for name, table in read.items()}
    shared = [_shared([each[index] for each in columns.values()], name) for index, name in enumerate(names)]
    titles = {title_of(table) for table in read.values()}
    title = title if title is not None else titles.pop() if len(titles) == 1 else ""
    emulated = list(dict.fromkeys(each for table in read.values() for each in table.attrs["emulated"]))
    with figures.figure_file(path, title, emulated, inches or (6.4, 4.4)) as figure:
        panel, drawn, marks = figure.subplots(), [], []
        for (name, table), label, colour in zip(read.items(), labels_of(read), _COLOURS, strict=False):
            scale = np.array([common.factor / own.factor for common, own in zip(shared, columns[name], strict=True)])
            points = pd.concat([shown.values for shown in columns[name]], axis=1).astype(float) * scale
            drawn.append(_draw_rows(panel, table, points, objectives, label, colour))
            keys = [objective.key for objective in objectives_of(table, objectives)]
            for baseline, marker in zip(compare_with_baselines(table), itertools.cycle("*PX")):
                if all(point := [baseline_on_axis(table, axis, baseline.measured, keys) for axis in names]):
                    text = textwrap.fill(f"{baseline.name}{f', {label}' * (len(read) > 1)}"[:150], _LABEL_CHARS)
                    panel.plot(*(scale * point), marker, color=colour, ms=12, mec="black", mew=0.5, label=text)
            marks += [(pick, points.loc[pick.key].tolist()) for pick in (picks or {}).get(name, {}).values()]
        for pick, place in marks:  # after all caches, which the legend then lists together
            figures.mark_pick(panel, pick, place)
        panel.set(xlabel=shared[0].label, ylabel=shared[1].label)
        for name, values in zip("xy", np.concatenate(drawn).T, strict=True):
            if not axes:  # the least values are the best there, and a linear axis would crowd them
                figures.use_log_scale_if_wide(panel, name, values)


def _columns(name: str, table: pd.DataFrame, axes: Sequence[str], objectives: Sequence[str] | None) -> list[Column]:
    try:
        require_front(table, objectives)
        keys = [objective.key for objective in objectives_of(table, objectives)]
        return [axis_of(table, axis, keys) for axis in axes]
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _shared(columns: Sequence[Column], name: str) -> Column:
    """The smallest unit of any cache, under all the names that they have for the quantity."""
    if len({shown.unit[-1:] for shown in columns}) > 1:
        raise InputError(f"The caches have different units for {name}: {', '.join(each.label for each in columns)}.")
    finest = max(columns, key=lambda shown: shown.factor)
    return Column(" or ".join(dict.fromkeys(each.name for each in columns)), finest.unit, finest.values, finest.factor)


def _draw_rows(
    panel: Axes, table: pd.DataFrame, points: pd.DataFrame, objectives: Sequence[str] | None, label: str, colour: tuple
) -> np.ndarray:
    """Draw one cache's rows and its front, and return the points that have a place on both axes."""
    placed, off = np.isfinite(points).all(axis=1), rows_with(table, "clock_held", False)
    if not placed.any():
        raise InputError(f"{label}: no row has a value for both axes.")
    style = {"color": colour, "alpha": 0.35, "ms": 3, "rasterized": len(table) > figures.MAX_VECTOR_POINTS}
    panel.plot(*points[placed & ~off].to_numpy().T, "o", mew=0, **style)  # type: ignore[arg-type]
    if (placed & off).any():
        panel.plot(*points[placed & off].to_numpy().T, "x", **style)  # type: ignore[arg-type]
        panel.plot([], [], "x", color="0.35", ms=4, label=CLOCK_NOT_HELD.capitalize())
    front = points.loc[pareto_front(table, objectives).index]
    undrawn = (rows_with(table, "dropped") & ~placed).sum()
    text = f"{label}: {len(front)} of {placed.sum()} on the front{f', {undrawn} only timed' * bool(undrawn)}"
    panel.plot(
        *front.to_numpy().T, "o-", color=colour, mfc="white", ms=5, lw=1.1, label=textwrap.fill(text, _LABEL_CHARS)
    )
    return points[placed].to_numpy()
