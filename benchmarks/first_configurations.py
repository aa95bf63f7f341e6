"""How near a search with a budget of 25 comes to the best of one of 120 s, on shapes that nothing was fitted to.

python benchmarks/first_configurations.py search --shapes 0 1 2   # the long searches; writes long_searches.json
python benchmarks/first_configurations.py judge                   # the short ones, beside those on this GPU model

No cache of another shape is at hand. The short search's winner and the long one's three fastest are timed afresh, side
by side, so a lucky reading in a search does not count.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

from kernel_tuner_ext import compat
from kernel_tuner_ext.files import write_text

compat.import_without_torch()

from side_by_side import SideBySide  # noqa: E402

from kernel_tuner_ext.core import Problem  # noqa: E402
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
FINALISTS, NEAR = 3, 1.05
MAX_ERROR = 0.01
"""Of the output's norm, which bfloat16 stays within. The searches have checked the kernels more closely."""


def search(problem: Problem, devices: DevicePool, **limits: Any) -> dict[str, Any]:
    rows = tune(problem, devices, SearchConfig(make_strategy("surrogate"), **limits)).trace
    fastest = sorted((row for row in rows if compat.ERROR_KEY not in row), key=lambda row: row["time"])[:FINALISTS]
    return {"configurations": len(rows), "fastest": [problem.space.params(problem.space.config_of(x)) for x in fastest]}


def judge(problem: Problem, long: dict[str, Any], devices: DevicePool, comparer: SideBySide, budget: int) -> float:
    start, short = time.perf_counter(), search(problem, devices, budget=budget)
    seconds, winners = time.perf_counter() - start, [short["fastest"][0], *long["fastest"]]
    candidates = {str(number): problem.candidate(each) for number, each in enumerate(winners)}
    early, *finals = (1000 * each["ms"] for each in comparer.compare(problem.data(), candidates, MAX_ERROR).values())
    print(f"{early:.2f} µs after {seconds:.1f} s, and {min(finals):.2f} µs after {long['configurations']} rows", end="")
    return early / min(finals)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=("search", "judge"))
    numbers = range(len(SHAPES))
    parser.add_argument("--shapes", nargs="+", type=int, choices=numbers, default=numbers, metavar="I")
    parser.add_argument("--winners", type=Path, default=Path(__file__).with_name("long_searches.json"))
    parser.add_argument("--seconds", type=float, default=120, help="of a long search (default: 120)")
    parser.add_argument("--budget", type=int, default=25, help="of a short search (default: 25)")
    parser.add_argument("--backend", choices=("cupy", "opencl"), default="cupy", help="opencl tries it on a CPU")
    given = parser.parse_args()
    comparer, ratios = SideBySide(given.backend, 0), []
    stored = json.loads(given.winners.read_text()) if given.winners.exists() else {}
    own = stored.setdefault(comparer.device.name, {})
    with DevicePool(comparer.spec, timeout_s=30) as devices:
        for text in (SHAPES[number] for number in given.shapes):
            problem = Sketch.from_workload(text).problem(comparer.spec.generated_language, devices.info.device)
            print(f"{text}: ", end="")
            if given.action == "search":
                own[text] = search(problem, devices, time_limit_s=given.seconds)
                write_text(given.winners, json.dumps(stored, indent=1) + "\n")
                print(f"{own[text]['configurations']} rows")
            elif text in own:
                ratios.append(judge(problem, own[text], devices, comparer, given.budget))
                print(f": {ratios[-1]:.3f} times")
            else:
                print(f"it has had no long search on {comparer.device.name}")
    if ratios:
        print(f"{sum(ratio <= NEAR for ratio in ratios)} of {len(ratios)} are within 5% after {given.budget}.")


if __name__ == "__main__":
    main()
