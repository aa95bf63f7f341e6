"""The benchmarks that can run without a GPU, at a tiny size."""

import re

import pytest
from support import StandInNcu, needs, run_script


@pytest.mark.slow
def test_powersensor_load(tmp_path):
    printed = run_script("benchmarks/powersensor_load.py", "--seconds", 0.3, cwd=tmp_path)
    assert len(re.findall(r"serial, .* of a core, 150\.0 W", printed)) == 2


@needs("g++")
@pytest.mark.slow
def test_runner_overhead(tmp_path):
    printed = run_script("benchmarks/runner_overhead.py", "--rows", 101, cwd=tmp_path)
    assert re.findall(r"500 rows from row (\d+): mean [\d.]+ ms", printed) == ["100", "101"]


@pytest.mark.slow
def test_counters_speed_gives_an_existing_cache_its_counters(kte, tmp_path, tmp_path_factory, monkeypatch):
    StandInNcu(tmp_path_factory.mktemp("ncu"), monkeypatch)
    (failing := tmp_path / "bin" / "nvcc").parent.mkdir()
    failing.symlink_to("/bin/false")
    monkeypatch.setenv("PATH", str(failing.parent), prepend=":")
    options = ["relu:64", "--cache", tmp_path / "c.json", "--backend=opencl"]
    assert kte("tune", *options, "--budget=2", "--no-plot")[0] == 0
    printed = run_script("benchmarks/counters_speed.py", *options, "--peers=1", cwd=tmp_path)
    assert '{"rows": 2, "share_with_counters": 1.0, "not_reached": 0}' in printed


@pytest.mark.slow
def test_first_configurations_are_judged_beside_a_stored_long_search(tmp_path):
    options = ["--winners", tmp_path / "winners.json", "--backend=opencl", "--seconds=2", "--budget=2", "--shapes", 3]
    run_script("benchmarks/first_configurations.py", "search", *options, cwd=tmp_path)
    printed = run_script("benchmarks/first_configurations.py", "judge", *options, 0, cwd=tmp_path)
    assert re.search(r"depthwise.* times\nmatmul.*no long search.*\n[01] of 1 are within", printed)


@pytest.mark.slow
def test_a_network_with_fused_layers_beside_the_library(tmp_path):
    torch, _ = pytest.importorskip("torch"), pytest.importorskip("onnx")
    model, path = torch.nn.Sequential(torch.nn.Conv2d(2, 4, 3), torch.nn.ReLU()), tmp_path / "model.onnx"
    torch.onnx.export(model, (torch.zeros(1, 2, 5, 5),), path, dynamo=False)
    options = ["--out", tmp_path / "out", "--model", path, "--backend=opencl", "--time-limit=1"]
    assert "Sum | 1 |" in run_script("benchmarks/network_cudnn.py", *options, cwd=tmp_path)
