"""Fit the constants of each template's time estimate, and judge an estimate on other caches.

python benchmarks/fit_estimates.py measure -o DIR     # on a GPU, about three minutes
python benchmarks/fit_estimates.py fit [DIR]          # writes the package's constants.json; default: caches/estimates
python benchmarks/fit_estimates.py judge CACHE...     # error and ranking of the constants that the package has

No figure is reported for any of the shapes below. Keep it so when you add a shape or a benchmark.
"""

import argparse
import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.stats import spearmanr

from kernel_tuner_ext.caches import read_document
from kernel_tuner_ext.compiler import TEMPLATES, resource_usage
from kernel_tuner_ext.compiler.templates.estimate import (
    CONSTANTS_FILE,
    Constants,
    ResourceUsage,
    constants_of,
    estimate,
)
from kernel_tuner_ext.core import DeviceInfo
from kernel_tuner_ext.models.gpus import GpuTable
from kernel_tuner_ext.sketches import Sketch
from kernel_tuner_ext.workflows.tune_sketches import TuneOptions, tune_sketches

CONTRACTIONS = (
    "conv2d:1,40,40,96,48,3,3,1,1",
    "conv2d:1,10,10,384,320,3,3,1,1",
    "conv2d:1,20,20,192,160,3,3,1,1",
    "conv2d:1,160,160,80,40,3,3,1,1",
    "conv2d:1,24,24,640,384,3,3,1,1",
    "conv2d:4,24,24,160,96,1,1,1,0",
    "conv2d:2,60,60,80,40,5,5,2,2",
    "matmul:640,1280,320",
    "matmul:48,1536,1280",
    "matmul:1536,384,1792",
    "depthwise:2,144,40,40,3,3,1,1",
)
ON_TENSOR_CORES = (
    "matmul:640,1280,320,float16",
    "matmul_nt:48,1536,1280,bfloat16",
    "matmul_nt:4,6144,2560,float16",
    "matmul:3072,2560,3584,float16",
    "matmul_tn:1536,384,1792,tf32",
    "matmul:777,555,333,float16",
    "conv2d:1,20,20,192,160,3,3,1,1,float16",
    "conv2d:2,160,160,40,3,5,5,2,2,float16",
    "conv2d_nhwc:1,10,10,384,320,3,3,1,1,float16",
    "conv2d_nhwc:12,40,40,96,48,3,3,1,1,bfloat16",
)
MEMORY_BOUND = (
    "relu:96,640",
    "relu:3000,1000",
    "relu:6000,5000",
    "pool:max,8,48,80,80,3,3,2,1",
    "pool:avg,4,320,10,10,10,10,1,VALID",
    "reduction:[600,3000],1",
    "reduction:[2000,1200],0",
    "reduction:[48,320,2560],2",
)
MEASURED = Path(__file__).resolve().parent.parent / "caches/estimates"

LEVEL_WEIGHT = 0.3
"""Of an error that all of a shape's rows share. It does not change their ranking, which is what a search needs."""

GUESS_WEIGHT = 0.02
"""Of a constant's distance from its default, in logarithms. It holds in place those that the rows say nothing about."""


class Rows(NamedTuple):
    """One template's measured rows in one cache. Each field of `usage` is an array."""

    title: str
    device: DeviceInfo
    usage: ResourceUsage
    ms: np.ndarray


def measure(folder: Path, backend: str | None, only_tensor_cores: bool) -> None:
    """Random rows cover each space. Those of a search are the good ones, which an estimate has to tell apart."""
    for texts, strategy, budget in (
        (MEMORY_BOUND, "random", 50),
        (CONTRACTIONS, "random", 90),
        (CONTRACTIONS, "surrogate", 170),
        (ON_TENSOR_CORES, "random", 70),
        (ON_TENSOR_CORES, "surrogate", 140),
    )[-2 * only_tensor_cores :]:
        options = TuneOptions(
            budget, None, strategy, ["time"], backend=backend, timeout_s=5, drop=False, baseline=False
        )
        for path in tune_sketches(list(map(Sketch.from_workload, texts)), f"{folder}/", options):
            print(path, flush=True)


