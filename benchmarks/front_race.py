"""Wall time until a good time/energy front: ours beside stock Kernel Tuner's NSGA-II with its NVML observer.

Both tune the same listed region of a sketch, each in a new process with empty compile caches, and the clock starts
with the process. Stock Kernel Tuner runs one seed. For the others, NSGA-II gets our measurements, and its Nth row is
charged the time of the Nth row of that run.

The configurations that were ever on a run's own front are then measured again in long windows. A front's hypervolume is
that of those long readings, up to twice the best time and energy. The goal is the median of the highest hypervolumes of
stock's seeds. Our time is that until the goal, and that of confirming the front that we had then. Both are medians.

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
"""What our timing puts this far behind a run's best adds no volume, so it is not measured again."""

History = list[tuple[float, int, list[tuple[Any, ...]]]]
"""Each front that a run held, by its own readings, after the seconds and the rows at which it did."""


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
    """One run, in this process. The `tuner` is "ours", "stock" or "replay"."""
    limit = {"max_fevals": given.most}
    if tuner == "stock":
        from kernel_tuner import tune_kernel
        from kernel_tuner.observers.nvml import NVMLObserver

        observer = our_observer(given) if given.stand_in else NVMLObserver(["nvml_energy"])
        options = {"strategy": "nsga2", "observers": [observer], "seed": given.seed}
        limit["time_limit"] = given.stock_seconds
    else:
        from kernel_tuner_ext import tune_kernel
        from kernel_tuner_ext.search import Surrogate

        options = {"strategy": Surrogate(seed=given.seed), "observers": [our_observer(given)], "confirm": False}
        if tuner == "replay":
            compile_generations_at_once()
            options |= {"strategy": "nsga2", "seed": given.seed, "drop_factor": None}
        else:
            limit["time_limit"] = given.our_seconds
    cache = str(cache_of(tuner, given.seed, given))
    tune_kernel(**region(given), **options, objectives=OBJECTIVES, strategy_options=limit, cache=cache)


def compile_generations_at_once() -> None:
    """NSGA-II asks for one configuration at a time, which would make a replay as slow as its compiler."""
    from kernel_tuner.strategies.pymoo_minimize import TuningProblem

    one_by_one = TuningProblem._evaluate_elementwise

    def evaluate(problem: Any, configs: Any, *others: Any, **named: Any) -> Any:
        problem.cost_func.runner.prefetch(map(tuple, configs))
        return one_by_one(problem, configs, *others, **named)

    TuningProblem._evaluate_elementwise = evaluate


def run(tuner: str, seed: int, given: argparse.Namespace, *options: str) -> float:
    """Run a tuner in a new process, with empty caches. Returns when that began."""
    cache_of(tuner, seed, given).unlink(missing_ok=True)
    command = [sys.executable, *sys.argv, "--in-process", tuner, "--seed", str(seed), *options]
    with tempfile.TemporaryDirectory() as cold:
        began, environment = time.time(), {**os.environ, "CUPY_CACHE_DIR": cold, "CUDA_CACHE_PATH": cold}
        subprocess.run(command, env=environment, check=True)
    return began


def rows_of(tuner: str, seed: int, given: argparse.Namespace) -> tuple[dict[str, Any], list[tuple[str, Any]]]:
    """A run's header, and its rows with their keys in the order of their measuring."""
    header = json.loads(cache_of(tuner, seed, given).read_text())
    return header, sorted(header.pop("cache").items(), key=lambda pair: pair[1]["timestamp"])


def timed_run(tuner: str, seed: int, given: argparse.Namespace) -> list[float]:
    """The seconds until each row."""
    if given.warm_up and seed == given.seed:
        run(tuner, seed, given, "--most", "2")
    began, (_, rows) = run(tuner, seed, given), rows_of(tuner, seed, given)
    print(f"{tuner}: {len(rows)} configurations in {time.time() - began:.0f} s", flush=True)
    return [datetime.fromisoformat(row["timestamp"]).timestamp() - began for _, row in rows]


