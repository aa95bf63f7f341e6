"""How near a search's first 25 configurations come to the best of its 120 s, on shapes that nothing was fitted to.

No cache of another shape is at hand. The two winners are timed afresh, so a lucky reading in the search does not count.
A shape that result.json already has is left out, so the same command goes on after an interruption.

python benchmarks/first_configurations.py -o DIR [--shapes 0 1 2]
"""

import argparse
import json
from pathlib import Path

from kernel_tuner_ext import compat
from kernel_tuner_ext.files import write_text

compat.import_without_torch()

from side_by_side import SideBySide  # noqa: E402

from kernel_tuner_ext.search import make_strategy  # noqa: E402
from kernel_tuner_ext.sketches import Sketch  # noqa: E402
from kernel_tuner_ext.tuning import DevicePool, SearchConfig, tune  # noqa: E402

SHAPES = (
    "matmul:2304,1152,896",
    "matmul_nt:96,2560,1920,bias",
    "conv2d:4,36,36,144,72,3,3,1,1",
    "depthwise:4,240,30,30,5,5,1,2",
    "matmul:1792,3584,2304,float16",
    "matmul_nt:8,5120,3456,bfloat16",
    "bmm_nt:20,384,80,384,float16",
    "conv2d_nhwc:8,38,38,224,112,3,3,1,1,float16",
    "conv2d:2,19,19,672,112,1,1,1,0,tf32",
    "reduction:[1500,7000],1,float16",
)
FIRST, NEAR = 25, 1.05
MAX_ERROR = 0.01
"""Of the output's norm, which bfloat16 stays within. The search has checked both kernels more closely."""


def search(text: str, devices: DevicePool, comparer: SideBySide, seconds: float) -> dict[str, float]:
    problem = Sketch.from_workload(text).problem(comparer.spec.generated_language, devices.info.device)
    rows = tune(problem, devices, SearchConfig(make_strategy("surrogate"), time_limit_s=seconds)).trace
    winners = {
        name: problem.candidate(min((row for row in part if compat.ERROR_KEY not in row), key=lambda row: row["time"]))
        for name, part in (("early_ms", rows[:FIRST]), ("final_ms", rows))
    }
    timed = comparer.compare(problem.data(), winners, MAX_ERROR)
    return {"configurations": len(rows)} | {name: each["ms"] for name, each in timed.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-o", "--output", type=Path, required=True, help="a folder for result.json")
    numbers = range(len(SHAPES))
    parser.add_argument("--shapes", nargs="+", type=int, choices=numbers, default=numbers, metavar="I")
    parser.add_argument("--seconds", type=float, default=120, help="of each search (default: 120)")
    parser.add_argument("--backend", choices=("cupy", "opencl"), default="cupy", help="opencl tries it on a CPU")
    given = parser.parse_args()
    path, comparer = given.output / "result.json", SideBySide(given.backend, 0)
    given.output.mkdir(parents=True, exist_ok=True)
    cases = json.loads(path.read_text()) if path.exists() else {}
    with DevicePool(comparer.spec, timeout_s=30) as devices:
        for text in (SHAPES[number] for number in given.shapes if SHAPES[number] not in cases):
            cases[text] = search(text, devices, comparer, given.seconds) | {"device": comparer.device.name}
            write_text(path, json.dumps(cases, indent=1))
    ratios = {text: case["early_ms"] / case["final_ms"] for text, case in cases.items()}
    for text, case in cases.items():
        print(f"{text}: {ratios[text]:.3f} times the best of {case['configurations']}, on {case['device']}")
    print(f"{sum(ratio <= NEAR for ratio in ratios.values())} of {len(cases)} are within 5% after {FIRST}.")


if __name__ == "__main__":
    main()
