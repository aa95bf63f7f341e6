"""Generated CUDA on a real GPU."""

import dataclasses
import json
import random
from concurrent.futures import ThreadPoolExecutor

import kernel_tuner
import pytest
from gpu_checks import failures, failures_of_all, run, sanitized
from random_points import draw_product
from support import ROOT, needs

from kernel_tuner_ext.compiler import generate
from kernel_tuner_ext.compiler.templates.block_reduce import BlockReduceSchedule
from kernel_tuner_ext.compiler.templates.elementwise import ElementwiseSchedule
from kernel_tuner_ext.compiler.templates.pipelined import PipelinedSpace
from kernel_tuner_ext.compiler.templates.tiled import TiledSpace
from kernel_tuner_ext.core import DeviceInfo, Kernel
from kernel_tuner_ext.sketches import Sketch, load_sketches

pytestmark = pytest.mark.gpu

POINTS = 28
WORKLOADS = [
    "matmul:180,96,140",
    "conv2d:2,19,24,24,12,3,4,[2,1],[1,2]",
    "conv2d_bias_relu:1,14,14,24,8,3,3",
    "conv3d:[1,4,6,8,10],[12,4,3,2,3]",
    "depthwise:4,12,23,23,5,5,2",
    "depthwise_nhwc:[2,12,10,8],[3,3,8,6]",
    "pool:max,3,20,33,30,7,6,2",
    "pool:avg,3,20,33,30,3,3,2",
    "reduction:[21,50,1500],2",
    "reduction:[30,17,41,9],[0,2],true",
    "relu:7,111,130",
]
BEYOND_STATIC = (1, 16, 1, 4, 1, 16, 1, 4, 32, 4, 4, 2, 64)


@pytest.fixture
def devices(pools):
    return pools[0]


def replay_of(records, device):
    """A problem and the configurations that are exactly these records of one workload."""
    problem = Sketch(records[0].task, records).problem("cuda", device)
    assert {problem.space.schedule(config) for config in problem.priors} == {record.schedule for record in records}
    return problem, list(problem.priors)


def test_random_configurations_of_every_template_are_right(pools, devices):
    problems = [Sketch.from_workload(text).problem("cuda", devices.info.device) for text in WORKLOADS]
    jobs = [(problem, problem.space.sample(POINTS, random.Random(0))) for problem in problems]
    templates = [problem.space.schedule(config).template for problem, configs in jobs for config in configs]
    assert len(templates) > 300
    assert min(map(templates.count, ("tiled", "pipelined", "serial", "cooperative"))) > 30
    assert failures_of_all(pools, jobs) == []


def test_the_parameters_that_ansor_lacks_are_right(pools, devices):
    """Every value of each, in schedules that are small enough to compile at once."""
    jobs, seen = [], {}
    for text in [*WORKLOADS, "conv2d:1,7,7,32,100,3,3", "relu:64,52", "reduction:[40,1000],1"]:
        problem = Sketch.from_workload(text).problem("cuda", devices.info.device)
        space = problem.space
        drawn = {config: space.schedule(config).params for config in space.sample(60, random.Random(1))}
        beyond = (config for config, params in drawn.items() if any(map(params.get, ("stages", "vector", "repeats"))))
        configs = [config for config in beyond if space.features(config)["iteration_products"] < 700][:7]
        jobs.append((problem, configs))
        for name, value in (pair for config in configs for pair in drawn[config].items()):
            seen.setdefault(name, set()).add(value)
    assert [len(seen[name]) for name in ("stages", "layout_1", "min_blocks", "vector", "repeats")] == [4, 3, 5, 3, 4]
    assert len(seen["reduce_threads"]) > 5
    assert failures_of_all(pools, jobs) == []


def test_products_with_packed_operands_are_right(pools, devices):
    jobs = []
    for sketch, schedule in (draw_product(seed, devices.info.device, 3) for seed in range(30)):
        problem, kernel = sketch.problem("cuda", devices.info.device), generate(schedule)
        jobs.append((dataclasses.replace(problem, candidate=lambda _, x=kernel: x), problem.space.initial_configs[:1]))
    assert failures_of_all(pools, jobs) == []


def test_the_baseline_records_are_right(pools, devices, corpus):
    rows = json.loads((corpus / "ansor/tvm-kernels/h100-times.json").read_text())["rows"]
    by_task = {}
    for name in dict.fromkeys(row["log"] for row in rows):
        lines = [row["line"] + 1 for row in rows if row["log"] == name]
        for record in load_sketches(corpus / "ansor/logs" / name).records:
            if record.line in lines:
                by_task.setdefault(record.task, []).append(record)
    assert sum(map(len, by_task.values())) == 27
    assert failures_of_all(pools, [replay_of(records, devices.info.device) for records in by_task.values()]) == []


def test_records_that_do_not_divide_or_have_an_epilogue_are_right(pools, devices, corpus):
    logs = [
        load_sketches(corpus / "ansor/logs" / name) for name in ("a100_matmul.log_droplet.log", "ansor_conv2d_v02.json")
    ]
    timed = [[record for record in log.records if record.time_ms][-12:] for log in logs]
    assert failures_of_all(pools, [replay_of(records, devices.info.device) for records in timed]) == []


def test_tiles_beyond_static_shared_memory_run(devices):
    problem = Sketch.from_workload("matmul:256,256,256").problem("cuda", devices.info.device)
    config = problem.space.join("tiled", BEYOND_STATIC)
    assert problem.candidate_of(config).launches[0].dynamic_shared_bytes == 65536
    assert failures(problem, devices, [config]) == []


