"""How far rounding can take a right kernel's output from the answer."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from kernel_tuner_ext.compiler.ir import Constant, Expression, Operation, Read, Tensor, Workload
from kernel_tuner_ext.dtypes import limits_of

EPSILON = float(np.finfo(np.float32).eps)
"""Of the accumulator and the epilogue."""

SIGMAS = 6
"""A sum of n terms with random signs is taken to stay within so many times the square root of n of their size."""

_TF32_EPSILON = 2.0**-10

_SMOOTH_SLOPE, _SMOOTH_EPSILONS = 1.13, 16
"""GELU's steepest slope, which is above SiLU's, and the error that OpenCL allows `erf`."""


class Bound(NamedTuple):
    """The largest magnitude of some values, and the largest error in one of them."""

    magnitude: float
    error: float = 0.0


def limits(tensor: Tensor) -> np.finfo:
    return limits_of(tensor.storage)


def highest(array: np.ndarray) -> float:
    """The largest magnitude. The -inf of a maximum over nothing but padding does not count."""
    lowest = float(array.min())
    return max(float(array.max()), -lowest) if lowest != -np.inf else highest(np.where(array > -np.inf, array, 0))


def tolerance(workload: Workload) -> float:
    """Of a float32 accumulator, for independent inputs in (-1, 1)."""
    # Summing n such products in float32, in any order, is off by up to about n epsilon.
    terms = workload.terms_per_output if workload.reduction == "sum" else 1
    return 4 * EPSILON * (terms + 2)


def accumulator_error(workload: Workload, magnitude: float) -> float:
    """The same for any workload, whose sums reach this magnitude."""
    error, terms = tolerance(workload), workload.terms_per_output
    if workload.reduction == "max" or (workload.dtype == "float32" and not workload.repeats_a_tensor):
        return error
    # Errors add up instead of cancelling where terms have one sign, and in tensor cores, which round towards zero.
    magnitude = max(magnitude, terms**0.5 / workload.divisor)
    error += EPSILON * magnitude * terms / 4
    if workload.dtype == "tf32" and workload.reuses_inputs:
        error += len(workload.reads) * _TF32_EPSILON * (magnitude + terms**0.5)
    return error


def output_error(workload: Workload, magnitude: float, sizes: Mapping[Tensor, float], *, is_exact: bool) -> float:
    """Before the output is rounded, for sums of this magnitude and epilogue inputs of these `sizes`."""
    error = 3 * EPSILON * magnitude * (workload.divisor > 1) if is_exact else accumulator_error(workload, magnitude)
    underflow = float(limits(workload.output).smallest_subnormal) / 2
    return bound(workload.epilogue, Bound(magnitude, error), sizes).error + underflow


def bound(node: Expression, accumulator: Bound, magnitudes: Mapping[Tensor, float]) -> Bound:
    """Of a part of an epilogue, given the magnitudes of the tensors that it reads."""
    if isinstance(node, Read):
        return Bound(magnitudes[node.tensor])
    if isinstance(node, Constant):
        return Bound(abs(node.value), EPSILON * abs(node.value))
    if not isinstance(node, Operation):
        return accumulator
    a, *others = (bound(operand, accumulator, magnitudes) for operand in node.operands)
    if node.name in ("relu", "relu6"):
        return Bound(min(a.magnitude, 6), min(a.error, 6)) if node.name == "relu6" else a
    if not others:
        return Bound(a.magnitude, _SMOOTH_SLOPE * a.error + _SMOOTH_EPSILONS * EPSILON * a.magnitude)
    (b,) = others
    magnitude, error = a.magnitude + b.magnitude, a.error + b.error
    if node.name == "*":
        magnitude, error = a.magnitude * b.magnitude, a.magnitude * b.error + (b.magnitude + b.error) * a.error
    return Bound(magnitude, error + EPSILON / 2 * magnitude)
