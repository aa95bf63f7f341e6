"""Workers on the devices of a Ray cluster. Each actor holds an ordinary `WorkerHandle`."""

import contextlib
import os
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from kernel_tuner_ext.backends.spec import CUDA_LANGUAGES, HOST_LANGUAGES, PYTHON
from kernel_tuner_ext.core import Data, Params
from kernel_tuner_ext.devices.nvml import cuda_pci_addresses
from kernel_tuner_ext.devices.settings import RESTORE_ADVICE, Sweep
from kernel_tuner_ext.errors import DeviceError, KteError, KteWarning, MissingExtra
from kernel_tuner_ext.tuning.jobs import DeviceLost, Job, Outcome, WorkerConfig, WorkerInfo
from kernel_tuner_ext.tuning.worker_handle import WorkerHandle

# How long to wait for Ray. Each is many times what a healthy cluster takes.
_PLACEMENT_S = 60.0
_CLEAN_UP_S = 30.0
_RELEASE_S = 5.0

_REPLACEMENTS = 3
"""A device whose actor is lost more often than this is given up."""


@contextlib.contextmanager
def ray_workers(config: WorkerConfig, count: int | bool, address: str | None) -> Iterator[list["RayWorkerHandle"]]:
    """`count` handles, or one for each free device. Ray is shut down afterwards only if it was started here."""
    try:
        import ray
    except ImportError:
        raise MissingExtra.needed("ray", "ray") from None
    lang, is_ours = config.device.lang.upper(), not ray.is_initialized()
    address = address or os.environ.get("RAY_ADDRESS")
    if is_ours and not address and lang in CUDA_LANGUAGES and not cuda_pci_addresses():
        raise DeviceError(
            "This machine has no usable NVIDIA GPU to tune on. Give the address of a Ray cluster that has."
        )
    if is_ours:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            ray.init(address or "local", logging_level="WARNING", **({} if address else {"include_dashboard": False}))
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise DeviceError(f"Ray cannot be reached at {address or 'this machine'}: {error}") from None
    try:
        uses_cpus = lang in (*HOST_LANGUAGES, PYTHON) or (lang == "OPENCL" and not ray.cluster_resources().get("GPU"))
        resource = "CPU" if uses_cpus else "GPU"
        free = _count_free(ray, resource)
        wanted = free if isinstance(count, bool) else count
        if not 0 < wanted <= free:
            raise DeviceError(
                f"Ray has {free} free {resource}s, and {max(wanted, 1)} are needed. Add some, or ask for fewer."
            )
        yield [RayWorkerHandle(ray, config, resource, number) for number in range(wanted)]
    finally:
        if is_ours:
            ray.shutdown()


def _count_free(ray: Any, resource: str) -> int:
    """Ray takes a moment to notice what the previous run has given back."""
    deadline, total = time.monotonic() + _RELEASE_S, ray.cluster_resources().get(resource, 0)
    while (free := ray.available_resources().get(resource, 0)) < total and time.monotonic() < deadline:
        time.sleep(0.05)
    return int(free)


class _Actor:
    """Our own errors come back as values, so that they reach the user as they are and not wrapped by Ray."""

    def __init__(self, config: WorkerConfig) -> None:
        self._handle = WorkerHandle(config)

    def node(self) -> str:
        import ray

        return ray.get_runtime_context().get_node_id()

    def call(self, method: str, *arguments: Any) -> tuple[Any, KteError | None]:
        try:
            return getattr(self._handle, method)(*arguments), None
        except KteError as error:
            return None, error


class RayWorkerHandle:
    """A device of the cluster. A lost actor is replaced, and its job is done again."""

    def __init__(self, ray: Any, config: WorkerConfig, resource: str, number: int) -> None:
        self._ray, self._config, self._resource, self._number = ray, config, resource, number
        self._actor: Any = None
        self._node = ""
        self._name: str | None = None
        self._history: dict[str, Any] = {}
        """The calls that bring a replacement to the same state."""
        self._replacements, self._closed = 0, False

    def open(self) -> WorkerInfo:
        ray, gpus = self._ray, int(self._resource == "GPU")
        # The second thread lets `close` in while a job is running.
        self._actor = (
            ray.remote(_Actor).options(num_gpus=gpus, num_cpus=1 - gpus, max_concurrency=2).remote(self._config)
        )
        try:
            self._node = ray.get(self._actor.node.remote(), timeout=_PLACEMENT_S)
            info: WorkerInfo = self._call_once("open")
            self.label = f"{self._call_once('label')}#{self._number}"
        except ray.exceptions.RayError as error:
            raise DeviceLost(f"Ray cannot start a worker: {error}") from None
        if self._name not in (None, info.device.name):
            raise DeviceLost(f"The only free device is a {info.device.name}, not a {self._name}.")
        self._name = info.device.name
        return info

    def start_sweep(self, sweep: Sweep) -> tuple[dict[str, list[float]], bool]:
        return self._call("start_sweep", sweep, remember=True)

    def prepare(self, make_data: Callable[[], Data]) -> None:
        with contextlib.suppress(DeviceLost):  # the first job finds that out, and is passed on
            self._call("prepare", make_data, remember=True)

    def preload(self, module: str) -> None:
        self._call("preload", module)

    def measure(self, job: Job) -> Outcome:
        return self._call("measure", job).adding({"device": self.label})

    def distrust_memory(self) -> None:
        self._call("distrust_memory")

    def run_without_worker(self, settings: Params, function: Callable[[], Any]) -> Any:
        return self._call("run_without_worker", settings, function)

    def _call_once(self, method: str, *arguments: Any, timeout: float | None = None) -> Any:
        value, error = self._ray.get(self._actor.call.remote(method, *arguments), timeout=timeout)
        if error is not None:
            raise error
        return value

    def _call(self, method: str, *arguments: Any, remember: bool = False) -> Any:
        if remember:
            self._history[method] = arguments
        is_new = False
        while True:
            try:
                for earlier, given in self._history.items() if is_new else ():
                    self._call_once(earlier, *given)
                return self._call_once(method, *arguments)
            except self._ray.exceptions.RayActorError:
                self._replace()
                is_new = True

    def _replace(self) -> None:
        if self._closed:
            raise DeviceLost("The run has ended.")
        self._ray.kill(self._actor)
        self._restore_node()
        self._replacements += 1
        if self._replacements > _REPLACEMENTS:
            raise DeviceLost(f"{self.label} was lost {self._replacements} times.")
        self.open()

    def _restore_node(self) -> None:
        """Undo from the node's journal what the lost actor had set."""
        if "start_sweep" not in self._history:
            return
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        restore = self._ray.remote(lambda config: config.hardware.restore_abandoned(config.run))
        there = NodeAffinitySchedulingStrategy(self._node, soft=False)
        try:
            self._ray.get(
                restore.options(num_cpus=0, scheduling_strategy=there).remote(self._config), timeout=_CLEAN_UP_S
            )
        except self._ray.exceptions.RayError:
            warnings.warn(
                f"{self.label} was lost with its settings changed. On that node: {RESTORE_ADVICE}", KteWarning, 2
            )

    def close(self) -> None:
        self._closed = True
        if self._actor is None:
            return
        try:
            self._call_once("close", timeout=_CLEAN_UP_S)
        except self._ray.exceptions.RayError:
            self._ray.kill(self._actor)
            self._restore_node()
        finally:
            self._ray.kill(self._actor)
