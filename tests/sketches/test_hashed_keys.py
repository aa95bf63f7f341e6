"""Keys that are a hash and shapes, as Relay's networks give them."""

import json

import numpy as np
import pytest
from random_points import c_runner
from support import ROOT, needs, write_cpu_log

from kernel_tuner_ext.backends.c_compiler import GENERATED_OPTIONS
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.sketches import load_sketches
from kernel_tuner_ext.sketches.ansor.relay.definitions import hashes
from kernel_tuner_ext.sketches.ansor.relay.operators import operators
from kernel_tuner_ext.sketches.ansor.relay.outline import Outline
from kernel_tuner_ext.sketches.sources import open_any_sketches


def tiled(stage, axes, summed, last):
    """Ansor's steps for a stage that is tiled by ones and runs on its own, as does the `last` stage."""
    splits = [["SP", stage, 4 * n, size, [1, 1, 1], 1] for n, size in enumerate(axes)]
    splits += [["SP", stage, 4 * len(axes) + 2 * n, size, [1], 1] for n, size in enumerate(summed)]
    spatial = [[4 * n + level for n in range(len(axes))] for level in range(4)]
    terms = [[4 * len(axes) + 2 * n + level for n in range(len(summed))] for level in range(2)]
    order = [*spatial[0], *spatial[1], *terms[0], *spatial[2], *terms[1], *spatial[3]]
    return [*splits, ["RE", stage, order], ["AN", stage, 0, 3], *[["AN", last, 0, 3]] * (last > stage)]


# TVM gave these hashes to a 3x3 convolution in NCHWc with a residual, and to a dense layer, at other sizes.
KNOWN = ["6d125280c99b3732e95e03b4ef2b5fb7", [1, 1, 6, 6, 128], [2, 1, 3, 3, 128, 4], [1, 2, 6, 6, 4], [1, 2, 6, 6, 4]]
KNOWN_STEPS = [*tiled(3, KNOWN[-1], [128, 3, 3], 5), ["CR", 1]]
DENSE = ["7d44c6e3c81cd80f61ff2265b2bae89a", [1, 12], [5, 12], [1, 5], [1, 5]]
DENSE_STEPS = tiled(2, [1, 5], [12], 4)
UNSURE = ["b" * 32, [1, 7, 7, 3], [1, 1, 3, 4], [1, 2, 2, 4]]
UNSURE_STEPS = [*tiled(3, [1, 2, 2, 4], [1, 1, 3], 3), ["CI", 1]]
SOFTMAX = ["c" * 32, [1, 10], [1, 10]]
SOFTMAX_STEPS = [["CR", 3], ["CA", 2, 4, 0], ["AN", 4, 0, 3]]


@pytest.fixture
def log(tmp_path):
    keys = (KNOWN, KNOWN_STEPS), (DENSE, DENSE_STEPS), (UNSURE, UNSURE_STEPS), (SOFTMAX, SOFTMAX_STEPS)
    return write_cpu_log(tmp_path / "network.json", *keys)


def in_pytorch(call, inputs):
    """The result for a task's key, such as ["conv2d_nhwc", "1x8x8x3", "3x3x3x4", "pad 1", "bias", "relu"]."""
    torch = pytest.importorskip("torch")
    functional, (name, *words), (x, *others) = torch.nn.functional, call, [torch.tensor(a).double() for a in inputs]
    given = {key: int(value) for key, _, value in (word.partition(" ") for word in words) if value}
    kind, _, layout = name.rpartition("_")
    steps = {"stride": given.get("stride", 1), "padding": given.get("pad", 0)}
    if layout == "nhwc":
        x = x.permute(0, 3, 1, 2)
    elif layout == "nchwc":
        block, x = x.shape[-1], x.permute(0, 1, 4, 2, 3).flatten(1, 2)
    if name == "dense":
        y = functional.linear(x, others.pop(0))
    elif kind.startswith("pool"):
        y = (functional.max_pool2d if kind == "pool_max" else functional.avg_pool2d)(x, given["window"], **steps)
    else:
        w = others.pop(0)
        block = w.shape[-1]
        w = w.permute(3, 2, 0, 1) if layout == "nhwc" else w.permute(0, 5, 1, 4, 2, 3).flatten(2, 3).flatten(0, 1)
        y = functional.conv2d(x, w, groups=x.shape[1] if kind == "depthwise" else 1, **steps)
    if layout in ("nhwc", "nchwc"):
        y = y.permute(0, 2, 3, 1) if layout == "nhwc" else y.unflatten(1, (-1, block)).permute(0, 1, 3, 4, 2)
    for word in (word for word in words if word[0].isalpha() and " " not in word):
        if word.startswith("relu"):
            y = getattr(functional, word)(y)
        else:
            y = y * others.pop(0) if word == "gain" else y + others.pop(0)
    assert not others
    return y.numpy()


