"""Loaded winners and compiled models on a GPU."""

import subprocess
import sys
import threading

import numpy as np
import pytest
from support import ROOT

import kernel_tuner_ext as kte
from kernel_tuner_ext.caches import read_document
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.sketches import Sketch
from kernel_tuner_ext.workflows.tune_sketches import TuneOptions, tune_sketches

pytestmark = pytest.mark.gpu
torch = pytest.importorskip("torch")


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    options = TuneOptions(budget=16, objectives=["time"], baseline=False)
    return next(
        tune_sketches([Sketch.from_workload("matmul:128,4096,256,float16")], tmp_path_factory.mktemp("c"), options)
    )


@pytest.fixture
def factors():
    return [torch.randint(-1, 2, shape, device="cuda").half() for shape in ((128, 4096), (4096, 256))]


def test_every_row_is_right_on_tensors_of_any_layout(cache, factors):
    (a, b), rows = factors, read_document(cache).rows.values()
    shifted = torch.empty(a.numel() + 1, dtype=a.dtype, device="cuda")[1:].view_as(a).copy_(a)
    for number in (number for number, row in enumerate(rows) if "time" in row):
        kernel = kte.load(cache, number)
        for given in (a, -a, a.T.contiguous().T, shifted, a):
            assert torch.equal(kernel(given, b), (given.float() @ b.float()).half())


def test_cupy_and_numpy_get_their_own_kind(cache, factors):
    import cupy as cp

    kernel, expected = kte.load(cache), kte.load(cache)(*factors).cpu().numpy()
    with cp.cuda.Stream(non_blocking=True):
        np.testing.assert_array_equal(kernel(*(cp.asarray(x.cpu().numpy()) for x in factors)).get(), expected)
    np.testing.assert_array_equal(kernel(*(x.cpu().numpy() for x in factors)), expected)
    with pytest.raises(InputError, match="another device"):
        kernel(factors[0], factors[1].cpu())


def test_a_first_call_can_be_captured_or_come_from_a_new_thread(cache, factors):
    kernel, graph, (a, b), results = kte.load(cache), torch.cuda.CUDAGraph(), factors, []
    with torch.cuda.graph(graph):
        c = kernel(a, b)
    a.neg_()
    graph.replay()
    thread = threading.Thread(target=lambda: results.append(kte.load(cache)(a, b)))
    thread.start()
    thread.join()
    assert torch.equal(c, (a.float() @ b.float()).half()) and torch.equal(results[0], c)


def test_a_users_kernel_with_constant_memory(tmp_path):
    source = """__constant__ float w[1];
        __global__ void f(float *y, const float *x) { y[threadIdx.x] = w[0] * x[threadIdx.x]; }"""
    x, options = np.arange(32, dtype="f"), {"cmem_args": {"w": np.float32([2])}, "cache": tmp_path / "c.json"}
    kte.tune_kernel("f", source, 32, [0 * x, x], {"block_size_x": [32]}, answer=[2 * x, None], **options)
    kernel = kte.load(tmp_path / "c.json", constants={"w": np.float32([3])})
    assert kernel(torch.tensor(x).cuda()).tolist() == (3 * x).tolist()


MODEL = """
import sys, torch
import kernel_tuner_ext as kte
from networks import build
model, x = build(sys.argv[1], 1, "cuda", torch.float16)
with torch.no_grad():
    options = {"time_limit": 20, "budget": 4, "keep_pytorch": False}
    y, expected = torch.compile(model, backend=kte.backend, options=options)(x).float(), model(x).float()
    torch.backends.cudnn.allow_tf32 = False
    exact = model.float()(x.float() if x.is_floating_point() else x)
ours, eager = (float((each - exact).norm() / exact.norm()) for each in (y, expected))
print(f"From float32, ours is {ours:.2g} of the norm and eager {eager:.2g}", file=sys.stderr)
assert ours < 2 * eager
print([(each.fallback, each.is_stored) for each in kte.backend.reports])
"""


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "mobilenet_v2", "bert"])
def test_a_model_matches_eager_also_in_a_process_that_tunes_nothing(name):
    pytest.importorskip("transformers")
    code = f"import sys; sys.path[:0] = {[str(ROOT), str(ROOT / 'benchmarks')]}\n{MODEL}"
    outputs = [subprocess.check_output([sys.executable, "-c", code, name], text=True) for _ in range(2)]
    assert outputs == ["[(None, False)]\n", "[(None, True)]\n"]
