"""Kernels for the CPU, compiled and run, under the answer check."""

import random
from dataclasses import replace

import pytest
from random_points import assert_right, c_runner
from support import needs

from kernel_tuner_ext.compiler import TEMPLATES, generate
from kernel_tuner_ext.core import DeviceInfo
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.sketches import Sketch

pytestmark = needs("g++")
WORKLOADS = {
    "matmul:13,20,27": ("cpu_gemm", "cpu_tiled", "cpu_plain"),
    "bmm_tt:2,9,300,17,float16,bias,gelu": ("cpu_gemm", "cpu_tiled"),
    "conv2d_bias_relu:2,9,8,6,4,3,3,2,1": ("cpu_gemm", "cpu_tiled", "cpu_plain"),
    "conv2d_nhwc:1,6,7,20,40,3,2,1,SAME,bfloat16,residual": ("cpu_gemm", "cpu_tiled"),
    "depthwise_nhwc:[1,5,6,3],[3,3,3,4]": ("cpu_gemm", "cpu_tiled", "cpu_plain"),
    "pool:max,1,3,9,8,3,2,2,1": ("cpu_plain",),
    "pool:avg,2,2,6,6,3,3,1,1": ("cpu_plain",),
    "reduction:[3,70,2],[1,2]": ("cpu_plain",),
    "relu:5,12,float16": ("cpu_plain",),
}
CASES = [(workload, template) for workload, templates in WORKLOADS.items() for template in templates]


def drawn(text, name, seed):
    """Every other tiling overhangs, as those of Droplet's logs do."""
    rng, workload, template = random.Random(seed), Sketch.from_workload(text).workload, TEMPLATES[name]
    device = DeviceInfo(
        runs_c=True, multiprocessors=3, fp32_lanes=4 << seed % 3, registers_per_thread=16, l2_bytes=1 << 14
    )
    space = template.space(workload, device, [])
    params = space.params(rng.choice([*space.sample(4, rng), *space.initial_configs[:1]]))
    for key in (
        key for key in params if seed % 2 and key.endswith(("_outer", "_middle", "_inner")) and key != "rfactor_inner"
    ):
        params[key] += rng.random() < 0.3
    return template.schedule.from_params(workload, params)


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 6))])
@pytest.mark.parametrize(("workload", "template"), CASES)
def test_random_points_are_right(workload, template, seed):
    schedule = drawn(workload, template, seed)
    assert_right(schedule.workload, c_runner(generate(schedule)))


@pytest.mark.parametrize("workload", [*WORKLOADS, "matmul_nt:1,64,5", "matmul:3,2,2"])
def test_a_space_keeps_to_its_own_rules(workload):
    sketch = Sketch.from_workload(workload)
    space = sketch.problem("c").space
    assert set(space.parts) <= {"cpu_gemm", "cpu_tiled", "cpu_plain"} and space.initial_configs
    for config in (*space.initial_configs[:2], *space.sample(4, random.Random(0))):
        assert all(each in space for each in (config, *space.neighbours(config)))
        assert space.config_for(sketch.schedule(space.params(config))) == config
        assert space.estimate_ms(config) > 0 and space.schedule(config).describe()
    with pytest.raises(InputError, match="generated in c"):
        sketch.kernel(space.params(config), "cuda")


def test_a_kernel_of_one_task_is_right_inside_its_callers_threads():
    problem = Sketch.from_workload("conv2d:1,4,4,8,2,3,3,1,1").problem(
        "c", DeviceInfo(runs_c=True, multiprocessors=1, fp32_lanes=8)
    )
    space, workload = problem.space, problem.space.workload
    config = next(each for each in space.initial_configs if space.schedule(each).template == "cpu_gemm")
    kernel, (launch,) = problem.candidate_of(config), problem.candidate_of(config).launches
    caller = f"""extern "C" void caller(const float* a, const float* b, float* c) {{
        _Pragma("omp parallel for num_threads(2)") for (int n = 0; n < 2; ++n) if (n) {launch.name}(a, b, c); }}"""
    called = replace(kernel, source=kernel.source + caller, launches=(replace(launch, name="caller"),))
    assert space.schedule(config).tasks == 1
    assert_right(workload, c_runner(called))
