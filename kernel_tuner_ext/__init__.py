"""Find the GPU kernel configurations that are fastest and use least energy, with Kernel Tuner."""

import importlib
from typing import Any

__version__ = "0.2.0"

_HOMES = {
    "apply": "apply",
    "autotune": "python.autotune.decorator",
    "backend": "torch_compile.backend",
    "breakdown": "python.breakdown",
    "evaluate": "evaluation.evaluator",
    "load": "load",
    "measure": "python.measure",
    "monitor": "python.monitor",
    "tune_function": "python.tune_function",
    "tune_kernel": "tune_kernel",
}
"""Each is imported on first use, so that commands which do not need it start quickly."""

_STOCK = {
    "create_device_targets": "integration",
    "run_kernel": "interface",
    "store_results": "integration",
    "tune_cache": "interface",
    "tune_kernel_T1": "interface",
}
_STOCK_MODULES = ("accuracy", "file_utils", "integration", "util")
"""These and the names above are Kernel Tuner's own, for `import kernel_tuner_ext as kernel_tuner`."""

__all__ = ["__version__", *_HOMES, *_STOCK]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.workflows.{_HOMES[name]}"), name)
    if name in _STOCK or name in _STOCK_MODULES:
        compat = importlib.import_module(f"{__name__}.compat")
        compat.patch_backends()
        return getattr(compat.stock(_STOCK[name]), name) if name in _STOCK else compat.stock(name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
