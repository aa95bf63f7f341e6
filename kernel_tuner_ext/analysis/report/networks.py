"""The report's section on a network."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from kernel_tuner_ext.analysis.networks import SUM_PREFIX, NetworkFolder
from kernel_tuner_ext.analysis.quantities import quantities_of
from kernel_tuner_ext.analysis.report import charts
from kernel_tuner_ext.analysis.tables import Cells, rounded

_UNITS = {"time": "µs", "energy": "mJ"}  # a thousandth of what caches store


def network_section(network: NetworkFolder, tables: Mapping[str, pd.DataFrame | None]) -> dict[str, Any]:
    """`tables` are the layers' by the names of their caches. A layer without one has no values, and the sum none."""
    layers = network.layers
    least = pd.DataFrame([_least(tables[name]) for name in layers["cache"]], layers.index, dtype=float) * 1000
    cells: Cells = [("Layer", [*layers["layer"], "All nodes"]), ("Nodes", [*map(str, layers["nodes"]), ""])]
    for kind in (kind for kind in _UNITS if kind in least):
        costs = least[kind] * layers["nodes"]
        total = costs.sum(skipna=False)
        cells.append((f"Least {kind} ({_UNITS[kind]})", [*map(rounded, least[kind]), rounded(total)]))
        cells.append((f"Share of {kind}", [*(f"{x:.1%}" if x > 0 else "" for x in costs / costs.sum()), ""]))
    front, chart = network.front, None
    if front is not None and front.shape[1] == 2 and len(front):
        kinds = ["time" if key == f"{SUM_PREFIX}time" else "energy" for key in front]
        chart = charts.sums(front * 1000, [f"Sum of {kind} ({_UNITS[kind]})" for kind in kinds])
    return {"name": network.path.resolve().name, "layers": cells, "chart": chart}


def _least(table: pd.DataFrame | None) -> dict[str, float]:
    return {} if table is None else {kind: each.min() for kind, each in quantities_of(table).items() if kind in _UNITS}
