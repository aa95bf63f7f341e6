"""Tuning a kernel for one key."""

import dataclasses
import itertools
import math
import random
import sys
import threading
import time
import uuid
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from kernel_tuner_ext import compat
from kernel_tuner_ext.backends.python.arrays import View
from kernel_tuner_ext.backends.python.call import Call, FunctionCandidate, TunedLaunch
from kernel_tuner_ext.backends.python.reach import uses_tf32
from kernel_tuner_ext.core import Config, Data, ListedSpace, Params, Problem
from kernel_tuner_ext.core.failures import Failure, FailureKind, stored_kind
from kernel_tuner_ext.core.objectives import Objective
from kernel_tuner_ext.core.rows import (
    AUTOTUNE_CHOICES_KEY,
    AUTOTUNE_KEY,
    REASON_KEY,
    TIMEOUT_KEY,
    Row,
    config_key,
    energy_key,
)
from kernel_tuner_ext.core.strategy import Strategy
from kernel_tuner_ext.devices import Hardware
from kernel_tuner_ext.errors import InputError, KteWarning, TuningError
from kernel_tuner_ext.search.baselines import Grid
from kernel_tuner_ext.tuning import Confirmation, DevicePool
from kernel_tuner_ext.tuning.compile_pool import CompilePool
from kernel_tuner_ext.tuning.finalists import Finalists
from kernel_tuner_ext.tuning.jobs import Job
from kernel_tuner_ext.tuning.kept_pools import borrowed_pool
from kernel_tuner_ext.tuning.passes import Pass, RunState
from kernel_tuner_ext.tuning.run import SearchConfig, tune
from kernel_tuner_ext.workflows.opening import choose_observers
from kernel_tuner_ext.workflows.python.answers import Tolerance
from kernel_tuner_ext.workflows.python.autotune import outputs
from kernel_tuner_ext.workflows.python.autotune.choices import (
    Choice,
    Choices,
    Request,
    Settings,
)

_MOST_PROBES, _MOST_TRIES = 9, 40
"""So many configurations' outputs are compared at most, of so many that are tried."""

_MOST_FAULTS = 6
"""After so many crashes or hangs without a success, the kernel is at fault. Each costs a new worker."""

_NOTEWORTHY = (FailureKind.WRONG_ANSWER, FailureKind.ILLEGAL_ADDRESS, FailureKind.CRASH, FailureKind.TIMEOUT)
"""These point at a fault in the kernel, unlike a configuration that is too large for the GPU."""

_ONE_AT_A_TIME = threading.RLock()
"""Two threads' searches would disturb each other's times."""


def search(request: Request, choices: Choices) -> Choice:
    """Tune on copies of the request's tensors, and store the choice in its cache."""
    start, settings, torch = time.perf_counter(), request.tuner.settings, sys.modules["torch"]
    if any(tensor.is_cuda for tensor in request.tensors.values()) and torch.cuda.is_current_stream_capturing():
        raise InputError(f"{request.name} is not tuned for {request.key} yet. Launch it once before capturing it.")
    with torch.no_grad():
        tuning, neighbours = _Tuning(request), choices.neighbours()
    keys = {config_key(values): values for values in request.by_values}
    seeds = [keys[key] for _, chosen in neighbours for key in chosen if key in keys]
    seeds += [values for values in map(request.values_of, request.tuner.seeds) if values in request.by_values]
    configs = list(dict.fromkeys([*seeds, *request.by_values]))
    values = {
        name: list(dict.fromkeys(column))
        for name, column in zip(request.parameters, zip(*request.by_values, strict=True), strict=True)
    }
    space = ListedSpace(values, configs, seeds)
    hardware = settings.hardware or Hardware()
    observers = choose_observers([], [settings.objective], tegra=False, is_sweep=False, hardware=hardware)
    options = {"timeout_s": settings.timeout, "l2": settings.l2, "hardware": hardware}
    kind = tuning.call.device, settings.objective, repr(options)
    opening = partial(DevicePool, tuning.call.device, observers, meanwhile=_start_triton, **options)
    with _ONE_AT_A_TIME, borrowed_pool(kind, opening) as devices:
        problem = Problem(
            request.name,
            [value for value in request.key.values() if type(value) is int] or None,
            space,
            tuning.candidate,
            tuning.call.data(tuning.checked_data(devices, space)),
            identity={"source": request.source, "key": request.key},
            header={AUTOTUNE_KEY: request.key},
            data_digest=uuid.uuid4().hex[:16],
            shares_rows=False,
        )
        energy = energy_key(devices.info.units)
        objectives = [Objective(key) for key in ("time", energy) if key]
        time_limit_s = settings.time_limit and max(
            settings.time_limit - (time.perf_counter() - start), settings.time_limit / 4
        )
        choosing = _Choosing(choices.search, energy, settings, tuning)
        strategy = _strategy(request, [path for path, _ in neighbours])
        passes = Confirmation() if energy else Finalists(), choosing
        result = tune(
            problem,
            devices,
            SearchConfig(strategy, objectives, settings.budget, time_limit_s, passes=passes),
            choices.path,
        )
    _report_failures(request, [row for key, row in result.rows.items() if key in keys], choices)
    chosen = choices.choice(result.header[AUTOTUNE_CHOICES_KEY][choices.search], result.rows)
    assert chosen is not None
    return chosen