def assert_equals_pytorch(sketch):
    """For the first kernel that a search would measure: the best record's, if there is one for a CPU."""
    space, rng = sketch.problem("c").space, np.random.default_rng(0)
    inputs = [rng.integers(-2, 3, tensor.shape).astype("f") for tensor in sketch.workload.inputs]
    output = np.full(sketch.workload.output.shape, np.nan, "f")
    c_runner(sketch.kernel(space.params(space.initial_configs[0])), GENERATED_OPTIONS)([*inputs, output])
    np.testing.assert_allclose(output, in_pytorch(sketch.task.call, inputs), 1e-6, 1e-6, err_msg=sketch.task.title)


@needs("g++")
def test_keys_are_recognised_and_replayed(log):
    sketches = load_sketches(log, hints=["bbbb:stride=4"])
    assert [(each.task.title, len(each.records)) for each in sketches] == [
        ("conv2d_nchwc(1x1x6x6x128, 2x1x3x3x128x4, pad 1, residual)", 1),
        ("dense(1x12, 5x12, bias)", 1),
        ("conv2d_nhwc(1x7x7x3, 1x1x3x4, stride 4)", 1),
    ]
    for sketch in sketches:
        assert_equals_pytorch(sketch)


def test_what_the_log_does_not_decide_is_asked_for(kte, log):
    *_, unsure, softmax = json.loads(kte("sketch", log, "--json")[1])["records"]
    assert "stride may be 4 or 5 or 6" in unsure["unsupported"]
    assert "--hint bbbbbb:stride=4" in unsure["unsupported"]
    assert "--workload" in softmax["unsupported"]
    assert "tunable" not in unsure | softmax
    assert "kernels" in json.loads(kte("sketch", log, "--json", "--hint", "bbbbbb:stride=6")[1])["records"][2]
    assert "these hints" in load_sketches(log, hints=["bbbb:stride=2"]).records[2].unsupported


def winograd(alpha, tiles, channels, last):
    return tiled(6, [alpha, alpha, tiles, channels], [channels], last)


POOL_STEPS = [["PR", 1, 0, "auto_unroll_max_step$0"], ["AN", 2, 0, 3]]


@pytest.mark.parametrize(
    ("key", "steps", "title"),
    [
        (
            ["40b1cf1fd37b0ef111b3cc0247302508", [1, 7, 7, 8], [4, 4, 8, 8], [1, 1, 1, 8], [1, 7, 7, 8]],
            winograd(4, 16, 8, 12),
            "conv2d_nhwc(1x7x7x8, 3x3x8x8, pad 1, bias, relu)",
        ),
        (
            ["c68f92478eb18145106184c587d212b6", [1, 14, 14, 8], [6, 6, 8, 8], [1, 1, 1, 8], [1, 14, 14, 8]],
            winograd(6, 16, 8, 12),
            "conv2d_nhwc(1x14x14x8, 3x3x8x8, pad 1, bias, relu)",
        ),
        (
            ["12b88bedece6984af589a28b43e0f3c4", [1, 8, 8, 2], [3, 3, 2, 4], [1, 1, 1, 4], [1, 4, 4, 4]],
            tiled(3, [1, 4, 4, 4], [3, 3, 2], 6),
            "conv2d_nhwc(1x8x8x2, 3x3x2x4, stride 2, pad 1, bias, relu)",
        ),
        (
            ["e094da2b3b1f4a72f31f9e10c64e0268", [1, 2, 5, 5], [6, 2, 1, 1], [1, 6, 1, 1], [1, 6, 5, 5]],
            tiled(3, [1, 6, 5, 5], [2, 1, 1], 6),
            "conv2d_nchw(1x2x5x5, 6x2x1x1, bias, relu6)",
        ),
        (
            ["adf5580cd8bdefc8a14815e128fdd34a", [1, 4, 5, 5], [4, 1, 3, 3], [1, 4, 1, 1], [1, 4, 5, 5]],
            tiled(3, [1, 4, 5, 5], [3, 3], 6),
            "depthwise_nchw(1x4x5x5, 4x1x3x3, pad 1, bias, relu6)",
        ),
        (
            ["06fce76bd84cb904eee50b905ca9449a", [1, 5, 5, 4], [3, 3, 4, 1], [1, 1, 1, 4], [1, 5, 5, 4]],
            tiled(3, [1, 5, 5, 4], [3, 3], 6),
            "depthwise_nhwc(1x5x5x4, 3x3x4x1, pad 1, bias, relu)",
        ),
        (
            ["c98ca1ace2c66a84edb8ffface2564ad", [1, 2, 14, 14, 4], [1, 2, 7, 7, 4]],
            POOL_STEPS,
            "pool_avg_nchwc(1x2x14x14x4, stride 2, window 2)",
        ),
        (
            ["8c53ca2904398da2889aa7508082d7bb", [1, 7, 7, 8], [1, 1, 1, 8]],
            POOL_STEPS,
            "pool_avg_nhwc(1x7x7x8, window 7)",
        ),
        (
            ["69115f188984ae34ede37c3b8ca40b43", [1, 7, 7, 8], [1, 1, 1, 8]],
            POOL_STEPS,
            "pool_avg_nhwc(1x7x7x8, window 7)",
        ),
    ],
)
def test_a_hash_that_tvm_gave_at_other_sizes_settles_the_operator(tmp_path, key, steps, title):
    (record,) = load_sketches(write_cpu_log(tmp_path / "log.json", (key, steps))).records
    assert record.task, record.unsupported
    assert record.task.title == title


