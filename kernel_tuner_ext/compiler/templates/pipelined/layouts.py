"""How a tile is stored in shared memory, so that a warp reads it in wide words and without bank conflicts."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from kernel_tuner_ext.compiler.emit.elements import VECTOR_BYTES
from kernel_tuner_ext.compiler.emit.languages import WARP_SIZE
from kernel_tuner_ext.compiler.templates.estimate import BANKS
from kernel_tuner_ext.core.device import Numbers

PLAIN, PADDED, TRANSPOSED, PACKED = range(4)
"""A packed tile is a padded one, of a copy of the tensor in which an output axis is innermost."""

WORD_BYTES = 4
"""The width of a bank. Sizes and strides here are in such words, each of which holds one float32."""

WIDEST = VECTOR_BYTES // WORD_BYTES
"""The words of the widest load."""

Lanes = tuple[tuple[int, tuple[int, ...]], ...]
"""The digits of a thread's number, highest first: each one's count, and its step along every dimension of a tile."""


class Layout(NamedTuple):
    """A tile in shared memory.

    Attributes:
        strides: The words between neighbours along each dimension.
        size: Its words, with the padding.
        width: The words that a thread reads with one instruction.
        run: The words that a thread needs and that lie side by side.
        passes: The cycles of shared memory that such an instruction takes for a warp.
    """

    strides: tuple[int, ...]
    size: int
    width: int
    run: int
    passes: int


def size_bound(kind: int, elements: Numbers) -> Numbers:
    """The most words that a tile of so many elements takes. Padding may add half."""
    return ((elements if kind == PLAIN else elements * 3 // 2) + WIDEST - 1) // WIDEST * WIDEST


@lru_cache(maxsize=1 << 14)
def lay_out(kind: int, box: tuple[int, ...], own: tuple[int, ...], summed: tuple[bool, ...], lanes: Lanes) -> Layout:
    """The layout of a `box`, of which a thread reads a box `own` at a time. A transposed tile is padded too.

    It has the `summed` dimensions outermost, so that a thread's outputs lie side by side.
    """
    order = sorted(range(len(box)), key=lambda d: not summed[d]) if kind == TRANSPOSED else range(len(box))
    inward = [d for d in reversed(order) if box[d] > 1]
    # The row is the innermost dimension, with those that continue it: padding there would break up wide copies.
    row = inward[:1]
    while row and len(row) < len(inward) and summed[row[-1]] and summed[inward[len(row)]]:
        row.append(inward[len(row)])
    strides, size = [0] * len(box), 1
    for d in row:
        strides[d], size = size, size * box[d]
    run = 1
    for d in row:
        run *= own[d]
        if own[d] != box[d]:
            break
    steps = [step for _, step in _steps(lanes, strides)]
    if row and summed[row[-1]] and run < size:  # a loop moves along the row
        steps.append(run)
    width = math.gcd(WIDEST if run > 2 else run, *steps)

    room = size_bound(kind, math.prod(box))
    for position, d in enumerate(inward[len(row) :], len(row)):
        strides[d] = size
        is_regular = position > len(row) and not any(steps[d] for _, steps in lanes)
        if kind != PLAIN and not is_regular:
            most = room // math.prod(box[outer] for outer in inward[position:])
            strides[d] = _best_pitch(lanes, strides, d, width, most)
        width, size = math.gcd(width, strides[d]), strides[d] * box[d]
    return Layout(
        tuple(strides), size + -size % WIDEST, width, run, _passes(_steps(_first_warp(lanes), strides), width)
    )


def _best_pitch(lanes: Lanes, strides: list[int], dimension: int, width: int, most: int) -> int:
    """The least aligned stride with the fewest conflicts, from the unpadded one up to `most`."""
    least, warp = strides[dimension], _first_warp(lanes)
    pitches = range(least + -least % width, min(most, least + BANKS - 1) + 1, width)
    if not pitches or not any(steps[dimension] for _, steps in warp):
        return pitches[0] if pitches else least
    known = [(*digit, steps[dimension]) for digit, (_, steps) in zip(_steps(warp, strides), warp, strict=True)]
    best, fewest = (math.inf, least), max(1, width // 2) if warp[-1][1] == (0,) * len(strides) else width
    for pitch in pitches:
        passes = _passes([(count, step + along * (pitch - least)) for count, step, along in known], width)
        best = min(best, (passes, pitch))
        if passes <= fewest:
            break
    return best[1]


def _first_warp(lanes: Lanes) -> Lanes:
    """The digits that differ within the first warp."""
    start, threads = len(lanes), 1
    while start and threads < WARP_SIZE:
        start -= 1
        threads *= lanes[start][0]
    return lanes[start:]


def _steps(lanes: Lanes, strides: Sequence[int]) -> list[tuple[int, int]]:
    return [(count, sum(map(int.__mul__, steps, strides))) for count, steps in lanes]


def _passes(steps: Sequence[tuple[int, int]], width: int) -> int:
    """Only a step's bank matters, and whether it is zero, so that many layouts share an answer."""
    return _warp_passes(
        tuple((min(count, WARP_SIZE), step % BANKS if step else None) for count, step in steps[::-1]), width
    )


@lru_cache(maxsize=1 << 16)
def _warp_passes(digits: tuple[tuple[int, int | None], ...], width: int) -> int:
    """The cycles of shared memory for one load by a block's first warp. `digits` are lowest first.

    Wide loads are served a half or a quarter of a warp at a time, or twice that where neighbours read the same.
    """
    words = [0]
    for place, (count, bank) in enumerate(digits):
        step = 0 if bank is None else bank + BANKS ** (place + 2)
        words = [word + i * step for i in range(count) for word in words][:WARP_SIZE]
    together = WARP_SIZE // width * (2 if words[::2] == words[1::2] else 1)
    parts = (set(words[start : start + together]) for start in range(0, len(words), together))
    return sum(max(Counter(word % BANKS for word in part).values()) for part in parts)
