"""Loaded winners, through OpenCL and C."""

import gzip
import json
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, c_tuning

import kernel_tuner_ext as kte
from kernel_tuner_ext.analysis.picks import find_picks
from kernel_tuner_ext.caches import read_cache, read_document
from kernel_tuner_ext.errors import CacheError, InputError
from kernel_tuner_ext.files import cache_folder
from kernel_tuner_ext.runtime.winners import picked_record
from kernel_tuner_ext.sketches import Sketch
from kernel_tuner_ext.workflows.tune_sketches import TuneOptions, tune_sketches

pytestmark = pytest.mark.usefixtures("in_tmp_path")
RANDOM = np.random.default_rng(0)
A, B = RANDOM.random((8, 12), "f"), RANDOM.random((12, 4), "f")


def tuned(folder, *workloads):
    options = TuneOptions(budget=1, backend="opencl", baseline=False)
    return list(tune_sketches(list(map(Sketch.from_workload, workloads)), f"{folder}/", options))


@pytest.fixture(scope="module")
def caches(tmp_path_factory):
    return tuned(tmp_path_factory.mktemp("caches"), "matmul:8,12,4", "relu:16", "matmul:4,4,4", "matmul_nt:4,4,4")


@pytest.fixture(scope="module")
def matmul(caches):
    return kte.load(caches[0])


def test_a_generated_winner_allocates_its_output_or_takes_one(matmul):
    np.testing.assert_allclose(matmul(A, B), A @ B, rtol=1e-5)
    out = np.empty((8, 4), "f")
    assert matmul(A, B, out) is out
    np.testing.assert_allclose(out, A @ B, rtol=1e-5)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(matmul))(A, B), out)


def test_inputs_of_any_layout_and_alignment_are_right(matmul):
    shifted = np.zeros(A.size + 1, "f")[1:].reshape(A.shape)
    shifted[...] = A
    for a in (np.asfortranarray(A), np.repeat(A, 2, 1)[:, ::2], shifted, A[::-1], np.broadcast_to(A[0], A.shape)):
        np.testing.assert_allclose(matmul(a, B), a @ B, rtol=1e-5)


def test_tensors_give_a_tensor(matmul):
    torch = pytest.importorskip("torch")
    a, b = torch.tensor(A.T.copy()).T, torch.nn.Parameter(torch.tensor(B))
    with pytest.raises(InputError, match="no_grad"):
        matmul(a, b)
    with torch.no_grad():
        torch.testing.assert_close(matmul(a, b), a @ b)
        torch.testing.assert_close(matmul(a.contiguous()._neg_view(), b), -a @ b)
        with pytest.raises(InputError, match="another library"):
            matmul(a, B)
        with pytest.raises(InputError, match="meta"):
            matmul(a.to("meta"), b)


def test_a_repeated_call_skips_the_checks_only_for_tensors_that_would_pass_them(caches, monkeypatch):
    torch = pytest.importorskip("torch")
    matmul, a, b = kte.load(caches[0]), torch.tensor(A), torch.nn.Parameter(torch.tensor(B))
    shifted = torch.zeros(A.size + 1)[1:].view_as(a).copy_(-a)
    with torch.no_grad():
        first = matmul(a, b)
        with monkeypatch.context() as patch:
            patch.setattr(matmul, "_call", None)
            torch.testing.assert_close([matmul(2 * a, b), first], [2 * a @ b, a @ b])
        for other in (a.T.contiguous().T, a._neg_view(), shifted, a[:1].expand_as(a)):
            torch.testing.assert_close(matmul(other, b), other @ b)
        for other in (a.double(), a[:4], a.T, A, None):
            with pytest.raises(InputError):
                matmul(other, b)
        assert matmul(a, b, first) is first
    with pytest.raises(InputError, match="no_grad"):
        matmul(a, b)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((A,), r"takes \(A, B\) or \(A, B, C\), and got 1"),
        ((A.T, B), r"A: float32\[8, 12\], and got float32\[12, 8\]"),
        ((A, B.astype("d")), "got float64"),
        ((A, B.astype(">f4")), "got >f4"),
        ((A, B.tolist()), "got list"),
        ((1, 2), "got none"),
        ((np.ma.masked_array(A), B), "mask"),
        ((A, B, np.empty((4, 8), "f").T), "contiguous"),
        ((A, B, np.frombuffer(np.zeros(32, "f").data.toreadonly(), "f").reshape(8, 4)), "read-only"),
        ((A, B, A.ravel()[4:36].reshape(8, 4)), "A and C share memory"),
    ],
)
def test_wrong_arguments_are_refused(matmul, given, message):
    with pytest.raises(InputError, match=message):
        matmul(*given)


