"""Fronts, picks, plots and reports from what `read_cache` or `tune_kernel` returns. Nothing here needs a GPU.

Where a function takes `objectives`, they are keys of the table, with `max:` or `min:` before a key to set its
direction. "energy" stands for the most accurate sensor's. The default is time, and energy or else efficiency.
"""

import importlib
from typing import Any

_HOMES = {  # imported on first use, since Matplotlib and Plotly take longer to load than a front takes to find
    "latex": ["latex_picks", "latex_sweeps", "latex_table"],
    "networks": ["read_network"],
    "pareto": ["pareto_front"],
    "picks": ["Pick", "find_picks"],
    "plots.front": ["plot_efficiency", "plot_front"],
    "plots.overlay": ["plot_overlay"],
    "plots.sweeps": ["plot_sweeps"],
    "report.page": ["write_report"],
    "savings": ["split_saving"],
    "selection": ["select_rows"],
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
