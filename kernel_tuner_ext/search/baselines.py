"""The strategies that learn nothing: random search, grid search and a given list."""

import itertools
import random
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from kernel_tuner_ext.core import Config, ListedSpace
from kernel_tuner_ext.core.rows import Row
from kernel_tuner_ext.core.strategy import Runner, TuningOptions
from kernel_tuner_ext.search.history import BaseStrategy, History

_GRID_BATCH_CONFIGS = 64  # The order does not depend on results, so a batch can be long enough to fill any pool.


class Random(BaseStrategy):
    """Measures the initial configurations, then others at random."""

    def search(self, history: History, rng: random.Random) -> None:
        _measure_in_order(history, history.candidates(rng), history.parallelism)


class Grid(BaseStrategy):
    """Measures a listed space in its order, and an implicit one breadth-first. The seed has no effect."""

    def search(self, history: History, rng: random.Random) -> None:
        configs = history.space.configs if isinstance(history.space, ListedSpace) else breadth_first(history)
        _measure_in_order(history, configs, _GRID_BATCH_CONFIGS)


class Listed:
    """Measures just these configurations."""

    def __init__(self, configs: Sequence[Config]) -> None:
        self._configs = configs

    def tune(self, searchspace: Any, runner: Runner, tuning_options: TuningOptions) -> list[Row | None]:
        return runner.run(self._configs, tuning_options)


def breadth_first(history: History) -> Iterator[Config]:
    """The initial configurations, their neighbours, and so on. When those run out, it starts again elsewhere."""
    seen, queue = set(history.initial_configs), deque(history.initial_configs)
    elsewhere = (config for config in history.candidates(random.Random(0)) if config not in seen)
    while queue or (queue := deque(itertools.islice(elsewhere, 1))):
        config = queue.popleft()
        yield config
        around = [other for other in history.space.neighbours(config) if other not in seen]
        seen.update([config, *around])
        queue.extend(around)


def _measure_in_order(history: History, configs: Iterable[Config], batch: int) -> None:
    new = (config for config in configs if config not in history.rows)
    history.measure_batches(lambda count, _: list(itertools.islice(new, count)), lambda: batch)
