"""What is asked of a tuning, and the caches in which its choice is stored."""

import json
import math
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from kernel_tuner_ext.backends.host import processor_name
from kernel_tuner_ext.backends.python.reach import code_digest
from kernel_tuner_ext.caches.document import Document, read_document
from kernel_tuner_ext.core import Config
from kernel_tuner_ext.core.candidate import digest_of
from kernel_tuner_ext.core.rows import AUTOTUNE_CHOICES_KEY, AUTOTUNE_KEY, Row, config_key
from kernel_tuner_ext.dtypes import name_of
from kernel_tuner_ext.errors import CacheError, InputError
from kernel_tuner_ext.files import PathLike, cache_folder

_NEIGHBOURS = 3
"""So many other keys guide a new one: one on each side of it, and one to outvote a stray."""

Choice = tuple[Any, dict[Any, list[float]]]
"""A `Config`, and as in Triton the median, 20% and 80% quantiles of each measured one's time in ms."""


@dataclass(frozen=True)
class Settings:
    """What `autotune` takes beyond Triton's arguments.

    Attributes:
        objective: "time" or "energy".
        within: With "energy", the percentage by which the choice may be slower than the fastest.
        reference: Gets copies of the kernel's arguments: those that it names, or else all in their order. It writes
            the outputs into them, or returns them by name or in the arguments' order.
        check: False turns off the comparison, for a kernel whose outputs depend on its configuration.
        atol: The absolute tolerance. By default it follows the tensors' type and the size of their values.
        rtol: The relative one, likewise.
        time_limit: Seconds for tuning one key, start-up included. Measuring the finalists again comes on top.
        budget: The most configurations to measure for one key.
        timeout: Seconds after which a configuration that still compiles or runs has failed.
        l2: "cold" makes every launch find nothing of its arguments in the L2 cache.
        cache_dir: Where choices are stored. By default `KTE_CACHE_DIR`, or else a folder in the user's cache.
        hardware: A stand-in for the energy sensor.
    """

    objective: str = "time"
    within: float | None = None
    reference: Callable[..., Any] | None = None
    check: bool = True
    atol: float | None = None
    rtol: float | None = None
    time_limit: float | None = None
    budget: int | None = None
    timeout: float | None = 60.0
    l2: str = "warm"
    cache_dir: PathLike | None = None
    hardware: Any = None

    def __post_init__(self) -> None:
        if self.objective not in ("time", "energy") or self.l2 not in ("warm", "cold"):
            raise InputError("The objective is 'time' or 'energy', and l2 is 'warm' or 'cold'.")
        if self.within is not None and (self.objective != "energy" or not 0 <= self.within < math.inf):
            raise InputError("within is a percentage of 0 or more, such as 5, and goes with objective='energy'.")
        for name in ("time_limit", "budget", "timeout"):
            if (value := getattr(self, name)) is not None and not 0 < value < 1e6:
                raise InputError(f"{name} is {value}. Give a number above 0, or None.")
        if self.reference is not None and not (callable(self.reference) and self.check):
            raise InputError("reference is a function of the kernel's arguments, and needs the check turned on.")


