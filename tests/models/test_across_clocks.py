"""The model across core and memory clocks, on made-up programs whose laws differ from its formulas."""

import itertools

import numpy as np
import pandas as pd
import pytest

from kernel_tuner_ext.core import ListedSpace
from kernel_tuner_ext.core.objectives import Objective
from kernel_tuner_ext.models import load_model
from kernel_tuner_ext.models.learning.fitting import helps, margin_for_new_group, margin_of
from kernel_tuner_ext.search.surrogate.trend import Trend

CELLS = list(itertools.product([700, 900, 1100, 1300, 1500], [2000, 3000, 4000]))
BYTES = {"a": 0.1, "b": 3, "c": 0.6, "d": 1.5, "e": 0.2, "streams": 4, "computes": 0.05}


def measure(program, core, memory, counters=False):
    waiting = BYTES[program] * 3000 / memory
    time = ((1100 / core) ** 5 + waiting**5) ** (1 / 5)
    volts = 1 + max(0, core - 1000) ** 2 / 1e6
    power = 30 + memory / 200 + volts**2 * (core / 50 + 40 / time) + 12 * BYTES[program] / time
    rates = {"dram_read_throughput": 50 * BYTES[program] / time, "dram_write_throughput": 0.0} if counters else {}
    return {"appName": program, "coreF": core, "memF": memory, "time/ms": time, "power/W": power, **rates}


@pytest.fixture
def predicted(model_json, tmp_path):
    """Trains on five swept programs, and predicts the two others from some cells. Returns the errors by key."""

    def run(cells, *options, counters=False):
        rows = [measure(p, *c, counters) for p in BYTES for c in (CELLS if len(p) == 1 else cells)]
        pd.DataFrame(rows).to_csv(table := tmp_path / "sweep.csv", index=False)
        model_json("train", table, "--use", "clocks", "-o", tmp_path / "m.json", *options)
        found = pd.DataFrame(model_json("predict", tmp_path / "m.json", table)["predictions"])
        assert len(found) == 2 * (len(CELLS) - len(cells))
        actual = pd.DataFrame(map(measure, found["appName"], found["coreF"], found["memF"]))
        assert found["predicted_energy"].tolist() == pytest.approx(
            found["predicted_time"] * found["predicted_power"] / 1e3
        )
        pairs = ("time", "time/ms"), ("power", "power/W")
        return {key: (found[f"predicted_{key}"] / actual[name] - 1).abs().mean() for key, name in pairs}

    return run


@pytest.mark.slow
def test_three_cells_tell_which_clock_a_program_follows(predicted):
    errors = predicted([(1500, 4000), (700, 4000), (1100, 2000)])
    assert errors["time"] < 0.02 and errors["power"] < 0.02


def test_counters_tell_it_from_one_cell(predicted):
    without, with_them = (predicted([(1100, 4000)], "--model=analytical", counters=x)["time"] for x in (False, True))
    assert with_them < 0.04 < 0.15 < without


@pytest.mark.slow
def test_the_voltage_is_learnt_from_other_programs(predicted, tmp_path):
    plain, learnt = (
        predicted([(1100, 4000)], f"--model={x}", counters=True)["power"] for x in ("analytical", "hybrid")
    )
    assert learnt < 0.03 < plain
    assert load_model(tmp_path / "m.json").about["boards"]["one_clock"]


def test_clocks_that_were_not_swept_are_refused(kte, write_cache, tmp_path):
    cache = write_cache(
        "c.json", ["a", "nvml_gr_clock"], [{"a": 1, "nvml_gr_clock": c, "time": 1e3 / c} for c in (600, 900)]
    )
    assert kte("model", "train", cache, "--use", "clocks", "-o", tmp_path / "m.json")[0] == 0
    status, _, errors = kte("model", "predict", tmp_path / "m.json", cache, "--mem-freq", 800)
    assert status == 2 and "Leave out --mem-freq" in errors


def test_a_gain_that_one_group_makes_does_not_count():
    groups, before = np.repeat(range(5), 10), np.full(50, 0.1)
    assert helps(before - 0.01, before, groups) and not helps(np.where(groups == 0, 0, 0.101), before, groups)


def test_a_new_group_gets_an_interval_only_if_the_groups_err_alike():
    groups, errors = np.repeat(range(4), 2000), np.random.default_rng(0).normal(0, 0.1, 8000)
    assert margin_for_new_group(errors, groups) == pytest.approx(0.164, rel=0.05)
    assert margin_for_new_group(errors * (1 + (groups == 3)), groups) is None


def test_five_groups_whose_errors_have_one_cause_give_an_interval_that_holds_for_a_sixth():
    rng, groups, steps = np.random.default_rng(0), np.repeat(range(6), 20), np.tile(np.linspace(0.8, 1, 20), 6)
    covered = []
    for _ in range(2000):
        errors, known = rng.normal(size=6)[groups] * steps, groups < 5
        margins = [margin_of(errors[known]), margin_of(errors[known], groups[known], one_cause=True)]
        covered.append([np.mean(np.abs(errors[~known]) <= margin) for margin in margins])
    plain, with_groups = np.mean(covered, axis=0)
    assert plain < 0.85 < with_groups < 0.95


def test_the_surrogates_trend_finds_the_cheapest_cell_from_three():
    settings, known = ListedSpace({"nvml_gr_clock": [], "nvml_mem_clock": []}, CELLS), [CELLS[n] for n in (14, 2, 6)]

    def logs(cells):
        rows = (measure("streams", *cell) for cell in cells)
        return np.log([[row["time/ms"], row["time/ms"] * row["power/W"], 1] for row in rows])

    objectives = [Objective("time"), Objective("GFLOPS/J", True), Objective("registers")]
    curves = Trend(settings, objectives).fit(known, logs(known))(CELLS)
    assert curves[:, 1].argmin() == logs(CELLS)[:, 1].argmin() and not curves[:, 2].any()
    assert np.ptp(curves[:, 0] - logs(CELLS)[:, 0]) < 0.05
