"""Inputs for a workload, with answers and tolerances under which one lost, doubled or misplaced term shows.

Kernels are timed on random values with full mantissas. In float32 those stay far enough from zero for every term to
exceed the tolerance, unless the sum is too long for that. Otherwise a further check uses `exact_sums`. An activation
hides negative sums, so it is also checked with the signs reversed. A maximum shows only its largest term, so peaks are
planted at one position of the window after another.
"""

import dataclasses
import math

import numpy as np

from kernel_tuner_ext.compiler.evaluate import accumulate, apply_epilogue, uses_blas
from kernel_tuner_ext.compiler.exact_sums import EXACT_TOLERANCE, added_inputs, exact_inputs, scaled_input, times_read
from kernel_tuner_ext.compiler.ir import Constant, Operation, Tensor, Workload
from kernel_tuner_ext.compiler.rounding import (
    SIGMAS,
    Bound,
    bound,
    highest,
    limits,
    output_error,
    tolerance,
)
from kernel_tuner_ext.core import Data
from kernel_tuner_ext.core.memory import require_host_memory
from kernel_tuner_ext.core.problem import RELATIVE_TOLERANCE
from kernel_tuner_ext.errors import InputError

MAX_TERMS = {True: 2**43, False: 2**37}
"""The terms of all outputs together, by whether BLAS sums them. NumPy takes minutes for so many."""

_WIDEST_GAP = 0.25
"""Values that had to be further from zero than this would no longer be ordinary ones to time a kernel on."""

MOST_SHRINKINGS = 6
"""Inputs are quartered up to so many times for the output to fit its type. Smaller ones would underflow float16."""

PEAK_HEIGHTS, PEAK_SHIFT = (1.25, 2.0), -3
"""Peaks lie above all other inputs. The shift makes all of them negative."""

_MOST_PEAKS = 1 << 16
"""In one set of inputs. An exported project lists them."""

_MOST_PEAK_SETS, _PEAK_SETS_BYTES = 64, 64 << 20
"""The most sets of inputs for a maximum, and their size together if they are over three. Each costs a launch."""


def random_data(workload: Workload, seed: int = 0) -> Data:
    """Random inputs to time kernels on, an output poisoned with NaN, the answer, and the further `checks`."""
    require_room(workload)
    rng, gap = np.random.default_rng(seed), smallest_input(workload)
    if workload.reduction == "max":
        peaks = enumerate(peak_positions(workload))
        first, *checks = (_with_peaks(workload, rng, positions, is_negative=n > 0) for n, positions in peaks)
        return dataclasses.replace(first, checks=checks)
    inputs, sums = _in_range(workload, _uniform(workload, rng, gap or 0))
    sets, term = [_data(workload, inputs, sums)], None
    if gap is None:
        inputs, sums, term = exact_inputs(workload, rng)
        sets.append(_data(workload, inputs, sums, term))
    if needs_both_signs(workload):
        scaled, signed = scaled_input(workload), reversed_inputs(workload)
        inputs = [-array if tensor in signed else array for tensor, array in zip(workload.inputs, inputs, strict=True)]
        sets.append(_data(workload, inputs, sums * (-1) ** times_read(workload, scaled), term))
    return dataclasses.replace(sets[0], checks=sets[1:])


def single_data(workload: Workload) -> Data:
    """The one set that shows most faults, for stock Kernel Tuner, which checks and times on the same arguments.

    Its `atol` is enough without `rtol`, which Kernel Tuner does not take.
    """
    data = random_data(workload)
    data = data.checks[0] if smallest_input(workload) is None else data
    assert data.answer is not None
    return dataclasses.replace(data, atol=data.atol + max(0, data.rtol - RELATIVE_TOLERANCE) * highest(data.answer[-1]))


def smallest_input(workload: Workload) -> float | None:
    """The magnitude above which inputs make every term exceed the tolerance, or None if that takes exact sums."""
    terms = workload.terms_per_output
    if workload.reduction == "max" or terms == 1:
        return 0.0
    nodes = list(workload.epilogue.nodes())
    is_scaled = any(isinstance(x, Constant) or (isinstance(x, Operation) and x.name == "*") for x in nodes)
    if is_scaled or workload.activations - {"relu"} or workload.dtype != "float32" or workload.repeats_a_tensor:
        return None
    added = RELATIVE_TOLERANCE * len(workload.epilogue_reads)
    allowed = workload.divisor * (tolerance(workload) + added) + RELATIVE_TOLERANCE * SIGMAS * terms**0.5
    gap = (3 * allowed) ** (1 / len(workload.reads))  # a ReLU may hide half of a term, and the kernel rounds too
    return gap if gap <= _WIDEST_GAP else None


