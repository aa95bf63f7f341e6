"""The runner and the observers on a real GPU. Nothing here changes its settings."""

import kernel_tuner
import numpy as np
import pytest
from kernel_tuner.observers.nvml import NVMLObserver
from kernel_tuner.observers.register import RegisterObserver

from kernel_tuner_ext import tune_kernel
from kernel_tuner_ext.observers import ClockObserver, EnergyObserver
from kernel_tuner_ext.observers.window import THROTTLED_WINDOW_S
from kernel_tuner_ext.workflows.doctor import diagnose

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("in_tmp_path")]

SIZE = 1 << 20
SOURCE = """
__constant__ float factor[1];
extern "C" __global__ void scale(float *out, float *in) {
    extern __shared__ float staged[];
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
#if fault == 1
    not valid
#endif
    staged[threadIdx.x] = in[i];
    if (fault != 2 || i != 77) out[i] = factor[0] * staged[threadIdx.x];
    if (fault == 3) out[i + (1LL << 40)] = 1;
    if (fault == 4 && i == 0) for (long long start = clock64(); clock64() - start < 8000000000LL;) {}  // about 5 s
    if (fault == 5) in[i] *= 2;
}"""


def arguments(faults, **changes):
    values = np.random.default_rng(0).random(SIZE, np.float32)
    return {
        "kernel_name": "scale",
        "kernel_source": SOURCE,
        "problem_size": SIZE,
        "arguments": [np.full(SIZE, np.nan, np.float32), values],
        "answer": [3 * values, None],
        "tune_params": {"block_size_x": [256], "fault": faults},
        "cmem_args": {"factor": np.float32([3])},
        "smem_args": {"size": "4 * block_size_x"},
        "quiet": True,
        **changes,
    }


def test_each_fault_costs_one_row():
    options = {"observers": [EnergyObserver()], "timeout": 1, "confirm": False, "smem_args": {"size": 65536}}
    rows, _ = tune_kernel(**arguments(list(range(7)), **options))
    kinds = [row.get("error_reason", "ok").partition(":")[0] for row in rows]
    assert kinds == ["ok", "compile error", "wrong answer", "illegal address", "timeout", "ok", "ok"]
    assert [row.get("restored_arguments") for row in rows[-2:]] == [[1], None]


def test_a_space_that_is_listed_while_the_gpu_opens_has_its_limit_and_is_listed_once(monkeypatch):
    limits, searchspace = [], kernel_tuner.interface.Searchspace

    def listed(tune_params, restrictions, limit):
        limits.append(limit)
        return searchspace(tune_params, restrictions, limit)

    monkeypatch.setattr(kernel_tuner.interface, "Searchspace", listed)
    space = {"block_size_x": [512, 1024, 2048], "fault": [0]}
    rows, _ = tune_kernel(**arguments([0], tune_params=space, observers=[RegisterObserver()]))
    assert ([row["block_size_x"] for row in rows], limits) == ([512, 1024], [1024])


def test_a_c_function_gets_cupy_arrays_in_the_gpus_memory():
    cupy = pytest.importorskip("cupy")
    source = """__global__ void add(float *x) { x[threadIdx.x] += 1; }
    extern "C" float host(float *x) { add<<<1, 32>>>(x); return cudaDeviceSynchronize() ? 0 : 1; }"""
    values = cupy.arange(32, dtype="f")
    ((row,), _) = tune_kernel("host", source, 1, [values], {"block_size_x": [1]}, lang="C", answer=[values + 1])
    assert (row["time"], row["restored_arguments"]) == (1, [0])


@pytest.mark.parametrize("order", "CF")
def test_a_large_argument_arrives_whole_and_in_its_layout(order):
    values = np.arange(4099 * 4801, dtype=np.int32).reshape(4099, 4801, order=order)
    source = """extern "C" __global__ void count(int *in_place, const int *values, int size) {
        const int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < size && values[i] == i) atomicAdd(in_place, 1); }"""
    given, answer = [np.int32([0]), values, np.int32(values.size)], [np.int32([values.size]), values, None]
    (row,), _ = tune_kernel("count", source, values.size, given, {"block_size_x": [256]}, answer=answer, quiet=True)
    assert row["time"] > 0


def test_bfloat16_tensors_are_passed_and_checked():
    torch = pytest.importorskip("torch")
    source = """extern "C" __global__ void negate(unsigned short *out, const unsigned short *in) {
        const int i = blockIdx.x * blockDim.x + threadIdx.x;
        out[i] = in[i] ^ (wrong && i == 9 ? 0 : 0x8000);
    }"""
    values, parameters = torch.randn(1024, dtype=torch.bfloat16), {"block_size_x": [64], "wrong": [0, 1]}
    rows, _ = tune_kernel(
        "negate", source, 1024, [torch.zeros_like(values), values], parameters, answer=[-values, None]
    )
    assert "error_reason" not in rows[0]
    assert "1 of 1024 elements are off; element 9" in rows[1]["error_reason"]


