"""The definitions that TVM prints for an operator and its epilogue. A key's hash is the MD5 of one of them."""

import hashlib
import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np

from kernel_tuner_ext.sketches.ansor.relay.layouts import TAPS
from kernel_tuner_ext.sketches.ansor.relay.operators import Operator, Shape

Steps = Sequence[tuple[str, Shape]]
"""Each is "+" or "*" with a tensor's shape."""

_PADDED = "Op(tir.if_then_else)"
"""A padding stage is printed without its amounts."""

_WINOGRAD_POINTS = (0, -1, 1, 0.5, -2)
"""TOPI interpolates at the first α - 1 of these, for α up to 6."""


def hashes(operator: Operator, steps: Steps, activation: str, leads: bool, output: Shape) -> Iterator[str]:
    """One for each way in which TVM's versions name things. With `leads`, the last step's tensor comes first."""
    count, own = len(operator.inputs) + len(steps), len(operator.inputs)
    numbered = [f"p{n}" for n in range(count)]  # since version 0.10, in the order of Relay's parameters
    for names in (numbered, numbered[1:] + numbered[:1], ["placeholder"] * count):
        for lines in _definitions(operator, names[:own]):
            last = lines[-1].partition("(")[0]
            whole = [*[_placeholder(names[-1])] * leads, *lines]
            text = "\n".join([*whole, *_epilogue(last, steps, names[own:], leads, output, activation), ""])
            for each in _with_older_names(text) if names[0] == "placeholder" else [text]:
                yield hashlib.md5(each.encode(), usedforsecurity=False).hexdigest()


def _with_older_names(text: str) -> set[str]:
    older = re.sub(r"\b(adaptive_)?pool_(max|sum|avg)\b", "tensor", text)
    oldest = text.replace("conv2d_nhwc", "Conv2dOutput").replace("pad_temp", "PaddedInput")
    return {text, older, oldest}


def _placeholder(name: str) -> str:
    return f"{name} = PLACEHOLDER "


def _times(variable: str, factor: int) -> str:
    return variable if factor == 1 else f"({variable}*{factor})"


def _plus(value: str, term: int) -> str:
    return f"({value} {'+' if term > 0 else '-'} {abs(term)})" if term else value


def _definitions(operator: Operator, names: Sequence[str]) -> Iterator[list[str]]:
    """The lines of each known definition, if there is any. Several of Relay's operators compute an average."""
    layout, data, lines = operator.layout, names[0], [_placeholder(names[0])]
    if operator.tile:
        if operator.tile + operator.sizes["r"] - 2 <= len(_WINOGRAD_POINTS):
            yield _winograd(operator, *names)
        return
    if not layout.text:
        return
    if operator.has_pad_stage:
        indices = ", ".join(f"{'i' if layout.weight else 'ax'}{n}" for n in range(len(layout.data)))
        lines.append(f"{layout.pad}({indices}) = {_PADDED if operator.is_padded else f'{data}[{indices}]'}")
        data = layout.pad
    lines += map(_placeholder, names[1:])
    variables = iter(layout.variables.split())
    moving = list(zip(operator.slides.items(), variables, variables, strict=False))
    places = {x: f"({_times(at, slide.stride)} + {_times(tap, slide.dilation)})" for (x, slide), at, tap in moving}
    total = layout.text.format(**{**operator.sizes, **places}, data=data, weight=names[-1])
    if operator.reduction != "mean":
        yield [*lines, total]
        return
    axes = ", ".join(f"ax{n}" for n in range(len(layout.output)))
    for divisor in _divisors(operator, {x: at for (x, _), at, _ in moving}):
        yield [*lines, total, f"pool_avg({axes}) = (pool_sum[{axes}]/float32({divisor}))"]
    if all(operator.sizes[x] == 1 for x in operator.slides) and not operator.is_padded:
        sides = {x: (at, operator.sizes[TAPS[x]]) for (x, _), at, _ in moving}
        places = {x: f"({_times(*sides[x])} + {tap})" for (x, _), _, tap in moving}
        ends = ((_times(at, size), _times(_plus(at, 1), size)) for at, size in sides.values())
        counts = "*".join(f"float32((select((bool)1, {end}, ({end} + 1)) - {start}))" for start, end in ends)
        total = layout.text.format(**places, data=data)
        yield [*lines, f"adaptive_{total}", f"adaptive_pool_avg({axes}) = (adaptive_pool_sum[{axes}]/({counts}))"]


