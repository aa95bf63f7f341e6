"""What differs between real NVIDIA boards and drivers, on the stand-in."""

import time

import pynvml
import pytest
from support import stand_in

from kernel_tuner_ext.devices import DeviceSettings, Hardware, StandInNvml
from kernel_tuner_ext.errors import DeviceError, InputError, KteWarning
from kernel_tuner_ext.observers.cross_check import CounterCheck
from kernel_tuner_ext.observers.power_sources import nvml_sources
from kernel_tuner_ext.workflows.doctor import _check, _energy, _sweeps
from kernel_tuner_ext.workflows.sweeps import sweep_parameters

CORE, MEMORY = "nvml_gr_clock", "nvml_mem_clock"


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr("kernel_tuner_ext.devices.nvml.controls._IDLE_WITHIN_S", 0)


def settings_of(hardware):
    return DeviceSettings(hardware.controls([CORE], None))


def finding(check, hardware):
    return _check("", lambda: check(hardware, "stand-in"), "")


@pytest.mark.parametrize(
    ("board", "memory", "core"),
    [
        ("RTX 3080", [810, 5001, 9251, 9501], (210, 2100, 127)),
        ("A10G", [6251], (210, 1710, 101)),
        ("T4", [5001], (300, 1590, 87)),
        ("P2000", [810, 3504], (139, 1721, 126)),
    ],
)
def test_the_idle_memory_state_does_not_cut_the_core_clocks(tmp_path, board, memory, core):
    hardware = stand_in(tmp_path, board=board)
    for freq in (str(core[1]), "0"):
        with pytest.warns(KteWarning, match="memory clock of 405 MHz.*left out"):
            sweep = sweep_parameters(freq, "0", hardware=hardware)
        assert (sweep[MEMORY], sweep[CORE][-1]) == (memory, core[1])
    assert (sweep[CORE][0], len(sweep[CORE])) == (core[0], core[2])
    with pytest.raises(InputError, match="in a run of its own"):
        sweep_parameters("0", f"405, {memory[-1]}", hardware=hardware)
    assert 400 < max(sweep_parameters("0", "405", hardware=hardware)[CORE]) < 650
    assert sweep_parameters(str(core[0]), "0", hardware=hardware)[MEMORY] == [405, *memory]


@pytest.mark.parametrize(("before", "expected"), [(1075, [1075, 607, 1075, 1075]), (1721, [1721, 607, 1721, 1721])])
def test_the_core_clock_returns_after_a_low_memory_clock(tmp_path, before, expected):
    hardware, seen = stand_in(tmp_path, board="P2000"), []
    hardware.nvml.nvmlDeviceSetApplicationsClocks(0, 3504, before)
    at_first = hardware.nvml.changed
    with settings_of(hardware) as settings:
        for memory in (3504, 405, 810, 3504):
            settings.apply({MEMORY: memory})
            seen.append(hardware.gpu(None).core_clock_mhz())
    assert (seen, hardware.nvml.changed) == (expected, at_first)


def test_hoppers_memory_clock_is_offered_only_with_application_clocks(tmp_path):
    hardware = stand_in(tmp_path)
    assert "memory clocks 3201, 2201" in finding(_sweeps, hardware).detail
    with settings_of(hardware) as settings:
        settings.apply({MEMORY: 2201})
        assert hardware.nvml.changed == {"application": [2201, 1980]}
    newer = stand_in(tmp_path, errors={"GetApplicationsClock": pynvml.NVML_ERROR_DEPRECATED})
    assert "memory" not in finding(_sweeps, newer).detail
    assert "memory clocks 9501" in finding(_sweeps, Hardware(StandInNvml(tmp_path / "b", board="RTX 3080"))).detail


@pytest.mark.parametrize(
    ("lock", "setting"),
    [
        (("Gpu", 1200, 1200), {CORE: 1485}),
        (("Gpu", 1200, 1200), {CORE: 1200}),
        (("Gpu", 2100, 2100), {CORE: 1485}),
        (("Gpu", 900, 1500), {"nvml_pwr_limit": 200, CORE: 1485}),
        (("Memory", 5001, 5001), {MEMORY: 9251}),
    ],
)
def test_an_earlier_lock_is_never_lost(tmp_path, lock, setting):
    hardware = stand_in(tmp_path, board="RTX 3080")
    getattr(hardware.nvml, f"nvmlDeviceSet{lock[0]}LockedClocks")(0, *lock[1:])
    before = hardware.nvml.changed
    with pytest.raises(DeviceError, match="its clocks are locked"), settings_of(hardware) as settings:
        settings.apply(setting)
    assert not finding(_sweeps, hardware).available
    with settings_of(hardware) as settings:
        settings.apply({"nvml_pwr_limit": 200})
    assert hardware.nvml.changed == before != {}


