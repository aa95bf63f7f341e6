"""The processes of a run: a worker for each device, and the compilers. They can serve many problems in turn."""

import contextlib
import uuid
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from kernel_tuner_ext.backends import DeviceSpec
from kernel_tuner_ext.backends.c_compiler import GENERATED_OPTIONS, CPrecompiler
from kernel_tuner_ext.backends.nvrtc import Precompiler
from kernel_tuner_ext.backends.python.triton_pool import TritonPrecompiler
from kernel_tuner_ext.backends.repeats import check_l2
from kernel_tuner_ext.backends.spec import TRITON
from kernel_tuner_ext.core import Binary, Candidate, Data
from kernel_tuner_ext.core.clock import Clock
from kernel_tuner_ext.devices import Hardware
from kernel_tuner_ext.devices.settings import RESTORE_ADVICE, Sweep, describe_abandoned
from kernel_tuner_ext.errors import DeviceError, KteWarning
from kernel_tuner_ext.signals import exiting_on_termination
from kernel_tuner_ext.tuning.cluster import RayWorkerHandle, ray_workers
from kernel_tuner_ext.tuning.compile_pool import BinaryRef, CompilePool, default_pool_size
from kernel_tuner_ext.tuning.jobs import Job, Outcome, WorkerConfig, WorkerInfo
from kernel_tuner_ext.tuning.kept_pools import close_pools
from kernel_tuner_ext.tuning.worker_handle import WorkerHandle

_Result = TypeVar("_Result")
Handle = WorkerHandle | RayWorkerHandle


