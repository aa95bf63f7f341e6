"""Records and spaces of the untiled templates, and of logs that mix templates."""

import dataclasses
import itertools
import json
import random

import kernel_tuner
import pytest
from kernel_tuner.searchspace import Searchspace
from support import tiled

from kernel_tuner_ext.compiler.templates.block_reduce import BlockReduceSchedule
from kernel_tuner_ext.compiler.templates.elementwise import ElementwiseSchedule
from kernel_tuner_ext.core import DeviceInfo
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.sketches import Sketch, load_sketches, write_records
from kernel_tuner_ext.sketches.ansor.steps import can_express

BLOCK, THREAD, UNROLL = 5, 6, "auto_unroll_max_step$16"


def one_per_thread(stage, outputs, threads):
    return [
        ["FU", stage, [0, 1, 2, 3]],
        ["SP", stage, 0, outputs, [threads], 1],
        ["AN", stage, 0, BLOCK],
        ["AN", stage, 1, THREAD],
    ]


def log_of(path, call, steps):
    path.write_text(json.dumps({"i": [[json.dumps(call), "cuda"], [[], steps]], "r": [[1e-3], 0, 1, 0]}))
    return path


PADDED_MAX = [["CI", 1], *one_per_thread(2, 96, 7), ["PR", 2, 0, UNROLL]]
PADDED_AVERAGE = [["CI", 1], *one_per_thread(3, 96, 32), *one_per_thread(2, 96, 7), ["PR", 2, 0, UNROLL]]
SHARED_SUM = [["SP", 1, 1, 99, [33], 1], ["AN", 1, 2, THREAD], ["AN", 1, 0, BLOCK], ["PR", 1, 0, UNROLL]]


@pytest.mark.parametrize(
    ("call", "steps", "expected"),
    [
        (["pool_layer", "max", 2, 3, 8, 8, 3, 3, 2, "SAME"], PADDED_MAX, ("serial", 14, 7, 0)),
        (["pool_layer", "avg", 2, 3, 8, 8, 3, 3, 2, "SAME"], PADDED_AVERAGE, ("serial", 14, 7, 0)),
        (["ansor_relu", 4, 5, "float32"], [["FU", 1, [0, 1]], ["AN", 1, 0, THREAD]], ("serial", 1, 20, 0)),
        (["reduction_layer", [6, 99], -1, False], SHARED_SUM, ("cooperative", 6, 33, 132)),
    ],
)
def test_untiled_steps_give_one_kernel(kte, tmp_path, call, steps, expected):
    log = log_of(tmp_path / "log.json", call, steps)
    (record,) = json.loads(kte("sketch", log, "--record", 0, "--json")[1])["records"]
    (kernel,) = record["kernels"]
    assert (record["structure"], kernel["grid"][0], kernel["block"][0], kernel["shared_bytes"]) == expected
    assert f"  for thread < {expected[2]}:" in record["loop_nest"]


@pytest.mark.parametrize(
    ("call", "steps", "cause"),
    [
        (["pool_layer", "avg", 2, 3, 8, 8, 3, 3, 2, "SAME"], PADDED_MAX, "step 1 is"),
        (["pool_layer", "max", 2, 3, 8, 8, 3, 3, 1, "SAME"], PADDED_MAX, "the output has 384"),
        (["pool_layer", "min", 2, 3, 8, 8, 3, 3, 2, "SAME"], PADDED_MAX, "not avg or max"),
        (["pool", "max", 2, 3, 8, 8, 3, 3, 2, "SAME"], PADDED_MAX, "'pool' is unknown"),
        (["reduction_layer", [6, 99], 0, False], SHARED_SUM, "splits 99 elements"),
        (["reduction_layer", [6, 99], 2, False], SHARED_SUM, "from -2 to 1"),
        (["reduction_layer", [6, 99], 1, False], [*SHARED_SUM[:3], ["PR", 1, 0, None]], "step 3 is"),
        (["ansor_depthwise", [1, 8, 8, 6], [8, 1, 5, 5], "float32"], [], "6 channels, but the filter has 5"),
    ],
)
def test_a_record_of_something_else_is_not_translated(tmp_path, call, steps, cause):
    (record,) = load_sketches(log_of(tmp_path / "log.json", call, steps)).records
    assert cause in record.unsupported


