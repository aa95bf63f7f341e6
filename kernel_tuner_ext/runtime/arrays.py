"""PyTorch's, CuPy's and NumPy's arrays behind one small interface. No library is imported until it is used."""

import functools
import sys
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from kernel_tuner_ext.dtypes import dtype_named, name_of
from kernel_tuner_ext.errors import InputError

HOST = -1
"""The device of an array in the host's memory. A GPU's is its number."""

ALIGNMENT_BYTES = 32
"""What a kernel may count on: 16 bytes for vectors and TMA, and 32 for `wmma`. On the host it is half of that."""


class Library(ABC):
    """`kind` is the class of its arrays. `repeats_calls` says that `RepeatedCall` takes them."""

    kind: type
    repeats_calls = False

    def dtype(self, name: str) -> Any:
        return dtype_named(name)

    @abstractmethod
    def device(self, array: Any) -> int: ...

    @abstractmethod
    def address(self, array: Any) -> int: ...

    def is_dense(self, array: Any, order: str) -> bool:
        return array.flags.c_contiguous if order == "C" else array.flags.f_contiguous

    def copy(self, array: Any) -> Any:
        """A new array in C order."""
        return array.copy(order="C")

    @abstractmethod
    def allocate(self, like: Any, shape: tuple[int, ...], dtype: Any, fill: str | None = None) -> Any:
        """A new array in C order, on the device of `like`."""

    def before_writing(self, array: Any) -> bool:
        """Whether the array may be written."""
        return True

    def stream(self, device: int) -> int:
        """The handle of the caller's current stream."""
        return 0


class _NumPy(Library):
    kind = np.ndarray

    def device(self, array: Any) -> int:
        return HOST

    def address(self, array: Any) -> int:
        if isinstance(array, np.ma.MaskedArray):
            raise InputError("A kernel knows nothing of an array's mask. Give array.filled().")
        return array.ctypes.data

    def allocate(self, like: Any, shape: tuple[int, ...], dtype: Any, fill: str | None = None) -> Any:
        return np.empty(shape, dtype) if fill is None else np.full(shape, float(fill), dtype)

    def before_writing(self, array: Any) -> bool:
        return array.flags.writeable


class _CuPy(Library):
    def __init__(self) -> None:
        self._cupy = sys.modules["cupy"]
        self.kind = self._cupy.ndarray

    def device(self, array: Any) -> int:
        return array.data.device_id

    def address(self, array: Any) -> int:
        return array.data.ptr

    def copy(self, array: Any) -> Any:
        with array.device:
            return super().copy(array)

    def allocate(self, like: Any, shape: tuple[int, ...], dtype: Any, fill: str | None = None) -> Any:
        with like.device:
            return self._cupy.empty(shape, dtype) if fill is None else self._cupy.full(shape, float(fill), dtype)

    def stream(self, device: int) -> int:
        return self._cupy.cuda.get_current_stream(device).ptr


class _PyTorch(Library):
    repeats_calls = True

    def __init__(self) -> None:
        self._torch = sys.modules["torch"]
        self.kind = self._torch.Tensor

    def dtype(self, name: str) -> Any:
        return getattr(self._torch, name, None)

    def device(self, array: Any) -> int:
        if not (array.is_cuda or array.is_cpu):
            raise InputError(f"A tensor is on the device {array.device}, where no kernel runs.")
        return array.get_device()

    def address(self, array: Any) -> int:
        if array.requires_grad and self._torch.is_grad_enabled():
            raise InputError("A tensor requires a gradient, and a kernel gives none. Call it under torch.no_grad().")
        return array.data_ptr()

    def is_dense(self, array: Any, order: str) -> bool:
        """A view may also stand for the negative or the conjugate of what its memory holds."""
        in_order = array if order == "C" else array.permute(*reversed(range(array.ndim)))
        return in_order.is_contiguous() and not (array.is_neg() or array.is_conj())

    def copy(self, array: Any) -> Any:
        return array.clone(memory_format=self._torch.contiguous_format)

    def allocate(self, like: Any, shape: tuple[int, ...], dtype: Any, fill: str | None = None) -> Any:
        return like.new_empty(shape, dtype=dtype) if fill is None else like.new_full(shape, float(fill), dtype=dtype)

    def before_writing(self, array: Any) -> bool:
        if not array.is_inference():
            self._torch.autograd.graph.increment_version(array)
        return True

    def stream(self, device: int) -> int:
        return 0 if device == HOST else self._torch._C._cuda_getCurrentRawStream(device)


_LIBRARIES: dict[str, type[Library]] = {"numpy.ndarray": _NumPy, "cupy.ndarray": _CuPy, "torch.Tensor": _PyTorch}


@functools.cache
def library_of(kind: Any) -> Library | None:
    """The library whose arrays are of this class, if there is one."""
    names = (f"{each.__module__}.{each.__name__}" for each in kind.__mro__)
    return next((_LIBRARIES[name]() for name in names if name in _LIBRARIES), None)


def describe(value: Any) -> str:
    """An argument as a message shows it."""
    if library_of(value.__class__) is None:
        return type(value).__name__
    return f"{name_of(value.dtype)}{list(value.shape)}"
