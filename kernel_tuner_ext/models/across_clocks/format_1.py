"""The formulas that a model across clocks of format 1 was trained with. No constant here may change."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from kernel_tuner_ext.caches.columns import kind_of
from kernel_tuner_ext.caches.table import CLOCK_TOLERANCE_MHZ, in_mhz
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.models.base import Model
from kernel_tuner_ext.models.learning.examples import Examples, row_labels
from kernel_tuner_ext.models.limits import check_limit

_UNIT_STEP, _NOISE_STEP = 0.1, 0.02

_Query = tuple[Sequence[int], float]
"""The positions of the rows that are known of one configuration, and the clock in MHz that is wanted."""


class CoreClockModel(Model):
    use = "clocks"

    def _usable(self, rows: pd.DataFrame, only_timed: bool = False) -> pd.DataFrame:
        """The rows with every key. `only_timed` adds the configurations that have only times, such as dropped ones."""
        needed = [self.about["clock"], "time", *self.about["keys"]]
        if missing := [name for name in needed if name not in rows]:
            raise InputError(f"The model needs {missing[0]}, which the cache lacks. Give a cache of a clock sweep.")
        is_timed, is_complete = ((rows[names] > 0).all(axis=1) for names in (needed[:2], needed))
        configs = row_labels(rows, self._parameters(rows))
        return rows[is_complete | (only_timed & is_timed & ~configs.isin(configs[is_complete]))]

    def _series(self, rows: pd.DataFrame) -> list[list[int]]:
        """The positions of each configuration's rows."""
        configs = row_labels(rows, self._parameters(rows))
        return [positions.tolist() for positions in configs.groupby(configs.to_numpy(), sort=False).indices.values()]

    def _parameters(self, rows: pd.DataFrame) -> list[str]:
        names = rows.attrs.get("tune_params_keys", self.about["parameters"])
        return [name for name in names if name in rows and name != self.about["clock"]]

    def _examples(self, rows: pd.DataFrame, queries: Sequence[_Query]) -> dict[str, Examples]:
        asked, time = in_mhz(rows[self.about["clock"]]).to_numpy(), rows["time"].to_numpy(float)
        seen = in_mhz(rows["core_freq"]).to_numpy() if "core_freq" in rows else asked
        ceiling = np.where(seen < asked - CLOCK_TOLERANCE_MHZ, seen, np.inf)  # where the GPU held its clock down
        keys = {kind_of(key): key for key in self.about["keys"]}
        power = rows[keys["power"]] if "power" in keys else rows[keys.get("energy", "time")] / time * 1000
        watts = power.to_numpy(float)
        wanted = np.array([clock for _, clock in queries])
        nearest = np.array([known[np.abs(asked[known] - clock).argmin()] for known, clock in queries])
        reached = np.minimum(wanted, ceiling[nearest]) / np.minimum(asked, ceiling)[nearest]
        slowdown = _slowdown(reached, (time * asked)[nearest], self.about.get("usual_cycles"))
        power_ratio = 1 / slowdown
        for i, (known, clock) in enumerate(queries):
            if len(known) > 1:
                slowdown[i] = _piecewise_linear(1 / asked[known], time[known], 1 / clock) / time[nearest[i]]
                power_ratio[i] = _power_at(asked[known], watts[known], clock) / watts[nearest[i]]
        step, level, load = np.log(wanted / asked[nearest]), np.log(wanted * asked[nearest]) / 2, np.log(watts[nearest])
        inputs = {"clock": wanted, "measured_clock": asked[nearest], "clock_log_ratio": step, "power": load}
        derived = {
            "step × level": step * level,
            "step × power": step * load,
            "step × time": step * np.log(time[nearest]),
            "held_down": np.log(reached) - step,
        }
        change = {"time": slowdown, "power": power_ratio, "energy": slowdown * power_ratio}
        examples, distance = {}, (np.abs(step) + _NOISE_STEP) / (_UNIT_STEP + _NOISE_STEP)
        for key in self.about["keys"]:
            reference = np.log(rows[key].to_numpy(float)[nearest])
            analytical = reference + np.log(change[str(kind_of(key))])
            examples[key] = Examples(pd.DataFrame(inputs), pd.DataFrame(derived), analytical, reference, distance)
        return examples

    def estimate(
        self, rows: pd.DataFrame, clocks: Iterable[float] = (), memory_clocks: Iterable[float] = ()
    ) -> pd.DataFrame:
        if memory_clocks:
            raise InputError("This model of format 1 knows only core clocks. Train it again, or leave out --mem-freq.")
        clock, rows = self.about["clock"], self._usable(rows, only_timed="time" in self.keys)
        settings = pd.Series(list(clocks or self.about["clocks"])).drop_duplicates()
        mhz, wanted = in_mhz(rows[clock]).to_numpy(), dict(zip(in_mhz(settings), settings, strict=True))
        series = self._series(rows)
        check_limit("clocks", max(len(wanted), len(set(mhz))), "Give fewer")
        check_limit("rows", len(series) * len(wanted), "Name fewer clocks with --freq")
        queries = [(known, value) for known in series for value in wanted if value not in mhz[known]]
        if not queries:
            raise InputError("No measured configuration lacks any of the clocks. Name other clocks with --freq.")
        examples = self._examples(rows, queries)
        several = np.array([len(known) > 1 for known, _ in queries])
        applies = {"several_clocks": several, "one_clock": np.ones_like(several)}
        estimates = self._by_situation(applies, lambda key, _, mask: examples[key][mask])
        configs = rows[self._parameters(rows)].iloc[[known[0] for known, _ in queries]].reset_index(drop=True)
        return configs.assign(**{clock: [wanted[value] for _, value in queries]}).join(estimates)


