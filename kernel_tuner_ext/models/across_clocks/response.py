"""How one kernel's time and power follow the core clock and the memory clock.

A cell is a pair of those clocks in MHz. A few cells leave the formulas' unknowns open, so many values are tried,
and their curves are averaged by how well they fit. The result is then bent to pass through the measurements.

The constants were chosen on the sweeps that docs/figures.md names for that.
"""

from typing import NamedTuple

import numpy as np

_TIME_NOISE, _POWER_NOISE, _SHARE_NOISE = 0.015, 0.01, 0.08
"""Relative errors of a measurement and the formula together. The last is of a share of the peak bandwidth."""

_MEMORY_RATIO, _SHARPNESS, _MEMORY_EXPONENT = (
    each.reshape(-1, 1) for each in np.meshgrid(np.geomspace(0.02, 8, 60), (1, 2, 3, 4, 6, 10), (1, 1.1))
)
"""The memory's part of the time over the cores', the norm that joins them, and how bandwidth grows with its clock."""

_RIDGE, _RISE = (each.reshape(-1, 1) for each in np.meshgrid(np.linspace(0.4, 0.95, 23), np.linspace(0, 2.5, 21)))
"""The share of the highest clock up to which the voltage is level, and its slope from there on."""

USUAL_SHARES = np.array([0.3, 0.1, 0.2, 0.25, 0.15])
"""Of the power, for each of `power_terms`."""

_SPREAD, _KNOWN_SPREAD = 0.7, 0.1
"""Of a term's coefficient, relative to its usual value: in general, and for what a `Board` has measured."""

IDLE_TERMS = 3
"""The first of `power_terms`, which do not depend on the kernel."""


_CURVES = 32
"""So many of the voltage's curves stand for them all, drawn by their weights."""


class Estimate(NamedTuple):
    """`spread` is the standard deviation of each value's logarithm, over the curves that fit and with the noise."""

    values: np.ndarray
    spread: np.ndarray


class Board(NamedTuple):
    """What sweeps of several kernels say about a GPU.

    Attributes:
        clocks: Core clocks in MHz, rising.
        log_squares: The logarithm of the voltage's square at each, but for a constant.
        reference: The cell at which `watts` hold.
        watts: A usual kernel's share of the power, for each of `power_terms`.
    """

    clocks: list[float]
    log_squares: list[float]
    reference: list[float]
    watts: list[float]

    def squared_voltage(self, clocks: np.ndarray) -> np.ndarray:
        """Beyond the highest clock it goes on as it ends, and below the lowest it is level."""
        x, y = np.array(self.clocks), np.array(self.log_squares)
        slope = max(0, (y[-1] - y[-2]) / (x[-1] - x[-2])) if len(x) > 1 else 0
        return np.exp(np.interp(clocks, x, y) + slope * np.maximum(0, clocks - x[-1]))


def times_at(known: np.ndarray, ms: np.ndarray, wanted: np.ndarray, shares: np.ndarray | None = None) -> Estimate:
    """The times at the `wanted` cells: a norm of one part that follows each clock.

    `shares` are the known cells' traffic with memory, as shares of its peak. One cell without one shows nothing of the
    memory's part, and the time is then inversely proportional to the core clock.
    """
    has_share = np.zeros(len(known), bool) if shares is None else np.isfinite(shares)
    core, memory = (np.concatenate([known, wanted]) / np.exp(np.log(known).mean(axis=0))).T
    waiting, count = _MEMORY_RATIO / memory**_MEMORY_EXPONENT, len(known)
    logs = np.log(core**-_SHARPNESS + waiting**_SHARPNESS) / _SHARPNESS
    errors = np.log(ms) - logs[:, :count]
    misfit = ((errors - errors.mean(axis=1, keepdims=True)) ** 2).sum(axis=1) / _TIME_NOISE**2
    if shares is not None and has_share.any():
        off = (waiting / np.exp(logs))[:, :count] - shares
        misfit += (off[:, has_share] ** 2).mean(axis=1) / _SHARE_NOISE**2
    # Where even the best curve fits badly, the noise is taken to be that much larger.
    weights = np.exp((misfit.min() - misfit) / (2 * max(1, misfit.min() / count)))
    found = _averaged(logs[:, count:] + errors @ _nearness(known, wanted).T, weights, _TIME_NOISE**2)
    return found if count > 1 or has_share.any() else found._replace(values=ms[0] * known[0, 0] / wanted[:, 0])


