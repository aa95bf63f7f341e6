"""Sends calls through the compile pool for an H100 that is not there, and prints what happened as JSON."""

import json
import os
from dataclasses import replace
from pathlib import Path

import torch
import triton
import triton.language as tl
import tune_triton_attention as attention
import tune_triton_layer_norm as layer_norm
import tune_triton_matmul as matmul
from triton.backends.compiler import GPUTarget
from triton.language import constexpr
from triton.tools.tensor_descriptor import TensorDescriptor

from kernel_tuner_ext.backends.python.call import Call, FunctionCandidate
from kernel_tuner_ext.backends.python.triton_pool import TritonPrecompiler, _Driver
from kernel_tuner_ext.core import DeviceInfo
from kernel_tuner_ext.tuning.compile_pool import CompilePool

SCALE = tl.constexpr(2)


@triton.jit
def described_kernel(source, target, ROWS: constexpr):
    tl.store(target + tl.arange(0, ROWS), SCALE * tl.sum(source.load([0, 0]), 1))


def described(source, ROWS):
    assert source.base.is_cuda
    source.block_shape = [ROWS, 32]
    described_kernel[(1,)](source, torch.empty(ROWS, device="cuda"), ROWS)


def main():
    a, q = torch.ones(257, 256).half()[1:], torch.ones(1, 2, 64, 64).half()
    tile = {"ROWS": 128, "COLUMNS": 64, "DEPTH": 32, "BAND": 4}
    blocks = {"QUERIES": 64, "KEYS": 32, "LONGEST_FIRST": 1, "SKIPS_MASK": 1}
    calls = {
        "matmul": (matmul.matmul, (matmul.matmul_kernel, a, a), tile),
        "odd tile": (matmul.matmul, (matmul.matmul_kernel, a, a), tile | {"ROWS": 48}),
        "odd warps": (matmul.matmul, (matmul.matmul_kernel, a, a), tile | {"num_warps": 3}),
        "attention": (attention.attention, (attention.attention_kernel, q, q, q), blocks),
        "layer norm": (layer_norm.layer_norm, (layer_norm.layer_norm_kernel, a, a[0], a.ravel()[1:257]), {"ROWS": 2}),
        "described": (described, (TensorDescriptor.from_tensor(a, [1, 1]),), {"ROWS": 16}),
        "needs values": (lambda x: x.sum().item(), (a,), {}),
    }
    pool, errors = CompilePool(1, 300, TritonPrecompiler, forks=True), {}
    for name, (function, args, keywords) in calls.items():
        sent = Call(function, args, {}).sent
        sent = replace(sent, sizes=tuple((size, True) for size, _ in sent.sizes))
        build = pool.build(FunctionCandidate(sent, name, keywords), DeviceInfo.of_architecture(9.0))
        errors[name] = pool.fetch(build.result()).error
    pool.close()
    code = {file.stem: file.read_text() for file in Path(os.environ["TRITON_CACHE_DIR"]).glob("*/*.ptx")}

    hits = []
    triton.knobs.compilation.listener = lambda cache_hit, **_: hits.append(cache_hit)
    TritonPrecompiler()  # launches in this process now only look for their binaries
    triton.runtime.driver.set_active(_Driver(GPUTarget("cuda", 90, 32)))
    for function, args, keywords in (calls[name] for name in ("matmul", "attention", "layer norm")):
        function(*args, **keywords)
    print(json.dumps({"errors": errors, "ptx": code, "found by the caller": hits}))


if __name__ == "__main__":
    main()
