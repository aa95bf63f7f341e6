"""`measure`, `monitor`, `breakdown`, `tune_function` and `autotune` on a real GPU."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import needs, run_script

import kernel_tuner_ext as kte
from kernel_tuner_ext.errors import InputError, KteWarning
from kernel_tuner_ext.observers import EnergyObserver, NcuObserver

torch, triton = pytest.importorskip("torch"), pytest.importorskip("triton")
tl = triton.language

pytestmark = pytest.mark.gpu


@pytest.fixture
def x():
    return torch.randn(2048, 2048, device="cuda", dtype=torch.float16)


def test_a_graph_with_energy_and_clocks(x):
    warm, cold = (kte.measure(torch.neg, (x,), l2=l2) for l2 in ("warm", "cold"))
    assert warm.eager is None and warm.time < cold.time < 0.05
    assert 50 < warm.power < 1000 and warm.core_freq > 100 and warm.energy_uncertainty < 0.2 * warm.energy


def test_a_failed_capture_leaves_pytorch_whole(x):
    result = kte.measure(lambda: (torch.rand_like(x) @ x).sum().item())
    assert "cannot be captured" in result.eager and result.energy
    torch.cuda.empty_cache()
    assert torch.rand_like(x).max() <= 1 and kte.measure(torch.rand_like, (x,), seconds=0.1).eager is None


@pytest.mark.parametrize("way", ["joined", "left running", "unrelated"])
def test_work_on_another_stream_counts(x, way):
    side, large = torch.cuda.Stream(), x.repeat(2, 2)

    def work():
        if way != "unrelated":
            side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            large @ large
        if way == "joined":
            torch.cuda.current_stream().wait_stream(side)
        return x[0, 0] + 1

    result, alone = kte.measure(work, seconds=0.2), kte.measure(lambda: large @ large, seconds=0.2)
    assert (result.eager is None) == (way == "joined") and result.time > 0.8 * alone.time


def test_arrays_of_both_libraries_are_restored(x):
    import cupy as cp

    y, before = cp.arange(1 << 20, dtype=cp.float32), x.clone()
    assert kte.measure(lambda a, b: (a.mul_(2), cp.add(b, 1, out=b)), (x, y[::2]), seconds=0.1).restored
    assert torch.equal(x, before) and y[2] == 2


def test_cupy_alone():
    code = """if True:
        import cupy as cp, kernel_tuner_ext as kte
        x = cp.ones(1 << 22, "f")
        result = kte.measure(lambda: (x * 2 + 1).sum())
        assert result.eager is None and result.energy and kte.measure(lambda: x.get()).eager
        rows, env = kte.tune_function(lambda x, n: x * n, [x], {"n": [1, 2]}, answer=x + x)
        assert env["best_config"]["n"] == 2 and "eager" not in env["best_config"]
    """
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_monitor_agrees_with_measure(x):
    large = x.repeat(2, 2)
    one = kte.measure(torch.matmul, (large, large))
    with kte.monitor() as stretch:
        for _ in range(calls := round(2000 / one.time)):
            large @ large
    assert stretch.devices[0].energy == pytest.approx(calls * one.energy, rel=0.15)


def test_the_transformers_parts_are_near_the_whole(tmp_path):
    output = run_script("tuning_scripts/transformer_energy.py", "--layers", 1, cwd=tmp_path)
    gaps = re.search(r"by (\S+)% in time and (\S+)% in energy", output).groups()
    assert all(abs(float(gap)) < 25 for gap in gaps), output


@triton.jit
def doubling(x, y, n, BLOCK: tl.constexpr, FAR: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at + FAR, 2 * tl.load(x + at, at < n), at < n)


def double(kernel, x, **configuration):
    y = torch.empty_like(x)
    kernel[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, y, x.numel(), **configuration)
    return y


def test_an_illegal_address_costs_a_row_and_the_tuned_call_can_be_captured(x):
    pairs = (1024, 1 << 42), (48, 0), (32, 0), (1024, 0)
    kernel = kte.autotune([triton.Config({"BLOCK": block, "FAR": far}) for block, far in pairs], ["n"])(doubling)
    with pytest.warns(KteWarning, match="illegal address"):
        assert torch.equal(double(kernel, x), 2 * x)
    assert kernel.best_config.kwargs == {"BLOCK": 1024, "FAR": 0}
    rows = json.loads(kernel.cache_file.read_text())["cache"].values()
    assert {row.get("error_reason", "").partition(":")[0] for row in rows} == {"illegal address", "compile error", ""}
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = double(kernel, x)
        with pytest.raises(InputError, match="before capturing"):
            double(kernel, x[0])
    x.add_(1), graph.replay()
    assert torch.equal(y, 2 * x)


@needs("ncu")
def test_a_function_with_energy_and_counters(x):
    options = {
        "answer": 2 * x,
        "observers": [EnergyObserver(), NcuObserver(rows="front", clock_control="none")],
        "confirm": False,
    }
    _, env = kte.tune_function(double, [doubling, x], {"BLOCK": [32, 1024], "FAR": [0]}, **options)
    best = env["best_config"]
    assert best["BLOCK"] == 1024 and best["nvml_energy"] > 0 and best["ncu_grid_size"] == 4096


@pytest.mark.parametrize("kernel", ["matmul", "attention", "layer_norm"])
def test_the_scripts(kernel, tmp_path):
    output = run_script(f"tuning_scripts/tune_triton_{kernel}.py", "--time-limit", 12, cwd=tmp_path)
    print(output)
    lines = dict(line.split(":", 1) for line in output.splitlines())
    assert "wrong answer" not in Path(lines["Cache"].strip()).read_text() and " W" in lines["Triton"]


@pytest.mark.parametrize(
    ("name", "check"),
    [
        ("03-matrix-multiplication.py", ""),
        ("06-fused-attention.py", "test_op(1, 2, 1024, 64, True, False, 'bwd', 'triton-fp16')"),
    ],
)
def test_tritons_tutorial_with_only_the_decorator_changed(name, check, tmp_path):
    """`KTE_TRITON_TUTORIALS` names a copy of python/tutorials from the installed release of Triton."""
    if not (folder := os.environ.get("KTE_TRITON_TUTORIALS")):
        pytest.skip("KTE_TRITON_TUTORIALS is not set")
    text = Path(folder, name).read_text().replace("@triton.autotune", "@__import__('kernel_tuner_ext').autotune")
    text = re.sub(
        r"^( *)\w+\.run\(.*print_data.*", rf"\1{check or 'pass'}", text, flags=re.MULTILINE
    )  # its long benchmark
    (tmp_path / name).write_text(text)
    environment = {key: value for key, value in os.environ.items() if key != "PYTEST_VERSION"}  # or it tunes nothing
    output = subprocess.check_output([sys.executable, name], cwd=tmp_path, env=environment, text=True)
    assert "differ" not in output and list(Path(os.environ["KTE_CACHE_DIR"]).rglob("*.json"))