def test_threads_do_not_mix_their_arguments(matmul):
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda factor: matmul(A * np.float32(factor), B), range(200)))
    np.testing.assert_allclose(results, [factor * A @ B for factor in range(200)], rtol=1e-5)


def test_a_folder_chooses_by_shape_and_never_guesses(caches):
    (caches[0].parent / "notes.json").write_text("[]")
    folder = kte.load(caches[0].parent)
    np.testing.assert_allclose(folder(A, B), A @ B, rtol=1e-5)
    np.testing.assert_array_equal(folder(np.full(16, -1, "f")), np.zeros(16))
    with pytest.raises(InputError, match=r"matmul_4_4_4\.json and matmul_nt_4_4_4\.json take"):
        folder(B[:4], B[:4])
    with pytest.raises(InputError, match=r"(?s)No cache .* \(float32\[12, 4\]\).*relu.*notes\.json"):
        folder(B)


def test_a_winner_with_several_launches_gets_its_workspace():
    (cache,) = tuned(".", "reduction:[65536],0")
    kernel, values = kte.load(cache), RANDOM.integers(-4, 5, 65536).astype("f")
    assert kernel.kernel.workspace_bytes
    assert kernel(values) == values.sum()


@pytest.mark.filterwarnings("ignore:.*measured with other code")
@pytest.mark.parametrize("name", ["matmul", "reduction"])
def test_a_cache_of_format_1_is_generated_again(name):
    kernel = kte.load(ROOT / f"tests/caches/stored/sketches_format1/{name}.json")
    inputs = [RANDOM.random(each.shape, "f") for each in kernel.arguments[:-1]]
    result = kernel(*inputs)
    assert result.sum() == pytest.approx((inputs[0] @ inputs[1] if name == "matmul" else inputs[0]).sum(), 1e-4)


def test_energy_from_power_goes_by_the_time_under_load():
    rows = {"1": {"x": 1, "time": 1, "sustained_time": 3, "Watt": 50}, "2": {"x": 2, "time": 2, "Watt": 50}}
    (path := Path("c.json")).write_text(json.dumps({"tune_params_keys": ["x"], "cache": rows}))
    assert picked_record(path, read_document(path), "least-energy", 5, None) == 1
    assert find_picks(read_cache(path))["least-energy"].record == 1


def test_the_picks_are_those_of_the_analysis():
    path = ROOT / "caches/conv2d_h100.json.gz"
    document, table = read_document(path), read_cache(path)
    for within, cap in ((5, 300), (40, 250)):
        for name, pick in find_picks(table, within_percent=within, power_cap_w=cap).items():
            limits = within if name == "within" else 5, cap if name == "power-cap" else None
            assert picked_record(path, document, name, *limits) == pick.record


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pick": "best"}, "no pick 'best'"),
        ({"pick": "least-energy"}, "Choose from: fastest"),
        ({"pick": 7}, "no row 7"),
        ({"power_cap": 300}, "go together"),
        ({"within": 2}, "goes with the pick within"),
        ({"constants": {"filter": A}}, "constants="),
    ],
)
def test_wrong_options_are_refused(caches, options, message):
    with pytest.raises(InputError, match=message):
        kte.load(caches[0], **options)


def test_an_edited_source_is_not_run(caches):
    Path("edited.json").write_text(caches[0].read_text().replace("__kernel", " __kernel"))
    with pytest.raises(CacheError, match="not the one that was measured"):
        kte.load("edited.json")


def test_a_c_function_takes_its_arguments_or_only_its_inputs():
    kte.tune_kernel(**c_tuning(), cache="c.json")
    kernel, values = kte.load("c.json"), RANDOM.random(64, "f")
    assert kernel.row["x"] == 0
    np.testing.assert_array_equal(kernel(values), 2 * values)
    assert kernel(out := np.empty(64, "f"), values) is out
    with pytest.raises(InputError, match="may write argument 1"):
        kernel(np.repeat(values, 2)[::2])


AXPY = """
    __kernel void axpy(__global float *y, __global int *count, __global const float *x, float a, int n) {
        int i = get_global_id(0);
        if (i < n) { y[2 * i] += a * x[i]; atomic_inc(count); }
    }"""


def test_a_users_kernel_keeps_its_scalars_its_order_and_its_zeros():
    x, y = RANDOM.random(20, "f"), np.asfortranarray(RANDOM.random((2, 20), "f"))
    arguments = [y, np.zeros(1, "i"), x, np.float32(2), np.int32(20)]
    answer = [np.array([y[0] + 2 * x, y[1]]), np.int32([20]), None, None, None]
    kte.tune_kernel("axpy", AXPY, 20, arguments, {"block_size_x": [8]}, answer=answer, cache="axpy.json", quiet=True)
    kernel, own = kte.load("axpy.json"), np.zeros((2, 20), "f", order="F")
    result, count = kernel(own, x, 3.0, 20)
    assert result is own and count == 20
    kernel(own, x)
    np.testing.assert_allclose(own, [5 * x, 0 * x], rtol=1e-6)
    with pytest.raises(InputError, match="argument 4 = 20, and got 40"):
        kernel(own, x, 3.0, 40)
    with pytest.raises(InputError, match="in F order"):
        kernel(np.zeros((2, 20), "f"), x)


