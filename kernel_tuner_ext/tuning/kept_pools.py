"""Keeping a run's processes for a while, since a program that tunes once often tunes again soon."""

import contextlib
import os
import resource
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol, TypeVar

from kernel_tuner_ext.signals import exiting_on_termination

_IDLE_S = 15.0
"""A few times what starting them takes. Meanwhile the worker holds a CUDA context, but no data on the device."""


class Reusable(Protocol):
    def rest(self) -> bool: ...

    def resume(self) -> None: ...

    def close(self) -> None: ...


_Pool = TypeVar("_Pool", bound=Reusable)

_lock = threading.RLock()
_kept: dict[Hashable, tuple[Reusable, threading.Timer]] = {}
os.register_at_fork(after_in_child=_kept.clear)


def _inherited() -> Hashable:
    """What a new process would take over from this one, and a kept one would not."""
    limits = frozenset(os.sched_getaffinity(0)), resource.getrlimit(resource.RLIMIT_STACK)
    return Path.cwd(), tuple(sys.path), frozenset(os.environ.items()), limits


@contextlib.contextmanager
def borrowed_pool(kind: Hashable, open_pool: Callable[[], _Pool]) -> Iterator[_Pool]:
    """An open pool of this kind, which no other thread has."""
    key = kind, _inherited()
    with _lock:
        kept, timer = _kept.pop(key, (None, None))
    if timer:
        timer.cancel()
    with exiting_on_termination(), contextlib.ExitStack() as exits:
        with ThreadPoolExecutor(1) as thread:  # in the main one, a pool would take over the program's signals for good
            pool: _Pool = kept or thread.submit(open_pool).result()  # type: ignore[assignment]
        exits.callback(pool.close)
        if kept:
            pool.resume()
        yield pool
        if pool.rest():
            exits.pop_all()
            timer = threading.Timer(_IDLE_S, lambda: close_pools(only=timer))
            with _lock:
                close_pools()
                _kept[key], timer.daemon = (pool, timer), True
            timer.start()


def close_pools(only: threading.Timer | None = None) -> None:
    """Those that nobody has borrowed."""
    with _lock:
        for key, (pool, timer) in list(_kept.items()):
            if only in (None, timer):
                del _kept[key]
                timer.cancel()
                pool.close()
