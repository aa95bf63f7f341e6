"""Outputs on their way from the candidate's process to the reference's.

KernelBench has outputs of 6.4 GB, which take seconds through the host. So the reference reads them where they lie on
the GPU. A file carries those that CUDA cannot share, such as the host's, a Jetson's and those of expandable segments.
"""

import contextlib
import ctypes
from collections.abc import Iterator, Sequence
from ctypes import byref, c_uint64
from pathlib import Path
from types import SimpleNamespace
from typing import BinaryIO

import numpy as np
import torch

from kernel_tuner_ext.backends import driver

Place = tuple[bytes | None, int]
"""The handle of an allocation on the GPU, or None for the file, and an offset in it."""

PART = 1 << 24
"""So many elements are copied and compared at a time."""

_LAZY_ENABLE_PEER_ACCESS = 1  # from cuda.h


class _Handle(ctypes.Structure):
    """`CUipcMemHandle`"""

    _fields_ = (("reserved", ctypes.c_ubyte * 64),)


def flat(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.resolve_conj().resolve_neg().contiguous().view(-1)


def as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    """Of a flat tensor."""
    return (tensor.clone(memory_format=torch.contiguous_format) if tensor.numel() < 2 else tensor).view(torch.uint8)


def send(tensors: Sequence[torch.Tensor], path: str) -> list[Place]:
    """The tensors are flat, and have to live until they have been received."""
    with Path(path).open("wb") as file:
        return [_shared(each) or _written(each, file) for each in tensors]


def _shared(tensor: torch.Tensor) -> Place | None:
    if not (tensor.is_cuda and torch.version.cuda and tensor.numel()):
        return None
    torch.cuda.synchronize()
    try:
        driver.call("cuMemGetAddressRange_v2", byref(base := c_uint64()), None, c_uint64(tensor.data_ptr()))
        driver.call("cuIpcGetMemHandle", byref(handle := _Handle()), base)
    except RuntimeError:
        return None
    return bytes(handle), tensor.data_ptr() - base.value


def _written(tensor: torch.Tensor, file: BinaryIO) -> Place:
    offset = file.tell()
    for part in tensor.split(PART):
        file.write(as_bytes(part).cpu().numpy().data)
    return None, offset


@contextlib.contextmanager
def received(place: Place, path: str, like: torch.Tensor) -> Iterator[Iterator[torch.Tensor]]:
    """The parts of an output that has the size and the type of `like`, on its device."""
    handle, offset = place
    with _read(path, offset, like) if handle is None else _mapped(handle, offset, like) as parts:
        yield (part.to(like.device).view(like.dtype) for part in parts)


@contextlib.contextmanager
def _read(path: str, offset: int, like: torch.Tensor) -> Iterator[Iterator[torch.Tensor]]:
    def read(size: int) -> torch.Tensor:
        file.readinto((stored := np.zeros(size, np.uint8)).data)
        return torch.from_numpy(stored)

    with Path(path).open("rb") as file:
        file.seek(offset)
        yield (read(min(PART, like.numel() - done) * like.element_size()) for done in range(0, like.numel(), PART))


@contextlib.contextmanager
def _mapped(handle: bytes, offset: int, like: torch.Tensor) -> Iterator[Iterator[torch.Tensor]]:
    torch.cuda.synchronize()  # which makes the context current
    base = c_uint64()
    driver.call("cuIpcOpenMemHandle_v2", byref(base), _Handle.from_buffer_copy(handle), _LAZY_ENABLE_PEER_ACCESS)
    try:
        array = {"shape": (like.nbytes,), "typestr": "|u1", "data": (base.value + offset, False), "version": 2}
        whole = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=array))
        yield iter(whole.split(PART * like.element_size()))
    finally:
        torch.cuda.synchronize()
        driver.call("cuIpcCloseMemHandle", base)
