"""Predicting across GPUs, and its evaluation."""

import contextlib
import io
import json
import runpy

import pandas as pd
import pytest
from support import ROOT

from kernel_tuner_ext.models.across_gpus.jobs import evaluate
from kernel_tuner_ext.models.across_gpus.measurements import read_measurements
from kernel_tuner_ext.models.across_gpus.roofline import transfer
from kernel_tuner_ext.models.evaluation import scores
from kernel_tuner_ext.models.gpus import GpuTable
from kernel_tuner_ext.models.training_data import TrainingData

KINDS, EXPERIMENTS = ("analytical", "forest", "hybrid"), ("new_gpu", "new_size", "new_kernel")


@pytest.fixture(scope="module")
def runs(write_runs, tmp_path_factory):
    folder = write_runs(tmp_path_factory.mktemp("runs"))
    (folder / "notes.txt").write_text("to keep")
    return folder


@pytest.fixture(scope="module")
def evaluated(runs, tmp_path_factory):
    """The script's JSON document, and the folder that it wrote."""
    folder = tmp_path_factory.mktemp("evaluated")
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(io.StringIO()) as out:
        patch.chdir(folder)
        patch.setattr("sys.argv", ["", str(runs), "--json"])
        with pytest.raises(SystemExit, match="0"):
            runpy.run_path(ROOT / "analysis/run_all_models.py")
    return json.loads(out.getvalue()), folder / "model_evaluation"


@pytest.mark.slow
def test_the_evaluation_has_every_result_table_and_figure(evaluated):
    document, folder = evaluated
    results = {(r["model"], r["experiment"], r["rows"]): r for r in document["results"]}
    assert results.keys() == {(k, e, rows) for k in KINDS for e in EXPERIMENTS for rows in ("all", "sound")}
    assert [results["hybrid", e, "sound"]["n"] for e in EXPERIMENTS] == [36, 36, 18]
    assert results["hybrid", "new_size", "sound"]["mape"] < 10 < results["analytical", "new_size", "sound"]["mape"]
    assert {r["model"] for r in document["baselines"]} == {"same_time", "bandwidth_ratio", "compute_ratio"}
    assert {r["gpu"] for r in document["leave_one_gpu_out"]} == {"TITAN V", "GeForce RTX 3090", "A30"}
    assert [path.read_bytes()[1:4] for path in folder.glob("*.png")] == [b"PNG"] * 5
    importance = pd.read_csv(folder / "importance.csv").query("experiment == 'new_size' and rows == 'all'")
    assert importance.groupby("model")["importance"].sum().to_dict() == pytest.approx({"forest": 1, "hybrid": 1})


@pytest.mark.slow
def test_a_test_pairs_target_time_does_not_reach_its_prediction(evaluated, write_runs, tmp_path):
    """The changed row is held out by all three experiments. Its achieved bandwidth changes with its time."""

    def slow_down(table):
        row = table.eval("gpu_device_name == 'NVIDIA TITAN V' and kernel == 'matmul_tiled' and N == 2**26")
        return table.assign(mean_ms=table.mean_ms.mask(row, 3 * table.mean_ms))

    before = pd.read_csv(evaluated[1] / "predictions.csv")
    after = evaluate(TrainingData([write_runs(tmp_path, slow_down)])).predictions
    changed = (after["actual"] / before["actual"] > 2) & after["experiment"].isin(EXPERIMENTS)
    assert changed.sum() == 2 * 3 * 2 * 6  # sources, experiments, sets of rows, models and baselines
    for column in ("predicted", "low", "high"):
        assert after[column][changed].tolist() == pytest.approx(before[column][changed].tolist(), nan_ok=True)
    as_source = after["source_time"] / before["source_time"] > 2
    assert (after["predicted"] / before["predicted"])[as_source].median() > 2


def test_scores():
    table = pd.DataFrame({"actual": [1, 2, 4, 10], "predicted": [1.1, 1.2, 4, 20], "low": 1.5, "high": 11, "group": ""})
    expected = {"n": 4, "mape": 37.5, "median_error": 25, "median_ratio": 1.05, "within_25": 50, "within_50": 75}
    assert scores(table, ["group"]).iloc[0, 1:].to_dict() == pytest.approx(
        {**expected, "rank_correlation": 1, "coverage": 75}
    )


