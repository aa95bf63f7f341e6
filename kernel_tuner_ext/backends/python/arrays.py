"""The arrays of NumPy, PyTorch and CuPy as views of storages. No library is imported that the caller has not."""

import copy
import ctypes
import dataclasses
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernel_tuner_ext.dtypes import dtype_named, name_of
from kernel_tuner_ext.errors import InputError

Array = Any
"""An array of NumPy or CuPy, or a tensor of PyTorch."""

Bytes = Any
"""A flat array of bytes: NumPy's on the host, and PyTorch's or CuPy's on a GPU."""


class OnHost(np.ndarray):
    """The contents of a storage that stays in the host's memory, also when others go to a GPU."""


def library_of(value: Any) -> str | None:
    """The module whose plain array this is. Other kinds, such as sparse tensors, are passed on as they are."""
    kind, torch, cupy = type(value), sys.modules.get("torch"), sys.modules.get("cupy")
    if kind is np.ndarray:
        return "numpy" if value.size and value.flags.writeable and not value.dtype.hasobject else None
    if torch and kind in (torch.Tensor, torch.nn.Parameter):
        is_plain = value.layout is torch.strided and not (value.is_quantized or value.is_nested)
        return "torch" if is_plain and value.device.type in ("cpu", "cuda") else None
    return "cupy" if cupy and kind is cupy.ndarray else None


def numpy_dtype(dtype: Any) -> np.dtype:
    """NumPy's type for one of PyTorch's. Where there is none, integers with the same bits."""
    return dtype_named(name_of(dtype), f"u{dtype.itemsize}")


def is_floating(dtype: np.dtype) -> bool:
    return dtype.kind in "fc" or "float" in dtype.name


