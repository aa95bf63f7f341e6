"""`EnergyObserver` in stock Kernel Tuner, with a stand-in for NVML."""

import time

import kernel_tuner
import numpy as np
import pynvml
import pytest
from kernel_tuner.observers.observer import BenchmarkObserver, ContinuousObserver
from support import c_tuning, needs, run_script, stand_in

from energy_check.loads import random_buffers
from energy_check.reference import ReferenceObserver
from energy_check.run import compare_with_references
from energy_check.summary import describe, summarise
from kernel_tuner_ext import tune_kernel
from kernel_tuner_ext.backends import DeviceSpec, SustainedLoad
from kernel_tuner_ext.core import Kernel, Launch
from kernel_tuner_ext.devices import Hardware, StandInNvml
from kernel_tuner_ext.errors import DeviceError
from kernel_tuner_ext.observers import EnergyObserver
from kernel_tuner_ext.observers.cross_check import CounterCheck
from kernel_tuner_ext.tuning import DevicePool

pytestmark = pytest.mark.usefixtures("in_tmp_path")

FUNCTIONS = ["GetSamples", "GetTotalEnergyConsumption", "GetFieldValues", "GetPowerUsage"]


def without(tmp_path, count):
    return stand_in(tmp_path, errors=dict.fromkeys(FUNCTIONS[:count], pynvml.NVML_ERROR_NOT_SUPPORTED))


def measure(hardware, body="usleep(2000);", **changes):
    arguments = c_tuning(body, {"x": [0]}, **changes)
    return kernel_tuner.tune_kernel(**arguments, observers=[EnergyObserver(hardware=hardware)])[0][0]


@pytest.mark.parametrize(
    ("missing", "source"), list(enumerate(["samples", "counter", "instant_power", "average_power"]))
)
@needs("g++")
@pytest.mark.slow
def test_energy_is_power_times_the_sustained_time_from_the_best_source(tmp_path, missing, source):
    row = measure(without(tmp_path, missing))
    assert row["energy_source"] == f"emulated {source}"
    assert row["nvml_power"] == pytest.approx(400, rel=0.2 if source == "counter" else 0)
    assert row["sustained_time"] >= 2 > row["time"]
    assert row["nvml_energy"] == pytest.approx(row["nvml_power"] * row["sustained_time"] / 1000)
    assert (row["temperature"], row["throttle_reasons"]) == (50, [])
    assert row["nvml_energy_uncertainty"] > 0


def test_no_sensor_is_an_error_and_never_zero(tmp_path):
    with pytest.raises(DeviceError, match="neither power nor energy"):
        measure(without(tmp_path, 4))


@needs("g++")
@pytest.mark.slow
def test_a_power_capped_load_gets_a_long_window_and_says_why(tmp_path, monkeypatch):
    feed = SustainedLoad._feed
    monkeypatch.setattr(
        SustainedLoad, "_feed", lambda load: (time.sleep(0.05), feed(load))
    )  # a busy host starts it late
    hardware = stand_in(tmp_path)
    hardware.nvml.nvmlDeviceSetPowerManagementLimit(0, 250_000)
    row = measure(hardware)
    assert (row["throttle_reasons"], round(row["nvml_power"])) == (["power_cap"], 250)
    assert row["energy_window"] > 2700
    assert "counter_disagreement" not in row


@needs("g++")
@pytest.mark.slow
def test_an_impossible_reading_is_refused(tmp_path):
    class LowLimit(StandInNvml):
        def nvmlDeviceGetEnforcedPowerLimit(self, handle):
            return 100_000

    with pytest.raises(DeviceError, match="read 400 W under a limit of 100 W"):
        measure(Hardware(LowLimit(tmp_path / "log")))


