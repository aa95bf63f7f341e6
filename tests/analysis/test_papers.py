"""From a cache to a paper: choosing rows, savings, overlays and LaTeX."""

import html
import json
import re

import numpy as np
import pytest

from kernel_tuner_ext import analysis
from kernel_tuner_ext.analysis.axes import axis_of, baseline_on_axis
from kernel_tuner_ext.caches import read_cache, table_of
from kernel_tuner_ext.errors import InputError

LIBRARY = {"library": "cuBLAS", "call": "gemm", "time": 4.0, "nvml_energy": 0.5}


def texts(svg):
    return [html.unescape(text) for text in re.findall(r"<!-- (.*?) -->", svg.read_text())]


def products(scale=1):
    """2 GFLOP in each row."""
    pairs = ((2 * scale, 0.4 * scale), (2.5 * scale, 0.2 * scale), (8 * scale, scale))
    return [{"x": x, "time": t, "nvml_energy": j, "GFLOP/s": 2000 / t} for x, (t, j) in enumerate(pairs)]


def test_chosen_rows_keep_their_numbers(kte, make_cache):
    cache = make_cache()
    found = json.loads(kte("pareto", cache, "--where", "tile == 1 and power < 80", "--json")[1])
    rows = list(json.loads(cache.read_text())["cache"].values())
    assert [rows[number]["time"] for number in found["records"]] == [row["time"] for row in found["front"]]
    fastest = rows[found["picks"]["fastest"]["record"]]
    assert (fastest["tile"], fastest["nvml_gr_clock"], fastest["pad"]) == (1, 750, 0)
    assert "These are the 8 of 72 rows with tile == 1 and power < 80." in found["notes"]
    twice = analysis.select_rows(analysis.select_rows(read_cache(cache), "tile == 1"), "power < 80")
    assert analysis.find_picks(twice)["fastest"].record == found["picks"]["fastest"]["record"]


def test_a_row_without_a_flag_counts_as_unflagged(make_cache):
    rows = products()
    rows[2]["dropped"] = True
    chosen = analysis.select_rows(read_cache(make_cache(rows)), "not dropped and clock_held and `GFLOP/s` < 900")
    assert chosen["x"].tolist() == [1]


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("tiles == 1", "Keys: nvml_gr_clock, tile"),
        ("tile = 1", "Compare with =="),
        ("tile + 1", "not true or false"),
        ("tile == (1", "cannot be evaluated"),
        ("tile > 'a'", "cannot be evaluated"),
        ("", "cannot be evaluated"),
        ("tile == 3", "None of the 72 rows"),
    ],
)
def test_a_bad_condition_names_its_cause(kte, make_cache, condition, cause):
    status, _, errors = kte("pareto", make_cache(), "--where", condition)
    assert (status, cause in errors) == (2, True), errors


def test_a_saving_is_split(make_cache):
    table = read_cache(make_cache())
    saving = analysis.split_saving(table)
    found = {name: (pick.parameters["nvml_gr_clock"], pick.parameters["tile"]) for name, pick in saving.items()}
    assert found == {"start": (1500, 2), "tuning": (1500, 4), "clocks": (900, 2), "both": (1050, 4)}
    assert saving["tuning"].energy_change == pytest.approx(1.04 * 242.5 / 310 - 1)
    assert saving["clocks"].energy_change == pytest.approx(1500 / 900 * 112 / 310 - 1)
    other = analysis.split_saving(table, start=0)
    assert (other["start"].record, other["tuning"].parameters["nvml_gr_clock"]) == (0, 300)
    with pytest.raises(InputError, match="Row 6 is not among"):
        analysis.split_saving(table, start=6)


def test_what_was_not_measured_is_no_saving_of_zero(kte, make_cache):
    rows = [{"nvml_gr_clock": f, "x": x, "time": x / f, "energy": f / x} for f, x in ((2, 1), (2, 3), (1, 3))]
    out = kte("pareto", make_cache(rows), "--saving")[1]
    assert "Clocks alone cannot be told" in out
    assert "Clocks alone, of" not in out
    assert "only if the cache has a sweep" in kte("pareto", make_cache(products()), "--saving")[2]


def test_latex_has_the_tables_that_were_asked_for(kte, make_cache):
    picks, sweep, saving = kte("pareto", make_cache(), "--latex", "--sweep", "--picks", "--saving")[1].split("\n\n")
    assert picks.splitlines()[:4:3] == ["% In every row: pad=0", PICKS_HEAD]
    assert r"Least energy within 5\% of the fastest & 1500 & 4 & 2.080 (+4.0\%) & 504.4 (-18.6\%)" in picks
    assert sweep.startswith("% In every row: tile=4 pad=0")
    assert r"900 & 3.467 & 94.00 & 325.9 \\" in sweep
    assert r"Clocks alone, of 9 rows & 900 & 2 & 3.333 (+66.7\%)" in saving


