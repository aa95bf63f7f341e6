"""From a TE function to a database, and from there to caches and exported kernels, on PoCL."""

import json
import random
import shutil
import sys

import pytest
from support import StandInNcu, run_script

pytest.importorskip("tvm")

import te_functions

from kernel_tuner_ext.backends.nvrtc import NvrtcCompiler
from kernel_tuner_ext.caches import read_document
from kernel_tuner_ext.core import DeviceInfo
from kernel_tuner_ext.search import make_strategy
from kernel_tuner_ext.sketches.metaschedule import TraceSketch, bridge, load_database, storage
from kernel_tuner_ext.tuning import Listener
from kernel_tuner_ext.tuning.compile_pool import CompilePool
from kernel_tuner_ext.workflows.profile import ProfileOptions, profile_file
from kernel_tuner_ext.workflows.tune_sketches import TuneOptions, open_tuner

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dense")
    run_script("tuning_scripts/tune_te_function.py", folder, "--size=16", "--budget=2", "--backend=opencl", cwd=folder)
    return folder


def rows_of(cache):
    rows = read_document(cache).rows
    assert [row for row in rows.values() if "__error__" in row] == []
    return rows


def test_tvm_reads_what_is_written_back(tuned, kte):
    from tvm.s_tir import Schedule, meta_schedule

    records = meta_schedule.database.JSONDatabase(work_dir=str(tuned / "database")).get_all_tuning_records()
    rows = sorted(rows_of(tuned / "cache.json").values(), key=lambda row: row["time"])
    assert [1000 * float(each.run_secs[0]) for each in records] == pytest.approx([row["time"] for row in rows])
    schedule = Schedule(records[0].workload.mod)
    records[0].trace.apply_to_schedule(schedule, remove_postproc=False)
    assert f'T.thread_binding({rows[0]["tile_i_2"] * rows[0]["tile_j_2"]}, thread="threadIdx.x")' in str(schedule.mod)
    assert records[0].target.kind.name == "opencl"
    assert "Added 0 records" in kte("export", tuned / "cache.json", "--database", tuned / "database")[1]


@pytest.mark.parametrize("source", ["cache.json", "database"])
def test_the_fastest_row_or_record_is_profiled(tuned, tmp_path, monkeypatch, source):
    StandInNcu(tmp_path, monkeypatch)
    best = min(rows_of(tuned / "cache.json").values(), key=lambda row: row["time"])
    profile = profile_file(str(tuned / source), None, ProfileOptions({"preset": "basic"}, backend="opencl"))
    assert profile.counters["block_size"] == best["tile_i_2"] * best["tile_j_2"]


def test_a_database_is_tuned_resumed_and_extended(tuned, kte, tmp_path):
    database, cache = shutil.copytree(tuned / "database", tmp_path / "database"), tmp_path / "cache.json"
    options = ["tune", database, "--cache", cache, "--backend=opencl", "--strategy=droplet", "--record=1"]
    assert kte(*options, "--budget=1")[0] == 0
    (first,) = rows_of(cache).values()
    assert load_database(database).records[1].params.items() <= first.items()
    assert kte(*options, "--budget=2")[0] == 0
    assert first in rows_of(cache).values()
    assert "Added 1 record " in kte("export", cache, "--database", database, "--best=1")[1]
    assert (len(load_database(database).records), len((database / storage.WORKLOADS).read_text().split())) == (3, 1)

    assert kte("export", cache, "--record=0", "-o", tmp_path / "out")[0] == 0
    described = json.loads((tmp_path / "out/kernel0.json").read_text())
    assert [(a["name"], a["role"]) for a in described["arguments"]] == [("x", "input"), ("w", "input"), ("y", "output")]
    assert described["block"] == [first["tile_i_2"] * first["tile_j_2"], 1, 1]
    assert kte("report", cache, "-o", tmp_path / "report.html")[0] == 0

    cache.write_text(cache.read_text().replace(first["kernel_digest"], "0" * 16))
    status, _, errors = kte("export", cache, "--database", database)
    assert (status, "another kernel" in errors) == (2, True)
    assert "Use --database" in kte("export", cache, "--ansor", tmp_path / "log.json")[2]


def test_exported_kernels_are_checked_and_timed_without_tvm(tuned, kte, tmp_path, monkeypatch):
    out, cache = tmp_path / "kernels", tmp_path / "cache.json"
    assert kte("export", tuned / "database", "-o", out, "--lang=opencl", "--with-data")[0] == 0
    source = (out / "kernel1.cl").read_text()
    (out / "kernel1.cl").write_text(source.replace("max(", "min("))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "tvm", None)
        assert kte("tune", out, "--cache", cache, "--backend=opencl", "--strategy=grid")[0] == 0
    good, bad = read_document(cache).rows.values()
    assert good["kernel_digest"] in {row["kernel_digest"] for row in rows_of(tuned / "cache.json").values()}
    assert bad["error_reason"].startswith("wrong answer")
    assert "Added 1 record " in kte("export", cache, "--database", tmp_path / "new")[1]
    shutil.copy(out / "kernel0.json", out / "kernel1.json")
    assert "is not the kernel that" in kte("tune", out, "--cache", cache, "--backend=opencl")[2]


def test_the_pool_generates_the_kernels_and_nvrtc_takes_them(tmp_path, monkeypatch):
    try:
        NvrtcCompiler().version()
    except (ImportError, RuntimeError):
        pytest.skip("needs CuPy and NVRTC")
    sketch, pool = TraceSketch.from_function(te_functions.logarithm()), CompilePool(1, timeout_s=120)
    space = sketch.space()
    cuda = sketch.lower(space.params(space.sample(1, random.Random(0))[0])).kernel
    try:
        assert pool.fetch(pool.build(cuda, DeviceInfo(nvrtc_options=("-arch=sm_90",))).result()).error is None
        with open_tuner(TuneOptions(backend="opencl"), Listener()) as tuner:
            tuner.devices.compilers = pool
            for budget in (1, 2):
                problem = tuner.problem(sketch)
                with monkeypatch.context() as patch:
                    patch.setattr(bridge, "call", None)  # nothing is left for the process that serves the parent
                    tuner.tune(
                        "", problem, tuner.search_config(make_strategy("random"), budget, None), tmp_path / "c.json"
                    )
    finally:
        pool.close()
    assert len(rows_of(tmp_path / "c.json")) == 2
