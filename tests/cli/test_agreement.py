"""The commands take the same inputs, point to each other, and print tables that fit."""

import json

import numpy as np
import pytest
from support import ROOT

import kernel_tuner_ext as kernel_tuner
from kernel_tuner_ext.analysis import find_picks
from kernel_tuner_ext.cli import _options, model
from kernel_tuner_ext.core import picks
from kernel_tuner_ext.models.learning.regressor import KINDS
from kernel_tuner_ext.workflows.doctor import diagnose

LOG = ROOT / "sketches/conv2d.json"


def test_sketch_takes_workloads_types_and_several_sources(kte):
    found = json.loads(kte("sketch", "matmul:64,32,16", LOG, "--dtype", "float16", "--json")[1])["sources"]
    (product,), (convolution,) = (each["workloads"] for each in found)
    assert (product["flops"], product["title"]) == (65536, "matmul(64, 32, 16, float16)")
    assert "float16" in convolution["title"]
    whole, part = (json.loads(kte("sketch", "matmul:64,32,16", "--json", *x)[1]) for x in ([], ["--ansor-only"]))
    assert part["workloads"][0]["space_size"] < whole["workloads"][0]["space_size"]
    assert "sum over k" in kte("sketch", "matmul:64,32,16")[1]


@pytest.mark.parametrize("command", ["tune --cache c.json", "sketch", "pareto", "report", "cache info", "export -o x"])
@pytest.mark.parametrize(("name", "pointer"), [("k.cu", "tune_kernel(..., cache=FILE)"), ("k.py", "kte eval")])
def test_a_source_file_gets_a_pointer(kte, in_tmp_path, tmp_path, command, name, pointer):
    (tmp_path / name).write_text("// a kernel\n")
    status, _, errors = kte(*command.split(), name)
    assert (status, pointer in errors) == (2, True)


@pytest.mark.parametrize("words", [("pareto", ROOT / "caches/conv2d_h100.json.gz", "--parameters"), ("sketch", LOG)])
def test_tables_fit_100_columns(kte, words):
    rules = [line for line in kte(*words)[1].splitlines() if line.startswith("─")]
    assert 50 < max(map(len, rules)) <= 100


def test_the_doctor_has_a_remedy_for_all_that_is_missing(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr("kernel_tuner_ext.workflows.doctor.find_spec", lambda name: None)
    lacking = {each.topic: each.advice for each in diagnose() if not each.available}
    assert {"OpenCL", "C", "Counters", "PyTorch", "Ray"} <= lacking.keys()
    assert all(lacking.values())


@pytest.mark.slow
def test_a_stock_script_runs_and_its_results_are_analysed(tmp_path):
    source = "__kernel void fill(__global float *out) { out[get_global_id(0)] = block_size_x; }"
    problem, space = ("fill", source, 64, [np.zeros(64, "f")]), {"block_size_x": [8, 16], "power": [1]}
    (out,) = kernel_tuner.run_kernel(*problem, {"block_size_x": 8}, quiet=True)
    assert out.tolist() == [8] * 64
    for tune in (kernel_tuner.tune_kernel, pytest.importorskip("kernel_tuner").tune_kernel):
        results, env = returned = tune(*problem, space, quiet=True)
        best = {name: env["best_config"][name] for name in space}
        assert find_picks(returned)["fastest"].parameters == best
        kernel_tuner.store_results(str(tmp_path / "r.json"), *problem[:2], space, 64, results, env, top=0.001)
        assert best.items() <= json.loads((tmp_path / "r.json").read_text())["data"][0]["tunable_parameters"].items()


def test_the_choices_that_help_knows_without_numpy_are_the_librarys():
    assert (tuple(picks.PICKS), picks.WITHIN_PERCENT) == (_options.PICKS, _options.WITHIN_PERCENT)
    assert tuple(KINDS) == model._KINDS