def _slowdown(clock_ratio: np.ndarray, cycles: np.ndarray, usual_cycles: float | None) -> np.ndarray:
    """The ratio of times. Cycles beyond the usual ones are taken as waiting for memory, which no clock changes."""
    waiting = 0 if usual_cycles is None else np.maximum(0, 1 - usual_cycles / cycles)
    return waiting + (1 - waiting) / clock_ratio


def _piecewise_linear(x: np.ndarray, y: np.ndarray, wanted: float) -> float:
    """On the line through the two points around `wanted`. Beyond them, y grows at most in proportion to x."""
    x, y = x[np.argsort(x)], y[np.argsort(x)]
    if x[0] <= wanted <= x[-1]:
        return float(np.interp(wanted, x, y))
    end, inner = (0, 1) if wanted < x[0] else (-1, -2)
    slope = np.clip((y[end] - y[inner]) / (x[end] - x[inner]), 0, y[end] / x[end])
    return float(y[end] + slope * (wanted - x[end]))


def _power_at(clocks: np.ndarray, watts: np.ndarray, wanted: float) -> float:
    """The fitted curve gives the shape, and it is bent to pass through the measurements."""
    if len(clocks) < 4 or np.isnan(watts).any():
        return _piecewise_linear(clocks, watts, wanted)
    order = np.argsort(clocks)
    curve = _power_curve(clocks, watts, np.append(clocks, wanted))
    return float(curve[-1] * np.interp(wanted, clocks[order], (watts / curve[:-1])[order]))


def _power_curve(probed: np.ndarray, power: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Power at the `wanted` clocks: idle + c·f·V², where the voltage V is level up to a ridge and rises beyond it.

    Few probes leave the ridge uncertain, so the curves for all ridges and rises are averaged by how well they fit.
    """
    top = probed.max()
    ridge, rise = (a.reshape(-1, 1) for a in np.meshgrid(np.linspace(probed.min(), top, 40), np.linspace(0, 3, 61)))

    def switching(clocks: np.ndarray) -> np.ndarray:
        return clocks / top * (1 + rise * np.maximum(0, clocks - ridge) / top) ** 2

    design = np.stack([np.ones_like(switching(probed)), switching(probed)], axis=2) / power[:, None]
    idle, dynamic = np.maximum(np.linalg.pinv(design).sum(axis=2), 0).T[:, :, None]
    misfit = (((idle + dynamic * switching(probed)) / power - 1) ** 2).mean(axis=1)
    weights = np.exp(-misfit / (misfit.min() + 1e-6))
    return np.average(idle + dynamic * switching(wanted), axis=0, weights=weights)
