"""Where a run's seconds go: energy windows, the time limit, kept processes and large arguments."""

import dataclasses
import os
import signal
import time

import numpy as np
import pytest
from fakes import CLOCK, InOrder, fake_devices, fake_problem
from support import c_tuning, needs

from kernel_tuner_ext import tune_kernel
from kernel_tuner_ext.backends import DeviceData, DeviceSpec
from kernel_tuner_ext.core import Data, DeviceInfo, Kernel, Launch
from kernel_tuner_ext.core.objectives import Objective
from kernel_tuner_ext.core.strategy import FrontSearch
from kernel_tuner_ext.observers import SustainedObserver
from kernel_tuner_ext.processes import Child
from kernel_tuner_ext.tuning import SearchConfig, kept_pools, tune
from kernel_tuner_ext.tuning.finalists import Finalists
from kernel_tuner_ext.workflows.last_device import last_device, remember_device

BOTH = Objective("time"), Objective("nvml_energy")


class ForTheFront(InOrder, FrontSearch):
    pass


def sensor(joules):
    class Listed(SustainedObserver):
        units = {"nvml_energy": "J"}  # noqa: RUF012

        def poll(self, load):
            return load.now_s() > 0.1

        def finish(self, load):
            return {"nvml_energy": joules[self.params["x"]]}

    return Listed()


def run(times, joules, strategy, cache=None, **options):
    with fake_devices(sensor(joules)) as devices:
        return tune(fake_problem(times), devices, SearchConfig(strategy, BOTH, **options), cache).trace


@pytest.mark.parametrize(("strategy", "dropped"), [(ForTheFront(), [7, 9]), (InOrder(), [])])
def test_a_search_for_the_front_spends_no_window_where_slower_rows_all_used_more(strategy, dropped, tmp_path):
    times, joules = [1, 2, 3, 3.1, 3.2, 3.3, 3.4, 3.5, 2.2, 2.6], [1.2, 1, 2, 2, 2, 2, 2, 2, 0.9, 2]
    for _ in range(2):  # nor when it is resumed
        rows = run(times, joules, strategy, tmp_path / "c.json", passes=())
        assert [row["x"] for row in rows if "nvml_energy" not in row] == dropped


def test_a_time_limit_covers_confirmation():
    times, start = [1 + x / 1000 for x in range(500)], CLOCK.now_s()
    rows = run(times, [1 / ms for ms in times], InOrder(), time_limit_s=20, covers_passes=True)
    assert 17 < CLOCK.now_s() - start < 20.5 and any(row.get("confirmed") for row in rows)


@pytest.mark.parametrize(("gain", "budget", "stops"), [(0, None, True), (0, 400, False), (0.01, None, False)])
def test_a_search_without_a_budget_ends_when_its_front_has_stopped_moving(gain, budget, stops):
    class Stepwise(FrontSearch):
        def tune(self, space, runner, options):
            return [runner.run([(x,)], options)[0] for x in range(400)]

    times = [1 + x / 1e5 for x in range(400)]
    joules = [(1 - gain) ** x for x in range(400)]
    rows = run(times, joules, Stepwise(), budget=budget, time_limit_s=60, covers_passes=True, passes=())
    assert (100 < len(rows) < 200) if stops else len(rows) == 400


def test_the_last_device_is_remembered_whole():
    device = DeviceInfo.of_architecture(9.0, name="H100", nvrtc_options=("-arch=sm_90",))
    assert last_device(0) is None
    remember_device(0, device)
    remember_device(1, dataclasses.replace(device, nvrtc_options=None))
    assert (last_device(0), last_device(1)) == (device, None)


@pytest.mark.slow
@pytest.mark.parametrize("copies", [False, True])
def test_large_arrays_reach_the_child_whole_and_its_writes_stay_there(copies):
    class Holder:
        def take(self, *arrays):
            arrays[0][0] = -1
            return [(x.dtype, x.shape, x.flags.f_contiguous, float(x.sum())) for x in arrays]

    child, rng = Child(Holder), np.random.default_rng(0)
    try:
        for size in (300_001, 9_000_003, 400_000):
            large = rng.integers(0, 2, size).astype("f")
            arrays = large, np.asfortranarray(np.ones((700, 900))), large[::2], np.arange(3)
            found = child.call_with_arrays("take", *arrays, copies=copies)
            assert large[0] >= 0
            assert found[0] == ("f", (size,), True, float(large[1:].sum() - 1))
            assert found[1] == ("d", (700, 900), True, 630_000)
            assert [each[3] for each in found[2:]] == [float(large[::2].sum()), 3]
    finally:
        child.kill()


