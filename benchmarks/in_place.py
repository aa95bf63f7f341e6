"""The time and energy of kernels that change their inputs, against launches on fresh data. It needs an NVIDIA GPU.

The reference restores nothing while it runs. The sort is slow enough for a load to have a fresh copy for every launch,
and there its input moves on by one copy each time. The scaling's reference multiplies by -1, which does the same work
on values that stay as random as fresh ones.

A launch in a graph takes 0.18 µs longer in one of a CUDA context's two states. The reference's context is put into that
one, as the worker's is. That does not outlast a tuning run, so the scalings' references come first.

python benchmarks/in_place.py
"""

import cupy as cp
import numpy as np
from replay import replay

from kernel_tuner_ext import tune_kernel
from kernel_tuner_ext.observers import EnergyObserver

SOURCE = """
__device__ void insertion_sort(int *a) {
    for (int i = 1; i < 256; i++) {
        const int value = a[i];
        int j = i;
        for (; j && a[j - 1] > value; j--) a[j] = a[j - 1];
        a[j] = value;
    }
}
extern "C" __global__ void sort(int *a) { insertion_sort(a + 256 * (blockIdx.x * blockDim.x + threadIdx.x)); }
extern "C" __global__ void sort_copy(int *copies, const int *turn) {
    insertion_sort(copies + 256 * (((long long)*turn * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x));
}
extern "C" __global__ void next_copy(int *turn, int last) { *turn = min(*turn + 1, last); }
extern "C" __global__ void empty() {}
extern "C" __global__ void scale(float *x, float factor) { x[blockIdx.x * blockDim.x + threadIdx.x] *= factor; }
"""
SORTED_ROWS, SECONDS, GRAPH_BYTES = 8192, 2.0, 2 << 30


def report(name: str, arguments: list, answer: np.ndarray, threads: int, block: int, reference: object) -> None:
    options = {"answer": [answer, *[None] * len(arguments[1:])], "observers": [EnergyObserver()], "quiet": True}
    first = []  # the metric sees the row before it is confirmed
    options["metrics"] = {"noted": lambda row: first.append(dict(row))}
    (row,), _ = tune_kernel(name, SOURCE, threads, arguments, {"block_size_x": [block]}, lang="cupy", **options)
    ms, watts = reference(row["time"])
    for label, each in (("first reading", first[0]), ("confirmed", row)):
        time, energy = each["time"] / ms - 1, each["nvml_energy"] / (watts * ms / 1000) - 1
        stated = each["nvml_energy_uncertainty"] / each["nvml_energy"]
        print(f"{name} of {arguments[0].nbytes >> 20} MiB, {1000 * ms:.2f} µs, {label}: ", end="")
        print(f"time {time:+.1%}, energy {energy:+.1%}, stated ±{stated:.1%}", flush=True)


def main() -> None:
    module, rng = cp.RawModule(code=SOURCE), np.random.default_rng(0)
    sort, advance, scale, empty = map(module.get_function, ("sort_copy", "next_copy", "scale", "empty"))
    streams = [cp.cuda.Stream() for _ in range(16)]
    for stream in streams:
        empty((1,), (32,), (), stream=stream)
    cp.cuda.Device().synchronize()

    def scalings(values: np.ndarray) -> tuple[float, float]:
        x, count = cp.asarray(values), GRAPH_BYTES // values.nbytes
        launch = (len(values) // 256,), (256,), (x, np.float32(-1))
        ms, watts = replay(lambda: [scale(*launch) for _ in range(count)], SECONDS)
        return ms / count, watts

    arrays = [rng.random(size, np.float32) * 2 - 1 for size in (1 << 20, 1 << 22, 1 << 26)]
    for values, found in [(values, scalings(values)) for values in arrays]:
        answer = values * np.float32(1.7)
        report("scale", [values, np.float32(1.7)], answer, len(values), 256, lambda _, found=found: found)
    keys = rng.integers(0, 1 << 30, (SORTED_ROWS, 256), np.int32)

    def sorts(rough_ms: float) -> tuple[float, float]:
        count = int(1500 * SECONDS / rough_ms) + 50
        copies, turn = cp.tile(cp.asarray(keys), (count, 1)), cp.zeros(1, np.int32)

        def queue() -> None:
            sort((SORTED_ROWS // 32,), (32,), (copies, turn))
            advance((1,), (1,), (turn, np.int32(count - 1)))

        found = replay(queue, SECONDS)
        assert int(turn[0]) < count - 1, "the fresh copies ran out"
        return found

    report("sort", [keys], np.sort(keys), SORTED_ROWS, 32, sorts)


if __name__ == "__main__":
    main()
