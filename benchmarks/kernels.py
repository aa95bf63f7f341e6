"""Generated kernels beside TVM's and PyTorch's, on an NVIDIA GPU. Each part takes under eight minutes.

  replay     the 27 baseline records as they are written, beside TVM's kernel for each
  layers     the eight convolutions of allkernels.json.A100, tuned, beside TVM's two kernels and cuDNN
  bandwidth  relu, pool_avg, pool_max and reduction, tuned, beside PyTorch and a copy

Name parts or single cases. A case that result.json already has is left out, so the same command goes on after an
interruption. Without a name, only the tables are printed.
"""

import argparse
import functools
import json
import math
import os
import statistics
import time
import traceback
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kernel_tuner_ext import compat
from kernel_tuner_ext.files import write_text

compat.import_without_torch()

from side_by_side import SideBySide, torch_function  # noqa: E402

from kernel_tuner_ext.compiler import generate  # noqa: E402
from kernel_tuner_ext.compiler.reference import random_data  # noqa: E402
from kernel_tuner_ext.core import Candidate, Data, Kernel, Launch  # noqa: E402
from kernel_tuner_ext.search import make_strategy  # noqa: E402
from kernel_tuner_ext.sketches import Sketch, Workload, load_sketches  # noqa: E402
from kernel_tuner_ext.tuning import DevicePool, SearchConfig, tune  # noqa: E402

LOGS = ("allkernels.json.A100", "allkernels.json.RTX4090")
LAYERS = {f"conv{size}": 25 * number for number, size in enumerate((272, 68, 34, 17, 56, 28, 14, 7))}
"""The line of each layer's best record in both logs."""
STREAMS: dict[str, tuple[str, Callable[..., Any]]] = {
    "relu": ("relu:8192,8192", lambda torch, x: torch.relu(x)),
    "pool_avg": ("pool:avg,128,168,83,83,1,1,2,VALID", lambda torch, x: torch.nn.functional.avg_pool2d(x, 1, 2)),
    "pool_max": ("pool:max,128,64,112,112,3,3,2,1", lambda torch, x: torch.nn.functional.max_pool2d(x, 3, 2, 1)),
    "reduction": ("reduction:[128,512,1024],2", lambda torch, x: x.sum(2)),
}
COPIED_FLOATS, SECTOR_BYTES = 1 << 26, 32
SEARCH_SHARE = 0.95
"""Of the tuning time; the rest is for the batch that is under way."""

Result = dict[str, Any]


def tvm_kernel(corpus: Path, log: str, line: int) -> Kernel:
    """What TVM generated for a line of a log, counted from 0."""
    entries = map(json.loads, (corpus / f"ansor/expected/{log}.jsonl").read_text().splitlines())
    entry = next(entry for entry in entries if entry["line"] == line)
    scratch = entry.get("intermediates", [])
    names = [buffer["name"] for buffer in (*entry["buffers"], *scratch)]
    source = "typedef unsigned int uint;\n" + (corpus / f"ansor/tvm-kernels/{log}.{line}.cu").read_text()
    launches = tuple(
        Launch(each["name"], tuple(each["grid"]), tuple(each["block"]), 0, tuple(map(names.index, each["kernel_args"])))
        for each in entry["kernels"]
    )
    return Kernel(source, launches, workspace_bytes=tuple(4 * each["elements"] for each in scratch))


