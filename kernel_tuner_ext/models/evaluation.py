"""The record of an evaluation: what each model predicted for what it had not seen, and how good that was."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from kernel_tuner_ext.models.base import Model

_CASE = ("experiment", "rows", "key", "model")  # the columns that tell one result from another


class Evaluation:
    """Experiments add their predictions, and the tables are read afterwards.

    Attributes:
        summary: The use, and what was read and held out.
        distrusted: The measurements that the audit across GPUs found fault with.
    """

    def __init__(self, use: str, summary: Mapping[str, Any]) -> None:
        self.summary, self.distrusted = {"use": use, **summary}, pd.DataFrame()
        self._predictions: list[pd.DataFrame] = []
        self._importance: list[dict[str, Any]] = []

    def add(self, model: str, key: str, cases: pd.DataFrame, actual: pd.Series, *estimates: pd.Series) -> None:
        """`cases` have at least `experiment`, `rows` and `group`. `estimates` are predictions, then any interval."""
        values = dict(zip(("actual", "predicted", "low", "high"), map(np.asarray, (actual, *estimates)), strict=False))
        self._predictions.append(cases.assign(model=model, key=key, **values).dropna(subset="actual"))

    def add_model(
        self, model: Model, cases: pd.DataFrame, actual: Mapping[str, Any], estimates: pd.DataFrame, kind: str = ""
    ) -> None:
        """`estimates` are what `model.estimate` gave. The importance is that of each key's first regressor."""
        for key in model.keys:
            regressor = next(iter(model.regressors[key].values()))
            columns = (estimates[f"predicted_{key}{end}"] for end in ("", "_low", "_high"))
            self.add(kind or regressor.kind, key, cases, actual[key], *columns)
            if regressor.kind != "analytical" and len(cases):
                case = {**cases[["experiment", "rows"]].iloc[0], "key": key, "model": regressor.kind}
                shares = regressor.features["importance"].items()
                self._importance += [case | {"feature": name, "importance": share} for name, share in shares]

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """One row for each held-out value, model and experiment."""
        return pd.concat(self._predictions, ignore_index=True) if self._predictions else pd.DataFrame()

    @cached_property
    def importance(self) -> pd.DataFrame:
        """Each feature's share of what a model learnt, averaged over an experiment's fits, largest first."""
        table = pd.DataFrame(self._importance, columns=[*_CASE, "feature", "importance"])
        means = table.groupby([*_CASE, "feature"], as_index=False).mean()
        return means.sort_values([*_CASE, "importance"], ascending=[True, True, True, True, False])

    @cached_property
    def scores(self) -> pd.DataFrame:
        return scores(self.predictions.query("experiment != 'other_gpus'"))

    @cached_property
    def scores_by_gpu(self) -> pd.DataFrame:
        """With each GPU held out in turn. Empty for the other uses."""
        rows = self.predictions.query("experiment in ('new_gpu', 'other_gpus', 'new_gpu_calibrated')")
        case = ["experiment", "key"] if self.summary["use"] == "gemm" else ["rows"]
        return scores(rows.assign(gpu=rows["group"]), ["gpu", *case, "model"])


def scores(predictions: pd.DataFrame, by: Sequence[str] = _CASE) -> pd.DataFrame:
    """One row for each case. Errors and shares are percentages, and ranks are compared within each `group`."""
    cases = predictions.groupby(list(by), sort=False)
    return pd.DataFrame([{**dict(zip(by, case, strict=True)), **_score(rows)} for case, rows in cases])


def _score(rows: pd.DataFrame) -> dict[str, float]:
    ratio = rows["predicted"] / rows["actual"]
    error = 100 * (ratio - 1).abs()
    covered = rows["actual"].between(rows["low"], rows["high"])[rows["low"].notna()]
    groups = (group[["predicted", "actual"]] for _, group in rows.groupby("group"))
    correlations = [group.corr("spearman").iat[0, 1] for group in groups if group.nunique().min() > 1]
    return {
        "n": len(rows),
        "mape": error.mean(),
        "median_error": error.median(),
        "median_ratio": ratio.median(),
        "within_25": 100 * (error <= 25).mean(),
        "within_50": 100 * (error <= 50).mean(),
        "rank_correlation": float(np.mean(correlations)) if correlations else np.nan,
        "coverage": 100 * covered.mean(),
    }
