"""MetaSchedule's traces as spaces and kernels, checked against what TVM itself makes of them."""

import base64
import dataclasses
import itertools
import json
import random

import numpy as np
import pytest

pytest.importorskip("tvm")

import te_functions

from kernel_tuner_ext.core import DeviceInfo
from kernel_tuner_ext.errors import InputError, UnsupportedRecord
from kernel_tuner_ext.sketches.metaschedule import TraceSketch, bridge, load_database, storage
from kernel_tuner_ext.sketches.metaschedule.exported import ExportedSketch
from kernel_tuner_ext.sketches.metaschedule.function import Function
from kernel_tuner_ext.sketches.metaschedule.sketch import DEFAULT_TARGET


@pytest.fixture(scope="module")
def dense():
    return TraceSketch.from_function(te_functions.dense_relu())


def write_database(folder, sketch, records):
    """`records` are (trace, seconds) or (trace, seconds, target)."""
    lines = [[trace, seconds, target[0] if target else DEFAULT_TARGET, []] for trace, seconds, *target in records]
    storage.add_records(folder, sketch.task.stored, lines)
    return folder


@pytest.mark.slow
def test_the_corpus_gives_its_recorded_launch_extents(corpus, kte):
    status, text, _ = kte("sketch", corpus / "metaschedule", "--json")
    lines = (corpus / "metaschedule/geometry.jsonl").read_text().splitlines()
    extents = [json.loads(line)["thread_extent"]["main_kernel"] for line in lines]
    kernels = [kernel for record in json.loads(text)["records"] for kernel in record["kernels"]]
    assert (status, len(kernels)) == (0, 24)
    assert [(k["grid"], k["block"]) for k in kernels] == [
        ([each["blockIdx.x"], 1, 1], [each["threadIdx.x"], 1, 1]) for each in extents
    ]


@pytest.mark.slow
def test_tvm_accepts_what_the_space_holds_and_uses_what_it_expects():
    sketch = TraceSketch.from_function(te_functions.strided_convolution())
    space = sketch.space()
    configs = space.sample(300, random.Random(0))
    assert all(config in space for config in (*configs, space.initial_configs[0]))
    for design in range(3):
        small = (c for c in configs if c[0] == design and space.features(c)["outputs_per_thread"] <= 16)
        config = next(small)
        lowered, expected = sketch.lower(space.params(config)), space.features(config)
        (launch,) = lowered.kernel.launches
        assert (launch.grid[0], launch.block[0]) == (expected["blocks"], expected["threads"])
        assert lowered.shared_bytes == expected["shared_bytes"]


@pytest.mark.slow
def test_the_size_is_exact_and_neighbours_are_members():
    sketch = TraceSketch.from_function(te_functions.dense_relu(14, 10, 4))
    space, count = sketch.space(DeviceInfo(threads_per_block=70, shared_bytes_per_block=280)), 0
    for number, design in enumerate(sketch.task.designs):
        tiles = [site for site in design.sites if site.extent]
        others = {name: site.candidates[0] for site in design.sites if site.candidates for name in site.names}
        for choices in itertools.product(*(site.choices for site in tiles)):
            if choices[0][2] * choices[1][2] > 8:  # a shortcut: TVM wants at least 32 threads
                params = dict(zip((name for site in tiles for name in site.names), sum(choices, ()), strict=True))
                count += space.join_params({"design_space": number, **params, **others}) in space
    assert 0 < space.size == count * 4 * 4 * 8 < sketch.space().size
    (config,) = space.sample(1, random.Random(0))
    assert all(other in space and config in space.neighbours(other) for other in space.neighbours(config))


def test_tvm_may_not_rewrite_a_decision_or_run_what_it_rejects(dense):
    space = dense.space()
    params = space.params(space.sample(1, random.Random(0))[0])
    with pytest.raises(UnsupportedRecord, match="would run the decision"):
        dense.lower(params | {"tile_k_0": 5})
    one_thread = {f"tile_{axis}_{level}": 1 for axis in "ij" for level in range(5)} | {"tile_i_0": 32, "tile_j_0": 16}
    assert space.join_params(params | one_thread) not in space
    with pytest.raises(UnsupportedRecord, match="VerifyGPUCode rejects"):
        dense.lower(params | one_thread)


