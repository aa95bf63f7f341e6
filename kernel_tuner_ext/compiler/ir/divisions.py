"""Rewriting a workload so that no index divides."""

from kernel_tuner_ext.compiler.ir.tensors import Axis, Index, Read
from kernel_tuner_ext.compiler.ir.workload import Workload


def without_divisions(workload: Workload) -> Workload:
    """The same maths, with each divided axis replaced by two: its quotient and its remainder."""
    halves = {
        axis: (Axis(f"{axis.name}__high", axis.extent // index.divisor), Axis(f"{axis.name}__low", index.divisor))
        for read in workload.input_reads
        for index in read.indices
        if index.divisor > 1
        for axis, _ in index.terms
    }

    def rewrite(index: Index) -> Index:
        if index.divisor > 1:
            return halves[index.terms[0][0]][index.remainder].as_index()
        result = Index((), index.offset)
        for axis, step in index.terms:
            high, low = halves.get(axis, (axis, None))
            result += (high if low is None else high * low.extent + low) * step
        return result

    axes = tuple(half for axis in workload.axes for half in halves.get(axis, [axis]))
    return workload.with_reads(lambda read: Read(read.tensor, tuple(map(rewrite, read.indices))), axes=axes)
