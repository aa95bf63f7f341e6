"""Pipelined schedules, and untiled ones with vectors: their kernels against NumPy, in OpenCL and as CUDA on a CPU."""

import ctypes
import dataclasses
import math
import re
import subprocess

import numpy as np
import pytest
from kernel_cases import (
    GUARD,
    average_pool,
    by_name,
    check,
    conv2d_bias_relu,
    conv3d,
    convolve,
    depthwise,
    depthwise_nhwc,
    draw_schedule,
    inputs_of,
    max_pool,
    reduction,
    three_factors,
)
from support import ROOT, needs

from kernel_tuner_ext.backends.nvrtc import NvrtcCompiler
from kernel_tuner_ext.compiler import generate, resource_usage
from kernel_tuner_ext.compiler.rounding import tolerance
from kernel_tuner_ext.compiler.templates.block_reduce import BlockReduceSchedule
from kernel_tuner_ext.compiler.templates.elementwise import ElementwiseSchedule
from kernel_tuner_ext.compiler.templates.pipelined import PipelinedSchedule, PipelinedSpace
from kernel_tuner_ext.core import DeviceInfo


def matmul(rng):
    sizes = rng.choice([1, 3, 4, 7, 8, 12, 16, 17, 24, 40], 3)
    return by_name(f"matmul:{','.join(map(str, sizes))}"), lambda a, b: a.astype(float) @ b


