"""Choosing a device, and opening the backend for it."""

import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kernel_tuner_ext import compat
from kernel_tuner_ext.backends.base import Backend
from kernel_tuner_ext.backends.c_compiler import GENERATED_OPTIONS
from kernel_tuner_ext.errors import DeviceUnavailable, InputError, MissingExtra

_BACKENDS = {
    "cupy": "cuda.CupyBackend",
    "nvcuda": "nvcuda.NvcudaBackend",
    "opencl": "opencl.OpenCLBackend",
    "compiler": "host.HostBackend",
}
"""Ours for each of Kernel Tuner's, by name, since each imports its own binding."""

PYTHON, PYTORCH, CUPY_FUNCTION = "PYTHON", "PYTORCH", "CUPY FUNCTION"
"""The languages of Python functions: on the host, and on a GPU with PyTorch or with CuPy alone."""

TRITON = "triton"
"""The `compiler` of a function that launches Triton kernels."""

_FUNCTION_BACKENDS = {PYTORCH: "with_torch.TorchBackend", CUPY_FUNCTION: "with_cupy.CupyFunctionBackend"}

HOST_LANGUAGES = ("C", "FORTRAN")
CUDA_LANGUAGES = ("CUDA", "CUPY", "NVCUDA", "PYCUDA", *_FUNCTION_BACKENDS)

_BINDINGS = {"CUPY": ("cuda13", "cupy"), "CUDA": ("cuda13", "cupy", "cuda", "pycuda"), "OPENCL": ("opencl", "pyopencl")}
"""For a language, the extra that brings a binding, and the modules of which it needs one."""


@dataclass(frozen=True)
class DeviceSpec:
    """Which device to open and how to compile for it. The fields are Kernel Tuner's arguments of the same names."""

    lang: str
    device: int = 0
    platform: int = 0
    compiler: str | None = None
    compiler_options: tuple[str, ...] = ()
    source_suffix: str | None = None

    @property
    def is_cupy(self) -> bool:
        return self.lang.upper() == "CUPY"

    @property
    def is_host_code(self) -> bool:
        """Whether the kernels are compiled functions that run on the CPU, in the worker's own process."""
        return self.lang.upper() in HOST_LANGUAGES

    @classmethod
    def for_generated(cls, backend: str, device: int = 0, platform: int = 0) -> "DeviceSpec":
        """For "cupy", "opencl" or "c"."""
        return cls(backend.upper(), device, platform, compiler_options=GENERATED_OPTIONS if backend == "c" else ())

    @property
    def generated_language(self) -> str:
        return "cuda" if self.is_cupy else self.lang.lower()

    def missing_binding(self) -> MissingExtra | None:
        """The error to raise if this process has no package for the language."""
        extra, *modules = _BINDINGS.get(self.lang.upper(), ("",))
        is_missing = modules and not any(map(importlib.util.find_spec, modules))
        return MissingExtra.needed(modules[0], extra) if is_missing else None

    def open(self, stock_observers: Sequence[compat.Observer] = (), iterations: int = 7) -> Backend:
        """Open the device in this process. Kernel Tuner registers its own kind of observers with it."""
        if self.lang in (PYTHON, *_FUNCTION_BACKENDS):
            if stock_observers:
                raise InputError("Kernel Tuner's own observers cannot watch a Python function. Use this package's.")
            backend = open_for_functions(self)
            backend.settle()
            return backend
        place = {"device": self.device, "platform": self.platform, "compiler": self.compiler}
        try:
            interface = compat.open_device(
                self.lang, stock_observers, compiler_options=list(self.compiler_options), iterations=iterations, **place
            )
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise DeviceUnavailable(f"The {self.lang} device {self.device} cannot be opened: {cause}") from None
        backend = wrap(interface.dev)
        backend.interface, backend.language, backend.source_suffix = interface, self.lang, self.source_suffix
        backend.output_observers = interface.output_observers
        return backend


def open_for_functions(spec: DeviceSpec) -> Any:
    """The `PythonBackend` for one of those languages, without changing anything for this process."""
    module, _, name = _FUNCTION_BACKENDS.get(spec.lang, "host.PythonBackend").partition(".")
    try:
        kind = getattr(importlib.import_module(f"{__package__}.python.{module}"), name)
        return kind() if spec.lang == PYTHON else kind(spec.device)
    except Exception as error:
        raise DeviceUnavailable(f"GPU {spec.device} cannot be opened: {type(error).__name__}: {error}") from None


def wrap(dev: compat.StockBackend) -> Backend:
    """Our backend around one of Kernel Tuner's, which is what an observer gets as `self.dev`."""
    module, _, name = _BACKENDS.get(compat.backend_kind(dev), "base.Backend").partition(".")
    return getattr(importlib.import_module(f"{__package__}.{module}"), name)(dev)
