"""Configurations per minute through stock Kernel Tuner and through this package, on an NVIDIA GPU.

Both get the same arguments: seeded random Ansor schedules of one convolution, each checked against its answer.
Every run is a new process with empty compile caches, timed from its start to its end. Early dropping is off.

python benchmarks/runner_throughput.py --count 150 --runs ours:time stock:time ours:energy stock:energy
"""

import argparse
import dataclasses
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path
from typing import Any

WORKLOAD = "conv2d:1,56,56,64,64,3,3"


def tuning_arguments(count: int) -> dict[str, Any]:
    from kernel_tuner_ext.compiler import generate
    from kernel_tuner_ext.compiler.reference import random_data
    from kernel_tuner_ext.sketches import Sketch

    sketch = dataclasses.replace(Sketch.from_workload(WORKLOAD), ansor_only=True)
    space, data = sketch.space().parts["tiled"], random_data(sketch.workload)
    schedules = [space.schedule(config) for config in space.sample(count, random.Random(0))]
    threads = [schedule.threads for schedule in schedules]
    return {
        "kernel_name": sketch.workload.kernel_name,
        "kernel_source": lambda params: generate(schedules[params["schedule"]]).source,
        "problem_size": lambda params: schedules[params["schedule"]].blocks,
        "arguments": data.arguments,
        "tune_params": {"schedule": list(range(count)), "block_size_x": sorted(set(threads))},
        "restrictions": [f"block_size_x == {threads}[schedule]"],
        "answer": data.answer,
        "atol": data.atol,
        "grid_div_x": [],
        "defines": {},
        "lang": "cupy",
        "quiet": True,
    }


def tune(tuner: str, with_energy: bool, count: int, cache: str) -> dict[str, float]:
    """One run, in this process. Returns seconds, by what they were spent on."""
    began = time.time()
    if tuner == "ours":
        from kernel_tuner_ext import tune_kernel
        from kernel_tuner_ext.observers import EnergyObserver

        options = {"observers": [EnergyObserver()] if with_energy else [], "drop_factor": None}
    else:
        from kernel_tuner import tune_kernel
        from kernel_tuner.observers.nvml import NVMLObserver

        from kernel_tuner_ext.compat import patch_backends

        patch_backends()
        options = {"observers": [NVMLObserver(["nvml_energy"])] if with_energy else []}
    arguments = tuning_arguments(count)
    called = time.time()
    rows, env = tune_kernel(**arguments, **options, cache=cache)
    stamps = sorted(datetime.fromisoformat(row["timestamp"]).timestamp() for row in rows)
    return {
        "rows": sum("__error__" not in row for row in rows),
        "imports and arguments": called - began,
        "until the first row": stamps[0] - called,
        "compiling": env["total_compile_time"] / 1000,
        "checking": env["total_verification_time"] / 1000,
        "measuring": env["total_benchmark_time"] / 1000,
        "confirmation": env.get("total_confirmation_time", 0) / 1000,
    }


def timed_run(run: str, count: int, output: Path) -> dict[str, float]:
    cache = output / f"{run.replace(':', '_')}_{count}.json"
    cache.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as cold:
        environment = {**os.environ, "CUPY_CACHE_DIR": cold, "CUDA_CACHE_PATH": cold}
        command = [sys.executable, __file__, "--count", str(count), "--runs", run, "--in-process", str(cache)]
        start = time.perf_counter()
        spent = json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)
        wall = time.perf_counter() - start - spent["confirmation"]
    busy = (spent["checking"] + spent["measuring"]) / wall
    return {"per minute": 60 * spent["rows"] / wall, "wall": wall, "share checking and measuring": busy, **spent}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=150)
    parser.add_argument("--runs", nargs="+", default=["ours:time", "stock:time", "ours:energy", "stock:energy"])
    parser.add_argument("--output", type=Path, default=Path("out"), help="the folder for the runs' caches")
    parser.add_argument("--in-process", metavar="CACHE", help=argparse.SUPPRESS)
    given = parser.parse_args()
    for run in given.runs:
        if given.in_process:
            print(json.dumps(tune(run.split(":")[0], run.endswith("energy"), given.count, given.in_process)))
        else:
            given.output.mkdir(exist_ok=True)
            figures = timed_run(run, given.count, given.output)
            print(f"{run}: {', '.join(f'{name} {value:.4g}' for name, value in figures.items())}", flush=True)
