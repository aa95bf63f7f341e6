"""Gaussian process regression.

Notation:
    x, x'   Points. Column j is x_j, and spans about 0 to 1. Arrays have the shape (points, columns).
    X, y    The measured points, and their values with the shape (points, objectives). All objectives share k.
    k       The covariance function, in squared units of y. In this module alone, that is what "kernel" means.
    K       k(X, X) + noise·I. Its Cholesky factor is L, and L⁻¹ is the `whitener`: L⁻¹y has independent entries.
    θ       The logs of the hyperparameters, in this order: w by group of columns, a by column, σ², noise.

Covariance, as a Matérn 3/2 term for the columns' interactions plus a smooth function of each single column:
    k(x, x') = σ² (1 + r) exp(-r) + Σ_j a_j φ(x_j)·φ(x'_j)
    r² = 3 Σ_j w_group(j) (x_j - x'_j)²
    φ_f(t) = cos(π f t) / f for f = 1, 2, …, scaled so that φ(t)·φ(t) is 1 on average

Posterior at a candidate x, with v = L⁻¹ k(X, x):
    mean = v·L⁻¹y        variance = k(x, x) - v·v

Fitting lowers the negative log posterior of θ, whose prior is normal with mean θ₀ and precision P:
    loss = ½ mean(yᵀK⁻¹y) + ½ log det K + ½ (θ - θ₀)ᵀ P (θ - θ₀)
    ∂loss/∂θ_i = ½ trace(G ∂K/∂θ_i) + (P (θ - θ₀))_i,   where G = K⁻¹ - mean(K⁻¹y yᵀK⁻¹)
The means are over the objectives. Time and energy are correlated, and a sum would count the same evidence twice.
"""

import math
from typing import Protocol

import numpy as np
import scipy

# "Tuned" means chosen on the seven spaces under "One objective" in docs/figures.md.
_ADDITIVE_VARIANCE = 0.6  # Tuned. In θ₀, the sum of the a_j. Functions of single columns are learned from fewer rows.
_MATERN_VARIANCE = 0.4  # Tuned. In θ₀, σ². Interactions need more rows, but can take any shape.
_NOISE_VARIANCE = 0.04  # Tuned. In θ₀, the noise. More smooths over a lucky row, and also over a sharp optimum.
_LOG_AMPLITUDE_VARIANCE = 4.0  # Tuned. Of the prior of each log a_j; others have 1. More lets one column dominate.
_LOG_SCALE_VARIANCE = 0.5  # Tuned. Shared by all log w, so that all distances can grow or shrink together.
_MAX_LOG_CHANGE = 6  # θ stays this close to θ₀, which keeps K well conditioned.
_MIN_NOISE_VARIANCE = 1e-3  # Keeps K positive definite when points coincide, also in float32.
_FREQUENCIES = 6  # Tuned. More follow a sharper function of one column, and need more rows.
_FIT_STEPS = 8  # Of L-BFGS-B. Each fit goes on from the last, so a few will do; more cost CPU time.


class Covariance(Protocol):
    """A covariance function. `between` and `variances` take points in the form that `prepare` gives them."""

    @property
    def noise(self) -> float: ...
    def prepare(self, x: np.ndarray) -> np.ndarray: ...
    def between(self, a: np.ndarray, b: np.ndarray) -> np.ndarray: ...
    def variances(self, a: np.ndarray) -> np.ndarray: ...


def cosine_basis(x: np.ndarray, scales: np.ndarray | float = 1.0) -> np.ndarray:
    """φ of each column, times that column's scale, with the shape (columns, frequencies, points)."""
    frequencies = np.arange(1, _FREQUENCIES + 1, dtype=x.dtype)[:, None]
    cosines = np.clip(np.ascontiguousarray(x.T), 0, 1)[:, None] * (np.pi * frequencies)
    np.cos(cosines, out=cosines)
    cosines *= (np.reshape(scales, (-1, 1, 1)) / frequencies / np.sqrt((frequencies**-2).sum() / 2)).astype(x.dtype)
    return cosines