def test_an_output_that_is_not_written_is_caught(devices):
    problem = Sketch.from_workload("matmul:64,64,64").problem("cuda", devices.info.device)

    def short_of_one_block(params):
        kernel = problem.candidate(params)
        return Kernel(kernel.source, (dataclasses.replace(kernel.launches[0], grid=(3, 1, 1)),))

    config = problem.space.join("tiled", (1, 16, 1, 2, 1, 16, 1, 2, 4, 4, 1, 1, 64))
    assert failures(problem, devices, [config]) == []
    (row,) = failures(dataclasses.replace(problem, candidate=short_of_one_block), devices, [config])
    assert row["error_reason"].startswith("wrong answer: argument 2: 1024 of 4096 elements are off")


def test_stock_kernel_tuner_tunes_the_bounded_space():
    arguments = Sketch.from_workload("conv2d:1,14,14,32,16,3,3").tune_kernel_arguments("cuda", max_size=4)
    rows, _ = kernel_tuner.tune_kernel(**arguments, quiet=True)
    assert len(rows) > 1
    assert all(row["time"] > 0 for row in rows)


@needs("cmake", "nvcc")
def test_a_standalone_export_builds_checks_and_times(kte, tmp_path):
    assert kte("export", ROOT / "sketches/conv2d.json", "--record", 0, "-o", tmp_path)[0] == 0
    project = tmp_path / "standalone0"
    steps = [run(project, *command.split()) for command in ("cmake -B build", "cmake --build build", "build/main")]
    assert [status for status, _ in steps] == [0, 0, 0], steps
    assert "No GPU was detected" not in steps[0][1]
    print(steps[2][1])
    assert "right:" in steps[2][1]
    assert 1e-3 < float(steps[2][1].partition("time: ")[2].split()[0]) < 10


def sanitizer_sample():
    """Small kernels with what could go wrong: tiles that overhang, padding, vectors, and ragged warps."""
    tilings = [
        (TiledSpace, "matmul:70,128,64", BEYOND_STATIC),
        (TiledSpace, "matmul:37,18,29", (2, 5, 1, 1, 1, 8, 2, 3, 2, 2, 3, 4, 0)),
        (
            TiledSpace,
            "conv2d_bias_relu:1,9,8,6,4,3,3,2",
            (*(1, 1, 1, 1), *(1, 4, 1, 1), *(1, 3, 1, 1), *(1, 4, 1, 2), *(3, 1, 1, 2, 1, 3), 4, 2, 64),
        ),
        (
            TiledSpace,
            "depthwise_nhwc:[1,5,5,4],[3,3,4,3]",
            (*(1, 1, 1, 1), *(1, 3, 1, 1), *(1, 3, 2, 1), *(1, 5, 1, 1), *(1, 3, 1, 2), 2, 4, 16),
        ),
        (PipelinedSpace, "matmul:30,52,40", (*(1, 4, 4), *(1, 4, 4), *(1, 4), 0, 3, 3, 2, 1, 0)),
        (
            PipelinedSpace,
            "conv2d:1,7,7,8,20,3,3",
            (*(1, 1, 1), *(1, 2, 4), *(1, 7, 1), *(1, 1, 7), *(1, 2, 1, 3, 1, 3), 0, 2, 4, 1, 1, 2),
        ),
    ]
    untiled = [
        (ElementwiseSchedule, "pool:max,2,3,9,9,3,3,2", 64),
        (BlockReduceSchedule, "reduction:[5,150],1", 21),
        (BlockReduceSchedule, "pool:avg,1,3,9,9,9,9,4", 70),
    ]
    schedules = [kind(Sketch.from_workload(text).workload, DeviceInfo()).schedule(c) for kind, text, c in tilings]
    schedules.append(ElementwiseSchedule(Sketch.from_workload("relu:10,30").workload, 32, 0, 4, 2))
    return schedules + [kind(Sketch.from_workload(text).workload, threads) for kind, text, threads in untiled]


@needs("nvcc", "compute-sanitizer")
def test_the_sanitizer_finds_nothing_but_a_planted_race(devices, tmp_path):
    products = [draw_product(seed, devices.info.device)[1] for seed in range(3)]  # with 0, 1 and 2 operands packed
    sample = [(schedule.workload, generate(schedule)) for schedule in (*products, *sanitizer_sample())]
    workload, kernel = sample[-1]
    sample.append((workload, Kernel(kernel.source.replace("__syncthreads();", ""), kernel.launches)))

    with ThreadPoolExecutor(len(sample)) as threads:
        *sound, (_, planted) = threads.map(lambda n: sanitized(tmp_path / str(n), *sample[n]), range(len(sample)))
    for memcheck, racecheck in sound:
        assert "right:" in memcheck and "SUMMARY: 0 errors" in memcheck, memcheck
        assert "right:" in racecheck and "SUMMARY: 0 hazards" in racecheck, racecheck
    assert "Race reported" in planted, planted


def test_right_kernels_pass_the_checks_of_long_reductions(pools):
    texts = [
        "reduction:[2048,2048],null",
        "matmul:8,65536,16",
        "conv2d_bias_relu:1,6,6,8,4096,3,3",
        "pool:avg,1,2,600,600,600,600,1,0",
        "pool:max,1,2,300,300,300,300,1,0",
    ]
    problems = [Sketch.from_workload(text).problem() for text in texts]
    assert all(problem.data().checks for problem in problems)
    assert not failures_of_all(pools, [(problem, problem.space.initial_configs[:4]) for problem in problems])
