"""The order in which sources reach the compilers."""

import threading
from concurrent.futures import Future

import pytest

from kernel_tuner_ext.backends import DeviceSpec
from kernel_tuner_ext.core import Binary, DeviceInfo, Kernel, Launch, ListedSpace, Problem
from kernel_tuner_ext.core.clock import Clock
from kernel_tuner_ext.search import make_strategy
from kernel_tuner_ext.tuning import DevicePool, Listener, SearchConfig, tune
from kernel_tuner_ext.tuning.jobs import Outcome, WorkerConfig, WorkerInfo
from kernel_tuner_ext.tuning.scheduler import Scheduler


def finished(value):
    future = Future()
    future.set_result(value)
    return future


class HeldDevices(DevicePool):
    """Two compilers, and a device that finishes a job only once a wait for it has begun."""

    size, workers, lost, clock, sweep_is_emulated = 2, (None,), (), Clock(), False
    config, shares_cores = WorkerConfig(DeviceSpec("held")), False
    info = WorkerInfo(DeviceInfo("held", nvrtc_options=("-arch=sm_80",)))

    def __init__(self):
        self.compilers, self.built = self, []

    def prepare(self, make_data):
        return []

    def build(self, kernel, device):
        self.built.append(len(kernel.source))
        return finished(None)

    def fetch(self, reference):
        return Binary()

    def measure(self, job, worker):
        future = finished(Outcome({"time": 1.0}))
        future.done = lambda: False
        return future


def test_the_last_sources_are_built_longest_first_and_the_others_in_order():
    configs, devices = [(length,) for length in range(1, 61)], HeldDevices()
    space, launches = ListedSpace({"length": list(range(1, 61))}, configs), (Launch("k", (1, 1, 1), (1, 1, 1)),)
    problem = Problem("k", 1, space, lambda params: Kernel("x" * params["length"], launches), None)
    assert sorted(config for config, _ in Scheduler(problem, devices).measure(configs)) == configs
    assert devices.built == [*range(1, 45), *range(60, 44, -1)]


def test_a_prefetch_from_another_thread_is_built_during_a_measurement_by_the_schedulers_own():
    devices, threads, running = HeldDevices(), set(), Future()
    space, launches = ListedSpace({"length": [1, 2]}, [(1,), (2,)]), (Launch("k", (1, 1, 1), (1, 1, 1)),)

    def generate(params):
        threads.add(threading.get_ident())
        if params["length"] == 2:
            running.set_result(Outcome({"time": 1.0}))
        return Kernel("x" * params["length"], launches)

    def measure(job, worker):
        threading.Timer(0.05, scheduler.prefetch, [[(2,)]]).start()
        return running

    devices.measure, scheduler = measure, Scheduler(Problem("k", 1, space, generate, None), devices)
    give_up = threading.Timer(5, running.set_exception, [TimeoutError()])
    give_up.start()
    assert [config for config, _ in scheduler.measure([(1,)])] == [(1,)]
    give_up.cancel()
    assert devices.built == [1, 2] and threads == {threading.get_ident()}


@pytest.mark.parametrize("strategy", ["surrogate", "random"])
@pytest.mark.parametrize("budget", [25, None])
def test_a_search_goes_on_past_a_slow_compilation_and_keeps_its_budget(strategy, budget):
    devices, slow, generated, order, total = HeldDevices(), Future(), [], [], budget or 40
    space = ListedSpace({"length": list(range(1, 41))}, [(length,) for length in range(1, 41)])

    def generate(params):
        generated.append(params["length"])
        return Kernel("x" * params["length"], (Launch("k", (1, 1, 1), (1, 1, 1)),))

    def on_row(row):
        order.append(row["length"])
        if len(order) == total - 1:
            slow.set_result(None)

    devices.size = 6
    devices.build = lambda kernel, device: slow if len(kernel.source) == generated[0] else finished(None)
    devices.measure = lambda job, worker: finished(Outcome({"time": float(job.params["length"])}))
    listener = Listener()
    listener.row = on_row
    search = SearchConfig(make_strategy(strategy), budget=budget, time_limit_s=20, drop_factor=None)
    result = tune(Problem("k", 1, space, generate, None), devices, search, listener=listener)
    assert len(result.trace) == len(set(order)) == len(order) == total
    assert order[-1] == generated[0] and sorted(generated) == sorted(order)


def test_a_search_without_a_result_at_its_time_limit_goes_on_until_it_has_one():
    def generate(params):
        if params["length"] != 3:
            raise ValueError
        return Kernel("x", (Launch("k", (1, 1, 1), (1, 1, 1)),))

    devices, space = HeldDevices(), ListedSpace({"length": [1, 2, 3, 4]}, [(1,), (2,), (3,), (4,)])
    devices.build = lambda kernel, device: finished(None)
    devices.measure = lambda job, worker: finished(Outcome({"time": 1.0}))
    result = tune(
        Problem("k", 1, space, generate, None), devices, SearchConfig(make_strategy("grid"), time_limit_s=1e-5)
    )
    assert result.trace[-1]["length"] == 3 and result.trace[-1]["time"] == 1
