"""Fitting the three kinds of model. Settings and intervals come from cross-validation on the training data alone."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy

from kernel_tuner_ext.models.learning.boosters import booster_of, trees_of_booster, trees_of_forest
from kernel_tuner_ext.models.learning.examples import Examples, Fold
from kernel_tuner_ext.models.learning.regressor import FEATURE_COLUMNS, Regressor

_COVERAGE, _COVERAGE_SLACK = 0.9, 0.05  # of an interval, as the commands promise
_LEAST_GAIN = 1e-4  # in the logarithm of a prediction; less is rounding

# docs/figures.md names the data on which these were chosen. More and larger trees take more time, and a larger file.
_BOOSTING = {
    "objective": "reg:pseudohubererror",
    "huber_slope": 0.3,
    "eta": 0.06,
    "subsample": 0.7,
    "colsample_bynode": 0.3,
    "min_child_weight": 1.5,
    "base_score": 0.0,
    "max_bin": 64,
    "nthread": 1,
    "seed": 0,
}
_FOREST = {"n_estimators": 60, "max_features": 0.5, "max_leaf_nodes": 512, "random_state": 0}
_EXTRA_TREES = {"n_estimators": 30, "max_features": 0.4, "max_leaf_nodes": 256, "random_state": 0}

Settings = Mapping[float | None, Sequence[int]]
"""What a hybrid may choose from: boosting rounds, by the penalty of the linear term. None leaves that term out."""

_ANY_SETTINGS: Settings = dict.fromkeys((None, 10.0), (0, 20, 40, 80, 160, 320))


class Fit(NamedTuple):
    """`errors` are log(predicted / measured) of each example while it was held out, and NaN if it never was."""

    regressor: Regressor
    errors: np.ndarray


def fit(
    kind: str,
    examples: Examples,
    measured: np.ndarray,
    folds: Sequence[Fold],
    held_out: Examples | None = None,
    settings: Settings | None = None,
    *,
    groups: np.ndarray | None = None,
) -> Fit:
    """Fit the positive values `measured`. The `folds` should hold out what will be new when the regressor is used.

    `held_out` replaces `examples` on the held-out side of each fold, if less may be known about an example there.
    `groups` labels the examples that err alike, as for `margin_of`.
    """
    truth, held_out = np.log(measured), examples if held_out is None else held_out
    folds = [(train, test) for train, test in folds if train.any() and test.any()]
    if kind == "hybrid":
        regressor, errors = _fit_best_hybrid(examples, held_out, truth, folds, settings or _ANY_SETTINGS)
    else:
        learn = {"forest": _fit_forest, "analytical": lambda known, _: _unfitted(kind, known.inputs)}[kind]
        regressor = learn(examples, truth)
        errors = [learn(examples[a], truth[a]).log_predict(held_out[b]) - truth[b] for a, b in folds]
    by_example = np.full(len(truth), np.nan)
    for error, (_, test) in zip(errors, folds, strict=True):
        by_example[test] = error
    return Fit(replace(regressor, margin=margin_of(by_example / held_out.distance, groups)), by_example)


def margin_of(errors: np.ndarray, groups: np.ndarray | None = None, *, one_cause: bool = False) -> float | None:
    """The conformal quantile of the errors of those examples that were held out.

    Examples of one group, such as a GPU, err alike. A few groups show less of the spread than a new one will have, so
    the margin grows as the bound of a prediction interval does for so few values. `one_cause` says that each group's
    errors amount to a single value. Then the spread itself is uncertain, and the margin grows by Student's t.
    """
    is_known = np.isfinite(errors)
    sizes = np.sort(np.abs(errors[is_known]))
    rank = math.ceil(_COVERAGE * (len(sizes) + 1))
    if rank > len(sizes):
        return None
    count, level = math.inf if groups is None else len(np.unique(groups[is_known])), (1 + _COVERAGE) / 2
    growth = scipy.special.stdtrit(count, level) / scipy.special.ndtri(level) if one_cause else math.sqrt(1 + 1 / count)
    return float(sizes[rank - 1] * growth)


def margin_for_new_group(errors: np.ndarray, groups: np.ndarray) -> float | None:
    """None unless the other groups' margin covers each group about as often as it should. That takes three groups."""
    is_known = np.isfinite(errors)
    errors, groups = errors[is_known], groups[is_known]
    if len(names := np.unique(groups)) < 3:
        return None
    covered = (np.mean(np.abs(errors[groups == name]) <= (margin_of(errors[groups != name]) or 0)) for name in names)
    return margin_of(errors) if all(abs(share - _COVERAGE) <= _COVERAGE_SLACK for share in covered) else None


