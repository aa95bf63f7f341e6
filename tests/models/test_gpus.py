"""The table of GPUs, and occupancy."""

import itertools
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.models.gpus import GpuTable

PUBLISHED_TFLOPS = {
    "V100": 15.7,
    "NVIDIA A30": 10.3,
    "a100": 19.5,
    "NVIDIA H100 80GB HBM3": 66.9,
    "H200": 66.9,
    "RTX 2080 Ti": 13.4,
    "3090": 35.6,
    "NVIDIA GeForce RTX 4070": 29.1,
    "rtx4090": 82.6,
    "4000 Ada": 26.7,
    "Titan V": 14.9,
    "Titan X": 6.7,
}


@pytest.mark.parametrize(("name", "tflops"), PUBLISHED_TFLOPS.items())
def test_the_table_gives_the_published_peak(name, tflops):
    assert GpuTable()[name].peak_gflops / 1000 == pytest.approx(tflops, rel=0.01)


def test_a_file_adds_and_changes_gpus(tmp_path):
    new = {"name": "L20", "compute_capability": 89, "multiprocessors": 58, "clock_mhz": 2040, "bandwidth_gbs": 300}
    (tmp_path / "g.json").write_text(json.dumps([{**new, "l2_bytes": 48 << 20}, {"name": "h100", "clock_mhz": 1000}]))
    table = GpuTable(tmp_path / "g.json")
    assert (table["NVIDIA L20"].threads_per_sm, table["NVIDIA L20"].compute_capability) == (1536, 8.9)
    assert (table["H100 80GB HBM3"].clock_mhz, table["H100 80GB HBM3"].multiprocessors) == (1000, 132)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"name": "L20", "clock_mhz": 1}]', "entry 1.*lacks compute_capability, multiprocessors"),
        ('[{"name": "A30", "clock_mhz": "fast"}]', "clock_mhz of 'A30' is 'fast'"),
        ("[3]", 'object with a "name"'),
        ("[\n{", "line 2 is not JSON"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, text, message):
    (tmp_path / "g.json").write_text(text)
    with pytest.raises(InputError, match=message):
        GpuTable(tmp_path / "g.json")


@pytest.mark.parametrize(
    ("name", "threads", "registers", "shared", "blocks"),
    [
        ("A100", 256, 32, 0, 8),
        ("A100", 256, 33, 0, 6),  # 33 registers take 40
        ("A100", 96, 48, 0, 13),  # ten warps in each quarter of the register file, not 42 in the whole
        ("A100", 32, 16, 41 * 1024, 3),  # each block reserves 1 KiB
        ("V100", 32, 16, 3073, 29),  # units of 256 bytes
        ("4070", 32, 16, 0, 24),
        ("2080 Ti", 33, 16, 0, 16),
        ("Titan V", 1024, 206, 0, 0),
    ],
)
def test_resident_blocks(name, threads, registers, shared, blocks):
    assert GpuTable()[name].resident_blocks(threads, registers, shared) == blocks


CALCULATOR = """#include <cstdio>
#include <cuda_occupancy.h>
int main() {
  cudaOccDeviceProp p; cudaOccFuncAttributes f; cudaOccDeviceState s; cudaOccResult r; int threads;
  while (scanf("%d.%d %d %zu %d %d %zu", &p.computeMajor, &p.computeMinor, &p.maxThreadsPerMultiprocessor,
               &p.sharedMemPerMultiprocessor, &threads, &f.numRegs, &f.sharedSizeBytes) == 7) {
    p.maxThreadsPerBlock = f.maxThreadsPerBlock = 1024; p.regsPerBlock = p.regsPerMultiprocessor = 65536;
    p.warpSize = 32; p.numSms = 1; p.sharedMemPerBlock = p.sharedMemPerBlockOptin = 49152;
    p.reservedSharedMemPerBlock = p.computeMajor >= 8 ? 1024 : 0;
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&r, &p, &f, &s, threads, 0)) return 1;
    printf("%d\\n", r.activeBlocksPerMultiprocessor);
  }
}"""


def test_occupancy_agrees_with_the_cuda_toolkit(tmp_path):
    header = next(Path("/usr/local").glob("cuda*/include/cuda_occupancy.h"), None)
    if not (header and shutil.which("g++")):
        pytest.skip("needs the CUDA toolkit's cuda_occupancy.h and g++")
    subprocess.run(
        ["g++", "-xc++", "-", f"-I{header.parent}", "-o", tmp_path / "occ"], input=CALCULATOR.encode(), check=True
    )
    launches = list(
        itertools.product([1, 32, 96, 200, 416, 1024], [8, 33, 48, 72, 168, 255], [0, 100, 3073, 20000, 49152])
    )
    for gpu in GpuTable():
        device = f"{gpu.compute_capability} {gpu.threads_per_sm} {gpu.shared_bytes_per_sm}"
        text = "".join(f"{device} {t} {r} {s}\n" for t, r, s in launches)
        answer = subprocess.run([tmp_path / "occ"], input=text, capture_output=True, text=True, check=True).stdout
        assert gpu.resident_blocks(*np.transpose(launches)).tolist() == list(map(int, answer.split())), gpu.name
