"""The CUDA driver's library, called directly."""

import ctypes
import functools
from typing import Any

from kernel_tuner_ext.core import Launch

CAPTURE_RELAXED, _PTX_VERSION, _PROGRAMMATIC_STREAM_SERIALIZATION = 2, 5, 6  # from cuda.h

_FIRST_OVERLAPPING_TARGET, _FIRST_OVERLAPPING_DRIVER = 90, 12030
"""Code for an older target has no wait in it, and an older driver cannot capture such a launch in a graph."""


class _Attribute(ctypes.Structure):
    """`CUlaunchAttribute`"""

    _fields_ = (("id", ctypes.c_int), ("value", ctypes.c_uint64 * 8))


class LaunchConfig(ctypes.Structure):
    """`CUlaunchConfig`, for `cuLaunchKernelEx`."""

    _fields_ = (
        ("sizes", ctypes.c_uint * 7),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.POINTER(_Attribute)),
        ("count", ctypes.c_uint),
    )

    @classmethod
    def of(cls, function: int | None, launch: Launch, stream: int | None = None) -> "LaunchConfig":
        """A programmatic dependent launch wherever that is safe."""
        call("cuFuncGetAttribute", ctypes.byref(target := ctypes.c_int()), _PTX_VERSION, ctypes.c_void_p(function))
        can_overlap = target.value >= _FIRST_OVERLAPPING_TARGET and version() >= _FIRST_OVERLAPPING_DRIVER
        attribute = ctypes.pointer(_Attribute(_PROGRAMMATIC_STREAM_SERIALIZATION, (1,)))
        sizes = (*launch.grid, *launch.block, launch.dynamic_shared_bytes)
        return cls(sizes, stream, attribute, launch.overlaps and can_overlap)


@functools.cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def call(name: str, *arguments: Any) -> None:
    if status := getattr(library(), name)(*arguments):
        raise RuntimeError(f"{name} failed with {error_name(status)}")


def error_name(status: int) -> str:
    library().cuGetErrorName(status, ctypes.byref(name := ctypes.c_char_p()))
    return (name.value or b"").decode() or f"CUDA error {status}"


def version() -> int:
    call("cuDriverGetVersion", ctypes.byref(number := ctypes.c_int()))
    return number.value
