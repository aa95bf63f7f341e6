"""A stand-in for the CUDA driver. Its functions have C's signatures, so a wrong call does not get through."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p

CONTEXT, MODULE = 0x7F00_0000_1000, 0x7F00_0000_2000
INTS, POINTERS = POINTER(c_int), POINTER(c_void_p)


class StandInDriver:
    """`launches` has each one's function, sizes, stream and parameters, of which `count` says how many to read."""

    def __init__(self, count, capability=90, shared_limit=227 << 10):
        self.launches, self.stack, self.functions, self.limits, self.copies, self.maps = [], [], [], {}, [], {}
        self.images, self.overlapped = [], []

        def put(pointer, value):
            pointer[0] = value

        def get_function(out, module, name):
            assert module == MODULE
            self.functions.append(name.decode())
            out[0] = MODULE + len(self.functions)

        def launch(config, function, parameters, extra):
            sizes, stream = (c_uint * 7).from_address(config), c_void_p.from_address(config + 32).value
            attribute = (c_int * 3).from_address(c_void_p.from_address(config + 40).value)
            self.overlapped.append(c_uint.from_address(config + 48).value == 1 and attribute[::2] == [6, 1])
            if self.stack[-1:] != [CONTEXT] or extra or sizes[6] > self.limits.get(function, 48 << 10):
                return 1
            name = self.functions[function - MODULE - 1]
            values = [c_uint64.from_address(parameters[n]).value for n in range(count(name))]
            self.launches.append((name, tuple(sizes), stream or 0, values))
            return 0

        def set_limit(function, attribute, size):
            self.limits[function] = size
            return int(attribute != 8 or size > shared_limit)

        def encode(out, kind, rank, address):
            out[0] = address

        def load(out, image):
            self.images.append(ctypes.string_at(image, 4))
            out[0] = MODULE
            return int(self.stack[-1:] != [CONTEXT])

        attributes = {75: capability // 10, 76: capability % 10}
        for name, (types, body) in {
            "cuInit": ([c_uint], lambda flags: None),
            "cuDeviceGet": ([INTS, c_int], put),
            "cuDeviceGetName": ([c_void_p, c_int, c_int], lambda out, *_: ctypes.memmove(out, b"H100\0", 5) and 0),
            "cuDeviceGetAttribute": ([INTS, c_int, c_int], lambda out, key, device: put(out, attributes[key])),
            "cuDriverGetVersion": ([INTS], lambda out: put(out, 13020)),
            "cuDevicePrimaryCtxRetain": ([POINTERS, c_int], lambda out, device: put(out, CONTEXT)),
            "cuCtxPushCurrent_v2": ([c_void_p], self.stack.append),
            "cuCtxPopCurrent_v2": ([POINTERS], lambda out: put(out, self.stack.pop())),
            "cuCtxGetCurrent": ([POINTERS], lambda out: put(out, self.stack[-1] if self.stack else None)),
            "cuThreadExchangeStreamCaptureMode": ([INTS], lambda mode: None),
            "cuModuleLoadData": ([POINTERS, c_void_p], load),
            "cuModuleGetFunction": ([POINTERS, c_void_p, c_char_p], get_function),
            "cuModuleGetGlobal_v2": ([POINTERS, c_void_p, c_void_p, c_char_p], lambda out, *_: put(out, 1 << 40)),
            "cuMemcpyHtoD_v2": (
                [c_uint64, c_void_p, c_size_t],
                lambda to, source, size: self.copies.append((to, ctypes.string_at(source, size))),
            ),
            "cuStreamSynchronize": ([c_void_p], lambda stream: None),
            "cuFuncSetAttribute": ([c_void_p, c_int, c_int], set_limit),
            "cuFuncGetAttribute": ([INTS, c_int, c_void_p], lambda out, key, _: put(out, {5: capability}[key])),
            "cuLaunchKernelEx": ([c_void_p, c_void_p, POINTERS, c_void_p], launch),
            "cuTensorMapEncodeTiled": ([POINTERS, c_int, c_uint, c_void_p], encode),
            "cuGetErrorName": ([c_int, POINTER(c_char_p)], lambda status, out: put(out, b"CUDA_ERROR_INVALID_VALUE")),
        }.items():
            function = CFUNCTYPE(c_int, *types)(lambda *given, body=body: body(*given) or 0)
            setattr(self, f"_{name}", function)
            untyped = ctypes.cast(function, CFUNCTYPE(c_int))  # as a library's functions are
            untyped.argtypes = None
            setattr(self, name, untyped)
