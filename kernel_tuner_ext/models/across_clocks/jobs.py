"""`kte model` across clocks: training, predicting, and the experiments with one and with three known cells."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from kernel_tuner_ext.caches.columns import key_of_kind
from kernel_tuner_ext.errors import InputError, KteWarning
from kernel_tuner_ext.files import PathLike
from kernel_tuner_ext.models.across_clocks.model import DERIVED_ENERGY, ClockModel, with_energy
from kernel_tuner_ext.models.across_clocks.sweeps import clocks_of
from kernel_tuner_ext.models.across_clocks.training import ONE, SEVERAL
from kernel_tuner_ext.models.base import Model
from kernel_tuner_ext.models.evaluation import Evaluation
from kernel_tuner_ext.models.learning.examples import row_labels
from kernel_tuner_ext.models.learning.regressor import KINDS
from kernel_tuner_ext.models.training_data import Caches, TrainingData, read_for_prediction

_SWEPT = 5  # configurations that the experiments know at every cell: as many as docs/models.md advises
_DRAWS = 8  # of those, since the error depends much on which they are

_EXPERIMENTS = {"new_clock": (ONE, [(0.5, 1)]), "three_cells": (SEVERAL, [(1, 1), (0, 1), (0.5, 0)])}
"""The cells that are known of every configuration, each by its place between the lowest and the highest clocks."""


def _keys(caches: Caches, data: TrainingData) -> list[str]:
    lacks_energy = key_of_kind("power", caches.keys) and not key_of_kind("energy", caches.keys)
    return [*caches.keys, DERIVED_ENERGY] if lacks_energy and not data.objectives else caches.keys


def train(data: TrainingData, kind: str) -> ClockModel:
    caches = Caches(data)
    return ClockModel.train(caches.rows, _keys(caches, data), caches.about, kind)


def predict(model: Model, source: PathLike, freq: Sequence[int] = (), mem_freq: Sequence[int] = ()) -> pd.DataFrame:
    table = read_for_prediction(source, model.about)
    if table.attrs["emulated"]:
        warnings.warn(f"{source} holds emulated values, so the predictions are not about a real device.", KteWarning, 2)
    return model.predict(table, freq, mem_freq)


def evaluate(data: TrainingData, *, draws: int | None = None, kinds: Sequence[str] = KINDS) -> Evaluation:
    """Five configurations are known at all cells, and the others at one or three. The five are drawn several times."""
    caches = Caches(data)
    clocks, keys = clocks_of(caches.parameters), _keys(caches, data)
    named, others = list(filter(None, clocks)), [name for name in caches.parameters if name not in clocks]
    rows = with_energy(caches.rows, keys).dropna(subset=["time", *keys])
    means = rows.groupby(labels := row_labels(rows, [*others, *named]))[sorted({"time", *keys})].transform("mean")
    rows = rows.assign(**means)[~labels.duplicated()]  # several caches may have the same cell
    config, cells = row_labels(rows, others), rows.set_axis(row_labels(rows, [*others, *named]))
    at_middle, counts = _at(rows, clocks, _EXPERIMENTS["new_clock"][1]), config.value_counts().sort_index()
    swept = counts.index[(counts == counts.max()) & (counts > 1) & counts.index.isin(config[at_middle])]
    if len(swept) <= _SWEPT:
        raise InputError(
            f"{len(swept)} configurations were swept over {named[0]}, and an evaluation takes {_SWEPT + 1} or more. "
            "`kte model train --use clocks` needs only one."
        )
    evaluation = Evaluation("clocks", caches.summary)
    for experiment, (situation, places) in _EXPERIMENTS.items():
        given = _at(rows, clocks, places)
        for draw in range((draws or _DRAWS) if counts.max() > len(places) else 0):
            known = rows[given | config.isin(np.random.default_rng(draw).choice(swept, _SWEPT, replace=False))]
            for kind in kinds:
                model = ClockModel.train(known, keys, caches.about, kind, situation)
                estimates = model.estimate(known)
                actual = cells[keys].reindex(row_labels(estimates, [*others, *named]))
                cases = estimates[[*others, *named]].assign(experiment=experiment, rows="all", group=f"draw {draw}")
                evaluation.add_model(model, cases, actual, estimates)
            if situation == ONE:
                middle = rows[given].set_axis(config[given])[keys].reindex(row_labels(estimates, others))
                for key in keys:
                    evaluation.add("unchanged", key, cases, actual[key], middle[key])
    return evaluation


def _at(rows: pd.DataFrame, clocks: Sequence[str], places: Sequence[tuple[float, float]]) -> pd.Series:
    """Which rows are at these places. A sweep of the memory clock alone goes by the places along the core clock."""
    found, ranges = pd.Series(False, rows.index), {name: sorted(set(rows[name])) for name in clocks if name}
    ranges = {name: values for name, values in ranges.items() if len(values) > 1}
    for place in places:
        cell = {
            name: own[int(share * (len(own) - 1))] for (name, own), share in zip(ranges.items(), place, strict=False)
        }
        found |= (rows[list(cell)] == pd.Series(cell, dtype=float)).all(axis=1)
    return found
