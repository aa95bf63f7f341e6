"""Opening the caches, Ansor logs and saved models that a user gives as priors, and fitting them to one search."""

import contextlib
import os
import pkgutil
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kernel_tuner_ext import compat
from kernel_tuner_ext.caches import read_cache
from kernel_tuner_ext.caches.columns import key_of_kind, kind_of
from kernel_tuner_ext.core import Config, Params, Problem, ProductSpace
from kernel_tuner_ext.core.objectives import Objective
from kernel_tuner_ext.errors import CacheError, InputError, KteWarning
from kernel_tuner_ext.files import PathLike
from kernel_tuner_ext.models.base import Model, is_model_file
from kernel_tuner_ext.models.saved import read_model
from kernel_tuner_ext.search.costs import with_dropped_estimated
from kernel_tuner_ext.search.surrogate.features import Encoder
from kernel_tuner_ext.search.surrogate.priors import Prior, from_predictions, from_rows

LOG_READER = "kernel_tuner_ext.sketches.log:load_problems"
"""The function from an Ansor log's path to its `Problem`s. `sketches` is in this layer, so it cannot be imported."""


class Target(NamedTuple):
    """The search that priors are fitted to. `encoder` is that of the space's kernels."""

    problem: Problem | None
    space: ProductSpace
    objectives: Sequence[Objective]
    encoder: Encoder


Source = Callable[[Target], Prior]
"""An opened file or table. It raises `InputError` if it says nothing about the target."""


def open_sources(given: Iterable[PathLike | pd.DataFrame]) -> list[tuple[str, Source]]:
    """Each with its name for warnings. A single path or table will do in place of a list."""
    listed = [given] if isinstance(given, str | os.PathLike | pd.DataFrame) else given
    return [
        (f"number {n}", partial(_from_table, x)) if isinstance(x, pd.DataFrame) else (os.fspath(x), _open(x))
        for n, x in enumerate(listed, 1)
    ]


def _open(path: PathLike) -> Source:
    if is_model_file(path):
        return partial(_from_model, read_model(path))
    try:
        return partial(_from_table, read_cache(path))
    except CacheError:
        with contextlib.suppress(InputError):  # what is no log either is reported as a broken cache
            if problems := pkgutil.resolve_name(LOG_READER)(path):
                return partial(_from_problems, problems)
        raise


def fit_sources(sources: Sequence[tuple[str, Source]], target: Target) -> Iterator[Prior]:
    """A prior from the times that the problem brings along, and one from each source that fits the target."""
    if target.problem is not None:
        with contextlib.suppress(InputError):
            yield _from_problems([target.problem], target)
    for name, source in sources:
        try:
            yield source(target)
        except InputError as error:
            warnings.warn(f"The prior {name} is not used. {error}", KteWarning, 2)


def _from_problems(problems: Sequence[Problem], target: Target) -> Prior:
    """From the times of the target's own workload or, failing that, of every workload relative to its best."""
    own = [each for each in problems if target.problem is not None and each.identity == target.problem.identity]
    rows: list[Params] = []
    times: list[float] = []
    for problem in own or problems:
        best_ms = min(problem.priors.values(), default=1)
        rows += map(problem.space.params, problem.priors)
        times += [ms / best_ms for ms in problem.priors.values()]
    return from_rows(rows, _costs({"time": times}, target.objectives), target.encoder)


def _from_table(table: pd.DataFrame, target: Target) -> Prior:
    """A cache may have older parameters than the space, so each row is migrated first."""
    kernels, costs = target.space.kernels, _costs(table, target.objectives)
    if compat.ERROR_KEY in table:
        costs[table[compat.ERROR_KEY].notna().to_numpy()] = np.nan
    if "dropped" in table and "time" in table:
        times, is_dropped = _costs(table, [Objective("time")])[:, 0], table["dropped"].isin([True]).to_numpy()
        costs = with_dropped_estimated(costs, times, is_dropped, target.objectives)
    names = dict.fromkeys([*table.attrs.get("tune_params_keys", ()), *kernels.tune_params])
    rows: list[dict[str, Any]] = [{} for _ in costs]
    for name in filter(table.__contains__, names):
        for row, value, is_given in zip(rows, table[name].tolist(), table[name].notna().tolist(), strict=True):
            if is_given:
                row[name] = tuple(value) if isinstance(value, list) else value
    return from_rows(list(map(kernels.migrate, rows)), costs, target.encoder)


def _from_model(model: Model, target: Target) -> Prior:
    if model.use != "space":
        raise InputError(f"A model across {model.use} does not rank configurations. Train one with --use space.")

    def costs(kernels: Sequence[Config], _: np.ndarray) -> np.ndarray:
        configs = map(target.space.place, kernels)
        inputs = pd.DataFrame([target.space.params(config) | target.space.features(config) for config in configs])
        predicted = model.estimate(inputs)
        return _costs({key: predicted[f"predicted_{key}"] for key in model.keys}, target.objectives)

    return from_predictions(costs, target.encoder)


def _costs(results: Mapping[str, Any] | pd.DataFrame, objectives: Sequence[Objective]) -> np.ndarray:
    """Another sensor's energy stands in for a missing one, and time for any other missing objective."""
    columns = []
    for objective in objectives:
        key = objective.key if objective.key in results else None
        if key is None and kind_of(objective.key) == "energy":
            key = key_of_kind("energy", list(results))
        if key is None and "time" not in results:
            raise InputError(f"It has neither {objective.key} nor time.")
        values = np.asarray(pd.to_numeric(results[key or "time"], errors="coerce"), dtype=float)
        columns.append(-values if key and objective.maximise else values)
    return np.column_stack(columns)
