"""The vendor's library beside a tuned workload: the right call, its place in the cache, and the summary."""

import ctypes
import json

import numpy as np
import pytest
from kernel_cases import by_name, inputs_of, three_factors
from support import ROOT, stand_in

from kernel_tuner_ext.analysis import plot_front
from kernel_tuner_ext.caches import read_cache, read_document
from kernel_tuner_ext.caches.maintenance import merge_caches
from kernel_tuner_ext.compiler.evaluate import evaluate
from kernel_tuner_ext.compiler.library import baselines_of
from kernel_tuner_ext.sketches import Axis, Sketch, Tensor, Workload
from kernel_tuner_ext.sketches.network.nodes import Node, convolution
from kernel_tuner_ext.workflows.tune_sketches import TuneOptions, tune_sketches

I, J, K = Axis("i", 4), Axis("j", 5), Axis("k", 6)  # noqa: E741
X = Tensor("X", (4, 6))
GROUPED = Node([[2, 6, 9], [4, 3, 2], [4]], [2, 4, 4], {"group": 2, "dilations": [2], "strides": [2]})
CALLS = [
    ("matmul:3,4,5", ["matmul"]),
    ("matmul_nt:1,4,5,bias,gelu", ["linear and gelu"]),
    ("bmm_tn:2,3,4,5,scale=2,residual,silu", ["matmul and silu"]),
    ("conv2d_bias_relu:2,6,7,4,3,3,3,2,1", ["conv2d and relu", "conv2d and relu, channels last"]),
    ("conv2d:1,6,7,4,3,2,3,1,[0,2,1,0],residual", ["conv2d", "conv2d, channels last"]),
    ("conv2d_nhwc:2,6,6,4,3,1,1,2,0,bias,relu6", ["conv2d and relu6", "conv2d and relu6, channels last"]),
    ("conv3d:[1,2,3,4,5],[3,2,3,2,3]", ["conv3d", "conv3d, channels last"]),
    ("depthwise:2,3,6,6,3,3,bias", ["conv2d", "conv2d, channels last"]),
    ("depthwise_nhwc:[2,5,5,3],[3,3,3,2]", ["conv2d", "conv2d, channels last"]),
    ("pool:max,2,3,7,7,3,3,2,[2,0,1,1]", ["max_pool2d", "max_pool2d, channels last"]),
    ("pool:avg,1,3,7,7,3,3,2,1", ["avg_pool2d", "avg_pool2d, channels last"]),
    ("pool:avg,2,3,7,7,7,7,1,0", ["mean"]),
    ("reduction:[3,4,5],[0,2],true", ["sum"]),
    ("reduction:[3,4],null", ["sum"]),
    ("relu:3,4", ["relu"]),
    (convolution(GROUPED).workload, ["conv1d"]),
    (Workload("norm", [I], [K], [X[I, K], X[I, K]]), ["sum"]),
    (Workload("turned", [J, I], [K], [X[I, K], Tensor("B", (5, 6))[J, K]]), ["einsum"]),
    (three_factors(np.random.default_rng(0))[0], []),  # it reads a diagonal
]


@pytest.mark.slow
@pytest.mark.parametrize(("workload", "names"), CALLS, ids=lambda each: getattr(each, "name", None))
def test_each_of_pytorchs_calls_gives_the_answer(workload, names):
    torch, workload = pytest.importorskip("torch"), by_name(workload) if isinstance(workload, str) else workload
    variants, inputs = baselines_of(workload)[0].variants, inputs_of(workload)
    assert list(variants) == names
    for each in variants.values():
        result = each.function(*each.arrange(*map(torch.from_numpy, inputs)))
        np.testing.assert_allclose(result.numpy().ravel(), evaluate(workload, inputs).ravel(), atol=1e-5)


@pytest.mark.parametrize("text", ["reduction:[3,4,5],1", "relu:3,4,bias,relu6", "pool:max,2,3,4,4,4,4,1,0"])
def test_cupys_calls_give_the_answer_in_numpy(text):
    (call,), inputs = baselines_of(by_name(text))[1].variants.values(), inputs_of(by_name(text))
    np.testing.assert_allclose(call.function(np, *inputs), evaluate(by_name(text), inputs), atol=1e-5)


@pytest.mark.parametrize("form", ["matmul", "matmul_nt", "matmul_tn", "bmm_tt"])
@pytest.mark.parametrize("sizes", ["3,4,5", "1,4,5", "3,4,1", "3,1,5"])
def test_cublas_is_asked_for_the_product(form, sizes):
    """The arguments are read as its manual has them: column-major, with leading dimensions of at least a column."""
    workload = by_name(f"{form}:{'2,' * form.startswith('bmm')}{sizes}")
    arrays, (gemm,) = (
        [*inputs_of(workload), np.zeros(workload.output.shape, "f")],
        baselines_of(workload)[1].variants.values(),
    )
    turn_a, turn_b, m, n, k, _, *rest = gemm.call_arguments([array.ctypes.data for array in arrays])

    def matrices(pointer, _, leading, stride, rows, columns, is_turned):
        shape = (rest[-3], *(rows, columns)[:: -1 if is_turned else 1])
        assert leading >= shape[1]
        start = np.ctypeslib.as_array(ctypes.cast(pointer, ctypes.POINTER(ctypes.c_float)), [1])
        view = np.lib.stride_tricks.as_strided(start, shape, (4 * stride.value, 4, 4 * leading))
        return view.mT if is_turned else view

    matrices(*rest[9:13], m, n, False)[...] = matrices(*rest[:4], m, k, turn_a) @ matrices(*rest[4:8], k, n, turn_b)
    np.testing.assert_allclose(arrays[-1], evaluate(workload, arrays[:-1]), atol=1e-5)


