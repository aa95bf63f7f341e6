"""`evaluate`, and the object behind it that judges many candidates: built side by side, and measured one at a time."""

import contextlib
import dataclasses
import importlib
import importlib.util
import os
import queue
import secrets
import shutil
import sysconfig
import tempfile
import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from kernel_tuner_ext.backends.host import processor_name
from kernel_tuner_ext.core.memory import free_host_bytes
from kernel_tuner_ext.counters import Ncu, Request
from kernel_tuner_ext.counters.request import enabled_by_environment
from kernel_tuner_ext.devices.nvml import cuda_pci_addresses
from kernel_tuner_ext.errors import DeviceError, InputError, MissingExtra
from kernel_tuner_ext.files import PathLike
from kernel_tuner_ext.workflows.evaluation.forks import Ended, Fork, ForkServer
from kernel_tuner_ext.workflows.evaluation.judge import Clock, Judge, Rejected
from kernel_tuner_ext.workflows.evaluation.result import EvalOptions, Evaluation, Source

_PRELOADED = (
    "torch",
    "triton",
    "triton.language",
    *(f"{__package__}.{name}" for name in ("side", "building", "profiling")),
)
_CACHES = {name: f"{{folder}}/{name}" for name in ("TRITON_CACHE_DIR", "CUPY_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")}
_BUILT = ("cpp_extension", "load_inline")

_PROBING_S = 120.0
"""Opening eight GPUs for the first time can take a minute."""


class _Device(NamedTuple):
    """`visible` is its value for `CUDA_VISIBLE_DEVICES`. The CPU has none, and no capability."""

    visible: str
    name: str
    capability: tuple[int, ...] = ()


def _make(module: str, name: str, *arguments: Any) -> Any:
    """In a fork, since this process does not import PyTorch."""
    return getattr(importlib.import_module(f"{__package__}.{module}"), name)(*arguments)


