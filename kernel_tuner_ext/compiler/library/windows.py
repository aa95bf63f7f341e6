"""Convolutions and pooling, as PyTorch's operators."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kernel_tuner_ext.compiler.ir import Axis, Read, Workload, extent
from kernel_tuner_ext.compiler.library.calls import Call, along, is_plain, permuted


class Slide(NamedTuple):
    """How a window moves along a dimension of the data. `before` and `after` are the padding, or else cut off."""

    dimension: int
    position: Axis
    tap: Axis
    stride: int
    dilation: int
    before: int
    after: int


@dataclass(frozen=True)
class WindowCall(Call):
    """The data's other dimensions are its `images` and its `channels`. A filter also has `groups` and `filters`."""

    slides: tuple[Slide, ...]
    images: tuple[Axis, ...]
    groups: tuple[Axis, ...]
    channels: tuple[Axis, ...]
    filters: tuple[Axis, ...]

    @property
    def has_channels_last(self) -> bool:  # type: ignore[override]
        return len(self.slides) > 1

    def first_name(self, usual: list[str]) -> list[str]:
        kind = {"sum": "conv", "mean": "avg_pool", "max": "max_pool"}[self.workload.reduction]
        return [f"{kind}{len(self.slides)}d"]

    @functools.cached_property
    def bias(self) -> Read | None:
        return self.first_addend([*self.groups, *self.filters]) if self.workload.reduction == "sum" else None

    def factors(self, xp: Any, arrays: Sequence[Any], *, channels_last: bool) -> list[Any]:
        """Copies in NCHW or in channels-last, whichever layout the workload has."""
        data, sliding = self.workload.reads[0], [slide.dimension for slide in self.slides]
        outer = [data.own_dimension(axis) for axis in (*self.images, *self.groups, *self.channels)]
        order = [*(d for d in range(len(data.indices)) if d not in (*outer, *sliding)), *outer, *sliding]
        sizes = [extent(self.images), -1, *(data.tensor.shape[d] for d in sliding)]
        factors = [permuted(xp, arrays[0], order).reshape(sizes)]  # type: ignore[arg-type]
        if arrays[1:]:
            taps = [slide.tap for slide in self.slides]
            kernel = along(
                xp, arrays[1], self.workload.reads[1].axes, [*self.groups, *self.filters, *self.channels, *taps]
            )
            factors.append(kernel.reshape(-1, extent(self.channels), *(tap.extent for tap in taps)))
        last = xp.channels_last if len(self.slides) == 2 else xp.channels_last_3d
        return [each.clone(memory_format=last if channels_last else xp.contiguous_format) for each in factors]

    def accumulate(self, xp: Any, factors: Sequence[Any], bias: Any) -> Any:
        workload, slides, functions = self.workload, self.slides, xp.nn.functional
        function, (data, *kernel) = getattr(functions, self.first_name([])[0]), factors
        padding, strides = [slide.before for slide in slides], [slide.stride for slide in slides]
        if not all(map(self._is_symmetric, slides)):
            sides = [side for slide in reversed(slides) for side in (slide.before, slide.after)]
            data = functions.pad(data, sides, value=-math.inf if workload.reduction == "max" else 0)
            padding = [0] * len(slides)
        window, dilations = [slide.tap.extent for slide in slides], [slide.dilation for slide in slides]
        if kernel:
            result = function(data, *kernel, bias, strides, padding, dilations, extent(self.groups))
        else:
            result = function(data, window, strides, padding, *[dilations] * (workload.reduction == "max"))
        own = [*self.images, *self.groups, *self.filters, *(slide.position for slide in slides)]
        return along(xp, result, own, workload.axes)

    def _is_symmetric(self, slide: Slide) -> bool:
        """Whether the operator's own padding, which is the same on both sides, gives just these positions."""
        is_allowed = self.workload.reduction == "sum" or slide.before <= slide.tap.extent // 2
        return is_allowed and slide.before >= 0 and 0 <= slide.before - slide.after < slide.stride


def window_call(workload: Workload) -> WindowCall | None:
    """None unless a window slides over the first read, in one to three dimensions."""
    (data, *kernel), slides = workload.reads, []
    for dimension, (index, size) in enumerate(zip(data.indices, data.tensor.shape, strict=True)):
        terms = sorted(index.terms, key=lambda term: term[0] in workload.reduce_axes)
        if [axis in workload.reduce_axes for axis, _ in terms] == [False, True]:
            (position, stride), (tap, dilation) = terms
            slides.append(Slide(dimension, position, tap, stride, dilation, -index.offset, index.highest + 1 - size))
    sliding = [axis for slide in slides for axis in (slide.position, slide.tap)]
    others = [axis for axis in workload.all_axes if axis.extent > 1 and axis not in sliding]
    in_data, in_kernel = [axis for axis in others if axis in data.axes], kernel[0].axes if kernel else ()
    is_whole = all(data.own_dimension(axis) is not None for axis in in_data) and len(set(sliding)) == len(sliding)
    is_whole &= extent(in_data) * math.prod(data.tensor.shape[slide.dimension] for slide in slides) == data.tensor.size
    if not (0 < len(slides) <= 3 and is_whole):
        return None
    channels = [axis for axis in others if axis in workload.reduce_axes]
    if not kernel:
        is_global = is_plain(data)  # a reduction does that faster
        is_pool = workload.reduction == "max" or (workload.reduction == "mean" and {x.dilation for x in slides} == {1})
        if is_global or not is_pool or channels or in_data != others:
            return None
        return WindowCall(workload, tuple(slides), tuple(others[:-1]), tuple(others[-1:]), (), ())
    taps = [slide.tap for slide in slides if slide.tap.extent > 1]
    is_filter = is_plain(kernel[0]) and not any(slide.position in in_kernel for slide in slides) and not kernel[1:]
    if not (
        is_filter
        and {*channels, *taps} <= {*in_kernel}
        and {*channels} <= {*in_data}
        and {*others} <= {*in_data, *in_kernel}
    ):
        return None
    images, filters = [a for a in in_data if a not in in_kernel], [a for a in others if a not in in_data]
    groups = [axis for axis in in_data if axis in in_kernel and axis not in channels]
    return WindowCall(workload, tuple(slides), tuple(images), tuple(groups), tuple(channels), tuple(filters))
