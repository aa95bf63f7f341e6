"""A call of a Python function that can go to another process, and the candidates that it gives."""

import hashlib
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kernel_tuner_ext.backends.python import pickling
from kernel_tuner_ext.backends.python.arrays import Storages
from kernel_tuner_ext.backends.python.host import PythonBackend
from kernel_tuner_ext.backends.python.modes import TorchModes
from kernel_tuner_ext.backends.python.reach import is_jitted, reachable
from kernel_tuner_ext.backends.python.runnable import SentCall
from kernel_tuner_ext.backends.python.triton_pool import TritonPrecompiler
from kernel_tuner_ext.backends.spec import CUPY_FUNCTION, PYTHON, PYTORCH, TRITON, DeviceSpec
from kernel_tuner_ext.core import Binary, Candidate, Data, DeviceInfo, Runnable
from kernel_tuner_ext.core.candidate import Compiler, KernelLoader, digest_of


def device_for(storages: Storages, modules: Sequence[str] | None = None) -> DeviceSpec:
    """The GPU that has the arrays, or else the current one of a library that the call may use. Otherwise the host.

    `modules` are all that the call can use, where that is known.
    """
    usable = {name.partition(".")[0] for name in (sys.modules if modules is None else modules)} | storages.libraries
    torch, cupy = (sys.modules.get(name) if name in usable else None for name in ("torch", "cupy"))
    if storages.gpu is not None:
        has_torch = "torch" in storages.gpu_libraries or (torch and torch.cuda.is_initialized())
        return DeviceSpec(PYTORCH if has_torch else CUPY_FUNCTION, storages.gpu)
    if torch and torch.cuda.is_available() and (torch.cuda.is_initialized() or not storages):
        return DeviceSpec(PYTORCH, torch.cuda.current_device())
    return (
        DeviceSpec(CUPY_FUNCTION, cupy.cuda.Device().id)
        if cupy and not storages and _has_gpu(cupy)
        else DeviceSpec(PYTHON)
    )


def _has_gpu(cupy: Any) -> bool:
    try:
        return cupy.cuda.runtime.getDeviceCount() > 0
    except RuntimeError:
        return False


class Call:
    """`function(*args, **kwargs)`, ready to be sent.

    Attributes:
        storages: Those of the arguments, then those that only the function or other objects hold.
        args: The arguments, with a `View` for each array.
        kwargs: Likewise.
        device: Where it runs.
        sent: What the measuring process gets.
    """

    def __init__(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.storages = storages = Storages()
        self.args, self.kwargs = storages.views_in((tuple(args), dict(kwargs)))
        count, whole = len(storages), (function, self.args, self.kwargs)
        payload, modules = pickling.dumps(whole, storages)
        modules = (*modules, *sorted(storages.libraries))
        self.device = device_for(storages, modules)
        if self.device.lang == PYTORCH and any(is_jitted(each) for each, _ in reachable(whole)):
            self.device = replace(self.device, compiler=TRITON)
        modes = TorchModes.current() if any(name.partition(".")[0] == "torch" for name in modules) else None
        sizes = tuple((len(each.buffer), each.gpu is not None) for each in storages)
        digest = hashlib.blake2b(payload, digest_size=8).hexdigest()
        self.sent = SentCall(payload, digest, modules, modes, sizes, rotates=count == len(storages))

    def data(self, data: Data) -> Callable[[], Data]:
        """A problem's `data`. Its libraries are imported with it, which no configuration's timeout has to cover."""
        return _Preparation(self.sent.modules, data)


@dataclass(frozen=True)
class TunedLaunch:
    """Launches a Triton kernel as its tuner would have. `hooks` are the configurations' own."""

    kernel: Any
    hooks: Sequence[Any]

    def __call__(self, *args: Any, kte_hook: int, **kwargs: Any) -> None:
        if hook := self.hooks[kte_hook]:
            hook(dict(zip(self.kernel.arg_names, args, strict=False)) | kwargs)
        self.kernel.run(*args, **kwargs)


@dataclass(frozen=True)
class _Preparation:
    modules: Sequence[str]
    data: Data

    def __call__(self) -> Data:
        pickling.import_libraries(self.modules)
        return self.data


@dataclass(frozen=True)
class FunctionCandidate(Candidate):
    """A call with one configuration.

    Attributes:
        identity: Text that is equal for the same code and configuration, in every process.
        keywords: What the configuration adds to the call's arguments.
        results: How many results the function returns into the problem's last arguments. With 0, they are ignored.
    """

    call: SentCall
    identity: str
    keywords: Mapping[str, Any] = field(default_factory=dict)
    results: int = 0

    launches = ()

    @property
    def digest(self) -> str:
        return digest_of(self.identity)

    @property
    def build_digest(self) -> str:
        return digest_of(self.identity, self.call.digest)

    @property
    def compile_effort(self) -> int:
        return 1

    def precompile(self, compiler: Compiler, device: DeviceInfo) -> Binary:
        assert isinstance(compiler, TritonPrecompiler)
        return compiler.rehearse(self.call, self.keywords, device)

    def load(self, backend: KernelLoader, binary: Binary | None = None) -> Runnable:
        assert isinstance(backend, PythonBackend)
        return backend.load_call(self.call, self.keywords, self.results)
