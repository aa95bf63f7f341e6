"""Measuring the front again, so that it is not made of lucky readings."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kernel_tuner_ext import compat
from kernel_tuner_ext.core import Config
from kernel_tuner_ext.core.dominance import front_indices
from kernel_tuner_ext.core.objectives import Objective, costs_of
from kernel_tuner_ext.core.rows import OUTDATED_KEY, SHARED_KEY, Row, config_key, energy_key
from kernel_tuner_ext.tuning.drift import LONG_WINDOW_S, long_window
from kernel_tuner_ext.tuning.passes import Pass, RunState

_NEAR_NEIGHBOURS = 8
"""At most so many rows off the front are confirmed with it. Each takes one long window, or two."""

_LIMIT_SHARE, _USUAL_S = 0.3, 20.0
"""Of a time limit, it is left this share, or else what a front with its neighbours usually takes."""

_TIME_UNCERTAINTY = 0.01
"""Of a time from a short window, as a share of it: the worst error that was measured on an H200."""

_DEFAULT_UNCERTAINTY = 0.03
"""Of an energy whose observer states none: that of our own short windows."""


@dataclass(frozen=True)
class Confirmation(Pass):
    """Measures the time/energy front and its near neighbours in long windows, until the front is all confirmed.

    A run that has added no row leaves a confirmed front alone. No window starts that would pass `time_limit_s`.
    """

    time_limit_s: float = math.inf

    def seconds_of(self, limit_s: float, state: RunState) -> float:
        return min(_LIMIT_SHARE * limit_s, _USUAL_S) if energy_key(state.devices.info.units) else 0.0

    def run(self, state: RunState) -> None:
        energy, clock, space = energy_key(state.devices.info.units), state.devices.clock, state.problem.space
        if energy is None:
            return

        def unconfirmed(*, with_neighbours: bool) -> list[Config]:
            rows = state.store.current.items()
            usable = {
                k: row for k, row in rows if energy in row and SHARED_KEY not in row and state.scheduler.can_set(row)
            }
            keys = unconfirmed_keys(usable, energy, with_neighbours=with_neighbours)
            return [space.config_of(usable[key]) for key in keys]

        if not (state.store.has_new_rows or unconfirmed(with_neighbours=False)):
            return
        deadline_s, configs = (
            min(state.deadline_s, clock.now_s() + self.time_limit_s),
            unconfirmed(with_neighbours=True),
        )
        while configs := configs[: int(min(len(configs), max(0, deadline_s - clock.now_s()) / (2 * LONG_WINDOW_S)))]:
            _confirm(state, configs, energy)
            configs = unconfirmed(with_neighbours=False)


def _confirm(state: RunState, configs: Sequence[Config], energy: str) -> None:
    """The unbeaten get their second window first, so that a row that they then beat needs none.

    Second windows run backwards, so that steady drift costs each about the same.
    """
    rows, scheduler = state.store.rows, state.scheduler
    first: dict[Config, Row] = {}

    def record(config: Config, *second: Row) -> None:
        merged = merge_windows(rows[config_key(config)], [first.pop(config), *second], list(state.devices.info.units))
        state.store.record(config, merged)

    def record_settled() -> None:
        for config in [each for each, window in first.items() if _is_settled(window, rows.values(), energy)]:
            record(config)

    scheduler.prefetch(configs)
    for config, outcome in scheduler.measure(configs, limits=long_window):
        first[config] = outcome.row
        record_settled()
    while unbeaten := [each for each, window in first.items() if not _is_beaten(window, first.values(), energy)]:
        for config, outcome in scheduler.measure(reversed(unbeaten), limits=long_window):
            record(config, outcome.row)
        record_settled()


def unconfirmed_keys(rows: Mapping[str, Row], energy: str, *, with_neighbours: bool) -> list[str]:
    """The keys of the time/energy front, and of the rows nearest to it that could be on it, given their errors."""
    keys, objectives = list(rows), [Objective("time"), Objective(energy)]
    costs = np.array([costs_of(row, objectives) for row in rows.values()]).reshape(-1, 2)
    front = front_indices(costs)
    chosen = list(front)
    if with_neighbours and len(front):
        errors = np.array([row.get(f"{energy}_uncertainty", np.nan) for row in rows.values()]) / costs[:, 1]
        energy_errors = np.nan_to_num(errors, nan=_DEFAULT_UNCERTAINTY)
        lowest = costs * (1 - np.column_stack([np.full(len(keys), _TIME_UNCERTAINTY), energy_errors]))
        # By how much the front beats a row in both objectives, even at the lower end of its errors.
        margin = np.max([(lowest / costs[point]).min(axis=1) for point in front], axis=0)
        near = [i for i in np.argsort(margin) if margin[i] < 1 and i not in front]
        chosen += near[:_NEAR_NEIGHBOURS]
    return [keys[i] for i in chosen if not rows[keys[i]].get("confirmed")]


def _is_settled(window: Row, rows: Iterable[Row], energy: str) -> bool:
    """Whether a first long window needs no second: it failed, or a confirmed row beats it in both objectives."""
    confirmed = (row for row in rows if row.get("confirmed") and not row.get(OUTDATED_KEY))
    return compat.ERROR_KEY in window or _is_beaten(window, confirmed, energy)


def _is_beaten(window: Row, rivals: Iterable[Row], energy: str) -> bool:
    return energy in window and any(
        energy in rival and rival["time"] < window["time"] and rival[energy] < window[energy] for rival in rivals
    )


def merge_windows(row: Row, windows: Sequence[Row], measured_keys: Sequence[str]) -> Row:
    """The row with the means of its long windows in place of its first reading. A failure in any of them wins."""
    for window in windows:
        if compat.ERROR_KEY in window:
            return window
    merged = {key: value for key, value in row.items() if key not in ("anchor_drift", "counter_disagreement")}
    merged |= {key: value for key, value in windows[-1].items() if not key.endswith("_time") or key in measured_keys}
    if any("energy_absent" not in window for window in windows):
        merged.pop("energy_absent", None)
    for key in measured_keys:
        if values := [window[key] for window in windows if key in window]:
            merged[key] = sum(values) if key == "energy_window" else statistics.fmean(values)
    for key in (key for key in measured_keys if key.endswith("_uncertainty")):
        values = [window[name] for window in windows if (name := key.removesuffix("_uncertainty")) in window]
        if values and key in merged:  # the windows' disagreement is evidence beyond the stated uncertainty
            merged[key] = max(merged[key], (max(values) - min(values)) / 2)
    if "clock_held" in merged:
        merged["clock_held"] = all(window.get("clock_held", True) for window in windows)
    return merged | {"confirmed": True}