def test_a_changed_header_is_not_compiled_in():
    Path("factor.h").write_text("#define FACTOR 2\n")
    tuning = c_tuning()
    tuning["kernel_source"] = '#include "factor.h"\n' + tuning["kernel_source"].replace("2 *", "FACTOR *")
    kte.tune_kernel(**tuning, cache="c.json")
    Path("factor.h").write_text("#define FACTOR 3\n")
    with pytest.raises(CacheError, match=r"factor\.h"):
        kte.load("c.json")(np.ones(64, "f"))
    Path("factor.h").write_text("#define FACTOR 2\n")
    assert kte.load("c.json")(np.ones(64, "f"))[0] == 2


def test_a_second_process_needs_no_compiler_and_no_heavy_import():
    kte.tune_kernel(**c_tuning(), cache="c.json")
    kte.load("c.json")(np.ones(64, "f"))
    code = "import sys, numpy, kernel_tuner_ext as kte; print(kte.load('c.json')(numpy.ones(64, 'f'))[0], *sys.modules)"
    result, *modules = subprocess.check_output(
        [sys.executable, "-c", code], text=True, env={"PATH": "/nowhere", "KTE_CACHE_DIR": cache_folder()}
    ).split()
    assert result == "2.0"
    assert {"pandas", "kernel_tuner", "scipy", "ml_dtypes"} & set(modules) == set()

    (binary,) = (cache_folder() / "binaries").iterdir()
    binary.write_bytes(binary.read_bytes()[:-100])
    assert kte.load("c.json")(np.ones(64, "f"))[0] == 2
    shutil.rmtree(cache_folder() / "binaries")
    (cache_folder() / "binaries").touch()
    assert kte.load("c.json")(np.ones(64, "f"))[0] == 2


def test_a_cache_without_its_kernel_says_what_to_do():
    kte.tune_kernel(**c_tuning(), cache="c.json")
    stored = json.loads(Path("c.json").read_text())
    old = {key: value for key, value in stored.items() if key not in ("interface", "kernels")}
    Path("c.json").write_text(json.dumps(old))
    with pytest.raises(InputError, match="once more"):
        kte.load("c.json")
    kte.tune_kernel(**c_tuning(), cache="c.json")
    Path("c.json.gz").write_bytes(gzip.compress(Path("c.json").read_bytes()))
    assert kte.load("c.json.gz")(np.ones(64, "f"))[0] == 2
    with pytest.raises(InputError, match="lacks the source of that row"):
        kte.load("c.json", 1)


@pytest.mark.parametrize(
    ("options", "top"), [(["-include", "inc/two.h"], ""), (["-isystem", "inc"], "#include <two.h>")]
)
def test_a_header_that_an_option_brings_is_watched(options, top):
    (header := Path("inc/two.h")).parent.mkdir()
    header.write_text("#define TWO 2\n")
    given = c_tuning(tune_params={"x": [0]}, cache="c.json", compiler_options=options)
    given["kernel_source"] = top + given["kernel_source"].replace("2 * in", "TWO * in")
    kte.tune_kernel(**given)
    header.write_text("#define TWO 3\n")
    with pytest.raises(CacheError, match=r"two\.h"):
        kte.tune_kernel(**given)


def test_the_hosts_arrays_are_checked_before_they_go_to_a_gpu():
    kte.tune_kernel(**c_tuning(tune_params={"x": [0]}, cache="c.json"))
    kernel, values = kte.load("c.json"), np.ones(64, "f")
    kernel._is_on_gpu = True
    with pytest.raises(InputError, match="share memory"):
        kernel(values, values)
    with pytest.raises(InputError, match="read-only"):
        kernel(np.broadcast_to(values[:1].copy(), 64), values)


def test_a_header_that_newly_shadows_the_systems_is_a_change_unless_format_1_did_not_record_it():
    given = c_tuning(tune_params={"x": [0]}, cache="c.json", compiler_options=["-isystem", "inc"])
    kte.tune_kernel(**given)
    Path("inc").mkdir()
    Path("inc/unistd.h").write_text("#include_next <unistd.h>\n")
    with pytest.raises(CacheError, match=r"unistd\.h"):
        kte.tune_kernel(**given)
    Path("c.json").write_text(json.dumps(json.loads(Path("c.json").read_text()) | {"kte_format": 1}))
    assert len(kte.tune_kernel(**given)[0]) == 1
