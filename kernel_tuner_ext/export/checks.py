"""The tuner's answer check as recipes, from which a standalone project draws inputs of its own.

The tolerances follow from bounds on the sums, since the values are not known here.
"""

from typing import NamedTuple

from kernel_tuner_ext.compiler import exact_sums
from kernel_tuner_ext.compiler.ir import Tensor, Workload
from kernel_tuner_ext.compiler.reference import (
    MOST_SHRINKINGS,
    PEAK_SHIFT,
    needs_both_signs,
    peak_positions,
    reversed_inputs,
    smallest_input,
)
from kernel_tuner_ext.compiler.rounding import SIGMAS, Bound, bound, limits, output_error
from kernel_tuner_ext.core.problem import RELATIVE_TOLERANCE


class Values(NamedTuple):
    """Magnitudes from `smallest` to `largest`, `whole` or not, with random signs. Then times `scale`, plus `shift`."""

    smallest: float = 0
    largest: float = 1
    whole: bool = False
    scale: float = 1
    shift: float = 0


class Check(NamedTuple):
    """One set of inputs, of which the first has `peaks`. If it `cancels`, `cancellations` are applied to it."""

    values: dict[Tensor, Values]
    absolute: float
    relative: float
    cancels: bool = False
    peaks: tuple[int, ...] = ()


class Cancellation(NamedTuple):
    """Along a tensor's dimension, so many random pairs of positions become equal but for the `sign`."""

    tensor: Tensor
    dimension: int
    pairs: int
    sign: int
    seed: int


def cancellations(workload: Workload) -> list[Cancellation]:
    found = []
    for seed, (axis, pairs) in enumerate(exact_sums.cancelling_pairs(workload)[0].items()):
        for n, read in enumerate(read for read in workload.reads if axis in read.axes):
            found.append(Cancellation(read.tensor, read.own_dimension(axis) or 0, pairs, 1 if n else -1, seed))
    return found


def checks_for(workload: Workload) -> list[Check]:
    """The kernel is timed on the last."""
    ordinary = _ordinary(workload)
    if workload.reduction == "max":
        first, *others = (ordinary._replace(peaks=tuple(each.tolist())) for each in peak_positions(workload))
        data = workload.inputs[0]
        shifted = {data: ordinary.values[data]._replace(shift=0 if workload.activations else PEAK_SHIFT)}
        return [*(check._replace(values=check.values | shifted) for check in others), first]
    checks = [ordinary] if smallest_input(workload) is not None else [_exact(workload), ordinary]
    if needs_both_signs(workload):
        signed, values = reversed_inputs(workload), checks[0].values
        flipped = {tensor: own._replace(scale=-own.scale) for tensor, own in values.items() if tensor in signed}
        checks.insert(0, checks[0]._replace(values=values | flipped))
    return checks


def _largest_sum(workload: Workload, terms: int, factor: float) -> float:
    """Of so many terms whose factors have up to this magnitude. A tensor that is read twice may give them one sign."""
    if workload.reduction == "max":
        return -PEAK_SHIFT + factor
    spread = terms if workload.repeats_a_tensor else min(terms, SIGMAS * terms**0.5)
    return spread * factor ** len(workload.reads) / workload.divisor


def _ordinary(workload: Workload) -> Check:
    output = limits(workload.output)
    for scale in (0.25**n for n in range(MOST_SHRINKINGS + 1)):
        magnitude, sizes = (
            _largest_sum(workload, workload.terms_per_output, scale),
            dict.fromkeys(workload.inputs, scale),
        )
        if bound(workload.epilogue, Bound(magnitude), sizes).magnitude <= float(output.max) / 2:
            break
    values = dict.fromkeys(workload.inputs, Values(smallest_input(workload) or 0, scale=scale))
    return Check(
        values, output_error(workload, magnitude, sizes, is_exact=False), max(RELATIVE_TOLERANCE, float(output.eps))
    )


def _exact(workload: Workload) -> Check:
    uncancelled = exact_sums.cancelling_pairs(workload)[1]
    largest = 1 if workload.repeats_a_tensor else exact_sums.largest_whole(workload, uncancelled)
    magnitude, scaled = _largest_sum(workload, uncancelled, largest), exact_sums.scaled_input(workload)
    scale, values = exact_sums.scaling(workload, magnitude), dict.fromkeys(workload.inputs, Values(0, 0, shift=1))
    values |= {
        read.tensor: Values(1, largest, True, scale.factor if read.tensor == scaled else 1) for read in workload.reads
    }
    values |= dict.fromkeys(exact_sums.added_inputs(workload), Values(1, exact_sums.LARGEST_ADDEND, True, scale.addend))
    sizes = {tensor: own.largest * own.scale + own.shift for tensor, own in values.items()}
    magnitude *= scale.factor ** exact_sums.times_read(workload, scaled)
    absolute = max(exact_sums.EXACT_TOLERANCE * scale.term, output_error(workload, magnitude, sizes, is_exact=True))
    return Check(values, absolute, float(limits(workload.output).eps) / 2, cancels=True)
