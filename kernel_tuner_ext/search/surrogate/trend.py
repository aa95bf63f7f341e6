"""How a kernel's log costs follow the clocks, by the analytical model across clocks."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from kernel_tuner_ext.caches.columns import kind_of
from kernel_tuner_ext.core import Config, ListedSpace
from kernel_tuner_ext.core.objectives import Objective
from kernel_tuner_ext.core.rows import CLOCK_PARAMETERS, MEMORY_CLOCK
from kernel_tuner_ext.models.across_clocks.response import powers_at, times_at

Curve = Callable[[Iterable[Config]], np.ndarray]
"""From settings to each objective's log cost, but for a constant."""

_COSTS = {("time", False): "time", ("rate", True): "time", ("energy", False): "energy", ("efficiency", True): "energy"}
"""What a cost is in proportion to, by its key's kind and whether it is maximised."""

_MOST_KNOWN = 24  # the latest settings; a fit costs their cube


class Trend:
    """It is flat for other objectives, and where a power limit is swept."""

    def __init__(self, settings: ListedSpace, objectives: Sequence[Objective]) -> None:
        names, values = list(settings.tune_params), np.array(settings.configs, float)
        clocks = [next((name for name in CLOCK_PARAMETERS if name in names), None), MEMORY_CLOCK]
        self._cells = np.column_stack(
            [values[:, names.index(x)] if x in names else np.ones(len(values)) for x in clocks]
        )
        applies = (self._cells > 0).all() and len(np.unique(self._cells, axis=0)) == len(values)
        self._costs = [_COSTS.get((kind_of(each.key) or "", each.maximise)) if applies else None for each in objectives]
        self._places = {setting: place for place, setting in enumerate(settings.configs)}

    def fit(self, settings: Sequence[Config], logs: np.ndarray) -> Curve:
        """To one kernel's log costs at some settings."""
        curves, logs = np.zeros((len(self._cells), len(self._costs))), logs[-_MOST_KNOWN:] - logs[-1]
        known = self._cells[[self._places[setting] for setting in settings[-_MOST_KNOWN:]]]
        if any(self._costs):
            ms = np.exp(logs[:, self._costs.index("time")]) if "time" in self._costs else 1 / known[:, 0]
            times = times_at(known, ms, self._cells).values
            for column, cost in enumerate(self._costs):
                if cost == "energy":
                    watts, top = np.exp(logs[:, column]) / ms, self._cells[:, 0].max()
                    curves[:, column] = np.log(times * powers_at(known, ms, watts, self._cells, times, top).values)
                elif cost:
                    curves[:, column] = np.log(times)
        curves -= curves.mean(axis=0)
        return lambda wanted: curves[[self._places[setting] for setting in wanted]]
