"""Reproduce the figures of docs/figures.md, each beside its peer, in parts of up to about ten minutes.

A part's output is kept in the output folder once it has succeeded, under the hardware and versions that gave it. Such a
part is not run again, so the same command goes on after an interruption. No part changes a GPU's settings.

python benchmarks/run.py --corpus DIR [PART...]
"""

import argparse
import importlib.metadata
import os
import platform
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHES = "{corpus}/caches"
AD4000 = f"{CACHES}/AD4000_wmma_complex_gemm_opt_16bit_1x4096x4096x4096.json.gz"
CONVOLUTIONS = " ".join(f"{CACHES}/convolution_{gpu}.json.gz" for gpu in ("A100", "A4000", "MI250X", "W6600"))
SPACES = f"{CONVOLUTIONS} {CACHES}/dedispersion_A100.json.gz {CACHES}/dedispersion_MI250X.json.gz {AD4000}:TFLOPS/J"
UNSEEN = " ".join(
    f"{{corpus}}/hub/{name}.json.gz"
    for name in (
        *(f"{kernel}_RTX_{gpu}" for kernel in ("gemm", "pnpoly") for gpu in ("3090", "3060_laptop")),
        *("convolution_RTX_3090", "convolution_RTX_Titan"),
    )
)
HELD_OUT_SWEEPS = "{corpus}/dvfs/p100.csv.gz {corpus}/dvfs/gtx980-high.csv.gz"
OTHER_SWEEPS = f"{{corpus}}/dvfs/gtx980-low.csv.gz {{corpus}}/dvfs/gtx1080ti.csv.gz {AD4000}"
REPLAY = f"benchmarks/search_replay.py {SPACES} --results {{out}}/curves.json --plot {{out}}/search_replay.png"
PEERS = "droplet simulated_annealing adaptive_tabu_greywolf genetic_algorithm dual_annealing random_sample"
ALL_PEERS = (
    "simulated_annealing adaptive_tabu_greywolf hybrid_vndx dual_annealing diff_evo firefly_algorithm genetic_algorithm"
    " pso mls greedy_mls ordered_greedy_mls greedy_ils random_sample minimize basinhopping bayes_opt"
)
KERNELS = "benchmarks/kernels.py --corpus {corpus} -o {out}/kernels"
KERNELBENCH = "benchmarks/kernelbench.py -o {out} {corpus}/KernelBench"
RACE = "benchmarks/front_race.py sketches/conv2d.json --warm-up --output {out}"

