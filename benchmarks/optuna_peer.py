"""Optuna's samplers as strategies in Kernel Tuner's protocol, for `search_replay.py`."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna

from kernel_tuner_ext import compat

SAMPLERS = {
    "tpe": lambda seed: optuna.samplers.TPESampler(seed=seed, multivariate=True),
    "gp": lambda seed: optuna.samplers.GPSampler(seed=seed, deterministic_objective=True),
    "nsga2": lambda seed: optuna.samplers.NSGAIISampler(seed=seed, population_size=20),
}


@dataclass(frozen=True)
class OptunaStrategy:
    """A sampler chooses places among each parameter's sorted values, and knows no restrictions.

    So that this costs it nothing, what it asks for is replaced by the nearest valid configuration that is new.
    """

    sampler: str
    seed: int

    def tune(self, searchspace: Any, runner: Any, options: Any) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        values, configs = searchspace.tune_params, list(searchspace.list)
        places = np.array(
            [[own.index(x) for own, x in zip(values.values(), config, strict=True)] for config in configs]
        )
        spans = {name: optuna.distributions.IntDistribution(0, len(own) - 1) for name, own in values.items()}
        signs = [-1 if is_higher else 1 for is_higher in options.objective_higher_is_better]
        study = optuna.create_study(directions=["minimize"] * len(signs), sampler=SAMPLERS[self.sampler](self.seed))
        steps, is_taken, worst = np.maximum(1, places.max(axis=0)), np.zeros(len(configs), bool), None
        while not (options.budget.is_done() or is_taken.all()):
            trial = study.ask(spans)
            distances = (np.abs(places - [trial.params[name] for name in values]) / steps).sum(axis=1)
            is_taken[chosen := np.where(is_taken, np.inf, distances).argmin()] = True
            (row,) = runner.run([configs[chosen]], options)
            if compat.ERROR_KEY not in row:
                costs = [sign * math.log(row[key]) for sign, key in zip(signs, options.objective, strict=True)]
                worst = np.maximum(costs, worst or costs).tolist()
            if worst is None:
                study.tell(trial, state=optuna.trial.TrialState.FAIL)
            else:
                study.tell(trial, worst if compat.ERROR_KEY in row else costs)
