"""Stored models keep their predictions, and damaged ones are refused. The files of a released format never change."""

import gzip
import json
import random
import warnings
from pathlib import Path

import pandas as pd
import pytest

from kernel_tuner_ext.compiler import templates
from kernel_tuner_ext.errors import InputError, KteWarning
from kernel_tuner_ext.models import load_model
from kernel_tuner_ext.models.across_clocks.model import ClockModel
from kernel_tuner_ext.models.across_gpus.model import GpuModel
from kernel_tuner_ext.models.saved import FORMAT_VERSION, checksum
from kernel_tuner_ext.sketches import Sketch

HERE = Path(__file__).parent
QUESTIONS = {
    "space": "space_input.csv",
    "pipelined": "pipelined_input.csv",
    "untiled": "untiled_input.csv",
    "gpus": "gpus_input.csv --to A30,H100",
    "hotspot": "hotspot_input.csv --to 3090,H100",
    "clocks": "clocks_input.json --freq 1000,1800",
    "gemm": "../format_2/gemm_input.csv --to One,Slow",
}
USES = ("space", "gpus", "clocks", "gemm")
STORED = [
    *((1, name) for name in QUESTIONS if name != "gemm"),
    *((v, use) for v in range(2, FORMAT_VERSION + 1) for use in USES),
]
ROUNDING = 1e-5  # XGBoost sums the trees in float32


@pytest.fixture(autouse=True)
def _beside_the_inputs(monkeypatch):
    monkeypatch.chdir(HERE / "format_1")


def stored(version, name):
    return HERE / f"format_{version}/{name}.json.gz"


def expected(version, name):
    return pd.read_csv(HERE / f"format_{version}/{name}_predicted.csv")


def changed(version, name, change, folder):
    """A copy of a stored model whose checksum matches its changed content, as a hostile file's would."""
    document = json.loads(gzip.decompress(stored(version, name).read_bytes()))
    change(document)
    (folder / "m.json").write_text(json.dumps(document | {"sha256": checksum(document)}))
    return folder / "m.json"


@pytest.mark.parametrize(("version", "name"), STORED)
def test_a_stored_model_opens_and_predicts_the_same(kte, version, name):
    """One that is fitted again, because a template's estimate has changed since, has to predict about the same."""
    status, out, err = kte("model", "predict", stored(version, name), *QUESTIONS[name].split(), "--json")
    assert status == 0, err
    predicted, wanted = pd.DataFrame(json.loads(out)["predictions"]), expected(version, name)
    tolerance = 0.3 if "fitted again" in err else ROUNDING
    pd.testing.assert_frame_equal(predicted[wanted.columns], wanted, rtol=tolerance, atol=0)


@pytest.mark.parametrize("name", ["space", "pipelined", "untiled"])
def test_a_model_of_format_1_gives_a_search_the_same_from_todays_parameters_and_features(name):
    model = load_model(stored(1, name))
    (header,) = model.about["headers"].values()
    sketch = Sketch.from_header(header)
    space = sketch.space(model._device)
    configs = [space.config_for(sketch.schedule(row)) for row in pd.read_csv(QUESTIONS[name]).to_dict("records")]
    predicted = model.estimate(pd.DataFrame([space.features(config) | space.params(config) for config in configs]))
    assert predicted["predicted_time"].tolist() == pytest.approx(expected(1, name)["predicted_time"], rel=ROUNDING)


@pytest.mark.slow
def test_a_model_is_fitted_again_from_its_rows_when_the_features_have_changed(model_json, monkeypatch, tmp_path):
    cache, configs = HERE.parent.parent / "caches/conv2d_h100.json.gz", QUESTIONS["space"]

    def trained(name):
        model_json("train", cache, "--objective", "time", "-o", tmp_path / name)
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            load_model(tmp_path / name)
        return model_json("predict", tmp_path / name, configs)

    before = trained("before.json")
    monkeypatch.setattr(templates, "constants_of", lambda _: templates.estimate.Constants(copy_slots=100))
    with pytest.warns(KteWarning, match="fitted again"):
        load_model(tmp_path / "before.json")
    assert model_json("predict", tmp_path / "before.json", configs) == trained("after.json") != before


