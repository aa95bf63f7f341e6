"""From a key with a hash to a task: an operator that fits, and an epilogue with the other tensors and stages."""

import dataclasses
import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kernel_tuner_ext.compiler.ir import ACTIVATIONS, MAX_ELEMENTS, Operation
from kernel_tuner_ext.compiler.ops.maths import broadcast
from kernel_tuner_ext.compiler.ops.task import Task
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.sketches.ansor.relay.definitions import Steps, hashes
from kernel_tuner_ext.sketches.ansor.relay.layouts import GROUPED
from kernel_tuner_ext.sketches.ansor.relay.operators import Hints, Operator, Shape, operators
from kernel_tuner_ext.sketches.ansor.relay.outline import Outline
from kernel_tuner_ext.sketches.ansor.rules import Stages

_SIGNS = {"+": "add", "*": "multiply"}
_HINTS = {
    "operator": r"\w+",
    **dict.fromkeys(("stride", "dilation", "window"), r"[1-9]\d{0,3}(x[1-9]\d{0,3})*"),
    "pad": r"\d{1,4}(x\d{1,4})*",
    "epilogue": r"(add|multiply)(\+(add|multiply))*",
    "activation": "|".join(ACTIVATIONS),
}
_USUAL = "usual"
"""The hint, for all keys, that what a hash does not confirm is as in most networks."""

_MOST_TENSORS = 8
_BY_STAGES = {0: [""], 1: ["relu", "relu6"], 2: ["silu"]}
"""The activations that TVM computes in so many stages."""


def parse_hints(texts: Iterable[str]) -> dict[str, Hints]:
    """The values of `--hint`, such as "6d012b:window=3,stride=2", by the beginning of a hash."""
    hints: dict[str, Hints] = {}
    for text in texts:
        if text == _USUAL:
            hints[""] = {_USUAL: ""}
            continue
        start, _, listed = text.partition(":")
        own = {name.strip(): value.strip() for name, _, value in (each.partition("=") for each in listed.split(","))}
        if not re.fullmatch("[0-9a-f]{4,32}", start) or not all(
            re.fullmatch(_HINTS.get(x, "(?!)"), own[x]) for x in own
        ):
            raise InputError(
                f"Write the hint {text!r} as HASH:NAME=VALUE, such as 6d012b:window=3. Names are {', '.join(_HINTS)}."
            )
        hints[start] = {**hints.get(start, {}), **own}
    return hints


def has_shapes(call: Sequence[Any]) -> bool:
    """Whether a key is a hash with the shapes of some inputs and an output."""
    is_hash = re.fullmatch("[0-9a-f]{32}", call[0]) and 2 <= len(call[1:]) <= _MOST_TENSORS
    return bool(is_hash) and all(
        isinstance(shape, list)
        and len(shape) <= 6
        and all(type(size) is int and 0 < size <= MAX_ELEMENTS for size in shape)
        for shape in call[1:]
    )


class Recognised(NamedTuple):
    """`stages` and `merged` are for reading a CPU's steps. `remark` is why its records are no replay."""

    task: Task
    stages: Stages
    merged: Sequence[int]
    remark: str | None


@dataclass(frozen=True)
class _Reading:
    """An operator and its epilogue. With `leads`, the tensor of the last step is the key's first."""

    operator: Operator
    steps: Steps
    activation: str
    leads: bool
    output: Shape

    @property
    def settings(self) -> dict[str, str]:
        epilogue = "+".join(_SIGNS[sign] for sign, _ in self.steps)
        return self.operator.settings | {"epilogue": epilogue, "activation": self.activation}

    def follows(self, hints: Hints) -> bool:
        """Whether it has the operator and the epilogue that the hints name. Other hints limit what is read."""
        is_named = hints.get("operator", "") in self.operator.layout.name
        return is_named and hints.get("epilogue") in (None, self.settings["epilogue"])

    def is_usual(self, hints: Hints) -> bool:
        """Whether all that no hint gives is as in most networks: no dilation, ReLU if anything, and added tensors.

        The exception is a batch norm's gain, which multiplies. It is the vector directly before the last vector.
        """
        is_vector = [list(shape) != list(self.output) or math.prod(shape) == max(shape) for _, shape in self.steps]
        gain = len(is_vector) - 2 - is_vector[::-1].index(True) if any(is_vector) else -1
        usual = ["*" if n == gain and is_vector[n] else "+" for n in range(len(self.steps))]
        plain = {"dilation": ("1",), "activation": ("", "relu")}
        is_plain = all(name in hints or self.settings.get(name, own[0]) in own for name, own in plain.items())
        is_bare_relu = self.operator.reduction == "max" and self.activation and not self.steps
        has_signs = "epilogue" in hints or [sign for sign, _ in self.steps] == usual
        return is_plain and has_signs and not (is_bare_relu and "operator" not in hints)

    def has_hash(self, digest: str) -> bool:
        return digest in hashes(self.operator, self.steps, self.activation, self.leads, self.output)

    def task(self) -> Task:
        workload, words = self.operator.workload(), list[str]()
        value = workload.epilogue
        for sign, shape in self.steps:
            word = (
                "gain"
                if sign == "*"
                else "residual"
                if list(shape) == list(self.output) and math.prod(shape) > max(shape)
                else "bias"
            )
            words.append(word)
            name = word + str(words.count(word)) * (words.count(word) > 1)
            value = Operation(sign, (value, broadcast(name, self._regrouped(shape), workload.axes)))
        value = Operation(self.activation, (value,)) if self.activation else value
        key = json.dumps([workload.name, *self.operator.words, *words, *filter(None, [self.activation])])
        return Task(key, dataclasses.replace(workload, epilogue=value), self.operator.has_pad_stage, is_custom=True)

    def _regrouped(self, shape: Shape) -> list[int]:
        if self.operator.layout not in GROUPED:
            return list(shape)
        whole, at, sizes = (
            [1] * (len(self.output) - len(shape)) + list(shape),
            GROUPED[self.operator.layout][0],
            self.operator.sizes,
        )
        return [*whole[:at], *([sizes["g"], sizes["f"]] if whole[at] > 1 else [1, 1]), *whole[at + 1 :]]

    def stages(self, last: int) -> Stages:
        operator = self.operator
        sources = [int(self.leads) + operator.has_pad_stage + n for n in range(len(operator.inputs))]
        computed = list(range(operator.total, operator.total + operator.stages + 1))
        for number in range(len(self.steps)):
            computed.append(computed[-1] + 2 - (self.leads and number == len(self.steps) - 1))
        computed += range(computed[-1] + 1, last + 1)
        return Stages(sources, operator.total, computed[-2:0:-1], last)


