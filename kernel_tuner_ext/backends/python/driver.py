"""The few calls of the CUDA driver that PyTorch and CuPy do not both offer."""

from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

from kernel_tuner_ext.backends.driver import CAPTURE_RELAXED, library

_CAPTURE_ACTIVE = 1  # from cuda.h


def is_captured(stream: int) -> bool:
    """Whether the stream's work goes into a graph at present."""
    status = c_int()
    return not library().cuStreamIsCapturing(c_void_p(stream), byref(status)) and status.value == _CAPTURE_ACTIVE


def captured_nodes(stream: int) -> int:
    """How many launches and copies a capturing stream's graph has so far."""
    status, number, graph, count = c_int(), c_uint64(), c_void_p(), c_size_t()
    library().cuStreamGetCaptureInfo_v2(c_void_p(stream), byref(status), byref(number), byref(graph), None, None)
    if status.value == _CAPTURE_ACTIVE:
        library().cuGraphGetNodes(graph, None, byref(count))
    return count.value


def begin_capture(stream: int) -> None:
    library().cuStreamBeginCapture_v2(c_void_p(stream), CAPTURE_RELAXED)


def abandon_capture(stream: int) -> None:
    """End a capture, if one is under way."""
    graph = c_void_p()
    if is_captured(stream) and not library().cuStreamEndCapture(c_void_p(stream), byref(graph)):
        library().cuGraphDestroy(graph)


def synchronize_open_gpus() -> None:
    """Wait for all work that this process has queued, through any library. No GPU is opened for it."""
    try:
        cuda = library()
    except OSError:
        return
    count, device, flags, is_open, context = c_int(), c_int(), c_int(), c_int(), c_void_p()
    for ordinal in range(0 if cuda.cuDeviceGetCount(byref(count)) else count.value):
        cuda.cuDeviceGet(byref(device), ordinal)
        if not cuda.cuDevicePrimaryCtxGetState(device, byref(flags), byref(is_open)) and is_open.value:
            cuda.cuDevicePrimaryCtxRetain(byref(context), device)
            cuda.cuCtxPushCurrent_v2(context)
            cuda.cuCtxSynchronize()
            cuda.cuCtxPopCurrent_v2(byref(context))
            cuda.cuDevicePrimaryCtxRelease_v2(device)
