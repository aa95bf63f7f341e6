"""Times and energies of kernels under 5 µs, against long replays in another process. It needs an NVIDIA GPU.

The rows are the first configurations of several small workloads, measured as `kte tune` measures them. The reference
shares no timing code with that. It has its own process, arguments and graphs of 1,000 launches, with an empty kernel of
a random grid between two graphs. It takes energy from the steps of NVML's counter.

python benchmarks/short_kernels.py --output out/short
"""

import argparse
import json
import random
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cupy as cp
from replay import replay

from kernel_tuner_ext.backends import DeviceSpec
from kernel_tuner_ext.compiler.reference import random_data
from kernel_tuner_ext.observers import EnergyObserver
from kernel_tuner_ext.runtime.kernel import LoadedKernel
from kernel_tuner_ext.runtime.target import Recipe
from kernel_tuner_ext.search import make_strategy
from kernel_tuner_ext.sketches import Sketch
from kernel_tuner_ext.tuning import DevicePool, SearchConfig, tune

WORKLOADS = (
    "depthwise:1,96,28,28,3,3,1,1",
    "depthwise:1,192,14,14,5,5,1,2",
    "relu:300,700",
    "matmul:96,160,64",
    "conv2d:1,14,14,32,16,3,3",
    "pool:avg,1,64,28,28,3,3,2",
    "reduction:[384,320],1",
)
LONGEST_MS = 0.005
GRAPH_LAUNCHES = 1000


def measured_rows(budget: int) -> Iterator[tuple[Sketch, dict[str, Any]]]:
    with DevicePool(DeviceSpec("CUPY"), [EnergyObserver()], timeout_s=20) as devices:
        for sketch in map(Sketch.from_workload, WORKLOADS):
            search = SearchConfig(make_strategy("grid"), budget=budget, passes=())
            for row in tune(sketch.problem("cuda", devices.info.device), devices, search).rows.values():
                if "nvml_energy" in row and row["time"] < LONGEST_MS and not row.get("shared"):
                    yield sketch, row


def loaded(sketch: Sketch, row: dict[str, Any]) -> LoadedKernel:
    """The row's kernel as `kte.load` gives it. A first call compiles it."""
    kernel = LoadedKernel(sketch.task.title, sketch.kernel(row), Recipe(sketch.interface, "CUPY"), row)
    kernel(*map(cp.asarray, random_data(sketch.workload).arguments))
    return kernel


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, required=True, help="a folder for short_kernels.json")
    parser.add_argument("--budget", type=int, default=20, help="configurations of each workload")
    parser.add_argument("--rows", type=int, default=104, help="the most that get a reference")
    parser.add_argument("--seconds", type=float, default=0.8, help="of each reference")
    given, start = parser.parse_args(), time.monotonic()
    rows = list(measured_rows(given.budget))
    rows = random.Random(0).sample(rows, min(given.rows, len(rows)))
    print(f"{len(rows)} rows after {time.monotonic() - start:.0f} s", flush=True)
    with ThreadPoolExecutor() as threads:
        kernels = list(threads.map(loaded, *zip(*rows, strict=True)))
    results = []
    for (sketch, row), kernel in zip(rows, kernels, strict=True):
        arguments = tuple(map(cp.asarray, random_data(sketch.workload).arguments))

        def queue(kernel: LoadedKernel = kernel, arguments: Any = arguments) -> None:
            for _ in range(GRAPH_LAUNCHES):
                kernel(*arguments)

        ms, watts = replay(queue, given.seconds)
        own = {key: row[key] for key in ("time", "nvml_energy", "nvml_energy_uncertainty")}
        ms /= GRAPH_LAUNCHES
        results.append({"workload": sketch.task.title, **own, "reference_ms": ms, "reference_j": watts * ms / 1000})
    given.output.mkdir(parents=True, exist_ok=True)
    (given.output / "short_kernels.json").write_text(json.dumps(results))
    times = [abs(each["time"] / each["reference_ms"] - 1) for each in results]
    energies = [abs(each["nvml_energy"] / each["reference_j"] - 1) for each in results]
    covered = [abs(each["nvml_energy"] - each["reference_j"]) <= each["nvml_energy_uncertainty"] for each in results]
    widths = [each["nvml_energy_uncertainty"] / each["nvml_energy"] for each in results]
    print(f"Times within 3%: {statistics.fmean(error <= 0.03 for error in times):.1%} (target 95%)")
    print(f"Time error: median {statistics.median(times):.1%}, worst {max(times):.1%}")
    print(f"The energy's interval covers {statistics.fmean(covered):.1%} (target 90%)")
    print(f"Energy error: median {statistics.median(energies):.1%}, worst {max(energies):.1%}")
    print(f"Stated interval: median {statistics.median(widths):.1%}")


if __name__ == "__main__":
    main()
