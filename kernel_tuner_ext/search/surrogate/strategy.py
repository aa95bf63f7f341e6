"""The `Surrogate` strategy."""

from __future__ import annotations

import contextlib
import math
import random
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from kernel_tuner_ext.core import Config, ListedSpace, Problem, ProductSpace, Space
from kernel_tuner_ext.core.objectives import Objective
from kernel_tuner_ext.core.rows import Row
from kernel_tuner_ext.core.strategy import FrontSearch
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.files import PathLike
from kernel_tuner_ext.search.costs import Costs
from kernel_tuner_ext.search.history import BaseStrategy, History, first_new
from kernel_tuner_ext.search.surrogate.clocks import SweepProposer
from kernel_tuner_ext.search.surrogate.features import Encoder
from kernel_tuner_ext.search.surrogate.model import load_libraries, one_thread
from kernel_tuner_ext.search.surrogate.priors import Prior
from kernel_tuner_ext.search.surrogate.proposer import Proposer
from kernel_tuner_ext.search.surrogate.scores import log_costs

if TYPE_CHECKING:
    import pandas as pd

_BATCH_GROWTH_ROWS = 20  # A batch grows by one for so many rows: a fit then costs more, and one row changes it less.
_MAX_BATCH_CONFIGS = 32  # Where that growth ends. A larger batch saves CPU time, but is chosen from fewer rows.

# A blind configuration is one that is chosen before the results of those just before it are known.
# Tried on simulations of the shapes in caches/estimates. With 15 compilers, they limit only budgets under 100.
_BLIND_SHARE = 0.25  # Of the budget: the most initial guesses, and the most configurations that wait for a result.
_LEAST_BLIND_CONFIGS = 6  # Two batches of three. Fewer would leave nearly all compilers idle.


class _Plan(NamedTuple):
    space: Space
    proposer: Proposer


class Surrogate(BaseStrategy, FrontSearch):
    """Search by measuring what a model of the rows so far expects to improve the best value, or the front, the most.

    Args:
        seed: Of its random choices. None gives another search each time.
        priors: What was measured elsewhere: paths of caches, Ansor logs or saved models, or tables from `read_cache`.
            They are read now. Their units do not matter, and each weighs as much as the measurements bear it out.
        within: A percentage. The search then seeks the best of the other objectives among the configurations that
            are this close to the first objective's best, and not the whole front.

    Example:
        >>> from kernel_tuner import tune_kernel
        >>> from kernel_tuner_ext.sketches import Sketch
        >>> arguments = Sketch.from_workload("relu:64").tune_kernel_arguments("opencl")
        >>> rows, env = tune_kernel(**arguments, strategy=Surrogate(), strategy_options={"max_fevals": 2}, quiet=True)
    """

    def __init__(
        self, seed: int | None = 0, *, priors: Sequence[PathLike | pd.DataFrame] = (), within: float | None = None
    ) -> None:
        if within is not None and not 0 <= within < math.inf:
            raise InputError(f"within is a percentage of 0 or more, such as 5, and not {within}.")
        super().__init__(seed)
        self.within, self._sources = within, []
        self._planned: _Plan | None = None
        if not isinstance(priors, list | tuple) or priors:
            from kernel_tuner_ext.search.surrogate.sources import open_sources  # it imports pandas, which is slow

            self._sources = open_sources(priors)

    def search(self, history: History, rng: random.Random) -> None:
        self._check(history.objectives)
        if not history.remaining:
            return
        space = _kernels_and_settings(history.space)
        most_blind = _most_blind_configs(history.space, len(history.rows) + history.remaining)
        planned, self._planned = self._planned, None
        if planned and planned.space is history.space:
            of_kernels = planned.proposer
        else:
            initial = history.initial_configs
            first = _first_kernels(space, initial, most_blind)
            history.prefetch([config for config in initial if space.kernel_of(config) in first])
            of_kernels = self._proposer(history.problem, space, history.objectives, first, initial, rng)
        is_swept = space.settings.size > 1
        proposer = SweepProposer(history, space, of_kernels, self.within, rng) if is_swept else of_kernels

        def propose(count: int, pending: list[Config]) -> list[Config]:
            with one_thread() if history.rows else contextlib.nullcontext():  # without rows, nothing is fitted
                return proposer.propose(count, list(history.rows), log_costs(history.costs), pending)

        def min_batch() -> int:
            return min(1 + len(history.rows) // _BATCH_GROWTH_ROWS, _MAX_BATCH_CONFIGS)

        history.measure_batches(propose, min_batch, load_libraries, most_blind)

    def plan(
        self,
        problem: Problem,
        objectives: Sequence[Objective],
        rows: Mapping[Config, Row],
        count: int,
        budget: int | None = None,
    ) -> list[Config]:
        """Do the next search's start-up now, for a problem that already has these rows.

        Returns up to `count` configurations that the search will measure first, so that they can be compiled ahead.
        """
        self._check(objectives)
        space, initial, total = _kernels_and_settings(problem.space), problem.space.initial_configs, budget or math.inf
        most_blind = _most_blind_configs(problem.space, total)
        first, count = _first_kernels(space, initial, most_blind), int(min(count, most_blind, total - len(rows)))
        proposer = self._proposer(problem, space, objectives, first, initial, random.Random(self.seed))
        self._planned = _Plan(problem.space, proposer)
        if space.settings.size > 1 or count < 1:  # a sweep's next kernels depend on its next settings
            return first_new(initial, count, set(rows))
        with one_thread():
            batch = proposer.propose(count, list(rows), log_costs(Costs(objectives, rows.values()).to_array()), [])
        proposer.begin_with(batch)
        return batch

    def _check(self, objectives: Sequence[Objective]) -> None:
        if self.within is not None and len(objectives) < 2:
            raise InputError("within needs two objectives: the one that it bounds, then the one to optimise.")

    def _proposer(
        self,
        problem: Problem | None,
        space: ProductSpace,
        objectives: Sequence[Objective],
        first: Sequence[Config],
        initial: Sequence[Config],
        rng: random.Random,
    ) -> Proposer:
        def priors(encoder: Encoder) -> list[Prior]:
            if not (self._sources or (problem and problem.priors)):
                return []
            from kernel_tuner_ext.search.surrogate.sources import Target, fit_sources

            return list(fit_sources(self._sources, Target(problem, space, objectives, encoder)))

        return Proposer(space.kernels, first, _kernels_of(space, initial), len(objectives), priors, self.within, rng)


def _kernels_and_settings(space: Space) -> ProductSpace:
    """A setting with one value is a parameter like any other."""
    product = ProductSpace.of(space)
    return product if product.settings.size > 1 else ProductSpace(space, {})


def _kernels_of(space: ProductSpace, configs: Sequence[Config]) -> list[Config]:
    return list(dict.fromkeys(map(space.kernel_of, configs)))


def _first_kernels(space: ProductSpace, initial: Sequence[Config], most_blind: float) -> list[Config]:
    kernels = _kernels_of(space, initial)
    return kernels[: int(min(len(space.kernels.leading_configs) + most_blind, len(kernels)))]


def _most_blind_configs(space: Space, budget: float) -> float:
    """There is no limit if the budget covers the space."""
    covers = isinstance(space, ListedSpace) and budget >= len(space.configs)
    return math.inf if covers else max(_LEAST_BLIND_CONFIGS, _BLIND_SHARE * budget)
