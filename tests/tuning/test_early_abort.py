"""A run stops early if all configurations fail alike, and otherwise goes on."""

import json

import pytest
from fakes import FakeCandidate, InOrder, fake_devices, fake_problem

from kernel_tuner_ext.errors import TuningError
from kernel_tuner_ext.tuning import SearchConfig, tune


def kinds(candidates, cache=None):
    with fake_devices() as devices:
        rows = tune(fake_problem(candidates), devices, SearchConfig(InOrder()), cache).trace
    return [row.get("error_reason", "ok").partition(":")[0] for row in rows]


def test_when_all_fail_alike_the_run_stops_with_the_whole_first_error(tmp_path):
    failing = FakeCandidate(1, RuntimeError(f"{'long ' * 200} the end"))
    with pytest.raises(TuningError, match=r"(?s)All 16 configurations.*the end"):
        kinds([failing] * 500, tmp_path / "c.json")
    assert json.loads((tmp_path / "c.json").read_text())["cache"] == {}
    assert kinds([1, 2], tmp_path / "c.json") == ["ok", "ok"]


def test_a_sweep_that_begins_in_a_bad_corner_goes_on():
    assert (
        kinds([FakeCandidate(1, RuntimeError("illegal address"))] * 8 + [1, 2]) == ["illegal address"] * 8 + ["ok"] * 2
    )


def test_a_python_error_with_a_drivers_words_is_not_taken_for_the_drivers():
    errors = ValueError("illegal tile"), OSError(22, "Invalid argument"), RuntimeError("CUDA error: invalid argument")
    found = kinds([*(FakeCandidate(1, each) for each in errors), 1])
    assert found == ["runtime error", "runtime error", "launch refused", "ok"]


def test_failures_of_different_kinds_do_not_stop_the_run():
    failing = [FakeCandidate(1, MemoryError()), FakeCandidate(1, RuntimeError("too many resources requested"))]
    assert kinds(failing * 10) == ["out of memory", "launch refused"] * 10
