"""Replay brute-forced caches, and compare this package's strategies with Kernel Tuner's.

Every strategy gets Kernel Tuner's `Searchspace` of all the cache's configurations, the failed ones included, and
pays for each distinct one. One of Kernel Tuner's that ends early is started again. `optuna:tpe`, `optuna:gp` and
`optuna:nsga2` are Optuna's samplers, where it is installed. `CACHE:KEY` names an objective other than time,
and `CACHE:KEY,KEY` a front, which is scored by its hypervolume.
"""

import argparse
import json
import random
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from kernel_tuner.interface import strategy_map
from kernel_tuner.runners.runner import Runner
from kernel_tuner.searchspace import Searchspace

from kernel_tuner_ext import compat
from kernel_tuner_ext.caches import read_cache
from kernel_tuner_ext.core.dominance import hypervolume
from kernel_tuner_ext.core.objectives import costs_of, resolve_objectives
from kernel_tuner_ext.search import STRATEGIES, Surrogate, make_strategy

WITH_PRIORS = "surrogate+priors"
PEERS = ["random_sample", "genetic_algorithm", "dual_annealing", "simulated_annealing", "adaptive_tabu_greywolf"]
RESTARTS = 100


class Replay(Runner):
    """A cache as a space and as the runner that answers for it."""

    def __init__(self, source: str, reference: list[float] | None) -> None:
        super().__init__()
        self.dev, self.max_threads = self, 1024  # `bayes_opt` asks for this limit, which the caches' rows meet
        path, _, keys = source.partition(":")
        self.name, self.table = Path(path).name.split(".")[0], read_cache(path)
        self.objectives = resolve_objectives(keys.split(",") if keys else ["time"], list(self.table.columns))
        names, keys = self.table.attrs["tune_params_keys"], [objective.key for objective in self.objectives]
        self.rows = {}
        for row in self.table[[*names, *keys]].to_dict("records"):
            has_failed = np.isnan([row[key] for key in keys]).any()
            failure = dict.fromkeys([compat.ERROR_KEY, *keys], getattr(compat.stock("util"), compat.RUNTIME_FAILED)())
            self.rows[tuple(row[name] for name in names)] = row | failure if has_failed else row
        self.params = {name: sorted(set(self.table[name].tolist())) for name in names}
        listed = {"tune_params": self.params, "cache": {config: self._params_of(config) for config in self.rows}}
        self.searchspace = Searchspace(None, None, None, from_cache=listed)
        self.reference = reference and costs_of(dict(zip(keys, reference, strict=True)), self.objectives)
        self.all_costs = self._costs(self.rows)
        self.paid: dict[tuple[Any, ...], None] = {}

    def _params_of(self, config: tuple[Any, ...]) -> dict[str, Any]:
        return dict(zip(self.params, config, strict=True))

    def _costs(self, configs: Any) -> np.ndarray:
        return np.array([costs_of(self.rows[config], self.objectives) for config in configs])

    def get_device_info(self) -> None:
        """There is no device."""

    def get_environment(self, tuning_options: Any) -> dict[str, Any]:
        return {}

    def run(self, parameter_space: Any, tuning_options: Any) -> list[dict[str, Any] | None]:
        rows = []
        for config in map(tuple, parameter_space):
            is_answered = not tuning_options.budget.is_done()
            if is_answered and config in self.rows and config not in self.paid:
                self.paid[config] = None
                tuning_options.budget.add_evaluations(1)
            invalid = self._params_of(config) | {compat.ERROR_KEY: getattr(compat.stock("util"), compat.INVALID)()}
            rows.append(dict(self.rows.get(config, invalid)) if is_answered else None)
        return rows

    def curve(self, name: str, strategy: Any, budget: int) -> list[float]:
        """The share of the optimum, or of the true front's hypervolume, after each evaluation."""
        self.paid = {}
        options = compat.stock("interface").Options(
            tune_params=self.params,
            objective=[objective.key for objective in self.objectives],
            objective_higher_is_better=[objective.maximise for objective in self.objectives],
            strategy_options=compat.stock("interface").Options(max_fevals=budget),
            max_fevals=budget,
            budget=compat.stock("util").TuningBudget(None, budget),
            restrictions=None,
            verbose=False,
            cache={},
            simulation_mode=False,  # or NSGA-II reads the true front from the cache
            strategy=name,
        )
        for _ in range(RESTARTS if name in strategy_map else 1):
            options["seed"] = random.getrandbits(31)
            if not options.budget.is_done():
                strategy.tune(self.searchspace, self, options)
        costs = self._costs(self.paid)
        if self.reference:
            whole = hypervolume(self.all_costs, self.reference)
            return [hypervolume(costs[:count], self.reference) / whole for count in range(1, budget + 1)]
        best, optimum = np.fmin.accumulate(costs[:, 0]), np.nanmin(self.all_costs)
        shares = np.nan_to_num(optimum / best if optimum > 0 else best / optimum)
        return np.pad(shares, (0, budget - len(shares)), mode="edge").tolist()


