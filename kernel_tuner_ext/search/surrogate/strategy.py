"""The `Surrogate` strategy."""

from __future__ import annotations

import contextlib
import functools
import math
import random
from collections.abc import Sequence
from typing import TYPE_CHECKING

from threadpoolctl import ThreadpoolController

from kernel_tuner_ext.core import Config, ListedSpace, ProductSpace, Space
from kernel_tuner_ext.core.strategy import FrontSearch
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.files import PathLike
from kernel_tuner_ext.search.history import BaseStrategy, History
from kernel_tuner_ext.search.surrogate.clocks import SweepProposer
from kernel_tuner_ext.search.surrogate.features import Encoder
from kernel_tuner_ext.search.surrogate.model import load_libraries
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
        if not isinstance(priors, list | tuple) or priors:
            from kernel_tuner_ext.search.surrogate.sources import open_sources  # it imports pandas, which is slow

            self._sources = open_sources(priors)

    def search(self, history: History, rng: random.Random) -> None:
        if self.within is not None and len(history.objectives) < 2:
            raise InputError("within needs two objectives: the one that it bounds, then the one to optimise.")
        if not history.remaining:
            return
        most_blind = _most_blind_configs(history)
        proposer = self._proposer(history, most_blind, rng)

        @functools.cache
        def threads() -> ThreadpoolController:
            load_libraries()  # it controls only those that are loaded
            return ThreadpoolController()

        def propose(count: int, pending: list[Config]) -> list[Config]:
            # One thread, as the matrices are small and the compilers need the cores. Without rows, nothing is fitted.
            with threads().limit(limits=1) if history.rows else contextlib.nullcontext():
                return proposer.propose(count, list(history.rows), log_costs(history.costs), pending)

        def min_batch() -> int:
            return min(1 + len(history.rows) // _BATCH_GROWTH_ROWS, _MAX_BATCH_CONFIGS)

        history.measure_batches(propose, min_batch, load_libraries, most_blind)

    def rehearse(self, space: Space) -> None:
        """Let the space analyse the candidates that a search of it begins with. That is most of a search's start-up."""
        kernels = ProductSpace.of(space).kernels
        Proposer(kernels, (), kernels.initial_configs, 1, lambda _: (), None, random.Random(self.seed))

    def _proposer(self, history: History, most_blind: float, rng: random.Random) -> Proposer | SweepProposer:
        space = ProductSpace.of(history.space)
        is_swept = space.settings.size > 1
        if not is_swept:  # a setting with one value is a parameter like any other
            space = ProductSpace(history.space, {})

        def priors(encoder: Encoder) -> list[Prior]:
            if not (self._sources or (history.problem and history.problem.priors)):
                return []
            from kernel_tuner_ext.search.surrogate.sources import Target, fit_sources

            return list(fit_sources(self._sources, Target(history.problem, space, history.objectives, encoder)))

        initial = list(dict.fromkeys(map(space.kernel_of, history.initial_configs)))
        first = initial[: int(min(len(space.kernels.leading_configs) + most_blind, len(initial)))]
        history.prefetch([config for config in history.initial_configs if space.kernel_of(config) in first])
        proposer = Proposer(space.kernels, first, initial, len(history.objectives), priors, self.within, rng)
        return SweepProposer(history, space, proposer, self.within, rng) if is_swept else proposer


def _most_blind_configs(history: History) -> float:
    """There is no limit if the budget covers the space."""
    budget, space = len(history.rows) + history.remaining, history.space
    covers = isinstance(space, ListedSpace) and budget >= len(space.configs)
    return math.inf if covers else max(_LEAST_BLIND_CONFIGS, _BLIND_SHARE * budget)