def touched_bytes(workload: Workload) -> int:
    """Those of the sectors that hold an element which is read or written."""
    sectors = -(-4 * workload.output.size // SECTOR_BYTES)
    for read in workload.reads:
        used = np.ones((), bool)
        for index, size in zip(read.indices, read.tensor.shape, strict=True):
            steps = (np.arange(axis.extent) * step for axis, step in index.terms)
            used = np.logical_and.outer(
                used, np.isin(np.arange(size), functools.reduce(np.add.outer, steps, index.offset))
            )
        sectors += np.count_nonzero(np.packbits(used.ravel()))  # a byte for the eight floats of a sector
    return int(sectors) * SECTOR_BYTES


class Cases:
    def __init__(self, corpus: Path, output: Path, devices: DevicePool, comparer: SideBySide, seconds: float) -> None:
        self.corpus, self.output, self.devices, self.comparer, self.seconds = corpus, output, devices, comparer, seconds
        self.log = functools.cache(lambda name: load_sketches(corpus / "ansor/logs" / name))
        self.data = functools.lru_cache(1)(random_data)

    def run(self, name: str) -> Result:
        if name in LAYERS:
            return self.layer(name)
        if name in STREAMS:
            return self.stream(name)
        if name == "copy":
            values = np.random.default_rng(0).random(COPIED_FLOATS, np.float32)
            copy = torch_function("copy", lambda torch, x: x.clone())
            timed = self.comparer.compare(Data([values, np.zeros_like(values)], [None, values]), {"torch": copy})
            return {"bytes": 2 * values.nbytes, **timed}
        log, _, line = name.rpartition(":")
        record = self.record(log, int(line))
        contenders = {"ours": generate(record.schedule), "tvm": tvm_kernel(self.corpus, log, int(line))}
        return self.comparer.compare(self.data(record.task.workload), contenders)

    def record(self, log: str, line: int) -> Any:
        return next(record for record in self.log(log).records if record.line == line + 1)

    def layer(self, name: str) -> Result:
        task = self.record(LOGS[0], LAYERS[name]).task
        assert self.record(LOGS[1], LAYERS[name]).task == task
        peers: dict[str, Candidate] = {log: tvm_kernel(self.corpus, log, LAYERS[name]) for log in LOGS}
        peers["torch"] = torch_function("conv2d", lambda torch, x, w: torch.nn.functional.conv2d(x, w, padding=1))
        sketch = next(sketch for sketch in self.log(LOGS[0]) if sketch.task == task)
        result = self.tuned(name, sketch, self.seconds, peers)
        return result | {"tvm": min((result[log] for log in LOGS), key=lambda each: each["ms"])}

    def stream(self, name: str) -> Result:
        text, operator = STREAMS[name]
        sketch = Sketch.from_workload(text)
        result = self.tuned(name, sketch, self.seconds / 3, {"torch": torch_function(name, operator)})
        return result | {"bytes": touched_bytes(sketch.workload)}

    def tuned(self, name: str, sketch: Sketch, seconds: float, peers: Mapping[str, Candidate]) -> Result:
        """The winner is timed afresh beside the peers, so a lucky reading in the search does not count."""
        cache, language = self.output / f"{name}.json", self.comparer.spec.generated_language
        cache.unlink(missing_ok=True)  # rows of an interrupted search would be extra time
        start, problem = time.monotonic(), sketch.problem(language, self.devices.info.device)
        rows = tune(
            problem, self.devices, SearchConfig(make_strategy("surrogate"), time_limit_s=SEARCH_SHARE * seconds), cache
        ).rows
        ran, spent = [row for row in rows.values() if compat.ERROR_KEY not in row], time.monotonic() - start
        best = problem.space.params(problem.space.config_of(min(ran, key=lambda row: row["time"])))
        timed = self.comparer.compare(self.data(sketch.workload), {"ours": problem.candidate(best), **peers})
        search = {"tuning_s": spent, "configurations": len(rows), "failed": len(rows) - len(ran), "best": best}
        return {"workload": sketch.task.title, "flops": sketch.workload.flops, **search, **timed}


def table(title: str, cases: Mapping[str, Result], columns: Mapping[str, Callable[[Result], float]]) -> None:
    """In Markdown. A figure that was not measured is a dash."""

    def value(column: Callable[[Result], float], case: Result) -> float:
        try:
            return column(case)
        except (KeyError, ZeroDivisionError):
            return math.nan

    def line(cells: Iterable[Any]) -> None:
        texts = (cell if isinstance(cell, str) else "-" if math.isnan(cell) else f"{cell:.4g}" for cell in cells)
        print(f"| {' | '.join(texts)} |")

    if cases:
        values = {name: [value(column, case) for column in columns.values()] for name, case in cases.items()}
        means = [statistics.geometric_mean(column) for column in zip(*values.values(), strict=True)]
        line([title, *columns])
        line(["---"] * (len(columns) + 1))
        for name, row in (*values.items(), (f"Geometric mean of {len(cases)}", means)):
            line([name, *row])
        print()


def report(result: Result) -> None:
    cases = result["cases"]

    def micros(who: str) -> Callable[[Result], float]:
        return lambda case: 1000 * case[who]["ms"]

    def ratio(key: str, one: str, other: str) -> Callable[[Result], float]:
        return lambda case: case[one][key] / case[other][key]

    def terabytes(case: Result, who: str = "ours") -> float:
        return case["bytes"] / case[who]["ms"] / 1e9

    print(f"On {result.get('device')}\n")
    replay = {"Ours, µs": micros("ours"), "TVM, µs": micros("tvm"), "Ours ÷ TVM (≤ 1.05)": ratio("ms", "ours", "tvm")}
    replay["Energy, ours ÷ TVM"] = ratio("joules", "ours", "tvm")
    table("Record", {name: case for name, case in cases.items() if ":" in name}, replay)
    search = {"Tuning, s": lambda case: case["tuning_s"], "Configurations": lambda case: case["configurations"]}
    layers = {
        "Ours, µs": micros("ours"),
        "TVM, µs": micros("tvm"),
        "cuDNN, µs": micros("torch"),
        "TVM ÷ ours (≥ 1.3)": ratio("ms", "tvm", "ours"),
        "cuDNN ÷ ours (≥ 1.6)": ratio("ms", "torch", "ours"),
        "Energy, TVM ÷ ours": ratio("joules", "tvm", "ours"),
        "Energy, cuDNN ÷ ours": ratio("joules", "torch", "ours"),
        "Of fp32 peak": lambda case: 1000 * case["flops"] / case["ours"]["ms"] / result["peak_flops"],
    }
    table("Layer", {name: cases[name] for name in LAYERS if name in cases}, layers | search)
    streams = {
        "Ours, µs": micros("ours"),
        "PyTorch, µs": micros("torch"),
        "Ours, TB/s": terabytes,
        "Copy, TB/s": lambda _: terabytes(cases["copy"], "torch"),
        "Of the copy (≥ 0.85)": lambda case: terabytes(case) / terabytes(cases["copy"], "torch"),
        "Bytes ÷ L2 (≥ 4)": lambda case: case["bytes"] / result["l2_bytes"],
        "Energy, PyTorch ÷ ours": ratio("joules", "torch", "ours"),
    }
    table("Operator", {name: cases[name] for name in STREAMS if name in cases}, streams | search)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="parts or cases")
    parser.add_argument("-o", "--output", type=Path, required=True, help="a folder for the caches and result.json")
    parser.add_argument("--corpus", type=Path, default=os.environ.get("KTE_CORPUS"), help="the folder that has ansor/")
    parser.add_argument("--seconds", type=float, default=21, help="of tuning for a layer; a third of it for the others")
    parser.add_argument("--energy-seconds", type=float, default=1.0, help="for each contender; 0 measures no energy")
    arguments = parser.parse_args()
    path, corpus = arguments.output / "result.json", arguments.corpus
    result = json.loads(path.read_text()) if path.exists() else {"cases": {}}
    listing = corpus and corpus / "ansor/tvm-kernels/h100-times.json"
    if arguments.names and not (listing and listing.exists()):
        parser.error("--corpus or KTE_CORPUS has to name the folder with Ansor's logs and TVM's kernels")
    records = json.loads(listing.read_text())["rows"] if arguments.names else []
    parts = {"layers": [*LAYERS], "bandwidth": ["copy", *STREAMS]}
    parts["replay"] = [f"{row['log']}:{row['line']}" for row in records]
    names = [case for name in arguments.names for case in parts.get(name, [name])]
    if unknown := set(names).difference(*parts.values()):
        parser.error(f"there is no part or case {min(unknown)}")
    if names := [name for name in dict.fromkeys(names) if name not in result["cases"]]:
        comparer = SideBySide("cupy", arguments.energy_seconds)
        if result.get("device", comparer.device.name) != comparer.device.name:
            parser.error(f"{path} is from {result['device']}; give another folder")
        result |= comparer.describe()
        with DevicePool(comparer.spec, timeout_s=30) as devices:
            cases = Cases(corpus, arguments.output, devices, comparer, arguments.seconds)
            for name in names:
                start = time.monotonic()
                try:
                    result["cases"][name] = cases.run(name)
                except Exception:  # the other cases still get their turn
                    traceback.print_exc()
                write_text(path, json.dumps(result, indent=1))
                print(f"{name} took {time.monotonic() - start:.0f} s", flush=True)
    report(result)
    if failed := [name for name in names if name not in result["cases"]]:
        raise SystemExit(f"These failed, and the same command tries them again: {' '.join(failed)}")


if __name__ == "__main__":
    main()