def curves_of(name: str, replay: Replay, others: list[Replay], seeds: range, budget: int) -> list[list[float]]:
    """With priors, those are the other caches that have the same parameters. Without any, there are no curves."""
    priors = [other.table for other in others if other is not replay and other.params.keys() == replay.params.keys()]
    curves = []
    for seed in seeds if priors or name != WITH_PRIORS else ():
        random.seed(seed)
        np.random.seed(seed)
        if name == WITH_PRIORS:
            curves.append(replay.curve(name, Surrogate(seed, priors=priors), budget))
        elif name.startswith("optuna:"):
            from optuna_peer import OptunaStrategy

            curves.append(replay.curve(name, OptunaStrategy(name.removeprefix("optuna:"), seed), budget))
        elif name in STRATEGIES:
            curves.append(replay.curve(name, make_strategy(name, seed=seed), budget))
        else:
            curves.append(replay.curve(name, strategy_map[name], budget))
    return curves


def summary(spaces: dict[str, list[list[float]]]) -> tuple[np.ndarray, np.ndarray]:
    """The mean over seeds and spaces, and the half width of its 95% confidence band."""
    curves = np.array(list(spaces.values()))
    return curves.mean(axis=(0, 1)), 1.96 * np.sqrt(curves.var(axis=1).sum(axis=0) / curves.shape[1]) / len(curves)


def draw(results: dict[str, Any], label: str, path: Path) -> None:
    from matplotlib.figure import Figure

    axes = Figure(figsize=(6.5, 4), layout="constrained").subplots()
    for name, spaces in results.items():
        mean, margin = summary(spaces)
        counts, style = np.arange(1, len(mean) + 1), "--" if name in strategy_map else "-"
        (line,) = axes.plot(counts, mean, style, label=f"{name} (Kernel Tuner)" if name in strategy_map else name)
        axes.fill_between(counts, mean - margin, mean + margin, color=line.get_color(), alpha=0.15, linewidth=0)
    lowest = min(summary(spaces)[0][len(counts) // 20] for spaces in results.values())
    axes.set(xlabel="Distinct evaluations", ylabel=label, xlim=(0, len(counts)), ylim=(lowest - 0.01, 1.005))
    axes.grid(alpha=0.3)
    axes.legend(loc="best", title="Mean and 95% confidence band")
    axes.figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("caches", nargs="+", metavar="CACHE[:KEY]")
    parser.add_argument("--strategies", nargs="+", default=["surrogate", "droplet", *PEERS], help=f"or {WITH_PRIORS}")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--budget", type=int, default=200)
    parser.add_argument("--reference", type=float, nargs="+", help="the hypervolume's reference point")
    parser.add_argument("--results", type=Path, help="a JSON file of curves. Strategies that it holds are not run")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    if any("," in source.partition(":")[2] for source in arguments.caches) != bool(arguments.reference):
        parser.error("a front needs --reference, and a single objective takes none")
    warnings.filterwarnings("ignore", module="scipy|kernel_tuner[.]")
    replays = [Replay(source, arguments.reference) for source in arguments.caches]
    results = json.loads(arguments.results.read_text()) if arguments.results and arguments.results.exists() else {}
    marks = [count for count in (25, 50, 100) if count < arguments.budget] + [arguments.budget]
    at = np.array(marks) - 1
    print(f"{'evaluations':32}", *(f"{count:6}" for count in marks))
    for name in arguments.strategies:
        start, seeds = time.process_time(), range(arguments.seeds)
        if name not in results:
            found = {replay.name: curves_of(name, replay, replays, seeds, arguments.budget) for replay in replays}
            results[name] = {space: curves for space, curves in found.items() if curves}
        if arguments.results:
            arguments.results.write_text(json.dumps(results))
        mean, margin = summary(results[name])
        cost = f"±{margin[at].max():.3f}, {time.process_time() - start:.0f} s of CPU"
        print(f"{name:32}", *(f"{share:6.3f}" for share in mean[at]), cost)
        for space, curves in results[name].items():
            print(f"  {space[:30]:30}", *(f"{share:6.3f}" for share in np.mean(curves, axis=0)[at]), flush=True)
    if arguments.plot:
        label = "Share of the true hypervolume" if arguments.reference else "Best found, as a share of the optimum"
        draw({name: results[name] for name in arguments.strategies}, label, arguments.plot)


if __name__ == "__main__":
    main()
