"""All types, layouts, epilogues and splits on a real GPU, and the libraries' baselines beside them."""

import dataclasses
import json
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from gpu_checks import failures_of_all, sanitized
from random_points import EPILOGUES, PATHS, contraction, memory_bound
from support import needs

from kernel_tuner_ext.backends import DeviceData, DeviceSpec
from kernel_tuner_ext.compiler import generate
from kernel_tuner_ext.compiler.ir import ITEMSIZES
from kernel_tuner_ext.sketches import Sketch

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def device(pools):
    return pools[0].info.device


def paths_for(device):
    """Clusters and wgmma take a Hopper."""
    is_hopper = device.compute_capability == 9
    usable = (pair for pair in PATHS.values() if is_hopper or pair[1].get("cluster_k") == 0)
    return [(Sketch.from_workload(text), params) for text, params in usable]


def test_each_instruction_path_is_right(pools, device):
    jobs = []
    for sketch, params in paths_for(device):
        problem, kernel = sketch.problem("cuda", device), sketch.kernel(params)
        fixed = dataclasses.replace(problem, candidate=lambda _, kernel=kernel: kernel)
        jobs.append((fixed, problem.space.initial_configs[:1]))
    assert failures_of_all(pools, jobs) == []


def test_500_random_points_are_right(pools, device):
    rng, jobs, templates = random.Random(0), [], Counter()
    while templates.total() < 500:
        kind = rng.choice([contraction] * 3 + [memory_bound])
        text = f"{kind(rng, scale=rng.choice([1, 2, 6]))},{rng.choice(list(ITEMSIZES))}{rng.choice(EPILOGUES)}"
        problem = Sketch.from_workload(text).problem("cuda", device)
        drawn = [*problem.space.initial_configs[:1], *problem.space.sample(12, rng)]
        configs = [x for x in dict.fromkeys(drawn) if problem.space.features(x)["iteration_products"] < 2000][:4]
        jobs += [(problem, configs)] * bool(configs)
        templates.update(problem.space.schedule(config).template for config in configs)
    print(templates)
    assert templates["mma"] > 80 and (templates["wgmma"] > 80 or device.compute_capability != 9)
    assert failures_of_all(pools, jobs) == []


@needs("nvcc", "compute-sanitizer")
def test_the_sanitizer_finds_nothing(device, tmp_path):
    sample = [(sketch.workload, sketch.kernel(params)) for sketch, params in paths_for(device)]
    for text in ("reduction:[300,999],null,bfloat16", "matmul:1,999,64,float16,bias", "matmul:9,2000,7"):
        space = Sketch.from_workload(text).space(device)
        splits = (space.config_of(space.params(config) | {"split_k": 4}) for config in space.initial_configs)
        schedule = space.schedule(next(config for config in splits if config in space))
        sample.append((schedule.workload, generate(schedule)))
    with ThreadPoolExecutor(len(sample)) as threads:
        reports = list(threads.map(lambda n: sanitized(tmp_path / str(n), *sample[n]), range(len(sample))))
    for memcheck, racecheck in reports:
        assert "right:" in memcheck and "SUMMARY: 0 errors" in memcheck, memcheck
        assert "right:" in racecheck and "SUMMARY: 0 hazards" in racecheck, racecheck


@pytest.mark.parametrize("text", ["matmul:64,8192,64,float16", "matmul:64,8192,64", "reduction:[2048,2048],null"])
def test_a_split_gives_the_same_bits_every_time(device, text):
    problem, backend = Sketch.from_workload(text).problem("cuda", device), DeviceSpec("CUPY").open()
    data = DeviceData(backend, problem.data())
    split = [x for x in problem.space.initial_configs if problem.space.params(x)["split_k"]][:3]
    assert split
    for config in split:
        data.activate(runnable := problem.candidate_of(config).load(backend), {})
        assert len({data.run(runnable, {})[-1].get().tobytes() for _ in range(20)}) == 1


@pytest.mark.parametrize("library", ["PyTorch", "cuBLAS and CuPy"])
def test_the_libraries_are_measured_beside_the_rows(kte, tmp_path, monkeypatch, library):
    texts = ["matmul_nt:96,200,72,bfloat16", "bmm_tn:2,64,64,64,tf32", "reduction:[64,512],1,float16"]
    if library == "PyTorch":
        pytest.importorskip("torch")
        texts += ["conv2d:1,14,14,32,16,3,3,float16,bias,relu"]
    else:
        monkeypatch.setattr("kernel_tuner_ext.backends.pytorch.installed_version", lambda: "")
    status, out, errors = kte(
        "tune", *texts, "--cache", tmp_path, "--budget", 4, "--no-confirm", "--json", "--l2", "cold"
    )
    assert status == 0, errors
    for summary in json.loads(out)["caches"]:
        (baseline,) = summary["baselines"]
        assert baseline["measured"]["library"] in library and summary["failed"] == 0
        assert 0.1 < baseline["speedup"] < 10 and 0.1 < baseline["efficiency_gain"] < 10
