"""The operators, before their epilogue, that fit a key's shapes and its outline."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from kernel_tuner_ext.compiler.ir import Axis, Index, Read, Tensor, Workload
from kernel_tuner_ext.sketches.ansor.relay.layouts import CONTRACTIONS, GROUPED, POOLS, TAPS, Layout
from kernel_tuner_ext.sketches.ansor.relay.outline import Outline

Shape = Sequence[int]
Hints = Mapping[str, str]

_LARGEST = 32
"""Of the strides that are tried. A vision transformer's patches have up to this."""

_DILATIONS = (1, 2, 3, 4, 6, 8, 12, 16, 18, 24, 36)
"""Those of DeepLab and its kin."""

_LARGEST_POOL = 8
"""Of a window that nothing in the log gives, and that is not the whole image."""


class Slide(NamedTuple):
    """How a window moves along one dimension."""

    stride: int
    dilation: int
    before: int
    after: int


@dataclass(frozen=True)
class Operator:
    """One reading of a key's first tensors.

    Attributes:
        sizes: By the layout's letters. A place's is the output's.
        inputs: The shapes of its one or two tensors, with any groups as a dimension of their own.
        total: The number of its reducing stage.
        stages: How many stages follow that before the epilogue.
        remark: Why records of it are no replay, whatever their steps.
        tile: For Winograd's algorithm, the outputs along a side of one tile.
        skips_padding: Whether an average leaves the padding out of its count.
    """

    layout: Layout
    sizes: Mapping[str, int]
    inputs: Sequence[Shape]
    total: int
    slides: Mapping[str, Slide] = field(default_factory=dict)
    reduction: str = "sum"
    stages: int = 0
    remark: str | None = None
    tile: int = 0
    skips_padding: bool = False

    @property
    def is_padded(self) -> bool:
        return any(each.before or each.after for each in self.slides.values())

    @property
    def has_pad_stage(self) -> bool:
        return bool(self.layout.pad) and (self.is_padded or not self.layout.may_skip_pad)

    @property
    def settings(self) -> dict[str, str]:
        """What a hint can say about it."""
        slides = self.slides.values()
        values = {"stride": [x.stride for x in slides], "dilation": [x.dilation for x in slides]}
        values |= {"window": [self.sizes[TAPS[place]] for place in self.slides]}
        values |= {"pad": [*(x.before for x in slides), *(x.after for x in slides)]}
        found = {
            name: "x".join(map(str, own[:1] if len(set(own)) == 1 else own)) for name, own in values.items() if own
        }
        return found | {"operator": self.layout.name}

    @property
    def words(self) -> list[str]:
        """For its task's key."""
        settings, usual = (
            self.settings,
            {"stride": "1", "dilation": "1", "pad": "0"} | ({} if self.layout.weight else {"window": ""}),
        )
        named = (f"{name} {settings[name]}" for name, value in usual.items() if settings.get(name, value) != value)
        return [*("x".join(map(str, shape)) for shape in self.inputs), *named]

    def workload(self) -> Workload:
        layout = self.layout
        axes = {x: Axis(f"{x.lower()}o" if x.isupper() else x, size) for x, size in self.sizes.items()}

        def index(letter: str) -> Index:
            if slide := self.slides.get(letter):
                return axes[letter] * slide.stride + axes[TAPS[letter]] * slide.dilation - slide.before
            return Index(()) if letter == "1" else axes[letter].as_index()

        tensors = zip(("data", "kernel"), self.inputs, (layout.data, layout.weight), strict=False)
        reads = [Read(Tensor(name, tuple(shape)), tuple(map(index, letters))) for name, shape, letters in tensors]
        kept, summed = ([axes[x] for x in own] for own in (layout.output, layout.summed))
        return Workload(layout.name, kept, summed, reads, reduction=self.reduction)


def _sizes(letters: Sequence[str], shapes: Sequence[Shape]) -> dict[str, int] | None:
    """None if the shapes contradict each other. The output comes last, so its places count."""
    sizes = {"1": 1}
    for own, shape in zip(letters, shapes, strict=True):
        if len(own) != len(shape):
            return None
        for letter, size in zip(own, shape, strict=True):
            if letter in TAPS:
                sizes[letter] = size
            elif sizes.setdefault(letter, size) != size:
                return None
    return sizes


