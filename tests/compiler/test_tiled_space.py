"""The implicit space against brute force, and its bounded form in stock Kernel Tuner."""

import itertools
import math
import random

import kernel_tuner
import pytest
from kernel_tuner.searchspace import Searchspace
from support import ROOT, tiled, write_log

from kernel_tuner_ext.compiler.templates.tiled import TiledSpace
from kernel_tuner_ext.core import DeviceInfo
from kernel_tuner_ext.sketches import Sketch, load_sketches

TIGHT = DeviceInfo(threads_per_block=6, shared_bytes_per_block=120, registers_per_thread=20)
UNEVEN = (1, 5, 1, 1, 1, 1, 1, 1, 3, 1, 3, 1, 128)
SPILLING = (1, 1, 6, 1, 1, 1, 4, 1, 1, 1, 1, 1, 0)


def space_of(text, device, known):
    workload = Sketch.from_workload(text).workload
    return TiledSpace(workload, device, [tiled(workload, config) for config in known])


def brute_force(space):
    values = list(space.tune_params.values())
    splits = [
        [split for split in itertools.product(*values[where]) if space.allows_split(axis, split)]
        for axis, where in space.slices.items()
    ]
    rest = list(itertools.product(*values[-3:]))
    return {config for parts in itertools.product(*splits, rest) if (config := sum(parts, ())) in space}


@pytest.mark.parametrize(
    ("workload", "recorded"),
    [("matmul:6,4,4", []), ("matmul:6,4,4", [UNEVEN, SPILLING]), ("conv2d:1,3,4,2,2,2,1,[1,2],0", [])],
)
@pytest.mark.slow
def test_size_is_exact(workload, recorded):
    space = space_of(workload, TIGHT, recorded)
    members = brute_force(space)
    assert space.size == len(members)
    assert members >= set(recorded)


@pytest.mark.slow
def test_neighbours_connect_the_whole_space():
    space = space_of("matmul:2,2,3", DeviceInfo(), [(*UNEVEN[:-3], 1, 1, 0)])
    reached, frontier = set(space.initial_configs), list(space.initial_configs)
    while frontier:
        new = set(space.neighbours(frontier.pop())) - reached
        reached |= new
        frontier += new
    assert reached == brute_force(space)


def test_samples_are_distinct_seeded_and_within_the_limits():
    limits = DeviceInfo(threads_per_block=256, shared_bytes_per_block=8192)
    space = Sketch.from_workload("conv2d:1,56,56,64,64,3,3").space(limits).parts["tiled"]
    sample = space.sample(300, random.Random(0))
    assert len(set(sample)) == 300
    assert sample == space.sample(300, random.Random(0))
    assert space.size > 10**7
    for schedule in map(space.schedule, sample):
        assert schedule.threads <= 256
        assert schedule.shared_bytes <= 8192
        assert schedule.accumulators < 255
        assert all(
            axis.extent % math.prod(s) == 0 for axis, s in zip(space.workload.axes, schedule.splits, strict=True)
        )


def test_a_record_that_the_device_cannot_launch_is_no_seed():
    too_wide = (1, 6, 1, 1, 1, 4, 1, 1, 1, 1, 1, 1, 0)
    space = space_of("matmul:6,4,4", TIGHT, [too_wide, UNEVEN])
    assert list(space.initial_configs) == [UNEVEN]
    assert too_wide not in space


def test_the_bounded_region_is_the_space_within_its_values(tmp_path):
    uneven = write_log(tmp_path / "log", "matmul:64,64,64", [(1, 5, 1, 2, 1, 16, 1, 1, 3, 2, 3, 1, 128)])
    for log, size in ((ROOT / "sketches/conv2d.json", 500), (uneven, 200)):
        (sketch,) = load_sketches(log)
        arguments, space = sketch.tune_kernel_arguments(max_size=size), sketch.space().parts["tiled"]
        listed = Searchspace(arguments["tune_params"], arguments["restrictions"], 1024).list
        values = list(arguments["tune_params"].values())[:-1]
        assert size / 4 < len(listed) <= size
        assert {config[:-1] for config in listed} == {c for c in itertools.product(*values) if c in space}
        assert space.initial_configs[0] in {config[:-1] for config in listed}


def test_stock_kernel_tuner_tunes_and_checks_the_bounded_region(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Kernel Tuner leaves the source of a wrong kernel there
    arguments = Sketch.from_workload("conv2d:1,6,6,4,2,3,3").tune_kernel_arguments("opencl", max_size=4)
    rows, _ = kernel_tuner.tune_kernel(**arguments, quiet=True)
    assert len(rows) > 1
    assert all(row["time"] > 0 for row in rows)
    arguments["answer"][-1][0, 0, 0, 0] += 0.01
    with pytest.raises(RuntimeError, match="verification failed"):
        kernel_tuner.tune_kernel(**arguments, quiet=True)


def test_features_tell_schedules_apart():
    space = Sketch.from_workload("matmul:256,256,256").space()
    adjacent = space.features(space.join("tiled", (1, 4, 1, 1, 1, 32, 1, 1, 8, 1, 1, 1, 64)))
    strided = space.features(space.join("tiled", (1, 32, 1, 1, 1, 1, 4, 4, 32, 1, 1, 1, 64)))
    assert (adjacent["bank_passes"], adjacent["store_coalescing"], adjacent["load_coalescing"]) == (0.75, 1, 1)
    assert strided["bank_passes"] > adjacent["bank_passes"]
    assert strided["store_coalescing"] < 0.2
    assert adjacent["register_reuse"] == 0.5 < strided["register_reuse"]
    assert adjacent["occupancy"] > strided["occupancy"]