def fronts_over_time(tuner: str, seed: int, seconds: list[float], given: argparse.Namespace) -> History:
    import numpy as np

    from kernel_tuner_ext.core.dominance import front_indices

    header, rows = rows_of(tuner, seed, given)
    counted = enumerate((row for _, row in rows[: len(seconds)]), 1)
    usable = [(count, row) for count, row in counted if "__error__" not in row and row.get("nvml_energy")]
    costs, history = np.array([[row[key] for key in OBJECTIVES] for _, row in usable]), []
    for last, (count, _) in enumerate(usable):
        if last in (front := front_indices(costs[: last + 1])):
            kept = [n for n in front if tuner == "stock" or costs[n, 0] < HOPELESS * costs[:, 0].min()]
            configs = [tuple(usable[n][1][name] for name in header["tune_params_keys"]) for n in kept]
            history.append((seconds[count - 1], count, configs))
    return history


def confirming_s(seed: int, count: int, given: argparse.Namespace) -> float:
    """The time that confirmation takes after so many rows of our run."""
    from kernel_tuner_ext import tune_kernel
    from kernel_tuner_ext.search.baselines import Listed

    (header, rows), path = rows_of("ours", seed, given), cache_of("confirmed", seed, given)
    path.write_text(json.dumps(header | {"cache": dict(rows[:count])}))
    options = {"observers": [our_observer(given)], "objectives": OBJECTIVES, "strategy": Listed([]), "cache": str(path)}
    return tune_kernel(**region(given), **options)[1]["total_confirmation_time"] / 1000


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
    stored, (first, *others) = given.output / "race_stock_seconds.json", range(given.seed, given.seed + given.seeds)
    if given.only != "ours":
        stored.write_text(json.dumps(seconds := timed_run("stock", first, given)))
        for seed in others:
            run("replay", seed, given, "--most", str(len(seconds)))
    elif not stored.exists():
        sys.exit(f"There is no {stored}. Run stock Kernel Tuner's side first, on the same GPU.")
    if given.only != "stock":
        tuners, seconds = {first: "stock"} | dict.fromkeys(others, "replay"), json.loads(stored.read_text())
        stock = {seed: fronts_over_time(tuner, seed, seconds, given) for seed, tuner in tuners.items()}
        ours = {seed: fronts_over_time("ours", seed, timed_run("ours", seed, given), given) for seed in tuners}
        judge({"stock": stock, "ours": ours}, given)


def judge(histories: dict[str, dict[int, History]], given: argparse.Namespace) -> None:
    import numpy as np

    from kernel_tuner_ext.core.dominance import hypervolume

    runs = {(side, seed): history for side, own in histories.items() for seed, history in own.items()}
    held = dict.fromkeys(config for history in runs.values() for *_, front in history for config in front)
    true = measure_again(list(held), given)
    best, results = np.min(list(true.values()), axis=0), []
    for (side, seed), history in runs.items():
        curve = [(at, n, hypervolume([true[x] / best for x in front], [2, 2])) for at, n, front in history if front]
        results.append({"side": side, "seed": seed, "curve": curve})
    goal = statistics.median_low(max(x for *_, x in each["curve"]) for each in results if each["side"] == "stock")
    totals: dict[str, list[float]] = {"stock": [], "ours": []}
    for each in results:
        at, count = next(((at, n) for at, n, volume in each["curve"] if volume >= goal), (None, None))
        confirming = confirming_s(each["seed"], count, given) if count and each["side"] == "ours" else 0.0
        each |= {"seconds": at, "rows": count, "confirming_s": confirming}
        totals[each["side"]].append(math.inf if at is None else at + confirming)
        when = "never" if at is None else f"after {at:.1f} s, {count} rows and {confirming:.1f} s of confirmation"
        print(f"{each['side']}, seed {each['seed']}: {goal:.3f} {when}; {each['curve'][-1][-1]:.3f} at its end")
    result = {"goal": goal, "runs": results, "emulated": given.stand_in, "long_readings": list(true.items())}
    (given.output / "race.json").write_text(json.dumps(result))
    if math.isfinite(ours := statistics.median(totals["ours"])):
        print(f"{statistics.median_low(totals['stock']) / ours:.1f} times sooner{' (emulated)' * given.stand_in}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log")
    parser.add_argument("--size", type=int, default=20_000, help="the most configurations in the region")
    parser.add_argument("--stock-seconds", type=float, default=270)
    parser.add_argument("--our-seconds", type=float, default=18)
    parser.add_argument("--most", type=int, default=10**6, help="evaluations for each tuner")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=5, help="how many runs each side gets")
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
