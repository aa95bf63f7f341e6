"""Which configurations are only timed, since they cannot reach the front of time and energy."""

import math
from bisect import insort

_NEAR_ENERGY, _TIME_MARGIN, _EVIDENCE_ROWS = 1.15, 1.15, 5
"""Rows within so many times the least energy are near the front. A row that takes so many times the slowest of them is
not, once so many slower rows have shown that. Chosen on the caches with energy that the project bundles."""


class DropLimit:
    """The time above which a row gets no energy window, for one set of device settings.

    Args:
        factor: The limit is never more than so many times the best time.
        learns: Whether the rows' energies may lower it further.
    """

    def __init__(self, factor: float, *, learns: bool) -> None:
        self._factor, self._learns, self._best_ms, self._least_j = factor, learns, math.inf, math.inf
        self._measured: list[tuple[float, float]] = []

    def note(self, ms: float, joules: float | None) -> None:
        self._best_ms = min(self._best_ms, ms)
        if joules and self._learns:
            self._least_j = min(self._least_j, joules)
            insort(self._measured, (-ms, joules))

    @property
    def ms(self) -> float:
        limit = self._factor * self._best_ms
        for slower, (negative_ms, joules) in enumerate(self._measured):
            if joules <= _NEAR_ENERGY * self._least_j:
                return min(limit, -_TIME_MARGIN * negative_ms) if slower >= _EVIDENCE_ROWS else limit
        return limit
