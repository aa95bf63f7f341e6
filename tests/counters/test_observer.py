"""Counters in rows, from the call to the cache, with the stand-in for ncu."""

import json
import shlex
from pathlib import Path

import kernel_tuner
import numpy as np
import pytest
from support import c_tuning, needs, stand_in

from kernel_tuner_ext import tune_kernel
from kernel_tuner_ext.backends import DeviceSpec
from kernel_tuner_ext.caches import read_cache
from kernel_tuner_ext.core import Data, Kernel, Launch
from kernel_tuner_ext.counters import Ncu, Request
from kernel_tuner_ext.counters.metrics import GROUPS
from kernel_tuner_ext.errors import DeviceError, InputError, KteWarning
from kernel_tuner_ext.observers import NcuObserver
from kernel_tuner_ext.observers.ncu.batches import Profiler
from kernel_tuner_ext.observers.ncu.target import Batch, Subject
from kernel_tuner_ext.sketches import Sketch
from kernel_tuner_ext.workflows.doctor import diagnose

pytestmark = pytest.mark.usefixtures("without_cupy")


def tune(values, observer, body="", **changes):
    return tune_kernel(**c_tuning(body, {"x": values}, observers=[observer], cache="c.json", **changes))[0]


def loads(rows):
    return [row.get("ncu_global_loads") for row in rows]


@pytest.mark.slow
def test_a_metric_outside_ncu_s_main_list_is_passed_on(ncu):
    ncu.behave(unlisted=["sass__inst_executed_per_opcode", "inst_executed"])
    request, program = Request("basic", metrics=("sass__inst_executed_per_opcode", "inst_executed", "no__such")), Ncu()
    program.check(request)
    assert ncu.calls[-1]["metrics"].split(",")[-2:] == ["sass__inst_executed_per_opcode", "inst_executed"]
    assert {call["pipeline_boost_state"] for call in ncu.calls} == {"dynamic"}


@needs("g++")
def test_each_row_gets_its_own_counters_from_one_process(ncu):
    ncu.behave(lacks=["sm__pipe_shared_cycles_active"])
    observer = NcuObserver("balanced", metrics=["dram__bytes.sum", "lts__nothing.sum"])
    with pytest.warns(KteWarning, match="shared_pipe_active_pct, lts__nothing.sum") as warned:
        rows = tune([2, 0, 1, 3], observer, "#if x == 3\nno\n#endif\n", metrics={"m": "2 * ncu_global_loads"})
    assert len(warned) == 1
    assert loads(rows) == [3, 1, 2, None]
    assert [row["m"] for row in rows[:3]] == [6, 2, 4]
    assert rows[0]["dram__bytes.sum"] == 50
    assert rows[0]["ncu_shared_loads"] > 0  # the stand-in's count of warm-up launches
    names = {name for group in GROUPS.values() for name in group}
    assert {name for name in names if f"ncu_{name}" not in rows[0]} == {"shared_pipe_active_pct"}
    (batch,) = ncu.batches
    assert {(call["clock_control"], call["cache_control"]) for call in ncu.calls} == {("none", "none")}
    assert "MemoryWorkloadAnalysis" in batch["section"]
    table = read_cache("c.json")
    assert table["ncu_global_loads"].tolist()[:3] == [3, 1, 2]
    assert table.attrs["emulated"] == ["ncu_*"]


@needs("g++")
@pytest.mark.slow
def test_counters_are_added_later_and_resumed_without_changing_the_cache(ncu):
    tune([0, 1, 2, 3], NcuObserver(enabled=False))
    before = json.loads(Path("c.json").read_text())
    assert loads(tune([0, 1, 2, 3], NcuObserver(rows="front"))) == [1, None, None, None]
    assert loads(tune([0, 1, 2, 3], NcuObserver("fast", rows=3, batch_size=1))).count(None) == 1
    assert loads(tune([0, 1, 2, 3], NcuObserver("basic"))) == [1, 2, 3, 4]
    assert len(ncu.batches) == 4
    after = json.loads(Path("c.json").read_text())
    assert after["fingerprint"] == before["fingerprint"]
    assert all(row.items() <= after["cache"][key].items() for key, row in before["cache"].items())


@needs("g++")
@pytest.mark.slow
def test_bad_kernels_do_not_lose_their_batch(ncu):
    ncu.behave(loses_report=True, skips=4)
    faults = 'if (getenv("UNDER_NCU")) { if (x == 1) abort(); if (x == 2) sleep(60); }'
    with pytest.warns(KteWarning, match="has no counters"):
        rows = tune([0, 1, 2, 3, 4], NcuObserver(), faults, timeout=5)
    assert loads(rows) == [1, None, None, None, 5]
    assert ["ncu_error" in row for row in rows] == [False, True, True, True, False]
    assert [row["time"] for row in rows] == [1, 2, 3, 4, 5]


