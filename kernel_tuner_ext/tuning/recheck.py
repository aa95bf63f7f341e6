"""Making sure that resumed rows hold for this run's data and answer, without measuring them all again."""

import statistics
import warnings
from collections.abc import Collection, Iterable, Sequence

from kernel_tuner_ext import compat
from kernel_tuner_ext.core.objectives import costs_of
from kernel_tuner_ext.core.rows import DATA_KEY, REASON_KEY, Row, config_key, energy_key
from kernel_tuner_ext.errors import KteWarning
from kernel_tuner_ext.tuning.jobs import MeasureLimits
from kernel_tuner_ext.tuning.passes import RunState
from kernel_tuner_ext.tuning.stored_kernels import front_keys

_LEADERS, _OTHERS = 4, 4
"""So many of the best rows, and so many spread over the rest, stand for the whole cache."""

_SAME = 0.05
"""A row stays as it is if its time and energy differ by no more than this share, beyond their own scatter."""

_NOISE = {False: 0.12, True: 0.25}
"""What another process can differ by on the same data, by whether the device is a CPU. The row alone is replaced."""


class Recheck:
    """A row is unchecked if it was measured on other data, against another answer, or under a `verify` function."""

    def __init__(self, state: RunState) -> None:
        self._state, self._checked = state, set[str]()

    def sample_cache(self) -> None:
        """Check and time the leaders and a few others. If one disagrees twice, all unchecked rows are outdated."""
        state, rows = self._state, self._rows(self._state.store.current)
        ranked = sorted(self._unchecked(rows), key=lambda key: _rank(costs_of(rows[key], state.objectives)[0]))
        if state.problem.is_generated or not ranked:  # generated problems are always timed on the same kind of data
            return
        rest = ranked[_LEADERS:]
        found = self._measure([*ranked[:_LEADERS], *rest[:: -max(1, len(rest) // _OTHERS)]])
        noise = _NOISE[state.devices.info.device.is_cpu]
        found |= self._measure([key for key, row in found.items() if self._difference(rows[key], row) > noise])
        if key := next((key for key, row in found.items() if self._difference(rows[key], row) > noise), None):
            stale = [key for key, row in state.store.current.items() if row.get(DATA_KEY) != state.problem.data_digest]
            now = found[key].get(REASON_KEY) or f"{found[key]['time']:.4g} ms, and had {rows[key]['time']:.4g} ms"
            message = f"The cache's rows do not hold for this run's data or answer: configuration {key} now gives {now}"
            warnings.warn(f"{message}. They are kept as outdated, and measured again.", KteWarning, 2)
            state.store.mark_outdated(stale)
        self._settle(rows, found)

    def check_front(self, among: Collection[str]) -> None:
        """Go on until no row is unchecked on the cache's front, nor on that of these rows alone."""
        store = self._state.store
        while self._unchecked(store.current):
            rows = self._rows(store.current)
            parts = (rows, {key: rows[key] for key in among if key in rows})
            front = {key: rows[key] for part in parts for key in front_keys(part, self._state.objectives)}
            if not (keys := self._unchecked(front)):
                return
            self._settle(rows, self._measure(keys))

    def _rows(self, keys: Iterable[str]) -> dict[str, Row]:
        """With this run's metrics, where there is anything to check."""
        store = self._state.store
        return {key: store.recall(key, is_fresh=False) for key in keys} if self._unchecked(store.current) else {}

    def _unchecked(self, rows: dict[str, Row]) -> list[str]:
        digest, scheduler = self._state.problem.data_digest, self._state.scheduler
        return [
            key
            for key, row in rows.items()
            if row.get(DATA_KEY) != digest and key not in self._checked
            if compat.ERROR_KEY not in row and "time" in row and scheduler.can_set(row)
        ]

    def _measure(self, keys: Sequence[str]) -> dict[str, Row]:
        state, rows = self._state, self._state.store.rows
        configs = {state.problem.space.config_of(rows[key]): key for key in keys}

        def limits(config: tuple[object, ...]) -> MeasureLimits:
            is_brief = state.problem.is_generated or rows[configs[config]].get("dropped")
            return MeasureLimits(drop_above_ms=0) if is_brief else MeasureLimits()

        return {configs[config]: outcome.row for config, outcome in state.scheduler.measure(configs, limits=limits)}

    def _settle(self, old: dict[str, Row], found: dict[str, Row]) -> None:
        store = self._state.store
        self._checked.update(found)
        for key, row in found.items():
            config = self._state.problem.space.config_of(old[key])
            if config_key(config) not in store.rows or self._difference(old[key], row) > _SAME:
                store.record(config, row)

    def _difference(self, old: Row, new: Row) -> float:
        """By what share the time or the energy differs, beyond the scatter of the readings. Infinite for a failure."""
        if compat.ERROR_KEY in new:
            return float("inf")
        if self._state.problem.is_generated:
            return 0.0
        # A delay only ever adds time, so the lower half of the readings is compared.
        readings = [row.get("times") or [row["time"]] for row in (old, new)]
        ranges = [[(min(times), statistics.median(times)) for times in readings]]
        if energy := energy_key(old.keys() & new.keys()):
            errors = [(row[energy], row.get(f"{energy}_uncertainty", 0)) for row in (old, new)]
            ranges.append([(joules - error, joules + error) for joules, error in errors])
        return max(max(a[0], b[0]) / max(min(a[1], b[1]), 1e-12) - 1 for a, b in ranges)


def _rank(cost: float) -> tuple[bool, float]:
    return cost != cost, cost
