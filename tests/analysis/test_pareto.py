"""`kte pareto`: fronts, picks, remarks, and what is handed on."""

import json
import math
import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import needs

from kernel_tuner_ext.analysis import find_picks, latex_table, pareto_front
from kernel_tuner_ext.analysis.pareto import objectives_of
from kernel_tuner_ext.caches import read_cache

ROWS = [
    {"x": x, "time": time, "ps_energy": energy, "ps_power": 1000 * energy / time}
    for x, (time, energy) in enumerate([(10, 2.0), (10, 1.9), (10.4, 1.7), (12, 1.2), (20, 1.0), (21, 1.01)])
]
READING = st.sampled_from([1, 2, 3, 4, 0, math.nan, math.inf, "InvalidConfig"])


def pareto_json(kte, *arguments):
    status, out, errors = kte("pareto", *arguments, "--json")
    assert status == 0, errors
    return json.loads(out, parse_constant=pytest.fail)


@settings(max_examples=60)
@given(st.lists(st.tuples(READING, READING, st.integers(1, 3)), min_size=1, max_size=12))
def test_the_front_of_a_file_agrees_with_brute_force(make_cache, readings):
    rows = [{"x": x, "time": t, "energy": e, "GB/s": b} for x, (t, e, b) in enumerate(readings)]
    sound = [(t, e, -b) for t, e, b in readings if t in (1, 2, 3, 4) and e in (1, 2, 3, 4)]
    expected = {p for p in sound if not any(q != p and all(map(int.__le__, q, p)) for q in sound)}
    front = pareto_front(read_cache(make_cache(rows)), ["time", "energy", "GB/s"])
    assert front["x"].tolist() == [readings.index((t, e, -b)) for t, e, b in sorted(expected)]


@pytest.mark.parametrize(
    ("row", "header", "expected"),
    [
        ({"time": 1, "nvml_power": 2}, {}, ["time"]),
        ({"time": 1, "nvml_energy": 2, "ps_energy": 3}, {}, ["time", "ps_energy"]),
        ({"time": 1, "nvml_energy": 2, "ps_energy": 3}, {"objective": "nvml_energy"}, ["time", "nvml_energy"]),
        ({"time": 1, "nvml_energy": math.nan, "GFLOPS/W": 3}, {}, ["time", "GFLOPS/W"]),
        ({"score": 1}, {"objective": "score"}, ["score"]),
    ],
)
def test_default_objectives(make_cache, row, header, expected):
    table = read_cache(make_cache([{"x": 1, **row}], names=["x"], **header))
    assert [objective.key for objective in objectives_of(table)] == expected
    assert len(pareto_front(table)) == 1


def test_picks_and_hypervolume(kte, make_cache):
    result = pareto_json(kte, make_cache(ROWS), "--power-cap", 170, "--reference", "30,2")
    assert result["front"] == ROWS[1:5]
    assert result["hypervolume"] == pytest.approx(20 * 0.1 + 19.6 * 0.2 + 18 * 0.5 + 10 * 0.2)
    chosen = {name: pick["parameters"]["x"] for name, pick in result["picks"].items()}
    assert chosen == {"fastest": 1, "least-energy": 4, "least-edp": 3, "within": 2, "power-cap": 2}
    least = result["picks"]["least-energy"]
    assert (least["time_change"], least["energy_change"]) == pytest.approx((1, 1 / 1.9 - 1))
    assert pareto_json(kte, make_cache(ROWS), "--within", "25%")["picks"]["within"]["key"] == "3"
    assert "20.00 (+100.0%)" in kte("pareto", make_cache(ROWS))[1]


def test_power_or_energy_follows_from_the_other_under_load(make_cache):
    only_power = read_cache(make_cache([{"x": 1, "time": 10, "sustained_time": 20, "Watt": 50}]))
    only_energy = read_cache(make_cache([{"x": 1, "time": 20, "energy": 1}]))
    for table in (only_power, only_energy):
        assert (find_picks(table)["fastest"].energy_j, find_picks(table)["fastest"].power_w) == (1, 50)


def test_a_front_from_power_alone_is_offered_and_labelled(kte, make_cache, tmp_path):
    cache = make_cache([{"x": x, "time": t, "Watt": w} for x, (t, w) in enumerate([(10, 300), (20, 100), (30, 90)])])
    assert "--objective time,energy" in kte("pareto", cache)[1]
    result = pareto_json(kte, cache, "--objective", "time,energy", "--latex", "--plot", tmp_path / "p.svg")
    assert result["objectives"] == ["time", "Watt × time"]
    assert [(row["x"], row["Watt × time"]) for row in result["front"]] == [(0, 3), (1, 2)]
    assert r"Energy as power $\times$ time (J)" in result["latex"]
    assert kte("report", cache, "--objective", "time,energy", "-o", tmp_path / "r.html")[0] == 0
    assert "The front has 2 of 3 rows" in (tmp_path / "r.html").read_text()