class DevicePool(contextlib.ExitStack):
    """Open devices of one model. Use it in a `with` block, whose end restores their settings.

    Args:
        device: What to open.
        observers: Observers, or functions that make them. Each worker gets copies.
        iterations: Readings of each configuration's time.
        timeout_s: The most that one configuration may take. No limit by default.
        l2: "warm", or "cold" for launches that find nothing of their arguments in the device's last cache.
        compilers: The processes that compile CUDA, Triton or generated C ahead of the workers; by default one for
            each spare core. Other backends compile in the worker, between measurements.
        hardware: Stand-ins for the device settings.
        parallel: How many of Ray's devices to use, or True for all.
        ray_address: The Ray cluster; by default one on this machine.
        isolated: False keeps the worker in this process, where a debugger sees it and a faulty kernel is fatal.
        clock: By which time limits and the checks for drift go.
        meanwhile: Is called with the compile pool while the devices are being opened.

    Attributes:
        info: What the workers found.
        lost: The numbers of the workers whose devices have gone for good.
        shares_cores: Whether the device is the CPU on which the compilers run. They then take turns.
        is_remote: Whether the devices may be on other machines, with other packages.
    """

    def __init__(
        self,
        device: DeviceSpec,
        observers: Sequence[Any] = (),
        *,
        iterations: int = 7,
        timeout_s: float | None = None,
        l2: str = "warm",
        compilers: int | None = None,
        hardware: Hardware | None = None,
        parallel: int | bool = False,
        ray_address: str | None = None,
        isolated: bool = True,
        clock: Clock | None = None,
        meanwhile: Callable[[CompilePool | None], None] = lambda compilers: None,
    ) -> None:
        if not ray_address and (missing := device.missing_binding()):  # a cluster's nodes have their own
            raise missing
        super().__init__()
        check_l2(l2)
        close_pools()
        hardware, run = hardware or Hardware(), uuid.uuid4().hex
        self.config = WorkerConfig(device, tuple(observers), iterations, timeout_s, hardware, run, isolated, l2)
        self.clock = clock or Clock()
        self.compilers: CompilePool | None = None
        self.lost: set[int] = set()
        self.sweep_is_emulated, self.is_remote = False, bool(ray_address)
        for message in describe_abandoned():
            warnings.warn(f"{message} {RESTORE_ADVICE}", KteWarning, 2)
        with contextlib.ExitStack() as exits:
            exits.enter_context(exiting_on_termination())
            self.workers: Sequence[Handle] = [WorkerHandle(self.config)]
            if parallel or ray_address:
                self.workers = exits.enter_context(ray_workers(self.config, parallel, ray_address))
            self._threads = [exits.enter_context(ThreadPoolExecutor(1, "kte-measure")) for _ in self.workers]
            for worker in self.workers:
                exits.callback(worker.close)
            opening = self._on_each(lambda worker: worker.open())
            compiler = _precompiler(device, is_remote=self.is_remote)
            self.shares_cores = compiler is CPrecompiler
            if compiler:
                size = compilers or default_pool_size() + self.shares_cores
                self.compilers = CompilePool(size, timeout_s, compiler, forks=compiler is TritonPrecompiler)
                exits.callback(self.compilers.close)
            meanwhile(self.compilers)
            self.info = _common_info([future.result() for future in opening])
            self.enter_context(exits.pop_all())

    def rest(self) -> bool:
        """Between two runs on this machine. Returns whether it may stay open, which an exclusive GPU may not."""
        (worker,) = self.workers
        assert isinstance(worker, WorkerHandle)
        if self.lost or self.info.environment.get("device_properties", {}).get("ComputeMode"):
            return False
        self._threads[0].submit(worker.rest).result()
        if self.compilers:
            self.compilers.forget()
        return True

    def resume(self) -> None:
        (worker,) = self.workers
        assert isinstance(worker, WorkerHandle)
        self.info = self._threads[0].submit(worker.describe_again).result()

    @property
    def usable(self) -> list[int]:
        """The numbers of the workers that are not lost."""
        return [number for number in range(len(self.workers)) if number not in self.lost]

    def _on_each(self, action: Callable[[Handle], _Result]) -> list[Future[_Result]]:
        return [self._threads[number].submit(action, self.workers[number]) for number in self.usable]

    def start_sweep(self, sweep: Sweep) -> dict[str, list[float]]:
        """Take over these settings of every device until the pool closes. Returns the checked values."""
        resolved: dict[str, list[float]] = {}
        for worker in self.workers if sweep else ():
            resolved, self.sweep_is_emulated = worker.start_sweep(resolved or sweep)
        return resolved

    def prepare(self, make_data: Callable[[], Data]) -> list[Future[None]]:
        """Start putting a problem's data on every device."""
        return self._on_each(lambda worker: worker.prepare(make_data))

    def preload(self, module: str) -> None:
        """Start importing a library that a job of the first usable worker will need."""
        self._threads[self.usable[0]].submit(self.workers[self.usable[0]].preload, module)

    def precompile(self, candidate: Candidate) -> Future[BinaryRef] | None:
        """Start compiling a candidate, unless that is left to the worker."""
        is_for_nvrtc = self.config.device.compiler != TRITON and not self.shares_cores
        lacks_options = is_for_nvrtc and self.info.device.nvrtc_options is None
        if self.compilers is None or not candidate.compile_effort or lacks_options:
            return None
        return self.compilers.build(candidate, self.info.device)

    def binary(self, build: Future[BinaryRef] | None) -> Binary | None:
        """Wait for what `precompile` has started."""
        return self.compilers.fetch(build.result()) if self.compilers and build else None

    def measure(self, job: Job, worker: int = 0) -> Future[Outcome]:
        """Where the cores are shared, it returns only when the job is done, so the caller cannot disturb that."""
        with self.compilers.cores.measuring() if self.compilers and self.shares_cores else contextlib.nullcontext():
            future = self._threads[worker].submit(self.workers[worker].measure, job)
            wait([future] * self.shares_cores)
        return future


def _precompiler(device: DeviceSpec, *, is_remote: bool) -> Callable[[], Any] | None:
    """Triton's binaries stay on this machine's disk, and C is built for its CPU, so a cluster's workers build them."""
    if device.compiler == TRITON and not is_remote:
        return TritonPrecompiler
    if device.lang == "C" and device.compiler_options == GENERATED_OPTIONS and not is_remote:
        return CPrecompiler
    return Precompiler if device.is_cupy and not device.missing_binding() else None


def _common_info(infos: Sequence[WorkerInfo]) -> WorkerInfo:
    names = sorted({info.device.name for info in infos})
    if len(names) > 1:
        raise DeviceError(
            f"One cache holds one model of device, and these differ: {', '.join(names)}. "
            "Show Ray only one model, with CUDA_VISIBLE_DEVICES on each node, and tune the others separately."
        )
    return infos[0]