def _readings(inputs: Sequence[Shape], output: Shape, outline: Outline, hints: Hints) -> Iterator[_Reading]:
    for leads in (False, True)[: 1 + (len(inputs) > 2 and inputs[0] == output)]:
        for operator in operators(inputs[leads:], output, outline, hints, int(leads)):
            others = [*inputs[leads + len(operator.inputs) :], *inputs[:leads]]
            if not all(
                len(x) <= len(output) and all(a in (1, b) for a, b in zip(x[::-1], output[::-1], strict=False))
                for x in others
            ):
                continue
            stages = outline.last - operator.total - operator.stages - 2 * len(others) + leads
            activations = [hints["activation"]] if "activation" in hints and stages > 0 else _BY_STAGES.get(stages, [])
            for signs, activation in itertools.product(itertools.product("+*", repeat=len(others)), activations):
                yield _Reading(operator, tuple(zip(signs, others, strict=True)), activation, leads, output)


def recognise(call: Sequence[Any], records: Sequence[list[Any]], every_hint: Mapping[str, Hints]) -> Recognised:
    """`records` are the steps of each record with this key. Raises an `InputError` that says what is missing."""
    digest, *inputs, output = call
    hints = {
        name: value for start, own in every_hint.items() if digest.startswith(start) for name, value in own.items()
    }
    takes_usual = hints.pop(_USUAL, None) is not None
    remedy = f"State its maths with --workload {digest}=FILE.py:FUNCTION."
    unknown = (
        f"the key {digest[:6]} is no convolution, dense layer, batched product or pooling with a known epilogue"
        f"{' and these hints' * bool(hints)}, or its steps are damaged. {remedy}"
    )
    try:
        outline = Outline.of(records)
    except InputError:
        raise InputError(unknown) from None
    fitting = [each for each in _readings(inputs, output, outline, hints) if each.follows(hints)]
    confirmed = [each for each in fitting if each.has_hash(digest)]
    if not (chosen := confirmed or [each for each in fitting if each.is_usual(hints)]):
        raise InputError(unknown)
    reading = _only_one(digest, chosen)
    if reading.operator.skips_padding:
        raise InputError(
            f"the key {digest[:6]} is an average that does not count its padding, and ours always do. {remedy}"
        )
    if not confirmed and not takes_usual:
        _ask_for_the_rest(digest, reading, fitting, hints)
    merged = [1 + (x.upper() in reading.operator.layout.summed) for x in reading.operator.layout.summed if x.islower()]
    return Recognised(reading.task(), reading.stages(outline.last), merged, reading.operator.remark)


def _only_one(digest: str, readings: Sequence[_Reading]) -> _Reading:
    """The reading on which all agree, or else an error that asks for a hint.

    A padded reading is left out where one without padding has the same stride.
    """
    unpadded = {each.settings.get("stride") for each in readings if not each.operator.is_padded}
    readings = [each for each in readings if not (each.operator.is_padded and each.settings.get("stride") in unpadded)]
    for name in ("stride", "window", "operator"):
        values = list(dict.fromkeys(each.settings.get(name, "") for each in readings))
        if values[1:] and (name != "operator" or len({each.operator.reduction for each in readings}) > 1):
            raise InputError(
                f"the key {digest[:6]} is a {readings[0].operator.layout.name} whose {name} may be "
                f"{' or '.join(values)}, which the log does not decide. "
                f"Say which, as in --hint {digest[:6]}:{name}={values[0]}."
            )
    return readings[0]


def _ask_for_the_rest(digest: str, usual: _Reading, fitting: Sequence[_Reading], hints: Hints) -> None:
    """Raise an error that proposes a hint, unless the shapes and the hints leave nothing open.

    Without a hash that matches, a stage of the epilogue may be any function, and other readings may fit as well.
    """
    settings = usual.settings
    names = [
        name
        for name in _HINTS
        if name not in hints
        and settings.get(name)
        and (name in ("epilogue", "activation") or any(x.settings.get(name) != settings[name] for x in fitting))
    ]
    if names:
        proposal = ",".join(f"{name}={settings[name]}" for name in names)
        raise InputError(
            f"the key {digest[:6]} may be {usual.task().title}, but its hash is not that of any known definition, so "
            f"the log does not decide its {', '.join(names)}. Confirm or change --hint {digest[:6]}:{proposal}. "
            f"--hint {_USUAL} confirms this for every such key."
        )