def test_a_direction_does_not_change_which_sensor_energy_means(kte, make_cache):
    cache = make_cache([{"x": 1, "time": 1, "ps_energy": 1, "nvml_energy": 2}], objective=["time", "nvml_energy"])
    assert pareto_json(kte, cache, "--objective", "time,min:energy")["objectives"] == ["time", "nvml_energy"]


def test_a_pick_off_the_front_is_spelt_out(kte, make_cache):
    out = kte("pareto", make_cache(ROWS), "--power-cap", 49)[1]
    assert "#5, off the front: x=5" in out
    assert "from time = 21 ms, ps_energy = 1.99 J" in out


def test_doubtful_rows_are_flagged_everywhere(kte, make_cache):
    sure = {"nvml_energy_uncertainty": 0.1, "confirmed": True, "core_freq": 900, "device": "a"}
    rows = [
        {"nvml_gr_clock": 900, "x": 1, "time": 1, "nvml_energy": 2.0, **sure, "throttle_reasons": []},
        {"nvml_gr_clock": 999, "x": 2, "time": 2, "nvml_energy": 1.9, **sure, "throttle_reasons": ["power"]},
        {"nvml_gr_clock": 900, "x": 3, "time": 3, "nvml_energy": 0, "anchor_drift": -0.05, "device": "b"},
        {"nvml_gr_clock": 900, "x": 4, "time": 4, "energy_absent": "no reading"},
        {"nvml_gr_clock": 900, "x": 5, "time": 99, "dropped": True},
        {"nvml_gr_clock": 900, "x": 6, "time": 1.5, "nvml_energy": 1.99},
    ]
    cache = make_cache(rows)
    result = pareto_json(kte, cache)
    flags = ["clock not held", "throttled (power)", "energy change within its uncertainty"]
    assert (result["picks"]["fastest"]["flags"], result["picks"]["least-energy"]["flags"]) == ([], flags)
    assert [row.get("clock_held") for row in result["front"]] == [True, None, False]
    for words in ("1 of 6 rows ran", "only timed", "2 rows have a time but", "no reading", "2 different GPUs", "5.0%"):
        assert words in " ".join(result["notes"])
    for text in (kte("pareto", cache)[1], kte("pareto", cache, "--latex")[1]):
        assert "clock not held; throttled (power)" in text
        assert "unconfirmed" in text
        assert "2.000 ± 0.1" in text.replace(r"$\pm$", "±")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (None, "no rows"),
        ({"time": "InvalidConfig"}, "all 1 of its rows failed"),
        ({"time": 0}, "above zero for time"),
        ({"time": 1, "outdated": True}, "current value"),
        ({"runtime": 1, "energy": 1}, "no measured time"),
    ],
)
def test_an_empty_front_is_an_error_with_its_cause(kte, in_tmp_path, row, cause):
    rows = {"1": {"x": 1, **row}} if row else {}
    Path("c.json").write_text(json.dumps({"tune_params_keys": ["x"], "cache": rows}))
    for command in ("pareto", "pareto --json", "pareto --latex", "pareto --plot p.png", "report"):
        status, out, errors = kte(*command.split(), "c.json")
        assert (status, out, cause in errors) == (2, "", True)
    assert "Failures" in Path("report.html").read_text()
    assert kte("cache", "info", "c.json")[0] == 0


def test_dropped_rows_are_slow_and_correct(kte, make_cache, tmp_path):
    rows = [
        {"a": a, "b": b, "time": 20 + b / 10, "dropped": True}
        if a > 7
        else {"a": a, "b": b, "time": t, "energy": t / 4}
        for a in range(10)
        for b in range(10)
        if (t := 1 + b / 10)
    ]
    cache = make_cache(rows)
    result = pareto_json(kte, cache)
    assert (result["failed"], [note[:14] for note in result["notes"]]) == (0, ["20 of the rows"])
    assert "only timed" in kte("pareto", cache, "--objective", "max:time")[1].splitlines()[3]
    assert "20 slow rows were only timed" in kte("pareto", cache, "--power-cap", 100)[2]
    kte("report", cache, "-o", tmp_path / "r.html")
    chart = re.search(r"What matters for energy.*?json\">(.*?)</script>", (tmp_path / "r.html").read_text(), re.DOTALL)
    assert json.loads(chart[1])["data"][0]["y"][0] == "a"


