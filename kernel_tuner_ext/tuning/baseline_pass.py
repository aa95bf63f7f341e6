"""Measuring the vendor's library beside the search's rows."""

import math
from dataclasses import dataclass
from datetime import datetime, timezone

from kernel_tuner_ext import __version__, compat
from kernel_tuner_ext.core import Candidate
from kernel_tuner_ext.core.baseline import (
    BASELINES_KEY,
    Baseline,
    device_settings,
    is_measured,
    latest_baselines,
    stored_baselines,
)
from kernel_tuner_ext.core.candidate import digest_of
from kernel_tuner_ext.core.failures import Failure, FailureKind
from kernel_tuner_ext.core.rows import REASON_KEY, TIMEOUT_KEY, TIMINGS, Row, energy_key
from kernel_tuner_ext.errors import KteError
from kernel_tuner_ext.tuning.confirmation import merge_windows
from kernel_tuner_ext.tuning.drift import LONG_WINDOW_S
from kernel_tuner_ext.tuning.jobs import Job, MeasureLimits, Outcome
from kernel_tuner_ext.tuning.passes import Pass, RunState

_LIMIT_SHARE, _USUAL_S = 0.2, 6.0
"""Of a time limit, it is left this share, or else what opening a worker for it and its windows usually take."""

_REASON_CHARACTERS = 300
"""Enough for the first sentences of a library's error."""

_LOADING_S = 60.0
"""What a library gets on top of the timeout, to be imported and to choose its algorithm."""


@dataclass(frozen=True)
class BaselinePass(Pass):
    """Measures the first of the problem's libraries that works, and stores it in the header, apart from the rows.

    It is measured as the fastest row and the one of least energy were: at their device settings, and in long windows
    if they are confirmed. A resumed run keeps a measurement until the library or this package has changed.
    """

    def prepare(self, state: RunState) -> None:
        baseline = next((each for each in state.problem.baselines if not _unavailable(each, state)), None)
        if baseline and baseline.module and not _stored(baseline, state):
            state.devices.preload(baseline.module)

    def seconds_of(self, limit_s: float, state: RunState) -> float:
        is_due = any(not _unavailable(each, state) for each in state.problem.baselines)
        return min(_LIMIT_SHARE * limit_s, _USUAL_S) if is_due else 0.0

    def run(self, state: RunState) -> None:
        entries = [entry for entry in stored_baselines(state.store.header) if is_measured(entry)]
        for row in _leaders(state):
            for baseline in state.problem.baselines:
                entries.append(self._entry(baseline, row, state))
                if is_measured(entries[-1]):
                    break
        if entries:
            state.store.update_header({BASELINES_KEY: latest_baselines(entries)})

    def _entry(self, baseline: Baseline, row: Row, state: RunState) -> Row:
        if reason := _unavailable(baseline, state):
            return {"library": baseline.library, "absent": reason}
        settings, confirms = device_settings(row), bool(row.get("confirmed"))
        for entry in _stored(baseline, state):
            if device_settings(entry) == settings and (entry.get("confirmed") or not confirms or "absent" in entry):
                return entry
        if state.is_late:
            return {"library": baseline.library, "absent": "the time limit had passed"}
        state.report(f"measuring {baseline.library}")
        found = self._measure(baseline, settings, state, confirms=confirms)
        stamp = {"digest": _digest(baseline), "timestamp": str(datetime.now(timezone.utc))}
        return {"library": baseline.library, **settings, **found, **stamp}

    def _measure(self, baseline: Baseline, settings: Row, state: RunState, *, confirms: bool) -> Row:
        devices = state.devices

        def window(candidate: Candidate, seconds: float) -> Outcome:
            limits = MeasureLimits(seconds, loading_s=_LOADING_S)
            job = Job(settings, candidate, limits=limits, max_error=baseline.max_error)
            try:
                return devices.measure(job, devices.usable[0]).result()
            except KteError as error:
                return Outcome({}, Failure(FailureKind.RUNTIME_ERROR, str(error)))

        tried: dict[str, Outcome] = {}
        for name, candidate in baseline.variants.items():
            if confirms and len(baseline.variants) == 1:
                tried[name] = Outcome({})
                break
            tried[name] = outcome = window(candidate, 0)
            if len(tried) == 1 and outcome.failure and outcome.failure.kind is not FailureKind.WRONG_ANSWER:
                break  # the others would fail alike, and each failure costs a new worker
        name = min(tried, key=lambda name: tried[name].values.get("time", math.inf))
        outcome, windows = tried[name], list[Row]()
        while confirms and len(windows) < 2 and not outcome.failure:
            windows.append((outcome := window(baseline.variants[name], LONG_WINDOW_S)).row)
        if outcome.failure:
            timeout = {TIMEOUT_KEY: devices.config.timeout_s} if outcome.failure.kind is FailureKind.TIMEOUT else {}
            return {"absent": " ".join(outcome.row[REASON_KEY].split())[:_REASON_CHARACTERS], **timeout}
        row = merge_windows({}, windows, list(devices.info.units)) if windows else outcome.row
        measured = {key: value for key, value in row.items() if key not in TIMINGS}
        return {"call": name, **measured} if is_measured(row) else {"absent": "it took too little time to measure"}


def _leaders(state: RunState) -> list[Row]:
    """The fastest row, and the one of least energy if its device settings are others."""
    current = state.store.current.values()
    rows = [row for row in current if compat.ERROR_KEY not in row and is_measured(row) and state.scheduler.can_set(row)]
    leaders: dict[tuple[float, ...], Row] = {}
    for key in ("time", energy_key(state.devices.info.units)):
        if key and (ranked := sorted((row for row in rows if key in row), key=lambda row: row[key])):
            leaders.setdefault(tuple(device_settings(ranked[0]).values()), ranked[0])
    return list(leaders.values())


def _stored(baseline: Baseline, state: RunState) -> list[Row]:
    """The library's entries that still hold. Of its failures, only a timeout is too costly to try again."""
    digest, timeout_s = _digest(baseline), state.devices.config.timeout_s
    entries = (entry for entry in stored_baselines(state.store.header) if entry.get("digest") == digest)
    return [entry for entry in entries if is_measured(entry) or (timeout_s and entry.get(TIMEOUT_KEY) == timeout_s)]


def _unavailable(baseline: Baseline, state: RunState) -> str | None:
    if not baseline.variants:
        return "no call of it is known for this operator"
    plainest = next(iter(baseline.variants.values()))
    return None if state.devices.is_remote else plainest.unavailable(state.devices.info.device)


def _digest(baseline: Baseline) -> str:
    return digest_of(__version__, baseline.library, *(each.digest for each in baseline.variants.values()))
