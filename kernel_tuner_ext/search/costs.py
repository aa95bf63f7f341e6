"""Rows as the objectives that a search minimises."""

import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from kernel_tuner_ext.core.objectives import Objective, costs_of
from kernel_tuner_ext.core.rows import Row


class Costs:
    """NaN where a row failed, or lacks the objective. A dropped row has estimates for what it lacks."""

    def __init__(self, objectives: Sequence[Objective], rows: Iterable[Row] = ()) -> None:
        self._objectives = objectives
        self._costs: list[list[float]] = []
        self._timings: list[tuple[Any, bool]] = []  # each row's time, and whether it was dropped
        self.extend(rows)

    def extend(self, rows: Iterable[Row]) -> None:
        for row in rows:
            is_dropped, time_ms = row.get("dropped") is True, row.get("time")
            self._costs.append(costs_of(row, self._objectives))
            self._timings.append((time_ms if isinstance(time_ms, numbers.Real) else math.nan, is_dropped))

    def to_array(self) -> np.ndarray:
        costs = np.array(self._costs, dtype=float).reshape(-1, len(self._objectives))
        times, is_dropped = np.array(self._timings, dtype=float).reshape(-1, 2).T
        finite = np.where(np.isfinite(costs), costs, np.nan)
        return with_dropped_estimated(finite, times, is_dropped > 0, self._objectives)


def with_dropped_estimated(
    costs: np.ndarray, times: np.ndarray, is_dropped: np.ndarray, objectives: Sequence[Objective]
) -> np.ndarray:
    """Fill in the objectives that dropped rows lack, as if those drew the other rows' median power.

    An energy is then in proportion to the time, and what is maximised, such as GFLOP/J, in inverse proportion.
    """
    costs = costs.copy()
    for column, objective in zip(costs.T, objectives, strict=True):
        scale = np.where(times > 0, times, np.nan) ** (-1 if objective.maximise else 1)
        ratios, lacks = column / scale, is_dropped & np.isnan(column)
        if objective.follows_speed and lacks.any() and np.isfinite(ratios).any():
            column[lacks] = np.nanmedian(ratios) * scale[lacks]
    return costs
