"""Work on the host is timed as it runs once it has settled. The clock is a stand-in that the work advances."""

import itertools
import time
from types import SimpleNamespace

import pytest

from kernel_tuner_ext.backends.cpu_timing import CpuLibraryTimer, CpuTimer
from kernel_tuner_ext.backends.host import HostBackend
from kernel_tuner_ext.backends.timing import Rotation


@pytest.fixture
def timed(monkeypatch):
    """The readings of work whose calls take `ms_of(call, now_s)`, and the seconds that all calls took."""

    def run(kind, ms_of):
        clock, calls = SimpleNamespace(now_s=0.0), itertools.count()

        def work(arguments, stream):
            clock.now_s += ms_of(next(calls), clock.now_s) / 1000

        with monkeypatch.context() as patch:
            patch.setattr(time, "perf_counter", lambda: clock.now_s)
            return kind(SimpleNamespace(stream=None, synchronize=lambda: None), work, ()).times(7), clock.now_s

    return run


@pytest.mark.parametrize(("kind", "slow_s"), [(CpuTimer, 0.03), (CpuLibraryTimer, 0.4)])
def test_a_slow_start_is_not_in_the_readings(timed, kind, slow_s):
    readings, _ = timed(kind, lambda call, now_s: 3.0 if now_s < slow_s else 1.0)
    assert readings == pytest.approx([1.0] * 7)


def test_a_delay_by_another_process_is_not_in_the_readings(timed):
    readings, _ = timed(CpuTimer, lambda call, now_s: 5.0 if call % 11 == 10 else 1.0)
    assert readings == pytest.approx([1.0] * 7)


def test_long_work_is_not_called_more_often(timed):
    readings, seconds = timed(CpuTimer, lambda call, now_s: 100.0)
    assert readings == pytest.approx([100.0] * 7)
    assert seconds == pytest.approx(0.8)


def test_restoring_arguments_does_not_get_a_librarys_long_warm_up(timed):
    def restoring_timer(backend, work, arguments):
        return HostBackend.timer(backend, Rotation(None, (), lambda stream: work((), stream)), arguments)

    _, seconds = timed(restoring_timer, lambda call, now_s: 1.0)
    assert seconds < 0.1