def peak_positions(workload: Workload) -> list[np.ndarray]:
    """For each set of inputs of a maximum, the row-major positions of its peaks in the input.

    Each peak is in the window of another output, and at another term: the last, the first, and then random ones.
    """
    (read,), terms, outputs = workload.reads, workload.terms_per_output, workload.output.size
    count, each = _peak_counts(workload)
    rng, inner = np.random.default_rng(0), max(0, terms - 2)
    order = np.concatenate([[terms - 1, 0], 1 + rng.choice(inner, min(inner, count * each), replace=False)])
    # Each output is drawn from its own stretch of them, so that few windows overlap.
    owners = np.arange(each) * outputs // each + rng.integers(outputs // each, size=(count, each))
    at = dict(zip(workload.axes, np.unravel_index(owners, workload.output.shape), strict=True))
    extents = [axis.extent for axis in workload.reduce_axes]
    at |= zip(workload.reduce_axes, np.unravel_index(np.resize(order, owners.shape), extents), strict=True)
    coordinates = []
    for index in read.indices:
        value = sum((at[axis] * step for axis, step in index.terms), np.full(owners.shape, index.offset))
        coordinates.append(value % index.divisor if index.remainder else value // index.divisor)
    return list(np.ravel_multi_index(coordinates, read.tensor.shape, mode="clip"))


def require_room(workload: Workload) -> None:
    """Refuse a workload whose data would not fit the host's memory, or whose answer would take too long."""
    shapes = ", ".join("x".join(map(str, tensor.shape)) for tensor in workload.inputs)
    purpose, remedy = f"Checking {workload.name}({shapes})", "Tune a smaller workload, such as one batch."
    require_host_memory(needed_bytes(workload), purpose, remedy)
    terms, most = workload.output.size * workload.terms_per_output, MAX_TERMS[uses_blas(workload)]
    if terms > most:
        raise InputError(f"{purpose} takes {terms:.2g} terms, over the limit of {most:.2g}. {remedy}")


def needed_bytes(workload: Workload) -> int:
    """Of the host's memory, while `random_data` runs."""
    sets = 1 + (smallest_input(workload) is None) + needs_both_signs(workload)
    sets = _peak_counts(workload)[0] if workload.reduction == "max" else sets
    answer, copies = 8 * workload.output.size, 0
    for read in workload.reads:  # padded, and then in float64 and transposed for BLAS
        spans = (max(n, i.highest + 1) - min(0, i.offset) for i, n in zip(read.indices, read.tensor.shape, strict=True))
        copies += 4 * math.prod(spans) * read.is_padded + 16 * read.tensor.size * bool(workload.reduce_axes)
    return sets * (workload.tensor_bytes + answer) + answer + copies


def _peak_counts(workload: Workload) -> tuple[int, int]:
    """The sets of inputs for a maximum, and the peaks in each."""
    each = min(workload.terms_per_output, workload.output.size, _MOST_PEAKS)
    most = min(_MOST_PEAK_SETS, max(3, _PEAK_SETS_BYTES // workload.tensor_bytes))
    return max(2, min(-(-workload.terms_per_output // each), most)), each


def needs_both_signs(workload: Workload) -> bool:
    return bool(workload.activations) and workload.terms_per_output > 1


def reversed_inputs(workload: Workload) -> set[Tensor]:
    """Those whose signs are reversed in the check of the other sign."""
    return {scaled_input(workload), *added_inputs(workload)}


def _stored(workload: Workload, inputs: list[np.ndarray]) -> list[np.ndarray]:
    return [array.astype(tensor.storage, copy=False) for array, tensor in zip(inputs, workload.inputs, strict=True)]


def _in_range(workload: Workload, inputs: list[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
    """The inputs in their own types, made smaller if the output would overflow, and what they accumulate to."""
    sizes, most = dict.fromkeys(workload.inputs, 1.0), float(limits(workload.output).max) / 2
    for _ in range(MOST_SHRINKINGS + 1):
        stored = _stored(workload, inputs)
        sums = accumulate(workload, stored)
        if bound(workload.epilogue, Bound(highest(sums)), sizes).magnitude <= most:
            return stored, sums
        inputs, sizes = [array / 4 for array in inputs], {tensor: size / 4 for tensor, size in sizes.items()}
    raise InputError(
        f"The output of {workload.name} overflows {workload.dtype}, even for small inputs. Use a wider type."
    )


def _data(workload: Workload, inputs: list[np.ndarray], sums: np.ndarray, term: float | None = None) -> Data:
    """With the tolerance for rounded sums, or for exact ones in which a term changes the output by `term`."""
    inputs, eps = _stored(workload, inputs), float(limits(workload.output).eps)
    answer = apply_epilogue(workload, inputs, sums)
    sizes = {read.tensor: highest(inputs[workload.inputs.index(read.tensor)]) for read in workload.epilogue_reads}
    atol, rtol = output_error(workload, highest(sums), sizes, is_exact=term is not None), max(RELATIVE_TOLERANCE, eps)
    if term is not None:
        atol, rtol = max(EXACT_TOLERANCE * term, atol + highest(answer) * eps / 2), 0.0
    poisoned = np.full(workload.output.shape, np.nan, dtype=workload.output.storage)
    return Data([*inputs, poisoned], [*(None for _ in inputs), answer], atol, rtol=rtol)


def _uniform(workload: Workload, rng: np.random.Generator, gap: float) -> list[np.ndarray]:
    """Uniform in [-1, 1), without the values between -gap and gap."""
    inputs = [rng.random(tensor.shape, dtype=np.float32) for tensor in workload.inputs]
    for array in inputs:
        array -= 0.5
        array *= 2 * (1 - gap)
        if gap:
            array += np.copysign(np.float32(gap), array)
    return inputs


def _with_peaks(workload: Workload, rng: np.random.Generator, positions: np.ndarray, *, is_negative: bool) -> Data:
    """Negative inputs show a maximum that starts at zero, or that counts the padding."""
    inputs = _uniform(workload, rng, 0)
    inputs[0].flat[positions] = rng.uniform(*PEAK_HEIGHTS, len(positions))
    if is_negative and not workload.activations:
        inputs[0] += PEAK_SHIFT
    return _data(workload, *_in_range(workload, inputs))
