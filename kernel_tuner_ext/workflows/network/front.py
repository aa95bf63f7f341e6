"""The front of a set of layers: one configuration for each layer, and the same device settings for all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from kernel_tuner_ext.core.dominance import front_indices
from kernel_tuner_ext.core.objectives import Objective, costs_of
from kernel_tuner_ext.core.rows import DEVICE_SETTINGS, Row
from kernel_tuner_ext.files import PathLike
from kernel_tuner_ext.outputs import csv_text, write_output
from kernel_tuner_ext.sketches.network import Layer

MAX_POINTS = 500
"""The exact front of a sum can grow with the product of the layers' fronts."""

Settings = tuple[tuple[str, Any], ...]
"""Clocks and power limits, by name."""


@dataclass(eq=False)
class TunedLayer:
    """A layer with its cache. `rows` are in the cache's order, and `keys` are the objectives."""

    layer: Layer
    cache: Path
    keys: Sequence[str]
    rows: list[Row] = field(default_factory=list)
    header: Mapping[str, Any] = field(default_factory=dict)

    @property
    def costs(self) -> np.ndarray:
        """What each row costs for all of the layer's nodes. NaN where it failed, or its clock was not held."""
        objectives = list(map(Objective, self.keys))
        usable = (row if row.get("clock_held", True) or not settings_of(row) else {} for row in self.rows)
        return self.layer.count * np.array([costs_of(row, objectives) for row in usable]).reshape(-1, len(self.keys))

    def best(self, key: str) -> int | None:
        """The row that is best by one objective."""
        return next(iter(front_indices(self.costs[:, [self.keys.index(key)]]).tolist()), None)


@dataclass(frozen=True)
class Choice:
    """A row for each layer, counted from 0 in its cache, and the sum of their costs over all nodes."""

    totals: Mapping[str, float]
    settings: Mapping[str, Any]
    rows: Sequence[int]


def settings_of(row: Row) -> Settings:
    return tuple((name, row[name]) for name in DEVICE_SETTINGS if name in row)


def network_front(layers: Sequence[TunedLayer]) -> list[Choice]:
    """The front of a set of layers: the choices of a row for each that no other choice beats in every objective.

    Args:
        layers: From `tune_network`.

    Returns:
        The choices, best first in the first objective. Their `totals` are in ms and J. The front is exact up to
        `MAX_POINTS`, and evenly thinned beyond. It is empty unless all layers ran at the same device settings.

    Example:
        >>> network_front(layers)[0].totals  # doctest: +SKIP
        {'time': 0.169, 'nvml_energy': 0.078}
    """
    choices, keys, costs = [], layers[0].keys, [layer.costs for layer in layers]
    for settings in dict.fromkeys(map(settings_of, layers[0].rows)):
        sums, picks = np.zeros((1, len(keys))), np.zeros((1, 0), int)
        for layer, own in zip(layers, costs, strict=True):
            here = np.flatnonzero([settings_of(row) == settings for row in layer.rows])
            here = here[front_indices(own[here])]
            sums = (sums[:, None] + own[here]).reshape(-1, len(keys))
            picks = np.column_stack([picks.repeat(len(here), axis=0), np.tile(here, len(picks))])
            kept = _thinned_front(sums)
            sums, picks = sums[kept], picks[kept]
        for total, rows in zip(sums.tolist(), picks.tolist(), strict=True):
            choices.append(Choice(dict(zip(keys, total, strict=True)), dict(settings), rows))
    totals = np.array([list(choice.totals.values()) for choice in choices]).reshape(-1, len(keys))
    return [choices[i] for i in _thinned_front(totals)]


def write_front(path: PathLike, layers: Sequence[TunedLayer], front: Sequence[Choice]) -> None:
    """A CSV file with a line for each choice: its sums, its settings, and under each cache's name the row of it."""
    settings = front[0].settings if front else ()
    names = [*(f"sum_of_{key}" for key in layers[0].keys), *settings, *(layer.cache.name for layer in layers)]
    lines = ([*each.totals.values(), *each.settings.values(), *each.rows] for each in front)
    write_output(path, csv_text(names, lines), "network front")


def write_layers(path: PathLike, layers: Sequence[TunedLayer]) -> None:
    """A CSV file with a line for each layer: its cache's name, its title, and how many nodes it stands for."""
    lines = ([each.cache.name, each.layer.title, each.layer.count] for each in layers)
    write_output(path, csv_text(["cache", "layer", "nodes"], lines), "network layers")


def spread(items: Sequence[Any], count: int) -> list[Any]:
    """Up to `count` items, evenly spaced, with the first and the last."""
    return [items[round(i)] for i in np.linspace(0, len(items) - 1, min(count, len(items)))]


def _thinned_front(costs: np.ndarray) -> list[int]:
    return spread(front_indices(costs).tolist(), MAX_POINTS)
