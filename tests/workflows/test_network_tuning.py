"""Tuning a set of layers on PoCL, and the front of their sum."""

import csv
import itertools
import json
import multiprocessing
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from fakes import CLOCK
from support import run_script, stand_in, wait_until

from kernel_tuner_ext.analysis import read_network
from kernel_tuner_ext.compiler.templates.favourites import favourites_of
from kernel_tuner_ext.core import DeviceInfo
from kernel_tuner_ext.core.objectives import Objective
from kernel_tuner_ext.search import Surrogate
from kernel_tuner_ext.sketches import Sketch
from kernel_tuner_ext.sketches.network import Layer, Network
from kernel_tuner_ext.sketches.sources import within_ansor
from kernel_tuner_ext.workflows.network import (
    TunedLayer,
    job,
    layer_data,
    lookahead,
    network_front,
    transfer,
    tune_network,
)
from kernel_tuner_ext.workflows.tune_sketches import SketchTuner, TuneOptions

KEYS = ["time", "nvml_energy"]


def layer(workload, count=1):
    return Layer(Sketch.from_workload(workload), ["node"] * count)


def pretended_job(network, folder, tune=None, compilers=None, precompile=None):
    """On a pretended device with a pretended clock."""

    class Pretended(SketchTuner):
        def problem(self, sketch):
            return sketch.problem()

        def tune(self, title, problem, search, cache):
            rows = tune(title, problem, search) or []
            return SimpleNamespace(rows=dict(enumerate(rows)), header={})

    info = SimpleNamespace(device=DeviceInfo())
    devices = SimpleNamespace(clock=CLOCK, compilers=compilers, shares_cores=False, precompile=precompile, info=info)
    tuner = Pretended(devices, TuneOptions(), None, [Objective("time")], {})
    return job._Job(network, folder, tuner, layer_data.LayerData([]), lookahead.Lookahead(tuner))


def tuned(rows, count=1, workload="relu:4"):
    return TunedLayer(layer(workload, count), Path(workload), KEYS, rows)


def test_the_front_is_that_of_every_combination_at_one_clock():
    rng = np.random.default_rng(0)

    def rows():
        costs = rng.uniform(1, 2, (2, 5))
        return [
            {"time": t * 1000 / clock, "nvml_energy": clock / t, "nvml_gr_clock": clock}
            for clock, times in zip((900, 1300), costs, strict=True)
            for t in times
        ]

    layers = [tuned(rows(), count) for count in (1, 3, 2)]
    sums = {}
    for picks in itertools.product(range(10), repeat=3):
        chosen = [each.rows[i] for each, i in zip(layers, picks, strict=True)]
        if len({row["nvml_gr_clock"] for row in chosen}) == 1:
            sums[picks] = np.array([1, 3, 2]) @ [[row[key] for key in KEYS] for row in chosen]
    best = {picks for picks, own in sums.items() if not any((other < own).all() for other in sums.values())}
    front = network_front(layers)
    assert {tuple(choice.rows) for choice in front} == best
    assert {choice.settings["nvml_gr_clock"] for choice in front} == {900, 1300}
    assert all(list(each.totals.values()) == pytest.approx(sums[tuple(each.rows)]) for each in front)


def test_there_is_no_front_without_a_result_for_every_layer():
    good = {"time": 1.0, "nvml_energy": 1.0, "nvml_gr_clock": 900}
    for bad in ({"__error__": "RuntimeFailedConfig"}, {"clock_held": False}, {"nvml_gr_clock": 1300}):
        assert network_front([tuned([good]), tuned([good | bad])]) == []


