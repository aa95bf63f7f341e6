"""The tensor-core templates: their own text runs on an emulated GPU, and NVRTC compiles it for real ones."""

import dataclasses
import random
import re

import pytest
from emulator import EmulationError, emulator
from random_points import H100, MMA, PATHS, WGMMA, assert_right, contraction, draw_point, memory_bound
from support import needs

from kernel_tuner_ext.compiler import WorkloadSpace, analyse, generate, schedule_from_params
from kernel_tuner_ext.compiler.ops.lookup import with_dtype
from kernel_tuner_ext.compiler.reference import random_data
from kernel_tuner_ext.core import DeviceInfo, Kernel
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.sketches import Axis, Sketch, Tensor, Workload, silu
from kernel_tuner_ext.sketches.network.fusion import Step, fused
from kernel_tuner_ext.sketches.network.nodes import Node, convolution

SMALL_HOPPER = dataclasses.replace(H100, multiprocessors=2)  # so that a persistent block has several tiles
A100 = DeviceInfo.of_architecture(8.0, shared_bytes_per_block=163 << 10, nvrtc_options=("-arch=sm_80",))


def schedule_of(text, params):
    return Sketch.from_workload(text).schedule(params)


def emulated(schedule, kernel=None):
    return emulator(kernel or generate(schedule), len(schedule.workload.inputs) + 1)


@needs("g++")
@pytest.mark.slow
@pytest.mark.parametrize("path", PATHS)
def test_each_path_is_right(path):
    schedule = schedule_of(*PATHS[path])
    assert_right(schedule.workload, emulated(schedule))


@pytest.mark.slow
@pytest.mark.parametrize("path", PATHS)
def test_nvrtc_compiles_each_path(path):
    pytest.importorskip("cuda.pathfinder")
    from kernel_tuner_ext.backends.nvrtc import NvrtcCompiler

    text, params = PATHS[path]
    kernel = generate(schedule_of(text, params))
    for device in [H100] if params["structure"] == "wgmma" or params["cluster_k"] else [H100, A100]:
        binary = kernel.precompile(NvrtcCompiler(), device)
        assert binary.error is None
        assert set(binary.symbols) == {launch.name for launch in kernel.launches}


@needs("g++")
@pytest.mark.slow
@pytest.mark.parametrize(("template", "seed"), [*(("mma", n) for n in range(12)), *(("wgmma", n) for n in (1, 2))])
def test_random_points_are_right(template, seed):
    _, schedule = draw_point(seed, SMALL_HOPPER, [contraction], ["float16", "bfloat16", "tf32"], template)
    assert_right(schedule.workload, emulated(schedule))


@needs("g++")
@pytest.mark.slow
@pytest.mark.parametrize("params", [MMA, MMA | {"pack": 1}, WGMMA | {"pack": 1}])
def test_a_users_operator_may_read_a_tensor_twice(params):
    i, j, k, x = Axis("i", 20), Axis("j", 20), Axis("k", 21), Tensor("x", (21, 20), "float16")
    gate = Tensor("gate", (20, 20))  # in float32
    workload = Workload("gram", (i, j), (k,), (x[k, i], x[k, j]), epilogue=lambda s: silu(s / 4) * gate[j, i] + x[0, j])
    assert_right(workload, emulated(schedule_from_params(workload, params)))


@needs("g++")
@pytest.mark.slow
@pytest.mark.parametrize(
    "form", ["matmul:64,128,64,float16", "matmul_tt:64,128,64,bfloat16", "matmul_tn:64,64,64,tf32"]
)
@pytest.mark.parametrize("side", [16, 32, 64])
def test_swizzled_tiles_have_no_bank_conflicts(form, side):
    """Only reading the sums back has some, so their number does not grow with K."""
    params = MMA | {"tile_m": side, "tile_n": side, "tile_k": side, "warps_m": 1}
    schedules = [schedule_of(text, params) for text in (form, re.sub(r",\d+,", ",256,", form, count=1))]
    short, long = (emulated(each)(list(random_data(each.workload).arguments)) for each in schedules)
    assert short == long


@needs("g++")
@pytest.mark.slow
@pytest.mark.parametrize(
    ("params", "right", "wrong"),
    [
        (MMA, "await_copies<1>();", "await_copies<2>();"),
        (MMA, "await_copies<1>();\n    __syncthreads();", "await_copies<1>();"),
        (WGMMA, "await_phase(full + 8 * stage, phase);", ""),
        (WGMMA, "if (step > 0) release(previous);", "if (step + 1 < steps) release(stage);"),
    ],
)
def test_the_emulator_sees_a_missing_wait(params, right, wrong):
    schedule = schedule_of("matmul:64,512,32,float16", params)
    kernel = generate(schedule)
    source = re.sub(r"\s+".join(map(re.escape, right.split())), wrong, kernel.source)
    assert source != kernel.source
    with pytest.raises((AssertionError, EmulationError), match=r"Not equal|deadlock|arrivals"):
        assert_right(schedule.workload, emulated(schedule, dataclasses.replace(kernel, source=source)))


