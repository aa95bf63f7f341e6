"""A model's outputs, and how far the candidate's may be from the reference's."""

import contextlib
import dataclasses
import math
import numbers
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from kernel_tuner_ext.backends.python.modes import tf32_flags
from kernel_tuner_ext.dtypes import name_of
from kernel_tuner_ext.workflows.evaluation.handover import PART, as_bytes, flat, received
from kernel_tuner_ext.workflows.evaluation.result import EvalOptions

_TOLERANCES = {2: 1e-2, 4: 1e-4}
"""KernelBench's, absolute and relative, by an element's bytes."""

_SMALL_OUTPUT = 0.1
"""Below this root mean square, the absolute tolerance shrinks with the output. Zeros would pass for a long softmax."""

_NOISES = 8
"""The allowance for rounding, in root mean squares of the reference's own. The largest of 10⁹ draws is at 6."""


def is_plain(value: Any) -> bool:
    return type(value) in (torch.Tensor, torch.nn.Parameter)


def tensors_in(returned: Any) -> list[torch.Tensor]:
    """A subclass could put its work off until it is read, which is after the timing."""
    leaves = [torch.tensor(x) if isinstance(x, numbers.Number) else x for x in tree_leaves(returned) if x is not None]
    for leaf in leaves:
        if not is_plain(leaf):
            raise TypeError(f"forward returns a {type(leaf).__name__}, and has to return plain tensors")
    return [each.detach() for each in leaves]


def _wide(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def is_same(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Bit for bit."""
    return (one.shape, one.dtype) == (other.shape, other.dtype) and torch.equal(
        *(as_bytes(flat(x)) for x in (one, other))
    )


def form_of(tensor: torch.Tensor) -> str:
    return f"{name_of(tensor.dtype)}{list(tensor.shape)}"


def sample(tensor: torch.Tensor, seed: int, count: int) -> list[float]:
    places = np.random.default_rng(seed).integers(max(tensor.numel(), 1), size=count if tensor.numel() else 0)
    return _wide(torch.take(tensor, torch.from_numpy(places).to(tensor.device))).real.tolist()


def nudged(value: Any) -> Any:
    is_real = isinstance(value, torch.Tensor) and value.is_floating_point()
    return value * (1 + torch.finfo(value.dtype).eps) if is_real else value


@contextlib.contextmanager
def without_tf32() -> Iterator[None]:
    allowed = [
        owner
        for owner, flag in zip((torch.backends.cuda.matmul, torch.backends.cudnn), tf32_flags(), strict=True)
        if flag
    ]
    for owner in allowed:
        owner.allow_tf32 = False
    try:
        yield
    finally:
        for owner in allowed:
            owner.allow_tf32 = True


@dataclass(frozen=True)
class Limits:
    """An element may differ by `atol + rtol × |expected|`. `scale` is the output's root mean square."""

    atol: float = 0.0
    rtol: float = 0.0
    scale: float = 0.0

    def at_least(self, other: "Limits") -> "Limits":
        return dataclasses.replace(self, atol=max(self.atol, other.atol, other.rtol * other.scale))


def limits(expected: torch.Tensor, control: torch.Tensor, options: EvalOptions) -> Limits:
    """`control` is the same output with other roundings. Whole numbers have to be equal."""
    if not (expected.is_floating_point() or expected.is_complex()):
        return Limits(options.atol or 0.0, options.rtol or 0.0)
    usual = _TOLERANCES[2 if expected.element_size() <= 2 else 4]
    rtol = usual if options.rtol is None else options.rtol
    if options.atol is not None:
        return Limits(options.atol, rtol)
    squares, noise = 0.0, 0.0
    others = flat(control if control.shape == expected.shape else expected).split(PART)
    for own, other in zip(flat(expected).split(PART), others, strict=True):
        squares += _wide(own).abs().nan_to_num(0, 0, 0).square().sum().item()
        noise += (_wide(own) - _wide(other)).abs().nan_to_num(0, 0, 0).square().sum().item()
    scale, noise = (math.sqrt(each / max(expected.numel(), 1)) for each in (squares, noise))
    smallest = torch.finfo(expected.dtype).tiny * torch.finfo(expected.dtype).eps
    return Limits(max(usual * min(1, scale / _SMALL_OUTPUT), _NOISES * noise, smallest), rtol, scale)


def compare(
    expected: Sequence[torch.Tensor], answer: Any, path: str, allowed: Sequence[Limits], *, finite_only: bool
) -> dict[str, Any]:
    """Nothing if the candidate's outputs are right. With `finite_only`, others are outside the function's domain."""
    if (forms := answer["forms"]) != (wanted := list(map(form_of, expected))):
        return {"reason": f"It returns {', '.join(map(str, forms)) or 'nothing'}, and not {', '.join(wanted)}."}
    for number, (tensor, place, limit) in enumerate(zip(expected, answer["places"], allowed, strict=True)):
        with received(place, path, tensor) as parts:
            found = _difference(tensor, parts, limit, finite_only=finite_only)
        if found:
            where = f" of output {number}" if expected[1:] else ""
            reason = (
                f"{found['wrong']:,} of {tensor.numel():,} elements{where} are wrong. The worst is at "
                f"{found['index']}: {found['got']:.6g}, and not {found['expected']:.6g}. "
                f"The tolerance is {limit.atol:.2g} + {limit.rtol:.2g} × |expected|."
            )
            plain = {key: str(value) if isinstance(value, complex) else value for key, value in found.items()}
            return {"reason": reason, "difference": {"output": number, "size": tensor.numel(), **plain}}
    return {}


def _difference(
    tensor: torch.Tensor, parts: Iterator[torch.Tensor], limit: Limits, *, finite_only: bool
) -> dict[str, Any] | None:
    worst: dict[str, Any] = {"max_error": -1.0}
    wrong, total = 0, 0.0
    for number, (own, part) in enumerate(zip(parts, flat(tensor).split(PART) if tensor.numel() else (), strict=True)):
        got, expected = _wide(own), _wide(part)
        is_right = (
            torch.isclose(got, expected, limit.rtol, limit.atol, equal_nan=True) if limit != Limits() else own == part
        )
        if finite_only:
            is_right |= ~expected.isfinite()
        if count := int((~is_right).sum()):
            error = torch.where(is_right, -1, (got - expected).abs().nan_to_num(math.inf, math.inf))
            wrong, place = wrong + count, int(error.argmax())
            if error[place] > worst["max_error"]:
                index = list(map(int, np.unravel_index(number * PART + place, tensor.shape)))
                worst = {"max_error": error[place].item(), "index": index}
                worst |= {"got": got[place].item(), "expected": expected[place].item()}
        total += (got - expected).abs().nan_to_num(0, 0, 0).sum().item()
    return worst | {"wrong": wrong, "mean_error": total / tensor.numel()} if wrong else None