def test_time_goes_where_the_cost_is_and_results_go_to_the_nearest_layer(tmp_path, monkeypatch):
    """A layer's time is its FLOPs."""
    turns, strategies, confirmed = {}, [], []
    monkeypatch.setattr(job, "make_strategy", lambda name, priors, **_: strategies.append(priors))

    def tune(title, problem, search):
        limits_s = [each.time_limit_s for each in search.passes]
        CLOCK.sleep(sum(limits_s) or search.time_limit_s or 0)
        confirmed.extend(limits_s)
        turns[title] = search.time_limit_s
        return [problem.space.params(each) | {"time": float(problem.flops)} for each in problem.space.initial_configs]

    work = pretended_job(Network([layer("matmul:8,8,8", 6), layer("matmul:8,8,16"), layer("relu:4")]), tmp_path, tune)
    work.survey(1, CLOCK.now_s() + 1)
    work.search(end := CLOCK.now_s() + 80, end)
    assert list(turns.values())[:2] == pytest.approx([60, 20], rel=0.01)
    assert [len(priors) for priors in strategies] == [1, 1]
    first, second, other = work.layers
    work.confirm(CLOCK.now_s() + 24)
    assert confirmed == pytest.approx([18, 6], rel=0.01)
    assert transfer.nearest_layers(first, work.layers) == [second]
    assert transfer.nearest_layers(other, work.layers) == []
    second.rows[5]["time"] = 1.0
    space = transfer.starting_from(first.layer.sketch.problem(), [second]).space
    assert space.initial_configs[0] == space.nearest(second.rows[5]) != first.layer.sketch.space().initial_configs[0]


@pytest.mark.slow
def test_a_sweep_ends_with_every_layer_at_the_same_clocks(tmp_path):
    hardware = stand_in(tmp_path)
    options = TuneOptions(2, backend="opencl", freq="990,1980", hardware=hardware, confirm=False, drop=False)
    layers = tune_network(Network([layer("relu:4000000", 2), layer("relu:3000000")]), tmp_path / "out", options)
    front = network_front(layers)
    assert front
    for choice in front:
        rows = [each.rows[i] for each, i in zip(layers, choice.rows, strict=True)]
        assert {row["core_freq"] for row in rows} == {choice.settings["nvml_gr_clock"]}
        assert choice.totals["nvml_energy"] == pytest.approx(2 * rows[0]["nvml_energy"] + rows[1]["nvml_energy"])
    assert hardware.nvml.changed == {}


@pytest.mark.slow
def test_a_model_is_tuned_resumed_and_exported(kte, tmp_path):
    pytest.importorskip("onnx")
    from onnx_models import Builder

    net = Builder(["batch", 4, 4, 4])
    x = net.add("Relu", net.conv(net.add("Relu", net.conv(net.add("Relu", "input"), 4, 4, 3)), 4, 4, 3))
    net.add("Relu", net.add("Sigmoid", x))
    model, out = net.save(tmp_path / "model.onnx"), tmp_path / "out"
    options = [model, "--cache", out, "--backend=opencl", "--objective=time", "--dim", "batch=2"]
    text = run_script("tuning_scripts/tune_network.py", *options, "--budget=2", cwd=tmp_path)
    assert all(
        part in text
        for part in ("conv2d(2x4x4x4, 4x4x3x3, pad 1x1x1x1, bias, relu)", "Sigmoid", "not an end-to-end", "99.3% of")
    )
    before = {path: json.loads(path.read_text())["cache"] for path in out.glob("*.json")}

    status, text, _ = kte("tune", *options, "--budget=5", "--json")
    result = json.loads(text)
    caches = [json.loads(Path(each["cache"]).read_text())["cache"] for each in result["layers"]]
    assert (status, [(each["count"], each["rows"]) for each in result["layers"]]) == (0, [(2, 5), (2, 5)])
    for each, rows in zip(result["layers"], caches, strict=True):
        assert before[Path(each["cache"])].items() <= rows.items()
    (choice,) = result["front"]
    assert choice["totals"]["time"] == pytest.approx(sum(2 * min(r["time"] for r in c.values()) for c in caches))
    listed = read_network(out).layers
    assert sorted(listed["cache"]) == sorted(path.name for path in out.glob("*.json"))
    (line,) = csv.DictReader((out / "front.csv").read_text().splitlines())
    cache = Path(result["layers"][0]["cache"])
    assert kte("export", cache, "--record", line[cache.name], "-o", tmp_path / "kernels")[0] == 0

    status, text, _ = kte("sketch", model, "--dim=batch=1", "--json")
    assert [each["title"] for each in json.loads(text)["layers"]][:1] == ["relu(64)"]
    status, _, errors = kte("tune", model, "--cache", out)
    assert (status, "--dim batch=SIZE" in errors) == (2, True)


