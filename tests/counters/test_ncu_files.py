"""ncu's files, and the datasets that are made of them and of caches."""

import csv
import io
import json
import re
from pathlib import Path

import pandas as pd
import pytest
from support import run_script

from kernel_tuner_ext.analysis.dataset import COLUMNS, make_dataset
from kernel_tuner_ext.counters import ProfiledLaunch, aggregate, named_counters, read_launches
from kernel_tuner_ext.counters.metrics import IDENTIFIERS
from kernel_tuner_ext.counters.pages import parse_pages
from kernel_tuner_ext.errors import InputError
from ncu_pipeline import format_page

pytestmark = pytest.mark.usefixtures("in_tmp_path")

EXPECTED = [0.128, 1.28, 0.064, 4100 / 2**20, 0.25, 0.8525, 0.405, 1.2505, 0.524288, 0.00128, 0, 96e-6, 46.735872, 1]


def resaved(text, delimiter, number):
    """As a spreadsheet saves it: with few quotes, padded rows, and its own numbers."""
    rows, saved = [next(csv.reader([line])) for line in text.splitlines()], io.StringIO()
    for row in rows:
        cells = [number(cell) if re.fullmatch(r"-?[\d,]+(\.\d+)?", cell) else cell for cell in row]
        csv.writer(saved, delimiter=delimiter).writerow(cells + [""] * (max(map(len, rows)) - len(row)))
    return saved.getvalue()


def in_one_cell(text):
    return "".join('"' + line.replace('"', '""') + '"\r\n' for line in text.splitlines())


TRIPS = {
    "none": lambda text: text,
    "plain": lambda text: resaved(text, ",", lambda cell: cell.replace(",", "")),
    "tabs": lambda text: resaved(text, "\t", str),
    "decimal commas": lambda text: resaved(text, ";", lambda cell: cell.replace(",", "").replace(".", ",")),
    "points for thousands": lambda text: resaved(text, ";", lambda cell: cell.translate(str.maketrans(",.", ".,"))),
    "fixed decimals": lambda text: resaved(text, ",", lambda cell: f"{float(cell.replace(',', '')):.2f}"),
    "one cell a line": in_one_cell,
}


@pytest.mark.parametrize("trip", TRIPS)
def test_the_14_columns_after_a_trip_through_a_spreadsheet(details, trip):
    Path("a.csv").write_text(TRIPS[trip](details), "utf-16" if trip == "tabs" else "utf-8-sig", newline="")
    (row,) = make_dataset(["a.csv"]).to_dict("records")
    assert [row[name] for name in COLUMNS] == pytest.approx(EXPECTED)
    assert (row["id"], row["kernel"], row["sm_freq(mhz)"]) == (3, "void f<int, 2>(float *, int)", 1410)
    assert row["ncu_dram_total_bandwidth_gb_s"] == pytest.approx(900.1)
    assert "ncu_l2_hit_rate_pct" not in row


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text.replace('"1,280"', '"1,28"'), "line 16: 1,28 has another decimal mark"),
        (lambda text: text.replace('"1.41"', '"Jan 41"'), "line 5: SM Frequency is 'Jan 41'"),
        (lambda text: text.replace('"46,735,872"', "4.67E+07"), "line 12: .* rounded"),
        (lambda text: text.replace('"46,735,872"', "1e308"), "line 12: .* no counter reaches"),
        (lambda text: text.replace("(10, 1, 1)", f"({'9' * 5000}, 1, 1)"), "line 4 has a count of over 18 digits"),
        (lambda text: text.replace('"usecond"', '""'), "line 4: the unit of Duration is missing"),
        (lambda text: text[: text.index("735,872")], "line 12 ends early"),
        (lambda text: text.replace('Section","Dur', 'Sec\ntion","Dur'), "line 4 ends early"),
        (lambda text: re.sub('"ID".*\n', "", text), "no header line"),
        (lambda text: "==ERROR== ERR_NVGPUCTRPERM - no permission\n", "NVreg_RestrictProfilingToAdminUsers"),
        (
            lambda text: "Process ID;Kernel Name;a__b.sum\n1;f;524,288\n",
            "line 2: 524,288 has either decimals or thousands",
        ),
    ],
)
def test_what_cannot_be_read_is_explained(details, damage, message):
    Path("a.csv").write_text(damage(details))
    with pytest.raises(InputError, match=message):
        read_launches("a.csv")


