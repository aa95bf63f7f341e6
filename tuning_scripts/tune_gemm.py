"""Tune a complex GEMM on tensor cores for speed and energy, and compare it with cuBLAS. See docs/gemm.md.

python tuning_scripts/tune_gemm.py --name H100 --nbit 16 -m 4096 -n 4096 -k 4096 --budget 50
"""

import argparse
from pathlib import Path

from complex_gemm.job import Options, tune_gemm
from complex_gemm.matrices import Gemm
from kernel_tuner_ext.errors import KteError

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--name", required=True, help="the GPU's name, with which the cache's name starts")
parser.add_argument("--nbit", type=int, choices=[16, 32], required=True, help="16 for fp16, 32 for tf32")
parser.add_argument("-b", type=int, default=1, help="number of products (default: 1)")
parser.add_argument("-m", type=int, required=True, help="rows of the result")
parser.add_argument("-n", type=int, required=True, help="columns of the result")
parser.add_argument("-k", type=int, required=True, help="length of each sum")
parser.add_argument("--backend", choices=["cupy", "hip"], default="cupy")
parser.add_argument("--device", type=int, default=0, help="the GPU's number (default: 0)")
parser.add_argument(
    "--observer",
    choices=["nvml", "tegra", "amdsmi", "powersensor", "pmt"],
    help="default: nvml, tegra with --tegra, or pmt with --backend hip",
)
parser.add_argument("--port", default="/dev/ttyACM0", help="the PowerSensor3's port (default: %(default)s)")
parser.add_argument("--pairs", type=int, nargs="+", help="the PowerSensor3's pairs to add up (default: all in use)")
parser.add_argument("--freq", help='core clocks to sweep, such as "1485, 1515"; 0 for all')
parser.add_argument("--tegra", action="store_true", help="the GPU is a Jetson's")
parser.add_argument("--ccglib", type=Path, metavar="DIR", help="tune the kernel in this checkout of ccglib instead")
parser.add_argument("--budget", type=int, metavar="N", help="measure a random sample, the same at every run")
parser.add_argument("--cache", type=Path, metavar="FILE", help="default: named after the GPU and the problem")

if __name__ == "__main__":
    options = vars(parser.parse_args())
    try:
        gemm = Gemm(*(options.pop(key) for key in ("nbit", "b", "m", "n", "k")))
        sensor = {key: options.pop(key) for key in ("port", "pairs")}
        print(tune_gemm(gemm, Options(**options, sensor=sensor)))
    except KteError as error:
        parser.exit(2, f"{parser.prog}: error: {error}\n")
