"""Every timed launch gets the inputs that the user gave, and pays neither for that nor for gaps between launches."""

import json
import time
from types import SimpleNamespace

import numpy as np
import pytest
from support import c_tuning, needs, stand_in

from kernel_tuner_ext import tune_kernel
from kernel_tuner_ext.backends import Backend
from kernel_tuner_ext.errors import CacheError, InputError
from kernel_tuner_ext.observers import EnergyObserver
from kernel_tuner_ext.observers.overhead import own_share, without_vague_energy

pytestmark = [pytest.mark.usefixtures("in_tmp_path"), pytest.mark.filterwarnings("ignore:None of the tunable")]

SORT = """extern "C" float sort(int *a) {
    int moves = 0;
    for (int i = 1; i < 50; i++)
        for (int j = i; j && a[j - 1] > a[j]; j--, moves++) { int t = a[j]; a[j] = a[j - 1]; a[j - 1] = t; }
    return insertion ? 1 + moves : 300;
}"""


@needs("g++")
@pytest.mark.parametrize("l2", ["warm", "cold"])
@pytest.mark.slow
def test_a_sort_is_timed_on_unsorted_data(l2):
    values = np.arange(50, dtype=np.int32)[::-1].copy()
    options = {"answer": [np.sort(values)], "lang": "C", "l2": l2, "quiet": True}
    rows, env = tune_kernel("sort", SORT, 1, [values], {"insertion": [1, 0]}, **options)
    assert (rows[0]["times"], rows[0]["restored_arguments"]) == ([1 + 50 * 49 / 2] * 7, [0])
    assert env["best_config"]["insertion"] == 0


@needs("g++")
@pytest.mark.parametrize(
    ("body", "ms", "restored"),
    [
        ("state[0] = 7; return 2;", 2, None),
        ("state[0] += 1; return state[0];", 1, [0]),
        ("float work = state[0] ? 1 : 9; state[0] = 1; return work;", 9, [0]),
    ],
    ids=["output", "accumulator", "flag"],
)
def test_an_argument_that_starts_as_zeros_is_restored_if_a_second_launch_differs(body, ms, restored):
    source = f'extern "C" float k(int *state) {{ {body} }}'
    ((row,), _) = tune_kernel("k", source, 1, [np.zeros(4, "i")], {"block_size_x": [1]}, lang="C", quiet=True)
    assert (row["times"], row.get("restored_arguments")) == ([ms] * 7, restored)


@pytest.mark.parametrize(("place", "restored"), [(5, [0]), (1026, [0]), (-1, None)])
def test_opencl_finds_a_change_anywhere_in_an_array_that_it_keeps_on_the_device(monkeypatch, place, restored):
    monkeypatch.setattr("kernel_tuner_ext.backends.opencl._LARGE_BYTES", 1024)
    source = "__kernel void k(__global char *x) { if (place >= 0) x[place] += 1; }"
    values = (np.arange(1027) % 100).astype("b")
    options = {"answer": [values + (np.arange(1027) == place).astype("b")], "quiet": True}
    rows, _ = tune_kernel("k", source, 1, [values], {"block_size_x": [1], "place": [0, place]}, **options)
    assert "error_reason" not in rows[1] and rows[1].get("restored_arguments") == restored


@pytest.mark.parametrize("l2", ["warm", "cold"])
def test_opencl_restores_inputs_for_every_launch(l2):
    """On its own output the kernel would have nothing to do."""
    source = """__kernel void drain(__global uint *left, __global float *out) {
        float sum = 0;
        for (uint i = 0; i < (x ? left[0] : 0); i++) sum = sum * 0.5f + i;
        out[0] = sum;
        left[0] = 0;
    }"""
    arguments, parameters = [np.uint32([2_000_000, 1]), np.zeros(1, "f")], {"block_size_x": [1], "x": [1, 0]}
    (busy, idle), _ = tune_kernel("drain", source, 1, arguments, parameters, l2=l2, quiet=True)
    assert min(busy["times"]) > max(0.5, 10 * min(idle["times"]))


@needs("g++")
@pytest.mark.slow
def test_a_cold_run_rotates_through_copies_and_does_not_continue_a_warm_one(tmp_path):
    source = """#include <stdio.h>
    extern "C" float k(float *in) {
        FILE *f = fopen("seen", "a"); fprintf(f, "%p=%g\\n", in, in[3]); fclose(f); return 1;
    }"""

    def addresses(**options):
        (tmp_path / "seen").write_text("")
        tune_kernel("k", source, 1, [np.arange(8, dtype="f")], {"block_size_x": [1]}, lang="C", quiet=True, **options)
        seen = [line.split("=") for line in (tmp_path / "seen").read_text().split()]
        assert {value for _, value in seen} == {"3"}
        return len({address for address, _ in seen})

    assert (addresses(cache="warm.json"), addresses(cache="cold.json", l2="cold")) == (1, 4)
    assert json.loads((tmp_path / "cold.json").read_text())["measurement"]["l2_cache"] == "cold"
    for cache, l2 in (("warm.json", "cold"), ("cold.json", "warm")):
        with pytest.raises(CacheError, match=f'L2 cache: ".*" then, "{l2}" now'):
            addresses(cache=cache, l2=l2)
    with pytest.raises(InputError, match="'warm' or 'cold'"):
        addresses(l2="hot")


