"""The clock model on recorded sweeps: its errors, and the energy of the clocks that are chosen by it.

python benchmarks/clock_models.py errors SWEEP...     # the experiments of `kte model evaluate --use clocks`
python benchmarks/clock_models.py coverage SWEEP...   # the hybrid's intervals in those, over more draws
python benchmarks/clock_models.py choices SWEEP...    # `--freq auto` and the surrogate, on each configuration alone

A sweep is a cache, or a CSV file of github.com/blackjack2015/NV-DVFS-Benchmark.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import pandas as pd
from search_replay import Replay

from kernel_tuner_ext.caches.columns import key_of_kind
from kernel_tuner_ext.core.rows import CORE_CLOCK, MEMORY_CLOCK
from kernel_tuner_ext.models import clocks_to_probe, clocks_to_sweep
from kernel_tuner_ext.models.across_clocks import jobs
from kernel_tuner_ext.models.across_clocks.sweeps import clocks_of
from kernel_tuner_ext.models.evaluation import scores
from kernel_tuner_ext.models.learning.examples import row_labels
from kernel_tuner_ext.models.training_data import Caches, TrainingData
from kernel_tuner_ext.search import make_strategy

MOST_PROGRAMS, SEEDS, BUDGETS = 30, 3, (3, 5)
COVERAGE_DRAWS = 40
"""A coverage differs by ten points between draws of the known programs, so the evaluation's eight are too few."""


def sweeps_in(path: str) -> tuple[list[str], dict[str, pd.DataFrame]]:
    """The names of the other parameters, and each configuration's clocks, time, power and energy."""
    caches = Caches(TrainingData([path]))
    (core, memory), rows = clocks_of(caches.parameters), caches.rows
    table = pd.DataFrame({CORE_CLOCK: rows[core], MEMORY_CLOCK: rows.get(memory, 1), "time": rows["time"]})
    table["power"] = rows[key_of_kind("power", caches.keys)]
    table["energy"] = rows.get(key_of_kind("energy", caches.keys), table["time"] * table["power"] / 1000)
    others = [name for name in caches.parameters if name not in (core, memory)]
    return others, dict(list(table.dropna().groupby(row_labels(rows, others))))


def errors(path: str) -> None:
    evaluation, (others, sweeps) = jobs.evaluate(TrainingData([path])), sweeps_in(path)
    print(evaluation.scores.set_index(["experiment", "key", "model"])["mape"].unstack(sort=False).round(1).to_string())
    energy = evaluation.predictions.query(
        "experiment == 'three_cells' and model == 'hybrid' and key.str.endswith('energy')"
    )
    excess = []
    for (config, _), rows in energy.groupby([row_labels(energy, others), "group"]):
        measured = sweeps[config]["energy"]
        known = measured[~measured.round(12).isin(rows["actual"].round(12))].min()
        chosen = rows.loc[rows["predicted"].idxmin()]
        excess.append((known if known <= chosen["predicted"] else chosen["actual"]) / measured.min() - 1)
    print(f"From three cells, the chosen one uses {statistics.fmean(excess):.1%} more energy than the best.\n")


def coverage(path: str) -> None:
    evaluation = jobs.evaluate(TrainingData([path]), draws=COVERAGE_DRAWS, kinds=["hybrid"])
    draws = scores(evaluation.predictions.query("model == 'hybrid'"), ["experiment", "key", "group"])
    table = draws.groupby(["experiment", "key"], sort=False)["coverage"].agg(["mean", "std"])
    print(table.round(1).to_string(), end="\n\n")


def choices(path: str) -> None:
    excess: dict[str, list[float]] = {}
    sweeps = list(sweeps_in(path)[1].values())
    for rows in sweeps[:: -(-len(sweeps) // MOST_PROGRAMS)]:
        line = rows[rows[MEMORY_CLOCK] == rows[MEMORY_CLOCK].max()].set_index(CORE_CLOCK)
        probes = [(clock, *line.loc[clock, ["time", "power"]]) for clock in clocks_to_probe(line.index, 4)]
        if len(probes) == 4:
            (best,) = clocks_to_sweep(line.index, probes, 1)
            excess.setdefault("auto from 4 probes", []).append(line["energy"][best] / line["energy"].min() - 1)
        with tempfile.TemporaryDirectory() as folder:
            rows.drop(columns="power").assign(kernel=1).to_csv(cache := Path(folder, "sweep.csv"), index=False)
            replay = Replay(f"{cache}:time,energy", [2 * rows["time"].max(), 2 * rows["energy"].max()])
        for name in ("surrogate", "random"):
            for budget in BUDGETS:
                for seed in range(SEEDS):
                    replay.curve(name, make_strategy(name, seed=seed), budget)
                    least = min(replay.rows[config]["energy"] for config in replay.paid)
                    excess.setdefault(f"{name} after {budget}", []).append(least / rows["energy"].min() - 1)
    print("More energy than the best:", ", ".join(f"{name} {statistics.fmean(x):.1%}" for name, x in excess.items()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = {"errors": errors, "coverage": coverage, "choices": choices}
    parser.add_argument("part", choices=parts)
    parser.add_argument("sweeps", nargs="+")
    arguments = parser.parse_args()
    for sweep in arguments.sweeps:
        print(Path(sweep).name, flush=True)
        parts[arguments.part](sweep)
