"""Tuning one problem: resume its cache, search its space, and then run the passes."""

import contextlib
import math
import random
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kernel_tuner_ext import __version__, compat
from kernel_tuner_ext.caches import CacheWriter
from kernel_tuner_ext.caches.columns import kind_of
from kernel_tuner_ext.core import Problem
from kernel_tuner_ext.core.candidate import digest_of
from kernel_tuner_ext.core.objectives import Objective
from kernel_tuner_ext.core.rows import KERNELS_KEY, TIMINGS, Row, config_key, row_key
from kernel_tuner_ext.core.strategy import FrontSearch, Strategy, TuningOptions
from kernel_tuner_ext.files import PathLike
from kernel_tuner_ext.tuning.confirmation import Confirmation
from kernel_tuner_ext.tuning.device_pool import DevicePool
from kernel_tuner_ext.tuning.passes import Pass, RunState
from kernel_tuner_ext.tuning.recheck import Recheck
from kernel_tuner_ext.tuning.results import ResultStore
from kernel_tuner_ext.tuning.resume import make_header, resume, with_outdated_priors
from kernel_tuner_ext.tuning.runner import TuningRunner
from kernel_tuner_ext.tuning.scheduler import Scheduler
from kernel_tuner_ext.tuning.stored_kernels import kernels_to_store

DROP_FACTOR = 6.0
"""A GPU at its limit draws under six times its power at rest, so a kernel this much slower also uses more energy."""

_PATIENCE_SHARE, _SHORTEST_S = 0.25, 0.001

_LATE_TRIES = 16
"""A search that has no result at its time limit tries up to so many configurations for one."""


@dataclass(frozen=True)
class SearchConfig:
    """How to search.

    Attributes:
        strategy: Any object with Kernel Tuner's `tune(searchspace, runner, tuning_options)`.
        objectives: What is optimised.
        budget: The most distinct configurations, resumed ones included.
        time_limit_s: The longest that the search may take. The passes come on top, unless it `covers_passes`.
        metrics: Kernel Tuner's: formulas for further keys.
        strategy_options: Kernel Tuner's.
        drop_factor: A configuration this many times slower than the best is only timed. It applies only to
            objectives that a slow kernel cannot win.
        passes: What follows the search, in this order.
        searchspace: Kernel Tuner's own `Searchspace`, for the strategy to get instead of the problem's space. The
            budget then counts every evaluation, as it does in Kernel Tuner.
        options: Further `tuning_options`.
        covers_passes: Whether `time_limit_s` is for the whole run. Without a budget, a search for the front then also
            ends when that has not moved for a quarter of its time.
    """

    strategy: Strategy
    objectives: Sequence[Objective] = (Objective("time"),)
    budget: int | None = None
    time_limit_s: float | None = None
    metrics: Mapping[str, Any] | None = None
    strategy_options: Mapping[str, Any] = field(default_factory=dict)
    drop_factor: float | None = DROP_FACTOR
    passes: Sequence[Pass] = (Confirmation(),)
    searchspace: Any = None
    options: Mapping[str, Any] = field(default_factory=dict)
    covers_passes: bool = False


class Listener:
    """Hears how a job goes. This one does nothing with it."""

    def opening(self) -> None:
        """The devices are being opened, which leaves this process idle for a second or two."""

    def note(self, message: str) -> None:
        """Something about the device or the measurements."""

    def begin(self, title: str, search: SearchConfig, resumed: Sequence[Row]) -> None:
        """A problem's search starts, with these rows already in its cache."""

    def row(self, row: Row) -> None:
        """A configuration has been measured."""

    def status(self, text: str) -> None:
        """A pass says how far it is."""

    def end(self) -> None:
        """The problem's run is over, one way or another."""


@dataclass(frozen=True)
class Result:
    """What a run leaves.

    Attributes:
        header: The cache's.
        rows: Every row by its key, in the cache's order, the resumed ones included.
        trace: The rows that the strategy returned, as the passes have left them.
        pass_seconds: The time that each kind of pass took.
    """

    header: Mapping[str, Any]
    rows: Mapping[str, Row]
    trace: list[Row]
    pass_seconds: Mapping[type[Pass], float]


