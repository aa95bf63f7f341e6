"""Noticing that a search's front has stopped moving."""

import math
import operator
from collections.abc import Sequence

from kernel_tuner_ext.core.clock import Clock
from kernel_tuner_ext.core.objectives import Objective, costs_of
from kernel_tuner_ext.core.rows import Row

_NOISE = 0.005
"""A row moves the front only if it beats each earlier one by this share in some objective."""

_LEAST_ROWS = 100
"""However slowly they come, fewer rows without a move say little."""


class Stall:
    def __init__(self, objectives: Sequence[Objective], patience_s: float, clock: Clock) -> None:
        self._objectives, self._patience_s, self._clock = objectives, patience_s, clock
        self._movers: list[Sequence[float]] = []
        self._moved_s, self._rows_since = clock.now_s(), 0

    def note(self, row: Row) -> None:
        if self._patience_s == math.inf:
            return
        worst = [cost + _NOISE * abs(cost) for cost in costs_of(row, self._objectives)]
        self._rows_since += 1
        if not any(map(math.isnan, worst)) and all(any(map(operator.lt, worst, each)) for each in self._movers):
            self._movers.append(costs_of(row, self._objectives))
            self._moved_s, self._rows_since = self._clock.now_s(), 0

    @property
    def has_lasted(self) -> bool:
        return self._rows_since >= _LEAST_ROWS and self._clock.now_s() - self._moved_s >= self._patience_s
