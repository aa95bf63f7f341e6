"""Fitting a GPU's voltage and idle power to the sweeps of several kernels."""

from collections.abc import Sequence

import numpy as np

from kernel_tuner_ext.models.across_clocks.response import IDLE_TERMS, USUAL_SHARES, Board, power_terms

_MOST_KERNELS, _MOST_KNOTS = 24, 8  # more add little but time

_PULL, _SMOOTHING = 0.02, 0.05
"""Weights beside a relative error in power: of a coefficient's logarithm away from its usual value, and of a bend in
the voltage's. They settle what the sweeps leave open."""

Sweep = tuple[np.ndarray, np.ndarray, np.ndarray]
"""One kernel's cells, with the time in ms and the power in W at each."""


def fit_board(sweeps: Sequence[Sweep]) -> Board:
    from scipy.optimize import least_squares

    sweeps = sorted(sweeps, key=lambda sweep: -len(sweep[0]))[:_MOST_KERNELS]
    cells, watts = (np.concatenate([sweep[part] for sweep in sweeps]) for part in (0, 2))
    activity = np.concatenate([np.exp(np.log(ms).mean()) / ms for _, ms, _ in sweeps])
    kernel = np.repeat(np.arange(len(sweeps)), [len(ms) for _, ms, _ in sweeps])
    clocks, reference = np.unique(cells[:, 0]), np.exp(np.log(cells).mean(axis=0))
    knots = clocks[np.unique(np.linspace(0, len(clocks) - 1, _MOST_KNOTS).round().astype(int))]
    usual = np.log(USUAL_SHARES * watts.mean())
    start = np.concatenate([usual[:IDLE_TERMS], np.tile(usual[IDLE_TERMS:], len(sweeps)), np.zeros(len(knots))])

    def parts(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        idle, work, squares = np.split(x, [IDLE_TERMS, len(x) - len(knots)])
        return idle, work.reshape(len(sweeps), -1), squares - np.interp(reference[0], knots, squares)

    def errors(x: np.ndarray) -> np.ndarray:
        idle, work, squares = parts(x)
        terms = power_terms(cells / reference, np.exp(np.interp(cells[:, 0], knots, squares)), activity)
        fitted = terms[:, :IDLE_TERMS] @ np.exp(idle) + (terms[:, IDLE_TERMS:] * np.exp(work)[kernel]).sum(axis=1)
        return np.concatenate([np.log(fitted / watts), _PULL * (x - start), _SMOOTHING * np.diff(squares, 2)])

    idle, work, squares = parts(least_squares(errors, start, method="lm", ftol=1e-5).x)
    coefficients = np.concatenate([np.exp(idle), np.exp(work).mean(axis=0)])
    return Board(knots.tolist(), squares.tolist(), reference.tolist(), coefficients.tolist())
