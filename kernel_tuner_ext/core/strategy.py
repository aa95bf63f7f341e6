"""The seam between a search and the runner that measures for it. Both sides follow Kernel Tuner's protocol."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from kernel_tuner_ext.core.problem import Problem
from kernel_tuner_ext.core.rows import Row
from kernel_tuner_ext.core.space import Config

TuningOptions = Any
"""Kernel Tuner's `Options`: a dictionary whose keys, such as `objective` and `budget`, are also attributes."""


class Runner(Protocol):
    """What every runner offers a strategy, Kernel Tuner's own included."""

    def run(self, parameter_space: Iterable[Sequence[Any]], tuning_options: TuningOptions) -> list[Row | None]:
        """A row for each configuration, in their order. None for those that the budget did not reach."""

    def available_parallelism(self) -> int:
        """How many configurations the runner can work on at once."""

    def add_strategy_time(self, seconds: float) -> None: ...


class Strategy(Protocol):
    """Chooses what to measure. `searchspace` is a `Space`, or in `tune_kernel` Kernel Tuner's `Searchspace`."""

    def tune(self, searchspace: Any, runner: Any, tuning_options: TuningOptions) -> Sequence[Row | None]: ...


class QueueingRunner(ABC):
    """A runner that compiles ahead of its devices. A strategy that knows this type can keep both busy.

    Attributes:
        problem: What is being tuned.
        resumed: The configurations that the cache already had.
        device_count: How many devices measure at once.
        shares_cores: Whether it measures the CPU on which the strategy runs, which then has to wait.
        estimates_objectives: Whether a row that lacks an objective, as a dropped one does, is returned with an
            estimate of it. Kernel Tuner's strategies need that, and ours turn it off.
    """

    problem: Problem
    resumed: Sequence[Config]
    device_count: int
    shares_cores = False
    estimates_objectives = True

    @abstractmethod
    def prefetch(self, configs: Iterable[Config]) -> None:
        """Start compiling configurations that are likely to come next. Any thread may call this."""

    @abstractmethod
    def run_soonest(self, configs: Sequence[Config], tuning_options: TuningOptions, count: int) -> dict[Config, Row]:
        """Rows for about `count` of these distinct configurations: those that are compiled first.

        The others cost no budget, and go on compiling.
        """


class FrontSearch:
    """Marks a strategy that is after the best rows only. The runner may leave out energy where a row is too slow."""
