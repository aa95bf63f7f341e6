"""What the runner itself costs for each configuration, early and late in a long run. It needs no GPU.

The kernel is an empty C function, and the strategy asks for one configuration at a time. Each has a grid of its own,
so that none shares a row. Everything between two requests counts: the source, the trip to the worker and back, its
calls with their warm-up, and the row in the cache.

python benchmarks/runner_overhead.py --rows 100000
"""

import argparse
import statistics
import tempfile
import time
from typing import Any

from kernel_tuner_ext import tune_kernel

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=100_000)
rows = parser.parse_args().rows
costs_ms: list[float] = []


class OneAtATime:
    def tune(self, searchspace: Any, runner: Any, tuning_options: Any) -> list[Any]:
        for config in searchspace.list:
            start = time.perf_counter()
            results = runner.run([config], tuning_options)
            costs_ms.append(1000 * (time.perf_counter() - start))
        return results


with tempfile.TemporaryDirectory() as folder:
    parameters = {"block_size_x": [1], "row": list(range(rows + 500))}
    options = {"lang": "C", "strategy": OneAtATime(), "cache": f"{folder}/cache.json", "quiet": True}
    tune_kernel("empty", lambda params: 'extern "C" float empty() { return 1; }', "row + 1", [], parameters, **options)
for start in (100, rows):
    part = costs_ms[start : start + 500]
    print(f"500 rows from row {start}: mean {statistics.fmean(part):.2f} ms, median {statistics.median(part):.2f} ms")
