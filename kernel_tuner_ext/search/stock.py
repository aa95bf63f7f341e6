"""Strategies that were written for Kernel Tuner, on spaces that are too large to list."""

import contextlib
import itertools
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from kernel_tuner_ext import compat
from kernel_tuner_ext.core import Config, Space
from kernel_tuner_ext.core.rows import Row, config_key
from kernel_tuner_ext.core.strategy import Runner, Strategy, TuningOptions
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.search.baselines import Random, breadth_first
from kernel_tuner_ext.search.history import BaseStrategy, History, first_new

_LISTED_CONFIGS = 2000
"""Listing so many takes a few seconds. Half are the nearest to the initial configurations, and half are random."""

_MOST_IDLE_CALLS = 2000
"""A strategy has converged if so many calls in a row ask for nothing new. They cost no budget, so it would not end."""

_POPULATIONS = {"bayes_opt": 20, "diff_evo": 16, "firefly_algorithm": 20}
"""Kernel Tuner 1.5's default `popsize`, of its strategies that fail on a space with fewer configurations."""

_MULTI_OBJECTIVE = ("nsga2", "nsga3")


def adapted(name: str, own: Any, seed: int | None) -> Strategy:
    """A user's `own` strategy or `OptAlg`, or without one Kernel Tuner's strategy of that name."""
    if own is None:
        return OnListedRegion(compat.stock("interface").strategy_map[name], seed, name)
    if isinstance(own, BaseStrategy):
        return own
    if callable(getattr(own, "tune", None)):
        return OnListedRegion(own, seed)
    if not callable(own):
        raise InputError(f"{name} is no strategy. Give it a method tune(searchspace, runner, tuning_options).")
    return OnListedRegion(compat.stock("strategies.wrapper").OptAlgWrapper(own), seed, name)


def is_first_generation(searchspace: Any, strategy: str, options: Mapping[str, Any]) -> bool:
    """Whether one of Kernel Tuner's strategies would begin by drawing its whole `Searchspace`, or more than that.

    Many fail there, and `Random` does what they would have done.
    """
    population = options.get("popsize", _POPULATIONS[strategy]) if strategy in _POPULATIONS else 1
    if strategy == "diff_evo" and options.get("popsize_times_dimensions", True):
        population *= len(searchspace.get_true_tunable_params())
    return searchspace.size <= max(population, 1)


class OnListedRegion:
    """Gives a strategy Kernel Tuner's `Searchspace` for a region, which also has the members of the whole `Space`.

    One with a `name` is Kernel Tuner's own or an `OptAlg`. All but two of those follow only the first objective.
    """

    def __init__(self, strategy: Strategy, seed: int | None, name: str = "") -> None:
        self._strategy, self._name, self.seed = strategy, name, seed
        self._is_stock = name in compat.stock("interface").strategy_map

    def tune(self, searchspace: Any, runner: Runner, tuning_options: TuningOptions) -> Sequence[Row | None]:
        if not isinstance(searchspace, Space):
            with contextlib.nullcontext() if self.seed is None else _seeded(self.seed):
                seeded = tuning_options if self.seed is None else type(tuning_options)(tuning_options, seed=self.seed)
                return self._strategy.tune(searchspace, runner, seeded)
        region = _region(History(searchspace, runner, tuning_options), random.Random(self.seed))
        if is_first_generation(region, self._name, {}):
            return Random(self.seed).tune(searchspace, runner, tuning_options)
        runner.estimates_objectives = True  # type: ignore[attr-defined]
        options, watched = self._options(tuning_options, region), _Watched(runner)
        with _seeded(self.seed):
            self._run(region, watched, options)
            while self._is_stock and watched.has_new and not options.budget.is_done():  # it has converged early
                self._run(region, watched, options)
        return list(watched.rows.values())

    def _run(self, region: Any, watched: "_Watched", options: TuningOptions) -> None:
        watched.has_new, watched.idle_calls = False, 0
        try:
            with contextlib.suppress(compat.stock("util").StopCriterionReached):
                self._strategy.tune(region, watched, options)
        except ImportError as error:
            raise InputError(f"The strategy cannot run: {error}. Install that, or choose another.") from None

    def _options(self, given: TuningOptions, region: Any) -> TuningOptions:
        kept = 1 if self._name and self._name not in _MULTI_OBJECTIVE else None
        count = int(min(given.budget.get_evaluations_remaining() + len(given.cache), region.size))
        options = {key: given[key][:kept] for key in ("objective", "objective_higher_is_better")}
        options |= {"tune_params": region.tune_params, "restrictions": [], "restrictions_unmodified": []}
        own = type(given)({} if self._name == "brute_force" else {"max_fevals": count})
        options |= {
            "strategy": self._name or self._strategy,
            "strategy_options": own,
            "max_fevals": count,
            "seed": self.seed,
        }
        return type(given)({**given, **options})


def _region(history: History, rng: random.Random) -> Any:
    space, taken = history.space, set[Config]()
    configs = first_new(itertools.chain(history.rows, breadth_first(history)), _LISTED_CONFIGS // 2, taken)
    configs += first_new(space.sample(_LISTED_CONFIGS // 2, rng), _LISTED_CONFIGS, taken)
    seen = map(set, zip(*configs, strict=True))
    values = {
        name: [x for x in own if x in used] for (name, own), used in zip(space.tune_params.items(), seen, strict=True)
    }

    class Region(compat.stock("searchspace").Searchspace):  # type: ignore[misc]
        def __getattr__(self, name: str) -> Any:
            return getattr(space, name)

    return Region(None, None, None, from_cache={"tune_params": values, "cache": enumerate(map(space.params, configs))})


class _Watched:
    """A runner that keeps the rows, and stops a strategy which only repeats itself."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self.idle_calls, self.has_new, self.rows = runner, 0, False, dict[str, Row]()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runner, name)

    def run(self, parameter_space: Iterable[Sequence[Any]], tuning_options: TuningOptions) -> list[Row | None]:
        configs = [tuple(x.item() if isinstance(x, np.generic) else x for x in each) for each in parameter_space]
        rows, before = self._runner.run(configs, tuning_options), len(self.rows)
        self.rows |= {config_key(config): row for config, row in zip(configs, rows, strict=True) if row}
        self.has_new |= len(self.rows) > before
        self.idle_calls = 0 if len(self.rows) > before else self.idle_calls + 1
        if self.idle_calls > _MOST_IDLE_CALLS:
            raise compat.stock("util").StopCriterionReached("it asks for nothing new")
        return rows


@contextlib.contextmanager
def _seeded(seed: int | None) -> Iterator[None]:
    """They draw from the global generators, which are put back."""
    python, numpy = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(random.getrandbits(32))
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
