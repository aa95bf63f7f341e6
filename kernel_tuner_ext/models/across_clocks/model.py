"""The model across core clocks and memory clocks."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from kernel_tuner_ext.caches.columns import kind_of
from kernel_tuner_ext.caches.table import in_mhz
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.models.across_clocks.sweeps import (
    TRAFFIC_COLUMNS,
    Query,
    Sweeps,
    board_from,
    cells_of,
    clocks_of,
)
from kernel_tuner_ext.models.across_clocks.training import ONE, SEVERAL, Lessons, fit_energy, peak_traffic_of
from kernel_tuner_ext.models.base import Model, joined, power_behind
from kernel_tuner_ext.models.learning.examples import Examples, row_labels
from kernel_tuner_ext.models.learning.fitting import Fit
from kernel_tuner_ext.models.learning.regressor import Regressor
from kernel_tuner_ext.models.limits import check_limit

DERIVED_ENERGY = "energy"
"""The key of power × time, for a table that has no energy."""


class ClockModel(Model):
    """Learns from configurations that were measured at several clocks, and needs one cell of any other.

    It predicts time and energy. A power's regressor is that of the energy behind it, with the margin of the quotient.
    """

    use = "clocks"

    @classmethod
    def train(
        cls, rows: pd.DataFrame, keys: Sequence[str], given: Mapping[str, Any], kind: str = "hybrid", only: str = ""
    ) -> "ClockModel":
        """As `SpaceModel.train`. `keys` are time and perhaps power and energy."""
        if len(given.get("headers", ())) > 1:
            raise InputError("A model across clocks learns from the caches of one workload. Give only those.")
        if others := [key for key in keys if kind_of(key) not in ("time", "power", "energy")]:
            raise InputError(f"Across clocks, models predict time, power and energy, and {others[0]} is none of them.")
        clocks = clocks_of(parameters := given["parameters"])
        about = {**given, "parameters": [name for name in parameters if name not in clocks], "keys": list(keys)}
        about |= {"clock": clocks[0], "memory_clock": clocks[1], "boards": {}}
        kept = dict.fromkeys([*parameters, "core_freq", "time", *keys, *TRAFFIC_COLUMNS])
        rows = cls(about, {})._usable(rows).filter(kept)
        for name, clock in zip(("clocks", "memory_clocks"), clocks, strict=True):
            about[name] = sorted(set(rows[clock].tolist())) if clock else []
        check_limit(
            "clocks", max(1, len(about["clocks"])) * max(1, len(about["memory_clocks"])), "Give a sweep of fewer"
        )
        energies = [key for key in keys if kind_of(key) == "energy"]
        about["energy_of"] = {power: key for key in energies if (power := power_behind(key, rows, keys))}
        sweeps = cls(about, {})._sweeps(rows)
        lessons = {name: Lessons(sweeps, name) for name in (ONE, SEVERAL)}
        if not lessons[ONE].queries:
            raise InputError(f"No configuration has {', '.join(keys)} at two clocks. Sweep a few over the clocks.")
        about["peak_traffic"] = peak_traffic_of(lessons[ONE])
        regressors: dict[str, dict[str, Regressor]] = {key: {} for key in ("time", *keys)}
        for name in [only] if only else [name for name, each in lessons.items() if each.queries]:
            for key, regressor in _fit(kind, lessons[name], about, name).items():
                regressors[key][name] = regressor
        return cls(about, regressors, rows)

    @property
    def _clocks(self) -> list[str]:
        return [self.about["clock"], self.about["memory_clock"]]

    def _usable(self, rows: pd.DataFrame, only_timed: bool = False) -> pd.DataFrame:
        """The rows with every key. `only_timed` adds the configurations that have only times, such as dropped ones."""
        timed, rows = [*filter(None, self._clocks), "time"], with_energy(rows, self.about["keys"])
        needed = [*timed, *self.about["keys"]]
        if missing := [name for name in needed if name not in rows]:
            raise InputError(f"The model needs {missing[0]}, which the cache lacks. Give a cache of a clock sweep.")
        is_timed, is_complete = ((rows[names] > 0).all(axis=1) for names in (timed, needed))
        configs = row_labels(rows, self._parameters(rows))
        return rows[is_complete | (only_timed & is_timed & ~configs.isin(configs[is_complete]))]

    def _parameters(self, rows: pd.DataFrame) -> list[str]:
        names = rows.attrs.get("tune_params_keys", self.about["parameters"])
        return [name for name in names if name in rows and name not in self._clocks]

    def _sweeps(self, rows: pd.DataFrame) -> Sweeps:
        top_mhz = in_mhz(pd.Series(self.about["clocks"] or [1])).max()
        return Sweeps(rows, self._clocks, self._parameters(rows), top_mhz)

    def estimate(
        self, rows: pd.DataFrame, clocks: Iterable[float] | None = None, memory_clocks: Iterable[float] | None = None
    ) -> pd.DataFrame:
        """A row for each configuration at each cell that it lacks. Clocks are in MHz, and by default the training's."""
        sweeps = self._sweeps(rows := self._usable(rows, only_timed="time" in self.keys))
        settings = self._settings(clocks, memory_clocks)
        wanted = cells_of(settings, self._clocks)
        check_limit("clocks", max(len(wanted), *map(len, sweeps.series), 0), "Give fewer")
        check_limit("rows", len(sweeps.series) * len(wanted), "Name fewer clocks with --freq")
        tables = []
        lacking = [
            (known, ~(wanted[:, None] == sweeps.cells[known]).all(axis=2).any(axis=1)) for known in sweeps.series
        ]
        has_several = SEVERAL in self.regressors["time"]
        for is_several in (False, True):
            own = [(known, lacks) for known, lacks in lacking if lacks.any() and (len(known) > 1) == is_several]
            if own:
                queries = [Query(known, wanted[lacks]) for known, lacks in own]
                situation = SEVERAL if has_several and (is_several or ONE not in self.regressors["time"]) else ONE
                first = np.concatenate([np.full(lacks.sum(), known[0]) for known, lacks in own])
                cells = settings.iloc[np.concatenate([np.flatnonzero(lacks) for _, lacks in own])]
                parts = (rows[self._parameters(rows)].iloc[first], cells, self._estimates(sweeps, queries, situation))
                tables.append(pd.concat([part.set_axis(first) for part in parts], axis=1))
        if not tables:
            raise InputError("No measured configuration lacks any of the clocks. Name other clocks with --freq.")
        return pd.concat(tables).sort_index(kind="stable").reset_index(drop=True)

    def _settings(self, *asked: Iterable[float] | None) -> pd.DataFrame:
        columns = {}
        for name, given, trained, option in zip(
            self._clocks, asked, ("clocks", "memory_clocks"), ("--freq", "--mem-freq"), strict=True
        ):
            if name:
                columns[name] = list(dict.fromkeys(given or self.about[trained]))
            elif given:
                raise InputError(f"The model was trained without a sweep of that clock. Leave out {option}.")
        check_limit("clocks", int(np.prod([len(values) for values in columns.values()])), "Give fewer")
        return pd.DataFrame(itertools.product(*columns.values()), columns=list(columns))

    def _estimates(self, sweeps: Sweeps, queries: Sequence[Query], situation: str) -> pd.DataFrame:
        times = [sweeps.times(query, self.about["peak_traffic"]) for query in queries]
        examples = sweeps.examples(queries, sweeps.ms, times, _load(sweeps, self.keys))
        found, energies = {"time": self.regressors["time"][situation].predict(examples)}, dict[str, Examples]()
        for key in (key for key in self.keys if key != "time"):
            source = self.about["energy_of"].get(key, key)
            if source not in energies:
                joules, board = sweeps.joules(source), board_from(self.about["boards"][situation].get(source))
                formulas = [sweeps.energies(query, ms, joules, board) for query, ms in zip(queries, times, strict=True)]
                energies[source] = sweeps.examples(queries, joules, formulas, joules)
            found[key] = self.regressors[key][situation].predict(energies[source])
            if kind_of(key) == "power":
                values = ["predicted", "low", "high"]
                found[key][values] = found[key][values].mul(1000 / found["time"]["predicted"], axis=0)
        ends = {"predicted": "", "low": "_low", "high": "_high"}
        table = {f"predicted_{key}{end}": found[key][name] for key in self.keys for name, end in ends.items()}
        return pd.DataFrame(table).assign(outside=joined(*(found[key]["outside"] for key in self.keys)))


