"""Search over kernels and device settings: each kernel is measured once, and only the best at further settings."""

import itertools
import random
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from kernel_tuner_ext.core import Config, ProductSpace
from kernel_tuner_ext.core.dominance import front_indices
from kernel_tuner_ext.core.objectives import Objective
from kernel_tuner_ext.search.history import History, first_new
from kernel_tuner_ext.search.surrogate.acquisition import Acquisition
from kernel_tuner_ext.search.surrogate.gp import Posterior
from kernel_tuner_ext.search.surrogate.proposer import Proposer
from kernel_tuner_ext.search.surrogate.scores import best_first
from kernel_tuner_ext.search.surrogate.trend import Curve, Trend

# "Tuned" means chosen on the seven public spaces of docs/figures.md, of which only AD4000 sweeps a clock.
_NOISE_VARIANCE = 0.007**2  # Tuned. Of a log cost, so 0.7%. More smooths over real steps between clocks.
_OWN_SHARE = 0.15  # Tuned. A kernel's own curve, relative to the common one. More makes each kernel need its own sweep.
_LEADING_KERNELS = 12  # Tuned. Only these are swept. More find a kernel that wins at other clocks, out of the budget.
_FIRST_SWEEP_ROW = 20  # Tuned. Before it, the leading kernels change too fast to be worth sweeping.
_SWEEP_PERIOD_ROWS = 2  # Tuned. From then on, one row in so many may go to a sweep instead of a new kernel.
_GAIN_UNIT_SHARE = 0.3  # Tuned. Gains are counted in cubes whose side is this share of the settings' effect.
_MIN_GAIN_UNITS = 8.0  # Tuned. A sweep must promise this, divided by the rows so far. More leaves more to new kernels.
_FINAL_SHARE = 0.1  # Tuned. This last part of the budget fills in the front, for almost any gain.
_FINAL_MIN_GAIN_UNITS = 0.001  # Below this, a new kernel is the better bet even then.
_MAX_GP_ROWS = 256  # A Gaussian process costs the cube of its rows.
_MAX_SETTINGS = 128  # Considered for one batch, at random, which bounds its CPU time.
_NO_KERNEL = -1  # The number of a kernel that was never measured, whose prediction is the common curve.