def _start_triton(compilers: CompilePool | None) -> None:
    """Do now what Triton would do at the caller's first launch: hash its library, and build its driver's module.

    The worker then finds that module on the disk.
    """
    if compilers:
        runtime = sys.modules["triton"].runtime
        runtime.driver.active.get_current_target()
        runtime.cache.triton_key()


def _strategy(request: Request, neighbours: Sequence[Any]) -> Strategy:
    settings = request.tuner.settings
    if settings.time_limit is None and (settings.budget or math.inf) >= len(request.by_values):
        return Grid()
    from kernel_tuner_ext.caches import read_cache
    from kernel_tuner_ext.search import Surrogate

    return Surrogate(priors=[read_cache(path) for path in neighbours], within=settings.within)


class _Tuning:
    """A request's launch as a call, and the data that its configurations are checked on.

    Attributes:
        probed: How many configurations' outputs were looked at for that.
        timed_out: The rows of those that did not end, which are not waited for again.
    """

    def __init__(self, request: Request) -> None:
        tuner, self._request = request.tuner, request
        self.probed, self.timed_out = 0, dict[Config, Row]()
        has_hooks = tuner.user_defined_pre_hook or tuner.user_defined_post_hook or tuner.reset_to_zero
        launch = outputs.copy_of(request) if has_hooks else request
        named = {**launch.named, **launch.kwargs, **request.configs[0].all_kwargs()}
        if has_hooks:
            tuner.pre_hook(named)
        self._hooks = list(dict.fromkeys(config.pre_hook for config in request.configs))
        self.call = Call(TunedLaunch(tuner.fn, self._hooks), launch.args, launch.kwargs)
        self._initial = [each.contents() for each in self.call.storages]
        self._views: dict[str, View] = {name: self.call.storages.view_of(x) for name, x in launch.tensors.items()}
        settings, is_tf32 = tuner.settings, self.call.storages.gpu is not None and uses_tf32(tuner.fn)
        self._tolerance = Tolerance.of(
            (x.dtype for x in self._views.values()), settings.atol, settings.rtol, tf32=is_tf32
        )
        self._reference = settings.reference and outputs.Reference(
            settings.reference, launch, outputs.copy_of(launch), self._views
        )
        if has_hooks:
            tuner.post_hook(named, exception=None)

    def candidate(self, params: Params) -> FunctionCandidate:
        values = tuple(params[name] for name in self._request.parameters)
        if values not in self._request.by_values:
            raise InputError(f"{config_key(values)} is not among the configurations.")
        config = self._request.by_values[values]
        keywords = config.all_kwargs() | {"kte_hook": self._hooks.index(config.pre_hook)}
        return FunctionCandidate(self.call.sent, f"{self._request.source} {values}", keywords)

    def checked_data(self, devices: DevicePool, space: ListedSpace) -> Data:
        """Without a reference, an input is expected to stay as it is, which shows a write past an output's end."""
        initial, tolerance = self._initial, self._tolerance
        if not self._request.tuner.settings.check:
            return Data(initial)
        probes = itertools.islice(self._probes(devices, space), _MOST_PROBES)
        found = (
            self._reference.answer(probes, initial, tolerance) if self._reference else outputs.agreed(probes, tolerance)
        )
        answer = [found.contents.get(i, None if self._reference else each) for i, each in enumerate(initial)]
        limits = {position: tolerance.around(each) for position, each in found.contents.items()}
        arguments = [outputs.filled_with_nan(x) if i in found.pure else x for i, x in enumerate(initial)]
        names = {view.storage: name for name, view in self._views.items()}
        return Data(arguments, answer, atol=0, rtol=0, tolerances=limits, names=names)

    def _probes(self, devices: DevicePool, space: ListedSpace) -> Iterator[tuple[str, outputs.Outputs]]:
        """The outputs of configurations from all over the space. Neighbours in a list tend to be wrong together."""
        tried = space.sample(_MOST_TRIES, random.Random(0))
        candidates = [self.candidate(space.params(config)) for config in tried]
        ahead = max(_MOST_PROBES, devices.compilers.size) if devices.compilers else 0
        preparing, failures = devices.prepare(self.call.data(Data(self._initial))), []
        floats = set(outputs.float_positions(self._initial)) & {view.storage for view in self._views.values()}
        for number, (config, candidate) in enumerate(zip(tried, candidates, strict=True)):
            builds = [devices.precompile(each) for each in candidates[number : number + 1 + ahead]]
            while preparing:
                preparing.pop().result()
            if (binary := devices.binary(builds[0])) and binary.error:
                failures.append(Failure(binary.kind, binary.error))
                continue
            job = Job(
                space.params(config), candidate, probe=partial(outputs.find_outputs, self._tolerance, sorted(floats))
            )
            outcome = devices.measure(job).result()
            is_second_fault = len(failures) == number and sum(each.kind in _NOTEWORTHY for each in failures) == 1
            if outcome.failure and outcome.failure.kind in _NOTEWORTHY and is_second_fault:
                plain = dataclasses.replace(job, probe=partial(outputs.find_outputs, self._tolerance, ()))
                if not (outcome := devices.measure(plain).result()).failure:
                    floats, self.timed_out = set(), {}  # it cannot bear a NaN among its inputs
            if outcome.failure:
                failures.append(outcome.failure)
                self.timed_out |= {config: outcome.row} if outcome.failure.kind is FailureKind.TIMEOUT else {}
            else:
                self.probed += 1
                yield str(self._request.by_values[config]), (outcome.outputs or ())[0]
            if not self.probed and sum(each.kind in _NOTEWORTHY for each in failures) >= _MOST_FAULTS:
                break
        if not self.probed:
            raise TuningError(
                f"All {len(failures)} configurations of {self._request.name} that were tried have failed. "
                f"The first one gave this {failures[0]}"
            )


