"""Tables that people make by hand give the right rows, or a message with the cause."""

import gzip
import json
from pathlib import Path

import pandas as pd
import pytest

from kernel_tuner_ext import files
from kernel_tuner_ext.caches import document, read_cache, table
from kernel_tuner_ext.errors import KteError

pytestmark = pytest.mark.filterwarnings("ignore::kernel_tuner_ext.errors.KteWarning")


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "t.csv").write_text(text.replace(" / ", "\n") + "\n")
        return read_cache(tmp_path / "t.csv")

    return read


@pytest.mark.parametrize(
    ("heading", "key", "value"),
    [
        ("time (usec)", "time", 0.002),
        ("TIME [S]", "time", 2000),
        ("time_us", "time", 0.002),
        ("Time in seconds", "time", 2000),
        ("time/ms", "time", 2),
        ("Kernel Duration (ns)", "time", 2e-6),
        ("runtime_s", "time", 2000),
        ("Energy (Wh)", "energy", 7200),
        ("energy(j)", "energy", 2),
        ("energy_mJ", "energy", 0.002),
        ("Energy consumption [kJ]", "energy", 2000),
        ("power.draw [W]", "power", 2),
        ("NVML power (mW)", "nvml_power", 0.002),
        ("core_freq (GHz)", "core_freq", 2000),
    ],
)
def test_units(read, heading, key, value):
    found = read(f"x,{heading} / 1,2")
    assert (found.attrs["tune_params_keys"], found[key].tolist()) == (["x"], [pytest.approx(value)])


@pytest.mark.parametrize(
    "text",
    [
        "x,Time / ,[us] / 1,2000 / 2,3000",
        "x,Time / -,s / 1,0.002 / 2,0.003",
        "x,time\uff08ms\uff09 / 1,2 / 2,3",
        "x,time / 1,2 / 2,3 / Min,2",
        "x,time / Total:,5 / 1,2 / 2,3",
        "x,time,energy / 1,2,1 / 2,3,0.333 / AVERAGE,2.5,0.666 / max,3,1",
        ",x,time / 0,1,2 / 1,2,3 / mean,1.5,2.5 / std,0.707,0.707 / 25%,1.25,2.25",
        "x,time / 1,1 / 2,3 / 1,3",
        "x,run,time / 1,0,1 / 2,0,3 / 1,1,3",
        "id,x,time / 1,1,1 / 2,2,3 / 3,1,3",
        "x,time,score / 1,1,0.5 / 2,3,0.25 / 1,3,0.75",
        "x,time / 1,2 / 2,3 / 1,0",
        "x,time,valid / 1,2,True / 2,3,TRUE / 3,1,False",
        "x,Correct,time / 1,1,2 / 2,1,3 / 3,0,1",
        "x,time,status / 1,2,OK / 2,3,passed / 3,1,wrong answer",
        "x,time,failed / 1,2,no / 2,3, / 3,1,yes",
        "x,time,error / 1,2, / 2,3, / 3,1,out of bounds",
        "x,error,time / 1,1e-7,2 / 2,0,3",
        "x,time,exit code / 1,2,0 / 2,3,0 / 3,1,139",
        "x,time,valid / 1,2,yes / 2,3,yes / 3,1,yes / 3,1,no",
        "x,time (ms),time (std) / 1,2,0.1 / 2,3,0.1",
        "x,power (W),time / 1,100,2 / 2,200,3",
        "power,x,time / 99.5,1,2 / 200,2,3",
    ],
)
def test_two_configurations_take_2_and_3_ms(read, text):
    assert read(text)["time"].dropna().to_dict() == {"1": 2, "2": 3}


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("power,x,time / 2,1,2.5 / 3,1,1.5", ["2,1", "3,1"]),
        ("x,energy,y,time / 1,2,1,2.5 / 1,3,1,1.5", ["1,2,1", "1,3,1"]),
        ("x,power,time / 1,low,2.5 / 1,high,1.5", ["1,low", "1,high"]),
        ("op,time / sum,1 / min,2 / max,3", ["sum", "min", "max"]),
        ("op,time / tree,1 / scan,2 / max,4", ["tree", "scan", "max"]),
        ("x,time / 1,2 / 2,3 / auto,2.1", ["1", "2", "auto"]),
        ("x,shared,time / 1,0,9 / 1,1,1", ["1,0", "1,1"]),
        ("x,time,shared / 1,9,0 / 1,1,1", ["1,0", "1,1"]),
        ("x,padding,time / 1,'none,9 / 1,row,1", ["1,none", "1,row"]),
        ("x,time,y / 1,2,1 / 1,3,2", ["1,1", "1,2"]),
    ],
)
def test_what_only_looks_like_something_else_is_a_parameter(read, text, keys):
    found = read(text)
    assert (found["time"].dropna().index.tolist(), found.attrs["measurements"]) == (keys, ["time"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,time (min) / 1,2", "unit 'min'"),
        ("x,time,Energy (kcal) / 1,2,3", "unit 'kcal'"),
        ("x,time / 1,2 / 2,3 / Min,1", "line 4: 'Min' looks like a summary"),
        ("x,time / 1,2 / 2,3 / Mittelwert,2.5", "line 4: 'Mittelwert' looks like a summary"),
        ("x,time,valid / 1,2,WAHR / 2,1,FALSCH", "'valid' seems to say which rows failed"),
        ("x,time,status / 1,2,0 / 2,1,1", "'status' seems to say which rows failed"),
        ("x,padding,time / 1,none,9 / 1,row,1", "A word such as none or null counts as empty"),
        ("x,power,time / 1,2,2.5 / 1,3,1.5", "'power' may be a parameter"),
    ],
)
def test_what_is_ambiguous_is_named(read, text, cause):
    with pytest.raises(KteError, match=cause):
        read(text)