def conv2d(rng):
    """With channels enough for several iterations and for wide copies of the filter."""
    (h, w), c, f = rng.choice([4, 5, 7, 8], 2), rng.choice([7, 8, 12, 16]), rng.choice([3, 4, 8])
    k, stride = int(rng.choice([1, 3, 3])), int(rng.choice([1, 1, 2]))
    workload = by_name(f"conv2d:1,{h},{w},{f},{c},{k},{k},{stride},{k // 2}")
    return workload, lambda a, b: convolve(a, b, (stride, stride), [(k // 2, k // 2)] * 2)


def relu(rng):
    return by_name(f"relu:{rng.integers(1, 9)},{4 * rng.integers(1, 30)}"), lambda a: a * (a > 0)


def aligned_sum(rng):
    shape, axis = (4 * rng.integers(1, 12, 2)).tolist(), int(rng.integers(2))
    return by_name(f"reduction:{shape},{axis}"), lambda a: a.astype(float).sum(axis)


def draw_pipelined(rng, workload):
    while True:
        layouts = rng.integers(0, 3, len(workload.reads)).tolist()
        further = {"stages": rng.integers(1, 5), "reduce_threads": rng.choice([0, 0, 2, 3, 4, 5])}
        further |= {"min_blocks": rng.integers(3), **{f"layout_{i}": kind for i, kind in enumerate(layouts)}}
        schedule = PipelinedSchedule.from_params(workload, draw_schedule(rng, workload).params | further)
        if schedule.threads <= 48 and schedule.shared_bytes <= 32768:
            return schedule


def draw_wide(rng, workload):
    kind = BlockReduceSchedule if workload.reduce_axes and rng.integers(2) else ElementwiseSchedule
    vector = max(width for width in (0, 2, rng.choice([2, 4, 4])) if not width or kind.items(workload) % width == 0)
    repeats = rng.choice([0, 2, 3] if vector else [2, 3]) if kind is ElementwiseSchedule else 0
    params = {"threads": rng.choice([1, 7, 32, 40]), "unroll": rng.choice([0, 64]), "vector": vector}
    return kind.from_params(workload, params | {"repeats": repeats})


TILED = [conv2d, matmul, conv2d, conv2d_bias_relu, depthwise, depthwise_nhwc, conv3d, three_factors]
UNTILED = [relu, aligned_sum, aligned_sum, reduction, max_pool, average_pool, matmul, conv2d_bias_relu]


def drawn(seed):
    """A schedule, its workload and the reference. Two of three are pipelined."""
    rng = np.random.default_rng(seed)
    cases, draw = (TILED, draw_pipelined) if seed % 3 else (UNTILED, draw_wide)
    workload, reference = cases[seed % len(cases)](rng)
    return draw(rng, workload), workload, reference


@pytest.mark.parametrize("seed", range(18))
def test_on_opencl(seed):
    check(*drawn(seed))


def cuda_on_cpu(folder, kernels):
    """A function for each kernel that runs it on arrays. A misaligned vector is reported on standard error."""
    parts = ['#include "cuda_on_cpu.h"']
    for number, kernel in enumerate(kernels):
        (launch,) = kernel.launches
        arguments = ", ".join(f"arrays[{n}]" for n in range(len(re.findall(r"\w+_global[,)]", kernel.source))))
        parts += [
            kernel.source.replace(f"{launch.name}(", f"kernel{number}("),
            f'extern "C" void run{number}(float** arrays) {{',
            f"  launcher(kernel{number}, {launch.grid[0]}, {launch.block[0]}, 0, nullptr)({arguments});\n}}",
        ]
    (folder / "kernels.cpp").write_text("\n".join(parts))
    options = ["-std=c++20", "-pthread", "-shared", "-fPIC", "-fsanitize=alignment", f"-I{ROOT}/tests"]
    subprocess.run(["g++", *options, "kernels.cpp", "-o", "kernels.so"], cwd=folder, check=True)
    library = ctypes.CDLL(str(folder / "kernels.so"))
    return [getattr(library, f"run{number}") for number in range(len(kernels))]


def output_of(function, workload, inputs):
    """Every buffer lies between NaNs, so a read or a write beyond it shows."""
    tensors = (*inputs, np.full(workload.output.shape, np.nan))
    arrays = [np.pad(tensor.ravel(), GUARD, constant_values=np.nan).astype("f") for tensor in tensors]
    function((ctypes.c_void_p * len(arrays))(*(array[GUARD:].ctypes.data for array in arrays)))
    assert np.isnan(np.r_[arrays[-1][:GUARD], arrays[-1][-GUARD:]]).all()
    return arrays[-1][GUARD:-GUARD].reshape(workload.output.shape)


@pytest.mark.slow
@needs("g++")
def test_cuda_on_a_cpu(tmp_path, capfd, seeds=range(100, 196)):
    cases = [case for case in map(drawn, seeds) if math.prod(resource_usage(case[0])[:2]) < 2000]
    kernels = [generate(schedule) for schedule, _, _ in cases]
    for (schedule, workload, reference), function in zip(cases, cuda_on_cpu(tmp_path, kernels), strict=True):
        inputs = inputs_of(workload)
        output = output_of(function, workload, inputs)
        np.testing.assert_allclose(output, reference(*inputs), atol=tolerance(workload), err_msg=str(schedule))
    assert capfd.readouterr().err == ""
    for feature in (r"copy_2\(to", r"copy_4\(to", r"await_copies<2>", r"sum \+=", r"float4 \w+_vector"):
        assert sum(bool(re.search(feature, kernel.source)) for kernel in kernels) > 1, feature


CONVOLUTION = by_name("conv2d:1,7,7,8,22,3,3")
SPLIT = PipelinedSpace(CONVOLUTION, DeviceInfo()).schedule(
    (*(1, 1, 1), *(1, 2, 4), *(1, 7, 1), *(1, 1, 7), *(1, 2), *(1, 3), *(1, 3), 0, 3, 2, 1, 2, 2)
)


@pytest.mark.slow
@needs("g++")
def test_a_copy_that_is_not_waited_for_shows_on_a_cpu(tmp_path):
    kernel, inputs = generate(SPLIT), inputs_of(CONVOLUTION)
    hasty = dataclasses.replace(kernel, source=kernel.source.replace("await_copies<1>", "await_copies<2>"))
    right, wrong = (output_of(function, CONVOLUTION, inputs) for function in cuda_on_cpu(tmp_path, [kernel, hasty]))
    np.testing.assert_allclose(right, convolve(*inputs, (1, 1), [(1, 1)] * 2), atol=1e-4)
    assert np.isnan(wrong).any()


@pytest.mark.parametrize("architecture", [70, 75, 80, 90])
def test_nvrtc_compiles_and_copies_asynchronously_where_it_can(architecture):
    if architecture not in pytest.importorskip("cupy").cuda.nvrtc.getSupportedArchs():
        pytest.skip("this NVRTC has dropped the architecture")
    for schedule in (SPLIT, ElementwiseSchedule(by_name("relu:40,30"), 64, 0, 4, 2)):
        kernel = generate(schedule)
        names = [kernel.launches[0].name]
        assert NvrtcCompiler().compile(kernel.source, names, [f"-arch=sm_{architecture}"]).error is None
        ptx = NvrtcCompiler().compile(kernel.source, names, [f"-arch=compute_{architecture}"]).code.decode()
        assert ("cp.async" in ptx) == (schedule is SPLIT and architecture >= 80)
        assert re.search(r"\.minnctapersm 2" if schedule is SPLIT else r"ld\.global(\.nc)?\.v4", ptx)
