"""A table of measurements as each configuration's cells, and what the formulas give for other cells."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kernel_tuner_ext.caches.columns import kind_of
from kernel_tuner_ext.caches.table import CLOCK_TOLERANCE_MHZ, in_mhz
from kernel_tuner_ext.core.rows import CLOCK_PARAMETERS, MEMORY_CLOCK
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.models.across_clocks.response import Board, Estimate, powers_at, times_at
from kernel_tuner_ext.models.learning.examples import Examples, row_labels

_CORE_CLOCKS = (*CLOCK_PARAMETERS, "coreF", "core_clock", "sm_clock")
_MEMORY_CLOCKS = (MEMORY_CLOCK, "memF", "mem_clock", "memory_clock")

_PERCENT_OF_PEAK = ("ncu_dram_throughput_pct", "ncu_gpu_dram_throughput_pct")
_RATES = (("ncu_dram_total_bandwidth_gb_s",), ("dram_read_throughput", "dram_write_throughput"))  # ncu's and nvprof's
TRAFFIC_COLUMNS = (*_PERCENT_OF_PEAK, *(name for names in _RATES for name in names))

_REACHED_PERCENT = 90  # of the peak bandwidth, by a kernel that only streams
_UNIT_SPREAD = 0.03  # of the formulas, for which a regressor's margin holds


class Query(NamedTuple):
    """The positions of the rows that are known of one configuration, and the cells that are wanted."""

    known: np.ndarray
    cells: np.ndarray


def clocks_of(parameters: Sequence[str]) -> list[str]:
    """The parameters that set the core clock and the memory clock. One of them may be missing."""
    found = [next((name for name in names if name in parameters), None) for names in (_CORE_CLOCKS, _MEMORY_CLOCKS)]
    if not any(found):
        raise InputError(f"The cache has no parameter {CLOCK_PARAMETERS[0]}. Sweep the clock with `kte tune --freq`.")
    return [name or "" for name in found]


def cells_of(rows: pd.DataFrame, clocks: Sequence[str]) -> np.ndarray:
    """A clock that is not a parameter is the same everywhere, and counts as 1 MHz."""
    return np.column_stack([in_mhz(rows[name]) if name else np.ones(len(rows)) for name in clocks])


class Sweeps:
    """Rows with their clocks.

    Attributes:
        cells: The clocks that were set for each row.
        series: The positions of each configuration's rows.
        configs: Each row's place in `series`.
        traffic: Each row's bytes for each cycle of the memory, in any unit. NaN without counters.
        least_peak: What the peak of that is known to be, at least.
    """

    def __init__(self, rows: pd.DataFrame, clocks: Sequence[str], parameters: Sequence[str], top_mhz: float) -> None:
        self.rows, self.cells, self.ms, self._top_mhz = (
            rows,
            cells_of(rows, clocks),
            rows["time"].to_numpy(float),
            top_mhz,
        )
        self.configs = pd.factorize(row_labels(rows, parameters))[0]
        self.series = list(pd.Series(self.configs).groupby(self.configs).indices.values())
        seen = in_mhz(rows["core_freq"]).to_numpy() if "core_freq" in rows and clocks[0] else self.cells[:, 0]
        self._ceiling = np.where(seen < self.cells[:, 0] - CLOCK_TOLERANCE_MHZ, seen, np.inf)  # the GPU held it down
        self.reached = np.column_stack([np.minimum(self.cells[:, 0], self._ceiling), self.cells[:, 1]])
        self.traffic, self.least_peak = np.full(len(rows), np.nan), 0.0
        if percent := next((name for name in _PERCENT_OF_PEAK if name in rows), None):
            self.traffic, self.least_peak = rows[percent].to_numpy(float), _REACHED_PERCENT
        elif rates := next((list(names) for names in _RATES if set(names) <= set(rows)), None):
            self.traffic = rows[rates].to_numpy(float).sum(axis=1) / self.cells[:, 1]

    def joules(self, key: str) -> np.ndarray:
        """The energy that a key of power or of energy stands for."""
        values = self.rows[key].to_numpy(float)
        return values * self.ms / 1000 if kind_of(key) == "power" else values

    def _wanted(self, query: Query) -> np.ndarray:
        return np.column_stack([np.minimum(query.cells[:, 0], self._ceiling[query.known].min()), query.cells[:, 1]])

    def times(self, query: Query, peak_traffic: float | None) -> Estimate:
        shares = np.minimum(1, self.traffic[query.known] / peak_traffic) if peak_traffic else None
        return times_at(self.reached[query.known], self.ms[query.known], self._wanted(query), shares)

    def energies(self, query: Query, time: Estimate, joules: np.ndarray, board: Board | None) -> Estimate:
        """`time` is that of the query's cells, and `joules` are those of all rows."""
        cells, ms = self.reached[query.known], self.ms[query.known]
        if not np.isfinite(watts := 1000 * joules[query.known] / ms).all():
            return Estimate(np.nan * time.values, time.spread)
        power = powers_at(cells, ms, watts, self._wanted(query), time.values, self._top_mhz, board)
        return Estimate(power.values * time.values / 1000, np.hypot(power.spread, time.spread))

    def examples(
        self, queries: Sequence[Query], values: np.ndarray, formulas: Sequence[Estimate], joules: np.ndarray
    ) -> Examples:
        """For a quantity with these `values` in the rows, which the `formulas` give for each query."""
        wanted = np.concatenate([query.cells for query in queries])
        apart = (np.abs(np.log(query.cells[:, None] / self.cells[query.known])).sum(axis=2) for query in queries)
        nearest = np.concatenate([query.known[each.argmin(axis=1)] for query, each in zip(queries, apart, strict=True)])
        (step, memory_step), load = np.log(wanted / self.cells[nearest]).T, np.log(1000 * joules / self.ms)[nearest]
        found, spread = map(np.concatenate, zip(*formulas, strict=True))
        reference, analytical = np.log(values[nearest]), np.log(found)
        inputs = {
            "clock": wanted[:, 0],
            "measured_clock": self.cells[nearest, 0],
            "clock_log_ratio": step,
            "power": load,
        }
        inputs |= {"memory_clock": wanted[:, 1], "memory_clock_log_ratio": memory_step}
        derived = {
            "step × level": step * np.log(wanted[:, 0] * self.cells[nearest, 0]) / 2,
            "step × power": step * load,
            "step × time": step * np.log(self.ms[nearest]),
            "change": analytical - reference,
        }
        return Examples(pd.DataFrame(inputs), pd.DataFrame(derived), analytical, reference, spread / _UNIT_SPREAD)


def board_from(stored: Mapping[str, Any] | None) -> Board | None:
    return Board(**stored) if stored else None
