"""An object in a disposable process of its own, which never outlives its parent.

The child is a fresh interpreter rather than a fork or a `multiprocessing` spawn. So it inherits no CUDA context, and
never runs the user's script again, with or without a `__main__` guard. What it is sent may hold lambdas.
"""

import contextlib
import fcntl
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import recv_handle, send_handle
from typing import Any, NamedTuple

import cloudpickle

from kernel_tuner_ext.errors import InputError, KteError, TuningError
from kernel_tuner_ext.shared_arrays import LEAST_BYTES, SharedArrays, read_arrays

_FORK, _POLL = "fork a copy", "poll a copy"
"""Requests to an original. No method can have such a name."""


class ChildDied(KteError):
    """The process ended in the middle of a call."""


class ChildTimedOut(KteError):
    """A call took too long, and the process was killed."""


class ChildRaised(TuningError):
    """A call raised an exception that is not one of this package's. The message has its traceback."""


class _Packed(NamedTuple):
    """Pickled arguments, whose large arrays lie in shared memory."""

    body: bytes
    spans: list[tuple[int, int]]
    copies: bool


class Child:
    """Holds `factory(*arguments)`, which is made in a new process at the first call.

    The process calls `prelude` at once, before it imports anything for the factory.
    """

    def __init__(
        self,
        factory: Callable[..., Any],
        *arguments: Any,
        environment: Mapping[str, str] | None = None,
        prelude: Callable[[], None] | None = None,
    ) -> None:
        self._unsent = [_pack((factory, arguments))]
        first, self._in_prelude = _pack((prelude, ())), prelude is not None
        self._start(
            lambda descriptors: subprocess.Popen(
                [sys.executable, "-c", f"import {__name__} as p; p.serve{descriptors}"],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                env=python_environment(environment or {}),
                start_new_session=True,  # Ctrl-C is for the parent, and one signal ends the child with its children
            )
        )
        if prelude:
            with contextlib.suppress(OSError):  # the first call finds that out
                self._connection.send_bytes(first)

    def _start(self, launch: Callable[[tuple[int, ...]], "subprocess.Popen[bytes] | _Forked"]) -> None:
        self._connection, theirs = Pipe()
        watched, self._lifeline = os.pipe()
        self._kill_lock, self._arrays = threading.Lock(), SharedArrays()
        try:
            self._process = launch((theirs.fileno(), watched, self._arrays.fileno()))
        finally:
            theirs.close()
            os.close(watched)

    @property
    def pid(self) -> int:
        return self._process.pid

    def call(self, method: str, *arguments: Any, timeout: float | None = None) -> Any:
        """The result of a method of the object. After `ChildDied` or `ChildTimedOut` the child is gone."""
        return self._send(_pack((method, arguments)), timeout)

    def call_with_arrays(self, method: str, *arguments: Any, copies: bool) -> Any:
        """Large arrays go through shared memory. Unless the child `copies` them, they last until the next such call."""
        large: list[pickle.PickleBuffer] = []

        def stays(buffer: pickle.PickleBuffer) -> bool:
            is_small = buffer.raw().nbytes < LEAST_BYTES
            large.extend([] if is_small else [buffer])
            return is_small

        body = _pack(arguments, stays)
        with self._kill_lock:
            spans = self._arrays.write(large) if self._lifeline >= 0 else []
        return self._send(_pack((method, _Packed(body, spans, copies))), None)

    def _send(self, message: bytes, timeout: float | None, descriptors: Sequence[int] = ()) -> Any:
        self.await_prelude()
        while self._unsent:
            self._exchange(self._unsent.pop(), None)
        return self._exchange(message, timeout, descriptors)

    def await_prelude(self, timeout: float | None = None) -> None:
        if self._in_prelude:
            self._in_prelude = False
            self._exchange(None, timeout)

    def _exchange(self, message: bytes | None, timeout: float | None, descriptors: Sequence[int] = ()) -> Any:
        try:
            if message is not None:
                self._connection.send_bytes(message)
            for each in descriptors:
                send_handle(self._connection, each, self.pid)
            return self._receive(timeout)
        except (EOFError, OSError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(2)
            self.kill()
            raise ChildDied(describe_exit(self._process.returncode)) from None

    def _receive(self, timeout: float | None) -> Any:
        if not self._connection.poll(timeout):
            self.kill()
            raise ChildTimedOut(f"no result after {timeout:g} s")
        succeeded, value = pickle.loads(self._connection.recv_bytes())
        if not succeeded:
            raise value
        return value

    def kill(self, *, wait: bool = True) -> None:
        """End the process and all that it started. Any thread may call this, any number of times."""
        with self._kill_lock:
            if self._lifeline >= 0:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._process.pid, signal.SIGKILL)
                os.close(self._lifeline)
                self._lifeline = -1
                self._arrays.close()
            if wait:
                self._process.wait()


