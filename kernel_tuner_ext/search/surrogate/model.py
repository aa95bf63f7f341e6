"""The surrogate model: a Gaussian process for smooth effects and the uncertainty, and XGBoost's trees for sharp ones.

With m_p the mean score that prior p gives and b_p its weight, both fit the residual y - trend:
    trend = Σ_p b_p m_p        prediction = trend + (1 - tree share) × process + tree share × trees
"""

import contextlib
import functools
import importlib
import threading
from collections.abc import Callable, Iterator

import numpy as np
import scipy
from threadpoolctl import ThreadpoolController

from kernel_tuner_ext.search.surrogate.features import Encoder, Monomials
from kernel_tuner_ext.search.surrogate.gp import AdditiveMaternKernel, Posterior

# "Tuned" means chosen on the seven spaces under "One objective" in docs/figures.md.
_XGBOOST = {"max_depth": 5, "eta": 0.25, "subsample": 0.8, "colsample_bynode": 0.5, "max_bin": 32, "nthread": 1}
"""Tuned. Small, randomised trees, since there are few rows and they are fitted again for every batch."""

_BOOSTING_ROUNDS = 20  # Tuned. More fit the rows more closely, and cost CPU time for every batch.
_MIN_TREE_ROWS = 10  # Tuned. With fewer rows, trees add only noise.
_TREE_SHARE = 0.3  # Tuned. More follows cliffs such as failures better, and smooth trends worse.
_PRIOR_WEIGHT_SUM = 0.5  # Tuned. Expected of the b_p. More gains from a good prior, and loses from a bad one.
_PRIOR_WEIGHT_DEVIATION = 0.3  # Tuned. More lets fewer rows overrule that expectation.
_MONOMIAL_WEIGHT = 0.5  # Tuned. A monomial's first w, which is that of a ratio of two sizes.
_MAX_GP_ROWS = 256  # A Gaussian process costs the cube of its rows.
_BEST_GP_ROWS = 160  # Beyond that it gets so many of the best, where the search goes, and a sample of the others.
_REFIT_GROWTH = 1.25  # θ is fitted again when the rows have grown by this factor, which trades CPU time for fit.
_MIN_REFIT_ROWS = 3  # And by at least so many.

_LIMITING = threading.Lock()  # BLAS has one limit for all threads, which overlapping fits would not restore.


def load_libraries() -> None:
    """Import what the search's modules leave until a model is first fitted. That takes about two seconds."""
    for name in ("scipy.linalg", "scipy.optimize", "scipy.special", "scipy.stats", "xgboost"):
        importlib.import_module(name)


@functools.cache
def thread_pools() -> ThreadpoolController:
    """The thread pools of BLAS and OpenMP. The first call takes up to 0.3 s, and has to come from the main thread."""
    load_libraries()
    return ThreadpoolController()


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Keep those libraries to one thread, as a fit's matrices are small and the compilers need the cores."""
    with _LIMITING, thread_pools().limit(limits=1):
        yield


def fit_trees(x: np.ndarray, y: np.ndarray, rounds: int, seed: int = 0) -> Callable[[np.ndarray], np.ndarray]:
    """A function that predicts every column of `y`."""
    import xgboost

    booster = xgboost.train({**_XGBOOST, "seed": seed}, xgboost.DMatrix(x, y, nthread=1), rounds)
    return lambda points: booster.inplace_predict(np.ascontiguousarray(points)).reshape(len(points), -1)


class SurrogateModel:
    """Predicts scores from an encoder's columns and the priors' means."""

    def __init__(self, encoder: Encoder, rng: np.random.Generator) -> None:
        self._monomials, self._rng = Monomials(encoder, rng), rng
        further = self._monomials.count
        self._is_ordered = np.r_[encoder.is_ordered, np.ones(further, dtype=bool)]
        groups = np.r_[encoder.groups, len(encoder.weights) + np.arange(further)]
        weights = np.r_[encoder.weights, [_MONOMIAL_WEIGHT] * further]
        self._covariance = AdditiveMaternKernel(groups, weights, self._is_ordered)
        self._refit_at_rows = 0.0

    def predict(
        self, x: np.ndarray, prior_mean: np.ndarray, y: np.ndarray, new_x: np.ndarray, new_prior_mean: np.ndarray
    ) -> tuple[np.ndarray, Posterior]:
        """The scores at `new_x`, and their uncertainty. Prior means have the shape (points, priors, objectives)."""
        order = np.argsort(-y.max(axis=1), kind="stable")
        kept = np.r_[order[:_BEST_GP_ROWS], self._rng.permutation(order[_BEST_GP_ROWS:])][:_MAX_GP_ROWS]
        if len(x) >= self._refit_at_rows:
            self._fit(x[kept], y[kept])
            self._refit_at_rows = max(len(x) + _MIN_REFIT_ROWS, _REFIT_GROWTH * len(x))
        x, new_x = self._monomials.extend(x), self._monomials.extend(new_x)
        posterior = Posterior(self._covariance, x[kept], new_x)
        centre = prior_mean.mean(axis=0)
        weights = prior_weights(prior_mean[kept] - centre, y[kept], posterior.whitener)
        trend, new_trend = (((each - centre) * weights).sum(axis=1) for each in (prior_mean, new_prior_mean))
        mean = new_trend + posterior.mean((y - trend)[kept])
        if len(x) >= _MIN_TREE_ROWS:
            trees = fit_trees(x[:, self._is_ordered], y - trend, _BOOSTING_ROUNDS, int(self._rng.integers(1 << 31)))
            mean += _TREE_SHARE * (new_trend + trees(new_x[:, self._is_ordered]) - mean)
        return mean, posterior

    def _fit(self, x: np.ndarray, y: np.ndarray) -> None:
        if self._monomials.count:
            without = np.hstack([x, np.zeros((len(x), self._monomials.count), dtype=x.dtype)])
            self._monomials.choose(x, y, Posterior(self._covariance, without, without[:1]).whitener)
        self._covariance.fit(self._monomials.extend(x), y)


def prior_weights(prior_mean: np.ndarray, y: np.ndarray, whitener: np.ndarray) -> np.ndarray:
    """For each objective, the b ≥ 0 with the least |L⁻¹(y - Σ_p b_p m_p)|² + |(b - equal weights) / deviation|².

    So a prior that the measurements contradict gets no weight.
    """
    _, priors, objectives = prior_mean.shape
    weights = np.zeros((priors, objectives))
    for k in range(objectives if priors else 0):
        design = np.vstack([whitener @ prior_mean[:, :, k], np.eye(priors) / _PRIOR_WEIGHT_DEVIATION])
        expected = np.full(priors, _PRIOR_WEIGHT_SUM / priors / _PRIOR_WEIGHT_DEVIATION)
        weights[:, k] = scipy.optimize.nnls(design, np.r_[whitener @ y[:, k], expected])[0]
    return weights