ON_A_GPU = {
    "energy": "observers/check_energy.py --with-stock --confirmed 4 --seed 1 --json {out}/energy.json",
    "throughput": "benchmarks/runner_throughput.py --count 150 --output {out}",
    "in-place": "benchmarks/in_place.py",
    "short": "benchmarks/short_kernels.py --output {out}",
    "disturbance": "benchmarks/runner_disturbance.py",
    "search-gpu": "benchmarks/search_gpu.py {corpus}/ansor/logs/allkernels.json.A100 -o {out}/search-gpu"
    " --workloads 7 3 2 1 --timeout 6",
    "kernels-replay": f"{KERNELS} replay --energy-seconds 0",
    "kernels-layers": f"{KERNELS} layers --seconds 8 --energy-seconds 0.6",
    "kernels-bandwidth": f"{KERNELS} bandwidth",
    **{
        f"pytorch-{dtype}": f"benchmarks/beside_pytorch.py -o {{out}}/pytorch --dtype {dtype}"
        for dtype in ("float16", "bfloat16", "tf32")
    },
    "pytorch-float32": "benchmarks/beside_pytorch.py -o {out}/pytorch --dtype float32 --seconds 8",
    "prior": "benchmarks/fit_prior.py judge {out}/pytorch",
    **{
        f"long-{part}": f"benchmarks/first_configurations.py search --shapes {shapes}"
        for part, shapes in enumerate(("0 1 2", "3 4 5", "6 7", "8 9"), 1)
    },
    "first": "benchmarks/first_configurations.py judge",
    "measure": "benchmarks/measure_accuracy.py",
    "autotune-list": "benchmarks/autotune_race.py list",
    "autotune-matmul": "benchmarks/autotune_race.py space --kernel matmul",
    "autotune-attention": "benchmarks/autotune_race.py space --kernel attention",
    "many-calls": "benchmarks/many_calls.py",
    "load": "benchmarks/load_call.py",
    **{
        f"{model}-{batch}": f"benchmarks/networks.py -o {{out}}/networks --model {model} --batch {batch}"
        f" --time-limit {seconds}"
        for batch, seconds in ((1, 25), (32, 45))
        for model in ("resnet18", "resnet50", "mobilenet_v2", "bert")
    },
    **{f"eval-{kind}": f"{KERNELBENCH} {kind}" for kind in ("self", "cuda", "triton")},
    "eval-counters": f"{KERNELBENCH} cuda --counters --every 4 --first 13 -o {{out}}/counted",
    "eval-four": f"{KERNELBENCH} triton --every 5 -o {{out}}/four",
    "eval-peer": f"{KERNELBENCH} peer --every 5",
    "counters": "benchmarks/counters_speed.py sketches/conv2d.json --cache {out}/counters.json --count 240",
    **{
        f"counters-{side}": f"benchmarks/counters_speed.py conv2d:{batch},{side},{side},{channels},3,3,1,1"
        f" --cache {{out}}/counters/conv2d_{side}.json --count 160 --peers 1"
        for batch, side, channels in ((1, 12, "448,288"), (2, 26, "208,176"), (1, 88, "112,56"))
    },
    "network": "benchmarks/network_cudnn.py --out {out}/network --time-limit 80",
    "race-stock": f"{RACE} --only stock",
    "race": f"{RACE} --only ours",
}
ANYWHERE = {
    "overhead": "benchmarks/runner_overhead.py --rows 100000",
    **{f"cpu-{kind}": f"benchmarks/cpu_kernels.py -o {{out}}/cpu --only {kind}" for kind in ("matmul", "conv2d")},
    **{
        f"many-{lang}-{megabytes}": f"benchmarks/many_calls.py --lang {lang} --megabytes {megabytes} --runs 5{summed}"
        for lang in ("opencl", "c")
        for megabytes, summed in ((400, " --summed 100000"), (40, ""))
    },
    "autotune-call": "benchmarks/autotune_call.py",
    "powersensor": "benchmarks/powersensor_load.py",
    "analysis": f"benchmarks/analysis_speed.py {AD4000} --rows 250000 1000000 --stock",
    "search-replay": f"{REPLAY} --strategies surrogate",
    "search-peers": f"{REPLAY} --strategies surrogate {PEERS}",
    "search-peers-50": f"benchmarks/search_replay.py {SPACES} --budget 50 --strategies {ALL_PEERS}",
    "search-priors": f"benchmarks/search_replay.py {CONVOLUTIONS} --strategies surrogate+priors --budget 100",
    "search-front": f"benchmarks/search_replay.py {AD4000}:TFLOPS,TFLOPS/J --reference 61.45 0.8159 --seeds 40"
    " --strategies surrogate nsga2 nsga3 random_sample",
    "search-unseen": f"benchmarks/search_replay.py {UNSEEN} --budget 100 --seeds 10"
    " --strategies surrogate optuna:tpe simulated_annealing genetic_algorithm random_sample",
    "search-unseen-gp": f"benchmarks/search_replay.py {UNSEEN} --budget 50 --seeds 3 --strategies optuna:gp",
    "search-front-optuna": f"benchmarks/search_replay.py {AD4000}:TFLOPS,TFLOPS/J --reference 61.45 0.8159 --seeds 10"
    " --strategies optuna:tpe optuna:nsga2",
    "screening": f"benchmarks/screening.py {AD4000}",
    "search-cost": "benchmarks/search_cost.py",
    "models-layers": "benchmarks/model_targets.py caches/models/searches",
    "models-energy": "benchmarks/model_targets.py caches/models/resnet18",
    "models-counters": "benchmarks/model_targets.py caches/models/counters",
    "models": "benchmarks/model_targets.py --gpus {corpus}/cross-gpu",
    "clocks": f"benchmarks/clock_models.py errors {HELD_OUT_SWEEPS} {OTHER_SWEEPS}",
    "clock-coverage": f"benchmarks/clock_models.py coverage {HELD_OUT_SWEEPS}",
    "clock-coverage-others": f"benchmarks/clock_models.py coverage {OTHER_SWEEPS}",
    "clock-choices": f"benchmarks/clock_models.py choices {HELD_OUT_SWEEPS} {OTHER_SWEEPS}",
    "gemm": "-m kernel_tuner_ext model evaluate {corpus}/gemm --use gemm",
}
PARTS = ON_A_GPU | ANYWHERE
PACKAGES = (
    "kernel",
    "cupy",
    "torch",
    "triton",
    "zeus",
    "optuna",
    "numpy",
    "pandas",
    "xgboost",
    "scikit-learn",
    "nvidia-cuda-nvrtc",
    "nvidia-cudnn",
)


