"""The space of pipelined schedules, alone and in the union with the tiled ones."""

import itertools
import math
import random

import pytest
from support import ROOT

from kernel_tuner_ext.caches import read_document
from kernel_tuner_ext.compiler import WorkloadSpace
from kernel_tuner_ext.compiler.templates.pipelined.layouts import PADDED, PLAIN, TRANSPOSED, lay_out
from kernel_tuner_ext.core import DeviceInfo
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.sketches import Sketch

H100 = DeviceInfo.of_architecture(9.0, shared_bytes_per_block=232448, multiprocessors=132, l2_bytes=50 << 20)
TIGHT = DeviceInfo(threads_per_block=64, shared_bytes_per_block=200, registers_per_thread=20)


def space_of(text, limits=H100):
    return Sketch.from_workload(text).space(limits)


@pytest.mark.parametrize("text", ["matmul:4,3,2", "conv2d:1,1,2,2,2,1,2,1,0"])
@pytest.mark.slow
def test_the_size_is_exact_and_neighbours_reach_all_of_it(text):
    space = space_of(text, TIGHT).parts["pipelined"].kernels
    splits, options = space.choices.splits, list(itertools.product(*space.choices.options))
    choices = [dict(zip(splits, each, strict=True)) for each in itertools.product(*splits.values())]
    listed = [space.choices.config(choice, each) for choice in choices for each in options]
    members = {config for config in listed if config in space}
    assert len(members) == space.size < len(listed)
    reached = set(frontier := space.sample(1, random.Random(0)))
    while frontier:
        new = set(space.neighbours(frontier.pop())) - reached
        reached |= new
        frontier += new
    assert reached == members


@pytest.mark.parametrize("limits", [H100, DeviceInfo(threads_per_block=256, shared_bytes_per_block=8192)])
@pytest.mark.parametrize(
    "text", ["conv2d:1,17,17,96,70,3,3", "matmul:100,333,64", "depthwise_nhwc:[2,9,9,8],[3,3,8,3]"]
)
def test_whatever_the_space_offers_is_in_it_and_fits_the_device(text, limits):
    space = space_of(text, limits)
    sample = space.sample(100, random.Random(0))
    assert len(set(sample)) == 100
    assert 20 < sum(space.params(config)["stages"] > 0 for config in sample) < 90
    names = space.features(sample[0]).keys()
    for config in [
        *space.initial_configs,
        *sample,
        *(other for each in sample[:6] for other in space.neighbours(each)),
    ]:
        schedule, features = space.schedule(config), space.features(config)
        assert config in space
        assert space.config_for(schedule) == config
        assert all(value in values for value, values in zip(config, space.tune_params.values(), strict=True))
        assert features["threads"] == schedule.threads <= limits.threads_per_block
        assert features["shared_bytes"] == getattr(schedule, "shared_bytes", 0) <= limits.shared_bytes_per_block
        assert features.keys() == names
        assert all(0 < value < math.inf for name, value in features.items() if name != "shared_bytes")


def test_the_initial_configurations_of_a_small_image_fill_the_device_by_splitting_the_reduction():
    space = space_of("conv2d:1,7,7,512,512,3,3")
    pipelined = [seed for seed in space.initial_configs if space.params(seed)["stages"] and not seed[-1]]
    assert len(pipelined) == 16
    assert all(space.params(seed)["reduce_threads"] > 1 for seed in pipelined)
    assert min(space.features(seed)["busy_lanes"] for seed in pipelined) > 0.6
    assert {space.params(seed)["layout_1"] for seed in pipelined} == {PADDED, TRANSPOSED}
    assert WorkloadSpace(space.workload, H100, [space.schedule(pipelined[5])]).initial_configs[0] == pipelined[5]


def test_padding_and_transposing_remove_bank_conflicts():
    def layout(kind, own):
        """Of a 128 x 32 tile of A[i, k], whose rows are shared out among a warp."""
        found = lay_out(kind, (128, 32), own, (False, True), ((32, (own[0], 0)),))
        return found.strides, found.width, found.passes

    assert layout(PLAIN, (1, 4)) == ((32, 1), 4, 32)
    assert layout(PADDED, (1, 4)) == ((36, 1), 4, 4)
    assert layout(PADDED, (1, 1)) == ((33, 1), 1, 1)
    assert layout(TRANSPOSED, (4, 1))[1:] == (4, 4)


@pytest.mark.parametrize("change", [{"structure": "pipelined"}, {"stages": 9}, {"stages": 2, "layout_0": -1}])
def test_a_row_with_impossible_parameters_is_refused(change):
    cache = read_document(ROOT / "caches/conv2d_h100.json.gz")
    with pytest.raises(InputError, match="stages has to be"):
        Sketch.from_header(cache.header).kernel(next(iter(cache.rows.values())) | change)


def test_each_template_has_a_neighbour_with_the_same_tiles_in_the_other():
    space = space_of("matmul:64,64,64")
    params = {f"{axis}_{level}": n for axis in "ij" for level, n in (("vthread", 1), ("thread", 8), ("inner", 4))}
    params |= {"k_middle": 2, "k_inner": 4, "stages": 2, "layout_0": 1, "layout_1": 1, "unroll": 0}
    config = space.config_of(space.migrate(params))
    twin = space.neighbours(config)[-1]
    assert (twin[0], space.schedule(twin).tiles) == ("tiled", space.schedule(config).tiles)
    assert space.neighbours(twin)[-1] == config


def test_a_tiling_is_carried_to_another_size():
    large, small = space_of("matmul:56,64,64"), space_of("matmul:14,8,64")
    row = large.params(large.join("tiled", (2, 7, 2, 2, 1, 16, 1, 4, 4, 8, 4, 2, 512)))
    assert small.split(small.nearest(row)) == ("tiled", (1, 7, 1, 2, 1, 16, 1, 4, 1, 8, 4, 2, 512))
    pipelined = [large.params(config) for config in large.initial_configs if config[0] == "pipelined"]
    assert len(pipelined) > 8
    for row in pipelined:
        assert large.nearest(row) == tuple(row.values())
        assert small.params(small.nearest(row))["stages"] == row["stages"]


def test_two_configurations_are_taken_for_one_kernel_only_if_they_are():
    sketch = Sketch.from_workload("conv2d:1,14,14,32,32,3,3")
    space, answers = sketch.space(), set()
    for own in space.parts["pipelined"].sample(12, random.Random(0)):
        params = space.params(config := space.join("pipelined", own))
        changes = [{"unroll": 1024 - params["unroll"]}, *({"layout_1": kind} for kind in range(3))]
        for other in filter(space.__contains__, {space.config_of(params | change) for change in changes} - {config}):
            is_duplicate = space.is_duplicate(config, other.__eq__)
            assert not is_duplicate or sketch.kernel(params) == sketch.kernel(space.params(other))
            answers.add(is_duplicate)
    assert answers == {False, True}