def test_the_answer_is_numpys(dense):
    data = dense.data()
    x, w, poisoned = data.arguments
    np.testing.assert_allclose(data.answer[2], np.maximum(x.astype(float) @ w.T, 0), atol=data.atol)
    assert (np.isnan(poisoned).all(), data.answer[:2], data.atol < 1e-3) == (True, [None, None], True)
    data = TraceSketch.from_function(te_functions.logarithm()).data()
    np.testing.assert_allclose(data.answer[2], np.log(data.arguments[1]), atol=data.atol, equal_nan=False)


def test_a_function_survives_the_header(dense):
    task = Function.described(json.loads(json.dumps(dense.task.describe())))
    assert (task.title, task.flops) == ("dense(32x24, 16x24)", 2 * 32 * 16 * 24 + 32 * 16)
    assert TraceSketch(task).space().sample(5, random.Random(0)) == dense.space().sample(5, random.Random(0))
    with pytest.raises(InputError, match="damaged"):
        Function.described({"function": "eJw="})


def test_each_record_is_read_or_has_its_reason(dense, tmp_path):
    space = dense.space()
    first, second = (space.params(config) for config in space.sample(2, random.Random(1)))
    one, other = (dense.lower(params).trace for params in (first, second))
    tile = next(pair for pair in one[1] if isinstance(pair[1], list))
    uneven = [one[0], [[tile[0], [7, *tile[1][1:]]] if pair is tile else pair for pair in one[1]]]
    unknown = [[["NoSuchInstruction", [], [], []]], []]
    records = [(one, [3e-3, 5e-3]), (other, [1e-3]), (uneven, [1e10]), (one, None, {"kind": "llvm"}), (unknown, [1])]
    write_database(tmp_path, dense, records)
    with (tmp_path / storage.RECORDS).open("a") as file:
        file.write(json.dumps([0, [one, [1e-9], None, [["TENSOR", "float32", [64, 24]]]]]) + "\n")
        file.write(json.dumps([1, [one, None, None, None]]) + "\n\n[0,[[[")
    database = load_database(tmp_path)
    assert [(r.time_ms, r.params) for r in database.records[:3]] == [
        (4.0, first | {"design_space": 0}),
        (1.0, second | {"design_space": int(first["design_space"] != second["design_space"])}),
        (None, first | {"design_space": 0}),
    ]
    reasons = (
        "(record 3): it is a schedule for llvm",
        "NoSuchInstruction",
        "are not those of",
        "lacks its workload",
        "line 9 (record 7)",
    )
    assert all(reason in problem for reason, problem in zip(reasons, database.problems(), strict=True))
    (sketch,) = database.sketches
    problem = sketch.problem()
    assert [problem.priors[seed] for seed in problem.space.initial_configs] == [1.0, 4.0]
    assert problem.candidate(database.records[0].params) == sketch.replay(database.records[0]).kernel
    with pytest.raises(InputError, match="line 9 is damaged"):
        write_database(tmp_path, dense, records)


def test_a_record_that_tvm_wrote_and_one_of_ours_share_their_design_space(dense, tmp_path):
    from tvm.s_tir.meta_schedule import database
    from tvm.target import Target

    from kernel_tuner_ext.sketches.metaschedule.native.modules import scheduled

    space, theirs = dense.space(), database.JSONDatabase(work_dir=str(tmp_path))
    trace = dense.lower(space.params(space.sample(1, random.Random(0))[0])).trace
    workload = theirs.commit_workload(database.Workload.from_json(list(dense.task.stored)).mod)
    replayed = scheduled(dense.task.stored, trace).trace
    theirs.commit_tuning_record(database.TuningRecord(replayed, workload, [1e-3], Target(DEFAULT_TARGET)))
    (sketch,) = load_database(write_database(tmp_path, dense, [(trace, [2e-3])])).sketches
    assert (len(sketch.records), len(sketch.task.designs)) == (2, 1)


