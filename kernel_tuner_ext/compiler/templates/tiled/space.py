"""The implicit space of a workload's tiled schedules."""

import itertools
import math
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from kernel_tuner_ext.compiler.factors import adjacent, dividing, divisors, factorisations, moved_primes, prime_factors
from kernel_tuner_ext.compiler.ir import ACCUMULATOR_BYTES, Axis, Workload
from kernel_tuner_ext.compiler.templates.base import KNOWN_CONFIGS, UNROLLS, draw_distinct
from kernel_tuner_ext.compiler.templates.estimate import constants_of, estimate
from kernel_tuner_ext.compiler.templates.favourites import favourites
from kernel_tuner_ext.compiler.templates.tiled.cost import usage
from kernel_tuner_ext.compiler.templates.tiled.schedule import TiledSchedule
from kernel_tuner_ext.compiler.templates.tiling import (
    MAX_COUNTED,
    ReduceSplit,
    Split,
    block_tiles,
    bounding_box,
    fits_block,
)
from kernel_tuner_ext.core import Config, DeviceInfo, Params, Space

_VECTORS = (1, 2, 4)

_MAX_SPILLED_ACCUMULATORS = 1 << 16
"""CUDA gives a thread 512 KiB of local memory, and this many fill half of it."""

_INITIAL_DRAWS = 500
"""Without known schedules, a search starts with the best of so many random ones, which takes about 0.1 s."""