def test_stock_observers_and_cupy_arguments_work_on_our_runner():
    cupy = pytest.importorskip("cupy")
    given = arguments([0], observers=[RegisterObserver(), NVMLObserver(["nvml_energy", "core_freq"])])
    given["arguments"] = list(map(cupy.asarray, given["arguments"]))
    ((row,), _) = tune_kernel(**given)
    assert min(row["num_regs"], row["nvml_energy"], row["core_freq"]) > 0


@pytest.mark.parametrize("lang", ["cupy", "nvcuda"])
def test_our_observers_agree_in_stock_kernel_tuner_and_on_our_runner(lang):
    pytest.importorskip("cupy" if lang == "cupy" else "cuda.bindings")
    ((ours,), _) = tune_kernel(**arguments([0]), observers=[EnergyObserver(), ClockObserver()], confirm=False)
    ((stock,), _) = kernel_tuner.tune_kernel(**arguments([0], lang=lang), observers=[EnergyObserver(), ClockObserver()])
    assert stock["sustained_time"] == pytest.approx(ours["time"], rel=0.1)
    assert stock["nvml_energy"] == pytest.approx(ours["nvml_energy"], rel=0.15)
    assert stock["core_freq"] > 0


def test_the_fallback_sources_agree_with_the_samples():
    def power(source):
        return kernel_tuner.tune_kernel(**arguments([0], lang="cupy"), observers=[EnergyObserver(source=source)])[0][0][
            "nvml_power"
        ]

    assert [power(source) for source in ("counter", "instant_power", "average_power")] == [
        pytest.approx(power("samples"), rel=0.06)
    ] * 3


def test_a_uuid_that_cupy_cuts_short_still_leads_nvml_to_the_gpu(monkeypatch):
    runtime = pytest.importorskip("cupy").cuda.runtime
    properties = runtime.getDeviceProperties(0)
    monkeypatch.setattr(runtime, "getDeviceProperties", lambda _: properties | {"uuid": properties["uuid"][:6]})
    observer = NVMLObserver(["core_freq"])
    _, env = kernel_tuner.tune_kernel(**arguments([0], lang="cupy"), observers=[observer])
    assert observer.nvml.uuid == f"GPU-{env['uuid']}"


def triple(size, lang):
    """The row of a kernel that is the same in CUDA and in OpenCL."""
    source, platform = "__global__ void k(float *a, float *b) { int i = blockIdx.x * 256 + threadIdx.x;", 0
    if lang == "opencl":
        source = "__kernel void k(__global float *a, __global float *b) { int i = get_global_id(0);"
        names = [each.name for each in pytest.importorskip("pyopencl").get_platforms()]
        if "NVIDIA CUDA" not in names:
            pytest.skip("needs NVIDIA's OpenCL driver")
        platform = names.index("NVIDIA CUDA")
    values = np.random.default_rng(0).random(size, np.float32)
    given = ("k", source + "a[i] = 3 * b[i]; }", size, [np.zeros_like(values), values], {"block_size_x": [256]})
    options = {"answer": [3 * values, None], "observers": [EnergyObserver()], "confirm": False, "quiet": True}
    return tune_kernel(*given, platform=platform, **options)[0][0]


def test_a_long_kernel_takes_the_same_energy_through_opencl():
    opencl, cuda = triple(64 * SIZE, "opencl"), triple(64 * SIZE, "cuda")
    assert opencl["time"] == pytest.approx(cuda["time"], rel=0.1)
    assert opencl["nvml_energy"] == pytest.approx(cuda["nvml_energy"], rel=0.1)


def test_the_window_of_a_short_opencl_kernel_ends_when_it_has_enough_readings():
    row = triple(SIZE, "opencl")
    print(row, triple(SIZE, "cuda"))
    assert row["nvml_energy"] == pytest.approx(row["nvml_power"] * row["time"] / 1000, rel=0.25)
    assert row["energy_window"] < 1000 * THROTTLED_WINDOW_S


def test_a_cold_l2_slows_a_kernel_whose_arguments_fit_it_and_not_one_that_streams():
    source = """extern "C" __global__ void add(float4 *out, const float4 *in) {
        const int i = blockIdx.x * blockDim.x + threadIdx.x;
        out[i] = in[i];
    }"""

    def row(size, l2):
        given = [np.zeros(size, "f"), np.random.default_rng(0).random(size, "f")]
        options = {"observers": [EnergyObserver()], "confirm": False, "l2": l2, "quiet": True}
        return tune_kernel("add", source, size // 4, given, {"block_size_x": [256]}, **options)[0][0]

    warm, cold = row(2 * SIZE, "warm"), row(2 * SIZE, "cold")
    print(warm, cold)
    assert 1.2 < cold["time"] / warm["time"] < 4
    assert cold["nvml_energy"] > 1.2 * warm["nvml_energy"]
    warm, cold = row(48 * SIZE, "warm"), row(48 * SIZE, "cold")
    print(warm, cold)
    assert (cold["time"], cold["nvml_energy"]) == pytest.approx((warm["time"], warm["nvml_energy"]), rel=0.06)


def test_the_doctor_finds_the_sensor_and_respects_read_only():
    findings = {finding.topic: finding for finding in diagnose()}
    assert findings["GPU 0 energy"].available
    assert "KTE_READ_ONLY" in findings["GPU 0 sweeps"].advice
