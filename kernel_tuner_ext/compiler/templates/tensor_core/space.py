"""The space of a tensor-core template: all combinations of its parameters' values that suit a workload and a device."""

import math
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

from kernel_tuner_ext.compiler.factors import adjacent
from kernel_tuner_ext.compiler.ir import Workload
from kernel_tuner_ext.compiler.templates.base import KNOWN_CONFIGS, draw_distinct
from kernel_tuner_ext.compiler.templates.favourites import favourites
from kernel_tuner_ext.compiler.templates.split_k import useful_splits
from kernel_tuner_ext.compiler.templates.tensor_core.schedule import TensorCoreSchedule
from kernel_tuner_ext.core import Config, DeviceInfo, Params, Space

RASTERS = (1, 4, 8, 16)

_SPLITS, _LEAST_TERMS, _MOST_PARTIALS = (2, 3, 4, 6, 8, 12, 16, 32, 64, 128), 64, 1 << 22

_INITIAL_CONFIGS = 12
"""The estimate is rough, so a search starts with this many tiles of each template."""

_DRAWN_CHANGES = 12
"""A random configuration is one of the estimate's, after up to so many random changes. Few others are valid."""


def splits_for(workload: Workload) -> list[int]:
    return useful_splits(workload, _SPLITS, _LEAST_TERMS, _MOST_PARTIALS)


def is_distinct_raster(raster: int, down: int, across: int) -> bool:
    """Whether no lower value takes a grid of so many tiles in the same order."""
    return raster == 1 or (across > 1 and down > RASTERS[RASTERS.index(raster) - 1])


class TensorCoreSpace(Space):
    """An implicit space, whose initial configurations are found by descending the time estimate.

    Args:
        kind: The class of the schedules.
        workload: What they compute.
        device: Where they run.
        values: Those of each parameter, rising.
        estimate_ms: A faultless schedule's time, or None if it does not suit the device.
        starts: Gives a list of configurations for each descent, which starts from the first valid one. It keeps the
            tile and the packing.
        known: Schedules that did well elsewhere, best first.
    """

    def __init__(
        self,
        kind: type[TensorCoreSchedule],
        workload: Workload,
        device: DeviceInfo,
        values: Mapping[str, Sequence[int]],
        estimate_ms: Callable[[Any], float | None],
        starts: Callable[[], Iterable[Iterable[Params]]],
        known: Sequence[TensorCoreSchedule],
    ) -> None:
        self._values = {name: values[name] for name in kind.parameter_names()}
        self._template, self._workload, self._device = kind.template, workload, device
        self._starts, self._known = starts, known

        @lru_cache(maxsize=1 << 16)
        def cost(config: Config) -> float:
            if not all(value in own for value, own in zip(config, self._values.values(), strict=True)):
                return math.inf
            schedule = kind(workload, *config)
            return math.inf if schedule.fault() else estimate_ms(schedule) or math.inf

        self._cost = cost

    @property
    def tune_params(self) -> Mapping[str, Sequence[int]]:
        return self._values

    def __contains__(self, config: Config) -> bool:
        return len(config) == len(self._values) and self._cost(config) < math.inf

    @cached_property
    def _descended(self) -> list[Config]:
        return favourites(self._template, self._workload, self._device, self._descend_all)

    def _descend_all(self) -> list[Config]:
        firsts = (next((x for x in map(self.config_of, each) if x in self), None) for each in self._starts())
        return sorted(dict.fromkeys(self._descend(first) for first in firsts if first), key=self._cost)

    def _descend(self, config: Config) -> Config:
        kept = ("tile_m", "tile_n", "tile_k", "pack")
        free = [(n, values) for n, (name, values) in enumerate(self._values.items()) if name not in kept]
        for n, values in 2 * free:
            config = min((config, *(_with(config, n, value) for value in values)), key=self._cost)
        return config

    @cached_property
    def initial_configs(self) -> Sequence[Config]:
        known = [config for each in self._known if (config := self.config_of(each.params)) in self][:KNOWN_CONFIGS]
        return list(dict.fromkeys([*known, *self._descended[:_INITIAL_CONFIGS]]))

    def sample(self, count: int, rng: random.Random) -> list[Config]:
        columns = list(enumerate(self._values.values()))

        def draw() -> Config:
            config = self._descended[int(len(self._descended) * rng.random() ** 2)]
            for n, values in rng.choices(columns, k=rng.randint(0, _DRAWN_CHANGES)):
                config = other if (other := _with(config, n, rng.choice(values))) in self else config
            return config

        return draw_distinct(count, draw) if self._descended else []

    def neighbours(self, config: Config) -> list[Config]:
        """One parameter at its next value. Where that alone is not valid, a second one changes too."""
        found: list[Config] = []
        for near in self._steps(config):
            found += [near] if near in self else [other for other in self._steps(near) if other in self]
        return [other for other in dict.fromkeys(found) if other != config]

    def _steps(self, config: Config) -> Iterator[Config]:
        for n, values in enumerate(self._values.values()):
            yield from (_with(config, n, value) for value in adjacent(values, config[n]))

    def nearest(self, params: Params) -> Config | None:
        """The descent with the most similar tile, with as many of the parameters as it can take."""
        if not (params.get("tile_m") and params.get("tile_n") and self._descended):
            return None

        def distance(config: Config) -> float:
            own = self.params(config)
            ratios = (own[name] / params[name] for name in ("tile_m", "tile_n"))
            return sum(abs(math.log2(ratio)) for ratio in ratios) + (own["pack"] != params.get("pack"))

        config = min(self._descended, key=distance)
        for n, name in 2 * list(enumerate(self._values)):
            config = other if name in params and (other := _with(config, n, params[name])) in self else config
        return config


def _with(config: Config, position: int, value: int) -> Config:
    return (*config[:position], value, *config[position + 1 :])
