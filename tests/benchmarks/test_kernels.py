"""The kernels' benchmark, as far as it goes without a GPU."""

import json

import pytest
from support import ROOT, run_script

from kernel_tuner_ext.core import Kernel
from kernel_tuner_ext.sketches import Sketch
from kernel_tuner_ext.tuning import DevicePool


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return pytest.importorskip("kernels")


def test_only_the_sectors_that_are_needed_count(benchmark):
    workload = Sketch.from_workload("pool:avg,1,1,4,32,1,1,[2,16],VALID").workload
    assert benchmark.touched_bytes(workload) == 32 * (2 * 2 + 1)


@pytest.mark.slow
def test_a_winner_is_checked_timed_and_reported_and_a_wrong_peer_is_refused(benchmark, tmp_path):
    sketch, comparer = Sketch.from_workload("relu:8,8"), benchmark.SideBySide("opencl", 0.1)
    kernel = sketch.kernel({"threads": 8}, "opencl")
    with DevicePool(comparer.spec) as devices:
        cases = benchmark.Cases(None, tmp_path, devices, comparer, 1)
        case = cases.tuned("relu", sketch, 1, {"torch": kernel})
    assert case["configurations"] > case["failed"] == 0
    result = {"cases": {"relu": case | {"bytes": 512}, "copy": {"bytes": 1024, "torch": case["ours"]}}}
    (tmp_path / "result.json").write_text(json.dumps(result))
    assert run_script("benchmarks/kernels.py", "-o", tmp_path, cwd=tmp_path).count("| 0.5 | - | - |") == 2
    wrong = Kernel(kernel.source.replace("x < 0.0f", "x > 0.0f"), kernel.launches)
    with pytest.raises(ArithmeticError, match="peer is wrong"):
        comparer.compare(cases.data(sketch.workload), {"peer": wrong})


def test_tvms_kernels_get_their_arguments_in_their_own_order(benchmark, corpus):
    assert benchmark.tvm_kernel(corpus, "allkernels.json.A100", 0).launches[0].arguments == (2, 0, 1)
    pooling = benchmark.tvm_kernel(corpus, "a100_pooling.log", 131)
    assert [launch.arguments for launch in pooling.launches] == [(0, 2), (1, 2)]
    assert pooling.workspace_bytes == (4 * 128 * 168 * 42 * 42,)


@pytest.mark.slow
def test_a_shape_is_tuned_and_timed_beside_both_of_pytorchs_layouts(tmp_path):
    pytest.importorskip("torch")
    options = "-o", tmp_path, "--dtype", "bfloat16", "--shapes", 5, "--seconds", 1, "--backend", "opencl"
    assert "| conv2d:1,56,56,256,64,1,1,1,0 |" in run_script("benchmarks/beside_pytorch.py", *options, cwd=tmp_path)
    (case,) = json.loads((tmp_path / "result.json").read_text())["cases"].values()
    assert all(case[side][key] > 0 for side in ("ours", "torch") for key in ("ms", "cold_ms", "error"))