def test_a_pick_as_json(kte, make_cache, tmp_path):
    rows = [{"a": 1, "b": [1, 2], "time": 1, "energy": 2}, {"a": 0.5, "b": "x", "time": 2, "energy": 1}]
    cache = make_cache(rows, tune_params={"a": [1, 0.5]})
    assert kte("pareto", cache, "-o", tmp_path / "pick.json")[0] == 0
    assert repr(json.loads((tmp_path / "pick.json").read_text())["parameters"]) == "{'a': 1, 'b': [1, 2]}"
    assert json.loads(kte("pareto", cache, "--pick", "least-energy")[1])["parameters"] == {"a": 0.5, "b": "x"}


@needs("cc")
def test_a_header_compiles_and_keeps_names_as_text(kte, make_cache, awkward, tmp_path):
    row = {"tile": 4, "shift": -1, "fast": True, "type": "unsigned int", "a b": awkward, "time": 1}
    assert kte("pareto", make_cache([row], kernel_name=awkward), "-o", tmp_path / "p.h", "--prefix", "P_")[0] == 0
    body = 'P_type n = P_tile-P_shift + P_fast; printf("%u|%s|%s", n, P_KTE_KERNEL_NAME, P_a_b);'
    (tmp_path / "m.c").write_text(f'#include <stdio.h>\n#include "p.h"\nint main(void) {{ {body} }}')
    subprocess.run(["cc", "-std=c99", "-Wall", "-Werror", "m.c"], cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "a.out").decode() == f"6|{awkward}|{awkward}"


def test_latex_keeps_names_as_text(make_cache):
    rows = [{"a_b&c": value, "time": 1 + i, "energy": 2 - i} for i, value in enumerate(["[1]\\x%", "<$>\n--"])]
    assert latex_table(read_cache(make_cache(rows))).splitlines()[2:6] == [
        r"a\_b\&c & Time (ms) & Energy (J) \\",
        r"\hline",
        r"{[}1{]}\textbackslash{}x\% & 1.000 & 2.000 \\",
        r"\textless{}\$\textgreater{} -{}- & 2.000 & 1.000 \\",
    ]


@needs("pdflatex")
def test_latex_compiles(make_cache, awkward, tmp_path):
    rows = [{awkward: f"{awkward}{i}", f"{awkward}2": awkward, "time": 0.1 + i, "energy": 2 - i} for i in (0, 1)]
    table = latex_table(read_cache(make_cache(rows, emulated=[awkward])))
    (tmp_path / "t.tex").write_text(f"\\documentclass{{article}}\\begin{{document}}\n{table}\n\\end{{document}}")
    subprocess.run(["pdflatex", "-halt-on-error", "-no-shell-escape", "t"], cwd=tmp_path, check=True, input=b"")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--power-cap 1", "no row under 48.1 W"),
        ("--power-cap lots", "not a number"),
        ("--pick power-cap", "Give --power-cap"),
        ("--picks", "--picks goes with --plot or --latex"),
        ("--parameters --json", "--parameters is for the printed tables"),
        ("--reference 1", "one for each of: time, ps_energy"),
        ("--objective x", "no objective 'x'"),
        ("-o {cache}", "also an input"),
        ("-o {other}", "would be lost"),
        ("-o {cache}.txt", ".json or .h"),
        ("--sweep-plot {cache}.png", "no sweep"),
    ],
)
def test_mistakes(kte, make_cache, options, cause):
    cache, other = make_cache(ROWS), make_cache(ROWS, "other.json")
    status, out, errors = kte("pareto", cache, *options.format(cache=cache, other=other).split())
    assert (status, out) == (2, "")
    assert cause in errors
    assert cache.read_text() == other.read_text()


def test_a_run_ends_with_the_pick_for_its_own_bound(kte, make_cache, monkeypatch):
    cache = Path(make_cache(ROWS))
    monkeypatch.setattr("kernel_tuner_ext.workflows.tune_sketches.tune_sketches", lambda *_: (x for x in [cache]))
    status, out, errors = kte("tune", "relu:8", "--cache", cache, "--within", 25, "--json", "--no-plot")
    assert status == 0, errors
    assert json.loads(out)["caches"][0]["picks"]["within"]["key"] == "3"