def test_raw_and_summary_pages_in_one_text():
    raw = (
        '"ID","Process ID","Kernel Name","gpu__time_duration.sum","dram__bytes.sum.per_second","lts__x.pct"\n'
        '"","","","ms","Tbyte/s","%"\n"0","1","f","0.25","1.50","no data"\n"1","1","f","1,000","0","5"\n'
    )
    summary = (
        '"Process ID","Kernel Name","Invocations","Metric Name","Metric Unit","Minimum","Maximum","Average"\n'
        '"1","g","1,000","gpu__time_duration.sum","ns","1.00","9,000.00","2,000.50"\n'
    )
    duration, rate = IDENTIFIERS["duration_ns"], "dram__bytes.sum.per_second"
    launches = parse_pages("text", f"no newline{raw}{summary}")
    assert launches == [
        ProfiledLaunch("f", {duration: 250_000, rate: 1.5e12}),
        ProfiledLaunch("f", {duration: 1e9, rate: 0, "lts__x.pct": 5}, id=1),
        ProfiledLaunch("g", {duration: 2000.5}, count=1000),
    ]
    assert parse_pages("text", format_page(launches[:2])) == launches[:2]


def test_launches_are_aggregated_by_duration():
    def launch(count, **counters):
        return ProfiledLaunch("f", {IDENTIFIERS[name]: value for name, value in counters.items()}, count)

    short = launch(1, duration_ns=100, global_loads=5, shared_loads=1, l2_hit_rate_pct=10, block_size=32)
    long = launch(2, duration_ns=150, global_loads=7, l2_hit_rate_pct=90, block_size=64)
    expected = {"duration_ns": 400, "global_loads": 19, "l2_hit_rate_pct": 70, "block_size": 64}
    assert named_counters(aggregate([short, long])) == expected


def test_a_folder_and_a_cache_make_a_table_for_xgboost(details, kte):
    import xgboost

    for name, text in {
        "k10.csv": details,
        "k9.log": details,
        "k2.csv": "==WARNING== No kernels were profiled.",
    }.items():
        Path("results/power_cap_250W").mkdir(parents=True, exist_ok=True)
        Path("results/power_cap_250W", name).write_text(text)
    measured = {"nvml_gr_clock": 1200, "time": 2.0, "nvml_energy": 0.5, "core_freq": 1199}
    rows = {
        "0": {"type": "f<8>", **measured},
        "1": {"type": "f<8>", **measured, "ncu_block_size": 64, "ncu_duration_ns": 2100000},
        "2": {"type": "half", **measured, "launch__block_size": 32},
        "3": {"type": "old", **measured, "launch__block_size": 16, "outdated": True},
    }
    Path("c.json").write_text(json.dumps({"tune_params_keys": ["type", "nvml_gr_clock"], "cache": rows}))
    status, _, errors = kte("dataset", "results", "c.json", "-o", "d.csv")
    assert status == 0
    assert all(note in errors for note in ("k2.csv has no table", "1 rows have no counters", "2 of 4 rows have empty"))
    table = pd.read_csv("d.csv")
    assert list(table)[:14] == list(COLUMNS)
    assert [Path(source).name for source in table["source"]] == ["k9.log", "k10.csv", "c.json", "c.json"]
    assert table["blocksize(k)"].tolist() == [0.128, 0.128, 0.064, 0.032]
    assert table["power_limit(w)"].tolist()[:2] == [250, 250]
    names = ["id", "time(ms)", "tuned_time(ms)", "energy(j)", "power(w)", "nvml_gr_clock", "type=f(8)", "type=half"]
    assert table.loc[2, names].tolist() == [1, 2.1, 2, 0.5, 250, 1200, 1, 0]
    features = table.drop(columns=["kernel", "source"])
    assert len(xgboost.XGBRegressor(n_estimators=1, n_jobs=1).fit(features, table["id"]).predict(features)) == 4
    for output in ("c.json", "results/power_cap_250W/k10.csv"):
        assert "would be lost" in kte("dataset", "results", "-o", output)[2]


def test_generate_dataset(details, tmp_path):
    Path("ncu_results").mkdir()
    Path("ncu_results/a.csv").write_text(details)
    run_script("analysis/generate_dataset.py", cwd=tmp_path)
    assert pd.read_csv("dataset.csv").iloc[0, :14].tolist() == pytest.approx(EXPECTED)


def test_a_report_is_read_through_ncu(ncu, details):
    Path("a.ncu-rep").write_text(details)  # the stand-in prints a report as it is
    assert read_launches("a.ncu-rep") == parse_pages("", details)


def test_every_file_of_the_corpus(corpus):
    found = {path.stem: read_launches(path) for path in (corpus / "ncu").iterdir()}
    assert sorted(map(len, found.values())) == [1, 1, 2, 2, 2, 16]
    base, scaled, raw = (
        named_counters(found[f"h200_{x}"][0].metrics) for x in ("details", "details_scaled_units", "raw")
    )
    assert (base["duration_ns"], base["shared_loads"], base["static_shared_bytes"]) == (239072, 5242880, 16384)
    for name, _ in COLUMNS.values():  # the three are separate runs
        assert (scaled[name], raw[name]) == pytest.approx((base[name],) * 2, rel=0.01)
    for path in (corpus / "ncu").iterdir():
        for name, trip in TRIPS.items():
            trip_launches = parse_pages(name, trip(path.read_text()).replace("\r", ""))
            assert [x.metrics for x in trip_launches] == [x.metrics for x in found[path.stem]]
