"""The scores of `kte model evaluate`. Each case has a table of its own, since one for all would exceed 100 columns."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kernel_tuner_ext.cli._output import print_columns

if TYPE_CHECKING:
    import pandas as pd

_SCORES = {
    "n": ("n", "{}"),
    "mape": ("MAPE", "{:.1f}%"),
    "median_error": ("Median\nerror", "{:.1f}%"),
    "median_ratio": ("Median\npred./true", "{:.2f}"),
    "within_25": ("Within\n25%", "{:.0f}%"),
    "within_50": ("Within\n50%", "{:.0f}%"),
    "rank_correlation": ("Rank\ncorr.", "{:.3f}"),
    "coverage": ("In 90%\ninterval", "{:.0f}%"),
}
_CASE_WORDS = {"experiment": "{}", "key": "{}", "rows": "{} rows"}


def print_scores(scores: pd.DataFrame) -> None:
    """A row for each model."""
    for case, rows in _cases(scores):
        columns = [(heading, _cells(rows[name], name)) for name, (heading, _) in _SCORES.items()]
        print_columns(f"\nHeld-out predictions: {case}", [("Model", list(rows["model"])), *columns])


def print_errors_by_gpu(scores: pd.DataFrame) -> None:
    """A row for each held-out GPU, with each model's MAPE and the hybrid's coverage."""
    for case, rows in _cases(scores):
        errors, coverage = (rows.set_index(["gpu", "model"])[name].unstack(sort=False) for name in ("mape", "coverage"))
        columns = [(model.replace("_", "\n"), _cells(errors[model], "mape")) for model in errors]
        columns += [("In hybrid's\ninterval", _cells(coverage["hybrid"], "coverage"))]
        print_columns(f"\nMAPE with each GPU held out in turn: {case}", [("GPU", list(errors.index)), *columns])


def _cases(scores: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    names = [name for name in _CASE_WORDS if name in scores]
    for case, rows in scores.groupby(names, sort=False) if names else ():
        yield ", ".join(_CASE_WORDS[name].format(value) for name, value in zip(names, case, strict=True)), rows


def _cells(values: pd.Series, score: str) -> list[str]:
    return ["" if math.isnan(value) else _SCORES[score][1].format(value) for value in values]
