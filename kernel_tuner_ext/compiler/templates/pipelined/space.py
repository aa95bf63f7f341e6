"""The implicit space of a workload's pipelined schedules."""

import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property

import numpy as np

from kernel_tuner_ext.compiler.emit.languages import language_named
from kernel_tuner_ext.compiler.factors import adjacent
from kernel_tuner_ext.compiler.ir import Workload
from kernel_tuner_ext.compiler.templates.base import KNOWN_CONFIGS, draw_distinct
from kernel_tuner_ext.compiler.templates.pipelined.choices import UNROLLS, Choices
from kernel_tuner_ext.compiler.templates.pipelined.generator import PipelinedGenerator
from kernel_tuner_ext.compiler.templates.pipelined.layouts import PADDED
from kernel_tuner_ext.compiler.templates.pipelined.ranking import ranked_configs
from kernel_tuner_ext.compiler.templates.pipelined.schedule import PipelinedSchedule
from kernel_tuner_ext.core import Config, DeviceInfo, Params, Space

_INITIAL_CONFIGS = 16
"""The estimate is rough, so a search starts with this many of its best. A pool of 16 compiles them at once."""

_LEVELS = ("vthread", "thread", "outer", "middle", "inner")


class PipelinedSpace(Space):
    """Every combination of `Choices` that fits the device. It lacks the last parameter, `split_k`.

    A search starts with the first few `known` schedules that are in it, and then with the best by the time estimate.
    """

    def __init__(self, workload: Workload, device: DeviceInfo, known: Iterable[PipelinedSchedule] = ()) -> None:
        self.choices = Choices(workload, device)
        self._known = list(dict.fromkeys(tuple(each.params.values())[:-1] for each in known))
        self._allowed = {axis: set(splits) for axis, splits in self.choices.splits.items()}
        self._near = cache(lambda axis, split: list(dict.fromkeys(_nearby_splits(self.choices.splits[axis], split))))

    def schedule(self, config: Config) -> PipelinedSchedule:
        return self.choices.schedule(*self.choices.parse(config))

    def __contains__(self, config: Config) -> bool:
        if len(config) != len(self.tune_params):
            return False
        choice, options = self.choices.parse(config)
        return (
            all(split in self._allowed[axis] for axis, split in choice.items())
            and all(value in values for value, values in zip(options, self.choices.options, strict=True))
            and self.choices.config(choice, options) == config
            and self.choices.fits(choice, options)
        )

    @cached_property
    def tune_params(self) -> Mapping[str, Sequence[int]]:
        """Found by varying one axis or option at a time."""
        choices = self.choices
        first = {axis: splits[0] for axis, splits in choices.splits.items()}
        options = [values[0] for values in choices.options]
        configs = [choices.config(first | {axis: split}, options) for axis in first for split in choices.splits[axis]]
        for n, values in enumerate(choices.options):
            configs += [choices.config(first, [*options[:n], value, *options[n + 1 :]]) for value in values]
        names = list(choices.schedule(first, options).params)[:-1]
        return {name: sorted(set(values)) for name, values in zip(names, zip(*configs, strict=True), strict=True)}

    @cached_property
    def size(self) -> int | None:
        return self.choices.count()

    @cached_property
    def initial_configs(self) -> Sequence[Config]:
        known = [config for config in self._known if config in self][:KNOWN_CONFIGS]
        return list(dict.fromkeys([*known, *self._ranked[:_INITIAL_CONFIGS]]))

    @property
    def _ranked(self) -> list[Config]:
        return ranked_configs(self.choices.workload, self.choices.device)

    def sample(self, count: int, rng: random.Random) -> list[Config]:
        """Few pipelined schedules are good, so a third are drawn from the best by the time estimate."""
        return draw_distinct(
            count, lambda: self._draw(rng), rng.sample(self._ranked, min(count // 3, len(self._ranked)))
        )

    def _draw(self, rng: random.Random) -> Config | None:
        """The axes take turns, in any order, at the threads and registers that are left."""
        choice, threads, accumulators = dict.fromkeys(self.choices.splits, (1, 1, 1)), 1, 1
        for axis in rng.sample(list(choice), len(choice)):
            for v, t, i in rng.choices(self.choices.splits[axis], k=8):
                work = v * i if axis in self.choices.workload.axes else 1
                if self.choices.fits_block(threads * t, accumulators * work, 0):
                    choice[axis], threads, accumulators = (v, t, i), threads * t, accumulators * work
                    break
        options = list(map(rng.choice, self.choices.options))
        return self.choices.config(choice, options) if self.choices.fits(choice, options) else None

    def neighbours(self, config: Config) -> list[Config]:
        """A nearby split of one axis, a factor of two in threads moved between two axes, or another option."""
        choice, options = self.choices.parse(config)
        changes = [{axis: other} for axis, split in choice.items() for other in self._near(axis, split)]
        for (one, (v, t, i)), (other, (w, u, j)) in itertools.permutations(choice.items(), 2):
            if t % 2 == 0 and (v, t // 2, i) in self._allowed[one] and (w, 2 * u, j) in self._allowed[other]:
                changes.append({one: (v, t // 2, i), other: (w, 2 * u, j)})
        found = [(choice | change, options) for change in changes]
        for n, values in enumerate(self.choices.options):
            found += [(choice, [*options[:n], value, *options[n + 1 :]]) for value in adjacent(values, options[n])]
        configs = dict.fromkeys(self.choices.config(*each) for each in found if self.choices.fits(*each))
        return [other for other in configs if other != config]

    def nearest(self, params: Params) -> Config | None:
        """The listed splits that are closest in ratio. Another template's tiles get two stages, with padding."""
        choices, choice = self.choices, {}
        if not all(f"{axis.name}_inner" in params for axis in choices.splits):
            return None
        for axis, splits in choices.splits.items():
            own = {level: params.get(f"{axis.name}_{level}") or 1 for level in _LEVELS}
            slices = (params.get("reduce_threads") or 1) if axis == choices.k_axis else 1
            wanted = (own["vthread"] * own["middle"], own["thread"] * slices, own["outer"] * own["inner"])
            if wanted not in self._allowed[axis]:
                wanted = splits[np.abs(np.log(np.array(splits) / wanted)).sum(axis=1).argmin()]
            choice[axis] = wanted
        layouts = [params.get(f"layout_{i}", PADDED) for i in range(len(choices.layouts))]
        unroll = params["unroll"] if "stages" in params else 0
        config = choices.config(choice, [unroll, params.get("stages", 2), *layouts, params.get("min_blocks", 0)])
        return config if config in self else None

    def is_duplicate(self, config: Config, is_known: Callable[[Config], bool]) -> bool:
        """An unroll limit may find no loop to unroll, and a layout nothing to pad."""
        choice, (_, stages, *_, min_blocks) = self.choices.parse(config)
        variants = (
            self.choices.config(choice, (unroll, stages, *layouts, min_blocks))
            for unroll, *layouts in itertools.product(UNROLLS, *self.choices.layouts)
        )
        return any(other != config and is_known(other) and self._is_same_kernel(config, other) for other in variants)

    def _is_same_kernel(self, *pair: Config) -> bool:
        """Generating takes milliseconds, so the schedules are compared first."""
        one, other = schedules = [self.schedule(config).main for config in pair]
        loops = [{loop for loop, turns in each.unrolled.items() if turns > 1} for each in schedules]
        if one.workload != other.workload or loops[0] != loops[1] or one.stored != other.stored:
            return False
        if one.unroll == other.unroll:
            return True
        return len(set(PipelinedGenerator(one, language_named("cuda")).kernels([one.unroll, other.unroll]))) == 1


def _nearby_splits(splits: Sequence[Config], split: Config) -> Iterator[Config]:
    """For each level, the closest split in which it is larger or smaller: overall, and with much the same tile."""

    def apart(other: Config) -> float:
        return sum(abs(math.log(a / b)) for a, b in zip(other, split, strict=True))

    def resized(other: Config) -> float:
        return apart(other) + 4 * abs(math.log(math.prod(other) / math.prod(split)))

    for level, own in enumerate(split):
        for side in ([s for s in splits if s[level] < own], [s for s in splits if s[level] > own]):
            yield from (min(side, key=distance) for distance in (apart, resized) if side)
        for value in (own // 2, own * 2):
            if (scaled := (*split[:level], value, *split[level + 1 :])) in splits:
                yield scaled
