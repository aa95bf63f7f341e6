"""Compiling a call's Triton kernels in the pool, without a GPU.

The function is called on tensors that have no memory, and each launch only compiles. That leaves the binaries in
Triton's own cache on the disk, where the worker and the user's process find them.
"""

import contextlib
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from kernel_tuner_ext.backends.python import pickling
from kernel_tuner_ext.backends.python.arrays import bound
from kernel_tuner_ext.backends.python.runnable import Parts, SentCall, as_compile_error
from kernel_tuner_ext.core import Binary, Candidate, DeviceInfo


class _Driver:
    """All that Triton asks of its driver before it loads a kernel."""

    def __init__(self, target: Any) -> None:
        self.get_current_target = lambda: target

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return 0


class TritonPrecompiler:
    """The object in each process of the compile pool. It changes Triton for that whole process."""

    def __init__(self) -> None:
        import triton

        launch = triton.JITFunction.run
        triton.JITFunction.run = lambda kernel, *args, **named: launch(kernel, *args, **named | {"warmup": True})
        triton.runtime.cache.triton_key()  # half a second, once for all copies of this process
        self._mode = _pretending_cuda()
        self._loaded: dict[str, tuple[Parts, list[Any]]] = {}

    def version(self) -> str:
        import triton

        return triton.__version__

    def precompile(self, candidate: Candidate, device: DeviceInfo) -> Binary:
        return candidate.precompile(self, device)  # type: ignore[arg-type]

    def pretending(self, capability: int, warp_size: int = 32) -> Any:
        """A block in which tensors without memory pass for those of a GPU such as 90."""
        import triton
        from triton.backends.compiler import GPUTarget

        triton.runtime.driver.set_active(_Driver(GPUTarget("cuda", capability, warp_size)))
        return self._mode()

    def rehearse(self, call: SentCall, keywords: Mapping[str, Any], device: DeviceInfo) -> Binary:
        """A binary without code. A function that needs its tensors' values is left for the worker to compile."""
        start, error = time.perf_counter(), None
        pretending = self.pretending(round(10 * (device.compute_capability or 0)), device.warp_size)
        try:
            (function, *templates), buffers = self._load(call)
            args, kwargs = bound(templates, buffers)
            with call.modes.in_thread() if call.modes else contextlib.nullcontext(), pretending:
                function(*args, **kwargs, **keywords)
        except Exception as raised:
            error = as_compile_error(raised)
        return Binary(error=str(error) if error else None, compile_ms=1000 * (time.perf_counter() - start))

    def _load(self, call: SentCall) -> tuple[Parts, list[Any]]:
        import torch

        if call.digest not in self._loaded:
            buffers = [
                torch.empty(size, dtype=torch.uint8, device="meta") if is_on_gpu else np.zeros(size, np.uint8)
                for size, is_on_gpu in call.sizes
            ]
            self._loaded = {call.digest: (pickling.loads(call.payload, buffers), buffers)}
        return self._loaded[call.digest]


def _pretending_cuda() -> Callable[[], Any]:
    """A mode in which tensors without memory say that they are on a GPU, and those asked for on a GPU get none."""
    import torch

    class Mode(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if function == torch.Tensor.is_cuda.__get__:
                return args[0].is_meta
            is_for_gpu = str((kwargs or {}).get("device")).startswith("cuda")
            return function(*args, **(kwargs or {}) | ({"device": "meta"} if is_for_gpu else {}))

    return Mode
