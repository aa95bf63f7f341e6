"""Jetsons, as folders with the files of their sysfs."""

import pytest
from support import c_tuning, needs

from kernel_tuner_ext import tune_kernel
from kernel_tuner_ext.devices import DeviceSettings, Hardware, Tegra
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.observers import ClockObserver, TegraEnergyObserver
from kernel_tuner_ext.workflows.sweeps import sweep_parameters

pytestmark = pytest.mark.usefixtures("in_tmp_path", "without_cupy")


@needs("g++")
@pytest.mark.slow
def test_a_tegra_sweep_sets_reads_and_restores(jetson):
    root, files = jetson
    hardware = Hardware(sysfs=root)
    clocks = sweep_parameters("625, 1300500000", tegra=True, hardware=hardware)
    observers = [TegraEnergyObserver(hardware=hardware), ClockObserver(tegra=True, hardware=hardware)]
    rows, _ = tune_kernel(**c_tuning("", {"x": [0], **clocks}), observers=observers, confirm=False, hardware=hardware)
    assert [(row["tegra_gr_clock"], row["core_freq"], row["clock_held"]) for row in rows] == [
        (624750000, 624.75, True),
        (1300500000, 1300.5, True),
    ]
    assert (rows[0]["tegra_power"], rows[0]["temperature"]) == pytest.approx((12, 45.5))
    assert rows[0]["energy_source"] == "emulated rail"
    assert {name: (root / name).read_text() for name in files} == files


def test_a_sweep_stays_within_the_power_mode(jetson):
    hardware, cap = Hardware(sysfs=jetson[0]), jetson[0] / "class/devfreq/17000000.gpu/max_freq"
    cap.write_text("624750000\n")
    assert sweep_parameters("0", tegra=True, hardware=hardware) == {"tegra_gr_clock": [306000000, 624750000]}
    with pytest.raises(InputError, match=r"power mode allows 624\.75 MHz at most"):
        sweep_parameters("1300", tegra=True, hardware=hardware)
    with DeviceSettings(Tegra(jetson[0])) as settings:
        for hz in (306000000, 624750000):  # the first lowers the file from which the cap is read
            settings.apply({"tegra_gr_clock": hz})
            assert int(cap.read_text()) == hz
        with pytest.raises(InputError, match="power mode"):
            settings.apply({"tegra_gr_clock": 1300500000})
    assert int(cap.read_text()) == 624750000


def test_thor_has_no_node_in_the_device_tree(jetson):
    entries = jetson[0] / "class/devfreq"
    (entries / "17000000.gpu/device/of_node/name").unlink()
    assert Tegra(jetson[0]).rail_power_w() == 12  # energy needs no clock
    (entries / "17000000.gpu").rename(entries / "gpu-gpc-0")
    (entries / "gpu-nvd-0").mkdir()
    assert Tegra(jetson[0]).supported_clocks_hz() == [306000000, 624750000, 1300500000]


def test_the_rails_of_jetpack_4(tmp_path):
    folder = tmp_path / "bus/i2c/drivers/ina3221x/6-0040/iio:device0"
    folder.mkdir(parents=True)
    files = {
        "rail_name_0": "POM_5V_IN",
        "rail_name_1": "POM_5V_GPU",
        "in_voltage1_input": 5000,
        "in_current1_input": 400,
    }
    for name, value in files.items():
        (folder / name).write_text(f"{value}\n")
    assert Tegra(tmp_path).rail_power_w() == 2


def test_a_sensor_that_is_off_gives_no_temperature(jetson):
    sensor = jetson[0] / "class/thermal/thermal_zone1/temp"
    sensor.write_text("-256000\n")
    assert Tegra(jetson[0]).temperature_c() is None
    sensor.unlink()
    assert Tegra(jetson[0]).temperature_c() is None
