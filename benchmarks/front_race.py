"""Wall time until a good time/energy front: ours beside stock Kernel Tuner's NSGA-II with its NVML observer.

Both tune the same listed region of a sketch, each in a new process with empty compile caches, and the clock starts
with the process. The configurations that were ever on a tuner's own front are then measured again in long windows.
A front's hypervolume is that of those long readings, up to twice the best time and energy. The goal is the highest
hypervolume that stock Kernel Tuner reaches, and our time is the median over several seeds.

python benchmarks/front_race.py sketches/conv2d.json --warm-up [--only stock|ours]
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path
from typing import Any

OBJECTIVES = {"time": False, "nvml_energy": False}
HOPELESS = 2.2
"""What our own timing puts this far behind our best adds no volume, so it is not measured again."""

History = list[tuple[float, list[tuple[Any, ...]]]]
"""Each front that a tuner held, by its own readings, with the seconds at which it did."""


def region(given: argparse.Namespace) -> dict[str, Any]:
    from kernel_tuner_ext.sketches import load_sketches

    sketch = next(iter(load_sketches(given.log)))
    return sketch.tune_kernel_arguments(given.lang, max_size=given.size) | {"quiet": True}


def our_observer(given: argparse.Namespace) -> Any:
    from kernel_tuner_ext.devices import Hardware, StandInNvml
    from kernel_tuner_ext.observers import EnergyObserver

    return EnergyObserver(hardware=Hardware(StandInNvml(given.output / "stand_in.jsonl")) if given.stand_in else None)


def cache_of(tuner: str, seed: int, given: argparse.Namespace) -> Path:
    return given.output / f"race_{tuner}_{seed}.json"


def search(tuner: str, given: argparse.Namespace) -> None:
    """One tuner's run, in this process."""
    if tuner == "ours":
        from kernel_tuner_ext import tune_kernel
        from kernel_tuner_ext.search import Surrogate

        options = {"strategy": Surrogate(seed=given.seed), "observers": [our_observer(given)], "confirm": False}
    else:
        from kernel_tuner import tune_kernel
        from kernel_tuner.observers.nvml import NVMLObserver

        observer = our_observer(given) if given.stand_in else NVMLObserver(["nvml_energy"])
        options = {"strategy": "nsga2", "observers": [observer], "seed": given.seed}
    limit = {"time_limit": given.our_seconds if tuner == "ours" else given.stock_seconds, "max_fevals": given.most}
    cache = str(cache_of(tuner, given.seed, given))
    tune_kernel(**region(given), **options, objectives=OBJECTIVES, strategy_options=limit, cache=cache)


def run(tuner: str, seed: int, given: argparse.Namespace, *options: str) -> float:
    """Run a tuner in a new process, with empty caches. Returns when that began."""
    cache_of(tuner, seed, given).unlink(missing_ok=True)
    command = [sys.executable, *sys.argv, "--in-process", tuner, "--seed", str(seed), *options]
    with tempfile.TemporaryDirectory() as cold:
        began, environment = time.time(), {**os.environ, "CUPY_CACHE_DIR": cold, "CUDA_CACHE_PATH": cold}
        subprocess.run(command, env=environment, check=True)
    return began


def fronts_over_time(tuner: str, seed: int, given: argparse.Namespace) -> History:
    import numpy as np

    from kernel_tuner_ext.core.dominance import front_indices

    if given.warm_up and seed == given.seed:
        run(tuner, seed, given, "--most", "2")
    began, path = run(tuner, seed, given), cache_of(tuner, seed, given)
    cache = json.loads(path.read_text())
    rows = [row for row in cache["cache"].values() if "__error__" not in row and row.get("nvml_energy")]
    rows.sort(key=lambda row: row["timestamp"])
    costs, history = np.array([[row[key] for key in OBJECTIVES] for row in rows]), []
    for count, row in enumerate(rows, 1):
        if count - 1 in (front := front_indices(costs[:count])):
            kept = [index for index in front if tuner == "stock" or costs[index, 0] < HOPELESS * costs[:, 0].min()]
            configs = [tuple(rows[index][name] for name in cache["tune_params_keys"]) for index in kept]
            history.append((datetime.fromisoformat(row["timestamp"]).timestamp() - began, configs))
    print(f"{tuner}: {len(cache['cache'])} configurations in {time.time() - began:.0f} s", flush=True)
    return history


