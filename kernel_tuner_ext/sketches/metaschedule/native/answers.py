"""Inputs for a function, and what it makes of them on the CPU, without a schedule.

Kernels are timed on random values. Rounding hides one term of a long sum of those, and nearly every term of a maximum,
so a function with a reduction gets further checks.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import tvm
from tvm import tirx
from tvm.s_tir import SBlock

from kernel_tuner_ext.compiler.exact_sums import EXACT_TOLERANCE
from kernel_tuner_ext.core import Data
from kernel_tuner_ext.core.memory import require_host_memory
from kernel_tuner_ext.dtypes import dtype_named
from kernel_tuner_ext.errors import UnsupportedRecord
from kernel_tuner_ext.sketches.metaschedule.function import Function
from kernel_tuner_ext.sketches.metaschedule.native.modules import find, module_of

MAX_FLOPS = 2**41
"""One CPU core takes most of an hour for so many, without a schedule."""

_TOLERANCES = {"float16": 2e-2, "float32": 1e-4, "float64": 1e-11}
"""Relative to the largest output: the answer is summed in the function's own precision, and in another order."""

_LARGEST_WHOLES = (15, 3, 1)
"""Whole inputs go up to the first of these with which sums stay exact. Larger ones show more misplaced terms."""

_SIGMAS = 8
"""Any part of a sum of n terms with random signs stays within so many times the square root of n of their size."""

_COPIES = 4
"""Of each set of arguments: ours, TVM's, and two on the way to the measuring process."""

_Draw = Callable[[np.random.Generator, Sequence[int]], np.ndarray]


def random_data(task: Function) -> Data:
    """Inputs are uniform in [-1, 1), or in [0.1, 1) if the answer would not be finite."""
    function = _Reference(task)
    for lowest in (-1.0, 0.1):
        if data := function.run(partial(_uniform, lowest)):
            exact = list(function.exact_checks())
            # Those show every term, so the tolerance here can grow with a long sum's rounding.
            atol = max(data.atol, function.eps * function.terms / 8 * _largest(data) if exact else 0)
            return dataclasses.replace(data, atol=atol, checks=[*exact, *function.peak_checks(lowest)])
    raise UnsupportedRecord("it is not finite for random inputs, so kernels could not be checked against it.")


