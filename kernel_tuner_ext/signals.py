"""Letting clean-up code run when the process is told to end."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from types import FrameType

_TERMINATING = (signal.SIGTERM, signal.SIGHUP)


@contextmanager
def _handling(signals: Sequence[signal.Signals], handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # only the main thread gets signals
        signals = ()
    previous = {number: signal.signal(number, handler) for number in signals}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, signal.SIG_DFL if earlier is None else earlier)


def exiting_on_termination() -> AbstractContextManager[None]:
    """Make SIGTERM and SIGHUP raise `SystemExit`, unless the program handles or ignores them itself."""

    def leave(number: int, frame: FrameType | None) -> None:
        raise SystemExit(128 + number)

    return _handling([number for number in _TERMINATING if signal.getsignal(number) == signal.SIG_DFL], leave)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Delay Ctrl-C, SIGTERM and SIGHUP until the block is done."""
    arrived: list[int] = []
    try:
        with _handling((signal.SIGINT, *_TERMINATING), lambda number, frame: arrived.append(number)):
            yield
    finally:
        for number in arrived[:1]:
            signal.raise_signal(number)
