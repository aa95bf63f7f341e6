"""`kte model --use gemm`, on made-up GPUs."""

import json

import numpy as np
import pandas as pd
import pytest

from kernel_tuner_ext.cli._output import quantity
from kernel_tuner_ext.models import load_model
from kernel_tuner_ext.sketches import Sketch

SHEETS = {"One": (400, 2000), "Two": (900, 3000), "Three": (600, 4000), "Slow": (700, 2500)}


def time_ms(gpu, m, n, k):
    tflops, gbs = SHEETS[gpu]
    ms = 0.004 + np.maximum(2 * m * n * k / (0.6e9 * tflops), 2 * (m * k + n * k + m * n) / (0.7e6 * gbs))
    return ms * (1.5 if gpu == "Slow" else 1)


def measured(gpu, count, seed=0):
    rng = np.random.default_rng(seed)
    m, n, k = (2 ** rng.uniform(3, 14, (3, count))).astype(int)
    latency = time_ms(gpu, m, n, k) * rng.lognormal(0, 0.02, count)
    return pd.DataFrame({"device": gpu, "gemm_dtype": "bfloat16", "m": m, "n": n, "k": k, "latency": latency})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gemm")
    sheets = [
        {"name": name, "compute_capability": 9.0, "tensor_tflops": tflops, "bandwidth_gbs": gbs, "power_w": 500}
        for name, (tflops, gbs) in SHEETS.items()
    ]
    (folder / "gpu_metrics.json").write_text(json.dumps(sheets))
    for seed, gpu in enumerate(["One", "Two", "Three"]):
        table = measured(gpu, 400, seed)
        table["power"] = np.where(table["latency"] > 0.1, 480, 7)
        pd.concat([table, table[:5].assign(gemm_dtype="fp8", latency=1e-6)]).to_parquet(folder / f"{gpu}.parquet")
    return folder


@pytest.fixture(scope="module")
def model(folder, tmp_path_factory):
    from kernel_tuner_ext.cli import main

    path = tmp_path_factory.mktemp("m") / "m.json.gz"
    assert main(["model", "train", str(folder), "-o", str(path)]) == 0
    return path


def test_a_held_out_gpu_is_predicted_from_its_data_sheet(model_json, folder, tmp_path):
    found = model_json("evaluate", folder, "--use", "gemm", "--hold-out-gpu", "three", "--objective", "time")
    scores = {(each["model"], each["experiment"]): each for each in found["results"]}
    assert scores["hybrid", "new_gpu"]["mape"] < 12 < scores["analytical", "new_gpu"]["mape"]
    assert scores["hybrid", "new_gpu"]["coverage"] is None and scores["hybrid", "new_gpu_calibrated"]["coverage"] > 80
    assert scores["hybrid", "new_gpu"]["n"] == 400


def test_the_printed_scores_break_no_word_and_agree_with_the_json(kte, model_json, folder):
    words = ("evaluate", folder, "--use", "gemm", "--hold-out-gpu", "three", "--objective", "time")
    errors = {each["model"]: f"{each['mape']:.1f}%" for each in model_json(*words)["results"] if each["n"] == 400}
    tables = dict(table.split("\n", 1) for table in kte("model", *words)[1].strip().split("\n\n")[:-1])
    rows = tables["Held-out predictions: new_gpu, time, all rows"].splitlines()[3:]
    assert {row.split()[0]: row.split()[2] for row in rows} == errors
    _, heading, _, row = tables["MAPE with each GPU held out in turn: new_gpu, time"].splitlines()
    assert dict(zip(heading.split()[:-1], row.split(), strict=True)) == {"GPU": "Three", **errors}


def test_a_few_rows_calibrate_a_gpu_that_is_unlike_the_others(model_json, folder, model, tmp_path):
    measured("Slow", 30).rename(columns={"device": "gpu", "latency": "time"}).to_csv(tmp_path / "few.csv", index=False)
    (asked := measured("Slow", 100, 9))[["m", "n", "k"]].to_csv(tmp_path / "asked.csv", index=False)
    model_json("train", folder, tmp_path / "few.csv", "--objective", "time", "-o", tmp_path / "calibrated.json")
    errors = []
    for path in (model, tmp_path / "calibrated.json"):
        found = model_json(
            "predict", path, tmp_path / "asked.csv", "--to", "slow", "--gpus", folder / "gpu_metrics.json"
        )
        errors.append((pd.DataFrame(found["predictions"])["predicted_time"] / asked["latency"] - 1).abs().mean())
    assert errors[1] < 0.1 < 0.25 < errors[0]


def test_power_comes_only_from_products_that_a_slow_sensor_can_follow(model):
    table = pd.DataFrame({"m": [8192], "n": 8192, "k": 8192, "gpu": "Two"})
    (row,) = (loaded := load_model(model)).predict(table).to_dict("records")
    assert row["predicted_power"] == pytest.approx(480, rel=0.02) and loaded.rows["power"].min() == 480
    assert row["predicted_energy"] == pytest.approx(row["predicted_time"] * row["predicted_power"] / 1000)
    assert row["predicted_time_low"] < time_ms("Two", 8192, 8192, 8192) < row["predicted_time_high"]


