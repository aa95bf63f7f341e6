"""The page about a model's breakdown."""

import pandas as pd

from kernel_tuner_ext.analysis.report import charts
from kernel_tuner_ext.analysis.report.rendering import render
from kernel_tuner_ext.analysis.tables import Cells, rounded

_MEASURED = {"time": "Time (ms)", "energy": "Energy (J)", "energy_uncertainty": "± (J)", "power": "Power (W)"}


def modules_page(table: pd.DataFrame, device: str, summary: str, *, emulated: bool) -> str:
    """`table` is a `Breakdown`'s, and `summary` says how far its parts are from the whole."""
    parts, known = table[table["is_part"]], {key: name for key, name in _MEASURED.items() if table[key].count()}
    columns: Cells = [("Module", list(table.index)), ("Type", list(table["type"]))]
    columns += [("Calls", list(map(str, table["calls"]))), ("Part", ["yes" * each for each in table["is_part"]])]
    columns += [(name, list(map(rounded, table[key].tolist()))) for key, name in known.items()]
    bars = [charts.modules(parts, key, known[key]) for key in ("time", "energy") if key in known]
    values = {"summary": summary, "emulated": emulated, "bars": bars, "columns": columns}
    return render("modules.html.j2", None, title=f"Modules on {device}", **values)
