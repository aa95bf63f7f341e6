"""Models of sketches, whose caches may have older parameters, several templates and outdated rows."""

import random

import pandas as pd
import pytest
from random_points import H100
from support import ROOT

from kernel_tuner_ext.caches import read_cache, read_document
from kernel_tuner_ext.compiler import analyse
from kernel_tuner_ext.core import DeviceInfo
from kernel_tuner_ext.models import load_model
from kernel_tuner_ext.models.gpus import GpuTable
from kernel_tuner_ext.models.training_data import Caches, TrainingData
from kernel_tuner_ext.sketches import Sketch

ANSOR_ONLY = ROOT / "caches/conv2d_h100.json.gz"
PIPELINED = ROOT / "tests/caches/stored/conv2d_17_h100.json.gz"
REDUCTION = ROOT / "caches/estimates/reduction_layer_600_3000_1_false.json.gz"


@pytest.fixture
def part(write_cache):
    """Writes some of a bundled cache's rows with their own parameters, or with today's."""

    def write(name, path, count=20, migrate=False, change=lambda row: row):
        document = read_document(path)
        header = {key: document.header[key] for key in ("device_name", "device", "workload")}
        rows = [row for row in document.rows.values() if "__error__" not in row]
        rows, parameters = rows[:: len(rows) // count][:count], document.header["tune_params_keys"]
        if migrate:
            space = Sketch.from_header(header).space()
            rows, parameters = [row | space.migrate(row) for row in rows], list(space.tune_params)
        return write_cache(name, parameters, list(map(change, rows)), **header)

    return write


def times(document):
    return [row["predicted_time"] for row in document["predictions"]]


@pytest.mark.parametrize("path", [ANSOR_ONLY, PIPELINED])
def test_equal_schedules_are_alike_with_old_and_with_new_parameters(model_json, part, tmp_path, path):
    old, new = part("old.json", path), part("new.json", path, migrate=True)
    assert "structure" in read_cache(new) and "structure" not in read_cache(old)
    found = []
    for cache in (old, new):
        model_json("train", cache, "--objective", "time", "-o", tmp_path / "m.json")
        found += [times(model_json("predict", tmp_path / "m.json", asked)) for asked in (old, new)]
    assert all(each == found[0] for each in found) and len(set(found[0])) > 10


def test_old_and_new_caches_train_one_model_which_predicts_for_both(model_json, part, tmp_path):
    old, new = part("old.json", ANSOR_ONLY), part("new.json", PIPELINED, migrate=True)
    model_json("train", old, new, "--objective", "time", "--model", "forest", "-o", tmp_path / "m.json")
    model = load_model(tmp_path / "m.json")
    for cache in (old, new):
        predicted, table = times(model_json("predict", tmp_path / "m.json", cache)), read_cache(cache)
        assert (table["time"] / predicted).median() == pytest.approx(1, abs=0.15)
        assert model.predict(table)["predicted_time"].tolist() == predicted
    sketch = Sketch.from_header(table.attrs)
    space, rows = sketch.space(model._device), table.to_dict("records")
    configs = [space.config_for(sketch.schedule(row)) for row in rows]
    searched = pd.DataFrame([space.features(c) | space.params(c) for c in configs])
    assert model.estimate(searched)["predicted_time"].tolist() == predicted


def test_the_analytical_time_is_the_compilers_estimate_for_every_template(model_json, part, tmp_path):
    caches, seen = [part("conv.json", PIPELINED), part("sum.json", REDUCTION)], set()
    model_json("train", *caches, "--model", "analytical", "-o", tmp_path / "m.json")
    for cache in caches:
        table = read_cache(cache)
        schedules = list(map(Sketch.from_header(table.attrs).schedule, table.to_dict("records")))
        device = DeviceInfo.from_header(table.attrs, GpuTable()["H100"])
        estimates = [analyse(schedule, device).ms for schedule in schedules]
        assert times(model_json("predict", tmp_path / "m.json", cache)) == pytest.approx(estimates)
        seen |= {schedule.template for schedule in schedules}
    assert seen == {"tiled", "pipelined", "serial", "cooperative"}


def test_the_analytical_energy_is_time_times_a_power_below_the_limit(model_json, part, tmp_path):
    cache = part("c.json", ANSOR_ONLY)
    model_json("train", cache, "--model", "analytical", "-o", tmp_path / "m.json")
    table = pd.DataFrame(model_json("predict", tmp_path / "m.json", cache)["predictions"])
    joules = table["predicted_time"] * table["predicted_nvml_power"] / 1000
    assert table["predicted_nvml_energy"].tolist() == pytest.approx(joules.tolist())
    assert table["predicted_nvml_power"].between(100, 700).all() and table["predicted_nvml_power"].nunique() > 10


def test_the_interval_for_a_new_workload_allows_for_how_few_workloads_it_rests_on(model_json, part, tmp_path):
    caches = [part("conv.json", PIPELINED), part("sum.json", REDUCTION)]
    model_json("train", *caches, "--objective", "time", "--model", "analytical", "-o", tmp_path / "m.json")
    regressors = load_model(tmp_path / "m.json").regressors["time"]  # the formula errs alike in both situations
    assert regressors["new_workload"].margin == pytest.approx(regressors["schedule"].margin * (1 + 1 / 2) ** 0.5)


def test_an_outdated_row_counts_only_until_its_configuration_is_measured_again(part):
    outdated = part("old.json", ANSOR_ONLY, 20, change=lambda row: row | {"outdated": True, "time": 9.0})
    current = part("new.json", ANSOR_ONLY, 10, migrate=True)
    rows = Caches(TrainingData([outdated, current])).rows
    assert (len(rows), (rows["time"] == 9).sum()) == (20, 10)


def test_a_failure_of_the_present_code_supersedes_an_outdated_row(write_cache):
    rows = [{"x": 1, "time": 1.0}, {"x": 2, "__error__": "RuntimeFailedConfig"}]
    cache = write_cache("c.json", ["x"], [*rows, {"x": 2, "time": 2.0, "outdated": True, "kernel_digest": "a"}])
    assert len(read_cache(cache)) == 3 and Caches(TrainingData([cache])).rows["x"].tolist() == [1]


def test_a_model_of_tensor_core_kernels_predicts_another_shape(model_json, write_cache, tmp_path):
    def cache(size):
        sketch = Sketch.from_workload(f"matmul:{size},512,{size},bfloat16,bias")
        space, header = sketch.space(H100), {"device_name": "NVIDIA H100 80GB HBM3", "device": H100.to_header()}
        configs = space.sample(40, random.Random(0))
        rows = [space.params(x) | {"time": 2 * analyse(space.schedule(x), H100).ms} for x in configs]
        return write_cache(f"{size}.json", list(space.tune_params), rows, **header, **sketch.problem().header)

    model_json("train", cache(512), cache(2048), "--objective", "time", "-o", tmp_path / "m.json")
    predicted = times(model_json("predict", tmp_path / "m.json", asked := cache(1024)))
    assert predicted == pytest.approx(read_cache(asked)["time"].tolist(), rel=0.05)
