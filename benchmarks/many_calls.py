"""A script with one large argument and twelve calls of `tune_kernel`, with Kernel Tuner's import and with ours.

python benchmarks/many_calls.py [--megabytes 3200] [--lang opencl|c] [--runs 1]

Each side is a new process, and is timed from after it has made its argument, which leaves out the imports.
"""

import argparse
import importlib
import statistics
import subprocess
import sys
import time

import numpy as np

CALLS, BLOCK_SIZES, BLOCKS = 12, [32, 64, 128, 256, 512, 1024], 1024
BODY = "float sum = 0; for (long i = ME; i < size; i += ALL) sum += x[i]; sums[ME] = sum; }"
SOURCES = {
    "cupy": 'extern "C" __global__ void add(float *sums, const float *x, int size) {'
    + BODY.replace("ME", "blockIdx.x * blockDim.x + threadIdx.x").replace("ALL", "gridDim.x * blockDim.x"),
    "opencl": "__kernel void add(__global float *sums, __global const float *x, int size) {"
    + BODY.replace("ME", "get_global_id(0)").replace("ALL", "get_global_size(0)"),
    "c": """#include <chrono>
extern "C" float add(float *sums, const float *x, int size) {
    auto start = std::chrono::steady_clock::now();
    float parts[block_size_x] = {0};
    for (long i = 0; i + block_size_x <= size; i += block_size_x)
        for (int j = 0; j < block_size_x; j++) parts[j] += x[i + j];
    for (int j = 0; j < block_size_x; j++) sums[j] = parts[j];
    return std::chrono::duration<float, std::milli>(std::chrono::steady_clock::now() - start).count();
}""",
}


def tune(module: str, megabytes: int, lang: str, summed: int | None) -> None:
    tune_kernel = importlib.import_module(module).tune_kernel
    x = np.random.default_rng(0).random(megabytes * 250_000, np.float32)
    arguments, start = [np.zeros(BLOCKS * BLOCK_SIZES[-1], "f"), x, np.int32(summed or len(x))], time.perf_counter()
    for call in range(CALLS):
        options = {"grid_div_x": [], "lang": lang, "quiet": True, "compiler_options": ["-O3"] if lang == "c" else None}
        rows, _ = tune_kernel("add", SOURCES[lang], BLOCKS - call, arguments, {"block_size_x": BLOCK_SIZES}, **options)
        assert all(row["time"] > 0 for row in rows)
    print(time.perf_counter() - start)


def compare(runs: int) -> None:
    seconds = {"kernel_tuner": [], "kernel_tuner_ext": []}
    for module in list(seconds) * runs:
        printed = subprocess.check_output([sys.executable, *sys.argv, "--module", module], text=True)
        seconds[module].append(float(printed.split()[-1]))
    for module, each in seconds.items():
        print(f"{module}: median {statistics.median(each):.1f} s, from {min(each):.1f} to {max(each):.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--megabytes", type=int, default=3200)
    parser.add_argument("--lang", choices=SOURCES, default="cupy")
    parser.add_argument("--summed", type=int, help="only so many elements are read, for a slow device")
    parser.add_argument("--runs", type=int, default=1, help="of each side, in turn")
    parser.add_argument("--module", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.module:
        tune(given.module, given.megabytes, given.lang, given.summed)
    else:
        compare(given.runs)