def power_terms(cells: np.ndarray, squared_voltage: np.ndarray, activity: np.ndarray) -> np.ndarray:
    """Static power, the memory's and the cores' clock trees, and the work of the cores and of the memory.

    `activity` is the work done in a unit of time. The terms are along a new last axis.
    """
    terms = (1.0, cells[:, 1], squared_voltage * cells[:, 0], squared_voltage * activity, activity)
    return np.stack(np.broadcast_arrays(*terms), axis=-1)


def powers_at(
    known: np.ndarray,
    ms: np.ndarray,
    watts: np.ndarray,
    wanted: np.ndarray,
    wanted_ms: np.ndarray,
    top_mhz: float,
    board: Board | None = None,
) -> Estimate:
    """The power at the `wanted` cells. Without a `board`, the voltage is level up to a ridge below `top_mhz`."""
    cells, count = np.concatenate([known, wanted]), len(known)
    activity = np.exp(np.log(ms).mean()) / np.concatenate([ms, wanted_ms])
    if board is None:
        terms = power_terms(cells, (1 + _RISE * np.maximum(0, cells[:, 0] / top_mhz - _RIDGE)) ** 2, activity)
        terms /= terms[:, :count].mean(axis=1, keepdims=True)
        usual = USUAL_SHARES * watts.mean()
        covariance = np.diag((_SPREAD * usual) ** 2)
    else:
        terms = power_terms(cells / board.reference, board.squared_voltage(cells[:, 0]), activity)[None]
        usual = np.array(board.watts)
        work = np.where(np.arange(len(usual)) < IDLE_TERMS, 0, usual)
        covariance = np.diag((np.where(work, _SPREAD, _KNOWN_SPREAD) * usual) ** 2) + np.outer(work, work)
    # Bayesian linear regression, for each curve of the voltage.
    seen, errors = terms[:, :count], watts - terms[:, :count] @ usual
    between = seen @ covariance @ seen.transpose(0, 2, 1) + np.diag((_POWER_NOISE * watts) ** 2)
    inverse = np.linalg.inv(between)
    misfit = np.einsum("ci,cij,cj->c", errors, inverse, errors) + np.linalg.slogdet(between)[1]
    shares = np.cumsum(np.exp((misfit.min() - misfit) / 2))
    drawn, weights = np.unique(
        shares.searchsorted(shares[-1] * (np.arange(_CURVES) + 0.5) / _CURVES), return_counts=True
    )
    terms, gain = terms[drawn], covariance @ seen[drawn].transpose(0, 2, 1) @ inverse[drawn]
    fitted = terms @ np.maximum(usual[:, None] + gain @ errors[drawn, :, None], 1e-6 * watts.min())
    logs, slopes, nearness = np.log(fitted[:, :, 0]), terms / fitted, _nearness(known, wanted)
    slopes = slopes[:, count:] - nearness @ slopes[:, :count]
    variance = (slopes @ (covariance - gain @ seen[drawn] @ covariance) * slopes).sum(axis=2)
    return _averaged(
        logs[:, count:] + (np.log(watts) - logs[:, :count]) @ nearness.T, weights, variance + _POWER_NOISE**2
    )


def _nearness(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """For each wanted cell, the weights with which a curve's errors at the known ones are taken out."""
    weights = 1 / ((np.log(wanted[:, None] / known) ** 2).sum(axis=2) + 1e-12)
    return weights / weights.sum(axis=1, keepdims=True)


def _averaged(logs: np.ndarray, weights: np.ndarray, variance: np.ndarray | float) -> Estimate:
    mean = np.average(logs, axis=0, weights=weights)
    return Estimate(np.exp(mean), np.sqrt(np.average((logs - mean) ** 2 + variance, axis=0, weights=weights)))
