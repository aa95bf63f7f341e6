"""A compile pool whose processes are copies of one."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from kernel_tuner_ext.core import Binary
from kernel_tuner_ext.core.failures import FailureKind
from kernel_tuner_ext.tuning.compile_pool import CompilePool


class Compiler:
    """Its binary is the pids of the process that made it, and of the one that it is in."""

    def __init__(self):
        self.maker = os.getpid()

    def version(self):
        return "1"

    def precompile(self, job, device):
        if job.build_digest == "crash":
            os.kill(os.getpid(), signal.SIGUSR1)
        time.sleep({"hang": 60}.get(job.build_digest, 0.05))
        return Binary(code=b"%d %d" % (self.maker, os.getpid()))


@dataclass
class Job:
    build_digest: str


def built(pool, *names):
    return [pool.fetch(each.result()) for each in [pool.build(Job(name), None) for name in names]]


def pids(binary):
    return tuple(map(int, binary.code.split()))


def is_running(pid):
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and status.read_text().rpartition(") ")[2][0] != "Z"


@pytest.fixture
def pool():
    pool = CompilePool(3, 1, Compiler, forks=True)
    yield pool
    pool.close()


def test_the_object_is_made_once_and_no_process_is_left(pool):
    makers, copies = map(set, zip(*map(pids, built(pool, *"abcdefghi")), strict=True))
    assert (len(makers), len(copies - makers)) == (1, 3)
    pool.close()
    assert not any(Path(f"/proc/{pid}").exists() for pid in makers | copies)


def test_a_crash_or_a_hang_costs_one_build(pool):
    crash, hang, *others = built(pool, "crash", "hang", *"abcdef")
    assert (crash.kind, f"signal {signal.SIGUSR1:d}" in crash.error) == (FailureKind.CRASH, True)
    assert hang.kind is FailureKind.TIMEOUT
    assert [each.error for each in others] == [None] * 6


def test_a_lost_original_is_replaced():
    pool = CompilePool(1, 30, Compiler, forks=True)
    try:
        maker, _ = pids(*built(pool, "a"))
        os.kill(maker, signal.SIGKILL)
        before, crash, after = built(pool, "b", "crash", "c")
    finally:
        pool.close()
    assert (pids(before)[0], crash.kind) == (maker, FailureKind.CRASH)
    assert pids(after)[0] != maker


def test_the_copies_end_with_a_killed_parent():
    script = (
        "import os, test_forked_compilers as t; pool = t.CompilePool(1, 30, t.Compiler, forks=True); "
        "print(*t.pids(*t.built(pool, 'a')), flush=True); pool.build(t.Job('hang'), None); "
        "t.time.sleep(0.1); os.kill(os.getpid(), 9)"
    )
    printed = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parent, stdout=subprocess.PIPE, timeout=30
    )
    processes, deadline = [int(each) for each in printed.stdout.split()], time.monotonic() + 5
    while any(map(is_running, processes)) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert [is_running(each) for each in processes] == [False, False]