def helps(errors: np.ndarray, before: np.ndarray, groups: np.ndarray, *, surely: bool = True) -> bool:
    """Whether held-out groups err less than `before`: by two standard errors if `surely`, and otherwise by one."""
    gains = pd.Series(np.abs(before) - np.abs(errors)).groupby(groups).mean().dropna()
    return len(gains) > 1 and bool(gains.mean() > (2 if surely else 1) * gains.sem() + _LEAST_GAIN)


def _unfitted(kind: str, *tables: pd.DataFrame) -> Regressor:
    """A regressor that knows its features' ranges, and has learnt nothing yet."""
    table = pd.concat(tables, axis=1).replace([np.inf, -np.inf], np.nan).dropna(axis=1, how="all")
    values = table.to_numpy(float)
    summaries = [summary(values, axis=0) for summary in (np.nanmin, np.nanmax, np.nanmedian)]
    return Regressor(kind, pd.DataFrame(dict(zip(FEATURE_COLUMNS, [*summaries, 0.0, 0.0], strict=True)), table.columns))


def _fit_forest(examples: Examples, truth: np.ndarray) -> Regressor:
    from sklearn.ensemble import RandomForestRegressor

    blank = _unfitted("forest", examples.inputs)
    forest = RandomForestRegressor(**_FOREST).fit(blank.matrix(examples), truth - examples.reference)
    trees = booster_of(trees_of_forest(forest), len(blank.features))
    return replace(blank, features=blank.features.assign(importance=forest.feature_importances_), trees=trees)


def _fit_best_hybrid(
    examples: Examples, held_out: Examples, truth: np.ndarray, folds: Sequence[Fold], settings: Settings
) -> tuple[Regressor, list[np.ndarray]]:
    """The hybrid whose settings err least on the folds, and its errors there."""
    errors: dict[tuple[float | None, int], list[np.ndarray]] = {}
    for ridge, choices in settings.items():
        for train, test in folds:
            linear, booster, forest = _learn(examples[train], truth[train], ridge, max(choices))
            rows, error = linear.matrix(held_out[test]), linear.log_predict(held_out[test]) - truth[test]
            smooth = forest.predict(rows)
            for rounds in choices:
                learnt = (booster.inplace_predict(rows, iteration_range=(0, rounds)) + smooth) / 2 if rounds else 0
                errors.setdefault((ridge, rounds), []).append(error + learnt)
    without_folds = next((ridge, rounds) for ridge, choices in settings.items() for rounds in choices if rounds)
    ridge, rounds = min(errors, key=lambda key: np.abs(np.concatenate(errors[key])).mean(), default=without_folds)
    linear, booster, forest = _learn(examples, truth, ridge, rounds)
    # A feature's importance is the squared error that it removes, in the linear term and in the trees.
    rows = linear.matrix(examples)
    removed = linear.features["slope"].to_numpy() ** 2 * rows.var(axis=0)
    both = [*trees_of_booster(booster), *trees_of_forest(forest)] if rounds else []
    if (trees := booster_of(both, len(linear.features), weight=0.5)) is not None:
        by_name = booster.get_score(importance_type="total_gain")
        gains = np.array([by_name.get(f"f{i}", 0.0) for i in range(len(removed))])
        removed += trees.inplace_predict(rows).var() * (gains / (gains.sum() or 1) + forest.feature_importances_) / 2
    features = linear.features.assign(importance=removed / (removed.sum() or 1))
    return replace(linear, features=features, trees=trees), errors.get((ridge, rounds), [])


def _learn(examples: Examples, truth: np.ndarray, ridge: float | None, rounds: int) -> tuple[Regressor, Any, Any]:
    """The linear part of a hybrid, and the booster and the extra trees that each learn what is left.

    With few examples, a booster's steps fall in arbitrary places. The mean with the extra trees smooths them.
    """
    import xgboost
    from sklearn.ensemble import ExtraTreesRegressor

    linear = _unfitted("hybrid", examples.inputs, examples.derived)
    rows, residual = linear.matrix(examples), truth - examples.analytical
    slopes = np.zeros(rows.shape[1])
    if ridge is not None:
        spread = np.where(rows.std(axis=0) > 1e-9, rows.std(axis=0), np.inf)
        scaled = (rows - rows.mean(axis=0)) / spread
        slopes = np.linalg.solve(scaled.T @ scaled + ridge * np.eye(len(spread)), scaled.T @ residual) / spread
    intercept = float(np.median(residual - rows @ slopes))
    rest = residual - rows @ slopes - intercept
    depth = int(np.clip(math.log2(len(rows)) - 3, 3, 8))
    booster = xgboost.train({**_BOOSTING, "max_depth": depth}, xgboost.DMatrix(rows, rest, nthread=1), rounds)
    forest = ExtraTreesRegressor(**_EXTRA_TREES).fit(rows, rest)
    return replace(linear, features=linear.features.assign(slope=slopes), intercept=intercept), booster, forest
