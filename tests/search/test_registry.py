"""Strategies by name, and adding one."""

import pytest
from support import c_tuning, needs

from kernel_tuner_ext import tune_kernel
from kernel_tuner_ext.caches import read_cache
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.search import STRATEGIES, make_strategy, strategies_taking

NEW_FILE = """
from kernel_tuner_ext.search.history import BaseStrategy

class Largest(BaseStrategy):
    def __init__(self, seed, priors=()):
        self.seed, self.priors = seed, priors

    def search(self, history, rng):
        history.measure(sorted(history.space.sample(history.space.size, rng), reverse=True))
"""


@pytest.fixture
def _added(tmp_path, monkeypatch):
    """One new file, and one line of the registry."""
    (tmp_path / "largest_first.py").write_text(NEW_FILE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(STRATEGIES, "largest", "largest_first:Largest")


@pytest.mark.usefixtures("_added")
def test_an_added_strategy_is_known_by_name_with_its_options(bowl, search):
    strategy = make_strategy("largest", seed=4, priors=["a.json"])
    assert (strategy.seed, strategy.priors) == (4, ["a.json"])
    assert search(strategy, bowl.space, bowl, 3).visited == sorted(bowl.space.configs, reverse=True)[:3]
    assert strategies_taking("priors") == ["surrogate", "largest"]
    with pytest.raises(InputError, match=r"Choose from: surrogate, .*, largest, brute_force"):
        make_strategy("luck")
    with pytest.raises(InputError, match=r"takes no `priors`\. Choose surrogate or largest\."):
        make_strategy("random", priors=["a.json"])
    with pytest.raises(InputError, match=r"takes no `within`\. Choose surrogate\."):
        make_strategy("largest", within=5)


@pytest.mark.slow
@pytest.mark.usefixtures("_added")
def test_kte_tune_runs_an_added_strategy(kte, tmp_path):
    cache = tmp_path / "cache.json"
    assert kte("tune", "relu:4096", "--cache", cache, "--backend=opencl", "--strategy=largest", "--budget=1")[0] == 0
    table = read_cache(cache)
    assert table["threads"].tolist() == [max(table.attrs["tune_params"]["threads"])]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("luck", {}, "no strategy 'luck'. Choose from: surrogate"),
        ("random", {"priors": ["a.json"]}, "takes no `priors`"),
        ("droplet", {"within": 5}, "takes no `within`"),
        ("surrogate", {"within": -1}, "percentage"),
        ("surrogate", {"priors": ["absent.json"]}, "absent.json"),
    ],
)
def test_mistakes_are_named(name, options, message):
    with pytest.raises(InputError, match=message):
        make_strategy(name, **options)


@needs("g++")
def test_kernel_tuners_strategies_follow_their_seed_in_tune_kernel():
    given = c_tuning(tune_params={"x": list(range(500))}, strategy_options={"max_fevals": 3})
    runs = [tune_kernel(**given, strategy=make_strategy("random_sample", seed=3))[0] for _ in range(2)]
    assert {row["x"] for row in runs[0]} == {row["x"] for row in runs[1]}
