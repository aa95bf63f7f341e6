"""Where journals are kept, and who finds them."""

import json
import os
import socket
from pathlib import Path

import pytest
from support import stand_in

from kernel_tuner_ext.devices import DeviceSettings, Hardware
from kernel_tuner_ext.devices.settings import describe_abandoned
from kernel_tuner_ext.errors import DeviceError


@pytest.fixture
def machine():
    return Path(os.environ["KTE_JOURNAL_DIR"])


@pytest.fixture
def own():
    return Path(os.environ["XDG_STATE_HOME"], "kernel_tuner_ext", socket.gethostname())


def settings_of(hardware):
    return DeviceSettings(hardware.controls(["nvml_gr_clock"], None))


def abandon(folder, hardware):
    """Leave a lock, with a journal as 0.1.0 wrote it."""
    hardware.nvml.nvmlDeviceSetGpuLockedClocks(0, 990, 990)
    folder.mkdir(parents=True, exist_ok=True)
    journal = folder / f"{hardware.gpu(None).uuid}.json"
    journal.write_text(json.dumps({"run": "", "originals": {"GpuLockedClocks": None}}))
    return journal


def test_everyone_can_read_the_machines_journal_and_nothing_stays(tmp_path, monkeypatch):
    monkeypatch.setenv("KTE_JOURNAL_DIR", str(folder := tmp_path / "run"))
    umask = os.umask(0o077)
    try:
        with settings_of(stand_in(tmp_path)) as settings:
            settings.apply({"nvml_gr_clock": 990})
            assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [0o755, 0o644]
    finally:
        os.umask(umask)
    assert list(folder.iterdir()) == []


def test_without_permission_for_the_machines_folder_the_users_own_serves(tmp_path, own, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("KTE_JOURNAL_DIR", str(tmp_path / "file/run"))
    with settings_of(stand_in(tmp_path)) as settings:
        settings.apply({"nvml_gr_clock": 990})
        assert "GpuLockedClocks" in next(own.iterdir()).read_text()
        with pytest.raises(DeviceError, match="Another run"), settings_of(stand_in(tmp_path)):
            pass


@pytest.mark.parametrize("folder", ["machine", "own"])
def test_a_killed_runs_journal_is_found_in_either_folder(tmp_path, folder, request):
    hardware = stand_in(tmp_path)
    journal = abandon(request.getfixturevalue(folder), hardware)
    with pytest.raises(DeviceError, match="A killed run"), settings_of(hardware):
        pass
    assert len(describe_abandoned()) == 1
    assert hardware.restore_abandoned() == ["Stand-in GPU"]
    assert (hardware.nvml.changed, journal.exists()) == ({}, False)


def test_a_stand_in_and_a_real_device_are_never_set_from_each_others_journal(tmp_path, machine):
    hardware = stand_in(tmp_path)
    real = abandon(machine, hardware).rename(machine / "GPU-1234.json")
    assert (hardware.restore_abandoned(), real.exists()) == ([], True)
    real.unlink()
    abandon(machine, hardware)
    assert (Hardware().restore_abandoned(), describe_abandoned()) == ([], [])


def test_a_torn_last_line_leaves_the_undo_record(machine, tmp_path):
    with abandon(machine, hardware := stand_in(tmp_path)).open("a") as journal:
        journal.write('\n{"run": "x", "origi')
    assert len(hardware.restore_abandoned()) == 1


def test_a_damaged_journal_is_named_and_kept(machine):
    (machine / "GPU-1234.json").write_text("{")
    with pytest.raises(DeviceError, match=r"GPU-1234\.json is damaged"):
        describe_abandoned()
    assert (machine / "GPU-1234.json").exists()