def test_the_analytical_model_follows_the_limit_that_binds(runs):
    rows = read_measurements([runs / "V.csv"], gpus := GpuTable()).set_index(["kernel", "size"], drop=False)
    source = gpus["Titan V"]

    def speedup(kernel, **changes):
        target = type(source)(**{**vars(source), **changes})
        return (rows["time"] / transfer(rows, source, target)["ms"])[kernel, 2**26]

    assert transfer(rows, source, source)["ms"].tolist() == pytest.approx(rows["time"].tolist())
    assert speedup("saxpy", sustained_gbs=305) == pytest.approx(0.5, abs=0.02)
    assert speedup("matmul_naive", sustained_gbs=305) == pytest.approx(1, abs=0.02)
    assert speedup("matmul_naive", multiprocessors=40) == pytest.approx(0.5, abs=0.02)
    assert speedup("saxpy", l2_bytes=1 << 30) > 1.8
    assert speedup("saxpy", launch_us=1e4) == pytest.approx(rows["time"]["saxpy", 2**26] / 10)


def test_no_kernel_that_is_held_out_has_a_law_of_its_own(runs):
    rows = read_measurements([runs / "V.csv"], gpus := GpuTable())
    plain, hotspot = (
        transfer(rows.assign(pattern=pattern), gpus["Titan V"], gpus["H100"])["ms"].tolist()
        for pattern in ("atomics", "atomics_hotspot")
    )
    assert plain == hotspot


def test_train_then_predict(kte, runs, tmp_path):
    assert kte("model", "train", runs, "-o", tmp_path / "m.json")[0] == 0
    status, out, err = kte("model", "predict", tmp_path / "m.json", runs / "V.csv", "--to", "A30,H100", "--json")
    known, new = (rows for _, rows in pd.DataFrame(json.loads(out)["predictions"]).groupby("target"))
    assert known["predicted_time"].tolist() == pytest.approx(pd.read_csv(runs / "A30.csv")["mean_ms"].tolist(), rel=0.2)
    assert status == 0 and "18 of 36 predictions are outside" in err
    assert (known["outside"] == "").all() and new["outside"].str.startswith("GPU").all()
    width = [(rows["predicted_time_high"] / rows["predicted_time_low"]).iloc[0] for rows in (known, new)]
    assert width[0] > 1 and pd.isna(width[1])  # three GPUs show no interval that holds for each
    out = kte("model", "predict", tmp_path / "m.json", runs / "V.csv", "--to", "Titan V", "--json")[1]
    assert all(row["predicted_time"] == pytest.approx(row["source_time"]) for row in json.loads(out)["predictions"])


def test_the_analytical_model_needs_no_training(kte, runs):
    status, out, err = kte("model", "predict", "analytical", runs / "V.csv", "--to", "h200")
    assert (status, err) == (0, "") and out.count("target=H200") == 18


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict analytical V.csv", "--to"),
        ("predict analytical V.csv --to H1000", "not in the table"),
        ("predict analytical V.csv --to H100 --freq 900", "takes no --freq"),
        ("predict analytical V.csv --to H100 -o V.csv", "would be lost"),
        ("predict analytical V.csv --to H100 -o notes.txt", "would be lost"),
        ("evaluate . -o V.csv", "Give -o a folder"),
        ("evaluate . --use clocks", "learns from caches"),
        ("predict V.csv V.csv --to H100", "not a saved model"),
        ("train . -o V.csv", "also an input"),
        ("train V.csv -o m.json", "on two GPUs"),
        ("evaluate . --hold-out-gpu H100", "Hold out one of"),
        ("evaluate . --hold-out-kernels fft", "Hold out some of"),
        ("predict analytical --to H100", "starts from measurements"),
        ("evaluate . --objective energy", "only time"),
        ("evaluate nowhere", "no such file"),
    ],
)
def test_mistakes(kte, runs, monkeypatch, command, message):
    monkeypatch.chdir(runs)
    status, out, err = kte("model", *command.split())
    assert (status, out) == (2, "") and message in err
