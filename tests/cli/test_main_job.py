"""The commands, from a log to a front, on the CPU through OpenCL."""

import json
import shutil
import subprocess
import sys

import pytest
from kernel_tuner import util
from support import ROOT, write_log

from kernel_tuner_ext.cli import main

SLOW, FAST = (1, 2, 1, 1, 1, 2, 1, 1, 1, 1, 1, 1, 0), (1, 4, 2, 1, 1, 4, 1, 3, 4, 2, 4, 2, 16)
OPENCL = ("--backend", "opencl")


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return write_log(tmp_path_factory.mktemp("log") / "log.json", "matmul:16,8,24", [SLOW, FAST], [2.0, 1.0])


@pytest.fixture(scope="module")
def tuned(log):
    cache = log.with_name("cache.json")
    assert main(["tune", str(log), "--cache", str(cache), "--budget", "4", *OPENCL]) == 0
    return cache


def rows_of(cache):
    return json.loads(cache.read_text())["cache"]


def test_sketch_lists_records_and_reasons(kte, log, tmp_path):
    mixed = tmp_path / "mixed.json"
    mixed.write_text("# comment\n" + log.read_text().replace("cuda -keys", "hexagon -keys", 1))
    status, out, _ = kte("sketch", mixed, "--json")
    cpu, gpu = json.loads(out)["records"]
    assert status == 0
    assert "kernels" not in cpu
    assert "the target is 'hexagon'" in cpu["unsupported"]
    assert (gpu["index"], gpu["time_ms"]) == (1, 1.0)
    assert gpu["kernels"] == [{"grid": [4, 1, 1], "block": [16, 1, 1], "shared_bytes": 4 * (8 * 8 + 8 * 12)}]
    status, out, errors = kte("sketch", mixed)
    assert "1 of 2 records translated" in out
    assert "line 2 (record 0)" in errors


def test_tuning_starts_at_the_best_records_and_stock_kernel_tuner_reads_the_cache(tuned, tmp_path):
    rows = util.read_cache(shutil.copy(tuned, tmp_path / "copy.json"))["cache"]
    assert list(rows)[:2] == ["tiled," + ",".join(map(str, config)) + ",0" * 6 for config in (FAST, SLOW)]
    assert len(rows) == 4
    assert all(row["time"] > 0 and "nvml_energy" not in row for row in rows.values())


def test_the_budget_counts_resumed_rows_and_none_is_measured_again(kte, log, tuned, tmp_path):
    cache = tmp_path / "resumed.json"
    shutil.copy(tuned, cache)
    status, out, errors = kte("tune", log, "--cache", cache, "--budget", 5, "--json", *OPENCL)
    assert status == 0
    assert "no energy sensor" in errors
    assert json.loads(out)["caches"][0]["rows"] == 5
    assert rows_of(cache).items() >= rows_of(tuned).items()


def test_another_workload_does_not_continue_the_cache(kte, tuned):
    before = tuned.read_bytes()
    status, _, errors = kte("tune", "matmul:16,8,12", "--cache", tuned, *OPENCL)
    assert status == 2
    assert "workload" in errors
    assert tuned.read_bytes() == before


def test_several_workloads_get_a_cache_each(kte, log, tmp_path):
    both = tmp_path / "both.json"
    both.write_text(log.read_text() + write_log(tmp_path / "other", "matmul_layer:4,4,4", [SLOW]).read_text())
    assert kte("tune", both, "--cache", tmp_path / "out", "--budget", 1, *OPENCL)[0] == 0
    names = sorted(path.name for path in (tmp_path / "out").glob("*.json"))
    assert names == ["matmul_16_8_24.json", "matmul_layer_4_4_4.json"]


def test_a_cache_without_energy_has_its_fastest_row_as_the_front(kte, tuned, tmp_path):
    status, out, _ = kte("pareto", tuned, "--json", "--plot", tmp_path / "p.svg")
    result = json.loads(out)
    assert (status, result["objectives"], result["rows"], result["failed"]) == (0, ["time"], 4, 0)
    assert result["front"] == [min(rows_of(tuned).values(), key=lambda row: row["time"])]
    assert "<svg" in (tmp_path / "p.svg").read_text()


