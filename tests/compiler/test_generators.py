"""Generated kernels against NumPy."""

import itertools
import re
import subprocess

import kernel_cases
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernel_cases import by_name, check, convolve, depthwise_nhwc, draw_schedule, inputs_of, max_pool, run_opencl
from support import needs, tiled

from kernel_tuner_ext.compiler import generate, resource_usage
from kernel_tuner_ext.compiler.emit.indexing import Linear
from kernel_tuner_ext.compiler.evaluate import evaluate
from kernel_tuner_ext.compiler.ops import maths
from kernel_tuner_ext.compiler.reference import random_data
from kernel_tuner_ext.compiler.templates.block_reduce import BlockReduceSchedule
from kernel_tuner_ext.compiler.templates.elementwise import ElementwiseSchedule
from kernel_tuner_ext.sketches import Sketch, Tensor


@pytest.mark.parametrize("seed", range(10))
def test_matmul_on_opencl(seed):
    rng = np.random.default_rng(seed)
    workload = maths.matmul(*rng.choice([1, 3, 4, 7, 8, 12, 16, 17, 24], 3).tolist())
    a, b = inputs_of(workload)
    np.testing.assert_allclose(run_opencl(draw_schedule(rng, workload), [a, b]), a.astype(float) @ b, atol=1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_convolution_on_opencl(seed):
    rng = np.random.default_rng(seed)
    (n, channels, filters), (kh, kw) = rng.integers(1, [3, 9, 9]).tolist(), rng.integers(1, 5, 2).tolist()
    stride, padding = tuple(rng.integers(1, 4, 2).tolist()), rng.integers(0, 3, (2, 2)).tolist()
    data = Tensor("data", (n, channels, *rng.integers(4, 13, 2).tolist()))
    workload = maths.conv(data, Tensor("kernel", (filters, channels, kh, kw)), stride, padding, bias_relu=seed % 4 == 0)
    inputs = inputs_of(workload)
    expected = convolve(*inputs[:2], stride, padding)
    if workload.activations:
        expected = np.maximum(expected + inputs[2], 0)
    np.testing.assert_allclose(evaluate(workload, inputs), expected, atol=1e-12)
    np.testing.assert_allclose(run_opencl(draw_schedule(rng, workload), inputs), expected, atol=1e-4)


def cases(**counts):
    return pytest.mark.parametrize(
        ("case", "seed"), [(getattr(kernel_cases, name), s) for name in counts for s in range(counts[name])]
    )


@cases(depthwise=4, depthwise_nhwc=10, conv3d=2, three_factors=2)
def test_tiled_structure_on_opencl(case, seed):
    rng = np.random.default_rng(seed)
    workload, reference = case(rng)
    check(draw_schedule(rng, workload), workload, reference)


@cases(relu=3, max_pool=3, average_pool=3, reduction=5, conv2d_bias_relu=1, depthwise_nhwc=1, three_factors=1)
def test_serial_structure_on_opencl(case, seed):
    rng = np.random.default_rng(seed)
    workload, reference = case(rng)
    check(
        ElementwiseSchedule(workload, int(rng.choice([1, 7, 32, 100])), int(rng.choice([0, 64]))), workload, reference
    )


@cases(reduction=8, max_pool=4, average_pool=2, conv2d_bias_relu=1, three_factors=1)
def test_cooperative_structure_on_opencl(case, seed):
    rng = np.random.default_rng(100 + seed)
    workload, reference = case(rng)
    threads = [33, 7, 32, 2, 70, 1, 128, 21][seed]
    check(BlockReduceSchedule(workload, threads, int(rng.choice([0, 64]))), workload, reference)


@pytest.mark.parametrize("kind", [ElementwiseSchedule, BlockReduceSchedule])
def test_a_maximum_and_a_relu_pass_a_nan_on(kind):
    workload = by_name("pool:max,1,1,2,8,2,2,2,0,relu")
    (data,) = inputs_of(workload)
    data[0, 0, 0, 0] = data[0, 0, 1, 5] = np.nan
    assert np.isnan(run_opencl(kind(workload, 4, 0), [data])).ravel().tolist() == [True, False, True, False]


@pytest.mark.parametrize("kind", [ElementwiseSchedule, BlockReduceSchedule])
def test_the_maximum_of_a_masked_window_is_minus_infinity(kind):
    workload = by_name("pool:max,1,1,1,4,3,3,3,1")
    data = np.float32([[[[-np.inf, -np.inf, -np.inf, -2]]]])
    assert run_opencl(kind(workload, 4, 0), [data]).ravel().tolist() == [-np.inf, -2]
    assert evaluate(workload, [data]).ravel().tolist() == [-np.inf, -2]


def test_a_window_of_nothing_but_padding_can_be_checked():
    workload = by_name("pool:max,1,1,2,2,2,2,2,2")
    data = random_data(workload)
    found = run_opencl(ElementwiseSchedule(workload, 4, 0), data.arguments[:1])
    assert np.isinf(found).sum() == 8 and np.array_equal(found, data.answer[-1]) and data.atol < 1e-3


def test_same_padding_puts_the_extra_row_on_top():
    workload = Sketch.from_workload("conv2d:1,6,7,2,3,4,2,2,SAME").workload
    inputs = inputs_of(workload)
    np.testing.assert_allclose(evaluate(workload, inputs), convolve(*inputs, (2, 2), [(2, 1), (1, 0)]), atol=1e-12)


def matmul_source(vectors=(1, 1), unroll=0, size=32):
    config = (2, 4, 1, 2, 1, 4, 2, 2, 2, 4, *vectors, unroll)
    return generate(tiled(maths.matmul(size, size, size), config)).source


def test_aligned_copies_load_vectors_and_others_gather_them():
    assert re.findall(r"\(const float(\d)\*\)\((\w)_global", matmul_source((4, 2))) == [("4", "A"), ("2", "B")]
    unaligned = matmul_source((4, 2), size=33)
    assert "const float4*" not in unaligned
    assert "make_float4" in unaligned
    assert "float4" not in matmul_source()


@pytest.mark.parametrize(
    ("limit", "rolled"),
    [(0, "i_inner j_inner j_outer k_inner k_middle k_tile"), (16, "j_outer k_inner k_middle k_tile"), (128, "k_tile")],
)
def test_the_unroll_limit_decides_which_loops_stay(limit, rolled):
    lines = matmul_source(unroll=limit).splitlines()
    plain = [line for before, line in itertools.pairwise(lines) if "#pragma" not in before]
    assert sorted(set(re.findall(r"for \(int (\w+)_i =", "\n".join(plain)))) == rolled.split()


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.integers(1, 6), st.sampled_from([1, 2, 3, 4, 6, 8, 12, 24])), min_size=1, max_size=3),
    st.integers(0, 9),
    st.integers(1, 24),
    st.integers(1, 12),
)
def test_simplified_division_is_exact(terms, constant, divisor, modulus):
    value = sum((Linear.variable(f"v[{i}]", n) * step for i, (n, step) in enumerate(terms)), Linear()) + constant
    simplified = value // divisor % modulus
    grid = np.indices([n for n, _ in terms])
    expected = (sum(axis * step for axis, (_, step) in zip(grid, terms, strict=True)) + constant) // divisor % modulus
    assert (eval(str(simplified).replace("/", "//"), {"v": grid}) == expected).all()
    assert expected.max() <= simplified.maximum