class AdditiveMaternKernel:
    """The covariance k. `groups` gives each column's group, `weights` the first w, and `additive` where a_j exists."""

    def __init__(self, groups: np.ndarray, weights: np.ndarray, additive: np.ndarray) -> None:
        self._groups, self._additive, self._amplitudes = groups, additive, slice(len(weights), -2)
        shares = weights[groups[additive]] ** 0.5
        amplitudes = _ADDITIVE_VARIANCE * shares / shares.sum()
        self._theta0 = np.log([*weights, *amplitudes, _MATERN_VARIANCE, _NOISE_VARIANCE])
        self._theta = self._theta0.copy()
        is_weight = np.arange(len(self._theta)) < len(weights)
        variances = np.r_[np.ones(len(weights)), np.full(len(shares), _LOG_AMPLITUDE_VARIANCE), 1, 1]
        self._precision = np.linalg.inv(np.diag(variances) + _LOG_SCALE_VARIANCE * np.outer(is_weight, is_weight))

    @property
    def noise(self) -> float:
        signal = np.exp(self._theta[self._amplitudes.start : -1]).sum()
        return float(np.exp(self._theta[-1]) + _MIN_NOISE_VARIANCE * max(1.0, signal))

    def prepare(self, x: np.ndarray) -> np.ndarray:
        """Each point as its √w x, followed by its √a φ(x)."""
        scales = np.exp(self._theta / 2).astype(x.dtype)
        basis = cosine_basis(x[:, self._additive], scales[self._amplitudes])
        return np.vstack([np.ascontiguousarray((x * scales[self._groups]).T), basis.reshape(-1, len(x))]).T

    def between(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        width = len(self._groups)
        r = _matern_distances(a[:, :width], b[:, :width])
        covariance = np.exp(float(self._theta[-2]) - r)
        covariance *= np.add(r, 1, out=r)
        covariance += a[:, width:] @ b[:, width:].T
        return covariance

    def variances(self, a: np.ndarray) -> np.ndarray:
        basis = a[:, len(self._groups) :]
        return math.exp(self._theta[-2]) + np.einsum("ij,ij->i", basis, basis)

    def fit(self, x: np.ndarray, y: np.ndarray) -> None:
        bounds = [(centre - _MAX_LOG_CHANGE, centre + _MAX_LOG_CHANGE) for centre in self._theta0]
        data = x.astype(float), cosine_basis(x[:, self._additive].astype(float)), y
        self._theta = scipy.optimize.minimize(
            self._loss, self._theta, data, "L-BFGS-B", jac=True, bounds=bounds, options={"maxiter": _FIT_STEPS}
        ).x

    def _loss(self, theta: np.ndarray, x: np.ndarray, cosines: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss and its gradient."""
        w, (sigma2, noise) = np.exp(theta)[self._groups], np.exp(theta[-2:])
        basis = (cosines * np.exp(theta[self._amplitudes, None, None] / 2)).reshape(-1, len(x)).T
        r = _matern_distances(x * np.sqrt(w), x * np.sqrt(w))
        decay = sigma2 * np.exp(-r)
        matern = (1 + r) * decay
        covariance = matern + basis @ basis.T + (noise + _MIN_NOISE_VARIANCE) * np.eye(len(x))
        cholesky = scipy.linalg.cholesky(covariance, lower=True)
        inverse = scipy.linalg.lapack.dpotri(cholesky, lower=True)[0]
        inverse += np.tril(inverse, -1).T
        solved = inverse @ y
        g = inverse - solved @ solved.T / y.shape[1]
        by_pair = -1.5 * g * decay  # as ∂K/∂log w_j = -3/2 σ² exp(-r) w_j (x_j - x'_j)²
        by_weight = w * ((x * x).T @ by_pair.sum(axis=1) - (x * (by_pair @ x)).sum(axis=0))
        by_amplitude = (basis * (g @ basis)).sum(axis=0).reshape(-1, _FREQUENCIES).sum(axis=1) / 2
        by_variances = (g * matern).sum() / 2, noise * np.trace(g) / 2
        gradient = np.r_[np.bincount(self._groups, by_weight), by_amplitude, by_variances]
        prior_gradient = self._precision @ (theta - self._theta0)
        loss = (y * solved).sum() / y.shape[1] / 2 + np.log(np.diag(cholesky)).sum()
        return loss + (theta - self._theta0) @ prior_gradient / 2, gradient + prior_gradient


def _matern_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """r for every pair of points that are already scaled by √w."""
    squares = (-6 * a) @ b.T
    squares += 3 * np.einsum("ij,ij->i", a, a)[:, None]
    squares += 3 * np.einsum("ij,ij->i", b, b)
    return np.sqrt(np.maximum(squares, 0, out=squares), out=squares)


class Posterior:
    """The distribution of the values at `candidates`, given measurements at `x`."""

    def __init__(self, kernel: Covariance, x: np.ndarray, candidates: np.ndarray) -> None:
        self._kernel, self._candidates = kernel, kernel.prepare(candidates)
        known, dtype = kernel.prepare(x.astype(float)), candidates.dtype
        cholesky = scipy.linalg.cholesky(kernel.between(known, known) + kernel.noise * np.eye(len(x)), lower=True)
        self.whitener = scipy.linalg.solve_triangular(cholesky, np.eye(len(x)), lower=True)
        self._v = self.whitener.astype(dtype) @ kernel.between(known.astype(dtype), self._candidates)
        self._pending_v = np.empty((0, len(candidates)), dtype=dtype)
        self._variance = kernel.variances(self._candidates) - np.einsum("ij,ij->j", self._v, self._v)

    def mean(self, y: np.ndarray) -> np.ndarray:
        return self._v.T @ (self.whitener @ y).astype(self._v.dtype)

    @property
    def deviation(self) -> np.ndarray:
        return np.sqrt(np.maximum(self._variance, 1e-6))

    def include_noise(self) -> None:
        """From now on, `deviation` is that of a measurement, and not of the underlying function."""
        self._variance = self._variance + self._kernel.noise

    def assume_measured(self, candidate: int) -> None:
        """Lower the variances as if this candidate were in X, which adds one entry to every v."""
        covariance = self._kernel.between(self._candidates[[candidate]], self._candidates)[0]
        covariance -= self._v[:, candidate] @ self._v + self._pending_v[:, candidate] @ self._pending_v
        entry = covariance / float(np.sqrt(max(self._variance[candidate], 0) + self._kernel.noise))
        self._pending_v, self._variance = np.vstack([self._pending_v, entry]), self._variance - entry * entry
