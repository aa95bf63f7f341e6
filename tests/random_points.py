"""Random workloads over all types, layouts, epilogues and odd extents, each with a random schedule."""

import ctypes
import random

import numpy as np

from kernel_tuner_ext.backends.c_compiler import build_library, open_library
from kernel_tuner_ext.compiler.reference import random_data
from kernel_tuner_ext.compiler.templates.pipelined.layouts import PACKED
from kernel_tuner_ext.compiler.templates.pipelined.schedule import has_window
from kernel_tuner_ext.core import DeviceInfo
from kernel_tuner_ext.sketches import Sketch

H100 = DeviceInfo.of_architecture(
    9.0,
    multiprocessors=132,
    shared_bytes_per_block=227 << 10,
    clock_mhz=1980,
    bandwidth_gbs=3350,
    l2_bytes=50 << 20,
    nvrtc_options=("-arch=sm_90", "-ftz=true", "--device-as-default-execution-space"),
)
EPILOGUES = ("", "", ",bias", ",bias,relu", ",bias,gelu", ",residual,relu6", ",scale=0.125,silu", ",bias,residual")

USUAL = {"pack": 0, "split_k": 0, "stages": 3, "raster": 1, "early_trigger": 1, "tile_m": 64, "tile_n": 32}
MMA = USUAL | {"structure": "mma", "tile_k": 32, "warps_m": 2, "warps_n": 1, "warps_k": 1, "cluster_k": 0, "k_order": 0}
WGMMA = USUAL | {"structure": "wgmma", "consumers": 1, "cluster_m": 1, "cluster_n": 1, "tma_store": 0}
WGMMA |= {"min_blocks": 1, "multiprocessors": 2}

PATHS = {
    "ldmatrix, plain and transposed": ("matmul:70,72,40,float16,bias,gelu", MMA),
    "transposed the other way": ("bmm_tt:2,72,40,33,bfloat16", MMA | {"tile_k": 64, "warps_k": 2}),
    "tf32 by ldmatrix and by words": ("matmul:20,36,44,tf32,residual", MMA | {"stages": 2}),
    "copies of 4 and 8 bytes": ("matmul_nt:9,34,12,tf32", MMA | {"tile_k": 8}),
    "odd rows through registers": ("matmul:33,99,35,float16,scale=0.5,relu6", MMA | {"split_k": 2}),
    "three channels, gathered": ("conv2d:2,9,9,20,3,3,3,2,1,bfloat16,bias,relu", MMA | {"tile_m": 32}),
    "a split in a cluster": ("conv2d_nhwc:1,5,5,24,16,3,3,float16,silu", MMA | {"split_k": 3, "cluster_k": 1}),
    "packed, in bands": ("conv2d:2,6,6,100,9,3,3,float16", MMA | {"pack": 1, "tile_m": 16, "warps_m": 1, "raster": 4}),
    "TMA in and out": ("matmul:130,72,40,float16,bias", WGMMA | {"tma_store": 1}),
    "transposed A, and a wide swizzle": ("bmm_tn:2,72,70,64,bfloat16,residual", WGMMA | {"tile_n": 64, "tma_store": 1}),
    "multicast of B": ("matmul_nt:130,40,20,tf32,gelu", WGMMA | {"cluster_m": 2, "tma_store": 1, "tile_n": 16}),
    "multicast of A, split": ("matmul:1,200,80,float16,relu", WGMMA | {"cluster_n": 2, "split_k": 2, "tile_n": 16}),
    "im2col as A": ("conv2d_nhwc:2,9,8,12,8,3,2,2,[1,0,2,1],float16,bias", WGMMA | {"tile_n": 16, "stages": 2}),
    "im2col as B, packed": ("conv2d:2,5,5,7,3,2,3,tf32,bias", WGMMA | {"pack": 1, "tile_n": 48}),
    "registers from the producer": (
        "matmul_nt:129,8,9,bfloat16",
        WGMMA | {"tile_m": 256, "tile_n": 128, "consumers": 2},
    ),
}
"""A workload and a schedule for each way in which the tensor-core templates load, multiply and store."""


