"""Evaluating the models on caches: on new configurations, on a new workload and on new clocks."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from kernel_tuner_ext.errors import InputError, KteWarning
from kernel_tuner_ext.models.across_clocks import ClockModel
from kernel_tuner_ext.models.examples import group_folds
from kernel_tuner_ext.models.regressor import KINDS
from kernel_tuner_ext.models.trials import Trials
from kernel_tuner_ext.models.within_space import WORKLOAD, SpaceModel, kernels_of

_SWEPT, _DRAWS = 5, 8


def space_experiments(
    rows: pd.DataFrame,
    parameters: Sequence[str],
    train: Callable[..., SpaceModel],
    kinds: Sequence[str],
    situation: str,
) -> Trials:
    """Five folds over the configurations, and over whole workloads if there are several.

    `train(rows, kind=, only=)` makes a model, and `situation` is the one to judge it in for new configurations.
    """
    experiments = [("new_config", situation, group_folds(kernels_of(rows, parameters), seed=1))]
    if situation != "parameters":
        unseen = "new_workload" if situation == "schedule" else "new_workload_columns"
        experiments.append(("new_workload", unseen, group_folds(rows[WORKLOAD], seed=1)))
    trials = Trials()
    for experiment, only, folds in experiments:
        for known, held in folds:
            test = rows[held]
            cases = test[list(parameters)].assign(experiment=experiment, rows="all", group=test[WORKLOAD])
            for kind in kinds:
                model = train(rows[known], kind=kind, only=only if rows[known][WORKLOAD].nunique() > 1 else situation)
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", KteWarning)  # leaving the training data is the point
                    estimates = model.predict(test)
                for key in model.regressors:
                    trials.add_model(model, key, cases, test[key], estimates)
            for key in model.regressors:
                medians = test[WORKLOAD].map(rows[known].groupby(WORKLOAD)[key].median())
                trials.add_baseline("median", key, cases, test[key], medians.fillna(rows[known][key].median()))
    return trials


def clock_experiments(rows: pd.DataFrame, keys: Sequence[str], parameters: Sequence[str], clock: str) -> Trials:
    """Every configuration is known at the middle clock, and five at all clocks. The five are drawn several times."""
    others = [name for name in parameters if name != clock]
    rows = rows.dropna(subset=["time", *keys])
    config, clocks = _names(rows, others), sorted(set(rows[clock]))
    at_middle = (rows[clock] == clocks[(len(clocks) - 1) // 2]) if clocks else rows[clock].isna()
    counts = config.value_counts().sort_index()
    swept = counts.index[(counts == counts.max()) & (counts > 1) & counts.index.isin(config[at_middle])]
    if len(swept) <= _SWEPT:
        raise InputError(
            f"{len(swept)} configurations were swept over {clock}, and an evaluation takes {_SWEPT + 1} or more. "
            "`kte model train --use clocks` needs only one."
        )
    trials, cells = Trials(), rows.set_axis(_names(rows, [*others, clock]))
    for draw in range(_DRAWS):
        known = rows[at_middle | config.isin(np.random.default_rng(draw).choice(swept, _SWEPT, replace=False))]
        for kind in KINDS:
            model = ClockModel.train(known, keys, parameters, clock, kind, situations=["one_clock"])
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", KteWarning)
                estimates = model.predict(known)
            actual = cells[list(keys)].reindex(_names(estimates, [*others, clock]))
            cases = estimates[[*others, clock]].assign(experiment="new_clock", rows="all", group=f"draw {draw}")
            for key in keys:
                trials.add_model(model, key, cases, actual[key], estimates)
        middle = rows[at_middle].set_axis(config[at_middle])[list(keys)].reindex(_names(estimates, others))
        for key in keys:
            trials.add_baseline("unchanged", key, cases, actual[key], middle[key])
    return trials


def _names(rows: pd.DataFrame, columns: Sequence[str]) -> pd.Series:
    return pd.Series(map(str, rows[list(columns)].astype(object).to_numpy().tolist()), rows.index, object)
