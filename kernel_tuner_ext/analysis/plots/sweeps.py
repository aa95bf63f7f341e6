"""The figure of a cache's sweeps."""

import numpy as np
import pandas as pd

from kernel_tuner_ext.analysis.notes import CLOCK_NOT_HELD, title_of
from kernel_tuner_ext.analysis.plots import figures
from kernel_tuner_ext.analysis.quantities import column
from kernel_tuner_ext.analysis.sweeps import NO_SWEEP, Sweep, find_sweeps, sweep_panels
from kernel_tuner_ext.caches.table import Results, table_of
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.files import PathLike

_STYLES: dict[str, dict] = {
    "curve": {"marker": "o", "ms": 3.5, "lw": 1, "color": figures.POINT_COLOUR},
    "best": {"ls": "--", "lw": 1, "color": "0.35"},
    "off": {"marker": "x", "ls": "", "ms": 7, "color": "black"},
    "model": {"lw": 1, "color": figures.FRONT_COLOUR},
}


def plot_sweeps(
    table: Results, path: PathLike, title: str | None = None, *, inches: tuple[float, float] | None = None
) -> None:
    """Draw time, power and energy against each clock or power limit that was swept.

    Args:
        table: A table from `read_cache`, or what `tune_kernel` returns. One without a sweep raises `InputError`.
        path: A PDF, PNG or SVG file to write.
        title: By default, the kernel and the device. "" leaves it out.
        inches: The figure's width and height.

    Example:
        >>> from kernel_tuner_ext.caches import read_cache
        >>> plot_sweeps(read_cache("sweep.json"), "sweep.png")
    """
    table = table_of(table)
    if not (sweeps := find_sweeps(table)):
        raise InputError(NO_SWEEP)
    title, inches = title_of(table) if title is None else title, inches or (8.4, 0.7 + 2.6 * len(sweeps))
    with figures.figure_file(path, title, table.attrs["emulated"], inches) as figure:
        for part, sweep in zip(figure.subfigures(len(sweeps), squeeze=False).flat, sweeps, strict=True):
            panels = sweep_panels(table, sweep)
            for axes, (quantity, shown) in zip(part.subplots(1, len(panels), squeeze=False).flat, panels, strict=True):
                for name, (values, style) in sweep_lines(sweep, quantity).items():
                    axes.plot(values * shown.factor, **_STYLES[style], label=name)
                if sweep.model:
                    axes.axvline(sweep.model.ridge_mhz, color="0.4", ls=":", lw=1, label="Ridge")
                axes.set(xlabel=column(table, sweep.setting).label, ylabel=shown.label)


def sweep_lines(sweep: Sweep, quantity: str) -> dict[str, tuple[pd.Series, str]]:
    """Return the series of one panel by their names in the legend, each with the name of its style."""
    values = sweep.curve[quantity].dropna()
    lines = {"One configuration": (values, "curve")}
    if quantity in sweep.best and not (best := sweep.best[quantity].dropna()).equals(values):
        lines["Best at each setting"] = (best, "best")
    if len(off := values[~sweep.curve["held"][values.index]]):
        lines[CLOCK_NOT_HELD.capitalize()] = (off, "off")
    if quantity == "power" and sweep.model:
        clocks = np.linspace(values.index[0], values.index[-1], 200)
        lines["Fitted model"] = (pd.Series(sweep.model.power_w(clocks), clocks), "model")
    return lines