@pytest.mark.filterwarnings("ignore:Stand-in")
@needs("g++")
@pytest.mark.slow
def test_a_sweep_is_profiled_at_each_row_s_own_clock(ncu, tmp_path):
    hardware, log = stand_in(tmp_path), tmp_path / "gpu.jsonl"
    low, high = sorted(hardware.gpu(None).supported_core_clocks_mhz())[:2]
    log.touch()
    ncu.behave(clock_file=str(log))
    parameters = {"x": [0, 1], "nvml_gr_clock": [low, high]}
    rows, _ = tune_kernel(**c_tuning("", parameters), observers=[NcuObserver()], hardware=hardware)
    writes = log.read_text().splitlines()
    assert all(str(row["nvml_gr_clock"]) in writes[row["ncu_global_stores"] - 1] for row in rows)
    assert len(ncu.batches) == 2


@needs("g++")
@pytest.mark.slow
def test_stock_kernel_tuner_with_defaults_from_the_environment(ncu, monkeypatch):
    for name, value in {"SECTIONS": "WarpStateStats", "REPORT_DIR": "kept", "REPLAY_MODE": "application"}.items():
        monkeypatch.setenv(f"NCU_{name}", value)
    rows, _ = kernel_tuner.tune_kernel(**c_tuning(), observers=[NcuObserver()])
    assert loads(rows) == [1, 2]
    assert (ncu.batches[0]["section"], ncu.batches[0]["replay_mode"]) == (
        ["LaunchStats", "WarpStateStats"],
        ["application"],
    )
    assert sorted(path.suffix for path in Path("kept").iterdir()) == [".csv", ".csv", ".ncu-rep", ".ncu-rep"]
    monkeypatch.setenv("NCU_KERNEL_FILTER", "regex:gemm")
    monkeypatch.setenv("ENABLE_DEVICE_METRICS", "false")
    assert NcuObserver().request.kernel_filter == "gemm"
    assert loads(kernel_tuner.tune_kernel(**c_tuning(), observers=[NcuObserver()])[0]) == [None, None]


@pytest.mark.slow
def test_kte_tune_adds_counters_to_its_own_cache(ncu, kte):
    command = shlex.split("tune matmul:64,64,8 --cache c.json --budget 2 --backend opencl --strategy random")
    assert kte(*command)[0] == 0
    status, _, progress = kte(*command, "--observer", "ncu", "--ncu-preset", "fast")
    assert (status, "reading counters" in progress) == (0, True)
    table = read_cache("c.json")
    assert table["ncu_block_size"].tolist() == [
        Sketch.from_header(table.attrs).schedule(row).threads for row in table.to_dict("records")
    ]
    assert "ncu_l2_hit_rate_pct" not in table


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        ("ERR_NVGPUCTRPERM - The user does not have permission", "NVreg_RestrictProfilingToAdminUsers=0"),
        ("Cuda driver is not compatible with Nsight Compute.", "update the driver"),
    ],
)
@needs("g++")
def test_an_ncu_that_cannot_profile_is_explained_before_tuning(ncu, error, remedy):
    ncu.behave(error=error)
    with pytest.raises(DeviceError, match=remedy):
        tune([0], NcuObserver())
    assert not Path("c.json").exists()
    assert remedy in next(finding.detail for finding in diagnose() if finding.topic == "Counters")


def test_no_ncu(monkeypatch):
    monkeypatch.setattr("shutil.which", lambda *_, **__: None)
    with pytest.raises(DeviceError, match="Install Nsight Compute"):
        Ncu()


def test_read_only_refuses_locked_clocks(ncu):
    request = Request(clock_control="base")
    for attempt in (lambda: Ncu().check(request), lambda: Ncu().profile(["true"], request)):
        with pytest.raises(DeviceError, match="KTE_READ_ONLY"):
            attempt()
    assert not ncu.calls


@pytest.mark.parametrize(
    "options", [{"preset": "quick"}, {"rows": 0}, {"metrics": "Duration"}, {"kernel_filter": "("}, {"batch_size": 0}]
)
def test_mistaken_options(options):
    with pytest.raises(InputError):
        NcuObserver(**options)


def test_a_configuration_s_launches_are_summed(ncu):
    def subject(*blocks):
        source = "__kernel void f(__global float *x) { x[0] = 1; }"
        launches = tuple(Launch("f", (count, 1, 1), (2, 1, 1)) for count in blocks)
        return Subject({}, Kernel(source, launches), lambda: Data([np.zeros(1, np.float32)]))

    profiler = Profiler(Request("basic"), device := DeviceSpec("OPENCL"))
    rows = map(profiler.row_keys, profiler.profile(Batch(device, [subject(3, 4), subject(5)])))
    assert [(row["ncu_threads"], row["ncu_duration_ns"]) for row in rows] == [(14, 2000), (10, 1000)]