@dataclass(frozen=True)
class View:
    """Where an array lies in its storage.

    Attributes:
        storage: The storage's position among those of its call.
        library: "numpy", "torch" or "cupy".
        tensor: For PyTorch: its own name of the type, whether it requires a gradient, and whether it is a `Parameter`.
    """

    storage: int
    library: str
    dtype: np.dtype
    shape: tuple[int, ...]
    stride_bytes: tuple[int, ...]
    offset_bytes: int
    tensor: tuple[str, bool, bool] | None = None

    def on_host(self, contents: np.ndarray) -> np.ndarray:
        """As a NumPy array in the storage's contents."""
        offset = self.offset_bytes if all(self.shape) else 0
        return np.ndarray(self.shape, self.dtype, contents.view(np.uint8), offset, self.stride_bytes)

    def within(self, buffers: Sequence[Bytes]) -> Array:
        """As an array of its own library, in its storage's buffer."""
        buffer = buffers[self.storage]
        if self.library == "numpy":
            return self.on_host(buffer)
        if self.tensor is None:
            import cupy

            return cupy.ndarray(
                self.shape, self.dtype, cupy.from_dlpack(buffer).data + self.offset_bytes, self.stride_bytes
            )
        import torch

        (name, requires_grad, is_parameter), size = self.tensor, self.dtype.itemsize
        whole = torch.from_numpy(buffer) if isinstance(buffer, np.ndarray) else buffer
        tensor = torch.empty(0, dtype=getattr(torch, name), device=whole.device)
        strides = [stride // size for stride in self.stride_bytes]
        tensor.set_(whole.untyped_storage(), self.offset_bytes // size, self.shape, strides)
        return torch.nn.Parameter(tensor, requires_grad) if is_parameter else tensor.requires_grad_(requires_grad)


@dataclass
class Storage:
    """The memory behind some arrays.

    Attributes:
        buffer: That very memory.
        dtype: That of its arrays, or bytes if they differ.
        gpu: The number of its GPU, or None on the host.
        owner: An array that keeps the memory alive.
    """

    buffer: Bytes
    dtype: np.dtype
    gpu: int | None
    owner: Array

    def contents(self) -> np.ndarray:
        """A flat copy on the host."""
        return self.marked(host_copy(self.buffer).view(self.dtype))

    @property
    def has_moved(self) -> bool:
        """Whether its tensor has been resized since, so that `buffer` may no longer be touched."""
        return library_of(self.owner) == "torch" and self.owner.untyped_storage().nbytes() != len(self.buffer)

    def marked(self, contents: np.ndarray) -> np.ndarray:
        return contents.view(OnHost) if self.gpu is None else contents


def host_copy(buffer: Bytes) -> np.ndarray:
    if isinstance(buffer, np.ndarray):
        return buffer.copy()
    return buffer.get() if library_of(buffer) == "cupy" else buffer.cpu().numpy()


class Storages(list[Storage]):
    """Those of the arrays that `view_of` has been given, in that order."""

    def __init__(self) -> None:
        self._positions: dict[tuple[int | None, int, int], int] = {}
        self.libraries: set[str] = set()
        self.gpu_libraries: set[str] = set()

    def view_of(self, array: Array) -> View:
        library = library_of(array)
        assert library is not None
        buffer, address, gpu, offset = {"numpy": _of_numpy, "torch": _of_torch, "cupy": _of_cupy}[library](array)
        if library == "torch":
            dtype, strides = numpy_dtype(array.dtype), tuple(step * array.element_size() for step in array.stride())
            is_parameter = type(array) is sys.modules["torch"].nn.Parameter
            tensor = name_of(array.dtype), array.requires_grad, is_parameter
        else:
            dtype, strides, tensor = array.dtype, array.strides, None
        position = self._positions.setdefault((gpu, address, len(buffer)), len(self))
        if position == len(self):
            self.append(Storage(buffer, dtype, gpu, array))
        if dtype != self[position].dtype or len(buffer) % dtype.itemsize or dtype.kind in "SUMm" or dtype.names:
            self[position].dtype = np.dtype(np.uint8)
        self.libraries.add(library)
        self.gpu_libraries.update(() if gpu is None else [library])
        return View(position, library, dtype, tuple(array.shape), strides, offset, tensor)

    def views_in(self, value: Any) -> Any:
        """A nest of arguments, with a `View` in place of each array."""
        return mapped(value, lambda each: self.view_of(each) if library_of(each) else each)

    @property
    def gpu(self) -> int | None:
        gpus = sorted({each.gpu for each in self if each.gpu is not None})
        if len(gpus) > 1:
            raise InputError(
                f"The arrays are on GPUs {gpus}, and a call is measured on one. Use monitor() for several."
            )
        return gpus[0] if gpus else None


def _of_numpy(array: np.ndarray) -> tuple[Bytes, int, None, int]:
    root = array
    while isinstance(root.base, np.ndarray):
        root = root.base
    reaches = [(extent - 1) * stride for extent, stride in zip(root.shape, root.strides, strict=True)]
    start = root.ctypes.data + sum(reach for reach in reaches if reach < 0)
    return _at(start, sum(map(abs, reaches)) + root.itemsize), start, None, array.ctypes.data - start


def _at(address: int, size: int) -> np.ndarray:
    return np.asarray((ctypes.c_uint8 * size).from_address(address)) if size else np.empty(0, np.uint8)


def _of_torch(tensor: Array) -> tuple[Bytes, int, int | None, int]:
    if tensor.is_conj() or tensor.is_neg():
        raise InputError("A tensor is a conjugated or negated view. Give it as resolve_conj().resolve_neg().")
    torch, storage = sys.modules["torch"], tensor.untyped_storage()
    offset = tensor.storage_offset() * tensor.element_size()
    if not tensor.is_cuda:  # not through `numpy()`, after which PyTorch refuses to resize the caller's tensor
        return _at(storage.data_ptr(), storage.nbytes()), storage.data_ptr(), None, offset
    whole = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
    return whole, storage.data_ptr(), tensor.device.index, offset


def _of_cupy(array: Array) -> tuple[Bytes, int, int, int]:
    cupy, memory = sys.modules["cupy"], array.data.mem
    reach = sum(max(0, (extent - 1) * stride) for extent, stride in zip(array.shape, array.strides, strict=True))
    offset = array.data.ptr - memory.ptr
    size = max(memory.size, offset + reach + array.itemsize) if array.size else 0  # foreign memory may state no size
    return cupy.ndarray((size,), np.uint8, cupy.cuda.MemoryPointer(memory, 0)), memory.ptr, array.device.id, offset


def bound(template: Any, buffers: Sequence[Bytes]) -> Any:
    """The inverse of `Storages.views_in`, in these buffers."""
    return mapped(template, lambda each: each.within(buffers) if isinstance(each, View) else each)


def mapped(value: Any, convert: Callable[[Any], Any]) -> Any:
    """Convert each leaf of a nest of tuples, lists, dictionaries and dataclasses, such as Triton's descriptors."""
    if type(value) is dict:
        return {key: mapped(item, convert) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(mapped(item, convert) for item in value)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(mapped(item, convert) for item in value)
    if not dataclasses.is_dataclass(value) or isinstance(value, type | View | dict):
        return convert(value)
    result = copy.copy(value)
    for field in dataclasses.fields(value):
        object.__setattr__(result, field.name, mapped(getattr(value, field.name), convert))
    return result
