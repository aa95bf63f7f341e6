"""Tuning a network's layers in rounds, with most of the time for those that cost most.

survey ─► two rounds, shared out by cost ─► the same settings for all ─► confirmation
"""

import contextlib
import dataclasses
import functools
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from kernel_tuner_ext.analysis.networks import LAYERS_FILE
from kernel_tuner_ext.core import Problem
from kernel_tuner_ext.core.dominance import front_indices
from kernel_tuner_ext.core.rows import OUTDATED_KEY, energy_key
from kernel_tuner_ext.core.strategy import Strategy
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.files import PathLike
from kernel_tuner_ext.search import make_strategy, strategies_taking
from kernel_tuner_ext.search.baselines import Listed
from kernel_tuner_ext.sketches.network import Layer, Network
from kernel_tuner_ext.tuning import Confirmation, Listener
from kernel_tuner_ext.workflows.network import transfer
from kernel_tuner_ext.workflows.network.front import TunedLayer, settings_of, spread, write_layers
from kernel_tuner_ext.workflows.network.layer_data import LayerData
from kernel_tuner_ext.workflows.network.lookahead import Lookahead, Turn
from kernel_tuner_ext.workflows.tune_sketches import (
    SketchTuner,
    TuneOptions,
    open_tuner,
    refuse_oversized,
    with_backend,
)

DEFAULT_TIME_LIMIT_S = 300.0

_SURVEY_ROWS = 4
"""So many rows of each layer come near its best time. The rounds share out their time by that."""

_SURVEY_SHARE, _CONFIRMATION_SHARE = 0.25, 0.2
"""The most of the time limit that these two steps take."""

_ROUND_SHARES = (0.4, 1.0)
"""Each round's share of the time that is left. In the second, a layer learns from the others' first."""

_SHORTEST_TURN_S = 2.0
"""A shorter turn would be over before its first kernels are compiled."""

_REMEMBERED_KERNELS = 512
"""Of each layer: more than a turn checks, and some MB of source."""

_COMMON_SETTINGS = 8
"""In a sweep, every layer's best kernels are measured at up to so many settings."""


def tune_network(
    network: Network, cache: PathLike, options: TuneOptions | None = None, listener: Listener | None = None
) -> list[TunedLayer]:
    """Tune every layer of a network.

    Args:
        network: From `load_network`.
        cache: A folder, in which each layer has a cache to write or continue.
        options: Their `time_limit_s` is for all layers together, and is 300 unless there is a `budget`. That is the
            most configurations for one layer.
        listener: Hears of the progress.

    Returns:
        Each layer with its rows, in the network's order.

    Example:
        >>> layers = tune_network(load_network("resnet18.onnx"), "out", TuneOptions(time_limit_s=60))  # doctest: +SKIP
    """
    options = with_backend([layer.sketch for layer in network.layers], options or TuneOptions())
    if not network.layers:
        reasons = "".join(f"\n  {each.operator}: {each.reason}" for each in network.left_out)
        raise InputError(f"The network has no layer that can be tuned.{reasons}")
    if Path(cache).is_file():
        raise InputError(f"{cache} is a file, and each layer needs a cache of its own. Give a folder.")
    if unfit := {key for key in options.objectives or () if key != "time" and not energy_key([key])}:
        raise InputError(f"{min(unfit)} cannot be summed over layers. Choose time, energy or both as the objective.")
    _strategy(options)  # a mistake in it is reported before anything is measured
    refuse_oversized([layer.sketch for layer in network.layers], options)
    limit_s = options.time_limit_s or (math.inf if options.budget else DEFAULT_TIME_LIMIT_S)
    began = time.monotonic()
    heaviest_first = [each.sketch.workload for each in sorted(network.layers, key=_work, reverse=True)]
    data = LayerData([] if options.parallel else heaviest_first)  # a cluster's nodes make their own
    with (
        contextlib.closing(data),
        open_tuner(options, listener or Listener()) as tuner,
        contextlib.closing(Lookahead(tuner)) as ahead,
    ):
        if not tuner.devices.info.device.is_cpu:  # whose measurements that would disturb
            data.make_ahead()
        clock, limit_s = tuner.devices.clock, limit_s - (time.monotonic() - began)
        start, job = clock.now_s(), _Job(network, Path(cache), tuner, data, ahead)
        confirms = options.confirm and energy_key(tuner.devices.info.units) is not None
        search_end = start + limit_s * (1 - _CONFIRMATION_SHARE * confirms)
        job.survey(_SURVEY_SHARE * limit_s, search_end)
        write_layers(Path(cache, LAYERS_FILE), job.layers)
        for share in _ROUND_SHARES:
            now = clock.now_s()
            job.search(now + share * (search_end - now), search_end)
        if tuner.sweep:
            job.align_settings()
        if confirms:
            job.confirm(start + limit_s)
    return job.layers


