"""The whole path from the emulator to a row, in stock Kernel Tuner and on our runner."""

import json

import kernel_tuner
import numpy as np
import pytest
from support import c_tuning, fall_silent, needs, run_script, stand_in

import kernel_tuner_ext
from kernel_tuner_ext.devices.powersensor import Emulator, PowerSensor
from kernel_tuner_ext.errors import DeviceError
from kernel_tuner_ext.observers import PowerSensorObserver

SLEEP = '#include <unistd.h>\nextern "C" float rest(float *x) { usleep(1000 * ms); return ms; }'


def tune(tune_kernel, observer, durations_ms, **options):
    arguments, space = [np.zeros(1, np.float32)], {"block_size_x": [1], "ms": durations_ms}
    options |= {"lang": "C", "observers": [observer], "iterations": 1, "quiet": True}
    return tune_kernel("rest", SLEEP, 1, arguments, space, **options)[0]


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("tuner", "options"), [(kernel_tuner, {}), (kernel_tuner_ext, {"drop_factor": None})])
@needs("g++")
@pytest.mark.slow
def test_short_and_long_kernels_get_their_energy(tuner, options):
    with Emulator([200, 50]) as emulator:
        with PowerSensorObserver(emulator.port, pairs=[0]) as observer:
            rows = tune(tuner.tune_kernel, observer, [1, 200], **options)
        PowerSensor(emulator.port).close()  # the port is free again
    assert len(rows) == 2
    for row in rows:
        assert row["ps_power"] == pytest.approx(200, rel=0.01)
        assert row["ms"] <= row["sustained_time"] < 2 * row["ms"] + 20
        assert row["ps_energy"] == pytest.approx(0.2 * row["sustained_time"], rel=0.01)
        assert row["ps_emulated"] is True


@needs("g++")
@pytest.mark.slow
def test_a_cache_says_that_it_is_emulated_and_continues_on_another_port(tmp_path):
    with Emulator([100]) as first, Emulator([300]) as second:
        (row,) = tune(kernel_tuner_ext.tune_kernel, PowerSensorObserver(first.port), [1], cache="c.json")
        (again,) = tune(kernel_tuner_ext.tune_kernel, PowerSensorObserver(second.port), [1], cache="c.json")
    assert again["ps_power"] == row["ps_power"]
    described = json.loads((tmp_path / "c.json").read_text())["measurement"]["observers"]["PowerSensorObserver"]
    assert described == {"pairs": ["0: pair0"], "emulated": "PowerSensor3"}


@pytest.mark.parametrize("tuner", [kernel_tuner, kernel_tuner_ext])
@needs("g++")
@pytest.mark.slow
def test_reversed_polarity_ends_the_run(tuner):
    with Emulator([-80]) as emulator, pytest.raises(DeviceError, match=r"reads -\d+\.\d W while the kernel runs"):
        tune(tuner.tune_kernel, PowerSensorObserver(emulator.port), [1])


@needs("g++")
@pytest.mark.slow
def test_a_sensor_that_falls_silent_ends_the_run():
    with Emulator() as emulator, pytest.raises(DeviceError, match="silent"):
        metrics = {"fault": lambda _: fall_silent(emulator) or 0}
        tune(kernel_tuner.tune_kernel, PowerSensorObserver(emulator.port), [1, 2], metrics=metrics)


@needs("g++")
@pytest.mark.slow
def test_a_missing_sensor_ends_the_run(tmp_path):
    with pytest.raises(DeviceError, match="does not exist"):
        tune(kernel_tuner_ext.tune_kernel, PowerSensorObserver(str(tmp_path / "tty")), [1])


@pytest.mark.slow
def test_the_example(tmp_path):
    lines = run_script("observers/powersensor_example.py", "--lang=opencl", cwd=tmp_path).splitlines()
    assert [float(line.split()[3]) for line in lines] == pytest.approx([150, 150], abs=1)
    assert all(line.endswith("(emulated)") for line in lines)


@pytest.mark.slow
@needs("g++")
def test_a_divided_boards_power_is_refused(tmp_path):
    with (
        Emulator() as emulator,
        PowerSensorObserver(emulator.port, hardware=stand_in(tmp_path, mig=True)) as sensor,
        pytest.raises(DeviceError, match="MIG instance"),
    ):
        kernel_tuner.tune_kernel(**c_tuning(), observers=[sensor])


@needs("g++")
@pytest.mark.slow
def test_a_load_at_the_power_limit_is_given_time_to_throttle(tmp_path):
    hardware = stand_in(tmp_path)
    with Emulator([400] * 3) as emulator:
        observer = PowerSensorObserver(emulator.port, hardware=hardware)
        (row,) = tune(kernel_tuner_ext.tune_kernel, observer, [5])
    assert row["energy_window"] > 2500 and row["ps_power"] == pytest.approx(1200, rel=0.02)
