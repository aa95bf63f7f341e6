"""`kte model` on caches: within a space and across clocks."""

import gzip
import itertools
import json
import runpy
import shutil

import numpy as np
import pandas as pd
import pytest
from support import ROOT

from kernel_tuner_ext.caches import read_cache
from kernel_tuner_ext.sketches import Sketch

CLOCKS = [600, 800, 1000, 1200, 1400, 1600, 1800]
SAMPLE = ROOT / "caches/conv2d_h100.json.gz"


def measure(tile, clock):
    time = tile * (0.3 + 700 / clock)
    power = 60 + tile + 0.06 * clock * (1 + max(0, clock - 1100) / 1500) ** 2
    return {"tile": tile, "nvml_gr_clock": clock, "time": time, "nvml_power": power, "nvml_energy": time * power / 1000}


@pytest.fixture
def sweep(write_cache):
    return lambda cells, **header: write_cache(
        "c.json", ["tile", "nvml_gr_clock"], [measure(*c) for c in cells], **header
    )


def errors(predictions, key):
    return [abs(row[f"predicted_{key}"] / measure(row["tile"], row["nvml_gr_clock"])[key] - 1) for row in predictions]


@pytest.mark.slow
def test_a_few_swept_configurations_give_the_others_at_every_clock(model_json, sweep, tmp_path):
    cache = sweep([*itertools.product([1, 4, 8], CLOCKS), (3, 1200), (6, 1200)])
    model_json("train", cache, "--use", "clocks", "--objective", "energy", "-o", tmp_path / "m.json")
    predictions = model_json("predict", tmp_path / "m.json", cache)["predictions"]
    assert {(p["tile"], p["nvml_gr_clock"]) for p in predictions} == {
        (t, c) for t in (3, 6) for c in CLOCKS if c != 1200
    }
    assert max(errors(predictions, "nvml_energy")) < 0.03  # constant energy would be up to 30% off
    width = {p["nvml_gr_clock"]: p["predicted_nvml_energy_high"] / p["predicted_nvml_energy"] for p in predictions}
    assert 1 < width[1400] < width[1800] < width[600]


def test_one_kernel_at_a_few_clocks_gives_the_rest(model_json, sweep, tmp_path):
    cache = sweep((2, clock) for clock in (600, 900, 1200, 1500, 1800))
    model_json("train", cache, "--use", "clocks", "--model", "analytical", "-o", tmp_path / "m.json")
    predictions = model_json("predict", tmp_path / "m.json", cache, "--freq", "750,1200,1350,1900")["predictions"]
    assert [p["outside"].split()[:1] for p in predictions] == [[], [], ["clock"]]
    assert max(errors(predictions, "time")) < 2e-3 and max(errors(predictions, "nvml_energy")) < 0.02


def test_evaluating_across_clocks(model_json, sweep, monkeypatch):
    monkeypatch.setattr("kernel_tuner_ext.models.across_clocks.jobs._DRAWS", 1)
    cache = sweep(itertools.product(range(1, 9), CLOCKS))
    again = shutil.copy(cache, cache.with_name("again.json"))
    found = model_json("evaluate", cache, again, "--use", "clocks", "--objective", "time")["results"]
    one, three = ({r["model"]: r for r in found if r["experiment"] == name} for name in ("new_clock", "three_cells"))
    assert (one["hybrid"]["n"], three["hybrid"]["n"]) == (3 * 6, 3 * 4)
    assert one["hybrid"]["mape"] < 2 < 10 < one["analytical"]["mape"] and three["analytical"]["mape"] < 1


def test_a_sketchs_configurations_are_predicted_from_their_schedules(model_json, tmp_path):
    model_json("train", SAMPLE, "--objective", "time", "-o", tmp_path / "m.json.gz")
    table = read_cache(SAMPLE).dropna(subset="time")
    configs = table[table.attrs["tune_params_keys"]]
    from_cache = pd.DataFrame(model_json("predict", tmp_path / "m.json.gz", SAMPLE)["predictions"])
    assert from_cache["predicted_time"].corr(read_cache(SAMPLE)["time"].reset_index(drop=True), "spearman") > 0.9
    configs.rename(columns={"unroll": "Unroll"}).to_csv(tmp_path / "configs.csv", index=False)
    from_csv = model_json("predict", tmp_path / "m.json.gz", tmp_path / "configs.csv")["predictions"]
    option = ",".join(f"{name}={value}" for name, value in configs.iloc[0].items())
    (typed,) = model_json("predict", tmp_path / "m.json.gz", "--config", option)["predictions"]
    assert typed == from_csv[0] and typed["predicted_time"] in set(from_cache["predicted_time"])
    larger = ("--workload", "conv2d:8,28,28,128,64,3,3,1,1")
    (other,) = model_json("predict", tmp_path / "m.json.gz", "--config", option, *larger)["predictions"]
    assert "workload" in other["outside"] and other["predicted_time"] > 2 * typed["predicted_time"]


