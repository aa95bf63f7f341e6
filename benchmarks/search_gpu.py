"""Run four strategies on a real device, on convolutions of an Ansor log, and time their winners side by side.

Compiling is most of the cost, so several searches run at once, share one pool of compilers, and take turns on the
device. None sees another's rows. Droplet starts from the log's best record, the others from all initial ones.
"""

import argparse
import contextlib
import functools
import json
import math
import statistics
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from kernel_tuner_ext import compat
from kernel_tuner_ext.backends import DeviceSpec
from kernel_tuner_ext.core import Data, Problem
from kernel_tuner_ext.core.rows import config_key
from kernel_tuner_ext.search import make_strategy
from kernel_tuner_ext.search.baselines import Listed
from kernel_tuner_ext.sketches import load_sketches
from kernel_tuner_ext.tuning import DevicePool, SearchConfig, tune
from kernel_tuner_ext.tuning.jobs import Job, Outcome

STRATEGIES = ("surrogate", "genetic", "droplet", "random")
SEARCHES_AT_ONCE = 6


class SharedDevice(DevicePool):
    """A worker that holds one problem's data. It uses the compilers of the `first` one, and takes turns with it."""

    def __init__(self, device: DeviceSpec, timeout_s: float, first: "SharedDevice | None") -> None:
        super().__init__(device, timeout_s=timeout_s, compilers=1 if first else None)
        self.compilers, self._turns = (
            (first.compilers, first._turns) if first else (self.compilers, ThreadPoolExecutor(1))
        )
        self._prepared = functools.cache(lambda make_data: self._turns.submit(self.workers[0].prepare, make_data))

    def prepare(self, make_data: Callable[[], Data]) -> list[Future[None]]:
        return [self._prepared(make_data)]

    def measure(self, job: Job, worker: int = 0) -> Future[Outcome]:
        return self._turns.submit(self.workers[worker].measure, job)


def time_of(row: Any) -> float:
    return math.inf if compat.ERROR_KEY in row else row["time"]


def compare(problem: Problem, devices: DevicePool, found: dict[str, list[Any]], rounds: int) -> dict[str, Any]:
    """Each search's winner with fresh times, in rounds of alternating order, so that neither luck nor drift decides."""
    winners = {name: problem.space.config_of(min(rows, key=time_of)) for name, rows in found.items()}
    winners["log"] = problem.space.initial_configs[0]
    outcome: dict[str, Any] = {
        name: {"config": config, "times_ms": [], "evaluations": len(found.get(name, [None]))}
        for name, config in winners.items()
    }
    configs = list(winners.values())
    for _ in range(rounds):
        configs.reverse()
        rows = tune(problem, devices, SearchConfig(Listed(configs), drop_factor=None)).rows
        for name, config in winners.items():
            outcome[name]["times_ms"].append(time_of(rows[config_key(config)]))
    return outcome


def describe(winner: dict[str, Any] | None) -> str:
    return f"{1000 * statistics.median(winner['times_ms']):.2f} ({winner['evaluations']})" if winner else "out of time"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", help="an Ansor log")
    parser.add_argument("-o", "--output", type=Path, required=True, help="a new folder for caches and result.json")
    parser.add_argument("--workloads", type=int, nargs="+", help="their numbers in the log (default: the first four)")
    parser.add_argument("--budget", type=int, default=200)
    parser.add_argument("--time-limit", type=float, default=86400, help="seconds after which every search stops")
    parser.add_argument("--timeout", type=float, default=10, help="seconds that one kernel may take to compile or run")
    parser.add_argument("--backend", choices=("cupy", "opencl"), default="cupy")
    parser.add_argument("--rounds", type=int, default=6, help="how often each winner is timed again")
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def main() -> None:
    arguments, start = parse_arguments(), time.monotonic()
    log, device = load_sketches(arguments.log), DeviceSpec(arguments.backend.upper())
    arguments.output.mkdir(parents=True, exist_ok=True)
    compat.import_without_torch()

    def search(problem: Problem, devices: DevicePool, slug: str, name: str) -> list[Any]:
        left = start + arguments.time_limit - time.monotonic()
        plan = SearchConfig(make_strategy(name, seed=arguments.seed), budget=arguments.budget, time_limit_s=left)
        cache = arguments.output / f"{slug}.{name}.json"
        return list(tune(problem, devices, plan, cache).rows.values()) if left > 0 else []

    with contextlib.ExitStack() as exits:
        threads, first, started = ThreadPoolExecutor(SEARCHES_AT_ONCE), None, []
        exits.callback(threads.shutdown, cancel_futures=True)
        for sketch in (log[number] for number in arguments.workloads or range(min(4, len(log)))):
            devices = exits.enter_context(SharedDevice(device, arguments.timeout, first))
            first = first or devices
            problem = sketch.problem("cuda" if arguments.backend == "cupy" else "opencl", devices.info.device)
            devices.prepare(problem.data)
            start_search = functools.partial(threads.submit, search, problem, devices, sketch.task.slug)
            searches = {name: start_search(name) for name in STRATEGIES[:-1]}
            started.append((sketch.task.title, problem, devices, searches, start_search))
        for *_, searches, start_search in started:  # random kernels compile slowest, so a time limit hits them first
            searches[STRATEGIES[-1]] = start_search(STRATEGIES[-1])
        result = {"device": devices.info.device.name, "budget": arguments.budget, "seed": arguments.seed}
        print(f"Median µs on {result['device']} (evaluations)", *STRATEGIES, "log's best", "s", sep=" | ", flush=True)
        for title, problem, devices, searches, _ in started:
            found = {name: rows for name, each in searches.items() if (rows := each.result())}
            outcome = result.setdefault("workloads", {})[title] = compare(problem, devices, found, arguments.rounds)
            (arguments.output / "result.json").write_text(json.dumps(result))
            cells = [describe(outcome.get(name)) for name in (*STRATEGIES, "log")]
            print(title, *cells, f"{time.monotonic() - start:.0f}", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
