"""The union of spaces with different parameters, such as those of several templates."""

import itertools
import random
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from kernel_tuner_ext.core.space import Config, Params, Space

ABSENT = 0
"""The value of a parameter that a configuration's own part lacks."""


class UnionSpace(Space):
    """Every configuration of each of the `parts`, under the parameters of them all.

    Args:
        key: The first parameter, which says what part a configuration is from. None leaves it out, for a single part.
        parts: The spaces, by the value of that parameter.
    """

    def __init__(self, key: str | None, parts: Mapping[Any, Space]) -> None:
        self.key, self.parts = key, parts
        own_names = (name for part in parts.values() for name in part.tune_params)
        self._names = list(dict.fromkeys([*([key] if key else []), *own_names]))
        self._positions = {name: list(map(self._names.index, part.tune_params)) for name, part in parts.items()}

    def join(self, part: Any, own: Config) -> Config:
        """This space's configuration for one of a part's own."""
        config = [part, *[ABSENT] * (len(self._names) - 1)]
        for position, value in zip(self._positions[part], own, strict=True):
            config[position] = value
        return tuple(config)

    def join_params(self, params: Params) -> Config:
        """The same, for a part's own parameters by name, which include the key."""
        part = params[self.key] if self.key else next(iter(self.parts))
        return self.join(part, self.parts[part].config_of(params))

    def split(self, config: Config) -> tuple[Any, Config]:
        """The inverse of `join`."""
        part = config[0] if self.key else next(iter(self.parts))
        return part, tuple([config[position] for position in self._positions[part]])

    @cached_property
    def tune_params(self) -> Mapping[str, Sequence[Any]]:
        def values(name: str) -> list[Any]:
            return sorted({value for part in self.parts.values() for value in part.tune_params.get(name, [ABSENT])})

        return {name: list(self.parts) if name == self.key else values(name) for name in self._names}

    @property
    def size(self) -> int | None:
        sizes = [part.size for part in self.parts.values()]
        return None if None in sizes else sum(filter(None, sizes))

    def __contains__(self, config: Config) -> bool:
        if len(config) != len(self._names) or (self.key and config[0] not in self.parts):
            return False
        part, own = self.split(config)
        return self.join(part, own) == config and own in self.parts[part]

    @cached_property
    def initial_configs(self) -> Sequence[Config]:
        """Those of all parts. After the leading ones, the parts take turns."""
        lists = ([self.join(name, own) for own in part.initial_configs] for name, part in self.parts.items())
        in_turns = [config for turn in itertools.zip_longest(*lists) for config in turn if config is not None]
        ranks = {config: rank for rank, config in enumerate(dict.fromkeys(self.leading_configs))}
        return sorted(in_turns, key=lambda config: ranks.get(config, len(ranks)))

    def sample(self, count: int, rng: random.Random) -> list[Config]:
        """About as many from each part, however their sizes differ. Others make up for a part that runs out."""
        owners = rng.choices(list(self.parts), k=count)
        found: dict[Config, None] = {}
        for name, wanted in (*((name, owners.count(name)) for name in self.parts), *((x, count) for x in self.parts)):
            if wanted and len(found) < count:
                found |= dict.fromkeys(self.join(name, own) for own in self.parts[name].sample(wanted, rng))
        return rng.sample(list(found)[:count], min(count, len(found)))

    def neighbours(self, config: Config) -> list[Config]:
        """Those within its part, and then the nearest configuration of each other part, or else that part's first."""
        name, own = self.split(config)
        found = [self.join(name, other) for other in self.parts[name].neighbours(own)]
        params = self.parts[name].params(own)
        for other, part in self.parts.items():
            if other != name and (similar := part.nearest(params) or next(iter(part.initial_configs), None)):
                found.append(self.join(other, similar))
        return found

    def features(self, config: Config) -> dict[str, float]:
        part, own = self.split(config)
        return self.parts[part].features(own)

    def estimate_ms(self, config: Config) -> float | None:
        part, own = self.split(config)
        return self.parts[part].estimate_ms(own)

    def is_duplicate(self, config: Config, is_known: Callable[[Config], bool]) -> bool:
        part, own = self.split(config)
        return self.parts[part].is_duplicate(own, lambda other: is_known(self.join(part, other)))

    def nearest(self, params: Params) -> Config | None:
        """The nearest configuration within the same part."""
        part = params.get(self.key) if self.key else next(iter(self.parts))
        own = self.parts[part].nearest(params) if part in self.parts else None
        return None if own is None else self.join(part, own)