class Evaluator(contextlib.ExitStack):
    """Use it in a `with` block. Any number of threads may call `evaluate`.

    Attributes:
        device_name: Of the first device.
        capacity: How many calls can be at work at once.

    Example:
        >>> with Evaluator(EvalOptions(l2="warm")) as evaluator:  # doctest: +SKIP
        ...     result = evaluator.evaluate(Source.read("relu.py"), Source(generated_text))
    """

    def __init__(self, options: EvalOptions | None = None) -> None:
        super().__init__()
        if importlib.util.find_spec("torch") is None:
            raise MissingExtra.needed("torch", "torch")
        options = options or EvalOptions()
        counters = bool(enabled_by_environment()) if options.counters is None else options.counters
        self.options, self._request = (
            dataclasses.replace(options, counters=counters),
            Request.make() if counters else None,
        )
        self._ncu = Ncu() if counters else None
        self._memory_bytes = 1e9 * options.memory if options.memory else free_host_bytes() / 2
        has_gpu = options.device != "cpu" and bool(cuda_pci_addresses())
        path = os.pathsep.join([os.environ.get("PATH", os.defpath), sysconfig.get_path("scripts")])  # it has ninja
        variables = _CACHES | {"PATH": path} | ({} if has_gpu else {"TRITON_INTERPRET": "1"})
        self._forks = ForkServer([*_PRELOADED, *[f"{__package__}.warm_triton"] * has_gpu], variables)
        with contextlib.ExitStack() as exits:
            exits.callback(self._forks.close)
            self._devices = self._find_devices()
            if self._ncu and self._request:
                self._ncu.check(self._request, int(options.device) if str(options.device).isdecimal() else 0)  # type: ignore[arg-type]
            self.enter_context(exits.pop_all())
        self._idle: queue.Queue[_Device] = queue.Queue()
        for device in self._devices:
            self._idle.put(device)
        self._builders = max(1, len(os.sched_getaffinity(0)) // 2)  # nvcc and the host's compiler run together
        self._building = threading.Semaphore(self._builders)
        self.device_name, self.capacity = self._devices[0].name, self._builders + len(self._devices)

    def _find_devices(self) -> list[_Device]:
        prober = partial(SimpleNamespace, probe=partial(_make, "side", "probe"))
        try:
            with self._forks.fork(prober, self._forks.folder, {}, float("inf")) as fork:
                found = fork.call("probe", self.options, timeout=_PROBING_S)
        except Ended as error:
            raise DeviceError(f"PyTorch does not start: {error}. {error.output[-500:]}") from None
        self._energy_absent, wanted = found["energy_absent"], self.options.device
        gpus = [_Device(*each) for each in found["gpus"]]
        if wanted in (None, "cpu"):
            return gpus or [_Device("", processor_name() or "CPU")]
        if not str(wanted).isdecimal() or int(wanted) >= len(gpus):
            raise InputError(f"There is no device {wanted}: PyTorch sees {len(gpus)} GPUs. Give one's number, or cpu.")
        return [gpus[int(wanted)]]

    def evaluate(self, reference: Source, candidate: Source, trials: int | None = None) -> Evaluation:
        """Raises an `InputError` if the reference itself fails."""
        options = dataclasses.replace(self.options, trials=trials or self.options.trials)
        seed = secrets.randbits(31) if options.seed is None else options.seed
        result = Evaluation(device=self.device_name, l2=options.l2, seed=seed, emulated=options.hardware is not None)
        folder, clock = Path(tempfile.mkdtemp(dir=self._forks.folder)), Clock(options.timeout)
        try:
            self._build(reference, candidate, folder, clock)
            with self._device() as device:
                kind, result.device = "cuda" if device.capability else "cpu", device.name

                def start(name: str) -> contextlib.AbstractContextManager[Fork]:
                    return self._fork(partial(_make, "side", name, kind, options), folder, device)

                judge = Judge(start, (reference, candidate), folder, options, clock, result)
                judge.run(is_cpu=kind == "cpu", energy_absent=self._energy_absent)
                result.correct = True
                for side, own in ((result.reference, None), (result.candidate, candidate)) if self._ncu else ():
                    vars(side).update(self._profile(folder, device, (reference, own), clock))
        except Rejected as error:
            result.verdict, result.reason, result.difference = error.verdict, error.reason, error.difference
            result.compiled &= error.verdict != "compile error"
            result.reason = result.reason.replace(f"{folder}/", "")
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        return result

    def _fork(self, factory: Any, folder: Path, device: _Device) -> contextlib.AbstractContextManager[Fork]:
        """Extensions get the same architectures with a GPU and without, so the second build finds the first."""
        variables = {"CUDA_VISIBLE_DEVICES": device.visible, "TORCH_EXTENSIONS_DIR": str(folder / "extensions")}
        if device.capability:
            every = sorted({"{}.{}".format(*each.capability) for each in self._devices})
            variables["TORCH_CUDA_ARCH_LIST"] = os.environ.get("TORCH_CUDA_ARCH_LIST") or ";".join(every)
        return self._forks.fork(factory, folder, variables, self._memory_bytes)

    def _build(self, reference: Source, candidate: Source, folder: Path, clock: Clock) -> None:
        device = self._devices[0]._replace(visible="")  # without a GPU, Triton's kernels are interpreted
        if any(word in candidate.text for word in (*_BUILT, *["triton"] * bool(device.capability))):
            with self._building, self._fork(partial(_make, "building", "Builder"), folder, device) as fork:
                clock.call(fork, "build", reference, candidate, device.capability, self.options.dtype)

    @contextlib.contextmanager
    def _device(self) -> Iterator[_Device]:
        """One that nothing else is using. On the CPU, no compiler may be running either."""
        with contextlib.ExitStack() as exits:
            exits.callback(self._idle.put, device := self._idle.get())
            for _ in range(0 if device.capability else self._builders):
                exits.enter_context(self._building)
            yield device

    def _profile(self, folder: Path, device: _Device, sources: Any, clock: Clock) -> dict[str, Any]:
        kind = "cuda" if device.capability else "cpu"
        try:
            with self._fork(partial(_make, "profiling", "Profiler"), folder, device) as fork:
                return clock.call(fork, "profile", self._ncu, self._request, kind, self.options, sources)
        except Rejected as error:
            return {"counters_absent": error.reason}


def evaluate(reference: PathLike | Source, candidate: PathLike | Source, **options: Any) -> Evaluation:
    """Judge whether a candidate is right, and how its time and energy compare with the reference's.

    Both files are run, each in a disposable process. That is no sandbox.

    Args:
        reference: A file with `Model`, `get_inputs` and `get_init_inputs`, as in KernelBench. Or its text.
        candidate: A file with `ModelNew`, or its text.
        options: Those of `EvalOptions`, such as `l2="warm"`, `dtype="float16"` or `counters=True`.

    Returns:
        The verdict. A candidate that is wrong, crashes or hangs is a result too.

    Example:
        >>> result = evaluate("19_ReLU.py", "my_relu.py")  # doctest: +SKIP
        >>> result.correct, result.verdict, result.speedup  # doctest: +SKIP
    """
    if unknown := sorted(options.keys() - EvalOptions.__dataclass_fields__.keys()):
        raise InputError(
            f"evaluate has no argument {unknown[0]}. It has: {', '.join(EvalOptions.__dataclass_fields__)}."
        )
    sources = [
        each
        if isinstance(each, Source)
        else Source(each)
        if isinstance(each, str) and "\n" in each
        else Source.read(each)
        for each in (reference, candidate)
    ]
    with Evaluator(EvalOptions(**options)) as evaluator:
        return evaluator.evaluate(sources[0], sources[1])