@dataclass(frozen=True)
class _Choosing(Pass):
    """Stores the choice in the header. A time from a long window goes before one from a short window."""

    search: str
    energy: str | None
    settings: Settings
    tuning: _Tuning

    def prepare(self, state: RunState) -> None:
        for config, row in self.tuning.timed_out.items():
            state.store.record(config, row | {TIMEOUT_KEY: self.settings.timeout})

    def run(self, state: RunState) -> None:
        space, store = state.problem.space, state.store
        rows = {key: row for key, row in store.current.items() if space.config_of(row) in space}
        ran = {key: row for key, row in rows.items() if compat.ERROR_KEY not in row}
        if not ran:
            reason = next((row[REASON_KEY] for row in rows.values()), "none was measured in time")
            raise TuningError(f"No configuration of {state.problem.name} works. The first one gave this {reason}")
        wrong = sum(stored_kind(row.get(REASON_KEY)) is FailureKind.WRONG_ANSWER for row in rows.values())
        if self.settings.reference is None and wrong > len(ran) and wrong + len(ran) > self.tuning.probed:
            raise TuningError(f"{wrong} configurations give other results than {len(ran)} that agree. {outputs.ADVICE}")
        within = self.settings.within
        if self.energy:
            limit_ms = min(row["time"] for row in ran.values()) * (math.inf if within is None else 1 + within / 100)
            costs = {
                key: row[self.energy] for key, row in ran.items() if self.energy in row and row["time"] <= limit_ms
            }
        else:
            costs = {key: row["time"] for key, row in ran.items() if row.get("confirmed")}
        costs = costs or {key: row["time"] for key, row in ran.items()}
        known = store.header.get(AUTOTUNE_CHOICES_KEY)
        store.update_header(
            {
                AUTOTUNE_CHOICES_KEY: {
                    **(known if isinstance(known, dict) else {}),
                    self.search: min(costs, key=costs.__getitem__),
                }
            }
        )


def _report_failures(request: Request, rows: Sequence[Row], choices: Choices) -> None:
    kinds = Counter(kind.value for row in rows if (kind := stored_kind(row.get(REASON_KEY))) in _NOTEWORTHY and kind)
    if kinds:
        counts = ", ".join(f"{count} with {kind!r}" for kind, count in kinds.items())
        warnings.warn(
            f"Of {len(rows)} configurations of {request.name}, some were left out: {counts}. See {choices.path}.",
            KteWarning,
            2,
        )