def tune(
    problem: Problem,
    devices: DevicePool,
    search: SearchConfig,
    cache: PathLike | None = None,
    listener: Listener | None = None,
    title: str = "",
) -> Result:
    """Search the problem's space, appending each row to `cache` as soon as it is measured, and then run the passes."""
    limit_s = search.time_limit_s if search.covers_passes else None
    end_s = devices.clock.now_s() + (limit_s or math.inf)
    problem = replace(
        problem,
        data_digest=digest_of(__version__) if problem.is_generated else problem.data_digest,  # its checks may improve
        shares_rows=problem.shares_rows and not devices.info.has_stock_observers,  # they may go by any parameter
    )
    listener, header, rows = listener or Listener(), make_header(problem, devices, search.objectives), dict[str, Row]()
    for each in search.passes:
        each.check_objectives(search.objectives)

    def is_unfinished(row: Row) -> bool:
        return any(each.will_add_keys(row) for each in search.passes)

    def store_kernels(writer: CacheWriter) -> None:
        if kernels := kernels_to_store(header, rows, problem, search.objectives):
            writer.update_header({KERNELS_KEY: kernels})

    with contextlib.ExitStack() as exits:
        exits.callback(listener.end)
        writer = exits.enter_context(CacheWriter(cache)) if cache else None
        if writer is not None:
            header, rows = resume(writer, header, problem, devices, search.objectives)
            writer.begin(header, rows)
            exits.callback(store_kernels, writer)
        store = ResultStore(problem, rows, writer, search.metrics, listener.row, is_unfinished)
        state = RunState(problem, search.objectives, devices, Scheduler(problem, devices), store, listener.status)
        listener.begin(title or problem.name, search, list(store.current.values()))
        recheck = Recheck(state)
        recheck.sample_cache()
        state = replace(state, problem=with_outdated_priors(problem, rows))
        for each in search.passes:
            each.prepare(state)
        reserved = [each.seconds_of(limit_s, state) if limit_s else 0 for each in search.passes]
        if limit_s:
            search = replace(search, time_limit_s=max(_SHORTEST_S, end_s - devices.clock.now_s() - sum(reserved)))
        trace, seconds = _search(state, search), {}
        keys = [row_key(row, problem.space.tune_params) for row in trace]
        recheck.check_front(keys)
        for number, each in enumerate(search.passes, 1):
            start = time.perf_counter()
            each.run(replace(state, deadline_s=end_s - sum(reserved[number:])))
            seconds[type(each)] = time.perf_counter() - start
        recheck.check_front(keys)
    trace = [_as_revised(key, row, store) for key, row in zip(keys, trace, strict=True)]
    return Result({**header, **store.header}, rows, trace, seconds)


def _search(state: RunState, search: SearchConfig) -> list[Row]:
    is_stock, may_drop = search.searchspace is not None, all(each.follows_speed for each in search.objectives)
    seeks_front = isinstance(search.strategy, FrontSearch)
    may_stall = seeks_front and search.covers_passes and search.budget is None
    runner = TuningRunner(
        state,
        counts_repeats=is_stock,
        drop_factor=search.drop_factor if may_drop else None,
        screens=seeks_front and any(kind_of(each.key) in ("energy", "efficiency") for each in search.objectives),
        patience_s=_PATIENCE_SHARE * search.time_limit_s if may_stall and search.time_limit_s else math.inf,
    )
    options = _tuning_options(state, search)
    options.budget.add_evaluations(0 if is_stock else len(runner.resumed))
    runner.measure_again(options)
    trace = search.strategy.tune(search.searchspace if is_stock else state.problem.space, runner, options)
    is_late = not state.store.current or options.budget.get_time_remaining().total_seconds() <= 0
    if search.time_limit_s and is_late and not _has_a_result(state):  # the time went on starting up
        space, trace = state.problem.space, list(trace or [])
        unlimited = _tuning_options(state, replace(search, time_limit_s=None))
        unlimited.budget.add_evaluations(len(state.store.current))
        for config in [*space.initial_configs, *space.sample(_LATE_TRIES, random.Random(0))][:_LATE_TRIES]:
            if not _has_a_result(state) and config_key(config) not in state.store.rows:
                trace += runner.run([config], unlimited)
    runner.abort.require_a_success()
    return [row for row in trace or [] if row]


def _has_a_result(state: RunState) -> bool:
    return any(compat.ERROR_KEY not in row for row in state.store.current.values())


def _tuning_options(state: RunState, search: SearchConfig) -> TuningOptions:
    options = compat.stock("interface").Options
    return options(
        tune_params=dict(state.problem.space.tune_params),
        objective=[objective.key for objective in search.objectives],
        objective_higher_is_better=[objective.maximise for objective in search.objectives],
        strategy_options=options(search.strategy_options),
        metrics=search.metrics,
        budget=compat.stock("util").TuningBudget(search.time_limit_s, search.budget),
        cache=state.store.rows,
        cachefile=None,
        simulation_mode=False,
        **{"strategy": search.strategy, "seed": None, "verbose": False, **search.options},
    )


def _as_revised(key: str, row: Row, store: ResultStore) -> Row:
    """The row as it is stored in the end, with what it cost the search."""
    if key not in store.revised:
        return row
    return store.recall(key, is_fresh=False) | {name: row[name] for name in TIMINGS if name in row}
