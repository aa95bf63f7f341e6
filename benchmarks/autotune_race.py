"""`kte.autotune` beside `triton.autotune` on a list, and its 30 s in a space beside an exhaustive run. It needs a GPU.

Each tuning is a process of its own with an empty compile cache, and is timed from the decorator to the end of the first
launch. The picks are then timed in turn under a sustained load. The exhaustive run shares no timing code with the
tuner. It is not timed itself, so it uses Triton's usual cache.

python benchmarks/autotune_race.py list
python benchmarks/autotune_race.py space --kernel attention
"""

import argparse
import contextlib
import functools
import itertools
import json
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
import triton
from measure_accuracy import GRAPH_MS, counted, graph_of

import kernel_tuner_ext as kte
from kernel_tuner_ext.backends.python.triton_pool import TritonPrecompiler

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tuning_scripts"))
import tune_triton_attention as attention
import tune_triton_matmul as matmul

KERNELS = {
    "matmul": (matmul, matmul.matmul_kernel, matmul.matmul, [(2048, 3072), (3072, 4096)]),
    "attention": (attention, attention.attention_kernel, attention.attention, [(4, 16, 1024, 64)] * 3),
}
LISTED, ROUNDS, ROUND_S = 120, 3, 1.0
FINALISTS, FINALIST_S = 12, 0.25
HEAD_START_CYCLES = 400_000
"""The GPU waits about 0.2 ms, in which the host queues the launches that are timed."""


def inputs_of(name: str) -> list[torch.Tensor]:
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=torch.float16, device="cuda") for shape in KERNELS[name][3]]


def tune(name: str, way: str) -> None:
    script, kernel, launch, _ = KERNELS[name]
    inputs, space = inputs_of(name), {"space": script.SPACE, "restrictions": script.RESTRICTIONS}
    if way in ("triton", "ours"):
        listed = random.Random(0).sample(kte.autotune(**space)(kernel).configs, LISTED)
    start = time.perf_counter()
    if way in ("triton", "ours"):
        tuned = (triton if way == "triton" else kte).autotune(listed, script.KEY)(kernel)
    else:
        tuned = kte.autotune(key=script.KEY, time_limit=30, **space)(kernel)
    launch(tuned, *inputs)
    torch.cuda.synchronize()
    counts = {"measured": len(tuned.configs_timings), "of": len(tuned.configs)}
    print(json.dumps({"seconds": time.perf_counter() - start, **counts, "pick": tuned.best_config.all_kwargs()}))


def in_new_process(name: str, way: str) -> dict:
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {"TRITON_CACHE_DIR": empty, "KTE_CACHE_DIR": empty}
        text = subprocess.check_output([sys.executable, __file__, way, "--kernel", name], env=environment, text=True)
    print(f"{way}: {text.strip()}", flush=True)
    return json.loads(text.splitlines()[-1])


precompiler = functools.cache(TritonPrecompiler)


def compiles(name: str, capability: int, config: dict) -> bool:
    """In a process of the pool. The binary is left in Triton's cache."""
    _, kernel, launch, shapes = KERNELS[name]
    try:
        with precompiler().pretending(capability):
            launch(kernel, *(torch.empty(shape, dtype=torch.float16, device="meta") for shape in shapes), **config)
    except (triton.TritonError, RuntimeError):
        return False
    return True


def ms_of(call: Callable[[], object], count: int) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in "se")
    call()
    torch.cuda._sleep(HEAD_START_CYCLES)
    start.record()
    for _ in range(count):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / count


def exhaustive(name: str) -> dict:
    """Every configuration gets three launches, and the fastest of them a load, once in each order."""
    (script, kernel, launch, _), inputs, times = KERNELS[name], inputs_of(name), []
    tuner = kte.autotune(space=script.SPACE, restrictions=script.RESTRICTIONS)(kernel)
    major, minor = torch.cuda.get_device_capability()
    configs = [config.all_kwargs() for config in tuner.configs]
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        built = list(pool.map(functools.partial(compiles, name, 10 * major + minor), configs, chunksize=8))
    for config in itertools.compress(configs, built):
        with contextlib.suppress(triton.OutOfResources):
            times.append((ms_of(functools.partial(launch, kernel, *inputs, **config), 3), config))
    finalists = sorted(times, key=lambda pair: pair[0])[:FINALISTS]
    graphs = [graph_of(functools.partial(launch, kernel, *inputs, **config), ms) for ms, config in finalists]
    loaded = [0.0] * len(graphs)
    for number in (*range(len(graphs)), *reversed(range(len(graphs)))):
        graph, calls = graphs[number]
        loaded[number] += ms_of(graph.replay, round(1000 * FINALIST_S / GRAPH_MS)) / calls
    found = {"measured": len(times), "of": len(configs), "pick": finalists[loaded.index(min(loaded))][1]}
    print(f"exhaustive: {json.dumps(found)}", flush=True)
    return found


def sustained_ms(name: str, picks: list[dict]) -> list[float]:
    (_, kernel, launch, _), inputs, graphs = KERNELS[name], inputs_of(name), []
    for pick in picks:
        (call := functools.partial(launch, kernel, *inputs, **pick))()
        graphs.append(graph_of(call, 0.1))
    rounds = [[counted(graph, ROUND_S)[0] / calls for graph, calls in graphs] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("list", "space", "triton", "ours", "search"))
    parser.add_argument("--kernel", choices=KERNELS, default="matmul")
    options = parser.parse_args()
    if options.what == "list":
        ours, peer = (in_new_process(options.kernel, way) for way in ("ours", "triton"))
        print(f"It is done {peer['seconds'] / ours['seconds']:.1f} times sooner.")
    elif options.what == "space":
        ours, peer = in_new_process(options.kernel, "search"), exhaustive(options.kernel)
    else:
        tune(options.kernel, options.what)
        return
    ours_ms, peer_ms = sustained_ms(options.kernel, [ours["pick"], peer["pick"]])
    print(f"Under load the pick takes {ours_ms:.4f} ms against {peer_ms:.4f} ms: {ours_ms / peer_ms - 1:+.1%}.")


if __name__ == "__main__":
    main()