@pytest.mark.slow
def test_a_networks_products_are_summed_for_each_gpu(model_json, model, tmp_path):
    onnx = pytest.importorskip("onnx")
    helper, half = onnx.helper, onnx.TensorProto.FLOAT16
    nodes = [helper.make_node("MatMul", [a, "w"], [b]) for a, b in ("xy", "yz")]
    x, w, z = (
        helper.make_tensor_value_info(n, half, [r, 4096]) for n, r in (("x", "rows"), ("w", 4096), ("z", "rows"))
    )
    onnx.save(helper.make_model(helper.make_graph(nodes, "g", [x, w], [z])), tmp_path / "m.onnx")
    found = model_json("predict", model, tmp_path / "m.onnx", "--dim", "rows=2048", "--to", "One,Two")
    wanted = {gpu: pytest.approx(2 * time_ms(gpu, 2048, 4096, 4096), rel=0.1) for gpu in ("One", "Two")}
    assert {each["gpu"]: each["predicted_time"] for each in found["totals"]} == wanted


def test_types_have_their_usual_names(model_json, model, tmp_path):
    (tmp_path / "q.csv").write_text("m,n,k,dtype\n8,8,8,FP16\n8,8,8,torch.bfloat16\n8,8,8,float\n")
    found = model_json("predict", model, tmp_path / "q.csv", "--to", "H100")["predictions"]
    assert [row["dtype"] for row in found] == ["float16", "bfloat16", "float32"]


def test_a_caches_baseline_is_a_row(model_json, write_cache, tmp_path):
    header = Sketch.from_workload("bmm_nt:4,512,64,256,float16").problem().header
    baselines = [
        {"library": "PyTorch", "time": 0.02, "nvml_power": 300},
        {"library": "x", "time": 9, "nvml_gr_clock": 300},
    ]
    cache = write_cache("c.json", ["a"], [], **header, baselines=baselines, device_name="NVIDIA H200")
    model_json("train", cache, "--use", "gemm", "-o", tmp_path / "m.json")
    assert load_model(tmp_path / "m.json").rows.to_numpy().tolist() == [[4, 512, 256, 64, "float16", "H200", 0.02, 300]]
    (row,) = model_json("predict", tmp_path / "m.json", "--workload", "bmm:4,512,64,256,float16", "--to", "H200")[
        "predictions"
    ]
    assert row["predicted_time"] == pytest.approx(0.02, rel=0.3) and row["predicted_time_low"] is None


def test_the_table_keeps_a_gpus_name_and_an_interval_whole(kte, model):
    question = (model, "--workload", "matmul_nt:1024,4096,4096,bfloat16", "--to", "One,A100")
    out = kte("model", "predict", *question)[1]
    rows = json.loads(kte("model", "predict", *question, "--json")[1])["predictions"]
    assert all(f"gpu={row['gpu']}" in out for row in rows)
    assert " to ".join(quantity("time", rows[0][f"predicted_time_{end}"]) for end in ("low", "high")) in out


def test_baselines_with_a_warm_and_with_a_cold_l2_are_not_mixed(kte, write_cache, tmp_path):
    header = Sketch.from_workload("matmul:512,64,256,float16").problem().header
    header |= {"baselines": [{"library": "PyTorch", "time": 0.02}], "device_name": "NVIDIA H200"}
    caches = [write_cache(f"{x}.json", ["a"], [], **header, fingerprint={"L2 cache": x}) for x in ("warm", "cold")]
    status, _, error = kte("model", "train", *caches, "--use", "gemm", "-o", tmp_path / "m.json")
    assert status and "cold.json with a cold and" in error and "warm.json with a warm L2" in error


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("m,n\n1,2\n", "--to H100", "no column k"),
        ("m,n,k\n1,2,-3\n", "--to H100", "row 1: k is '-3'"),
        ("m,n,k\n1,2.5,3\n", "--to H100", "whole number"),
        ("m,n,k,dtype,time\n1,2,3,int4,1\n", "--to H100", "no product in"),
        ("m,n,k,dtype,count\n1,2,3,fp16,1\n1,2,3,fp8,9\n", "--to H100", "row 2: dtype is 'fp8'"),
        ("m,n,k,dtype,time\n1,2,3,fp16,1\n4,5,6,,2\n", "--to H100", "row 2: dtype is empty"),
        ("m,n,k\n1,2,3\n", "", "--to"),
        ("m,n,k\n1,2,3\n", "--to H100 --dtype float16", "Give a table"),
        ("m,n,k\n1,2,3\n", "--to TITANX", "lacks tensor_tflops"),
    ],
)
def test_bad_questions(kte, model, tmp_path, text, options, message):
    (tmp_path / "q.csv").write_text(text)
    status, _, errors = kte("model", "predict", model, tmp_path / "q.csv", *options.split())
    assert status == 2 and message in errors