@pytest.mark.slow
@pytest.mark.baseline
def test_a_run_measures_the_library_once_and_never_as_a_row(kte, tmp_path):
    pytest.importorskip("torch")
    workloads = ["conv2d:1,8,8,4,4,3,3,bias", "relu:4096"]
    command = [
        "tune",
        *workloads,
        "relu:4096,bfloat16",
        "--dtype",
        "bfloat16",
        "--cache",
        tmp_path,
        "--backend",
        "opencl",
    ]
    status, out, errors = kte(*command, "--budget", 2)
    assert status == 0, errors
    assert out.count("Baseline: PyTorch 2.") == out.count("× its speed") == 2
    assert "tile" in out and "x_thread" not in out
    caches = sorted(tmp_path.glob("*bfloat16*.json"))
    before = [read_document(cache) for cache in caches]
    assert [len(each.rows) for each in before] == [2, 2]
    assert "x_thread=" in kte("pareto", caches[0], "--parameters")[1]

    summaries = json.loads(kte(*command, "--budget", 3, "--json")[1])["caches"]
    assert [read_document(cache).header["baselines"] for cache in caches] == [x.header["baselines"] for x in before]
    for summary in summaries:
        (baseline,) = summary["baselines"]
        assert baseline["speedup"] == pytest.approx(baseline["time"] / summary["front"][0]["time"])


def test_a_missing_library_is_named_with_its_reason(kte, tmp_path):
    command = ["tune", "matmul:2,2,2", "--budget", 1, "--backend", "opencl", "--cache"]
    assert "No baseline. PyTorch: it is not installed; cuBLAS: " in kte(*command, tmp_path / "a.json")[1]
    assert "aseline" not in kte(*command, tmp_path / "b.json", "--no-baseline")[1].replace(str(tmp_path), "")


@pytest.mark.slow
@pytest.mark.baseline
def test_the_library_gets_the_energy_windows_of_the_rows(tmp_path):
    pytest.importorskip("torch")
    options = TuneOptions(budget=1, backend="opencl", hardware=stand_in(tmp_path), l2="cold", confirm=False)
    (cache,) = tune_sketches([Sketch.from_workload("relu:4000000")], tmp_path / "c.json", options)
    (entry,) = read_document(cache).header["baselines"]
    assert entry["nvml_energy"] > 0 and entry["call"] == "relu"


def with_baselines(path, *entries):
    document = read_document(ROOT / "caches/conv2d_h100.json.gz")
    path.write_text(json.dumps(document.header | {"baselines": entries, "cache": document.rows}))
    return path


def test_the_summary_and_the_plot_say_what_was_gained_and_lost(kte, tmp_path):
    table = read_cache(ROOT / "caches/conv2d_h100.json.gz")
    entry = {
        "library": "PyTorch",
        "call": "conv2d",
        "time": 2 * table.time.min(),
        "nvml_energy": table.nvml_energy.min() / 4,
    }
    cache, verdict = (
        with_baselines(tmp_path / "c.json", entry),
        "has 2.00× its speed, and the most frugal has 0.25× its work",
    )
    assert verdict in kte("pareto", cache)[1]
    assert len(read_cache(cache)) == len(table)
    for objectives in (None, ["time"]):
        plot_front(read_cache(cache), plot := tmp_path / f"{objectives}.svg", objectives)
        assert "the fastest row has 2.00× its speed" in plot.read_text()


@pytest.mark.parametrize(
    "entry", [7, {"library": "x", "time": "fast"}, {"library": "x", "time": 1, "nvml_gr_clock": 5}]
)
def test_an_edited_entry_does_no_harm(kte, tmp_path, entry):
    assert kte("pareto", with_baselines(tmp_path / "c.json", entry), "--plot", tmp_path / "p.png")[0] == 0


def test_merging_keeps_the_measured_baseline(tmp_path):
    measured, absent = {"library": "PyTorch", "time": 1.0}, {"library": "PyTorch", "absent": "it is not installed"}
    merge_caches(
        [with_baselines(tmp_path / "a.json", measured), with_baselines(tmp_path / "b.json", absent)],
        tmp_path / "c.json",
    )
    assert read_document(tmp_path / "c.json").header["baselines"] == [measured]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("relu:8 relu:9 --cache {file}", "need a cache each"),
        ("relu:8 model.onnx --cache {folder}", "tuned alone"),
        ("relu:8 matmul:1,2 --cache {folder}", "matmul:M,K,N"),
        ("relu:8 matmul:40000,40000,40000 --cache {folder}", "Tune a smaller"),
    ],
)
def test_a_mistake_in_any_workload_is_refused_before_the_first_is_tuned(kte, tmp_path, arguments, cause):
    (tmp_path / "file").touch()
    status, _, errors = kte("tune", *arguments.format(file=tmp_path / "file", folder=tmp_path / "out").split())
    assert (status, cause in errors, (tmp_path / "out").exists()) == (2, True, False)


@pytest.mark.slow
@pytest.mark.baseline
def test_an_answer_with_minus_infinity_gets_its_baseline(tmp_path):
    pytest.importorskip("torch")
    sketch = Sketch.from_workload("pool:max,1,2,8,8,2,2,2,2")  # the outer windows have only padding
    (path,) = tune_sketches([sketch], tmp_path / "c.json", TuneOptions(budget=1, backend="opencl"))
    (baseline,) = read_document(path).header["baselines"]
    assert baseline["time"] > 0