def gpus() -> str:
    if not shutil.which("nvidia-smi"):
        return ""
    query = ["nvidia-smi", "--query-gpu=name,driver_version,power.limit", "--format=csv,noheader"]
    found = subprocess.run(query, capture_output=True, text=True, check=False)
    return "" if found.returncode else found.stdout.strip()


def machine() -> str:
    info = Path("/proc/cpuinfo").read_text().splitlines()
    processor = next((line.partition(": ")[2] for line in info if line.startswith("model name")), platform.machine())
    installed = {f"{each.name} {each.version}" for each in importlib.metadata.distributions()}
    versions = sorted(each for each in installed if each.lower().startswith(PACKAGES))
    return (
        f"GPU: {gpus() or 'none'}\nCPU: {processor}, {len(os.sched_getaffinity(0))} cores\n"
        f"Python {platform.python_version()}, {', '.join(versions)}\n"
    )


def obstacle(name: str, corpus: Path | None) -> str | None:
    if name in ON_A_GPU and not gpus():
        return "needs an NVIDIA GPU"
    if "{corpus}" in PARTS[name] and not (corpus and corpus.is_dir()):
        return "needs --corpus, the folder of third-party data that docs/figures.md describes"
    return None


def run(name: str, corpus: Path | None, output: Path) -> bool:
    words = [word.format(corpus=corpus and corpus.resolve(), out=output.resolve()) for word in PARTS[name].split()]
    start, unfinished = time.monotonic(), output / f"{name}.unfinished.txt"
    environment = {**os.environ, "KTE_READ_ONLY": "1", "PYTHONUNBUFFERED": "1"}
    options = {"cwd": ROOT, "env": environment, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with unfinished.open("w", buffering=1) as log, subprocess.Popen([sys.executable, *words], **options) as process:
        log.write(f"{machine()}\n$ python {shlex.join(words)}\n")
        for line in process.stdout:
            print(line, end="", flush=True)
            log.write(line)
    print(f"{name}: {'failed' if process.returncode else 'done'} after {time.monotonic() - start:.0f} s", flush=True)
    if not process.returncode:
        unfinished.replace(output / f"{name}.txt")
    return not process.returncode


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"default: all that can run. From {', '.join(PARTS)}")
    parser.add_argument("--corpus", type=Path, default=os.environ.get("KTE_CORPUS"), help="third-party data")
    parser.add_argument("-o", "--output", type=Path, default=Path("out/benchmarks"))
    given, failed = parser.parse_args(), False
    if unknown := [name for name in given.parts if name not in PARTS]:
        parser.error(f"There is no part {unknown[0]}. Choose from: {', '.join(PARTS)}.")
    given.output.mkdir(parents=True, exist_ok=True)
    for name in given.parts or PARTS:
        if (kept := given.output / f"{name}.txt").exists():
            print(f"{name}: done before; delete {kept} to repeat it")
        elif reason := obstacle(name, given.corpus):
            print(f"{name}: {reason}")
            failed |= bool(given.parts)
        else:
            failed |= not run(name, given.corpus, given.output)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