PICKS_HEAD = r"Pick & Core clock (MHz) & tile & Time (ms) & Energy (mJ) & Power (W) \\"


@pytest.mark.parametrize(
    "options",
    [
        "--prefix K_",
        "--prefix K_ -o pick.json",
        "--axes time,energy",
        "--size 3,3",
        "--title T",
        "--latex --reference 9,9",
        "--objective time --reference 9",
        "--pick fastest --sweep",
        "--plot p.svg --size 3",
        "--plot p.svg --size 3,300",
        "--plot p.svg --axes time",
        "--plot p.svg --axes time,TFLOPS",
    ],
)
def test_no_option_is_ignored(kte, make_cache, in_tmp_path, tmp_path, options):
    status, _, errors = kte("pareto", make_cache(), *options.split())
    assert (status, errors.startswith("kte: error")) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["cache.json"]


def test_rates_follow_from_any_other_and_cover_baselines(make_cache):
    table = read_cache(make_cache(products()))
    assert axis_of(table, "TFLOPS").values.tolist() == pytest.approx([1, 0.8, 0.25])
    assert axis_of(table, "TFLOPS/J").values.tolist() == pytest.approx([0.005, 0.01, 0.002])
    found = [baseline_on_axis(table, name, LIBRARY) for name in ("TFLOPS", "TFLOPS/J", "GFLOP/s", "energy", "x")]
    assert found == pytest.approx([0.5, 0.004, 500, 500, None])


def test_an_overlay_puts_all_caches_in_one_unit(kte, make_cache, tmp_path, monkeypatch):
    from matplotlib.axes import Axes

    drawn, plot = {}, Axes.plot

    def noting(self, *points, label=None, **style):
        drawn[label] = np.array(points[:2]).tolist()
        return plot(self, *points, label=label, **style)

    monkeypatch.setattr(Axes, "plot", noting)
    slow = make_cache(products(), "a.json", device_name="Slow", baselines=[LIBRARY])
    fast = make_cache(products(0.001), "b.json", device_name="Fast")
    options = "--picks", "--size", "5,4", "--title", "", "--json"
    found = json.loads(kte("pareto", slow, fast, "--plot", tmp_path / "p.svg", *options)[1])
    assert [each["cache"] for each in found["caches"]] == [str(slow), str(fast)]
    assert {"Time (µs)", "Energy (µJ)", "Least energy"} <= set(texts(tmp_path / "p.svg"))
    np.testing.assert_allclose(drawn["Slow: 2 of 3 on the front"], [[2000, 2500], [400_000, 200_000]])
    np.testing.assert_allclose(drawn["Fast: 2 of 3 on the front"], [[2, 2.5], [400, 200]])
    assert drawn["cuBLAS (gemm), Slow"] == pytest.approx([4000, 500_000])
    assert 'width="360pt" height="288pt"' in (tmp_path / "p.svg").read_text()


def test_figures_mark_picks_and_give_no_advice(kte, make_cache, tmp_path):
    kte("pareto", make_cache(), "--picks", "--plot", tmp_path / "f.svg", "--sweep-plot", tmp_path / "s.svg")
    assert {"Fastest", "Least energy-delay product"} <= set(texts(tmp_path / "f.svg"))
    assert not any(text.endswith(".") for text in texts(tmp_path / "s.svg"))


def test_results_are_analysed_like_their_cache(make_cache):
    cache = make_cache()
    results = list(json.loads(cache.read_text())["cache"].values())
    results[0]["time"] = np.float32(results[0]["time"])
    assert analysis.find_picks(results) == analysis.find_picks(read_cache(cache))
    assert table_of((results, {"device_name": "H100"})).attrs["device_name"] == "H100"
    for bad in (
        str(cache),
        [],
        [{"time": 1}],
        read_cache(cache).reset_index().merge(read_cache(make_cache(products()))),
    ):
        with pytest.raises(InputError):
            analysis.pareto_front(bad)


@pytest.mark.parametrize("noted", [{"restored_arguments": [0]}, {"eager": "it waits for the GPU"}])
def test_what_the_runner_notes_before_a_time_is_no_parameter(noted):
    results = [{"tile": tile, **noted, "time": 1 / tile} for tile in (8, 16)]
    assert table_of(results).attrs["tune_params"] == {"tile": [8, 16]}
