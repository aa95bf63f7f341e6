"""The language in which an operator's maths is stated."""

from kernel_tuner_ext.compiler.ir.divisions import without_divisions
from kernel_tuner_ext.compiler.ir.expressions import (
    ACCUMULATOR,
    ACTIVATIONS,
    Constant,
    Expression,
    Operation,
    gelu,
    relu,
    relu6,
    silu,
)
from kernel_tuner_ext.compiler.ir.tensors import ITEMSIZES, Axis, Index, Read, Tensor, extent
from kernel_tuner_ext.compiler.ir.workload import ACCUMULATOR_BYTES, MAX_ELEMENTS, Workload
