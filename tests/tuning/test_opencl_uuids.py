"""How NVML finds the GPU behind an OpenCL device."""

import ctypes
from types import SimpleNamespace
from uuid import UUID

import pytest

cl = pytest.importorskip("pyopencl")

from kernel_tuner_ext.backends.opencl import OpenCLBackend, device_uuid  # noqa: E402

WITH_A_ZERO = "361e53ac-0034-bd2b-f46e-b7f0b3195db2"


def test_a_real_device_has_a_uuid_only_with_the_extension():
    device = cl.get_platforms()[0].get_devices()[0]
    assert (device_uuid(device) is not None) == ("cl_khr_device_uuid" in device.extensions)


@pytest.mark.parametrize(
    ("extensions", "expected"),
    [("cl_nv_device_attribute_query cl_khr_device_uuid", WITH_A_ZERO), ("cl_khr_device_uuid", None)],
)
def test_only_an_nvidia_gpu_is_named_to_nvml(extensions, expected, monkeypatch):
    def get_info(handle, query, size, buffer, _):
        assert (handle.value, query, size.value) == (7, 0x106A, 16)
        buffer.raw = UUID(WITH_A_ZERO).bytes
        return 0

    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(clGetDeviceInfo=get_info))
    monkeypatch.setattr("kernel_tuner_ext.backends.opencl.require_compiler", lambda _: None)
    device = SimpleNamespace(extensions=extensions, int_ptr=7, type=cl.device_type.GPU)
    assert OpenCLBackend(SimpleNamespace(ctx=SimpleNamespace(devices=[device]))).uuid == expected
