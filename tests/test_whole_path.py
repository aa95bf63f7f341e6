"""From a log or a workload to an exported or a loaded kernel, each command working on what the one before it wrote."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from support import ROOT, needs, wait_until, write_log

from kernel_tuner_ext import load
from kernel_tuner_ext.caches import read_cache

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def command(*arguments):
    return [sys.executable, "-m", "kernel_tuner_ext", *map(str, arguments)]


def succeed(*words):
    finished = subprocess.run(words, capture_output=True, text=True, check=False, timeout=300)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished


def kte(*arguments):
    return succeed(*command(*arguments))


def tune_past_a_kill(log, budget, *options):
    """The rows of first.json, whose first run is killed after two of them."""
    arguments, cache = ("tune", log, "--cache", "first.json", "--budget", budget, *options), Path("first.json")
    with subprocess.Popen(command(*arguments), stdout=subprocess.DEVNULL) as run:
        try:
            wait_until(lambda: run.poll() is not None or (cache.exists() and cache.read_text().count('"times"') > 2))
        finally:
            run.kill()
    before = read_cache(cache)
    assert 2 <= len(before) < budget
    kte(*arguments)
    rows = read_cache(cache)
    assert len(rows) == budget
    kept = rows.merge(before, on=rows.attrs["tune_params_keys"], suffixes=("", "_before"))
    confirmed = kept.reindex(columns=["confirmed"])["confirmed"].eq(True)
    assert len(kept) == len(before) and ((kept["time"] == kept["time_before"]) | confirmed).all()
    return rows[rows["__error__"].isna()]


def front_and_report(rows):
    result = json.loads(kte("pareto", "first.json", "--json", "--plot", "front.png").stdout)
    assert result["front"] and {row["time"] for row in result["front"]} <= set(rows["time"])
    kte("report", "first.json", "-o", "report.html")
    assert rows.attrs["workload"]["title"] in Path("report.html").read_text()
    return result


def export_another_layer(workload, budget, lang, *options):
    """The number of the fastest row of a layer that is tuned with the first one's model as its prior."""
    kte("model", "train", "first.json", "-o", "model.json")
    tuned = kte("tune", workload, "--cache", "second.json", "--budget", budget, "--prior", "model.json", *options)
    assert "is not used" not in tuned.stderr
    kte("export", "second.json", "--lang", lang, "-o", "best")
    return read_cache("second.json")["time"].argmin()


@pytest.mark.slow
def test_on_the_cpu():
    options = ("--backend", "opencl", "--no-plot", "--no-drop")
    log = write_log(Path("log.json"), "matmul:16,8,24", [(1, 2, 1, 1, 1, 2, 1, 1, 1, 1, 1, 1, 0)])
    rows = tune_past_a_kill(log, 8, *options)
    assert front_and_report(rows)["objectives"] == ["time"]
    best = export_another_layer("matmul:8,8,12", 2, "opencl", *options)
    assert "__kernel" in Path(f"best/kernel{best}.cl").read_text()


@pytest.mark.gpu
@needs("ncu", "nvcc")
def test_on_a_gpu_with_energy_and_counters():
    rows = tune_past_a_kill(ROOT / "sketches/conv2d.json", 30, "--observer", "ncu", "--ncu-preset", "basic")
    assert front_and_report(rows)["objectives"] == ["time", "nvml_energy"]
    kte("dataset", "first.json", "-o", "dataset.csv")
    dataset = pd.read_csv("dataset.csv")
    assert len(dataset) == rows["ncu_instructions"].count() > 15
    assert (dataset["energy(j)"] > 0).sum() > 15
    best = export_another_layer("conv2d:1,14,14,256,256,3,3", 12, "cuda", "--no-confirm")
    succeed("nvcc", "-std=c++17", "-arch=native", "-o", "main", f"best/standalone{best}/main.cu")
    assert "right:" in succeed("./main").stdout


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, needs("ncu")])])
def test_from_a_float16_workload_to_a_call_from_pytorch(device):
    torch, on_gpu = pytest.importorskip("torch"), device == "cuda"
    size, budget, lang = (1024, 30, "cuda") if on_gpu else (16, 6, "opencl")
    options = () if on_gpu else ("--backend", "opencl", "--no-plot", "--no-baseline")
    counters = ("--observer", "ncu", "--ncu-preset", "basic") if on_gpu else ()
    rows = tune_past_a_kill(f"matmul:{size},{size},{size},float16", budget, *options, *counters)
    assert front_and_report(rows)["objectives"] == ["time", "nvml_energy"][: 1 + on_gpu]
    assert not on_gpu or rows["ncu_instructions"].count() > budget / 2
    export_another_layer(f"matmul:{size // 2},{size},{2 * size},float16", budget // 2, lang, *options)
    a, b = (torch.randint(-1, 2, shape, device=device).half() for shape in ((size // 2, size), (size, 2 * size)))
    assert torch.equal(load("second.json")(a, b), a @ b)