def test_energy_from_time_and_further_columns(kte, model_json, write_cache, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": range(80), "time": rng.uniform(1, 9, 80), "dram_bytes": rng.uniform(1e8, 4e8, 80)})
    rows = table.assign(nvml_energy=0.1 * table.time + 1e-9 * table.dram_bytes).to_dict("records")
    cache = write_cache("c.json", ["x"], [*rows, {"x": 80, "time": 1.0, "dropped": True}])
    document = model_json("evaluate", cache, "--feature", "time,dram_*", "-o", tmp_path / "out")
    hybrid, baseline = document["results"][-1], document["baselines"][0]
    assert (hybrid["model"], hybrid["key"], hybrid["n"]) == ("hybrid", "nvml_energy", 80)
    assert hybrid["mape"] < 3 < 20 < baseline["mape"] and len(list((tmp_path / "out").glob("*.png"))) == 4
    status, _, err = kte("model", "evaluate", cache, "--feature", "nvml_energy")
    assert status == 2 and "give the answer away" in err


@pytest.mark.slow
def test_energy_from_counters_that_only_some_rows_have(kte, model_json, write_cache, tmp_path):
    """ncu's shares are of its own time for a lone launch, which is longer than the measured one."""
    rng, rows = np.random.default_rng(0), []
    for x in range(90):
        time, busy, alone = rng.uniform(0.01, 0.02), rng.uniform(10, 90), rng.uniform(1, 2)
        counters = {"ncu_duration_ns": time * alone * 1e6, "ncu_sm_throughput_pct": busy / alone, "ncu_request": "fast"}
        energy = {"nvml_energy": time * (100 + 5 * busy) / 1000, "nvml_energy_uncertainty": time * busy / 1e4}
        rows.append({"x": x, "time": time, **energy, **(counters if x < 70 else {"ncu_error": "timed out"})})
    rows[0]["ncu_l2_hit_rate_pct"] = 50.0
    cache, model = write_cache("c.json", ["x"], rows), tmp_path / "m.json"
    with_counters, without = (
        model_json("evaluate", cache, "--feature", names)["results"][-1] for names in ("time,ncu_*", "time")
    )
    assert with_counters["n"] == 70 and with_counters["mape"] < 5 < 20 < without["mape"]
    model_json("train", cache, "--feature", "time,ncu_*", "--objective", "energy", "-o", model)
    table = pd.DataFrame(model_json("predict", model, cache)["predictions"])
    width = table["predicted_nvml_energy_high"] / table["predicted_nvml_energy_low"]
    assert width[:70].max() < 1.3 < 2 < width[70:].min()
    assert "give the answer away" in kte("model", "evaluate", cache, "--feature", "*_uncertainty")[2]


def test_the_benchmark_marks_missed_targets(write_cache, monkeypatch, capsys):
    times = np.random.default_rng(0).uniform(1, 9, 12)
    cache = write_cache("c.json", ["x"], [{"x": x, "time": time} for x, time in enumerate(times)])
    monkeypatch.setattr("sys.argv", ["", str(cache)])
    runpy.run_path(ROOT / "benchmarks/model_targets.py")
    out = capsys.readouterr().out
    assert "| new_config | time | 12 |" in out and "(missed) | 15 |" in out and "no energy" in out


def test_neither_the_order_of_the_caches_nor_a_repeated_one_changes_a_model(model_json, write_cache, tmp_path):
    first, second = (
        write_cache(f"{clock}.json", ["tile", "nvml_gr_clock"], [measure(tile, clock) for tile in range(1, 12)])
        for clock in CLOCKS[:2]
    )

    def trained_on(*caches):
        model_json("train", *caches, "--use", "space", "--objective", "time", "-o", tmp_path / "m.json")
        return (tmp_path / "m.json").read_text()

    assert trained_on(first, second) == trained_on(second, first, tmp_path / ".." / tmp_path.name / second.name)


@pytest.mark.slow
def test_evaluating_a_held_out_workload(model_json, write_cache):
    header, paths = json.loads(gzip.decompress(SAMPLE.read_bytes())), []
    rows, parameters = list(header.pop("cache").values())[:25], header.pop("tune_params_keys")
    for batch in (1, 2):
        workload = {**header["workload"], "key": ["conv2d", batch, *header["workload"]["key"][2:]], "title": str(batch)}
        paths.append(write_cache(f"{batch}.json", parameters, rows, **{**header, "workload": workload}))
    results = model_json("evaluate", paths[0].parent, "--objective", "time")["results"]
    assert [(r["experiment"], r["n"]) for r in results if r["model"] == "analytical"] == [
        ("new_config", 50),
        ("new_workload", 50),
    ]


def test_another_operator_is_predicted_from_its_schedules(model_json, write_cache, tmp_path):
    problem = Sketch.from_workload("matmul:512,512,512").problem()
    rows = [{**problem.space.params(config), "time": 1.0} for config in problem.space.initial_configs[:2]]
    cache = write_cache("c.json", list(problem.space.tune_params), rows, **problem.header)
    predictions = model_json("predict", ROOT / "tests/models/format_1/space.json.gz", cache)["predictions"]
    at_peak_ms = 2 * 512**3 / 67e9
    assert len(predictions) == 2
    assert all("workload" in p["outside"] and 1 < p["predicted_time"] / at_peak_ms < 100 for p in predictions)


def test_emulated_values_are_never_trained_on_silently(kte, sweep, tmp_path):
    cache = sweep(itertools.product([1, 2], CLOCKS), emulated=["nvml_energy"])
    command = ("model", "train", cache, "--model", "forest", "--objective", "time", "-o", tmp_path / "m.json")
    status, _, err = kte(*command)
    assert status == 2 and "--allow-emulated" in err
    assert kte(*command, "--allow-emulated")[0] == 0
    assert "trained on emulated values" in kte("model", "predict", tmp_path / "m.json", cache)[2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--model analytical", "covers time, power and energy of sketches"),
        ("--objective speed", "Give --objective from: time"),
        ("--use clocks", "at two clocks"),
        ("--feature bytes", "No column"),
        (str(SAMPLE), "a model for each device"),
        ("", "3 rows have time"),
    ],
)
def test_mistakes(kte, sweep, tmp_path, options, message):
    status, _, err = kte(
        "model", "train", sweep([(1, 600), (2, 600), (3, 800)]), *options.split(), "-o", tmp_path / "m.json"
    )
    assert status == 2 and message in err and not (tmp_path / "m.json").exists()


