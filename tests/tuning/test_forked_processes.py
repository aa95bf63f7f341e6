"""Copies of a fork server, which only that server can wait for."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernel_tuner_ext.processes import ChildDied, Original


def test_a_copy_may_be_killed_while_another_thread_calls_it():
    """Both threads then ask for its exit status, which the system gives only once."""
    original = Original(lambda: time)
    try:
        with ThreadPoolExecutor(1) as thread:
            for _ in range(200):
                copy = original.fork()
                copy.call("time")
                call = thread.submit(copy.call, "sleep", 30)
                copy.kill()
                with pytest.raises(ChildDied, match="signal 9"):
                    call.result()
    finally:
        original.kill()
