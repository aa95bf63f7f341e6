"""Tuned kernels beside PyTorch in the same type: with a warm L2, with a cold one, and under sustained load.

Each of 25 shapes is tuned for time, and its winner is timed afresh beside the fastest of PyTorch's layouts. A case that
result.json already has is left out, so the same command goes on after an interruption.

python benchmarks/beside_pytorch.py -o DIR --dtype float16 [--shapes 0 1 2]
"""

import argparse
import json
import statistics
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from kernel_tuner_ext import compat
from kernel_tuner_ext.files import write_text

compat.import_without_torch()

from kernels import SEARCH_SHARE, table  # noqa: E402
from side_by_side import SideBySide  # noqa: E402

from kernel_tuner_ext.compiler.ir import ITEMSIZES  # noqa: E402
from kernel_tuner_ext.search import make_strategy  # noqa: E402
from kernel_tuner_ext.sketches import Sketch  # noqa: E402
from kernel_tuner_ext.tuning import DevicePool, SearchConfig, tune  # noqa: E402

SHAPES = (
    "matmul:4096,4096,4096",
    "matmul:1024,1024,1024",
    "matmul:128,768,3072",
    "matmul:1,4096,4096",
    "matmul:1000,999,1001",
    "conv2d:1,56,56,256,64,1,1,1,0",
    "conv2d:1,224,224,64,3,7,7,2,3",
    "conv2d:32,56,56,64,64,3,3,1,1",
    "conv2d:32,14,14,256,256,3,3,1,1",
    "conv2d:1,7,7,512,512,3,3,1,1",
    "conv2d:1,68,68,256,128,3,3,1,1",
    "depthwise:8,144,56,56,3,3,1,1",
    "reduction:[4096,4096],null",
    # BERT-base at 512 tokens: the query, key and value projections, the MLP's second layer, and attention's scores.
    "matmul_nt:512,768,2304,bias",
    "matmul_nt:512,3072,768,bias",
    "bmm_nt:12,512,64,512",
    # A 7B language model's MLP at 1, 16 and 2,048 tokens, and an attention projection.
    "matmul_nt:1,4096,11008",
    "matmul_nt:16,11008,4096",
    "matmul_nt:16,4096,4096",
    "matmul_nt:2048,4096,11008",
    # ResNet-50, channels last.
    "conv2d_nhwc:1,28,28,128,128,3,3,1,1",
    "conv2d_nhwc:1,14,14,256,1024,1,1,1,0",
    "conv2d_nhwc:32,28,28,512,128,1,1,1,0",
    "conv2d_nhwc:32,56,56,128,128,3,3,2,1",
    "conv2d_nhwc:32,7,7,512,512,3,3,1,1",
)

LARGE_FLOPS, LARGE_FACTOR = 1e11, 2.5
"""So large a product gets so many times the seconds, since the host takes about four for its answer."""

Result = dict[str, Any]


def measure(text: str, devices: DevicePool, comparer: SideBySide, folder: Path, seconds: float) -> Result:
    sketch, start = Sketch.from_workload(text), time.monotonic()
    problem = sketch.problem(comparer.spec.generated_language, devices.info.device)
    data = ThreadPoolExecutor(1).submit(problem.data)  # for the comparison
    seconds *= LARGE_FACTOR if sketch.workload.flops > LARGE_FLOPS else 1
    (cache := folder / f"{sketch.task.slug}.json").unlink(missing_ok=True)  # earlier rows would be extra time
    rows = tune(
        problem, devices, SearchConfig(make_strategy("surrogate"), time_limit_s=SEARCH_SHARE * seconds), cache
    ).rows
    ran, spent = [row for row in rows.values() if compat.ERROR_KEY not in row], time.monotonic() - start
    best, pytorch = min(ran, key=lambda row: row["time"]), problem.baselines[0]
    contenders = {"ours": problem.candidate(best), **pytorch.variants}
    timed = comparer.compare(data.result(), contenders, max_error=pytorch.max_error, cold=True)
    ours = timed.pop("ours")
    keys = set.intersection(*map(set, timed.values()))
    theirs = {key: min(each[key] for each in timed.values()) for key in keys}  # the best layout for each figure
    search = {"tuning_s": spent, "configurations": len(rows), "failed": len(rows) - len(ran)}
    return search | {"best": ", ".join(sketch.schedule(best).describe()), "ours": ours, "torch": theirs}


def report(result: Result) -> None:
    def gain(key: str) -> Callable[[Result], float]:
        return lambda case: case["torch"][key] / case["ours"][key]

    columns: dict[str, Callable[[Result], float]] = {
        "Ours, µs": lambda case: 1000 * case["ours"]["ms"],
        "PyTorch, µs": lambda case: 1000 * case["torch"]["ms"],
        "Speed, warm": gain("ms"),
        "Speed, cold": gain("cold_ms"),
        "Speed, sustained": gain("sustained_ms"),
        "Work per joule": gain("joules"),
        "Tuning, s": lambda case: case["tuning_s"],
        "Configurations": lambda case: case["configurations"],
    }
    print(f"On {result.get('device')}\n")
    for dtype in ITEMSIZES:
        cases = {text.removesuffix(f",{dtype}"): x for text, x in result["cases"].items() if text.endswith(f",{dtype}")}
        table(dtype, cases, columns)
        if cases:
            worst, failed = min(map(gain("ms"), cases.values())), statistics.fmean(x["failed"] for x in cases.values())
            print(f"The lowest warm speed is {worst:.3g}, and {failed:.3g} configurations failed for each shape.\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-o", "--output", type=Path, required=True, help="a folder for the caches and result.json")
    parser.add_argument(
        "--dtype", nargs="*", choices=ITEMSIZES, default=[], help="without one, only the tables are printed"
    )
    parser.add_argument(
        "--shapes", nargs="+", type=int, choices=range(len(SHAPES)), default=range(len(SHAPES)), metavar="I"
    )
    parser.add_argument("--seconds", type=float, default=4, help="of tuning for a shape (default: 4)")
    parser.add_argument("--energy-seconds", type=float, default=0.3, help="of sustained load for each contender")
    parser.add_argument(
        "--backend", choices=("cupy", "opencl"), default="cupy", help="opencl is for trying it on a CPU"
    )
    given = parser.parse_args()
    path = given.output / "result.json"
    result = json.loads(path.read_text()) if path.exists() else {"cases": {}}
    texts = [f"{SHAPES[n]},{dtype}" for dtype in given.dtype for n in given.shapes]
    if texts := [text for text in texts if text not in result["cases"]]:
        comparer = SideBySide(given.backend, given.energy_seconds)
        if result.get("device", comparer.device.name) != comparer.device.name:
            parser.error(f"{path} is from {result['device']}; give another folder")
        result |= comparer.describe()
        with DevicePool(comparer.spec, timeout_s=30) as devices:
            for text in texts:
                try:
                    case = result["cases"][text] = measure(text, devices, comparer, given.output, given.seconds)
                    print(f"{text}: {case['torch']['ms'] / case['ours']['ms']:.2f}, with {case['best']}", flush=True)
                except Exception:  # the other cases still get their turn
                    traceback.print_exc()
                write_text(path, json.dumps(result, indent=1))
    report(result)
    if failed := [text for text in texts if text not in result["cases"]]:
        raise SystemExit(f"These failed, and the same command tries them again: {' '.join(failed)}")


if __name__ == "__main__":
    main()
