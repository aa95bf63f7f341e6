"""Which operands are packed for tensor cores, which load fastest with a summed axis innermost."""

import math
from functools import lru_cache

from kernel_tuner_ext.compiler.emit.elements import VECTOR_BYTES
from kernel_tuner_ext.compiler.ir import Axis, Read, Workload
from kernel_tuner_ext.compiler.templates.gemm import as_gemm
from kernel_tuner_ext.compiler.templates.packing import Packing, packed, padded_extent


@lru_cache(maxsize=256)
def packing_of(workload: Workload) -> Packing | None:
    """None if no operand would gain, or if no summed axis has a dimension to itself in both."""
    owned = (axis for axis in workload.reduce_axes if all(x.own_dimension(axis) is not None for x in workload.reads))
    if (axis := max(owned, key=lambda axis: axis.extent, default=None)) is None:
        return None
    width, gemm = VECTOR_BYTES // workload.output.itemsize, as_gemm(workload)
    padded = Axis(axis.name, padded_extent(axis.extent, workload.output))

    def moved(read: Read) -> int | None:
        tensor, dimension = read.tensor, read.own_dimension(axis) or 0
        matrix = gemm.a if gemm.a.read == read else gemm.b
        can_transpose = tensor.itemsize == 2 and matrix.width == width and matrix.columns == (axis,)  # while it loads
        is_ready = padded == axis and (math.prod(tensor.shape[dimension + 1 :]) == 1 or can_transpose)
        return None if is_ready else dimension

    return packed(workload, list(map(moved, workload.reads)), padded)
