"""A contraction as a matrix product whose operands the tensor memory accelerator (TMA) can describe."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kernel_tuner_ext.compiler.ir import Axis, Read, Tensor, Workload, extent

# The limits of `cuTensorMapEncodeTiled` and `cuTensorMapEncodeIm2col`, and of the offsets of a copy in im2col mode.
_ALIGNMENT_BYTES = 16
_MAX_RANK = 5
_CORNERS = range(-128, 128)
_MAX_WINDOW_STRIDE = 8
_MAX_WINDOW_OFFSET = 255

Run = tuple[Axis, ...]
"""Axes that count as one, outermost first, since they are adjacent in every tensor that has them."""


class Dimension(NamedTuple):
    """`variable` is the kernel's name for the coordinate. `stride` is in elements."""

    variable: str
    extent: int
    stride: int


class Slide(NamedTuple):
    """A window's movement along an image's width or height. `tap` names the position within the window, if any."""

    positions: int
    stride: int
    lower_corner: int
    upper_corner: int
    tap: str | None
    dilation: int


class View(NamedTuple):
    """A tensor's dimensions, innermost first. An image in im2col mode has `slides`, for its width and its height."""

    tensor: Tensor
    dimensions: tuple[Dimension, ...]
    slides: tuple[Slide, ...] = ()

    @property
    def is_k_major(self) -> bool:
        return self.dimensions[0].variable == "depth"


class Product(NamedTuple):
    """`output[outer, row, column]` is the sum over taps and depth of `a[..., row, depth] * b[..., depth, column]`.

    Attributes:
        runs: The axes of each variable: `row`, `column`, `depth`, and any `outer_<i>` and `tap_<i>`.
        output: None if TMA cannot store it.
    """

    runs: Mapping[str, Run]
    a: View
    b: View
    output: View | None

    def extent(self, variable: str) -> int:
        return extent(self.runs[variable])

    def extents(self, prefix: str) -> dict[str, int]:
        return {variable: self.extent(variable) for variable in self.runs if variable.startswith(prefix)}


@functools.lru_cache(maxsize=256)
def product_of(workload: Workload) -> Product | None:
    """Of a contraction. None if TMA or `wgmma` cannot take one of its operands. The fewest `outer` axes win."""
    axes, summed = ([axis for axis in each if axis.extent > 1] for each in (workload.axes, workload.reduce_axes))
    if not axes or not summed or any(axis not in read.axes for axis in summed for read in workload.reads):
        return None
    a, b = sorted(workload.reads, key=lambda read: axes[-1] in read.axes)  # adjacent columns are adjacent outputs
    if axes[-1] in a.axes or axes[-1] not in b.axes:
        return None
    output = workload.output[workload.axes]
    in_a, in_b, in_output = _strides(a), _strides(b), _strides(output) or {}
    depths = [tuple(axis for axis, _ in read.indices[-1].moving if axis in summed) for read in (a, b)]
    if in_a is not None and in_b is not None:
        depths.insert(0, _run(sorted(summed, key=lambda axis: -min(in_a[axis], in_b[axis])), in_a, in_b))

    def sides(read: Read, other: Read, strides: Mapping[Axis, int] | None) -> list[Run]:
        own = tuple(axis for axis in axes if axis in read.axes and axis not in other.axes)
        return [own] if strides is None else [_run(own, strides, in_output), own]

    found = []
    for depth, row, column in itertools.product(filter(None, depths), sides(a, b, in_a), sides(b, a, in_b)):
        outer = {f"outer_{i}": (axis,) for i, axis in enumerate(axes) if axis not in (*row, *column)}
        taps = {f"tap_{i}": (axis,) for i, axis in enumerate(summed) if axis not in depth}
        runs = {"row": row, "column": column, "depth": depth, **outer, **taps}
        view_a, view_b = (_tiled(x, runs, y, "depth") or _im2col(x, runs, y) for x, y in ((a, "row"), (b, "column")))
        # Only 16-bit types can be transposed.
        if view_a and view_b and (workload.dtype != "tf32" or (view_a.is_k_major and view_b.is_k_major)):
            found.append(Product(runs, view_a, view_b, _tiled(output, runs, "column", "row")))
    return min(found, key=lambda product: len(product.extents("outer")), default=None)


