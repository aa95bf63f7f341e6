"""Fit the learnt prior to the caches of `fit_estimates.py measure`, and judge it on other caches.

python benchmarks/fit_prior.py fit                # writes the package's prior.json, from caches/estimates
python benchmarks/fit_prior.py judge CACHE|DIR... # how the estimate and the prior rank each cache's rows

Fit it again whenever the estimate's constants or its features have changed.
"""

import argparse
import itertools
import json
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from fit_estimates import MEASURED
from scipy.stats import spearmanr
from sklearn.ensemble import GradientBoostingRegressor

from kernel_tuner_ext.caches import read_document
from kernel_tuner_ext.compiler import Schedule, analyse
from kernel_tuner_ext.compiler.templates.estimate import Analysis
from kernel_tuner_ext.compiler.templates.prior import PRIOR_FILE, inputs_of, prior_ms
from kernel_tuner_ext.core import DeviceInfo
from kernel_tuner_ext.models.gpus import GpuTable
from kernel_tuner_ext.sketches import Sketch

DEPTH, RATE, FIRST = 4, 0.08, (5, 25)
BOOSTING = {"loss": "huber", "n_estimators": 150, "min_samples_leaf": 20, "subsample": 0.7, "max_features": 0.3}
LEAST_SHAPES = 3
"""An input has to be other than 0 in so many caches. Those that name one operator's axes would not carry over."""


def rows_of(path: Path) -> Iterator[tuple[Schedule, Analysis, DeviceInfo, float]]:
    document = read_document(path)
    sketch, header = Sketch.from_header(document.header), document.header
    device = DeviceInfo.from_header(header, GpuTable().get(header["device_name"]))
    for row in (row for row in document.rows.values() if row.get("time")):
        yield (schedule := sketch.schedule(row)), analyse(schedule, device), device, row["time"]


def fitted(paths: list[Path]) -> dict[str, Any]:
    """Each shape counts the same, and its fast rows count most. An error that all its rows share is left out."""
    tables, errors, weights = [], [], []
    for rows in map(list, map(rows_of, paths)):
        tables.append(pd.DataFrame([inputs_of(*row[:3]) for row in rows]))
        estimated, ms = np.array([(analysis.ms, ms) for _, analysis, _, ms in rows]).T
        weights.append((ms.min() / ms) / (ms.min() / ms).sum())
        errors.append(np.log(ms / estimated) - weights[-1] @ np.log(ms / estimated))
    counts = pd.concat([table.fillna(0).any() for table in tables], axis=1).sum(axis=1)
    inputs = pd.concat(tables).fillna(0)[sorted(counts.index[counts >= LEAST_SHAPES])]
    model = GradientBoostingRegressor(max_depth=DEPTH, learning_rate=RATE, init="zero", random_state=0, **BOOSTING)
    model.fit(inputs.to_numpy(), np.concatenate(errors), np.concatenate(weights))
    feature, threshold, leaf = zip(*(filled(each.tree_) for (each,) in model.estimators_), strict=True)
    return {"names": list(inputs), "feature": feature, "threshold": threshold, "leaf": leaf}


def filled(tree: Any) -> tuple[list[int], list[float], list[float]]:
    """As a complete tree, level by level. An early leaf becomes both of its own children."""
    level, feature, threshold = [0], [], []
    for _ in range(DEPTH):
        feature += [max(0, int(tree.feature[node])) for node in level]
        threshold += [float(f"{tree.threshold[node]:.5g}") for node in level]
        children = (tree.children_left, tree.children_right)
        level = [node if side[node] < 0 else side[node] for node in level for side in children]
    return feature, threshold, [round(RATE * float(tree.value[node, 0, 0]), 4) for node in level]


def judge(paths: list[Path]) -> None:
    scores: dict[str, list[list[float]]] = {"estimate": [], "prior": []}
    for rows in (rows for rows in map(list, map(rows_of, paths)) if len(rows) > 2 * FIRST[-1]):
        ms = np.array([row[3] for row in rows])
        for name, guesses in ("estimate", [row[1].ms for row in rows]), ("prior", [prior_ms(*row[:3]) for row in rows]):
            best = [ms[np.argsort(guesses)[:count]].min() / ms.min() for count in FIRST]
            scores[name].append([spearmanr(guesses, ms).statistic, *best, best[-1] <= 1.05])
    print(f"{len(scores['prior'])} caches | Rank correlation | Best of the first {FIRST} ÷ best | Within 5%")
    for name, own in scores.items():
        print(name, *(f"{statistics.fmean(column):.3f}" for column in zip(*own, strict=True)), sep=" | ")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=("fit", "judge"))
    parser.add_argument("caches", type=Path, nargs="*")
    given = parser.parse_args()
    if given.action == "fit":
        PRIOR_FILE.write_text(
            json.dumps(fitted(given.caches or sorted(MEASURED.iterdir())), separators=(",", ":")) + "\n"
        )
    else:
        files = (sorted(path.glob("*.json*")) if path.is_dir() else [path] for path in given.caches)
        judge([path for path in itertools.chain(*files) if path.name != "result.json"])
