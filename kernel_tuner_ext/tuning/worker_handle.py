"""One device as the parent sees it: its settings, and a worker that is replaced whenever it cannot be trusted."""

import contextlib
import importlib
import socket
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

from kernel_tuner_ext import compat
from kernel_tuner_ext.backends.cuda_device import open_in_background
from kernel_tuner_ext.backends.spec import PYTORCH
from kernel_tuner_ext.core import Data, Params
from kernel_tuner_ext.core.failures import Failure, FailureKind
from kernel_tuner_ext.core.rows import POWER_LIMIT
from kernel_tuner_ext.devices import DeviceSettings
from kernel_tuner_ext.devices.settings import Sweep, resolve_sweep
from kernel_tuner_ext.errors import DeviceError, DeviceUnavailable, KteError, TuningError
from kernel_tuner_ext.processes import Child, ChildDied, ChildRaised, ChildTimedOut, InProcess, Original
from kernel_tuner_ext.tuning.jobs import Job, Outcome, WorkerConfig, WorkerInfo
from kernel_tuner_ext.tuning.worker import Worker

_Result = TypeVar("_Result")

_HARMLESS = (FailureKind.COMPILE_ERROR, FailureKind.LAUNCH_REFUSED)
"""After these, no code of the candidate has gone astray, so the worker can be kept."""

_CLOSING_S = 2.0
"""A worker gets this long to release its sensors before it is killed."""


def _import_all(modules: list[str]) -> None:
    for name in modules:
        importlib.import_module(name)
    compat.stock("core")


def _import_for_host_code() -> None:
    _import_all(["kernel_tuner_ext.backends.host"])
    compat.stock("backends.compiler")