def test_several_kernels_are_reported(tmp_path, kte):
    from kernel_tuner_ext.sketches.metaschedule.native.modules import store

    with pytest.raises(InputError, match="lowers to 2 kernels"):
        TraceSketch.from_function(te_functions.two_sums())
    stored = store(te_functions.two_sums())
    design = bridge.call("designs.default_designs", stored, DEFAULT_TARGET)[0]
    storage.add_records(tmp_path, stored, [[[design.instructions, design.decisions], [1e-3], DEFAULT_TARGET, []]])
    assert "lowers to 2 kernels" in json.loads(kte("sketch", tmp_path, "--json")[1])["records"][0]["unsupported"]
    status, _, errors = kte("tune", tmp_path, "--cache", tmp_path / "cache.json")
    assert (status, "line 1 (record 0)" in errors, "lowers to 2 kernels" in errors) == (2, True, True)


def test_an_old_database_is_reported_and_not_added_to(dense, tmp_path, kte):
    nodes = [{"type_key": ""}, {"type_key": "IRModule", "attrs": {"functions": "0"}}]
    module = json.dumps({"root": 1, "nodes": nodes, "b64ndarrays": [], "attrs": {"tvm_version": "0.16.0"}}).encode()
    stored = "1", base64.b64encode(len(module).to_bytes(8, "little") + module).decode()
    old = TraceSketch(dataclasses.replace(dense.task, stored=stored))
    write_database(tmp_path, old, [([[["GetBlock", [], ["C", "main"], ["b0"]]], []], [1e-3])])
    status, _, errors = kte("export", tmp_path, "-o", tmp_path / "out")
    assert (status, "written by TVM 0.16.0" in errors) == (2, True)
    with pytest.raises(InputError, match="Write them to a new folder"):
        write_database(tmp_path, dense, [])


def reduced(length, dtype, combine, term=lambda x: x, finish=None):
    """The data of a function that reduces a vector to one number."""
    from tvm import te

    from kernel_tuner_ext.sketches.metaschedule.native.modules import store

    x, k = te.placeholder((length,), dtype), te.reduce_axis((0, length), "k")
    total = te.compute((1,), lambda _: getattr(te, combine)(term(x[k]), axis=k), name="total")
    result = te.compute((1,), lambda i: finish(total[i])) if finish else total
    return TraceSketch(bridge.call("modules.describe", store([x, result]))).data()


def passes(data, compute):
    return all(np.allclose(compute(x.arguments[0]), x.answer[1], x.rtol, x.atol) for x in (data, *data.checks))


@pytest.mark.parametrize(
    ("length", "dtype", "term", "finish"),
    [
        (2**22, "float32", lambda x: x, None),
        (2**20, "float32", lambda x: x * x, None),
        (2**20, "float32", lambda x: x, lambda total: total / 1000003),
        (4096, "float16", lambda x: x, None),
        (2**20, "int32", lambda x: x, None),
    ],
)
def test_one_wrong_term_of_a_long_sum_fails(length, dtype, term, finish):
    data, done = reduced(length, dtype, "sum", term, finish), finish or (lambda total: total)
    assert passes(data, lambda x: done(term(x).sum(dtype=float)))
    assert passes(data, lambda x: done(np.float32(np.cumsum(term(x)[::-1], dtype=dtype)[-1])))
    for position, weight in itertools.product((0, length // 3, -1), (-1, 1)):
        assert not passes(data, lambda x, p=position, w=weight: done(term(x).sum(dtype=float) + w * float(term(x[p]))))


@pytest.mark.parametrize("combine", ["max", "min"])
def test_an_extreme_needs_both_ends(combine):
    data, right = reduced(2**16, "float32", combine), getattr(np, combine)
    assert passes(data, right)
    for wrong in (lambda x: right(x[1:]), lambda x: right(x[:-1]), lambda x: np.sign(right(x))):
        assert not passes(data, wrong)


def test_exported_data_keeps_its_checks(dense, tmp_path):
    exported, data = ExportedSketch(dense.task, tmp_path, "cuda", {}), dense.data()
    for path, content in exported.data_file(data).items():
        path.write_bytes(content)
    assert len(data.checks) == 2  # whole numbers, and the same with the signs that its ReLU hides
    np.testing.assert_equal(dataclasses.asdict(exported.data()), dataclasses.asdict(data))
