"""`kte eval` on 20 problems of KernelBench, from a checkout of github.com/ScalingIntelligence/KernelBench.

    python benchmarks/kernelbench.py DIR self      # each reference against itself
    python benchmarks/kernelbench.py DIR cuda      # candidates in inline CUDA; add --counters
    python benchmarks/kernelbench.py DIR triton    # candidates in Triton
    python benchmarks/kernelbench.py DIR peer      # the same, through KernelBench's own script for each

A candidate keeps the problem's first layer, if it has one, and does all that follows in one element-wise kernel.
KernelBench's script needs pydra-config and pydantic. It is spared importing its clients for clouds and language models,
which a local run does not use. Its static check is off, since the words "forward pass" in two problems would fail it.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

from kernel_tuner_ext.workflows.evaluation.batch import evaluate_pairs
from kernel_tuner_ext.workflows.evaluation.pairs import Pair
from kernel_tuner_ext.workflows.evaluation.result import EvalOptions

GELU = "x = 0.5 * x * (1 + erf(x * 0.70710678))"
PROBLEMS = {  # by level and number: the layer that stays, and statements that are the same in C and in Python
    (1, 19): ("", "x = maximum(x, 0)"),
    (1, 20): ("", "x = maximum(x, 0.01 * x)"),
    (1, 21): ("", "x = 1 / (1 + exp(-x))"),
    (1, 22): ("", "x = 1 - 2 / (1 + exp(2 * x))"),
    (1, 25): ("", "x = x / (1 + exp(-x))"),
    (1, 28): ("", "x = minimum(maximum(x / 6 + 0.5, 0), 1)"),
    (1, 30): ("", "x = x / (1 + maximum(x, -x))"),
    (1, 31): ("", "x = maximum(x, 0) + exp(minimum(x, 0)) - 1"),
    (1, 32): ("", "x = minimum(maximum(x, -1), 1)"),
    (2, 9): ("self.linear", "x = maximum((x - 2) * 1.5, 0)"),
    (2, 12): ("self.gemm", "x = maximum(2 * x, 0.2 * x)"),
    (2, 40): ("self.matmul", "x = 1.5 * x"),
    (2, 53): ("self.gemm", f"x = minimum(maximum(x / 2, -2), 2); {GELU}"),
    (2, 57): ("self.conv", "x = maximum(x, 0); x = x * minimum(x / 6 + 0.5, 1)"),
    (2, 63): ("self.linear", "x = maximum(x, 0) / 2"),
    (2, 69): ("self.conv", "x = maximum(x, 0); x = x * minimum(x / 6 + 0.5, 1)"),
    (2, 70): ("self.gemm", "x = x + 2 / (1 + exp(-x))"),
    (2, 71): ("self.conv", "x = maximum(x / 2, x / 200)"),
    (2, 81): ("self.gemm", "x = minimum(maximum(x / (2 + 2 * exp(-x)), -1), 1); x = 1 - 2 / (1 + exp(2 * x))"),
    (2, 86): ("self.linear", f"x = x / 10; {GELU}"),
}
TRITON = """
import triton
import triton.language as tl

@triton.jit
def finish(source, result, size):
    places = tl.program_id(0).to(tl.int64) * 2048 + tl.arange(0, 2048)
    x = tl.load(source + places, places < size)
    STATEMENTS
    tl.store(result + places, x, places < size)

def launch(x, y):
    finish[(triton.cdiv(x.numel(), 2048),)](x, y, x.numel())
"""
CUDA = """
from torch.utils.cpp_extension import load_inline

KERNEL = '''
#define maximum fmaxf
#define minimum fminf
__global__ void finish(const float *source, float *result, long size) {
    const long place = blockIdx.x * 256L + threadIdx.x;
    if (place >= size) return;
    float x = source[place];
    STATEMENTS;
    result[place] = x;
}
void start(long x, long y, long size) { finish<<<(size + 255) / 256, 256>>>((float *)x, (float *)y, size); }
'''
HEADER = "#include <pybind11/pybind11.h>\\nvoid start(long, long, long);"
extension = load_inline(
    "finish", HEADER, KERNEL, functions=["start"], no_implicit_headers=True, with_pytorch_error_handling=False
)

def launch(x, y):
    extension.start(x.data_ptr(), y.data_ptr(), x.numel())
"""
MODEL = """
class ModelNew(Model):
    def forward(self, x):
        x = LAYER(x).contiguous()
        launch(x, y := torch.empty_like(x))
        return y
"""
PEER = """
import runpy, sys, unittest.mock
sys.modules |= {name: unittest.mock.MagicMock() for name in ("modal", "openai", "litellm", "dotenv")}
sys.path.insert(0, "src")
runpy.run_path("scripts/run_and_check.py", run_name="__main__")
"""


def candidate(kind: str, layer: str, statements: str) -> str:
    if kind == "self":
        return "\nModelNew = Model\n"
    for name in ("maximum", "minimum", "exp", "erf") if kind != "cuda" else ():
        statements = statements.replace(f"{name}(", f"tl.{name}(")
    return (CUDA if kind == "cuda" else TRITON).replace("STATEMENTS", statements) + MODEL.replace("LAYER", layer)


def run_peer(checkout: Path, pair: Pair) -> None:
    given = [f"ref_arch_src_path={pair.reference}", f"kernel_src_path={pair.candidate}", "backend=triton"]
    command = [sys.executable, "-c", PEER, "ref_origin=local", "gpu_arch=['Hopper']", "check_kernel=False", *given]
    subprocess.run(command, cwd=checkout, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("kind", choices=("self", "cuda", "triton", "peer"))
    parser.add_argument("--every", type=int, default=1, metavar="N", help="only every Nth problem")
    parser.add_argument("--first", type=int, default=1, metavar="I", help="begin with the Ith")
    parser.add_argument("--counters", action="store_true")
    parser.add_argument("-o", "--output", type=Path, default=Path("out/kernelbench"))
    arguments, pairs = parser.parse_args(), []
    (folder := (arguments.output / arguments.kind).absolute()).mkdir(parents=True, exist_ok=True)
    for (level, number), how in list(PROBLEMS.items())[arguments.first - 1 :: arguments.every]:
        (reference,) = arguments.checkout.absolute().glob(f"KernelBench/level{level}/{number}_*.py")
        path = folder / f"level{level}_{reference.name}"
        path.write_text(reference.read_text() + "\n" + candidate(arguments.kind, *how))
        pairs.append(Pair(path.name, reference, path))
    start, fresh = time.perf_counter(), []
    if arguments.kind == "peer":
        for pair in pairs:
            run_peer(arguments.checkout, pair)
            print(f"{pair.name} is done after {time.perf_counter() - start:.0f} s.", flush=True)
        return
    results = evaluate_pairs(
        pairs, folder, EvalOptions(counters=arguments.counters), lambda pair, _: fresh.append(pair)
    )
    for name, each in results.items():
        counted = (each.candidate.counters or {}).get("diagnosis", {}).get("bound") or each.candidate.counters_absent
        print(name, each.verdict, each.reason or f"{each.speedup:.3f}, {each.candidate.energy} J", counted or "")
    close = sum(0.98 <= (each.speedup or 0) <= 1.02 for each in results.values())
    print(f"{len(fresh)} new results took {time.perf_counter() - start:.0f} s. {close} of {len(pairs)} are within 2%.")


if __name__ == "__main__":
    main()