def test_nothing_is_taken_for_granted_where_the_hash_is_unknown(tmp_path):
    key = ["d" * 32, [1, 6, 6, 2], [3, 3, 2, 4], [1, 1, 1, 4], [1, 6, 6, 4]]
    log = write_cpu_log(tmp_path / "log.json", (key, tiled(3, [1, 6, 6, 4], [3, 3, 2], 6)))

    def read(*hints):
        (record,) = load_sketches(log, hints=hints).records
        return record.task.title if record.task else record.unsupported

    proposal = "dddddd:dilation=1,pad=1,epilogue=add,activation=relu"
    assert f"--hint {proposal}." in read()
    assert "--hint dddddd:epilogue=add." in read("dddd:dilation=1,pad=1,activation=relu")
    assert read(proposal) == read("usual") == "conv2d_nhwc(1x6x6x2, 3x3x2x4, pad 1, bias, relu)"
    other = read("usual", "dddd:dilation=2,epilogue=multiply,activation=gelu")
    assert other == "conv2d_nhwc(1x6x6x2, 3x3x2x4, dilation 2, pad 2, gain, gelu)"


def test_an_average_that_skips_its_padding_is_not_taken_for_ours(tmp_path):
    shape, steps = [1, 2, 6, 6], [["PR", 2, 0, "auto_unroll_max_step$0"], ["AN", 3, 0, 3]]
    pools = operators([shape], shape, Outline.of([steps]), {"window": "3", "stride": "1"}, 0)
    averages = [each for each in pools if each.layout.name == "pool_avg_nchw"]
    keys = [([next(hashes(each, (), "", False, shape)), shape, shape], steps) for each in averages]
    counting, skipping = load_sketches(write_cpu_log(tmp_path / "log.json", *keys)).records
    assert counting.task.title == "pool_avg_nchw(1x2x6x6, pad 1, window 3)"
    assert (skipping.task, "does not count its padding" in skipping.unsupported) == (None, True)


@pytest.mark.parametrize(("hint", "cause"), [("dddd:stride=2", "no key"), ("bbbb:size=2", "HASH:NAME"), ("", "HASH:")])
def test_a_bad_hint_is_refused(log, hint, cause):
    with pytest.raises(InputError, match=cause):
        load_sketches(log, hints=[hint])


def test_a_damaged_record_does_not_decide_for_the_others(tmp_path):
    log = write_cpu_log(tmp_path / "log.json", (DENSE, tiled(2, [1, 7], [12], 4)), *[(DENSE, DENSE_STEPS)] * 2)
    assert [bool(record.unsupported) for record in load_sketches(log).records] == [True, False, False]


def test_a_workload_with_other_steps_can_be_tuned_and_is_no_replay(kte, tmp_path):
    log = write_cpu_log(tmp_path / "log.json", (DENSE, [*DENSE_STEPS, ["AN", 2, 1, 11]]))
    (record,) = json.loads(kte("sketch", log, "--json")[1])["records"]
    assert (record["tunable"], "not a replay" in record["unsupported"]) == (True, True)
    assert [sketch.records for sketch in open_any_sketches(str(log), 0)] == [[]]
    assert "not a replay" in kte("export", log, "--record", 0, "-o", tmp_path / "out")[2]


def test_each_record_of_a_mixed_log_is_exported_in_its_own_language(kte, tmp_path):
    log = write_cpu_log(tmp_path / "log.json", (DENSE, DENSE_STEPS))
    log.write_text((ROOT / "sketches/conv2d.json").read_text().splitlines()[0] + "\n" + log.read_text())
    assert kte("export", log, "-o", tmp_path / "out")[0] == 0
    assert {path.name for path in tmp_path.glob("out/*.c*")} == {"kernel0.cu", "kernel1.cpp"}


@needs("g++")
@pytest.mark.slow
def test_the_log_is_tuned_as_a_network(kte, log, tmp_path):
    status, out, errors = kte("tune", log, "--cache", tmp_path / "layers", "--budget", 1, "--json")
    assert status == 0, errors
    found = json.loads(out)
    assert [each["operator"] for each in found["left_out"]] == ["bbbbbb", "cccccc"]
    least = [layer["best"]["time"]["time"] for layer in found["layers"]]
    assert (len(least), found["front"][0]["totals"]["time"]) == (2, pytest.approx(sum(least)))
    assert (tmp_path / "layers/front.csv").exists()


@needs("g++")
@pytest.mark.slow
def test_the_networks_of_the_corpus_agree_with_pytorch(corpus):
    for path in [*(corpus / "ansor/networks").iterdir(), *corpus.glob("ansor/logs/*hashed*")]:
        log = load_sketches(path)
        tasks = {json.dumps(record.call): record.task for record in log.records}
        assert sum(map(bool, tasks.values())) >= 0.9 * len(tasks)
        left_out = (record for record in log.records if not record.task)
        assert all(len(each.call) == 3 or "is a pool" in each.unsupported for each in left_out)  # so no convolution
        for sketch in log:
            assert_equals_pytorch(sketch)
