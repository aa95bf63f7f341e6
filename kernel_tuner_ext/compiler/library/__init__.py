"""The calls with which a vendor's library computes a workload. They are found from its maths, not from its name."""

import importlib
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from kernel_tuner_ext.backends.cublas import CublasGemm, Operand
from kernel_tuner_ext.backends.cupy_function import CupyFunction
from kernel_tuner_ext.backends.pytorch import TorchFunction
from kernel_tuner_ext.compiler.ir import ACCUMULATOR, Tensor, Workload, extent, without_divisions
from kernel_tuner_ext.compiler.library.calls import Call, is_plain, plain_call
from kernel_tuner_ext.compiler.library.windows import window_call
from kernel_tuner_ext.compiler.templates.gemm import Matrix, as_gemm, is_contraction
from kernel_tuner_ext.core import Candidate
from kernel_tuner_ext.core.baseline import Baseline

MAX_ERRORS = {"float32": 1e-4, "tf32": 5e-3, "float16": 5e-3, "bfloat16": 4e-2}
"""Of the answer's norm: about five roundings to the type. In float32, Winograd's error is within it and TF32's not."""


def baselines_of(workload: Workload) -> list[Baseline]:
    """PyTorch's, and then cuBLAS's or CuPy's where there is one."""
    whole, error = without_divisions(workload), MAX_ERRORS[workload.dtype]
    has_plain_epilogue = all(map(is_plain, whole.epilogue_reads))
    call = (window_call(whole) or plain_call(whole)) if has_plain_epilogue else None
    found = [Baseline("PyTorch", _torch_variants(call) if call else {}, error, "torch")]
    if gemm := _cublas_gemm(workload):
        found.append(Baseline("cuBLAS", {"GEMM": gemm}, error))
    elif call and call.suits_cupy:
        found.append(Baseline("CuPy", {call.name: CupyFunction(call.name, call)}, error))
    return found


def _torch_variants(call: Call) -> dict[str, Candidate]:
    layouts = {call.name: False} | ({f"{call.name}, channels last": True} if call.has_channels_last else {})
    workload, function = call.workload, partial(_call_torch, call)
    return {
        name: TorchFunction(name, function, partial(_arrange, call, is_last), workload.dtype == "tf32")
        for name, is_last in layouts.items()
    }


def _arrange(call: Call, channels_last: bool, *arrays: Any) -> Sequence[Any]:
    """OpenCL's buffers come as bytes."""
    torch = importlib.import_module("torch")

    def typed(array: Any, tensor: Tensor) -> Any:
        return array.reshape(-1).view(getattr(torch, tensor.storage.name)).reshape(tensor.shape)

    return call.operands(torch, list(map(typed, arrays, call.workload.inputs)), channels_last=channels_last)


def _call_torch(call: Call, *operands: Any) -> Any:
    return call.compute(importlib.import_module("torch"), operands)


def _cublas_gemm(workload: Workload) -> CublasGemm | None:
    if not (is_contraction(workload) and all(map(is_plain, workload.reads)) and workload.epilogue == ACCUMULATOR):
        return None
    gemm = as_gemm(workload)

    def operand(matrix: Matrix, argument: int) -> Operand | None:
        groups = (matrix.batch, matrix.rows, matrix.columns)
        batch, row, column = (matrix.strides[group[0]] if group else math.inf for group in groups)
        is_k_major = column == 1 or (column == math.inf and row != 1)
        leading = min(row, matrix.read.tensor.size) if is_k_major else min(column, matrix.read.tensor.size)
        if any(group[1:] for group in groups) or 0 in (row, column) or not (is_k_major or row in (1, math.inf)):
            return None
        leading = max(leading, extent(matrix.columns if is_k_major else matrix.rows))
        return Operand(argument, workload.dtype, int(leading), int(batch) if matrix.batch else 0, is_k_major)

    a, b = (operand(each, workload.inputs.index(each.read.tensor)) for each in (gemm.a, gemm.b))
    c = operand(gemm.output, len(workload.inputs))
    return CublasGemm(gemm.batch, gemm.m, gemm.n, gemm.k, a, b, c) if a and b and c and c.is_k_major else None