def with_energy(rows: pd.DataFrame, keys: Iterable[str]) -> pd.DataFrame:
    """With `DERIVED_ENERGY`, if that is among the keys and only a power was measured."""
    power = next((name for name in keys if kind_of(name) == "power" and name in rows), None)
    if power is None or DERIVED_ENERGY in rows or DERIVED_ENERGY not in keys or "time" not in rows:
        return rows
    return rows.assign(**{DERIVED_ENERGY: rows[power] * rows["time"] / 1000})


def _load(sweeps: Sweeps, keys: Sequence[str]) -> np.ndarray:
    """Each row's energy, since its power hints at what its kernel waits for."""
    key = next((key for key in keys if kind_of(key) != "time"), None)
    return sweeps.joules(key) if key else sweeps.ms / 1000


def _fit(kind: str, lessons: Lessons, about: dict[str, Any], situation: str) -> dict[str, Regressor]:
    """A power follows the energy that it is behind, so that the three keys agree."""
    sweeps, keys, peak = lessons.sweeps, about["keys"], about["peak_traffic"]
    times = [sweeps.times(query, peak) for query in lessons.queries]
    examples = sweeps.examples(lessons.queries, sweeps.ms, times, _load(sweeps, keys))
    time = lessons.fitted(kind, examples, sweeps.ms)
    if situation == ONE:  # all of a configuration's errors come from misjudging the memory's part of its time
        time = lessons.with_margin(time, examples, one_cause=True)
    sources = {key: about["energy_of"].get(key, key) for key in keys if key != "time"}
    found = {
        name: fit_energy(kind, lessons, sweeps.joules(name), peak, time) for name in dict.fromkeys(sources.values())
    }
    about["boards"][situation] = {name: each.board._asdict() for name, each in found.items() if each.board}
    regressors = {"time": time.regressor}
    for key, name in sources.items():
        energy = found[name].fit
        if kind_of(key) == "power":
            errors = energy.errors - time.errors + np.log(sweeps.joules(name) / sweeps.joules(key))[lessons.answers]
            energy = lessons.with_margin(Fit(energy.regressor, errors), found[name].examples)
        regressors[key] = energy.regressor
    return regressors
