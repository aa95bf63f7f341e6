"""A run from Kernel Tuner's options, with its printing and its return value, whatever is tuned."""

import copy
import os
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

from kernel_tuner_ext import compat
from kernel_tuner_ext.backends import DeviceSpec
from kernel_tuner_ext.core import DeviceInfo, ListedSpace, Problem
from kernel_tuner_ext.core.dominance import front_of
from kernel_tuner_ext.core.objectives import Objective
from kernel_tuner_ext.core.rows import DEVICE_SETTINGS, REASON_KEY, Row
from kernel_tuner_ext.core.strategy import Strategy
from kernel_tuner_ext.errors import InputError, OutOfTime
from kernel_tuner_ext.search.stock import is_first_generation
from kernel_tuner_ext.tuning import Confirmation, Listener
from kernel_tuner_ext.tuning.counter_pass import CounterPass, split_observers
from kernel_tuner_ext.tuning.device_pool import DevicePool
from kernel_tuner_ext.tuning.kept_pools import borrowed_pool
from kernel_tuner_ext.tuning.run import SearchConfig, tune

_interface, _util = compat.stock("interface"), compat.stock("util")


class _Listing(NamedTuple):
    """Kernel Tuner's `Searchspace`, and the restrictions as they were before it parsed them."""

    searchspace: Any
    restrictions: Any


def tune_as_given(
    given: SimpleNamespace,
    device: DeviceSpec,
    make_problem: Callable[[ListedSpace], Problem],
    start: float,
    *,
    keeps_pool: bool = False,
) -> tuple[list[Row], dict[str, Any]]:
    """`given` has the arguments of our `tune_kernel` by name. The caller began at `start`, by `time.perf_counter`.

    With `keeps_pool`, a run on one device with no observer and no sweep leaves its processes to the next.
    """
    check_timeout(given.timeout)
    objectives, strategy = _objectives(given), _strategy(given)
    parallel = bool(os.environ.get("KERNEL_TUNER_PARALLEL")) if given.parallel is None else given.parallel
    options: dict[str, Any] = {
        "l2": given.l2,
        "hardware": given.hardware,
        "parallel": parallel,
        "ray_address": given.ray_address,
    }
    ncu, observers = split_observers(given.observers or ())
    swept = {name: given.tune_params[name] for name in DEVICE_SETTINGS if name in given.tune_params}
    opening = partial(DevicePool, device, observers, iterations=given.iterations, timeout_s=given.timeout, **options)
    is_kept = keeps_pool and not (given.observers or swept or parallel or given.ray_address or given.hardware)
    listing, kind = cache(partial(_list_space, given)), (device, given.iterations, given.timeout, given.l2)

    def meanwhile(_: object) -> None:
        if device.is_cupy and not swept:  # every CUDA GPU has the same limit, but a sweep's values depend on the GPU
            listing(DeviceInfo.threads_per_block)

    with borrowed_pool(kind, opening) if is_kept else opening(meanwhile=meanwhile) as devices:
        passes = [*([Confirmation()] if given.confirm else []), *([CounterPass(ncu, devices)] if ncu else [])]
        if not given.quiet:
            print(f"Using: {devices.info.device.name}")
        given.tune_params = {**given.tune_params, **devices.start_sweep(swept)}
        search = _search_config(
            given,
            listing(devices.info.device.threads_per_block),
            start,
            strategy=strategy,
            objectives=objectives,
            drop_factor=given.drop_factor,
            passes=passes,
        )
        listener = Listener() if given.quiet else _Printer(given, devices.info.units)
        problem = make_problem(ListedSpace(given.tune_params, search.searchspace.list))
        result = tune(problem, devices, search, _cache_path(given.cache), listener)
    confirmation_ms = 1000 * result.pass_seconds.get(Confirmation, 0.0)
    environment = {**devices.info.environment, "total_confirmation_time": confirmation_ms}
    rows = [compat.with_error_object(row) for row in result.trace]
    best = _mark_best(environment, rows, objectives)
    if isinstance(listener, _Printer):
        listener.best(best, [objective.key for objective in objectives])
    return rows, _util.get_total_timings(rows, environment, 1000 * (time.perf_counter() - start))


def check_timeout(timeout: float | None) -> None:
    if timeout is not None and not 0 < timeout < 1e6:
        raise InputError(f"timeout is {timeout}. Give a number of seconds above 0, or None.")