class TiledSpace(Space):
    """Every split that divides its axis, within a device's threads, shared memory and registers.

    The first few `known` schedules that the device can launch are the initial configurations. They belong to the
    space even if they spill registers, and lend it their vector widths, their unroll limit and those of their splits
    that do not divide their axis. Without any, the time estimate chooses `guesses` of them.
    """

    def __init__(
        self, workload: Workload, device: DeviceInfo, known: Iterable[TiledSchedule] = (), guesses: int = 2
    ) -> None:
        self.workload, self.device, self._guesses = workload, device, guesses
        launchable = dict.fromkeys(tuple(each.params.values()) for each in known if self._can_launch(each))
        self.known = list(launchable)[:KNOWN_CONFIGS]
        self._names: list[str] = []
        self.slices: dict[Axis, slice] = {}
        """Where in a configuration each axis's split is."""
        for axis in workload.all_axes:
            levels = Split._fields if axis in workload.axes else ReduceSplit._fields
            self.slices[axis] = slice(len(self._names), len(self._names) + len(levels))
            self._names += [f"{axis.name}_{level}" for level in levels]
        self.uneven = {
            axis: sorted({config[where] for config in self.known if axis.extent % math.prod(config[where])})
            for axis, where in self.slices.items()
        }
        options = {f"vector_{i}": _VECTORS for i in range(len(workload.reads))} | {"unroll": UNROLLS}
        self._choices = {
            position: sorted({*values, *(config[position] for config in self.known)})
            for position, values in enumerate(options.values(), len(self._names))
        }
        self._names += options

    def schedule(self, config: Config) -> TiledSchedule:
        return TiledSchedule.from_params(self.workload, dict(zip(self._names, config, strict=True)))

    def _can_launch(self, schedule: TiledSchedule) -> bool:
        """Whether the device runs it at all, if need be with accumulators spilled to memory."""
        return (
            schedule.threads <= self.device.threads_per_block
            and schedule.shared_bytes <= self.device.shared_bytes_per_block
            and schedule.accumulators <= _MAX_SPILLED_ACCUMULATORS
        )

    def allows_split(self, axis: Axis, split: Config) -> bool:
        return min(split) > 0 and (axis.extent % math.prod(split) == 0 or split in self.uneven[axis])

    def _is_regular(self, config: Config) -> bool:
        """Whether it is in the space without being a known schedule."""
        if not all(self.allows_split(axis, config[where]) for axis, where in self.slices.items()):
            return False
        if not all(config[position] in values for position, values in self._choices.items()):
            return False
        schedule = self.schedule(config)
        return fits_block(schedule.threads, schedule.accumulators, self.device) and self._can_launch(schedule)

    def __contains__(self, config: Config) -> bool:
        return len(config) == len(self.tune_params) and (config in self.known or self._is_regular(config))

    @cached_property
    def tune_params(self) -> Mapping[str, Sequence[int]]:
        values: list[Sequence[int]] = []
        for axis, where in self.slices.items():
            caps = [axis.extent] * len(ReduceSplit._fields)
            if axis in self.workload.axes:
                work = self.device.registers_per_thread
                caps = list(Split(work, self.device.threads_per_block, work, work))
            for position, cap in enumerate(caps, where.start):
                even = (divisor for divisor in divisors(axis.extent) if divisor <= cap)
                values.append(sorted({*even, *(config[position] for config in self.known)}))
        return dict(zip(self._names, [*values, *self._choices.values()], strict=True))

    @cached_property
    def size(self) -> int | None:
        spilling = sum(not self._is_regular(config) for config in self.known)
        tilings = self._count_tilings()
        return None if tilings is None else tilings * math.prod(map(len, self._choices.values())) + spilling

    def _count_tilings(self) -> int | None:
        """The limits depend only on threads and tiles, so splits that agree in those are counted together."""
        workload, device = self.workload, self.device
        options, reductions = {}, []
        for axis in workload.axes:
            even = ((t, w) for t in divisors(axis.extent) for w in divisors(axis.extent // t))
            options[axis] = [(t, w, len(factorisations(w, 3))) for t, w in even if w <= device.registers_per_thread]
            options[axis] += [(split[1], math.prod(split) // split[1], 1) for split in self.uneven[axis]]
        for axis in workload.reduce_axes:
            even = ((tile, len(divisors(tile))) for tile in divisors(axis.extent))
            reductions.append([*even, *((math.prod(split), 1) for split in self.uneven[axis])])
        counted = block_tiles(options, partial(fits_block, device=device))
        if not counted or (counted[1].max() + 1) * math.prod(map(len, reductions)) > MAX_COUNTED:
            return None
        tiles, tile_of, _, _, ways = counted
        depths, depth_ways = np.array(list(itertools.product(*reductions))).T
        lengths = zip(workload.all_axes, [*(tile[:, None] for tile in tiles.values()), *depths], strict=True)
        spans = {axis: np.minimum(length, axis.extent) for axis, length in lengths}
        shared_bytes = sum(ACCUMULATOR_BYTES * math.prod(bounding_box(read, spans)) for read in workload.reads)
        fits = shared_bytes <= device.shared_bytes_per_block
        return int(np.bincount(tile_of, ways).astype(int) @ fits @ depth_ways.prod(axis=0))

    @cached_property
    def initial_configs(self) -> Sequence[Config]:
        return self.known or favourites(TiledSchedule.template, self.workload, self.device, self._rank)[: self._guesses]

    def _rank(self) -> list[Config]:
        # Accumulators stay in registers only in unrolled loops.
        drawn = dict.fromkeys((*config[:-1], UNROLLS[-1]) for config in self.sample(_INITIAL_DRAWS, random.Random(0)))
        costs = constants_of(TiledSchedule.template)
        return sorted(drawn, key=lambda c: estimate(usage(self.schedule(c)), self.device, costs).ms)

    def nearest(self, params: Params) -> Config | None:
        """The largest factors up to those in `params` that divide this workload's axes."""
        if not all(f"{axis.name}_inner" in params for axis in self.slices):
            return None
        config = [params.get(name, 1) for name in self._names]
        for axis, where in self.slices.items():
            levels = range(where.stop - where.start)  # threads come first, and then the levels from the inside outwards
            config[where] = dividing(config[where], axis.extent, (1, *levels[:1:-1], 0))
        if "vector_0" not in params:  # it is another template's, which copies in wide words and unrolls by itself
            for position, values in self._choices.items():
                config[position] = values[-1]
        return tuple(config) if tuple(config) in self else None

    def sample(self, count: int, rng: random.Random) -> list[Config]:
        """Random configurations, spread over block and register tile sizes rather than uniformly over the space."""
        return draw_distinct(count, lambda: config if (config := self._draw(rng)) in self else None)

    def _draw(self, rng: random.Random) -> Config:
        """Draw budgets for threads, outputs per thread and reduction tile, then deal the prime factors into them."""

        def budget(typical: int, most: int) -> float:
            return 2 ** rng.triangular(0, math.log2(2 * most), math.log2(min(typical, most)))

        left = {
            "thread": budget(512, self.device.threads_per_block),
            "work": budget(16, self.device.registers_per_thread),
            "reduce": budget(32, self.device.shared_bytes_per_block // 64),
        }
        config = [1] * min(self._choices) + [rng.choice(values) for values in self._choices.values()]
        primes = [(where, prime) for axis, where in self.slices.items() for prime in prime_factors(axis.extent)]
        rng.shuffle(primes)
        for where, prime in primes:
            is_output = where.stop - where.start == len(Split._fields)
            levels = {"thread": [1], "work": [0, 2, 3]} if is_output else {"reduce": [0, 1]}
            kinds = [kind for kind in levels if prime <= left[kind]]
            if kinds and rng.random() < 0.85:
                kind = rng.choice(kinds)
                left[kind] /= prime
                config[where.start + rng.choice(levels[kind])] *= prime
        return tuple(config)

    def neighbours(self, config: Config) -> list[Config]:
        """One prime factor moved between two levels of an axis, or the next vector width or unroll limit."""
        changed = [
            (*config[: where.start], *split, *config[where.stop :])
            for axis, where in self.slices.items()
            for split in self._nearby_splits(axis, config[where])
        ]
        for position, values in self._choices.items():
            changed += [(*config[:position], x, *config[position + 1 :]) for x in adjacent(values, config[position])]
        return [other for other in dict.fromkeys(changed) if other != config and other in self]

    def _nearby_splits(self, axis: Axis, split: Config) -> Iterator[Config]:
        yield from self.uneven[axis]
        if axis.extent % math.prod(split):  # the closest splits that divide the axis
            yield from (dividing(split, axis.extent, order) for order in itertools.permutations(range(len(split))))
        else:
            yield from (moved[1:] for moved in moved_primes([axis.extent // math.prod(split), *split]))