@pytest.mark.parametrize(("counter_watts", "expected"), [(400, None), (800, pytest.approx(1, abs=0.3))])
@pytest.mark.slow
def test_the_counter_checks_the_samples(tmp_path, counter_watts, expected):
    class Counter(StandInNvml):
        def nvmlDeviceGetTotalEnergyConsumption(self, handle):
            return 1000 * counter_watts * (time.time() // 0.1 * 0.1)

    check = CounterCheck(Hardware(Counter(tmp_path / "log")).gpu(None))
    check.note()
    time.sleep(1)
    check.note()
    assert check.disagreement() == expected


@needs("g++")
def test_what_the_load_accumulates_is_undone(tmp_path):
    total = np.ones(64, np.float32)
    measure(stand_in(tmp_path), "in[0] += 1;", arguments=[np.zeros(64, "f"), total], answer=None, iterations=2)
    assert total[0] == 1 + 2 * 2  # Kernel Tuner's own launches, in its warm-up and its measurement


@needs("g++")
def test_in_stock_kernel_tuner_a_kernel_that_changes_its_input_is_measured_on_fresh_input(tmp_path):
    row = measure(stand_in(tmp_path), "if (in[1] == 1) usleep(3000); in[1] = 0;", answer=None)
    assert row["sustained_time"] > 3
    assert row["nvml_energy"] == pytest.approx(row["nvml_power"] * row["sustained_time"] / 1000)


@needs("g++")
@pytest.mark.slow
def test_the_accuracy_check_compares_windows_with_references(tmp_path):
    hardware = stand_in(tmp_path)
    source = 'extern "C" float f(float *a, float *b, float *out) { out[0] = a[0]; usleep(5000); return 5; }'
    kernel = Kernel(f"#include <unistd.h>\n{source}", (Launch("f", (1, 1, 1), (1, 1, 1)),))
    with DevicePool(DeviceSpec("C"), [EnergyObserver(hardware=hardware), ReferenceObserver(hardware)]) as devices:
        devices.prepare(random_buffers)[0].result()
        result = compare_with_references(devices, {"sleep": kernel}, confirmed=1)
    (row,) = result["ours"]
    assert row["reference_watts"] == pytest.approx(400, rel=0.1)
    assert row["reference_ms"] == pytest.approx(row["sustained_time"], rel=0.15)
    assert result["confirmed"][0]["energy_window"] > 1500
    assert "confirmed: kernels 1" in describe(result)
    figures = summarise([row | {"nvml_energy": 1.5 * row["reference_joules"]}])
    assert (figures["median_error"], figures["covered"]) == pytest.approx((0.5, 0))


@pytest.mark.slow
def test_the_examples_run(tmp_path):
    assert "mJ, from emulated samples" in run_script("observers/energy_example.py", "--stand-in", cwd=tmp_path)
    clocks = run_script("observers/clock_example.py", "--stand-in", "--freq", "990, 1485", cwd=tmp_path)
    assert "990 MHz (emulated), held: True" in clocks
    assert "--with-stock" in run_script("observers/check_energy.py", "--help", cwd=tmp_path)


@needs("g++")
def test_sensors_that_fail_beside_the_samples_cost_no_energy(tmp_path):
    failing = ["GetTotalEnergyConsumption", "GetTemperatureV", "GetEnforcedPowerLimit", "GetCurrentClocksEventReasons"]
    row = measure(stand_in(tmp_path, errors=dict.fromkeys(failing, pynvml.NVML_ERROR_NOT_READY)))
    assert (row["energy_source"], row["nvml_power"], "temperature" in row) == ("emulated samples", 400, False)


@pytest.mark.slow
@needs("g++")
def test_a_source_that_stops_gives_way_to_the_next(tmp_path):
    class Stopping(StandInNvml):
        def nvmlDeviceGetSamples(self, handle, kind, since):
            if since:  # only the first look, which asks for all samples, succeeds
                raise pynvml.NVMLError(pynvml.NVML_ERROR_UNKNOWN)
            return self._get("GetSamples", kind, since)

    row = measure(Hardware(Stopping(tmp_path / "log")))
    assert (row["energy_source"], row["nvml_power"]) == ("emulated counter", pytest.approx(400, rel=0.2))


@needs("g++")
def test_a_mig_instance_is_tuned_without_energy(tmp_path):
    hardware = stand_in(tmp_path, mig=True)
    with pytest.raises(DeviceError, match="MIG instance"):
        measure(hardware)
    observers = [EnergyObserver(hardware=hardware, optional=True)]
    (row,), _ = kernel_tuner.tune_kernel(**c_tuning("", {"x": [0]}), observers=observers)
    assert (row["time"], "nvml_energy" in row) == (1, False)


@needs("g++")
def test_a_stock_power_observer_is_refused_on_a_mig_instance(tmp_path):
    class Power(BenchmarkObserver):
        def __init__(self):
            self.continuous_observer = ContinuousObserver("board", ["board_power"], self)

        def get_results(self):
            return {}

    with pytest.raises(DeviceError, match="MIG instance"):
        tune_kernel(**c_tuning(), observers=[Power()], hardware=stand_in(tmp_path, mig=True))