def test_the_rows_of_the_other_uses_are_enough_to_fit_them_again(model_json, write_runs, tmp_path):
    model_json("train", write_runs(tmp_path / "runs"), "-o", tmp_path / "m.json")
    saved = load_model(tmp_path / "m.json")
    again = GpuModel.train(saved.rows, saved.gpu_table(), situations=["new_size"])
    pd.testing.assert_frame_equal(again.predict(saved.rows), saved.predict(saved.rows))
    saved = load_model(stored(2, "clocks"))
    keys, parameters, clock = (saved.about[key] for key in ("keys", "parameters", "clock"))
    again = ClockModel.train(saved.rows, keys, {"parameters": [*parameters, clock]}, only="one_clock")
    known = saved.rows[saved.rows[clock] == 1200]
    pd.testing.assert_frame_equal(again.predict(known, [1400]), saved.predict(known, [1400]), rtol=0.1)


def regressor(document):
    return document["regressors"]["time"]["schedule"]


def tree(document):
    return regressor(document)["trees"][0]


def chain(document):
    """A proper tree, so deep that XGBoost would overflow its stack."""
    left = [node + 1 if node % 2 == 0 else -1 for node in range(200_000)] + [-1]
    tree(document)[:] = left, [0] * len(left), [0] * len(left)


@pytest.mark.parametrize(
    ("version", "damage", "message"),
    [
        (2, lambda d: d.update(kte_model_format=FORMAT_VERSION + 1), "Upgrade"),
        (2, lambda d: d.pop("kte_model_format"), "not a saved model"),
        (2, lambda d: tree(d)[0].__setitem__(0, 0), "do not form trees"),
        (2, lambda d: tree(d)[0].__setitem__(0, 10**9), "do not form trees"),
        (2, lambda d: tree(d)[1].__setitem__(0, 10**9), "does not list"),
        (2, lambda d: tree(d)[2].pop(), "differ in length"),
        (2, lambda d: regressor(d).update(features=[]), "does not list"),
        (2, chain, "too many nodes"),
        (1, lambda d: regressor(d)["trees"]["left"].__setitem__(0, 0), "do not form trees"),
    ],
)
def test_a_damaged_model_is_refused(tmp_path, version, damage, message):
    with pytest.raises(InputError, match=message):
        load_model(changed(version, "space", damage, tmp_path))


def test_the_checksum_notices_a_changed_number(tmp_path):
    text = gzip.decompress(stored(2, "space").read_bytes()).decode()
    (tmp_path / "m.json").write_text(text.replace('"margin":0.', '"margin":1.', 1))
    with pytest.raises(InputError, match="checksum"):
        load_model(tmp_path / "m.json")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("count", [4, pytest.param(80, marks=pytest.mark.slow)])
@pytest.mark.parametrize("version", [1, FORMAT_VERSION])
def test_any_value_in_the_trees_gives_predictions_or_a_message(kte, tmp_path, version, count):
    """XGBoost would crash the process on trees that were not checked."""
    rng, use = random.Random(count), "space"

    def spoil(document):
        parent, key = regressor(document), "trees"
        while isinstance(child := parent[key], dict | list) and child and rng.random() < 0.95:
            parent, key = child, rng.choice(list(child) if isinstance(child, dict) else range(len(child)))
        parent[key] = rng.choice([None, -1, 0, 2**40, 1e300, "x", [], [[1]], {}, {"x": 1}])

    for _ in range(count):
        status, _, err = kte("model", "predict", changed(version, use, spoil, tmp_path), *QUESTIONS[use].split())
        assert status == 0 or (status == 2 and "error" in err)