class _Reference:
    """The function, built for the CPU, with what its blocks tell about its reductions."""

    def __init__(self, task: Function) -> None:
        self._arguments, module = task.arguments, module_of(task.stored)
        self._blocks = [block for block in find(module["main"].body, SBlock) if block.name_hint != "root"]
        self._reductions = [block for block in self._blocks if _terms(block) > 1]
        self.terms = math.prod(map(_terms, self._reductions))
        written = {str(region.source.dtype) for block in self._blocks for region in block.writes}
        self.eps = max((float(np.finfo(name).eps) for name in written & set(_TOLERANCES)), default=0.0)

        size = sum(math.prod(each.shape) * dtype_named(each.dtype).itemsize for each in task.arguments)
        purpose, remedy = f"Checking {task.title}", "Tune a smaller workload, such as one batch."
        require_host_memory(_COPIES * size * (3 if self._reductions else 1), purpose, remedy)
        if task.flops > MAX_FLOPS:
            raise UnsupportedRecord(f"it has {task.flops:.2g} FLOPs, over the limit of {MAX_FLOPS:.2g}. {remedy}")
        self._built = tirx.build(module, target="llvm")

    def run(self, draw: _Draw, *, least_integer: int = 0, first_sign: int = 1) -> Data | None:
        """Drawn data, or None if its answer is not finite. Outputs start as NaN, unless the function reads them."""
        first = next((each for each in self._arguments if each.role == "input"), None)
        for is_poisoned in (True, False):
            rng, given = np.random.default_rng(0), []
            for each in self._arguments:
                if each.dtype not in _TOLERANCES:  # an integer may be an index
                    values = rng.integers(least_integer, 2, each.shape)
                elif is_poisoned and each.role == "output":
                    values = np.full(each.shape, np.nan)
                else:
                    values = draw(rng, each.shape) * (first_sign if each is first else 1)
                given.append(np.asarray(values).astype(dtype_named(each.dtype)))
            tensors = list(map(tvm.runtime.tensor, given))
            self._built(*tensors)
            pairs = zip(tensors, self._arguments, strict=True)
            answer = [tensor.numpy() if each.role == "output" else None for tensor, each in pairs]
            if math.isfinite(largest := _largest(Data(given, answer))):
                share = max(_TOLERANCES.get(each.dtype, 0.0) for each in self._arguments if each.role == "output")
                return Data(given, answer, share * largest)
        return None

    def exact_checks(self) -> Iterator[Data]:
        """Whole numbers other than zero, if the function's sums of those are the same in any order."""
        bodies = (block.body for block in self._reductions)
        combiners = {type(body.value) if isinstance(body, tirx.BufferStore) else None for body in bodies}
        if tirx.Add not in combiners or combiners - {tirx.Add, tirx.Max, tirx.Min}:  # an argmax would have ties
            return
        after = 1 + max(n for n, block in enumerate(self._blocks) if _terms(block) > 1)
        summed, epilogue = self._blocks[:after], self._blocks[after:]
        if any(map(_scales, summed)) or any(map(_calls, summed)):
            return
        degree = max(2, sum(each.role == "input" for each in self._arguments))
        most = 2 / self.eps if self.eps else math.inf  # every whole number up to here is a float
        for largest in _LARGEST_WHOLES:
            draw, fits = partial(_whole, largest), _SIGMAS * self.terms**0.5 * largest**degree <= most
            if not (data := fits and self.run(draw, least_integer=1)):
                continue
            # A mean's sum is larger than its output by the number of terms.
            if _largest(data) * (self.terms if any(map(_scales, epilogue)) else 1) <= most / 2:
                yield self._tightened(data, epilogue, largest)
                is_clamped = any(find(block.body, tirx.Max) + find(block.body, tirx.Min) for block in epilogue)
                if is_clamped and (negated := self.run(draw, least_integer=1, first_sign=-1)):
                    yield self._tightened(negated, epilogue, largest)
                return

    def _tightened(self, data: Data, epilogue: Sequence[Any], largest: int) -> Data:
        """The tolerance for exact sums, which only the epilogue may round."""
        if any(map(_calls, epilogue)):
            return data
        if not any(map(_scales, epilogue)):
            return dataclasses.replace(data, atol=EXACT_TOLERANCE, rtol=0.0)
        may_cancel = any(find(block.body, tirx.Add) + find(block.body, tirx.Sub) for block in epilogue)
        return dataclasses.replace(data, atol=4 * self.eps * (_largest(data) + may_cancel * largest**2), rtol=0.0)

    def peak_checks(self, lowest: float) -> Iterator[Data]:
        """For a maximum or a minimum: the extremes are the tensors' ends, and once all values are negative."""
        if any(find(block.body, kind) for block in self._reductions for kind in (tirx.Max, tirx.Min, tirx.Select)):
            draws = partial(_with_ends, lowest, [0, -1], 0), partial(_with_ends, lowest, [-1, 0], 3 * (lowest < 0))
            yield from filter(None, map(self.run, draws))


def _uniform(lowest: float, rng: np.random.Generator, shape: Sequence[int]) -> np.ndarray:
    return rng.uniform(lowest, 1, shape)


def _whole(largest: int, rng: np.random.Generator, shape: Sequence[int]) -> np.ndarray:
    values = rng.integers(-largest, largest, shape, np.int8)
    return values + (values >= 0)


def _with_ends(
    lowest: float, ends: list[int], shift: int, rng: np.random.Generator, shape: Sequence[int]
) -> np.ndarray:
    """The least and the largest value are at the two `ends`."""
    values = _uniform(lowest, rng, shape)
    values.flat[ends] = min(1.75 * lowest, lowest / 2), 1.75
    return values - shift


def _terms(block: Any) -> int:
    return math.prod(int(axis.dom.extent) for axis in block.iter_vars if axis.iter_type == tirx.IterVar.CommReduce)


def _scales(block: Any) -> bool:
    """Whether it divides, or has a constant that is not a whole number."""
    constants = find(block.body, tirx.FloatImm)
    return bool(find(block.body, tirx.Div)) or not all(float(each.value).is_integer() for each in constants)


def _calls(block: Any) -> bool:
    """Whether it uses a function such as `exp`, which devices round differently."""
    names = (call.op.name if isinstance(call.op, tvm.ir.Op) else "" for call in find(block.body, tvm.ir.Call))
    return any(name.rpartition(".")[2] not in ("if_then_else", "fabs") for name in names)


def _largest(data: Data) -> float:
    """Of the outputs that are floats. It is NaN if any of them is."""
    floats = (array for array in data.answer or () if array is not None and array.dtype.kind == "f")
    return float(np.max([0.0, *(np.abs(array).max() for array in floats)]))
