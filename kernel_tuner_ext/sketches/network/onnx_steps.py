"""The nodes of an ONNX graph that can be steps of an epilogue."""

import math
from collections import defaultdict
from typing import Any

from onnx import TypeProto, helper, numpy_helper

from kernel_tuner_ext.compiler.ir.expressions import FLOAT32_MAX
from kernel_tuner_ext.sketches.network.fusion import Step, addition
from kernel_tuner_ext.sketches.network.shapes import Inference, inputs_of, shape_of

_ROUNDED_ROOT = 4e-3
"""By this share, √2 may be off in a bfloat16 model."""


class OnnxSteps:
    """Nodes are known by their position in the graph. `outputs` are the names of the model's own results."""

    def __init__(self, graph: Any, inferred: Inference, outputs: set[str]) -> None:
        self._nodes, self._inferred = list(graph.node), inferred
        self._users: dict[str, list[int | None]] = defaultdict(list, {name: [None] for name in outputs})
        for number, node in enumerate(self._nodes):
            for name in inputs_of(node):
                self._users[name].append(number)

    def after(self, number: int, channel: int | None) -> Step | None:
        """The step that alone uses a node's result, whose channels lie along this dimension."""
        value = self._nodes[number].output[0]
        users = self._users[value]
        if None in users or not all(self._keeps(value, self._nodes[n]) for n in users if n is not None):
            return None
        numbers = [n for n in users if n is not None]
        if len(numbers) == 2:
            return self._gated(value, *numbers) or self._gated(value, *reversed(numbers))
        return self._single(value, numbers[0], channel) if len(numbers) == 1 else None

    def _keeps(self, value: str, node: Any) -> bool:
        """Whether it is a standard node with one result, of the value's shape and type."""
        if node.domain not in ("", "ai.onnx") or sum(map(bool, node.output)) != 1:
            return False
        old, new = (self._inferred.types.get(name, TypeProto()) for name in (value, node.output[0]))
        return shape_of(old) == shape_of(new) and old.tensor_type.elem_type == new.tensor_type.elem_type

    def _single(self, value: str, number: int, channel: int | None) -> Step | None:
        node = self._nodes[number]
        given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        others, output = [name for name in node.input if name != value], self._shape(value)
        bounds = [given.get("min"), given.get("max")] if given else list(map(self._constant, node.input[1:]))
        is_normed = channel is not None and channel % len(output) == 1 and not given.get("training_mode")
        kinds = {
            "Identity": "view",
            "Relu": "relu",
            "Clip": "relu6" if bounds == [0, 6] else None,
            "Gelu": "gelu" if given.get("approximate", b"none") == b"none" else None,
            "BatchNormalization": "norm" if is_normed else None,
        }
        if node.op_type == "Add" and len(others) == 1:
            kind = addition(self._shape(others[0]), output, channel)
        elif factor := self._factor(value, node):
            return Step("scale", [number], factor=factor)
        else:
            kind = kinds.get(node.op_type) if node.input[0] == value else None
        return Step(kind, [number]) if kind else None

    def _gated(self, value: str, first: int, other: int) -> Step | None:
        """SiLU as `x * sigmoid(x)`, or GELU as `x * (erf(x / √2) + 1) * 0.5`, with the half in any place."""
        chain, is_silu = [first], self._nodes[first].op_type == "Sigmoid"
        if not is_silu:
            if not math.isclose(self._factor(value, self._nodes[first]) or 0, 0.5**0.5, rel_tol=_ROUNDED_ROOT):
                return None
            if not (self._extend(chain, "Erf") and self._extend(chain, "Add", 1)):
                return None
        is_halved, side = is_silu or self._extend(chain, "Mul", 0.5), [other]
        if not is_halved and self._factor(value, self._nodes[other]) == 0.5:
            is_halved = self._extend(side, "Mul")
        if not self._extend(chain, "Mul") or chain[-1] != side[-1]:
            return None
        if not (is_halved or self._extend(chain, "Mul", 0.5)):
            return None
        return Step("silu" if is_silu else "gelu", [*side[:-1], *chain])

    def _extend(self, chain: list[int], operator: str, constant: float | None = None) -> bool:
        """Add the one user of the last node's result, if it is this operator, with this constant as an operand."""
        value = self._nodes[chain[-1]].output[0]
        if len(users := self._users[value]) != 1 or users[0] is None:
            return False
        node = self._nodes[users[0]]
        fits = node.op_type == operator and self._keeps(value, node)
        if fits := fits and (constant is None or constant in map(self._constant, node.input)):
            chain.append(users[0])
        return fits

    def _factor(self, value: str, node: Any) -> float | None:
        """The constant by which a node multiplies the value."""
        others = [self._constant(name) for name in node.input if name != value]
        if node.op_type not in ("Mul", "Div") or len(others) != 1 or not others[0]:
            return None
        factor = others[0] if node.op_type == "Mul" else 1 / others[0] if node.input[0] == value else math.nan
        return factor if abs(factor) <= FLOAT32_MAX else None

    def _constant(self, name: str) -> float | None:
        tensor = self._inferred.values.get(name)
        return float(numpy_helper.to_array(tensor).item()) if tensor and math.prod(tensor.dims) == 1 else None

    def _shape(self, name: str) -> list[int]:
        shape = shape_of(self._inferred.types[name]) if name in self._inferred.types else None
        return [0] if shape is None else shape