@pytest.mark.parametrize(("left_s", "expected"), [(100, [4, 4, 4, 1]), (10.5, [4, 4, 1, 1])])
def test_starting_up_does_not_use_up_the_surveys_seconds(tmp_path, left_s, expected):
    budgets = []

    def tune(title, problem, search):
        CLOCK.sleep(1 if budgets else 10)
        budgets.append(search.budget)

    network = Network([layer(f"relu:{size}") for size in (64, 128, 256, 512)])
    pretended_job(network, tmp_path, tune).survey(1.5, CLOCK.now_s() + left_s)
    assert budgets == expected


def test_every_turn_finds_its_first_kernels_compiled_and_nothing_is_compiled_for_none(tmp_path):
    compiled, rows, turns, interval_s = [], defaultdict(dict), [], sys.getswitchinterval()

    def tune(title, problem, search):
        CLOCK.sleep(search.time_limit_s or 0)
        if isinstance(search.strategy, Surrogate):
            _, proposer = search.strategy._planned
            configs = proposer.propose(2, list(rows[title]), np.zeros((len(rows[title]), 1)), [])
            turns.append(problem.flops)
        else:
            configs = problem.space.initial_configs[: search.budget]
        assert {problem.candidate_of(each).digest for each in configs} <= set(compiled)
        rows[title] |= {each: problem.space.params(each) | {"time": float(problem.flops)} for each in configs}
        return rows[title].values()

    with ThreadPoolExecutor(1) as thread:
        pool = SimpleNamespace(size=2, run=thread.submit)
        network = Network([layer(f"matmul:8,8,{size}") for size in (8, 32, 16)])
        work = pretended_job(network, tmp_path, tune, pool, lambda kernel: compiled.append(kernel.digest))
        work.survey(1, end := CLOCK.now_s() + 10)
        work.search(CLOCK.now_s() + 5, end)
        work.search(end, end)
        work._ahead.close()
    assert turns == [4096, 2048, 4096, 2048]
    assert len(compiled) == sum(map(len, rows.values())) == 3 * 4 + 4 * 2
    assert sys.getswitchinterval() == interval_s


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_pool_finds_the_layers_initial_configurations(monkeypatch, dtype):
    device, each = DeviceInfo(compute_capability=9.0), layer(f"matmul:64,96,128,{dtype}")
    expected = each.sketch.space(device).initial_configs
    favourites_of.cache_clear()
    for slow in (
        "pipelined.ranking._rank",
        "tiled.space.TiledSpace._rank",
        "tensor_core.space.TensorCoreSpace._descend",
    ):
        monkeypatch.setattr(
            f"kernel_tuner_ext.compiler.templates.{slow}", lambda *_: pytest.fail("it ranked them here")
        )
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        pool = SimpleNamespace(run=process.submit)
        devices = SimpleNamespace(compilers=pool, shares_cores=False, info=SimpleNamespace(device=device))
        ahead = lookahead.Lookahead(SimpleNamespace(devices=devices, options=TuneOptions()))
        assert len(list(ahead.with_initial_configs([TunedLayer(each, Path(), KEYS)]))) == 1
    assert each.sketch.space(device).initial_configs == expected


def test_data_is_made_ahead_and_once_for_the_layers_that_fit(monkeypatch):
    large, first, second = sketches = [Sketch.from_workload(f"relu:{size}") for size in (4096, 64, 128)]
    made, sizes = [], [layer_data.needed_bytes(each.workload) for each in sketches]
    monkeypatch.setattr(layer_data, "free_host_bytes", lambda: sizes[0] + 4 * (sizes[1] + sizes[2]))
    monkeypatch.setattr(layer_data, "random_data", lambda workload: made.append(workload) or workload.output.size)
    data = layer_data.LayerData([each.workload for each in sketches])
    data.make_ahead()
    wait_until(lambda: len(made) == 2)
    assert [data.given_to(x.problem(), x.workload).data() for x in (first, second, first)] == [64, 128, 64]
    assert data.given_to(problem := large.problem(), large.workload) is problem and len(made) == 2


def test_other_layers_do_not_open_a_space_that_is_kept_to_ansors(tmp_path):
    layers = [Layer(each, ["node"]) for each in within_ansor([layer(f"matmul:8,8,{n}").sketch for n in (8, 16)])]
    work, space = pretended_job(Network(layers), tmp_path), layers[0].sketch.space()
    work.layers[0].rows = [space.params(space.initial_configs[0]) | {"time": 1.0}]
    assert list(work._problem(work.layers[1]).space.parts) == ["tiled"]
