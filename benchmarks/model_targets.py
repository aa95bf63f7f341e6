"""The predictive models' held-out errors beside their targets, as Markdown tables.

python benchmarks/model_targets.py CACHE_OR_FOLDER... [--gpus MEASUREMENTS_DIR]
"""

import argparse
import time

import pandas as pd

from kernel_tuner_ext.caches.columns import kind_of
from kernel_tuner_ext.errors import KteError
from kernel_tuner_ext.models.training_data import Caches, TrainingData
from kernel_tuner_ext.models.uses import JOBS

MOST_MAPE = {"new_gpu": 28, "new_size": 20, "new_kernel": 30}  # in percent
LEAST_RANK_CORRELATION = 0.9
COVERAGE = (85, 95)  # in percent, of a 90% interval


def judged(text: str, is_met: bool) -> str:
    return text if is_met else f"{text} (missed)"


def print_scores(title: str, scores: pd.DataFrame, most_mape: dict[str, float], ranked: str = "") -> None:
    """A line for each case: the MAPE of every model, then the hybrid's other figures."""
    others = [name for name in scores["model"].unique() if name != "hybrid"]
    columns = ["Held out", "Key", "n", *others, "hybrid", "Target", "Rank correlation", "In 90% interval"]
    print(f"\n{title}\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for (experiment, key), rows in scores.groupby(["experiment", "key"], sort=False):
        by_model, most = rows.set_index("model"), most_mape.get(experiment)
        n, mape, rank, coverage = by_model.loc["hybrid", ["n", "mape", "rank_correlation", "coverage"]]
        cells = [experiment, key, f"{n:.0f}", *(f"{by_model['mape'][name]:.2f}" for name in others)]
        cells += [judged(f"{mape:.2f}", most is None or mape <= most), str(most or "")]
        cells.append(judged(f"{rank:.3f}", experiment != ranked or rank >= LEAST_RANK_CORRELATION))
        cells.append(
            "none" if pd.isna(coverage) else judged(f"{coverage:.1f}%", COVERAGE[0] <= coverage <= COVERAGE[1])
        )
        print(f"| {' | '.join(cells)} |", flush=True)


def within_space(sources: list[str]) -> None:
    caches = Caches(TrainingData(sources))
    keys = [key for key in caches.keys if kind_of(key) != "power"]
    print(f"\n{len(caches.rows)} rows of {len(caches.about['headers'])} workloads on {caches.about['device']}")
    scores = JOBS["space"].evaluate(TrainingData(sources, objectives=keys)).scores
    print_scores("Without running the kernel, MAPE (%)", scores, {"new_config": 15}, ranked="new_config")
    if len(keys) == 1:
        print("\nThe caches have no energy.")
        return
    scores = JOBS["space"].evaluate(TrainingData(sources, objectives=keys[1:], features=["time"])).scores
    print_scores("From time, MAPE (%)", scores, {})
    if caches.rows.filter(regex="^ncu_").select_dtypes("number").empty:
        print("\nThe caches have no counters.")
        return
    scores = JOBS["space"].evaluate(TrainingData(sources, objectives=keys[1:], features=["time", "ncu_*"])).scores
    print_scores("From time and counters, MAPE (%)", scores, {"new_config": 5})


def across_gpus(folder: str) -> None:
    started = time.process_time()
    evaluation = JOBS["gpus"].evaluate(TrainingData([folder]))
    title = f"Across GPUs, sound pairs, MAPE (%); {time.process_time() - started:.0f} s of CPU time"
    print_scores(title, evaluation.scores.query("rows == 'sound'"), MOST_MAPE)
    print_scores("All pairs", evaluation.scores.query("rows == 'all'"), {})
    each = evaluation.scores_by_gpu.query("rows == 'sound'").rename(columns={"gpu": "experiment"})
    print_scores("Each GPU held out, sound pairs", each.assign(key="time"), {})


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("caches", nargs="*", help="caches of sketches on one GPU, or folders of them")
parser.add_argument("--gpus", metavar="DIR", help="a folder of measurements on several GPUs")
arguments = parser.parse_args()
if not (arguments.caches or arguments.gpus):
    parser.error("name caches or --gpus")
try:
    if arguments.caches:
        within_space(arguments.caches)
    if arguments.gpus:
        across_gpus(arguments.gpus)
except KteError as error:
    parser.exit(2, f"{error}\n")