def test_a_locked_memory_clock_shows_on_a_gpu_that_idles(tmp_path):
    class Idling(StandInNvml):
        def nvmlDeviceGetCurrentClocksEventReasons(self, handle):
            return pynvml.nvmlClocksEventReasonGpuIdle

    hardware = Hardware(Idling(tmp_path / "log", board="RTX 3080"))
    assert finding(_sweeps, hardware).available
    hardware.nvml.nvmlDeviceSetMemoryLockedClocks(0, 5001, 5001)
    assert "memory at 5001 MHz" in finding(_sweeps, hardware).detail


def test_a_lock_can_be_given_up(tmp_path, monkeypatch):
    hardware = stand_in(tmp_path)
    hardware.nvml.nvmlDeviceSetGpuLockedClocks(0, 1200, 1200)
    monkeypatch.setenv("KTE_IGNORE_LOCKS", "1")
    with settings_of(hardware) as settings:
        settings.apply({CORE: 990})
        assert hardware.gpu(None).core_clock_mhz() == 990
    assert hardware.nvml.changed == {}


class Instance(StandInNvml):
    """CUDA gives the UUID of a MIG instance, and a container may not ask the board for its mode."""

    def nvmlDeviceGetHandleByUUID(self, uuid):
        if uuid != "MIG-1234":
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)

    def nvmlDeviceGetDeviceHandleFromMigDeviceHandle(self, handle):
        return 0


def test_a_divided_boards_power_is_no_instances(tmp_path):
    by_instance = Hardware(Instance(tmp_path / "log", {"GetMigMode": pynvml.NVML_ERROR_NO_PERMISSION}))
    by_board = stand_in(tmp_path, board="A100", mig=True)
    for hardware in (by_instance, by_board):
        with pytest.raises(DeviceError, match="MIG instance"):
            nvml_sources(hardware.gpu("1234"))
        assert hardware.gpu("1234").core_clock_mhz()
    assert [finding(check, by_board).available for check in (_energy, _sweeps)] == [False, False]


def test_a_failing_source_leaves_the_others_but_a_lost_gpu_is_an_error(tmp_path):
    def names(**errors):
        return [source.name for source in nvml_sources(stand_in(tmp_path, errors=errors).gpu(None))]

    assert names(GetTotalEnergyConsumption=pynvml.NVML_ERROR_NOT_READY) == ["samples", "instant_power", "average_power"]
    assert names(GetSamples=pynvml.NVML_ERROR_UNKNOWN, GetFieldValues=2) == ["counter", "average_power"]
    with pytest.raises(DeviceError, match="GPU is lost"):
        names(GetSamples=pynvml.NVML_ERROR_GPU_IS_LOST)


def test_a_name_that_is_not_text_does_no_harm(tmp_path):
    class Wsl(StandInNvml):
        def nvmlDeviceGetName(self, handle):
            return b"\xf8\x95".decode()

    gpu = Hardware(Wsl(tmp_path / "log")).gpu(None)
    assert (gpu.name, gpu.average_power_w()) == (gpu.uuid, 400)


def test_the_counter_and_the_samples_agree_across_a_change_of_clock(tmp_path, monkeypatch):
    now = [1.8e9]
    monkeypatch.setattr(time, "time", lambda: now[0])
    hardware = stand_in(tmp_path)
    gpu = hardware.gpu(None)
    check, start_j = CounterCheck(gpu), gpu.energy_j()
    check.note()
    now[0] += 1
    hardware.nvml.nvmlDeviceSetGpuLockedClocks(0, 990, 990)
    now[0] += 1
    check.note()
    assert gpu.energy_j() - start_j == pytest.approx(400 + 137.5, abs=41)  # within one step
    assert {watts for _, watts in gpu.power_samples()} == {400, 137.5}
    assert check.disagreement() is None