def _divisors(operator: Operator, variables: dict[str, str]) -> Iterator[str]:
    """The count of a window's elements with the padding, and without it. For an operator without any, both hold."""
    images, padded, inside = dict(zip(operator.layout.data, operator.inputs[0], strict=True)), [], []
    for letter, slide in operator.slides.items():
        start = _plus(_times(variables[letter], slide.stride), -slide.before)
        end, last = _plus(start, operator.sizes[TAPS[letter]] - 1), images[letter] - 1
        padded.append(f"((min({end}, {last + slide.after}) - {start}) + 1)")
        inside.append(f"((min({end}, {last}) - ({start} + max((0 - {start}), 0))) + 1)")
    if not operator.skips_padding:
        yield f"({'*'.join(padded)})"
    if operator.skips_padding or not operator.is_padded:
        yield f"max(({'*'.join(inside)}), 1)"


def _winograd(operator: Operator, data: str, weight: str) -> list[str]:
    m, sizes = operator.tile, operator.sizes
    rows, columns = -(-sizes["y"] // m), -(-sizes["x"] // m)
    points = np.array(_WINOGRAD_POINTS[: m + sizes["r"] - 2])
    # As Cook and Toom do it: A evaluates at the points, and each column of B is a polynomial that is 0 at the others.
    a = np.vstack([np.vander(points, m, increasing=True), np.eye(m)[-1]])
    b = np.array([*([0, *np.poly(np.delete(points, n))] for n in range(len(points))), np.poly(points)]).T[::-1]
    b[:, 0] *= np.sign(b[0, 0])
    padded = _PADDED if operator.is_padded else f"{data}[i0, i1, i2, i3]"
    row, column = f"floormod(floordiv(p, {columns}), {rows})", f"floormod(p, {columns})"
    tile = f"(({_times(_times('n', rows), columns)} + {_times(f'floordiv(h, {m})', columns)}) + floordiv(w, {m}))"
    return [
        _placeholder(data),
        f"data_pad(i0, i1, i2, i3) = {padded}",
        f"input_tile(eps, nu, p, ci) = data_pad[floordiv(p, {rows * columns}), "
        f"(({row}*{m}) + eps), (({column}*{m}) + nu), ci]",
        f"B(i, j) = {_matrix(b)}",
        "data_pack(eps, nu, p, ci) += ((input_tile[r_a, r_b, p, ci]*B[r_a, eps])*B[r_b, nu])",
        _placeholder(weight),
        f"bgemm(eps, nu, p, co) += (data_pack[eps, nu, p, ci]*{weight}[eps, nu, co, ci])",
        f"A(i, j) = {_matrix(a)}",
        "inverse(vh, vw, p, co) += ((bgemm[r_a, r_b, p, co]*A[r_a, vh])*A[r_b, vw])",
        f"conv2d_winograd(n, h, w, co) = inverse[floormod(h, {m}), floormod(w, {m}), {tile}, co]",
    ]


def _matrix(values: np.ndarray) -> str:
    (rows, columns), text = values.shape, "0f"
    for i, j in itertools.product(range(rows), range(columns)):
        is_here = f"((floormod(i, {rows}) == {i}) && (floormod(j, {columns}) == {j}))"
        text = f"select({is_here}, {values[i, j] + 0:g}f, {text})"  # adding 0 takes the sign from a zero
    return text


def _epilogue(last: str, steps: Steps, names: Sequence[str], leads: bool, output: Shape, activation: str) -> list[str]:
    axes, lines = ", ".join(f"ax{n}" for n in range(len(output))), list[str]()
    for number, ((sign, shape), name) in enumerate(zip(steps, names, strict=True)):
        dimensions = range(len(output) - len(shape), len(output))
        indices = (f"ax{n}" if size == output[n] else "0" for n, size in zip(dimensions, shape, strict=True))
        sides, is_lead = [f"{last}[{axes}]", f"{name}[{', '.join(indices)}]"], leads and number == len(names) - 1
        last = "T_add" if sign == "+" else "T_multiply"
        lines += [_placeholder(name)] * (not is_lead)
        lines.append(f"{last}({axes}) = ({(' + ' if sign == '+' else '*').join(sides[::-1] if is_lead else sides)})")
    plain = axes.replace("ax", "i")
    endings = {
        "relu": [f"T_relu({axes}) = max({last}[{axes}], 0f)"],
        "relu6": [f"compute({plain}) = max(min({last}[{plain}], 6f), 0f)"],
        "silu": [f"T_sigmoid({axes}) = Op(tir.sigmoid)", f"T_multiply({axes}) = ({last}[{axes}]*T_sigmoid[{axes}])"],
    }
    return lines + endings.get(activation, ["an activation whose text is not known"] * bool(activation))