def test_the_bundled_cache_has_a_real_front(kte, tmp_path):
    status, out, _ = kte("pareto", ROOT / "caches/conv2d_h100.json.gz", "--json", "--plot", tmp_path / "p.pdf")
    times, energies = zip(*((row["time"], row["nvml_energy"]) for row in json.loads(out)["front"]), strict=True)
    assert status == 0
    assert len(times) > 1
    assert (list(times), list(energies)) == (sorted(times), sorted(energies, reverse=True))
    assert (tmp_path / "p.pdf").read_bytes().startswith(b"%PDF")


def test_export_writes_each_record_or_a_caches_fastest_row(kte, log, tuned, tmp_path):
    assert kte("export", log, "-o", tmp_path / "all")[0] == 0
    assert len(list((tmp_path / "all").iterdir())) == 4
    launch = json.loads((tmp_path / "all/kernel1.json").read_text())
    assert (launch["grid"], launch["block"]) == ([4, 1, 1], [16, 1, 1])
    assert [(a["name"], a["shape"], a["role"]) for a in launch["arguments"]] == [
        ("A", [16, 8], "input"),
        ("B", [8, 24], "input"),
        ("C", [16, 24], "output"),
    ]
    assert f"{launch['name']}(" in (tmp_path / "all/kernel1.cu").read_text()
    assert kte("export", tuned, "--lang", "opencl", "-o", tmp_path / "best")[0] == 0
    times = [row["time"] for row in rows_of(tuned).values()]
    assert "__kernel" in (tmp_path / f"best/kernel{times.index(min(times))}.cl").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("sketch {tmp}/none", "no such file"),
        ("sketch {tmp}", "is a folder"),
        ("sketch {cache}", "not an Ansor record"),
        ("pareto {log}", "not a Kernel Tuner cache"),
        ("pareto {cache} --objective time,joy", "no objective 'joy'"),
        ("pareto {cache} --plot {tmp}/p.bmp", "pdf, png, svg"),
        ("export {log} --record 2 -o {tmp}", "from 0 to 1"),
        ("export {log} -o {log}", "cannot be written"),
        ("tune matmul:1,2 --cache {tmp}/c", "matmul:M,K,N"),
        ("tune {log} --cache {tmp}/c --budget 0", "above 0"),
        ("tune {log} --cache {tmp}/c --strategy luck", "no strategy 'luck'"),
        ("tune {log} --cache {log} --backend opencl", "not a Kernel Tuner cache"),
        ("tune {log} --cache {tmp}/c --backend opencl --objective time,energy", "no energy sensor"),
        ("tune {log} --cache {tmp}/c --backend opencl --device 99", "cannot be opened"),
    ],
)
def test_mistakes_give_status_2_and_their_cause(kte, log, tuned, tmp_path, arguments, cause):
    status, out, errors = kte(*arguments.format(log=log, cache=tuned, tmp=tmp_path).split())
    assert (status, out) == (2, "")
    assert cause in errors
    assert "Traceback" not in errors


def test_help_imports_nothing_heavy():
    code = "import sys; from kernel_tuner_ext.cli import build_parser; build_parser(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "pandas", "kernel_tuner", "rich"} & set(loaded)


def test_a_time_limit_that_starting_uses_up_still_gives_a_front(kte, tmp_path):
    status, out, errors = kte(
        "tune", "relu:64", "--cache", tmp_path / "c.json", "--backend", "opencl", "--time-limit", 1e-6
    )
    assert (status, "1 on the front" in out) == (0, True), errors


def test_a_new_shape_starts_from_the_winner_of_its_neighbour(kte, tmp_path):
    def tune(text, name, budget):
        status, _, errors = kte("tune", text, "--cache", tmp_path / name, "--budget", budget, *OPENCL)
        assert status == 0, errors
        return errors, json.loads((tmp_path / name).read_text())

    _, first = tune("relu:4096", "a.json", 1)
    (row,) = first["cache"].values()
    row |= {"threads": 8, "vector": 2, "repeats": 2}
    (tmp_path / "a.json").write_text(json.dumps(first))
    (tmp_path / "other.json").write_text('{"cache": 3')
    errors, second = tune("relu:8192", "b.json", 1)
    assert "winners in a.json" in errors and list(second["cache"]) == ["8,2,2"]
    assert "winners" not in tune("relu:4096,float16", "c.json", 1)[0]
