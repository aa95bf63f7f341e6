"""Matrix products on the plain cores: packed operands, and the order of their multiply-adds."""

import pytest
from emulator import emulator
from random_points import H100, assert_right, draw_product
from support import needs

from kernel_tuner_ext.compiler import generate
from kernel_tuner_ext.compiler.templates.pipelined.layouts import PACKED
from kernel_tuner_ext.core import DeviceInfo
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.sketches import Sketch


@needs("g++")
@pytest.mark.slow
@pytest.mark.parametrize("seed", range(9))
def test_random_schedules_are_right(seed):
    sketch, schedule = draw_product(seed, H100)
    assert_right(sketch.workload, emulator(generate(schedule), len(sketch.workload.inputs) + 1))


@pytest.mark.parametrize(
    ("text", "device", "packable"),
    [
        ("matmul_nt:640,96,512", H100, [True, True]),
        ("matmul:640,96,512", H100, [True, False]),
        ("matmul_tn:640,96,510", H100, [False, True]),
        ("matmul_nt:16,96,512", H100, [False, False]),
        ("conv2d_nhwc:4,16,16,256,8,3,3", H100, [False, False]),
        ("matmul_nt:640,96,512", DeviceInfo(), [False, False]),
    ],
)
def test_an_operand_is_packed_only_where_that_may_pay(text, device, packable):
    values = Sketch.from_workload(text).space(device).parts["pipelined"].tune_params
    assert [PACKED in values[f"layout_{i}"] for i in range(2)] == packable


def test_a_large_product_starts_packed_and_that_is_no_duplicate():
    space = Sketch.from_workload("matmul_nt:1408,2560,6144").space(H100)
    schedule = space.schedule(first := space.initial_configs[0])
    assert [launch.name for launch in generate(schedule).launches] == ["matmul_nt_pack", "matmul_nt_kernel"]
    assert "packed" in schedule.describe()
    assert not space.is_duplicate(first, lambda other: space.schedule(other).layouts != schedule.layouts)
    with pytest.raises(InputError, match="only in CUDA"):
        generate(schedule, "opencl")
