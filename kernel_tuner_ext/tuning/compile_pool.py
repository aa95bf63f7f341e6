"""Processes that compile CUDA, Triton or generated C ahead of the worker, and generate it where that is slow."""

import contextlib
import os
import pickle
import queue
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from kernel_tuner_ext.backends.nvrtc import Precompiler
from kernel_tuner_ext.core import Binary, Candidate, DeviceInfo
from kernel_tuner_ext.core.failures import FailureKind
from kernel_tuner_ext.errors import KteError, TuningError
from kernel_tuner_ext.processes import Child, ChildDied, ChildTimedOut, Original, kill_all
from kernel_tuner_ext.tuning.cores import Cores

BinaryRef = tuple[int, int]
"""The offset and the length of a binary in the pool's spool file."""

_Child = TypeVar("_Child", bound=Child)

_NICENESS = 10
"""The worker and the parent go first, so that compiling delays no launch."""

_MAX_COMPILERS = 32
"""More would outrun any device, and each takes a few hundred MB."""

# NVRTC allocates millions of small objects. A heap that keeps its pages, and large ones, saves it most page faults.
_HEAP = {"trim_threshold": 1 << 30, "mmap_threshold": 1 << 25, "top_pad": 1 << 24, "tcache_count": 4000, "hugetlb": 1}
_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "CUDA_CACHE_DISABLE": "1",
    "GLIBC_TUNABLES": ":".join(f"glibc.malloc.{name}={value}" for name, value in _HEAP.items()),
}


def default_pool_size() -> int:
    """A process for every core but one, which the parent and the worker share."""
    return max(1, min(len(os.sched_getaffinity(0)) - 1, _MAX_COMPILERS))


class CompilePool:
    """Compiles each distinct source once. Binaries wait in an unnamed file, so a long sweep takes no memory.

    `compiler` makes the object in each process. With `forks`, it is made once, and the processes are copies.
    """

    def __init__(
        self, size: int, timeout_s: float | None, compiler: Callable[[], Any] = Precompiler, *, forks: bool = False
    ) -> None:
        self.size, self._timeout_s, self._compiler, self._forks = size, timeout_s, compiler, forks
        self._original: Original | None = None
        self._forking = threading.Lock()
        self._threads = ThreadPoolExecutor(size, "kte-compile")
        self._idle: queue.LifoQueue[Child] = queue.LifoQueue()
        self._children: list[Child] = []
        self._lock, self.cores = threading.Lock(), Cores()
        self._closed = False
        self._builds: dict[str, Future[BinaryRef]] = {}
        self._spool = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - it lives as long as the pool
        for _ in range(size):
            self._threads.submit(self._warm_up)

    def _warm_up(self) -> None:
        with contextlib.suppress(KteError), self.cores.compiling():  # a failure is reported when it is needed
            self._idle.put(self._spawn())

    def _spawn(self) -> Child:
        child = self._copy() if self._forks else self._started(lambda: Child(self._compiler, environment=_ENVIRONMENT))
        child.call("version")
        return child

    def _copy(self) -> Child:
        with self._forking:
            with contextlib.suppress(ChildDied):  # then a new one takes its place
                if self._original:
                    return self._started(self._original.fork)
            original = self._started(lambda: Original(self._compiler, _ENVIRONMENT))
            original.ask("version")  # its imports take seconds, during which the pool may be closed
            self._original = original
            return self._started(original.fork)

    def _started(self, start: Callable[[], _Child]) -> _Child:
        with self._lock:
            if self._closed:
                raise TuningError("The run has ended.")
            self._children.append(child := start())
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, child.pid, _NICENESS)
        return child

    def build(self, candidate: Candidate, device: DeviceInfo) -> Future[BinaryRef]:
        """Start compiling, unless the same source has been given before."""
        if candidate.build_digest not in self._builds:
            self._builds[candidate.build_digest] = self._threads.submit(self._compile, candidate, device)
        return self._builds[candidate.build_digest]

    def forget(self) -> None:
        """Build every source anew from now on, since the options or a header that it includes may have changed."""
        for build in self._builds.values():
            build.cancel()
        self._builds = {}

    def fetch(self, ticket: BinaryRef) -> Binary:
        offset, length = ticket
        return pickle.loads(os.pread(self._spool.fileno(), length, offset))

    def run(self, function: Callable[[], Any]) -> Future[Any]:
        """Start a call in one of the processes, in turn with the builds."""
        return self._threads.submit(self._run, function)

    def _take(self) -> Child:
        try:
            return self._idle.get_nowait()
        except queue.Empty:
            return self._spawn()

    def _run(self, function: Callable[[], Any]) -> Any:
        child = self._take()
        result, error = child.call("run", function, timeout=self._timeout_s)
        self._idle.put(child)
        if error is not None:
            raise error
        return result

    def _compile(self, candidate: Candidate, device: DeviceInfo) -> BinaryRef:
        try:
            with self.cores.compiling():
                child = self._take()
                binary = child.call("precompile", candidate, device, timeout=self._timeout_s)
            self._idle.put(child)
        except (ChildDied, ChildTimedOut) as error:
            kind = FailureKind.CRASH if isinstance(error, ChildDied) else FailureKind.TIMEOUT
            binary = Binary(error=f"the compiler did not finish: {error}", kind=kind)
        packed = pickle.dumps(binary)
        with self._lock:
            offset = self._spool.tell()
            try:
                if self._spool.write(packed) != len(packed):
                    raise OSError("the disk is full")
            except OSError as error:
                raise TuningError(
                    f"A kernel cannot be stored in {tempfile.gettempdir()}: {error}. Set TMPDIR."
                ) from None
        return offset, len(packed)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        kill_all(self._children)
        self._threads.shutdown()
        self._spool.close()