@pytest.mark.parametrize(
    ("text", "device", "templates"),
    [
        ("matmul:999,1001,77,float16", H100, ["wgmma", "mma"]),
        ("conv2d:1,224,224,64,3,7,7,2,3,tf32", A100, ["mma"]),
        ("matmul_nt:1,4096,512,bfloat16", A100, ["mma", "cooperative"]),
        ("matmul:1,4096,512", H100, ["tiled", "pipelined", "serial"]),
        ("matmul:64,64,64,float16", DeviceInfo.of_architecture(7.5), ["tiled", "pipelined"]),
        ("matmul:64,64,64,float16", DeviceInfo.of_architecture(10.0), ["mma"]),
        ("depthwise:1,8,14,14,3,3,float16", H100, ["tiled", "pipelined", "serial"]),
    ],
)
def test_the_templates_follow_the_type_and_the_device(text, device, templates):
    assert list(Sketch.from_workload(text).space(device).parts) == templates


@pytest.mark.parametrize("seed", range(8))
def test_all_that_a_space_offers_is_in_it_and_fits_the_device(seed):
    rng = random.Random(seed)
    device = rng.choice([H100, DeviceInfo.of_architecture(8.6, shared_bytes_per_block=99 << 10)])
    workload = Sketch.from_workload(contraction(rng, scale=4), dtype=rng.choice(["float16", "tf32"])).workload
    space = WorkloadSpace(workload, device)
    first = space.initial_configs[0]
    for config in (*space.initial_configs[:3], *space.sample(4, rng), *space.neighbours(first)[:4]):
        schedule = space.schedule(config)
        assert config in space and space.config_for(schedule) == config == space.nearest(space.params(config))
        assert 0 < analyse(schedule, device).ms < 100
        kernel = generate(schedule)
        assert max(launch.dynamic_shared_bytes for launch in kernel.launches) <= device.shared_bytes_per_block
        assert Kernel.from_json(kernel.to_json()) == kernel
        assert device is H100 or "__cluster_dims__" not in kernel.source


def test_a_schedule_moves_to_another_shape():
    small, large = (Sketch.from_workload(f"matmul:{n},512,{n},float16").space(H100) for n in (96, 2048))
    for name in ("mma", "wgmma"):
        moved = small.nearest({"structure": name, **large.parts[name].params(large.parts[name].initial_configs[0])})
        assert moved in small and small.schedule(moved).template == name


@pytest.mark.parametrize(
    ("text", "params", "cause"),
    [
        ("matmul:64,64,64", MMA, "float16, bfloat16 or tf32"),
        ("matmul:64,64,64,float16", MMA | {"tile_n": 48}, "powers of two"),
        ("matmul:64,64,64,float16", MMA | {"split_k": 3}, "would be empty"),
        ("matmul:64,64,64,float16", MMA | {"pack": 1}, "cannot be packed"),
        ("matmul:64,63,64,float16", WGMMA, "cannot take its operands"),
        ("matmul:64,64,63,tf32", WGMMA | {"pack": 1, "tma_store": 1}, "multiple of 16 bytes"),
    ],
)
def test_a_row_that_would_give_a_wrong_kernel_is_refused(text, params, cause):
    with pytest.raises(InputError, match=cause):
        schedule_of(text, params)


def test_a_schedule_is_described_as_a_person_would():
    schedule = schedule_of("conv2d:1,7,7,64,64,3,3,float16", MMA | {"split_k": 3, "cluster_k": 1, "pack": 1})
    assert ", ".join(schedule.describe()) == "mma 64x32x32 tile, 2 warps, 3 stages, split-K 3, in a cluster, packed"


@needs("g++")
@pytest.mark.slow
@pytest.mark.parametrize("template", ["mma", "wgmma"])
def test_a_networks_layer_with_a_folded_norm_is_right(template):
    node = Node([[1, 64, 6, 6], [64, 64, 3, 3]], [1, 64, 6, 6], {"pads": [1] * 4})
    steps = [Step(kind, []) for kind in ("norm", "residual", "relu6")]
    space = WorkloadSpace(fused(with_dtype(convolution(node, channels_last=True), "float16"), steps).workload, H100)
    schedule = next(each for each in map(space.schedule, space.initial_configs) if each.template == template)
    assert_right(schedule.workload, emulated(schedule))


def test_a_space_with_only_mma_names_it():
    problem = Sketch.from_workload("matmul:64,64,64,float16").problem("cuda", A100)
    assert list(problem.space.parts) == ["mma"]
    assert "mma.sync" in problem.candidate_of(problem.space.initial_configs[0]).source


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(16))
def test_an_overlapping_launch_waits_before_it_touches_memory(seed):
    pytest.importorskip("cuda.pathfinder")
    from kernel_tuner_ext.backends.nvrtc import NvrtcCompiler

    kernel = generate(draw_point(seed, H100, [contraction, memory_bound], ["float32", "float16"])[1])
    target = (kernel.architecture or "sm_90").replace("sm", "compute")
    ptx = NvrtcCompiler().compile(kernel.source, kernel.function_names, [f"-arch={target}"]).code.decode()
    for launch in kernel.launches:
        body = ptx.partition(f".entry {launch.name}(")[2].partition(".entry")[0]
        before, waits, after = body.partition("griddepcontrol.wait")
        assert bool(waits) == launch.overlaps
        assert not waits or not (re.search(r"(ld|st|shared)\.global", before) or "ld.global.nc" in after)