@needs("g++")
@pytest.mark.slow
def test_restoring_is_not_in_the_energy(tmp_path):
    """The call sleeps for 4 ms, and copying its 32 MB argument takes milliseconds too."""
    arguments = [np.zeros(64, "f"), np.arange(8 << 20, dtype="f")]
    given = c_tuning("in[100] += 1; usleep(4000);", {"x": [0]}, arguments=arguments, answer=None)
    ((row,), _) = tune_kernel(**given, observers=[EnergyObserver(hardware=stand_in(tmp_path))], confirm=False)
    assert row["energy_window"] > 1500  # of two loads
    assert row["nvml_energy"] == pytest.approx(0.4 * row["sustained_time"])


def test_the_overhead_s_energy_is_taken_out_at_its_own_power():
    load = {"e_energy": 1.2, "e_energy_uncertainty": 0.012, "e_power": 400, "sustained_time": 3.0}
    alone = {"e_energy": 0.2, "e_energy_uncertainty": 0.002, "e_power": 200}
    row = own_share(load, alone, 2.0, 1.0, 0.0)
    assert (row["e_energy"], row["e_power"], row["sustained_time"]) == pytest.approx((1.0, 500, 2.0))
    assert 0.012 < row["e_energy_uncertainty"] < 0.02
    assert own_share(load, None, 3.0, 0.0, 0.3)["e_energy_uncertainty"] == pytest.approx(0.12, rel=0.01)
    hidden = own_share(load, alone | {"e_power": 410}, 0.03, 2.97, 0.0)
    assert hidden["e_energy_uncertainty"] > hidden["e_energy"] == pytest.approx(0.012)
    assert without_vague_energy(hidden).keys() == {"sustained_time", "energy_absent"}
    assert without_vague_energy(row) == row


@pytest.mark.slow
def test_through_opencl_the_gaps_between_launches_are_not_in_the_energy(tmp_path):
    source = (
        "__kernel void k(__global float *o) { float s = 0; for (int i = 0; i < n; i++) s = s * 0.5f + i; o[0] = s; }"
    )
    options = {"observers": [EnergyObserver(hardware=stand_in(tmp_path))], "confirm": False, "drop_factor": None}
    parameters = {"block_size_x": [1], "n": [1, 30_000, 3_000_000]}
    rows, _ = tune_kernel("k", source, 1, [np.zeros(1, "f")], parameters, quiet=True, **options)
    assert "nvml_energy" in rows[-1]
    for row in rows:
        assert "energy_absent" in row or row["nvml_energy"] == pytest.approx(0.4 * row["sustained_time"])
    assert rows[0]["sustained_time"] < rows[1]["sustained_time"] / 3


@needs("g++")
@pytest.mark.slow
def test_rows_of_one_kernel_are_measured_once_and_confirmed_together(tmp_path):
    source = 'extern "C" { int usleep(unsigned); float k(int *calls) { static int n; usleep(300); return ++n; } }'
    given = {"kernel_name": "k", "kernel_source": source, "problem_size": 1, "arguments": [np.zeros(1, "i")]}
    given |= {"lang": "C", "quiet": True, "metrics": {"own": lambda p: p["unused"]}, "drop_factor": None}
    rows, _ = tune_kernel(**given, tune_params={"unused": [1, 2]})
    assert [(row["own"], row.get("shared")) for row in rows] == [(1, None), (2, True)]
    assert rows[0]["times"] == rows[1]["times"]  # each call returns its own number

    given["tune_params"] = {"unused": [1, 2]}
    (first, second), _ = tune_kernel(**given, observers=[EnergyObserver(hardware=stand_in(tmp_path))])
    assert (first["confirmed"], first["nvml_energy"]) == (second["confirmed"], second["nvml_energy"])


@pytest.mark.parametrize(("queueing_s", "running_s", "is_uncertain"), [(0.004, 0, True), (0, 0.004, False)])
def test_without_events_a_time_is_uncertain_where_the_host_cannot_keep_up(queueing_s, running_s, is_uncertain):
    backend = Backend(SimpleNamespace(synchronize=lambda: time.sleep(running_s)))
    timer = backend.timer(lambda *_: time.sleep(queueing_s), ())
    assert (timer.uncertain_ms > min(timer.times(5)) / 2) == is_uncertain