def _slides(size: int, window: int, places: int, stride: int, dilation: int, pads: Shape | None) -> list[Slide]:
    """Without padding, and with the least that is the same on both sides, or else the least. Those of them that fit."""
    span = (window - 1) * dilation + 1
    totals = [total for total in range(span) if size + total >= span and (size + total - span) // stride + 1 == places]
    if pads is not None:
        return [Slide(stride, dilation, *pads)] * ((size + sum(pads) - span) // stride + 1 == places)
    padded = sorted((total for total in totals if total), key=lambda total: total % 2)[:1]
    return [Slide(stride, dilation, total // 2, total - total // 2) for total in (*[0] * (0 in totals), *padded)]


def _numbers(hints: Hints, name: str, count: int) -> list[int] | None:
    values = [int(each) for each in hints[name].split("x")] if name in hints else None
    return values and (values * count)[:count]


def _moving(operator: Operator, hints: Hints, dilations: Sequence[int]) -> Iterator[Operator]:
    """With each way in which its window can move. Strides differ between dimensions only if they have to."""
    places, sizes = [letter for letter in operator.layout.output if letter in TAPS], operator.sizes
    images = dict(zip(operator.layout.data, operator.inputs[0], strict=True))
    strides, pads = _numbers(hints, "stride", len(places)), _numbers(hints, "pad", 2 * len(places))
    for dilation in dilations:
        options = [
            [
                slide
                for stride in (
                    [strides[n]] if strides else range(1, min(_LARGEST, images[x]) + 1 if sizes[x] > 1 else 2)
                )
                for slide in _slides(
                    images[x], sizes[TAPS[x]], sizes[x], stride, dilation, pads and pads[n :: len(places)]
                )
            ]
            for n, x in enumerate(places)
        ]
        every = list(itertools.product(*options))
        alike = [own for own in every if len({a.stride for a, x in zip(own, places, strict=True) if sizes[x] > 1}) < 2]
        for own in alike or every:
            padded = {
                bool(a.before or a.after)
                for a, offered in zip(own, options, strict=True)
                if [b.stride for b in offered].count(a.stride) > 1
            }
            if len(padded) < 2:
                yield replace(operator, slides=dict(zip(places, own, strict=True)))


def _grouped(shape: Shape, dimension: int, groups: int) -> list[int]:
    return [*shape[:dimension], groups, shape[dimension] // groups, *shape[dimension + 1 :]]


def _contractions(data: Shape, weight: Shape, output: Shape, outline: Outline) -> Iterator[Operator]:
    for layout in CONTRACTIONS:
        if sizes := _sizes(layout[1:4], (data, weight, output)):
            summed = [sizes[x] * sizes.get(x.upper(), 1) for x in layout.summed if x.islower()]
            if outline.extents == (*output, *summed) or (not outline.extents and not layout.pad):
                yield Operator(layout, sizes, (data, weight), outline.total)
    for layout, (channels, filters, depth) in GROUPED.items() if len(data) == len(weight) == len(output) == 4 else ():
        groups = data[channels] // weight[depth]
        if groups > 1 and groups * weight[depth] == data[channels] and output[channels] % groups == 0:
            shapes = (
                _grouped(data, channels, groups),
                _grouped(weight, filters, groups),
                _grouped(output, channels, groups),
            )
            sizes = _sizes(layout[1:4], shapes)
            if (
                sizes
                and sizes["c"] * sizes["f"] > 1
                and outline.has_terms(math.prod(sizes[x] for x in layout.output + layout.summed))
            ):
                yield Operator(
                    layout, sizes, shapes[:2], outline.total, remark="its groups are an axis of their own here"
                )


def _winograd(data: Shape, output: Shape, outline: Outline) -> Iterator[Operator]:
    """Its tiled stage multiplies α×α matrices for each of P tiles of m×m outputs. The window is α - m + 1."""
    if len(outline.extents) == 5 and len(data) == len(output) == 4 and outline.extents[3:] == (output[3], data[3]):
        alpha, _, tiles, filters, channels = outline.extents
        layout = next(each for each in CONTRACTIONS if each.name == "conv2d_nhwc")
        for m in (m for m in range(2, alpha) if tiles == output[0] * -(-output[1] // m) * -(-output[2] // m)):
            weight = [alpha - m + 1, alpha - m + 1, channels, filters]
            if sizes := _sizes(layout[1:4], (data, weight, output)):
                yield Operator(
                    layout, sizes, (data, weight), outline.total, stages=3, remark="it is Winograd's algorithm", tile=m
                )


def _pools(data: Shape, output: Shape, outline: Outline, hints: Hints) -> Iterator[Operator]:
    for letters, (kind, reduction) in itertools.product(POOLS, (("avg", "mean"), ("max", "max"))):
        if not (sizes := _sizes([letters] * 2, (data, output))):
            continue
        images, axes = dict(zip(letters, data, strict=True)), [f"ax{n}" for n in range(len(letters))]
        indices = ", ".join(
            f"{{{letter}}}" if letter in TAPS else axis for letter, axis in zip(letters, axes, strict=True)
        )
        stage, sign = ("pool_max", "max") if kind == "max" else ("pool_sum", "+")
        text = f"{stage}({', '.join(axes)}) {sign}= {{data}}[{indices}]"
        variables = f"{axes[letters.index('y')]} rv0 {axes[letters.index('x')]} rv1"
        name = f"pool_{kind}_{dict(zip(POOLS, ('nchw', 'nhwc', 'nchwc'), strict=True))[letters]}"
        layout = Layout(name, letters, "", letters, "rq", text, variables, "pad_temp", True)
        windows = [[side] * 2 for side in range(1, _LARGEST_POOL + 1) if outline.terms in (None, side**2)]
        windows = [[images["y"], images["x"]]] if sizes["y"] == sizes["x"] == 1 else windows
        for rows, columns in [given] if (given := _numbers(hints, "window", 2)) else windows:
            pool = Operator(
                layout, sizes | {"r": rows, "q": columns}, [data], outline.total, {}, reduction, int(kind == "avg")
            )
            # A window that is smaller than its stride skips elements, which no network is taken to do.
            for each in _moving(pool, hints, [1]):
                if given or all(slide.stride <= rows for slide in each.slides.values()):
                    yield each
                    yield from [replace(each, skips_padding=True)] * (kind == "avg" and each.is_padded)


def operators(inputs: Sequence[Shape], output: Shape, outline: Outline, hints: Hints, first: int) -> Iterator[Operator]:
    """Those whose data is the first of these inputs, and stage number `first`."""
    found = [] if outline.extents else list(_pools(inputs[0], output, outline, hints))
    if inputs[1:]:
        dilations = _numbers(hints, "dilation", 1) or _DILATIONS
        for each in _contractions(inputs[0], inputs[1], output, outline):
            has_window = any(each.sizes.get(tap, 1) > 1 for tap in TAPS.values())
            found += _moving(each, hints, dilations if has_window else [1])
        for each in _winograd(inputs[0], output, outline):
            yield from _moving(each, {"stride": "1", **hints}, [1])
    yield from (each for each in found if outline.total == first + len(each.inputs) + each.has_pad_stage)