def _strides(read: Read) -> dict[Axis, int] | None:
    """The elements between neighbours along each axis, or None unless each index is one axis's multiple."""
    if read.is_padded or any(index.offset or index.divisor > 1 or index.moving[1:] for index in read.indices):
        return None
    strides: dict[Axis, int] = {}
    for i, index in enumerate(read.indices):
        for axis, step in index.moving:
            strides[axis] = strides.get(axis, 0) + step * math.prod(read.tensor.shape[i + 1 :])
    return strides


def _run(axes: Sequence[Axis], *tensors: Mapping[Axis, int]) -> Run:
    """The last axes, as far as they are adjacent in all the tensors."""
    run = tuple(axes[-1:])
    for axis in reversed(axes[:-1]):
        if any(strides[axis] != strides[run[0]] * run[0].extent for strides in tensors):
            break
        run = (axis, *run)
    return run


def _is_aligned(tensor: Tensor, dimensions: Sequence[Dimension]) -> bool:
    lengths = (dimensions[0].extent, *(dimension.stride for dimension in dimensions[1:]))
    return dimensions[0].stride == 1 and not any(each * tensor.itemsize % _ALIGNMENT_BYTES for each in lengths)


def _tiled(read: Read, runs: Mapping[str, Run], *boxed: str) -> View | None:
    """A box spans the two `boxed` variables, so one of them has to be the innermost."""
    strides = _strides(read)
    if strides is None or any(_run(run, strides) != run for run in runs.values() if run and run[-1] in strides):
        return None
    dimensions = [
        Dimension(variable, extent(run), strides[run[-1]] if run else read.tensor.size)
        for variable, run in runs.items()
        if variable in boxed or (run and run[-1] in strides)
    ]
    dimensions.sort(key=lambda dimension: dimension.stride)
    fits = len(dimensions) <= _MAX_RANK and dimensions[0].variable in boxed and _is_aligned(read.tensor, dimensions)
    return View(read.tensor, tuple(dimensions)) if fits else None


def _im2col(read: Read, runs: Mapping[str, Run], side: str) -> View | None:
    """An NHWC image, whose `side` of the product is the positions of a window and whose depth is the channels."""
    if len(read.indices) != 4 or any(index.divisor > 1 for index in read.indices):
        return None
    (batch, *spatial, channel), (images, height, width, channels) = read.indices, read.tensor.shape
    if any(x.offset or x.moving[1:] or any(step != 1 for _, step in x.moving) for x in (batch, channel)):
        return None
    taps = {run[0]: variable for variable, run in runs.items() if variable.startswith("tap")}
    rows, slides = [axis for axis, _ in batch.moving], list[Slide]()
    for index, size in zip(spatial, (height, width), strict=True):
        moves = [term for term in index.moving if term[0] not in taps]
        within = [term for term in index.moving if term[0] in taps]
        if moves[1:] or within[1:] or any((axis.extent - 1) * step > _MAX_WINDOW_OFFSET for axis, step in within):
            return None
        positions, stride = next(((axis.extent, step) for axis, step in moves), (1, 1))
        tap, dilation = next(((taps[axis], step) for axis, step in within), (None, 1))
        upper = index.offset + (positions - 1) * stride - (size - 1)
        if stride > _MAX_WINDOW_STRIDE or index.offset not in _CORNERS or upper not in _CORNERS:
            return None
        rows += [axis for axis, _ in moves]
        slides.insert(0, Slide(positions, stride, index.offset, upper, tap, dilation))
    dimensions = (
        Dimension("depth", channels, 1),
        Dimension("x", width, channels),
        Dimension("y", height, width * channels),
        Dimension("image", images, height * width * channels),
    )
    is_whole = (
        tuple(rows) == runs[side] and channel.moving == ((runs["depth"][0], 1),) and extent(runs["depth"]) == channels
    )
    return View(read.tensor, dimensions, tuple(slides)) if is_whole and _is_aligned(read.tensor, dimensions) else None
