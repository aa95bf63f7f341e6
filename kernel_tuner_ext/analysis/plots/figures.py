"""What all figures share: title, legend, colours and saving."""

import io
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator

from kernel_tuner_ext.analysis.notes import CLOCK_NOT_HELD, emulation_notice, rows_with
from kernel_tuner_ext.analysis.picks import Pick
from kernel_tuner_ext.analysis.quantities import Column, column, exact_text, sortable, varying_parameters
from kernel_tuner_ext.core.rows import CLOCK_PARAMETERS, MEMORY_CLOCK, POWER_LIMIT
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.files import PathLike
from kernel_tuner_ext.outputs import write_output

FRONT_COLOUR = "#c0392b"
BASELINE_COLOURS = ("#1e8449", "#b9770e")
POINT_COLOUR = "#5b7fa6"

_PICK_MARKS = {"fastest": ("<", 9), "least-energy": ("v", 9), "least-edp": ("D", 9), "within": ("s", 12)}
_INCHES = (2, 40)  # the least and the largest side; chosen so that labels fit and a PNG stays under 300 MB
_TITLE_CHARS_PER_INCH = 12.5  # in its font
_WIDE_RANGE = 4  # chosen: an axis is logarithmic if its largest value is over this many times its smallest
_FORMATS = ("pdf", "png", "svg")
_STYLE: Any = {"font.size": 9, "text.parse_math": False, "text.usetex": False, "pdf.fonttype": 42}
MAX_VECTOR_POINTS = 20_000  # chosen: more points are rasterised, which keeps a PDF small and quick to open
_MAX_TICKS = 12  # on a colour bar; chosen so that their labels fit


@contextmanager
def figure_file(path: PathLike, title: str, emulated: Sequence[str], inches: tuple[float, float]) -> Iterator[Figure]:
    """Yield a figure to draw on. Then add the title, the legend and a notice of what was `emulated`, and save it."""
    suffix = Path(path).suffix.removeprefix(".").lower()
    if suffix not in _FORMATS:
        raise InputError(f"{path}: a plot is written as {', '.join(_FORMATS)}. End the name in one of those.")
    if len(inches) != 2 or not all(_INCHES[0] <= side <= _INCHES[1] for side in inches):
        raise InputError(f"A figure's size is its width and height, each from {_INCHES[0]} to {_INCHES[1]} inches.")
    with mpl.rc_context(_STYLE):
        figure = Figure(figsize=inches, layout="constrained")
        yield figure
        entries: dict[str, Any] = {}
        for axes in figure.axes:
            if axes.get_label() != "<colorbar>":
                axes.grid(alpha=0.25, linewidth=0.5)
                axes.spines[["top", "right"]].set_visible(False)
                entries |= {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
        if entries:
            _add_legend(figure, entries)
        notice, width = emulation_notice(emulated), int(inches[0] * _TITLE_CHARS_PER_INCH)
        lines = [line for text in (title, notice) for line in textwrap.wrap(text or "", width)]
        if lines:
            figure.suptitle("\n".join(lines), fontsize=10)
        if notice:
            figure.text(0.5, 0.5, "EMULATED", size=48, color="0.5", alpha=0.25, ha="center", va="center", rotation=20)
        figure.savefig(image := io.BytesIO(), format=suffix, dpi=200)
    write_output(path, image.getvalue(), "plot")


def _add_legend(figure: Figure, entries: Mapping[str, Any]) -> None:
    """Below the axes, in as many columns as fit the figure's width."""
    for columns in range(4, 0, -1):
        style: dict[str, Any] = {"loc": "outside lower center", "frameon": False, "fontsize": 8, "columnspacing": 1.2}
        legend = figure.legend(list(entries.values()), list(entries), ncols=columns, **style)
        if columns == 1 or legend.get_window_extent().width <= figure.bbox.width:
            return
        legend.remove()


def log_ticks(values: np.ndarray) -> np.ndarray | None:
    """Return the ticks of a logarithmic axis for values that span a wide range, and None for a linear axis."""
    if values.min() <= 0 or values.max() <= _WIDE_RANGE * values.min():
        return None
    decades, span = np.arange(np.floor(np.log10(values.min())), np.log10(values.max()) + 1), values.max() / values.min()
    return np.outer(10.0**decades, (1, 1.5, 2, 3, 5, 7) if span < 10 else (1, 2, 5) if span < 200 else (1,)).ravel()


def use_log_scale_if_wide(axes: Axes, name: str, values: np.ndarray) -> None:
    if (ticks := log_ticks(values)) is not None:
        axes.set(**{f"{name}scale": "log"})
        axis = axes.xaxis if name == "x" else axes.yaxis
        axis.set(major_locator=FixedLocator(ticks.tolist()), major_formatter="{x:g}", minor_formatter="")


def mark_pick(axes: Axes, pick: Pick, point: Sequence[float]) -> None:
    """The marks are hollow and differ in shape and size, since several picks may be one row."""
    marker, size = _PICK_MARKS.get(pick.name, ("p", 10))
    axes.plot(*point, marker, color="black", mfc="none", ms=size, mew=0.9, zorder=5, label=pick.rule)


def swept_setting(table: pd.DataFrame) -> Column | None:
    """Return the setting by which points are coloured: the core clock if it was swept, or else another one."""
    varying, settings = varying_parameters(table), (*CLOCK_PARAMETERS, MEMORY_CLOCK, POWER_LIMIT)
    return next((column(table, name) for name in settings if name in varying), None)


def colour_steps(colour: Column) -> tuple[np.ndarray, dict[int, str]]:
    """Return each row's step on a colour scale with a step for each distinct value, and the ticks' labels."""
    codes, values = pd.factorize(sortable(colour.values), sort=True, use_na_sentinel=False)
    every = -(-len(values) // _MAX_TICKS)
    return codes, {step: exact_text(value) for step, value in enumerate(values.tolist()) if step % every == 0}


def scatter(axes: Axes, rows: pd.DataFrame, points: np.ndarray, colour: Column | None, size: float) -> None:
    """Draw the rows, with a cross for each whose clock was not held."""
    style: dict[str, Any] = {"alpha": 0.65, "s": size, "rasterized": len(rows) > MAX_VECTOR_POINTS}
    colours = np.tile(mpl.colors.to_rgba(POINT_COLOUR), (len(rows), 1))
    if colour:
        steps = colour_steps(colour)[0]
        colours = _colour_scale(steps).to_rgba(steps)
    order = np.random.default_rng(0).permutation(len(rows))  # or the clock that was swept last would hide the others
    points, colours, off = points[order], colours[order], rows_with(rows, "clock_held", False).to_numpy()[order]
    if off.any():
        axes.scatter(points[off, 0], points[off, 1], c=colours[off], marker="x", linewidths=0.7, zorder=1.5, **style)
        axes.plot([], [], "x", color="0.35", ms=4, label=f"{CLOCK_NOT_HELD.capitalize()} ({off.sum()})")
    axes.scatter(points[~off, 0], points[~off, 1], c=colours[~off], linewidths=0, **style)


def add_colour_bar(figure: Figure, colour: Column) -> None:
    steps, labels = colour_steps(colour)
    bar = figure.colorbar(_colour_scale(steps), ax=figure.axes, label=colour.label, pad=0.02, aspect=30)
    bar.set_ticks(list(labels), labels=list(labels.values()))


def _colour_scale(steps: np.ndarray) -> ScalarMappable:
    count = steps.max() + 1
    return ScalarMappable(mpl.colors.Normalize(-0.5, count - 0.5), mpl.colormaps["viridis"].resampled(count))
