"""What every strategy builds on: a search's history, with one way to measure on any runner and any kind of space."""

import itertools
import math
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from kernel_tuner_ext.core import Config, ListedSpace, Problem, Space
from kernel_tuner_ext.core.objectives import Objective
from kernel_tuner_ext.core.rows import Row, config_key
from kernel_tuner_ext.core.strategy import QueueingRunner, Runner, TuningOptions
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.search.costs import Costs

_BATCHES_COMPILING = 3  # Split the runner's parallelism, so that the next batches compile while one is measured.
_MAX_SPARE_CONFIGS = 16  # Queued beyond a batch. More keep more compilers busy, but are chosen from fewer rows.

Propose = Callable[[int, list[Config]], list[Config]]
"""From a count and the pending configurations (proposed, but not yet measured) to up to that many new ones."""


class History:
    """The rows that a search has measured, starting with those of a resumed cache.

    Attributes:
        rows: By configuration, in the order in which they were measured.
        initial_configs: Where the search begins: Kernel Tuner's option `x0`, then those of the space.
        problem: What is being tuned, if the runner knows. Kernel Tuner's own runners do not.
    """

    def __init__(self, searchspace: Any, runner: Runner, tuning_options: TuningOptions) -> None:
        is_ours = isinstance(searchspace, Space)
        self.space: Space = searchspace if is_ours else ListedSpace(searchspace.tune_params, searchspace.list)
        self.objectives = list(map(Objective, tuning_options.objective, tuning_options.objective_higher_is_better))
        self.problem: Problem | None = None
        if isinstance(runner, QueueingRunner):
            self.problem, runner.estimates_objectives = runner.problem, False
        self.rows: dict[Config, Row] = {}
        self._costs = Costs(self.objectives)
        self._runner, self._options = runner, tuning_options
        self._runner_has_stopped = False
        self._returned_at = time.perf_counter()
        self.initial_configs = list(dict.fromkeys([*self._x0(), *self.space.initial_configs]))
        self.measure(self._resumed())

    def _x0(self) -> list[Config]:
        x0 = self._options.strategy_options.get("x0")
        if x0 is not None and tuple(x0) not in self.space:
            names = ", ".join(self.space.tune_params)
            raise InputError(f"x0 = {x0} is not in the space. Give a valid value for each of: {names}.")
        return [] if x0 is None else [tuple(x0)]

    def _resumed(self) -> list[Config]:
        if isinstance(self._runner, QueueingRunner):
            return [config for config in self._runner.resumed if config in self.space]
        # A simulation's cache holds every answer, and the search may see only those that it asks for.
        cache = None if self._options.simulation_mode else self._options.cache
        if cache and isinstance(self.space, ListedSpace):
            by_key = {config_key(config): config for config in self.space.configs}
            return [by_key[key] for key in cache if key in by_key]
        return []

    @property
    def remaining(self) -> float:
        """How many more configurations the budget allows. Infinite if only time limits it."""
        budget = self._options.budget
        return 0 if self._runner_has_stopped or budget.is_done() else budget.get_evaluations_remaining()

    @property
    def parallelism(self) -> int:
        return self._runner.available_parallelism()

    @property
    def costs(self) -> np.ndarray:
        """The objectives to minimise, in the order of `rows`, as `Costs` has them."""
        return self._costs.to_array()

    def candidates(self, rng: random.Random) -> Iterator[Config]:
        """The initial configurations, then the rest of the space at random, each once."""
        yield from self.initial_configs
        seen = set(self.initial_configs)
        while new := [config for config in self.space.sample(2 * len(seen) + 32, rng) if config not in seen]:
            seen.update(new)
            yield from new

    def prefetch(self, configs: Sequence[Config]) -> None:
        """Let a runner that can do so compile these while it measures others."""
        if isinstance(self._runner, QueueingRunner):
            self._runner.prefetch(configs[: int(min(self.remaining, len(configs)))])

    def measure(self, configs: Sequence[Config]) -> None:
        """Measure those that are new, as far as the budget reaches."""
        if new := [config for config in dict.fromkeys(configs) if config not in self.rows]:
            rows = self._call_runner(self._runner.run, new)
            self._record({config: row for config, row in zip(new, rows, strict=True) if row}, len(new))

    def _call_runner(self, run: Callable[..., Any], configs: list[Config], *more: int) -> Any:
        """The time since the runner last returned is the strategy's, which Kernel Tuner stores in the rows."""
        self._runner.add_strategy_time(time.perf_counter() - self._returned_at)
        answer = run(configs, self._options, *more)
        self._returned_at = time.perf_counter()
        return answer

    def _record(self, rows: Mapping[Config, Row], expected: int) -> None:
        self._runner_has_stopped |= len(rows) < expected
        self.rows |= rows
        self._costs.extend(rows.values())

    def measure_batches(
        self,
        propose: Propose,
        min_batch: Callable[[], int],
        prepare: Callable[[], None] = lambda: None,
        most_pending: float = math.inf,
    ) -> None:
        """Measure what `propose` returns, until it returns nothing or the budget is spent.

        On a runner that compiles ahead, `prepare` runs beside the first batch. On others it is not called, since it
        would disturb the measurements. `most_pending` limits the queue, but not to under two for each device.
        """
        if self.parallelism > 1 and isinstance(self._runner, QueueingRunner) and not self._runner.shares_cores:
            self._measure_from_queue(self._runner, propose, min_batch, prepare, most_pending)
            return
        while self.remaining and (batch := propose(int(min(max(self.parallelism, min_batch()), self.remaining)), [])):
            self.measure(batch)

    def _measure_from_queue(
        self,
        runner: QueueingRunner,
        propose: Propose,
        min_batch: Callable[[], int],
        prepare: Callable[[], None],
        most_pending: float,
    ) -> None:
        """Measure those of a queue that compile first, and refill it meanwhile, so that no device has to wait."""
        smallest = max(runner.device_count, math.ceil(self.parallelism / _BATCHES_COMPILING))
        spare = min(math.ceil(self.parallelism - self.parallelism / _BATCHES_COMPILING), _MAX_SPARE_CONFIGS)
        most_pending, queue = max(most_pending, 2 * runner.device_count), list[Config]()

        def fill_to(length: int) -> list[Config]:
            count = int(min(length, remaining, most_pending)) - len(queue)
            batch = propose(count, queue) if count > 0 else []
            self.prefetch(batch)
            return batch

        has_fitted = False
        with ThreadPoolExecutor(1, "kte-propose") as thread:
            while remaining := self.remaining:
                count = int(min(max(smallest, min_batch()), most_pending / 2))
                if not (has_fitted and queue):  # the first fit sets up libraries, which is not safe in a thread
                    has_fitted = bool(self.rows)
                    queue += fill_to(count + spare)
                if not queue:
                    return
                refill = thread.submit(fill_to, 2 * count + spare) if has_fitted else thread.submit(prepare)
                rows = self._call_runner(runner.run_soonest, queue, count)
                queue = [config for config in queue if config not in rows] + (refill.result() or [])
                self._record(rows, 1)


class BaseStrategy(ABC):
    """A strategy in Kernel Tuner's protocol. A subclass writes `search`, and gets resuming, `x0` and the budget."""

    def __init__(self, seed: int | None = 0) -> None:
        self.seed = seed

    def tune(self, searchspace: Any, runner: Runner, tuning_options: TuningOptions) -> list[Row]:
        """Search, and return the rows in the order in which they were measured. `tune_kernel` calls this."""
        history = History(searchspace, runner, tuning_options)
        self.search(history, random.Random(self.seed))
        return list(history.rows.values())

    @abstractmethod
    def search(self, history: History, rng: random.Random) -> None:
        """Measure through `history`, until its budget is spent or nothing is left to try."""


def first_new(configs: Iterable[Config], count: int, taken: set[Config]) -> list[Config]:
    """The first `count` that are not in `taken`, to which they are added."""
    found = []
    for config in itertools.islice((config for config in configs if config not in taken), max(0, count)):
        taken.add(config)
        found.append(config)
    return found
