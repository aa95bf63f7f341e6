"""A workload's output in float64, by NumPy."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from kernel_tuner_ext.compiler.ir import (
    Axis,
    Constant,
    Expression,
    Operation,
    Read,
    Workload,
    extent,
    without_divisions,
)

_MOST_LOOPED = 1024
"""Without BLAS, a window with more positions is reduced by one call instead of a call for each."""


def _gelu(x: np.ndarray) -> np.ndarray:
    from scipy.special import ndtr

    return x * ndtr(x)


_OPERATIONS: dict[str, Callable[..., np.ndarray]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "gelu": _gelu,
    "silu": lambda x: x * (1 + np.tanh(x / 2)) / 2,
}


def operate(name: str, *operands: np.ndarray) -> np.ndarray:
    return _OPERATIONS[name](*operands)


def evaluate(workload: Workload, inputs: list[np.ndarray]) -> np.ndarray:
    """The workload's output for these inputs, computed in float64."""
    return apply_epilogue(workload, inputs, accumulate(workload, inputs))


def accumulate(workload: Workload, inputs: list[np.ndarray]) -> np.ndarray:
    """The outputs before the epilogue, whose own inputs may be left out."""
    shape, workload = workload.output.shape, without_divisions(workload)
    padding = -np.inf if workload.reduction == "max" else 0.0
    views = [_view(read, inputs[workload.inputs.index(read.tensor)], padding) for read in workload.reads]
    output = np.full(workload.output.shape, padding)
    if workload.reduction == "max":
        output[...] = _maximum(workload, views[0])
    else:
        _sum(workload, views, output)
    if workload.reduction == "mean":
        output /= workload.terms_per_output
    return output.reshape(shape)


def apply_epilogue(workload: Workload, inputs: list[np.ndarray], accumulated: np.ndarray) -> np.ndarray:
    workload = without_divisions(workload)

    def value(node: Expression) -> np.ndarray:
        if isinstance(node, Operation):
            return operate(node.name, *map(value, node.operands))
        if isinstance(node, Read):
            view = _view(node, inputs[workload.inputs.index(node.tensor)], 0.0)
            return _broadcast(view, node.axes, workload.axes).astype(float)
        return np.array(node.value) if isinstance(node, Constant) else accumulated.reshape(workload.output.shape)

    return value(workload.epilogue).reshape(accumulated.shape)


def uses_blas(workload: Workload) -> bool:
    return len(workload.reads) > 1 and len(_window_axes(workload)) < len(workload.reduce_axes)


def _window_axes(workload: Workload) -> list[Axis]:
    """The reduction axes that share an index with another axis."""
    shared = (index.moving for read in workload.reads for index in read.indices if len(index.moving) > 1)
    sliding = {axis for terms in shared for axis, _ in terms}
    return [axis for axis in workload.reduce_axes if axis in sliding]


def _maximum(workload: Workload, view: np.ndarray) -> np.ndarray:
    axes, window = workload.reads[0].axes, _window_axes(workload)
    kept = [axis for axis in axes if axis in workload.axes]
    view = view.transpose([axes.index(axis) for axis in (*workload.reduce_axes, *kept)])
    # NumPy reduces a small sliding window several times slower than it compares whole arrays, one for each position.
    if extent(window) == workload.terms_per_output <= _MOST_LOOPED:
        largest = np.full([axis.extent for axis in kept], -np.inf, view.dtype)
        for position in np.ndindex(view.shape[: len(workload.reduce_axes)]):
            np.maximum(largest, view[position], out=largest)
    else:
        largest = view.max(axis=tuple(range(len(workload.reduce_axes))))
    return _broadcast(largest, kept, workload.axes)


def _sum(workload: Workload, views: list[np.ndarray], output: np.ndarray) -> None:
    reads = workload.reads
    labels = {axis: i for i, axis in enumerate(workload.all_axes)}
    read_axes = [axis for axis in workload.axes if any(axis in read.axes for read in reads)]
    # A matrix product is far faster through BLAS, which needs copies: of a sliding window, one position at a time.
    looped, use_blas = _window_axes(workload), uses_blas(workload)
    if not use_blas and extent(looped) > _MOST_LOOPED:
        looped = []
    while use_blas and looped and max(extent({*read.axes} - {*looped[:-1]}) for read in reads) <= output.size:
        looped.pop()  # with few channels, a larger copy is cheaper than more passes over the output
    for position in itertools.product(*(range(axis.extent) for axis in looped)):
        fixed = dict(zip(looped, position, strict=True))
        operands: list = []
        for read, view in zip(reads, views, strict=False):
            part = view[tuple(fixed.get(axis, slice(None)) for axis in read.axes)]
            operands += [part.astype(float) if use_blas else part, [labels[a] for a in read.axes if a not in fixed]]
        summed = np.einsum(*operands, [labels[axis] for axis in read_axes], dtype=float, optimize=use_blas)
        output += _broadcast(summed, read_axes, workload.axes)


def _view(read: Read, array: np.ndarray, padding: float) -> np.ndarray:
    """What `read` yields, with one dimension for each of its axes."""
    array = array.astype(np.float32) if array.itemsize < np.float32().itemsize else array
    if read.is_padded:
        sides = [(max(0, -i.offset), max(0, i.highest + 1 - n)) for i, n in zip(read.indices, array.shape, strict=True)]
        array = np.pad(array, sides, constant_values=padding)
    start = array[tuple(slice(max(0, index.offset), None) for index in read.indices)]
    strides = dict.fromkeys(read.axes, 0)
    for index, stride in zip(read.indices, array.strides, strict=True):
        for axis, step in index.terms:
            strides[axis] += step * stride
    return as_strided(start, [axis.extent for axis in strides], list(strides.values()), writeable=False)


def _broadcast(view: np.ndarray, axes: Sequence[Axis], onto: Sequence[Axis]) -> np.ndarray:
    ordered = view.transpose([axes.index(axis) for axis in onto if axis in axes])
    return ordered.reshape([axis.extent if axis in axes else 1 for axis in onto])
