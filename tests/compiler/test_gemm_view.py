"""A contraction's matrices, gathered through the view's own offsets and conditions, multiply to its result."""

import numpy as np
import pytest
from kernel_cases import inputs_of

from kernel_tuner_ext.compiler.emit.indexing import Linear
from kernel_tuner_ext.compiler.evaluate import evaluate
from kernel_tuner_ext.compiler.ir import extent
from kernel_tuner_ext.compiler.ops import maths
from kernel_tuner_ext.compiler.templates.gemm import as_gemm, as_gemms
from kernel_tuner_ext.sketches import Tensor


def gather(matrix, array):
    counts = [extent(group) for group in (matrix.batch, matrix.rows, matrix.columns)]
    at, values = map(Linear.variable, "brc", counts), dict(zip("brc", np.indices(counts), strict=True))
    at = list(at)
    offset, *inside = (eval(str(text).replace("/", "//"), values) for text in (matrix.offset(*at), *matrix.inside(*at)))
    is_inside = np.all([np.ones(counts, bool), *inside], axis=0)
    return np.where(is_inside, array.ravel()[np.where(is_inside, offset, 0)], 0)


@pytest.mark.parametrize(
    "workload",
    [
        maths.matmul(1, 7, 5),
        maths.conv(Tensor("data", (2, 3, 7, 6)), Tensor("kernel", (4, 3, 3, 2)), (2, 1), [(1, 1), (0, 2)]),
        maths.depthwise_nhwc(Tensor("data", (2, 5, 5, 3)), Tensor("kernel", (3, 3, 3, 2)), (1, 1), [(1, 1)] * 2),
    ],
)
def test_every_view_multiplies_to_the_result(workload):
    arrays = dict(zip(workload.inputs, inputs_of(workload), strict=True))
    expected = evaluate(workload, list(arrays.values()))
    for gemm in as_gemms(workload):
        a, b = (gather(each, arrays[each.read.tensor]) for each in (gemm.a, gemm.b))
        np.testing.assert_allclose(a @ b.transpose(0, 2, 1), gather(gemm.output, expected), atol=1e-4)


def test_copies_are_as_wide_as_rows_are_aligned():
    gemm = as_gemm(maths.matmul(8, 6, 12))
    assert (gemm.a.is_k_major, gemm.a.width, gemm.b.is_k_major, gemm.b.width) == (True, 2, False, 4)
