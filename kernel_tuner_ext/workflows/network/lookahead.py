"""Keeping the device and the compile pool busy across layers, by starting each layer up ahead of its time."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from kernel_tuner_ext.compiler.space import find_favourites
from kernel_tuner_ext.compiler.templates.favourites import favourites_of
from kernel_tuner_ext.core import Problem
from kernel_tuner_ext.core.rows import OUTDATED_KEY
from kernel_tuner_ext.core.strategy import Strategy
from kernel_tuner_ext.errors import KteError
from kernel_tuner_ext.search import Surrogate
from kernel_tuner_ext.search.history import first_new
from kernel_tuner_ext.search.surrogate.model import thread_pools
from kernel_tuner_ext.tuning.resume import with_outdated_priors
from kernel_tuner_ext.workflows.network.front import TunedLayer
from kernel_tuner_ext.workflows.tune_sketches import SketchTuner

_SWITCH_INTERVAL_S = 0.0005
"""Each time that a turn has waited for a file or the device, it waits so long for the planning thread to yield.

Python's usual 5 ms add up to more than a small kernel's measurement.
"""


class Turn(NamedTuple):
    """What one layer is searched with, for its share of a round."""

    problem: Problem
    strategy: Strategy


class Lookahead:
    """Finds the layers' initial configurations in the compile pool, and plans the next turn in a thread.

    It does neither without a pool, or if the device is the CPU, whose measurements that would disturb.

    Attributes:
        planned_layer: The layer whose turn is planned, and has not been taken yet.
    """

    def __init__(self, tuner: SketchTuner) -> None:
        self._tuner, self._devices = tuner, tuner.devices
        self._pool = None if tuner.devices.shares_cores else tuner.devices.compilers
        self._thread, self._usual_interval_s = ThreadPoolExecutor(1, "kte-next-layer"), sys.getswitchinterval()
        self.planned_layer: TunedLayer | None = None
        self._planned_turn: Future[Turn] = Future()

    def with_initial_configs(self, layers: Sequence[TunedLayer]) -> Iterator[TunedLayer]:
        """Each layer once its initial configurations are at hand. The pool finds those of all layers side by side."""
        found, device = {}, self._devices.info.device
        for each in layers:
            if self._pool and not each.layer.sketch.ansor_only:
                found[each] = self._pool.run(functools.partial(find_favourites, each.layer.sketch.workload, device))
        if self._pool:
            thread_pools()  # the planning thread will need them, and this one is waiting anyway
        for each in layers:
            with contextlib.suppress(KteError):  # such as a short timeout; the layer's space then finds them itself
                favourites_of(each.layer.sketch.workload).update(found[each].result() if each in found else {})
            yield each

    def plan(self, layer: TunedLayer, make: Callable[[TunedLayer], Turn]) -> None:
        """In a thread, set up the layer's search, and give each compiler one of its first kernels."""
        if self._pool:
            sys.setswitchinterval(min(_SWITCH_INTERVAL_S, self._usual_interval_s))
            self.planned_layer = layer
            self._planned_turn = self._thread.submit(self._plan, layer, make, self._pool.size)

    def take(self, layer: TunedLayer) -> Turn | None:
        """The layer's turn, if it is the planned one."""
        if layer is not self.planned_layer:
            return None
        self.planned_layer = None
        return self._planned_turn.result()

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        sys.setswitchinterval(self._usual_interval_s)

    def _plan(self, layer: TunedLayer, make: Callable[[TunedLayer], Turn], count: int) -> Turn:
        problem, strategy = turn = make(layer)
        current = (row for row in layer.rows if not row.get(OUTDATED_KEY))
        rows = {config: row for row in current if (config := problem.space.config_of(row)) in problem.space}
        if isinstance(strategy, Surrogate):
            problem = with_outdated_priors(problem, {str(number): row for number, row in enumerate(layer.rows)})
            first = strategy.plan(problem, self._tuner.objectives, rows, count, self._tuner.options.budget)
        else:
            first = first_new(problem.space.initial_configs, count, set(rows))
        for config in first:
            with contextlib.suppress(Exception):  # the turn stores a generator's failure in the row
                self._devices.precompile(problem.candidate_of(config))
        return turn
