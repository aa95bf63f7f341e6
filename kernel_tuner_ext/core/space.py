"""Search spaces: the one interface through which strategies see listed and implicit spaces."""

import functools
import json
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

Config = tuple[Any, ...]
"""One value for each parameter, in the order of the space's `tune_params`."""

Params = Mapping[str, Any]
"""A configuration by parameter name. It may have further keys, so a row will do."""


class Space(ABC):
    """A set of valid configurations, which may be far too large to list. Only the abstract members are required."""

    @property
    @abstractmethod
    def tune_params(self) -> Mapping[str, Sequence[Any]]:
        """Each parameter's possible values. Not every combination of them is valid."""

    @abstractmethod
    def __contains__(self, config: Config) -> bool:
        """Whether the configuration is valid."""

    @abstractmethod
    def sample(self, count: int, rng: random.Random) -> list[Config]:
        """Up to `count` distinct valid configurations, at random."""

    @abstractmethod
    def neighbours(self, config: Config) -> list[Config]:
        """The valid configurations that are one small change away, in a fixed order."""

    @property
    def size(self) -> int | None:
        """The exact number of valid configurations, or None if the space cannot count them."""
        return None

    @property
    def initial_configs(self) -> Sequence[Config]:
        """Where a search starts: configurations that are known or expected to be good, best first."""
        return ()

    @property
    def leading_configs(self) -> Sequence[Config]:
        """The first of the initial configurations, which even a short search measures."""
        return ()

    def features(self, config: Config) -> dict[str, float]:
        """What is known about a configuration before it is compiled, beyond its parameters."""
        return {}

    def estimate_ms(self, config: Config) -> float | None:
        """The time that a cost model expects, or None if the space has no such model."""
        return None

    def is_duplicate(self, config: Config, is_known: Callable[[Config], bool]) -> bool:
        """Whether a known configuration gives the very same kernel. A space need not notice every such pair."""
        return False

    def nearest(self, params: Params) -> Config | None:
        """A valid configuration that resembles one of another space, or None if there is none."""
        config = tuple(params.get(name) for name in self.tune_params)
        is_offered = all(value in values for value, values in zip(config, self.tune_params.values(), strict=True))
        return config if is_offered and config in self else None

    def migrate(self, params: Params) -> Params:
        """A stored configuration under this space's parameter names. It is unchanged if it cannot have them."""
        return params

    def params(self, config: Config) -> dict[str, Any]:
        """The configuration by parameter name."""
        return dict(zip(self.tune_params, config, strict=True))

    def config_of(self, params: Params) -> Config:
        """The inverse of `params`. Where JSON has turned a tuple into a list, it is a tuple again."""
        values = (params[name] for name in self.tune_params)
        return tuple(tuple(value) if isinstance(value, list) else value for value in values)


class ListedSpace(Space):
    """A space whose configurations are all known, such as Kernel Tuner's `Searchspace`."""

    def __init__(
        self, tune_params: Mapping[str, Sequence[Any]], configs: Iterable[Config], initial: Iterable[Config] = ()
    ) -> None:
        self._tune_params = {name: list(values) for name, values in tune_params.items()}
        self.configs = list(dict.fromkeys(map(tuple, configs)))
        self._members = set(self.configs)
        self._initial = list(dict.fromkeys(initial))

    @property
    def tune_params(self) -> Mapping[str, Sequence[Any]]:
        return self._tune_params

    @property
    def size(self) -> int:
        return len(self.configs)

    @property
    def initial_configs(self) -> Sequence[Config]:
        return self._initial

    def __contains__(self, config: Config) -> bool:
        return config in self._members

    def sample(self, count: int, rng: random.Random) -> list[Config]:
        return rng.sample(self.configs, min(count, self.size))

    def neighbours(self, config: Config) -> list[Config]:
        """The configurations that differ in one parameter."""
        changed = (
            (*config[:i], value, *config[i + 1 :])
            for i, values in enumerate(self._tune_params.values())
            for value in values
            if value != config[i]
        )
        return [other for other in changed if other in self._members]

    def config_of(self, params: Params) -> Config:
        """With the space's own values where JSON has changed them, as it does NumPy's floats and nested tuples."""
        config = super().config_of(params)
        if not self._by_stored_form:
            return config
        pairs = zip(self.tune_params, config, strict=True)
        return tuple(self._by_stored_form.get((name, _stored_form(value)), value) for name, value in pairs)

    @functools.cached_property
    def _by_stored_form(self) -> dict[tuple[str, str], Any]:
        pairs = ((name, value) for name, values in self.tune_params.items() for value in values)
        return {(name, _stored_form(x)): x for name, x in pairs if isinstance(x, tuple | np.floating)}


def _stored_form(value: Any) -> str:
    return json.dumps(value, default=lambda each: each.item() if isinstance(each, np.generic) else str(each))