@pytest.mark.slow
def test_a_second_call_has_the_first_ones_worker_and_sees_new_data_and_headers(tmp_path, monkeypatch):
    monkeypatch.setattr(kept_pools, "_IDLE_S", 1.0)
    source = '#include "step.h"\n__kernel void k(__global float *x) { x[get_global_id(0)] += STEP; }'
    values, workers = np.zeros(1 << 19, "f"), []
    for step in (1, 2):
        (tmp_path / "step.h").write_text(f"#define STEP {step}\n")
        values += 5
        options = {"answer": [values + step], "compiler_options": [f"-I{tmp_path}"], "quiet": True}
        ((row,), _) = tune_kernel("k", source, len(values), [values], {"block_size_x": [64]}, **options)
        ((pool, _),) = kept_pools._kept.values()
        workers.append(pool.workers[0]._child.pid)
        assert "error_reason" not in row
    assert workers[0] == workers[1]
    time.sleep(2)
    with pytest.raises(ProcessLookupError):
        os.kill(workers[0], 0)


@pytest.mark.slow
@needs("g++")
def test_c_gets_a_new_worker_for_each_call_from_one_fork_server_while_that_lives():
    body = 'static bool found = getenv("LEFT"); out[0] += found; setenv("LEFT", "1", 1); return getppid();'
    servers = []
    for call in range(3):
        ((row,), _) = tune_kernel(**c_tuning(body, {"x": [0]}))
        servers.append(int(row["time"]))
        if call == 1:
            os.kill(servers[-1], signal.SIGKILL)
    assert servers[0] == servers[1] != servers[2]
    kept_pools.close_pools()
    with pytest.raises(ProcessLookupError):
        os.kill(servers[2], 0)


@pytest.mark.slow
@needs("g++")
def test_a_call_runs_on_the_cores_that_its_program_has_at_that_time():
    given = c_tuning("cpu_set_t set; sched_getaffinity(0, sizeof set, &set); return CPU_COUNT(&set);", {"x": [0]})
    given["kernel_source"] = "#include <sched.h>" + given["kernel_source"]
    if len(cores := os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    assert tune_kernel(**given)[0][0]["time"] == len(cores)
    try:
        os.sched_setaffinity(0, {min(cores)})
        assert tune_kernel(**given)[0][0]["time"] == 1
    finally:
        os.sched_setaffinity(0, cores)


def test_a_cpu_reuses_large_buffers_for_the_next_problem_and_then_lets_the_rest_go():
    backend, buffers = DeviceSpec("OPENCL").open(), []
    if not backend.device_info().is_cpu:
        pytest.skip("needs OpenCL on a CPU")
    kernel = Kernel("__kernel void k(__global float *x) { x[0] += 1; }", (Launch("k", (1, 1, 1), (1, 1, 1)),))
    for value in (3, 7):
        values = np.asfortranarray(np.full((2048, 2048), value, "f") + np.arange(2048, dtype="f"))
        backend.release_memory()
        backend.release_memory()  # as a worker does that rests between two calls
        data = DeviceData(backend, Data([values]))
        (array,) = data.arrays({}).values()
        buffers.append(array.buffer)
        expected = values.copy()
        expected[0, 0] += 1
        for _ in range(2):  # the second run starts from the initial contents too
            data.run(backend.load_kernel(kernel), {})
            assert np.array_equal(data.outputs({})[0], expected)
    assert buffers[0] == buffers[1]
    backend.release_memory()
    assert backend._buffers.spare_bytes == values.nbytes
    backend.load_kernel(kernel)
    assert backend._buffers.spare_bytes == 0


@needs("g++")
@pytest.mark.parametrize("values", [list(np.float32([0.1, 0.2])), [((1, 2), (3, 4)), ((5, 6), (7, 8))]])
def test_values_that_json_changes_are_resumed(values, tmp_path):
    given = c_tuning('const char* text = "p";', {"x": [0], "p": values}, cache=tmp_path / "c.json")
    first, again = (tune_kernel(**given)[0] for _ in range(2))
    assert [row["timestamp"] for row in again] == [row["timestamp"] for row in first]


def test_a_new_leader_is_confirmed_like_the_finalists_of_an_earlier_search(tmp_path):
    for times_ms in ([1.0, 1.01], [1.0, 1.01, 0.5]):
        problem = fake_problem(times_ms)
        with fake_devices() as devices:
            devices.info = dataclasses.replace(devices.info, replays_graphs=True)
            rows = tune(problem, devices, SearchConfig(InOrder(), passes=[Finalists()]), tmp_path / "c.json").rows
    assert [row.get("confirmed") for row in rows.values()] == [True] * 3