@pytest.mark.slow
@needs("nvcc")
def test_cuda_compiles_and_has_the_stated_shared_memory(tmp_path):
    rng = np.random.default_rng(0)
    workloads = [Sketch.from_workload(text).workload for text in ("matmul:24,16,40", "conv2d:1,9,9,8,4,3,3")]
    schedules = [draw_schedule(rng, workload) for workload in workloads for _ in range(5)]
    schedules.append(tiled(maths.matmul(256, 256, 256), (1, 16, 1, 4) * 2 + (32, 4, 4, 2, 0)))
    schedules += [draw_schedule(rng, depthwise_nhwc(rng)[0]), ElementwiseSchedule(max_pool(rng)[0], 64, 16)]
    schedules += [BlockReduceSchedule(by_name("reduction:[4,99],1"), threads) for threads in (1, 7, 32, 70)]
    kernels = [generate(schedule) for schedule in schedules]
    source = "".join(kernel.source.replace("_kernel(", f"_kernel{i}(") for i, kernel in enumerate(kernels))
    (tmp_path / "all.cu").write_text(source)
    command = ["nvcc", "-cubin", "-arch=sm_80", "-Xptxas=-v", "all.cu"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    static = dict(re.findall(r"entry function '\w+_kernel(\d+)'.*?Used(?:[^\n]*?(\d+) bytes smem)?", report, re.S))
    totals = [int(static[str(i)] or 0) + kernel.launches[0].dynamic_shared_bytes for i, kernel in enumerate(kernels)]
    assert all(
        0 <= total - resource_usage(s).shared_bytes < 16 for total, s in zip(totals, schedules, strict=True)
    )  # alignment