@pytest.mark.slow
def test_a_model_of_layers_with_energy_knows_time_and_widens_its_interval_for_a_new_layer(model_json, tmp_path):
    known, other, new = (ROOT / f"caches/conv2d_{size}_counters_h200.json.gz" for size in (14, 56, 272))
    model, options = tmp_path / "m.json", ["--feature", "time", "--objective", "time,energy", "--model", "forest"]
    trained = model_json("train", known, other, *options, "-o", model)["intervals"]
    assert {each["key"] for each in trained} == {"time", "nvml_energy"}  # and not `sustained_time`

    def width(cache):
        row = model_json("predict", model, cache)["predictions"][0]
        return row["predicted_nvml_energy_high"] / row["predicted_nvml_energy"] - 1

    assert width(new) > 1.5 * width(known)


def test_a_folder_may_hold_a_table_of_gpus_but_not_both_states_of_the_l2(kte, write_cache, tmp_path):
    rows = [{"x": x, "time": 1.0 + x} for x in range(30)]
    write_cache("warm.json", ["x"], rows)
    (tmp_path / "gpu_metrics.json").write_text("[]")
    assert kte("model", "train", tmp_path, "-o", tmp_path / "model.json")[0] == 0
    assert kte("report", tmp_path, "-o", tmp_path / "report.html")[0] == 0
    write_cache("cold.json", ["x"], rows, fingerprint={"L2 cache": "cold"})
    assert "warm and with a cold L2" in kte("model", "train", tmp_path, "-o", tmp_path / "other.json")[2]
