"""Fitting the model across clocks. Each thing that can be learnt is kept only if held-out configurations gain by it."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernel_tuner_ext.models.across_clocks.board import fit_board
from kernel_tuner_ext.models.across_clocks.response import Board
from kernel_tuner_ext.models.across_clocks.sweeps import Query, Sweeps
from kernel_tuner_ext.models.learning.examples import Examples, group_folds
from kernel_tuner_ext.models.learning.fitting import Fit, fit, helps, margin_of

ONE, SEVERAL = "one_clock", "several_clocks"
"""The situations, by how many cells are known of a configuration."""

_MOST_QUERIES, _MOST_ANSWERS = 120, 16  # for time's sake: each of the former fits the formulas
_KNOWN_COUNTS = (2, 3, 3, 4)  # of a configuration's cells, in turn, in the examples for several
_LEAST_CALIBRATING = 10  # a 90% quantile takes at least nine errors
_SETTINGS = {None: [40], 10.0: [0, 40]}  # a few configurations cannot choose among more

Cost = Callable[[np.ndarray], np.ndarray]


class Lessons:
    """Questions about the swept configurations, in one situation, with the rows that answer them.

    Some start from the cells that the other configurations were measured at. Their errors are most like those to come,
    so they set the intervals.
    """

    def __init__(self, sweeps: Sweeps, situation: str) -> None:
        rng, least = np.random.default_rng(0), 2 if situation == ONE else 3
        self.sweeps, self.queries, answers = sweeps, list[Query](), []
        swept = [rows for rows in sweeps.series if len(rows) >= least]
        orders = [rng.permutation(rows) for rows in (swept[n] for n in rng.permutation(len(swept))[:_MOST_QUERIES])]
        turns = ((turn, rows) for turn in range(_MOST_QUERIES) for rows in orders if turn < len(rows))
        for turn, rows in itertools.islice(turns, _MOST_QUERIES):
            count = 1 if situation == ONE else min(_KNOWN_COUNTS[turn % len(_KNOWN_COUNTS)], len(rows) - 1)
            others = rng.permutation(np.delete(rows, turn))
            answers.append(others[count - 1 :][:_MOST_ANSWERS])
            self.queries.append(Query(np.r_[rows[turn], others[: count - 1]], sweeps.cells[answers[-1]]))
        drawn, usual = sum(map(len, answers)), _usual_cells(sweeps, situation)
        for rows in orders:
            is_known = np.array([tuple(cell) in usual for cell in sweeps.cells[rows]])
            if is_known.sum() == len(usual) > 0 and not is_known.all():
                answers.append(rows[~is_known][:_MOST_QUERIES])
                self.queries.append(Query(rows[is_known], sweeps.cells[answers[-1]]))
        self.answers = np.concatenate(answers or [np.zeros(0, int)])
        self.configs = sweeps.configs[self.answers]
        self._calibrating = slice(drawn if len(self.answers) - drawn >= _LEAST_CALIBRATING else 0, None)
        self.folds = group_folds(self.configs) or group_folds(self.answers)

    def time_errors(self, peak_traffic: float | None) -> np.ndarray:
        times = np.concatenate([self.sweeps.times(query, peak_traffic).values for query in self.queries])
        return np.log(times / self.sweeps.ms[self.answers])

    def fitted(
        self, kind: str, examples: Examples, values: np.ndarray, cost: Cost = np.abs, held_out: Examples | None = None
    ) -> Fit:
        """A hybrid whose trees do not lower the `cost` of the errors is the formula alone."""
        measured = values[self.answers]
        plain, best = (fit(each, examples, measured, self.folds, held_out, _SETTINGS) for each in ("analytical", kind))
        if kind == "hybrid" and not helps(cost(best.errors), cost(plain.errors), self.configs):
            best = Fit(replace(plain.regressor, kind=kind), plain.errors)
        return self.with_margin(best, held_out or examples)

    def with_margin(self, found: Fit, examples: Examples, *, one_cause: bool = False) -> Fit:
        errors = (found.errors / examples.distance)[self._calibrating]
        margin = margin_of(errors, self.configs[self._calibrating], one_cause=one_cause)
        return Fit(replace(found.regressor, margin=margin), found.errors)


def _usual_cells(sweeps: Sweeps, situation: str) -> frozenset[tuple[float, ...]]:
    """The commonest set of cells among this situation's configurations that lack some."""
    most = max(map(len, sweeps.series))
    own = (rows for rows in sweeps.series if len(rows) < most and (len(rows) == 1) == (situation == ONE))
    counts = Counter(frozenset(map(tuple, sweeps.cells[rows])) for rows in own)
    return max(counts, key=counts.__getitem__, default=frozenset())


def peak_traffic_of(lessons: Lessons) -> float | None:
    """The most that any row moves. If no row comes near the real peak, the sweeps refute that."""
    sweeps = lessons.sweeps
    if not (sweeps.traffic > 0).any():
        return None
    peak = max(sweeps.least_peak, float(np.nanmax(sweeps.traffic)))
    return None if helps(lessons.time_errors(None), lessons.time_errors(peak), lessons.configs, surely=False) else peak


class Energy(NamedTuple):
    """What was learnt about one sensor's energy, and the examples as they were held out."""

    board: Board | None
    fit: Fit
    examples: Examples


def fit_energy(kind: str, lessons: Lessons, joules: np.ndarray, peak_traffic: float | None, time: Fit) -> Energy:
    sweeps, queries, watts = lessons.sweeps, lessons.queries, 1000 * joules / lessons.sweeps.ms
    times = [sweeps.times(query, peak_traffic) for query in queries]

    def examples(boards: Iterable[Board | None]) -> Examples:
        formulas = [
            sweeps.energies(query, ms, joules, board) for query, ms, board in zip(queries, times, boards, strict=False)
        ]
        return sweeps.examples(queries, joules, formulas, joules)

    def board_of(configs: np.ndarray) -> Board:
        series = (sweeps.series[config] for config in np.unique(configs))
        return fit_board([(sweeps.reached[rows], sweeps.ms[rows], watts[rows]) for rows in series])

    def cost(errors: np.ndarray) -> np.ndarray:
        """Of the energy, and of the power that follows from it."""
        return np.abs(errors) + np.abs(errors - time.errors)

    plain, truth, without = examples(itertools.repeat(None)), np.log(joules[lessons.answers]), dict[int, Board]()
    for known, held in group_folds(lessons.configs) if kind == "hybrid" else ():
        without |= dict.fromkeys(lessons.configs[held], board_of(lessons.configs[known]))
    if without:
        held_out = examples(without[sweeps.configs[query.known[0]]] for query in queries)
        if helps(cost(held_out.analytical - truth), cost(plain.analytical - truth), lessons.configs):
            board = board_of(lessons.configs)
            return Energy(
                board, lessons.fitted(kind, examples(itertools.repeat(board)), joules, cost, held_out), held_out
            )
    return Energy(None, lessons.fitted(kind, plain, joules, cost), plain)