def measure_again(configs: list[tuple[Any, ...]], given: argparse.Namespace) -> dict[tuple[Any, ...], list[float]]:
    """The time and energy of each configuration: the means of two long windows, in one order and then in reverse."""
    from kernel_tuner_ext import tune_kernel
    from kernel_tuner_ext.observers import SustainedObserver
    from kernel_tuner_ext.search.baselines import Listed
    from kernel_tuner_ext.tuning.drift import LONG_WINDOW_S

    class LongWindow(SustainedObserver):
        units, max_window_s = {"long_window": "s"}, LONG_WINDOW_S

        def poll(self, load: Any) -> bool:
            return load.now_s() >= LONG_WINDOW_S

        def finish(self, load: Any) -> dict[str, float]:
            return {"long_window": load.now_s()}

    arguments, totals = region(given), {config: [0.0, 0.0] for config in configs}
    options = {"observers": [our_observer(given), LongWindow()], "drop_factor": None, "confirm": False}
    for order in (configs, configs[::-1]):
        for row in tune_kernel(**arguments, **options, strategy=Listed(order))[0]:
            total = totals[tuple(row[name] for name in arguments["tune_params"])]
            total[:] = [so_far + row[key] / 2 for so_far, key in zip(total, OBJECTIVES, strict=True)]
    return totals


def race(given: argparse.Namespace) -> None:
    stored = given.output / "race_stock_fronts.json"
    if given.only != "ours":
        stored.write_text(json.dumps(fronts_over_time("stock", given.seed, given)))
    elif not stored.exists():
        sys.exit(f"There is no {stored}. Run stock Kernel Tuner's side first, on the same GPU.")
    if given.only != "stock":
        histories = {"stock": [(at, list(map(tuple, front))) for at, front in json.loads(stored.read_text())]}
        for seed in range(given.seed, given.seed + given.seeds):
            histories[f"ours, seed {seed}"] = fronts_over_time("ours", seed, given)
        judge(histories, given)


def judge(histories: dict[str, History], given: argparse.Namespace) -> None:
    import numpy as np

    from kernel_tuner_ext.core.dominance import hypervolume

    held = dict.fromkeys(config for history in histories.values() for _, front in history for config in front)
    true = measure_again(list(held), given)
    best = np.min(list(true.values()), axis=0)
    curves = {
        name: [(at, hypervolume([true[config] / best for config in front], [2, 2])) for at, front in history if front]
        for name, history in histories.items()
    }
    goal = max(volume for _, volume in curves["stock"])
    reached = {name: next((s for s, volume in curve if volume >= goal), None) for name, curve in curves.items()}
    result = {"goal": goal, "seconds": reached, "curves": curves, "emulated": given.stand_in}
    result |= {"fronts": histories, "long_readings": list(true.items())}
    (given.output / "race.json").write_text(json.dumps(result))
    for name, seconds in reached.items():
        when = "never" if seconds is None else f"after {seconds:.1f} s"
        print(f"{name}: hypervolume {goal:.3f} {when}, and {curves[name][-1][1]:.3f} at its end")
    stock, *ours = (math.inf if seconds is None else seconds for seconds in reached.values())
    if math.isfinite(median := statistics.median(ours)):
        print(f"{stock / median:.1f} times sooner{' (emulated)' if given.stand_in else ''}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log")
    parser.add_argument("--size", type=int, default=20_000, help="the most configurations in the region")
    parser.add_argument("--stock-seconds", type=float, default=270)
    parser.add_argument("--our-seconds", type=float, default=25)
    parser.add_argument("--most", type=int, default=10**6, help="evaluations for each tuner")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=5, help="how many runs our side gets")
    parser.add_argument("--only", choices=("stock", "ours"), help="one side; ours comes second, and judges both")
    parser.add_argument("--warm-up", action="store_true", help="read each tuner's libraries from disk beforehand")
    parser.add_argument("--lang", choices=("cuda", "opencl"), default="cuda")
    parser.add_argument("--stand-in", action="store_true", help="try the script with an emulated sensor for both")
    parser.add_argument("--output", type=Path, default=Path("out"))
    parser.add_argument("--in-process", metavar="TUNER", help=argparse.SUPPRESS)
    given = parser.parse_args()
    given.output.mkdir(exist_ok=True)
    if given.in_process:
        search(given.in_process, given)
    else:
        race(given)