def read_rows(paths: Iterable[Path], template: str) -> list[Rows]:
    found = []
    for document in map(read_document, paths):
        sketch, header = Sketch.from_header(document.header), document.header
        device = DeviceInfo.from_header(header, GpuTable().get(header["device_name"]))
        ran = [(sketch.schedule(row), row["time"]) for row in document.rows.values() if row.get("time")]
        if own := [(resource_usage(schedule), ms) for schedule, ms in ran if schedule.template == template]:
            usages, times = zip(*own, strict=True)
            found.append(Rows(sketch.task.title, device, ResourceUsage(*np.array(usages, float).T), np.array(times)))
    return found


def fit(shapes: list[Rows]) -> Constants:
    """Robust least squares on the logarithm of the time. Each shape counts the same, and its fast rows count most."""
    guesses = np.log(Constants())

    def residuals(logs: np.ndarray) -> np.ndarray:
        parts = [GUESS_WEIGHT * (logs - guesses)]
        for rows in shapes:
            weights = (rows.ms.min() / rows.ms) ** 2
            weights /= weights.sum()
            errors = np.log(estimate(rows.usage, rows.device, Constants(*np.exp(logs))).ms / rows.ms)
            level = weights @ errors
            parts += [np.sqrt(weights) * (errors - level), [LEVEL_WEIGHT * level]]
        return np.concatenate(parts)

    most = [0 if name == "bandwidth_share" else np.inf for name in Constants._fields]  # no more than the peak
    logs = least_squares(residuals, guesses, bounds=(-np.inf, most), loss="soft_l1", f_scale=0.05).x
    return Constants(*(float(f"{value:.3g}") for value in np.exp(logs)))


def judge(paths: list[Path]) -> None:
    print("Template | Workload | Rows | Mean error | Rank correlation | Best of the estimate's first 16 ÷ best")
    for template in TEMPLATES:
        for rows in (rows for rows in read_rows(paths, template) if len(rows.ms) > 16):
            ms = estimate(rows.usage, rows.device, constants_of(template)).ms
            error, pick = np.mean(np.abs(ms / rows.ms - 1)), rows.ms[ms.argsort()[:16]].min() / rows.ms.min()
            rank = spearmanr(ms, rows.ms).statistic
            print(f"{template} | {rows.title} | {len(ms)} | {error:.0%} | {rank:.2f} | {pick:.3f}")


def fit_all(folder: Path) -> dict[str, dict[str, float]]:
    slugs = (Sketch.from_workload(text).task.slug for text in (*CONTRACTIONS, *ON_TENSOR_CORES, *MEMORY_BOUND))
    paths = [path for slug in slugs for path in folder.glob(f"{slug}.json*")]
    return {template: fit(shapes)._asdict() for template in TEMPLATES if (shapes := read_rows(paths, template))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    actions = parser.add_subparsers(dest="action", required=True)
    measuring = actions.add_parser("measure")
    measuring.add_argument("-o", "--output", type=Path, required=True)
    measuring.add_argument("--backend", choices=("cupy", "opencl"))
    measuring.add_argument("--tensor-cores", action="store_true", help="only the shapes for mma and wgmma")
    actions.add_parser("fit").add_argument("folder", type=Path, nargs="?", default=MEASURED)
    actions.add_parser("judge").add_argument("caches", type=Path, nargs="+")
    given = parser.parse_args()
    if given.action == "measure":
        measure(given.output, given.backend, given.tensor_cores)
    elif given.action == "judge":
        judge(given.caches)
    elif fitted := fit_all(given.folder):
        CONSTANTS_FILE.write_text(json.dumps(fitted, indent=2) + "\n")
    else:
        parser.error(f"{given.folder} has no cache of the shapes that this script names.")


if __name__ == "__main__":
    main()