@dataclass(frozen=True)
class Request:
    """A launch whose key has no configuration yet. `configs` are those that pruning has left."""

    tuner: Any
    configs: Sequence[Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    @property
    def name(self) -> str:
        return self.tuner.base_fn.__name__

    @cached_property
    def named(self) -> dict[str, Any]:
        """The kernel's own arguments, in its order."""
        given = dict(zip(self.tuner.arg_names, self.args, strict=False)) | dict(self.kwargs)
        return {name: given[name] for name in self.tuner.arg_names if name in given}

    @cached_property
    def tensors(self) -> dict[str, Any]:
        """The tensors among them. A descriptor stands for the one that it describes."""
        inner = {
            name: value if hasattr(value, "stride") else getattr(value, "base", None)
            for name, value in self.named.items()
        }
        return {name: value for name, value in inner.items() if hasattr(value, "is_cuda")}

    @cached_property
    def key(self) -> dict[str, Any]:
        values = {name: _plain(self.named[name]) for name in self.tuner.keys if name in self.named}
        return values | {"dtypes": " ".join(name_of(each.dtype) for each in self.tensors.values())}

    @cached_property
    def source(self) -> str:
        hooks = dict.fromkeys(config.pre_hook for config in self.tuner.configs)
        return code_digest((self.tuner.fn, *hooks))

    @cached_property
    def parameters(self) -> list[str]:
        """Of all configurations, so that they are the same for every key. `variant` tells equal ones' hooks apart."""
        names = dict.fromkeys(name for config in (*self.tuner.configs, *self.configs) for name in config.all_kwargs())
        return [*sorted(names), *["variant"] * (len(self._hooks) > 1)]

    @cached_property
    def _hooks(self) -> list[Any]:
        return list(dict.fromkeys(config.pre_hook for config in (*self.tuner.configs, *self.configs)))

    def values_of(self, config: Any) -> Config:
        given = {"variant": self._hooks.index(config.pre_hook)} | config.all_kwargs()
        return tuple(_plain(given.get(name)) for name in self.parameters)

    @cached_property
    def by_values(self) -> dict[Config, Any]:
        return {self.values_of(config): config for config in self.configs}


def _plain(value: Any) -> Any:
    """A value that a cache can store. A kernel that is passed to another is known by its name."""
    value = getattr(value, "value", value) if type(value).__name__ == "constexpr" else value
    if isinstance(value, int | float | str | None):
        return value
    return value.item() if type(value).__module__ == "numpy" else getattr(value, "__name__", None) or str(value)


class Choices:
    """The caches of one kernel's code on one model of GPU. `path` is that of the request's key."""

    def __init__(self, request: Request) -> None:
        self._request, settings = request, request.tuner.settings
        root = cache_folder(settings.cache_dir)
        versions = [sys.modules[name].__version__ for name in ("triton", "torch")]
        is_emulated = settings.hardware is not None
        conditions = (request.source, request.parameters, versions, settings.objective, settings.l2, is_emulated)
        folder = root / f"{_slug(request.name)}-{digest_of(repr(conditions))}" / _slug(_device_name(request))
        words = ",".join(f"{name}={value}" for name, value in request.key.items() if name != "dtypes")
        self.path = folder / f"{_slug(words)}-{digest_of(json.dumps(request.key))}.json".lstrip("-")
        demands = (settings.within, settings.check, settings.atol, settings.rtol, settings.time_limit, settings.budget)
        self.search = digest_of(
            repr((sorted(map(config_key, request.by_values)), demands)), code_digest(settings.reference)
        )

    def stored(self) -> Choice | None:
        """The choice that an earlier search of the same configurations has made, under the same demands."""
        document = _read(self.path)
        choices = document.header.get(AUTOTUNE_CHOICES_KEY) if document else None
        key = choices.get(self.search) if isinstance(choices, dict) else None
        return self.choice(key, document.rows) if document and isinstance(key, str) else None

    def choice(self, key: str, rows: Mapping[str, Row]) -> Choice | None:
        """None if that row is no longer a measured one."""
        configs = {config_key(values): config for values, config in self._request.by_values.items()}
        timings = {configs[name]: _quantiles(row) for name, row in rows.items() if name in configs}
        return (configs[key], timings) if timings.get(configs.get(key), [math.inf])[0] < math.inf else None

    def neighbours(self) -> list[tuple[Path, list[str]]]:
        """The caches of the nearest other keys, each with the keys of its chosen rows."""
        found = []
        for path in sorted(self.path.parent.glob("*.json")):
            header = document.header if path != self.path and (document := _read(path)) else {}
            if isinstance(key := header.get(AUTOTUNE_KEY), dict) and isinstance(header.get(AUTOTUNE_CHOICES_KEY), dict):
                distance = sum(_distance(value, key.get(name)) for name, value in self._request.key.items())
                found.append((distance, path, [str(each) for each in header[AUTOTUNE_CHOICES_KEY].values()]))
        return [(path, keys) for _, path, keys in sorted(found)[:_NEIGHBOURS]]


def _read(path: Path) -> Document | None:
    """What is wrong with a key's own cache is reported when it is tuned."""
    try:
        return read_document(path)
    except (CacheError, InputError):
        return None


def _device_name(request: Request) -> str:
    gpu = next((tensor.device for tensor in request.tensors.values() if tensor.is_cuda), None)
    name = (processor_name() or "CPU") if gpu is None else sys.modules["torch"].cuda.get_device_name(gpu)
    return f"{name} interpreted" if sys.modules["triton"].knobs.runtime.interpret else name


def _slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_=,]+", "_", text)[:100]


def _quantiles(row: Row) -> list[float]:
    times = sorted(row.get("times") or [row.get("time", math.inf)])
    return [times[int(share * len(times))] for share in (0.5, 0.2, 0.8)]


def _distance(one: Any, other: Any) -> float:
    """In doublings. Any other difference counts as much as a size that is 16 times as large."""
    are_sizes = all(type(each) in (int, float) and each > 0 for each in (one, other))
    return abs(math.log2(one / other)) if are_sizes else 4.0 * (one != other)
