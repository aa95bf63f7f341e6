"""The backend for a GPU, on a stand-in whose memory is the host's and whose graphs are plain calls."""

import contextlib
import time

import ml_dtypes
import numpy as np
import pytest

import kernel_tuner_ext as kte
from kernel_tuner_ext.backends import spec
from kernel_tuner_ext.backends.python import driver, resident
from kernel_tuner_ext.backends.python.arrays import Storage
from kernel_tuner_ext.backends.python.gpu import GpuBackend
from kernel_tuner_ext.backends.python.host import Device

torch = pytest.importorskip("torch")


@pytest.fixture
def gpu(monkeypatch):
    from kernel_tuner_ext.backends.python.with_torch import TorchBackend

    class StandIn(TorchBackend):
        cache_bytes, stream, current, nodes, busy_s, refusal = 1 << 12, 1, 1, 1, 0.0, None
        pending_s = waking_s = 0.0
        device_info, settle = GpuBackend.device_info, lambda self: None

        def __init__(self):
            GpuBackend.__init__(self, Device("Stand-in"), 0)
            self._device = "cpu"

        def on_stream(self, stream):
            return contextlib.nullcontext()

        def address_of(self, stream):
            return stream

        def current_streams(self):
            return {self.current}

        def synchronize(self):
            if seconds := self.pending_s + self.waking_s:
                time.sleep(seconds)
            self.pending_s = 0.0

        def capture(self, queue):
            if self.refusal:
                raise RuntimeError(self.refusal)
            queue()
            self.pending_s = self.busy_s
            return queue

        def mark(self):
            return time.perf_counter()

        def elapsed_ms(self, start, end):
            return 1000 * (end - start)

    backend, fork = StandIn(), torch.random.fork_rng
    for module in (spec, resident):
        monkeypatch.setattr(module, "open_for_functions", lambda device: backend)
    monkeypatch.setattr(torch.random, "fork_rng", lambda gpus: fork([]))
    monkeypatch.setattr(driver, "captured_nodes", lambda stream: backend.nodes)
    monkeypatch.setattr(driver, "is_captured", lambda stream: stream == 1)
    return backend


def test_it_says_why_it_cannot_replay_a_graph(gpu):
    def elsewhere():
        gpu.current = 2
        gpu.current = 1

    def reason(function=int, **state):
        vars(gpu).update({"nodes": 1, "busy_s": 0, "waking_s": 0, "refusal": None} | state)
        return kte.measure(function, seconds=0.01).eager

    assert reason() is reason(waking_s=0.001) is None
    assert reason(nodes=0) == "it queues no work on the GPU"
    assert reason(refusal="no sync\nadvice") == "it cannot be captured in a CUDA graph (no sync)"
    assert (
        reason(elsewhere) == reason(busy_s=0.001) == "it queues work on a stream that does not wait for the current one"
    )


@pytest.mark.parametrize("l2", ["warm", "cold"])
def test_tuning_in_the_devices_memory(gpu, monkeypatch, l2):
    monkeypatch.setattr(Storage, "marked", lambda storage, contents: contents)
    x = torch.rand(33, 3).bfloat16()

    def scale(x, factor):
        return x.mul_(factor).T, torch.tensor(factor)

    rows, _ = kte.tune_function(scale, [x[1:]], {"factor": [3, 2]}, answer=(2 * x[1:].T, 2), l2=l2, quiet=True)
    assert rows[0]["error_reason"].startswith("wrong answer: result 0")
    assert rows[1]["restored_arguments"] == [0] and "eager" not in rows[1] and "error_reason" not in rows[1]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, np.float64, np.int8, bool])
def test_comparisons_on_the_device(gpu, monkeypatch, dtype):
    from kernel_tuner_ext.backends.base import comparable

    monkeypatch.setattr("kernel_tuner_ext.backends.python.gpu._COMPARED_ELEMENTS", 4)
    like = np.ones(11, dtype)
    (buffer,), other = gpu.upload([like]), np.array([*like[1:], 0], dtype)
    kept = gpu.snapshot(buffer, like)
    assert gpu.sole_value(kept, like) == 1 and gpu.sole_value(gpu.keep(other), like) is None
    for values in (like, other):
        gpu.restore(buffer, values)
        assert gpu.equals(buffer, like, kept) == (values is like)
        assert all(gpu.matches(buffer, like, gpu.keep(comparable(like)), x, x) == (values is like) for x in (0, 0.1))
