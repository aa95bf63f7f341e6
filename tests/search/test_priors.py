"""Starting from what was measured elsewhere."""

import itertools
import random

import kernel_tuner
import numpy as np
import pandas as pd
import pytest
from support import ROOT, write_log

from kernel_tuner_ext.caches import read_cache
from kernel_tuner_ext.core import DeviceInfo, ListedSpace
from kernel_tuner_ext.errors import CacheError, KteWarning
from kernel_tuner_ext.models.saved import write_model
from kernel_tuner_ext.models.within_space.model import SpaceModel
from kernel_tuner_ext.search import Surrogate
from kernel_tuner_ext.sketches import Sketch, load_sketches


def test_a_good_prior_leads_straight_to_the_optimum(bowl, search, write_cache):
    path = write_cache(bowl.space, bowl)
    for priors in ([path], str(path), read_cache(path)):
        assert search(Surrogate(priors=priors), bowl.space, bowl, 1).visited == [bowl.best]


@pytest.mark.parametrize("seed", range(2))
def test_a_prior_that_misleads_is_let_go(seed, bowl, search, write_cache):
    path = write_cache(bowl.space, lambda config: {"time": 1 / bowl(config).get("time", 100)})
    visited = search(Surrogate(seed, priors=[path]), bowl.space, bowl, 70).visited
    assert "time" not in bowl(visited[0])
    assert bowl.best in visited


def test_a_prior_with_other_values_and_parameters_still_helps(bowl, search, write_cache):
    params = {"layout": ["row", "col", "other"], "y": [0.5, 2.5, 5.2, 9], "block_size_x": [1, 3, 6, 12], "more": [0, 1]}
    other = ListedSpace(params, itertools.product(*params.values()))
    path = write_cache(other, lambda c: bowl((c[2], c[1], 3, c[0], True)))
    x, y, _, layout, _ = search(Surrogate(priors=[path]), bowl.space, bowl, 1).visited[0]
    assert (abs(x - 6) <= 2, abs(y - 5) <= 2, layout) == (True, True, "col")


@pytest.mark.slow
def test_a_saved_model_is_a_prior(bowl, search, write_cache, tmp_path):
    rows = read_cache(write_cache(bowl.space, bowl)).sample(300, random_state=0)
    write_model(SpaceModel.train(rows, ["time"], {"parameters": list(bowl.params)}), tmp_path / "model.json")
    first = search(Surrogate(priors=[tmp_path / "model.json"]), bowl.space, bowl, 1).visited[0]
    assert bowl(first)["time"] < 1.5 * bowl(bowl.best)["time"]


@pytest.mark.parametrize("is_named", [True, False])
def test_the_times_of_an_ansor_log_are_a_prior(is_named, search, tmp_path):
    space = Sketch.from_workload("matmul:64,64,64").space().parts["tiled"]

    def measure(config):
        return {"time": 1 + abs(np.log2(config[1]) - 1) + abs(np.log2(config[7]) - 2)}

    configs = space.sample(150, random.Random(0))
    log = write_log(tmp_path / "log.json", "matmul:64,64,64", configs, [measure(c)["time"] for c in configs])
    strategy, problem = (Surrogate(priors=[log]), None) if is_named else (Surrogate(), load_sketches(log)[0].problem())
    guided = search(strategy, space, measure, 20, parallelism=15, problem=problem).visited[8:]
    blind = search(Surrogate(), space, measure, 20, parallelism=15).visited[8:]
    assert np.mean([measure(c)["time"] for c in guided]) < 0.7 * np.mean([measure(c)["time"] for c in blind])


def test_an_ansor_log_is_a_prior_in_stock_kernel_tuner(tmp_path):
    sketch = Sketch.from_workload("matmul:8,8,8")
    arguments, tiled = sketch.tune_kernel_arguments("opencl", max_size=30), sketch.space().parts["tiled"].tune_params
    region = kernel_tuner.searchspace.Searchspace(arguments["tune_params"], arguments["restrictions"], 1024)
    best, *others = random.Random(0).sample(region.list, 10)
    log = write_log(tmp_path / "log.json", "matmul:8,8,8", [config[: len(tiled)] for config in (best, *others)])
    options = {"strategy": Surrogate(priors=[log]), "strategy_options": {"max_fevals": 1}, "quiet": True}
    (row,), _ = kernel_tuner.tune_kernel(**arguments, **options)
    assert tuple(row[name] for name in arguments["tune_params"]) == best


def test_a_cache_with_older_parameters_is_migrated(search):
    table = read_cache(ROOT / "tests/caches/stored/conv2d_34_h100.json.gz")
    sketch = Sketch.from_header(table.attrs)
    space = sketch.space(DeviceInfo.from_header(table.attrs))
    assert "structure" in space.tune_params.keys() - table.columns
    best_rows = table.nsmallest(20, "time").to_dict("records")
    space.initial_configs = []
    visited = search(Surrogate(priors=[table]), space, lambda config: {"time": 1}, 3).visited
    assert len(set(map(space.schedule, visited)) & set(map(sketch.schedule, best_rows))) >= 2


def test_outdated_rows_are_ordinary_rows_of_a_prior(bowl, search, write_cache):
    path = write_cache(bowl.space, lambda config: bowl(config) | {"outdated": config[0] > 4, "kernel_digest": "d"})
    assert search(Surrogate(priors=[path]), bowl.space, bowl, 1).visited == [bowl.best]


def test_a_table_of_ones_own_is_matched_by_its_columns(bowl, search, write_cache):
    rows = [bowl.space.params(config) | bowl(config) for config in bowl.space.configs]
    renamed = read_cache(write_cache(bowl.space, bowl))
    renamed.attrs["tune_params_keys"] = ["former_name"]
    for table in (pd.DataFrame([*rows, {"y": 1, "time": 1e-3}]), renamed):
        assert search(Surrogate(priors=[table]), bowl.space, bowl, 1).visited == [bowl.best]


def test_an_unrelated_prior_is_left_out_and_a_broken_one_is_an_error(bowl, search, write_cache, tmp_path):
    path = write_cache(ListedSpace({"other": [1, 2]}, [(1,), (2,)]), lambda config: {"time": config[0]})
    with pytest.warns(KteWarning, match=f"{path.name} is not used"):
        visited = search(Surrogate(priors=[path]), bowl.space, bowl, 10).visited
    assert visited == search(Surrogate(), bowl.space, bowl, 10).visited
    (tmp_path / "broken.json").write_text("{]")
    with pytest.raises(CacheError, match=r"broken\.json"):
        Surrogate(priors=[tmp_path / "broken.json"])