class ClockModel:
    """A Gaussian process of log costs: each kernel's level, a curve over the settings, and a small curve of its own.

    A point is a kernel's number i and the settings s, each scaled to 0 to 1. With M = (1 + |s - s'|) exp(-|s - s'|):
        k = effect² M + [i = i'] (1 + (own share × effect)² M)
    `effect` is how far the settings are expected to move a log cost: the log of their widest ratio, from 5% up to 1.

    Its mean is the analytical model across clocks, fitted to the kernel that was measured at most settings.
    """

    noise = _NOISE_VARIANCE

    def __init__(self, space: ProductSpace, objectives: Sequence[Objective]) -> None:
        self._trend = Trend(space.settings, objectives)
        values = np.array(space.settings.configs, dtype=float)
        low, high = values.min(axis=0), values.max(axis=0)
        scaled = (values - low) / np.where(high > low, high - low, 1)
        self._space, self._positions = space, dict(zip(space.settings.configs, scaled, strict=True))
        self.effect = float(np.log(np.clip((high / np.maximum(low, 1)).max(), 1.05, np.e)))
        self._common, self._own = self.effect**2, (_OWN_SHARE * self.effect) ** 2
        self._numbers: dict[Config, int] = {}

    def prepare(self, x: np.ndarray) -> np.ndarray:
        return x

    def variances(self, a: np.ndarray) -> np.ndarray:
        return np.full(len(a), 1 + self._common + self._own)

    def between(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        distance = np.sqrt(((a[:, None, 1:] - b[:, 1:]) ** 2).sum(axis=2))
        matern = (1 + distance) * np.exp(-distance)
        return self._common * matern + (a[:, :1] == b[:, 0]) * (1 + self._own * matern)

    def predict(self, measured: list[Config], logs: np.ndarray, wanted: list[Config]) -> tuple[np.ndarray, Posterior]:
        """The log costs of `wanted`, given those of `measured`, and their uncertainty."""
        trend, setting_of = self._fitted_trend(measured, logs), self._space.setting_of
        mean, posterior = self._predict(
            self._points(measured), logs - trend(map(setting_of, measured)), self._points(wanted)
        )
        return mean + trend(map(setting_of, wanted)), posterior

    def _fitted_trend(self, measured: list[Config], logs: np.ndarray) -> Curve:
        kernels = list(map(self._space.kernel_of, measured))
        most_swept = Counter(kernels).most_common(1)[0][0]
        own = [n for n, kernel in enumerate(kernels) if kernel == most_swept]
        return self._trend.fit([self._space.setting_of(measured[n]) for n in own], logs[own])

    def levels(self, measured: list[Config], logs: np.ndarray) -> tuple[list[Config], np.ndarray]:
        """Each measured kernel, and its mean log costs with the common curve taken out. NaN if it has none."""
        has_all = np.isfinite(logs).all(axis=1)
        if has_all.any():
            trend = self._fitted_trend(list(itertools.compress(measured, has_all)), logs[has_all])
            x, logs = self._points(measured), logs - trend(map(self._space.setting_of, measured))
            positions, which = np.unique(x[:, 1:], axis=0, return_inverse=True)
            points = np.column_stack([np.full(len(positions), _NO_KERNEL), positions])
            curve = self._predict(x[has_all], logs[has_all], points)[0]
            logs = logs - (curve - curve.mean(axis=0))[which.ravel()]
        kernels: dict[Config, int] = {}
        rows = np.array([kernels.setdefault(self._space.kernel_of(c), len(kernels)) for c in measured], dtype=int)
        sums, counts = np.zeros((2, len(kernels), logs.shape[1]))
        np.add.at(sums, rows, np.nan_to_num(logs))
        np.add.at(counts, rows, np.isfinite(logs))
        return list(kernels), sums / np.where(counts, counts, np.nan)

    def _points(self, configs: Sequence[Config]) -> np.ndarray:
        kernels = [self._numbers.setdefault(self._space.kernel_of(c), len(self._numbers)) for c in configs]
        return np.column_stack([kernels, [self._positions[self._space.setting_of(config)] for config in configs]])

    def _predict(self, x: np.ndarray, logs: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, Posterior]:
        """Uses only the rows of the points' own kernels, and of those that were measured at several settings."""
        rows_of = Counter(x[:, 0])
        is_asked, is_swept = np.isin(x[:, 0], points[:, 0]), np.array([rows_of[number] > 1 for number in x[:, 0]])
        kept = np.r_[np.flatnonzero(is_swept & ~is_asked), np.flatnonzero(is_asked)][-_MAX_GP_ROWS:]
        kept = kept if len(kept) else np.zeros(1, dtype=int)
        posterior, centre = Posterior(self, x[kept], points), logs[kept].mean(axis=0)
        return centre + posterior.mean(logs[kept] - centre), posterior


class SweepProposer:
    """Proposes new kernels through a `Proposer`, or a leading kernel at another setting where that gains enough."""

    def __init__(
        self, history: History, space: ProductSpace, proposer: Proposer, within: float | None, rng: random.Random
    ) -> None:
        self._space, self._proposer, self._rng = space, proposer, rng
        self._initial_configs, self._budget = history.initial_configs, len(history.rows) + history.remaining
        self._model = ClockModel(space, history.objectives)
        self._acquisition = Acquisition(within, self._model.effect)

    def propose(self, count: int, measured: list[Config], logs: np.ndarray, pending: list[Config]) -> list[Config]:
        """Up to `count` new configurations, given the log costs of the measured ones."""
        space, taken = self._space, {*measured, *pending}
        batch = first_new(self._initial_configs, count, taken)
        kernels, levels = self._model.levels(measured, logs)
        leaders = [kernels[i] for i in best_first(levels)[:_LEADING_KERNELS] if np.isfinite(levels[i]).all()]
        quota, min_gain = self._sweep_quota(len(taken), count - len(batch), logs.shape[1])
        choices = itertools.islice(self._sweep(leaders, measured, logs, [*pending, *batch]), quota)
        batch += [config for config, gain in choices if gain > min_gain]
        if len(batch) < count:  # new kernels, each at a setting that is on the front
            known, front = set(kernels), [space.setting_of(measured[i]) for i in front_indices(logs)]
            waiting = [k for k in dict.fromkeys(map(space.kernel_of, (*pending, *batch))) if k not in known]
            for kernel in self._proposer.propose(count - len(batch), kernels, levels, waiting):
                batch.append(space.place(kernel, self._rng.sample(front, len(front))))
        choices = itertools.islice(self._sweep(leaders, measured, logs, [*pending, *batch]), count - len(batch))
        batch += [config for config, _ in choices]
        return batch or first_new(space.sample(len(taken) + count, self._rng), count, taken)

    def _sweep_quota(self, done: int, count: int, objectives: int) -> tuple[int, float]:
        """How many of the next `count` rows may go to sweeps, and the gain that each has to promise."""
        unit = (_GAIN_UNIT_SHARE * self._model.effect) ** objectives
        if done + count > (1 - _FINAL_SHARE) * self._budget:
            return count, unit * _FINAL_MIN_GAIN_UNITS
        quota = sum(row >= _FIRST_SWEEP_ROW and row % _SWEEP_PERIOD_ROWS == 0 for row in range(done, done + count))
        return quota, unit * _MIN_GAIN_UNITS / max(done, 1)

    def _sweep(
        self, leaders: list[Config], measured: list[Config], logs: np.ndarray, pending: list[Config]
    ) -> Iterator[tuple[Config, float]]:
        """The leading kernels at further settings, with their expected gains, best first."""
        space, taken, has_all = self._space, {*measured, *pending}, np.isfinite(logs).all(axis=1)
        if not leaders or not has_all.any():
            return
        usable = list(itertools.compress(measured, has_all))
        # A setting at which a leading kernel failed, and no kernel ran, is not tried again.
        failing = {space.setting_of(c) for c in measured if space.kernel_of(c) in leaders}
        failing -= set(map(space.setting_of, usable))
        settings = [setting for setting in space.settings.configs if setting not in failing]
        settings = self._rng.sample(settings, min(len(settings), _MAX_SETTINGS))
        pairs = itertools.starmap(space.join, itertools.product(leaders, settings))
        free = [config for config in pairs if config not in taken and space.allows(config)]
        if not free:
            return
        candidates = [*(config for config in pending if space.kernel_of(config) in leaders), *free]
        mean, posterior = self._model.predict(usable, logs[has_all], candidates)
        waiting = list(range(len(candidates) - len(free)))
        self._acquisition.observe(logs, -logs)
        yield from ((candidates[i], gains[i]) for i, gains in self._acquisition.choose(-mean, posterior, waiting))