class WorkerHandle:
    """A device of this machine. On a cluster, `RayWorkerHandle` passes the same calls on to one."""

    def __init__(self, config: WorkerConfig) -> None:
        self._config = config
        self._lock = threading.Lock()
        self._closed = False
        self._child: Child | InProcess | None = None
        self._standby: Child | None = None
        self._original: Original | None = None
        self._has_library = False
        self._make_data: Callable[[], Data] | None = None
        self._has_data = False
        self._jobs_run = 0
        self._busy = threading.RLock()
        self._settings: DeviceSettings | None = None

    def open(self, started: Child | None = None) -> WorkerInfo:
        config, spec = self._config, self._config.device
        prelude = partial(open_in_background, spec.device) if spec.is_cupy or spec.lang == PYTORCH else None
        self._has_data, self._has_library, self._jobs_run = False, started is not None, 0
        try:
            if spec.is_host_code and config.isolated:
                started = self._fork()
            with self._while_open(started):
                child = self._child = started or (
                    Child(Worker, config, prelude=prelude) if config.isolated else InProcess(Worker, config)
                )
            with self._busy:
                self._info: WorkerInfo = child.call("describe")
        except ChildDied as error:
            raise DeviceUnavailable(f"The {spec.lang} device cannot be opened: {error}.") from None
        return self._info

    @contextlib.contextmanager
    def _while_open(self, started: Child | None = None) -> Iterator[None]:
        """Keep `close` waiting while a process is stored. If it has run already, kill `started` and raise."""
        with self._lock:
            if self._closed:
                if started:
                    started.kill()
                raise TuningError("The run has ended.")
            yield

    def _fork(self) -> Child:
        """A new worker from the fork server, which saves it the imports. A server that has died is replaced."""
        if self._original:
            with contextlib.suppress(ChildDied):
                return self._original.fork(Worker, self._config)
        with self._while_open():
            self._original = Original(_import_for_host_code)
        return self._original.fork(Worker, self._config)

    def describe_again(self) -> WorkerInfo:
        """A worker that has rested may have ended, and the device's free memory may have changed."""
        with self._busy:
            if self._child is not None:
                with contextlib.suppress(ChildDied):
                    return self._child.call("describe")
            return self.open()

    def rest(self) -> None:
        """Free the data's memory. Host code may have left anything behind in its worker, so that one ends."""
        with self._busy:
            self._make_data, self._has_data = partial(Data, ()), False
            if self._config.device.is_host_code:
                self._end_worker()
            elif self._child is not None:
                self._ready_child()

    def prepare(self, make_data: Callable[[], Data]) -> None:
        self._make_data, self._has_data = make_data, False
        with self._busy:
            self._ready_child()

    def preload(self, module: str) -> None:
        """Start a standby process that imports a library, and becomes the worker at the first job for a library.

        An import in the worker would hold the GIL for seconds, while a load needs it every few ms. On a CPU, any
        process would disturb the measurements.
        """
        with self._lock:
            is_due = not (self._closed or self._standby or self._has_library)
            if is_due and self._config.isolated and not self._info.device.is_cpu:
                modules = [module, Worker.__module__, *(["cupy"] if self._config.device.is_cupy else [])]
                self._standby = Child(Worker, self._config, prelude=partial(_import_all, modules))

    def _promote_standby(self, standby: Child, timeout_s: float) -> Failure | None:
        """The worker stays if the library cannot be imported."""
        try:
            standby.await_prelude(timeout_s)
            self._end_worker()
            self.open(standby)
        except ChildTimedOut:
            return Failure(FailureKind.TIMEOUT, f"still being imported after {timeout_s:g} s")
        except KteError as error:
            if self._child is standby:
                self._discard_child()
            standby.kill()
            reason = str(error).splitlines()[-1] if isinstance(error, ChildRaised) else str(error)
            return Failure(FailureKind.CRASH, reason)
        finally:
            self._standby = None
        return None

    def label(self) -> str:
        """Names the device among those of a cluster."""
        device = self._info.device
        return f"{socket.gethostname()}/{device.uuid or device.pci_address or 'cpu'}"

    def start_sweep(self, sweep: Sweep) -> tuple[dict[str, list[float]], bool]:
        """Check the values and take over the settings. Returns the values, and whether the device is a stand-in."""
        device = self._info.device
        controls = self._config.hardware.controls(sweep, device.uuid, device.pci_address)
        controls.require_writable()
        resolved = resolve_sweep(controls, sweep)
        if self._settings is None:
            if not controls.is_stand_in and sweep.keys() != {POWER_LIMIT}:
                self.run_without_worker({}, dict)  # only a GPU that nobody has open shows whether its clocks are locked
            self._settings = DeviceSettings(controls, self._config.run).__enter__()
        # Only a write shows whether writing is permitted, and that has to show before the first kernel.
        self._settings.apply({name: max(values) for name, values in resolved.items()})
        return resolved, controls.is_stand_in

    def _ready_child(self) -> Child | InProcess:
        if self._child is None:
            self.open()
        assert self._child is not None
        if not self._has_data:
            works_in_place = self._info.device.is_cpu and self._config.device.lang != "OPENCL"
            try:
                self._child.call_with_arrays("prepare", self._make_data, copies=works_in_place)
            except ChildDied as error:
                raise DeviceError(f"The data cannot be put on the device: {error}. Is it too large?") from None
            self._has_data = True
        return self._child

    def measure(self, job: Job) -> Outcome:
        with self._busy:
            if self._settings is not None:
                self._settings.apply(job.params)
            standby = self._standby if job.max_error is not None else None
            if standby and (failure := self._promote_standby(standby, job.limits.loading_s)):
                return Outcome({}, failure)
            return self._measure(job)

    def run_without_worker(self, settings: Params, function: Callable[[], _Result]) -> _Result:
        """Call a function on the device's machine, at these settings. The next job starts a new worker."""
        with self._busy:
            self._end_worker()
            if self._settings is not None:
                self._settings.apply(settings)
        return function()

    def _measure(self, job: Job) -> Outcome:
        child, timeout_s = self._ready_child(), self._config.timeout_s
        window_s = 2 * max(self._info.max_window_s, job.limits.at_least_s)  # any upkeep has one too
        window_s += job.limits.loading_s
        was_fresh = self._jobs_run == 0
        self._jobs_run += 1
        self._has_library |= job.max_error is not None
        try:
            outcome: Outcome = child.call("measure", job, timeout=timeout_s and timeout_s + window_s)
        except ChildTimedOut:
            outcome = Outcome({}, Failure(FailureKind.TIMEOUT, f"still running after {timeout_s:g} s"))
        except ChildDied as error:
            if not was_fresh:  # an earlier kernel may have done the damage, so this one gets a worker to itself
                self._discard_child()
                return self._measure(job)
            outcome = Outcome({}, Failure(FailureKind.CRASH, str(error)))
        if outcome.failure and outcome.failure.kind is FailureKind.WRONG_ANSWER:
            self.distrust_memory()
        elif outcome.failure and outcome.failure.kind not in _HARMLESS and not outcome.is_harmless:
            self._discard_child()
        return outcome

    def distrust_memory(self) -> None:
        """A wrong kernel may have written anywhere in the device's memory, which on a CPU is the worker's own."""
        self._has_data = False
        if self._info.device.is_cpu:
            self._discard_child()

    def _discard_child(self) -> None:
        with self._lock:
            child, self._child, self._has_library = self._child, None, False
        if child is not None:
            child.kill()

    def _end_worker(self) -> None:
        if self._child is not None:
            with contextlib.suppress(KteError):
                self._child.call("close", timeout=_CLOSING_S)
        self._discard_child()

    def close(self) -> None:
        """End the worker, and restore the device's settings. Another thread may call this during a job."""
        self._closed = True
        try:
            if self._busy.acquire(blocking=False):
                try:
                    self._end_worker()
                finally:
                    self._busy.release()  # a job that was still waiting now finds the handle closed
            self._discard_child()
            for helper in filter(None, (self._standby, self._original)):
                helper.kill()
        finally:
            if self._settings is not None:
                self._settings.__exit__()
