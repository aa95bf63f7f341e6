"""Transfer between layers: where tuning time is worth spending, and where a layer's search should start."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from kernel_tuner_ext.core import Problem
from kernel_tuner_ext.workflows import neighbours
from kernel_tuner_ext.workflows.network.front import TunedLayer

_LEAST_PRIOR_ROWS = 8
"""Fewer rows than this say too little about a space to be a prior."""


def shares(layers: Sequence[TunedLayer]) -> list[float]:
    """Each layer's share of the sum of the best costs, averaged over the objectives.

    A layer without a result counts as much as the costliest.
    """
    best = np.array([np.fmin.reduce(layer.costs, axis=0, initial=np.nan) for layer in layers])
    best = np.where(np.isnan(best), np.nan_to_num(np.fmax.reduce(best, axis=0), nan=1.0), best)
    return (best / best.sum(axis=0)).mean(axis=1).tolist()


def nearest_layers(layer: TunedLayer, layers: Sequence[TunedLayer]) -> list[TunedLayer]:
    """The other layers of the same operator that have results and are nearest in size."""

    def distance(other: TunedLayer) -> float:
        return neighbours.doublings(layer.layer.sketch.workload, other.layer.sketch.workload)

    known = [other for other in layers if other is not layer and np.isfinite(other.costs).any()]
    return sorted((other for other in known if distance(other) < math.inf), key=distance)[: neighbours.NEAREST]


def starting_from(problem: Problem, others: Sequence[TunedLayer]) -> Problem:
    """The same problem, whose search starts with the others' best configurations, fitted to its extents."""
    rows = (other.rows[best] for other in others for key in other.keys if (best := other.best(key)) is not None)
    return neighbours.starting_from(problem, rows)


def priors(others: Sequence[TunedLayer]) -> list[pd.DataFrame]:
    """The others' rows, where they are enough for a model to learn from."""
    return [pd.DataFrame(each.rows) for each in others if np.isfinite(each.costs[:, 0]).sum() >= _LEAST_PRIOR_ROWS]