@pytest.mark.parametrize(
    "text",
    [
        "conv2d_bias_relu:1,6,6,4,4,3,3",
        "conv2d_ansor:[1,2,6,6],[4,2,3,3]",
        "conv3d:[1,2,4,4,4],[2,2,3,3,3]",
        "depthwise:2,4,9,9,5,5,2",
        "depthwise_nhwc:[1,4,4,4],[3,3,4,2]",
        "pool:avg,2,40,7,7,7,7,1,VALID",
        "pool:max,2,4,9,9,7,7",
        "ansor_pool2d:[2,3,9,9]",
        "reduction:[4,9,8],[1,2],true",
        "relu:3,5",
    ],
)
def test_every_sampled_schedule_is_written_and_read_back(tmp_path, text):
    sketch = Sketch.from_workload(text)
    space = dataclasses.replace(sketch, ansor_only=True).space()
    schedules = [space.schedule(config) for config in space.sample(12, random.Random(0))]
    assert len(schedules) > 2
    write_records(tmp_path / "log.json", sketch.task, [(schedule, [1.0]) for schedule in schedules])
    (read,) = load_sketches(tmp_path / "log.json")
    assert [record.schedule for record in read.records] == schedules
    assert Sketch.from_header(sketch.problem().header).task == read.task == sketch.task


def test_a_cooperative_average_of_many_windows_in_a_row_is_not_written_back():
    task = Sketch.from_workload("pool:avg,2,4,9,9,7,7").task
    assert can_express(task, ElementwiseSchedule(task.workload, 32))
    assert not can_express(task, BlockReduceSchedule(task.workload, 32))


@pytest.fixture
def mixed(tmp_path):
    """A small matrix product, for which Ansor also tries the cooperative structure."""
    task = Sketch.from_workload("matmul:2,3,1").task
    schedule = tiled(task.workload, (1, 2, 1, 1, 1, 1, 1, 1, 3, 1, 1, 1, 0))
    write_records(tmp_path / "log.json", task, [(schedule, [2.0]), (BlockReduceSchedule(task.workload, 3, 16), [1.0])])
    return load_sketches(tmp_path / "log.json")[0]


def test_a_log_that_mixes_templates_makes_the_structure_a_parameter(mixed):
    problem = mixed.problem()
    space = problem.space
    assert [space.schedule(seed) for seed in space.initial_configs[:2]] == [record.schedule for record in mixed.ranked]
    assert [problem.priors[seed] for seed in space.initial_configs[:2]] == [1.0, 2.0]
    assert [problem.candidate(space.params(seed)).launches[0].block[0] for seed in space.initial_configs[:2]] == [3, 2]
    assert len({tuple(space.features(seed)) for seed in space.initial_configs}) == 1
    assert ("tiled", *space.initial_configs[1][1:-1], 3) not in space


@pytest.mark.parametrize("text", ["relu:300", "reduction:[70,90],1", None])
@pytest.mark.slow
def test_neighbours_reach_exactly_the_counted_space(mixed, text):
    space = (Sketch.from_workload(text) if text else mixed).space(DeviceInfo(threads_per_block=128))
    reached, frontier = set(space.initial_configs[:1]), list(space.initial_configs[:1])
    while frontier:
        new = set(space.neighbours(frontier.pop())) - reached
        reached |= new
        frontier += new
    assert len(reached) == space.size
    assert all(config in space and space.features(config)["threads"] <= 128 for config in reached)
    assert all(value in values for c in reached for value, values in zip(c, space.tune_params.values(), strict=True))
    assert len(set(space.sample(7, random.Random(0))) & reached) == 7


def test_the_size_is_exact_with_a_divided_index():
    limits = DeviceInfo(shared_bytes_per_block=16)
    sketch = Sketch.from_workload("depthwise_nhwc:[1,1,1,2],[3,3,2,3]")
    space = sketch.space(limits).parts["tiled"]
    values = list(space.tune_params.values())
    tilings = sum((*factors, 1, 1, 0) in space for factors in itertools.product(*values[:-3]))
    assert 0 < space.size == tilings * 45 < sketch.space().size
    arguments = sketch.tune_kernel_arguments(max_size=50)
    assert 1 < Searchspace(arguments["tune_params"], arguments["restrictions"], 1024).size <= 50


def test_stock_kernel_tuner_tunes_both_templates_of_a_reduction(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = Sketch.from_workload("reduction:[40,40],0").tune_kernel_arguments("opencl", max_size=3)
    rows, _ = kernel_tuner.tune_kernel(**arguments, quiet=True)
    assert sorted(row["structure"] for row in rows if row["time"] > 0) == ["cooperative", "serial"]


@pytest.mark.parametrize("text", ["relu", "relu:0", "reduction:4,0", "pool:avg,1,1,2,2,5,5,1,0", "conv3d:[1,1],[1,1]"])
def test_a_bad_workload_is_refused(text):
    with pytest.raises(InputError, match=text[:4]):
        Sketch.from_workload(text)