class Original(Child):
    """A fork server: a child that only makes copies of itself, which saves each of them its imports.

    Its object must hold no threads and no CUDA context, since neither survives a fork.
    """

    def __init__(self, factory: Callable[..., Any], environment: Mapping[str, str] | None = None) -> None:
        super().__init__(factory, environment=environment)
        self._turn = threading.Lock()

    def fork(self, factory: Callable[..., Any] | None = None, *arguments: Any) -> Child:
        """A child whose object is `factory(*arguments)`, or without a factory a copy of this one's.

        It goes on without this one, and does not outlive their parent.
        """
        copy = Child.__new__(Child)
        copy._unsent, copy._in_prelude = [_pack((factory, arguments))] if factory else [], False
        copy._start(lambda descriptors: _Forked(self, self.ask(_FORK, descriptors=descriptors)))
        return copy

    def ask(self, action: str, *arguments: Any, descriptors: Sequence[int] = ()) -> Any:
        """As `call`, for one thread at a time. The process gets its own copies of the file descriptors."""
        with self._turn:
            return self._send(_pack((action, arguments)), None, descriptors)


class _Forked:
    """What a `Child` uses of a `Popen`. Only the original can wait for its copies."""

    def __init__(self, original: Original, pid: int) -> None:
        self._original, self.pid = original, pid
        self.returncode: Any = None
        self._polling = threading.Lock()  # the system gives the status once, and several threads may wait for it

    def wait(self, timeout: float | None = None) -> None:
        start = time.monotonic()
        while self._is_running() and (timeout is None or time.monotonic() - start < timeout):
            time.sleep(0.002)

    def _is_running(self) -> bool:
        with self._polling:
            if self.returncode is None:
                try:
                    self.returncode = self._original.ask(_POLL, self.pid)
                except ChildDied:  # the status is lost with it
                    self.returncode = -signal.SIGKILL
            return self.returncode is None


class InProcess:
    """Has the methods of a `Child`, but holds the object in this process. No call times out, and none is isolated."""

    def __init__(self, factory: Callable[..., Any], *arguments: Any) -> None:
        self._object = factory(*pickle.loads(_pack(arguments)))

    def call(self, method: str, *arguments: Any, timeout: float | None = None) -> Any:
        """The arguments are copied, as they are on their way to a child."""
        return getattr(self._object, method)(*pickle.loads(_pack(arguments)))

    def call_with_arrays(self, method: str, *arguments: Any, copies: bool) -> Any:
        return self.call(method, *arguments)

    def kill(self) -> None:
        """There is no process to end."""


def kill_all(children: Sequence[Child]) -> None:
    """A process with a large heap takes a while to go, so all are signalled before the first is awaited.

    An original goes after its copies, since only it can wait for them.
    """
    originals = [child for child in children if isinstance(child, Original)]
    for group in ([child for child in children if child not in originals], originals):
        for wait in (False, True):
            for child in group:
                child.kill(wait=wait)


def python_environment(further: Mapping[str, str]) -> dict[str, str]:
    """For another interpreter that finds the same modules, in whatever folder it works."""
    path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)  # noqa: PTH100 - links stay as they are
    return {**os.environ, "PYTHONPATH": path, "PYTHONUNBUFFERED": "1", **further}


def _pack(message: Any, stays: Callable[[pickle.PickleBuffer], bool] | None = None) -> bytes:
    try:
        return cloudpickle.dumps(message, buffer_callback=stays)
    except (TypeError, ValueError, pickle.PicklingError) as error:
        raise InputError(
            f"Something cannot be sent to the measuring process: {error}. "
            "If it is an observer, pass a function that makes it: observers=[lambda _: MyObserver()]."
        ) from error


def describe_exit(status: int) -> str:
    if status < 0:
        return f"the process was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"the process exited with status {status}"


def serve(channel: int, lifeline: int, arrays: int = -1, target: Any = None) -> None:
    """The child's main function: make the object, then answer calls until the parent goes away."""
    _end_with_parent(lifeline)
    connection = Connection(channel)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            message = connection.recv_bytes()
            try:
                action, arguments = pickle.loads(message)
                if isinstance(packed := arguments, _Packed):
                    arguments = pickle.loads(
                        packed.body, buffers=read_arrays(arrays, packed.spans, copies=packed.copies)
                    )
                if callable(action):
                    target, reply = action(*arguments), cloudpickle.dumps((True, None))
                elif action == _FORK:
                    reply = cloudpickle.dumps((True, _fork(connection, (lifeline, arrays), target)))
                elif action == _POLL:
                    pid, status = os.waitpid(arguments[0], os.WNOHANG)
                    reply = cloudpickle.dumps((True, os.waitstatus_to_exitcode(status) if pid else None))
                else:
                    reply = cloudpickle.dumps((True, getattr(target, action)(*arguments)))
            except KteError as error:
                reply = cloudpickle.dumps((False, error))
            except Exception:
                reply = cloudpickle.dumps((False, ChildRaised(traceback.format_exc().strip())))
            connection.send_bytes(reply)
    os.killpg(0, signal.SIGKILL)


def _fork(connection: Connection, others: Sequence[int], target: Any) -> int:
    """The copy serves on the descriptors that the parent sends next, and never returns."""
    channel, lifeline, arrays = (recv_handle(connection) for _ in range(3))
    if (pid := os.fork()) == 0:
        os.setsid()
        connection.close()
        for each in others:
            os.close(each)
        serve(channel, lifeline, arrays, target)
    for each in (channel, lifeline, arrays):
        os.close(each)
    return pid


def _end_with_parent(lifeline: int) -> None:
    """Kill this process group when the parent's end of the pipe closes, however the parent ends."""
    with contextlib.suppress(OSError):  # the kernel sends the signal, so it works while native code holds the GIL
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