@pytest.mark.parametrize("name", ["c.csv", "c.parquet", "c_T4.json"])
def test_a_cache_s_own_keys_and_values_are_not_second_guessed(kte, in_tmp_path, name):
    extra = {"valid": False, "energy_mJ": 5, "status": 3}
    rows = {f"{x},{run}": {"power": x, "run": run, "time": 2, **extra} for run, x in enumerate([1, 1, "max"])}
    rows["1,0@d"] = {"power": 1, "run": 0, "time": 9, "kernel_digest": "d", "outdated": True}
    Path("c.json").write_text(json.dumps({"tune_params_keys": ["power", "run"], "cache": rows}))
    assert kte("cache", "convert", "c.json", "-o", name)[0] == 0
    assert read_cache(name)["time"].to_dict() == {key: row["time"] for key, row in rows.items()}
    assert "energy" not in read_cache(name)


def test_too_many_rows_are_refused_before_they_are_parsed(kte, tmp_path):
    (tmp_path / "t.gz").write_bytes(gzip.compress(b"x,time\n" + b"1,1\n" * (3 << 20), 1))
    status, _, errors = kte("pareto", tmp_path / "t.gz")
    assert (status, errors.count("\n"), "limit of 2,000,000 rows" in errors) == (2, 1, True)


def test_every_reader_has_a_limit(kte, in_tmp_path, monkeypatch):
    for module, name in [(files, "MAX_ROWS"), (document, "_MAX_ROWS")]:
        monkeypatch.setattr(module, name, 3)
    monkeypatch.setattr(table, "_MAX_CELLS", 8)
    pd.DataFrame({"x": range(4), "time": 1}).to_parquet("parquet")
    texts = {
        "t4": json.dumps({"results": [{}] * 4}),
        "long": json.dumps({"tune_params_keys": [], "cache": {x: {} for x in range(4)}}),
        "wide": json.dumps({"tune_params_keys": [], "cache": {x: {x: 1} for x in "abc"}}),
        "ncu": "ID,Kernel Name,gpu__time_duration.sum\n" * 4,
    }
    for name, text in texts.items():
        Path(name).write_text(text)
    for command in ("pareto parquet", "pareto t4", "pareto long", "pareto wide", "dataset ncu"):
        status, _, errors = kte(*command.split())
        assert (status, "the limit of" in errors) == (2, True), command
