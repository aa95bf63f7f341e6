"""What a loaded CUDA kernel asks of the driver. NVRTC is real, and host arrays pass for a GPU's."""

import numpy as np
import pytest
from runtime_driver import CONTEXT, StandInDriver

from kernel_tuner_ext.backends import driver, nvrtc
from kernel_tuner_ext.core import DeviceInfo, Kernel, Launch
from kernel_tuner_ext.core.interface import Argument, Interface
from kernel_tuner_ext.errors import CompileError, DeviceError, InputError
from kernel_tuner_ext.runtime import arrays
from kernel_tuner_ext.runtime.kernel import LoadedKernel
from kernel_tuner_ext.runtime.target import Recipe
from kernel_tuner_ext.sketches import Sketch

pytest.importorskip("cuda.pathfinder")
STREAM = 0x7F00_0000_3000


class OnGpu(np.ndarray):
    gpu = 0


def on_gpu(shape, dtype, offset=0):
    room = np.zeros(np.prod(shape) * np.dtype(dtype).itemsize + 512, np.uint8)
    return room[-room.ctypes.data % 256 + offset :][: len(room) - 512].view(dtype).reshape(shape).view(OnGpu)


class Library(arrays.Library):
    kind = OnGpu

    def device(self, array):
        return array.gpu

    def address(self, array):
        return array.ctypes.data

    def allocate(self, like, shape, dtype, fill=None):
        return on_gpu(shape, dtype)

    def copy(self, array):
        return on_gpu(array.shape, array.dtype)

    def stream(self, device):
        return STREAM


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setitem(arrays._LIBRARIES, f"{__name__}.OnGpu", Library)

    def start(kernel, count, **device):
        sizes = {x.name: len(x.arguments or range(count)) + len(x.tensor_maps) for x in kernel.launches}
        found = StandInDriver(lambda symbol: next(n for name, n in sizes.items() if name in symbol), **device)
        monkeypatch.setattr(driver, "library", lambda: found)
        return found

    return start


def generated(workload, template, is_wanted=lambda kernel: True):
    sketch = Sketch.from_workload(workload)
    space = sketch.space(DeviceInfo.of_architecture(9.0, multiprocessors=132))
    rows = (row for row in map(space.params, space.initial_configs) if row["structure"] == template)
    kernel = next(filter(is_wanted, map(sketch.kernel, rows)))
    return LoadedKernel("matmul", kernel, Recipe(sketch.interface, "CUPY"), {"time": 1.0})


def test_launches_get_their_arguments_workspaces_and_the_callers_stream(stand_in):
    loaded = generated("matmul:16,8192,64,float16", "mma", lambda kernel: kernel.workspace_bytes)
    cuda, a, b = stand_in(loaded.kernel, 4), on_gpu((16, 8192), "e"), on_gpu((8192, 64), "e")
    c = loaded(a, b)
    assert (c.shape, c.dtype, cuda.images, cuda.stack) == ((16, 64), np.float16, [b"\x7fELF"], [])
    workspaces = set()
    for launch, (_, sizes, stream, values) in zip(loaded.kernel.launches, cuda.launches, strict=True):
        assert (sizes, stream) == ((*launch.grid, *launch.block, launch.dynamic_shared_bytes), STREAM)
        given = dict(zip(launch.arguments or range(4), values, strict=True))
        assert all(given[n] == x.ctypes.data for n, x in enumerate((a, b, c)) if n in given)
        workspaces.add(given[3])
    assert len(workspaces - {0}) == 1 and len(cuda.launches) == 2


@pytest.mark.parametrize(("capability", "overlaps"), [(90, True), (80, False)])
def test_a_launch_overlaps_only_where_the_kernel_waits(stand_in, capability, overlaps):
    loaded = generated("matmul:64,64,64,float16", "mma", lambda kernel: "__cluster_dims__" not in kernel.source)
    cuda = stand_in(loaded.kernel, 3 + len(loaded.kernel.workspace_bytes), capability=capability)
    loaded(on_gpu((64, 64), "e"), on_gpu((64, 64), "e"))
    assert set(cuda.overlapped) == {overlaps}


def test_tensor_maps_follow_each_calls_addresses(stand_in):
    loaded = generated("matmul:256,256,256,float16", "wgmma", lambda kernel: not kernel.workspace_bytes)
    cuda, (launch,) = stand_in(loaded.kernel, 3), loaded.kernel.launches
    cuda.stack.append(CONTEXT)
    first, second = ([on_gpu((256, 256), "e") for _ in range(3)] for _ in range(2))
    for given in (first, second, first):
        loaded(*given)
        own = [given[n].ctypes.data for n in launch.arguments or range(3)]
        assert cuda.launches[-1][3] == [*own, *(own[each.argument] for each in launch.tensor_maps)]
    assert launch.tensor_maps and cuda.stack == [CONTEXT] and len(cuda.images) == 1

    loaded(shifted := on_gpu((256, 256), "e", offset=2), *first[1:])
    assert shifted.ctypes.data not in cuda.launches[-1][3]
    second[1].gpu = 1
    with pytest.raises(InputError, match="another device"):
        loaded(*second)


@pytest.mark.parametrize(
    ("device", "message"), [({"capability": 80}, "only on sm_90a"), ({"shared_limit": 1}, "not fit")]
)
def test_a_kernel_for_another_gpu_is_refused(stand_in, device, message):
    loaded = generated("matmul:256,256,256,float16", "wgmma")
    cuda = stand_in(loaded.kernel, 4, **device)
    with pytest.raises(DeviceError, match=message):
        loaded(on_gpu((256, 256), "e"), on_gpu((256, 256), "e"))
    assert cuda.stack == []


def users(source):
    scalars = Argument("a", (), "float32", "scalar", value="2.0"), Argument("n", (), "int64", "scalar", value="-3")
    interface = Interface((Argument("x", (4,), "float32", "inout"), *scalars))
    recipe = Recipe(interface, "CUPY", constants={"table": np.float32([1, 2])})
    return LoadedKernel("f", Kernel(source, (Launch("f", (1, 1, 1), (4, 1, 1)),)), recipe, {"time": 1.0})


def test_a_users_kernel_gets_its_scalars_and_constants_and_is_compiled_once(stand_in, monkeypatch):
    source = "__constant__ float table[2]; __global__ void f(float *x, float a, long long n) { x[0] = table[1] * a; }"
    cuda, x = stand_in(users(source).kernel, 3), on_gpu((4,), "f")
    assert users(source)(x, 1.0, -3) is x
    assert cuda.launches[0][::3] == ("_Z1fPffx", [x.ctypes.data, 0x3F800000, 2**64 - 3])
    assert cuda.copies == [(1 << 40, np.float32([1, 2]).tobytes())]
    with pytest.raises(CompileError, match="undefined"):
        users(source.replace("* a", "* b"))(x)
    monkeypatch.delattr(nvrtc.NvrtcCompiler, "compile")
    users(source)(x)
    assert cuda.launches[-1][3][1] == 0x40000000


def test_host_tensors_are_refused():
    torch = pytest.importorskip("torch")
    with pytest.raises(InputError, match="runs on a GPU, and its arguments are on the host"):
        users("")(torch.zeros(4))
