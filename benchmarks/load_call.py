"""What a loaded kernel costs the host: the time of a call, and of getting ready in a second process.

    python benchmarks/load_call.py [--backend opencl]

A call's time is that of queueing 200 of a kernel that is shorter than its call; the median of 50 such runs. The second
process is timed from after PyTorch has made its tensors, which opens the GPU, until the first result is there.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

import kernel_tuner_ext as kte

SECOND_PROCESS = """
import sys, time, torch
a = torch.ones(128, 128, dtype=torch.float16, device=sys.argv[2])
a.sum().item()
start = time.perf_counter()
import kernel_tuner_ext as kte
kte.load(sys.argv[1])(a, a).cpu()
print(time.perf_counter() - start)
"""


def call_us(function: Callable[..., torch.Tensor], a: torch.Tensor) -> float:
    runs = []
    for _ in range(50):
        function(a, a).cpu()
        start = time.perf_counter()
        for _ in range(200):
            function(a, a)
        runs.append((time.perf_counter() - start) / 200)
    return 1e6 * statistics.median(runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--backend", choices=("cupy", "opencl"), default="cupy")
    backend = parser.parse_args().backend
    device = "cuda" if backend == "cupy" else "cpu"
    with tempfile.TemporaryDirectory() as folder:
        cache = str(Path(folder, "matmul.json"))
        tune = ["tune", "matmul:128,128,128,float16", "--cache", cache, "--budget", "8", "--backend", backend]
        subprocess.run(
            [sys.executable, "-m", "kernel_tuner_ext", *tune, "--objective", "time", "--no-baseline"], check=True
        )
        a = torch.ones(128, 128, dtype=torch.float16, device=device)
        own_us, pytorch_us = call_us(kte.load(cache), a), call_us(torch.mm, a)
        command = [sys.executable, "-c", SECOND_PROCESS, cache, device]
        ready_s = statistics.median(float(subprocess.check_output(command)) for _ in range(3))
    print(f"A call takes {own_us:.1f} µs, and torch.mm {pytorch_us:.1f}. A second process is ready in {ready_s:.2f} s.")


if __name__ == "__main__":
    main()