def contraction(rng, scale=1):
    """Half of the sizes are multiples of 8, which TMA and 16-byte copies need."""

    def size(most):
        return rng.choice([rng.randint(1, most * scale), 8 * rng.randint(1, most * scale // 8)] * 4 + [1])

    kind, form = rng.choice(["matmul", "matmul", "bmm", "conv2d", "conv2d_nhwc"]), rng.choice(["", "_nt", "_tn", "_tt"])
    if "conv" not in kind:
        return f"{kind}{form}:{f'{rng.randint(2, 3)},' * (kind == 'bmm')}{size(160)},{size(320)},{max(2, size(160))}"
    window = rng.choice([[1, 1], [3, 3], [3, 3], [2, 3], [5, 1]])
    image = ",".join(str(rng.choice([8, rng.randint(5, 12 * scale)])) for _ in "hw")
    padding, channels = [rng.randrange(extent) for extent in window * 2], rng.choice([3, size(72)])
    slide = f"{window[0]},{window[1]},{rng.choice([1, 1, 2])},{padding}"
    return f"{kind}:{rng.randint(1, 3)},{image},{size(72)},{channels},{slide}"


def memory_bound(rng, scale=1):
    a, b = rng.randint(1, 40 * scale), rng.choice([8 * rng.randint(1, 300 * scale), rng.randint(1, 2500 * scale)])
    side = rng.choice([8, 16, rng.randint(5, 20)])
    return rng.choice(
        [
            f"relu:{a},{b}",
            f"reduction:[{a},{b}],{rng.choice([1, 'null'])}",
            f"reduction:[{b},{8 * a}],0",
            f"matmul{rng.choice(['', '_nt'])}:1,{b},{rng.choice([a + 1, 8 * a])}",
            f"pool:{rng.choice(['max', 'avg'])},2,{a},{side},{side},3,3,{rng.randint(1, 2)}",
            f"depthwise:2,{a},{side},{side},3,3",
        ]
    )


def draw_point(seed, device, kinds, dtypes, template=None, scale=1):
    """A workload as `kte tune` takes it, and one of its schedules on the device."""
    rng = random.Random(seed)
    while True:
        text = f"{rng.choice(kinds)(rng, scale)},{rng.choice(dtypes)}{rng.choice(EPILOGUES)}"
        space = Sketch.from_workload(text).space(device)
        name = template or rng.choice(list(space.parts))
        if name in space.parts and (drawn := space.parts[name].sample(2, rng)):
            return text, space.schedule(space.join(name, rng.choice(drawn)))


def draw_product(seed, device, scale=1):
    """A pipelined schedule without a window, whose rows are loaded in vectors. Two of three pack an operand."""
    rng = random.Random(seed)
    while True:
        text = f"{contraction(rng, scale)},float32{rng.choice(EPILOGUES)}"
        sketch = Sketch.from_workload(text)
        if has_window(sketch.workload) or not (part := sketch.space(device).parts.get("pipelined")):
            continue
        for config in part.sample(8, rng):
            layouts = {f"layout_{i}": PACKED for i in rng.sample([0, 1], seed % 3)}
            schedule = sketch.schedule(part.params(config) | layouts | {"structure": "pipelined"})
            is_small = schedule.threads <= 256 and schedule.accumulators <= 48 and schedule.shared_bytes < 48 << 10
            if is_small and schedule.main.loads_output_rows and bool(schedule.packing) == bool(layouts):
                return sketch, schedule


def assert_right(workload, run):
    """`run` gets the arguments, and fills the last. It has to pass the tuner's own check."""
    data = random_data(workload)
    for each in (data, *data.checks):
        arguments = [array.copy() for array in each.arguments]
        run(arguments)
        np.testing.assert_allclose(arguments[-1].astype(float), each.answer[-1], each.rtol, each.atol)


def c_runner(kernel, options=("-O1", "-fopenmp", "-w")):
    """Each argument lies between margins, which have to stay as they are."""
    binary = build_library(kernel.source, options)
    assert binary.error is None, binary.error
    function = open_library(binary.code)[kernel.launches[0].name]

    def run(arguments):
        wholes = [np.pad(np.ravel(each).view(np.uint8), 4096, constant_values=255) for each in arguments]
        function(*(ctypes.c_void_p(each.ctypes.data + 4096) for each in wholes))
        arguments[-1][...] = wholes[-1][4096:-4096].view(arguments[-1].dtype).reshape(arguments[-1].shape)
        assert (wholes[-1][:4096] == 255).all() and (wholes[-1][-4096:] == 255).all()

    return run
