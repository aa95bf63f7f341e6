"""The pass after a search that adds Nsight Compute's counters to its rows."""

import dataclasses
import itertools
import random
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from kernel_tuner_ext import compat
from kernel_tuner_ext.core import Params, Problem
from kernel_tuner_ext.core.dominance import front_of
from kernel_tuner_ext.core.objectives import Objective
from kernel_tuner_ext.core.rows import DEVICE_SETTINGS, Row
from kernel_tuner_ext.counters import PREFIX
from kernel_tuner_ext.counters.metrics import REQUEST_KEY
from kernel_tuner_ext.counters.request import ABSENT_KEY, ERROR_KEY
from kernel_tuner_ext.errors import InputError, KteWarning
from kernel_tuner_ext.observers import NcuObserver
from kernel_tuner_ext.observers.ncu.batches import Profiled, Profiler
from kernel_tuner_ext.observers.ncu.target import Batch, Subject
from kernel_tuner_ext.tuning.device_pool import DevicePool
from kernel_tuner_ext.tuning.passes import Pass, RunState

_LIMIT_SHARE = 0.3
"""Of a time limit that covers the whole run."""


def split_observers(observers: Sequence[Any]) -> tuple[NcuObserver | None, list[Any]]:
    """The observer of counters, if it is enabled, and the others. Only those reach the worker and the fingerprint."""
    enabled = [each for each in observers if isinstance(each, NcuObserver) and each.enabled]
    if len(enabled) > 1:
        raise InputError("There are several NcuObservers. Give one of them all the sections and metrics.")
    return next(iter(enabled), None), [each for each in observers if not isinstance(each, NcuObserver)]


class CounterPass(Pass):
    """Making one checks that ncu works on the devices, so that a run stops before its search if it does not."""

    def __init__(self, observer: NcuObserver, devices: DevicePool) -> None:
        self.observer, self.devices = observer, devices
        request = dataclasses.replace(observer.request, cache_control="all" if devices.config.l2 == "cold" else "none")
        self.profiler = devices.workers[0].run_without_worker({}, partial(Profiler, request, devices.config.device))

    def will_add_keys(self, row: Row) -> bool:
        return REQUEST_KEY not in row

    def seconds_of(self, limit_s: float, state: RunState) -> float:
        return _LIMIT_SHARE * limit_s

    def run(self, state: RunState) -> None:
        rows = state.store.current
        chosen = {key: rows[key] for key in self.choose(rows, state.objectives)}
        self.profile_rows(state.problem, chosen, state.store.store, state.report, lambda: state.is_late)

    def check_objectives(self, objectives: Sequence[Objective]) -> None:
        for key in (objective.key for objective in objectives):
            if key.startswith(PREFIX) or key in self.observer.request.metrics:
                raise InputError(f"{key} is profiled after the search, and cannot guide it. Use stock Kernel Tuner.")

    def choose(self, rows: Mapping[str, Row], objectives: Sequence[Objective]) -> list[str]:
        """The keys of the chosen rows that still lack their counters. A sample counts those that have them."""
        wanted, request = self.observer.rows, self.observer.request
        keys = [key for key, row in rows.items() if compat.ERROR_KEY not in row]
        if wanted == "front":
            keys = [keys[index] for index in front_of((rows[key] for key in keys), objectives)]
        elif wanted != "all":
            keys.sort(key=lambda key: (not request.is_met_by(rows[key]), random.Random(key).random()))
            keys = keys[: int(wanted)]
        return [key for key in keys if not request.is_met_by(rows[key])]

    def profile_rows(
        self,
        problem: Problem,
        rows: Mapping[str, Row],
        store: Callable[[str, Row], None],
        report: Callable[[str], None],
        is_late: Callable[[], bool] = lambda: False,
    ) -> None:
        """Profile these rows, each at its own device settings, and `store` them with their counters batch by batch."""

        def prepared(settings: Params, keys: list[str]) -> tuple[Params, list[str], list[Subject]]:
            params = (problem.space.params(problem.space.config_of(rows[key])) for key in keys)
            subjects = [Subject(each, problem.candidate(each), problem.data) for each in params]
            for subject in subjects:
                self.devices.precompile(subject.candidate)
            return settings, keys, subjects

        # Taken in pairs, so that the next batch compiles while this one is profiled.
        batches = itertools.chain(itertools.starmap(prepared, self._batches(problem, rows)), [({}, [], [])])
        left = len(rows)
        for (settings, keys, subjects), _ in itertools.pairwise(batches):
            if is_late():
                warnings.warn(
                    f"The time limit left {left} rows without counters. Run it again for them.", KteWarning, 2
                )
                return
            report(f"reading counters, {left} rows to go")
            left -= len(keys)
            for key, result in zip(keys, self.profile(subjects, settings), strict=True):
                found = self.profiler.row_keys(result)
                store(key, _merged(rows[key], found))
                self.observer.warn_once(found)

    def profile(self, subjects: Sequence[Subject], settings: Params) -> list[Profiled]:
        """One batch, at these device settings. The compile pool still has the binaries that the search measured."""
        devices = self.devices
        builds = [(subject, devices.precompile(subject.candidate)) for subject in subjects]
        compiled = [dataclasses.replace(subject, binary=devices.binary(build)) for subject, build in builds]
        batch = Batch(devices.config.device, compiled, devices.config.timeout_s)
        return devices.workers[devices.usable[0]].run_without_worker(settings, partial(self.profiler.profile, batch))

    def _batches(self, problem: Problem, rows: Mapping[str, Row]) -> Iterator[tuple[dict[str, Any], list[str]]]:
        swept = {name: values for name, values in problem.space.tune_params.items() if name in DEVICE_SETTINGS}
        settings = {key: [row[name] for name in swept] for key, row in rows.items()}
        keys = [key for key, row in rows.items() if all(row[name] in values for name, values in swept.items())]
        if len(keys) < len(rows):
            message = f"{len(rows) - len(keys)} rows get no counters, because this run does not sweep their settings."
            warnings.warn(message, KteWarning, 2)
        for values, alike in itertools.groupby(sorted(keys, key=settings.__getitem__, reverse=True), settings.get):
            while batch := list(itertools.islice(alike, self.observer.batch_size)):
                yield dict(zip(swept, values or (), strict=True)), batch


def _merged(row: Row, found: Row) -> Row:
    if ERROR_KEY in found:
        return row | found
    parts = dict.fromkeys(f"{row.get(REQUEST_KEY, '')} {found[REQUEST_KEY]}".split())
    kept = {key: value for key, value in row.items() if key not in (ERROR_KEY, ABSENT_KEY)}
    return kept | found | {REQUEST_KEY: " ".join(parts)}