def _strategy(options: TuneOptions, learnt: Sequence[Any] = ()) -> Strategy:
    priors = [*options.priors, *(learnt if options.strategy in strategies_taking("priors") else ())]
    return make_strategy(options.strategy, seed=options.seed, priors=priors, within=options.within)


def _work(layer: Layer) -> int:
    return layer.count * layer.sketch.workload.flops


def _remembering(problem: Problem) -> Problem:
    """Each turn resumes the layer's cache, which asks for its rows' kernels again."""
    generate = functools.lru_cache(_REMEMBERED_KERNELS)(lambda items: problem.candidate(dict(items)))
    return dataclasses.replace(problem, candidate=lambda params: generate(tuple(params.items())))


class _Job:
    def __init__(self, network: Network, folder: Path, tuner: SketchTuner, data: LayerData, ahead: Lookahead) -> None:
        self._ahead = ahead
        self._tuner, self._budget, self._clock, self._data = tuner, tuner.options.budget, tuner.devices.clock, data
        keys = [objective.key for objective in tuner.objectives]
        self.layers = [TunedLayer(each, folder / f"{each.sketch.task.slug}.json", keys) for each in network.layers]
        self._problems = {each.cache: _remembering(tuner.problem(each.layer.sketch)) for each in self.layers}
        self._by_work = sorted(self.layers, key=lambda each: -_work(each.layer))
        heaviest = self._by_work[0].cache
        self._settings = tuner.settings(self._problems[heaviest], heaviest)

    def survey(self, seconds: float, deadline: float) -> None:
        """Measure the first few configurations of every layer, to see what it costs. Layers that are late get one.

        The `seconds` count from the first layer's end, since that layer waits for all the starting up.
        """
        devices = self._tuner.devices  # all are compiled at once, so that the device does not wait layer by layer
        for layer in self._ahead.with_initial_configs(self._by_work):
            problem = self._problems[layer.cache]
            for config in problem.space.initial_configs[:_SURVEY_ROWS] if devices.compilers else ():
                if not layer.cache.exists():
                    devices.precompile(problem.candidate_of(config))
        late_after = deadline
        for number, layer in enumerate(self._by_work):
            count = min(_SURVEY_ROWS if self._clock.now_s() < late_after else 1, self._budget or _SURVEY_ROWS)
            problem = self._problems[layer.cache].with_settings(self._settings)
            self._tune(layer, problem, Listed(problem.space.initial_configs[:count]), count)
            late_after = min(late_after, self._clock.now_s() + seconds)
            if number == (len(self.layers) - 1) // 2:  # the heavier half is likely to hold the costliest layer
                self._plan_costliest(self._by_work[: number + 1], deadline - self._clock.now_s())

    def search(self, round_end: float, deadline: float) -> None:
        """Give each unfinished layer a turn, costliest first. What one does not use goes to those after it.

        Each turn is planned during the one before. That includes the first of the next round, if the `deadline` leaves
        time for one.
        """
        for layer, turn_s, waiting in self._turns(self._unfinished(self.layers), round_end):
            problem, strategy = self._ahead.take(layer) or self._turn(layer)
            turn_end = self._clock.now_s() + turn_s
            if waiting and turn_end + _SHORTEST_TURN_S <= round_end:
                self._ahead.plan(waiting[0], self._turn)
            else:
                self._plan_costliest([each for each in self.layers if each is not layer], deadline - turn_end)
            self._tune(layer, problem, strategy, self._budget, turn_s if turn_s < math.inf else None)

    def _plan_costliest(self, layers: Sequence[TunedLayer], left_s: float) -> None:
        if left_s >= _SHORTEST_TURN_S and (pairs := self._by_cost(self._unfinished(layers))):
            self._ahead.plan(pairs[0][1], self._turn)

    def _turn(self, layer: TunedLayer) -> Turn:
        priors = transfer.priors(transfer.nearest_layers(layer, self.layers))
        return Turn(self._problem(layer), _strategy(self._tuner.options, priors))

    def align_settings(self) -> None:
        """Measure each layer's best kernels at the settings that did well anywhere, so that sums exist for them."""
        good = {settings_of(layer.rows[i]) for layer in self.layers for i in front_indices(layer.costs)}
        allowed = [each for each in sorted(good) if all(value in self._settings[name] for name, value in each)]
        for layer in self.layers:
            problem, common = self._problem(layer), spread(allowed, _COMMON_SETTINGS)
            best = [layer.rows[i] for i in map(layer.best, layer.keys) if i is not None]
            configs = [problem.space.config_of(row | dict(settings)) for row in best for settings in common]
            self._tune(layer, problem, Listed(configs))

    def confirm(self, deadline: float) -> None:
        """Measure each layer's front again in long windows."""
        for layer, turn_s, _ in self._turns(self.layers, deadline):
            self._tune(layer, self._problem(layer), Listed([]), confirmation=Confirmation(turn_s))

    @staticmethod
    def _by_cost(layers: Sequence[TunedLayer]) -> list[tuple[float, TunedLayer]]:
        return sorted(zip(transfer.shares(layers), layers, strict=True), key=lambda pair: -pair[0]) if layers else []

    def _turns(
        self, layers: Sequence[TunedLayer], deadline: float
    ) -> Iterator[tuple[TunedLayer, float, list[TunedLayer]]]:
        """Yield each layer, its seconds, and the layers that wait behind it.

        The planned layer comes first, and then the costliest. Each gets its share by cost of the time that is left.
        """
        pairs = sorted(self._by_cost(layers), key=lambda pair: pair[1] is not self._ahead.planned_layer)
        for n, (share, layer) in enumerate(pairs):
            if (left_s := deadline - self._clock.now_s()) >= _SHORTEST_TURN_S:
                turn_s = max(_SHORTEST_TURN_S, left_s * share / sum(each for each, _ in pairs[n:]))
                yield layer, turn_s, [each for _, each in pairs[n + 1 :]]

    def _unfinished(self, layers: Sequence[TunedLayer]) -> list[TunedLayer]:
        return [each for each in layers if not self._is_finished(each)]

    def _is_finished(self, layer: TunedLayer) -> bool:
        size = self._problems[layer.cache].with_settings(self._settings).space.size or math.inf
        return sum(not row.get(OUTDATED_KEY) for row in layer.rows) >= min(size, self._budget or size)

    def _problem(self, layer: TunedLayer) -> Problem:
        problem = self._problems[layer.cache]
        if not layer.layer.sketch.ansor_only:  # other layers' winners would open the whole space
            problem = transfer.starting_from(problem, transfer.nearest_layers(layer, self.layers))
        return problem.with_settings(self._settings)

    def _tune(
        self,
        layer: TunedLayer,
        problem: Problem,
        strategy: Strategy,
        budget: int | None = None,
        time_limit_s: float | None = None,
        confirmation: Confirmation | None = None,
    ) -> None:
        search = self._tuner.search_config(strategy, budget, time_limit_s, confirmation, baseline=None)
        problem = self._data.given_to(problem, layer.layer.sketch.workload)
        result = self._tuner.tune(layer.layer.title, problem, search, layer.cache)
        layer.rows, layer.header = list(result.rows.values()), result.header