def _strategy(given: SimpleNamespace) -> Strategy:
    """Without a strategy, everything is measured in order. If a limit may prevent that, `Surrogate` chooses."""
    if given.strategy is None and {"max_fevals", "time_limit"} & set(given.strategy_options or ()):
        from kernel_tuner_ext.search import Surrogate

        return Surrogate(given.seed or 0)
    if callable(getattr(given.strategy, "tune", None)):
        return given.strategy
    if (name := given.strategy or "brute_force") not in _interface.strategy_map:
        raise InputError(f"There is no strategy {name!r}. Choose from: {', '.join(_interface.strategy_map)}.")
    return _interface.strategy_map[name]


def _objectives(given: SimpleNamespace) -> list[Objective]:
    if given.objectives:
        return [Objective(key, bool(higher)) for key, higher in given.objectives.items()]
    keys = [given.objective or "time"] if isinstance(given.objective, str | None) else list(given.objective)
    higher = given.objective_higher_is_better
    directions = [higher] * len(keys) if isinstance(higher, bool | None) else higher
    return [
        Objective(key, bool(stated) if key.endswith("_energy") else _util.get_objective_defaults(key, stated)[1])
        for key, stated in zip(keys, directions, strict=True)
    ]


def _list_space(given: SimpleNamespace, threads_per_block: int) -> _Listing:
    options, began = given.strategy_options or {}, time.perf_counter()
    unmodified, construction = copy.deepcopy(given.restrictions), options.get("searchspace_construction_options", {})
    searchspace = _interface.Searchspace(given.tune_params, given.restrictions, threads_per_block, **construction)
    if not searchspace.size:
        raise InputError("No configuration meets the restrictions and the device's limit on threads per block.")
    if (time_limit_s := options.get("time_limit")) is not None and time.perf_counter() - began >= time_limit_s:
        raise OutOfTime(f"The startup time of the tuning process exceeds the time_limit of {time_limit_s} s.")
    return _Listing(searchspace, unmodified)


def _search_config(given: SimpleNamespace, listing: _Listing, start: float, **chosen: Any) -> SearchConfig:
    options, (searchspace, unmodified) = dict(given.strategy_options or {}), listing
    if given.verbose:
        print(f"Searchspace has {searchspace.size} configurations after restrictions.")
    if (time_limit_s := options.get("time_limit")) is not None:
        # Stock Kernel Tuner has no process to start, so that may use up only half of the limit.
        time_limit_s = max(time_limit_s - (time.perf_counter() - start), time_limit_s / 2)
    further = {name: getattr(given, name) for name in ("answer", "atol", "iterations", "verbose", "seed", "observers")}
    further |= {name: options[name] for name in ("max_fevals", "time_limit") if name in options}
    further |= {"restrictions": compat.restrictions_of(searchspace), "restrictions_unmodified": unmodified}
    further["strategy"] = given.strategy
    if isinstance(given.strategy, str):
        from kernel_tuner_ext.search.baselines import Random

        if is_first_generation(searchspace, given.strategy, options):
            chosen["strategy"] = Random(given.seed)
    budget = min(options.get("max_fevals") or searchspace.size, searchspace.size)
    return SearchConfig(
        budget=budget,
        time_limit_s=time_limit_s,
        metrics=given.metrics,
        strategy_options=options,
        searchspace=searchspace,
        options=further,
        **chosen,
    )


def _cache_path(cache: Any) -> str | None:
    path = os.fspath(cache) if cache else None
    return path if path is None or path.endswith(".json") else f"{path}.json"


class _Printer(Listener):
    """Prints each row as Kernel Tuner does."""

    def __init__(self, given: SimpleNamespace, units: Mapping[str, str]) -> None:
        self._keys, self._units = [*given.tune_params, "time", *(given.metrics or ())], dict(units)

    def row(self, row: Row) -> None:
        note = f" failed with {row[REASON_KEY].splitlines()[0]}" if REASON_KEY in row else ""
        note += "".join(f" ({mark})" for mark in ("dropped", "confirmed") if row.get(mark))
        print(_util.get_config_string(row, self._keys, self._units) + note)

    def best(self, rows: Sequence[Row], keys: Sequence[str]) -> None:
        print(f"\nBEST PERFORMING CONFIGURATION FOR OBJECTIVE {', '.join(keys)}:" if rows else "no results to report")
        for row in rows:
            print(_util.get_config_string(row, list(dict.fromkeys([*self._keys, *keys])), self._units))


def _mark_best(environment: dict[str, Any], rows: Sequence[Row], objectives: Sequence[Objective]) -> list[Row]:
    best = [rows[index] for index in front_of(rows, objectives)]
    if best:
        environment["best_config"] = best if len(objectives) > 1 else best[0]
    for row in best if len(objectives) > 1 else ():
        row["optimal"] = True
    return best
