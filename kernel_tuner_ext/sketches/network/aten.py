"""The layers of a PyTorch graph, in ATen's operators and without mutation. Convolutions are channels-last."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from kernel_tuner_ext.compiler.ir.expressions import FLOAT32_MAX
from kernel_tuner_ext.compiler.ops.lookup import with_dtype
from kernel_tuner_ext.compiler.ops.task import Task
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.sketches.network.fusion import Step, addition, follow, fused
from kernel_tuner_ext.sketches.network.model import Network
from kernel_tuner_ext.sketches.network.nodes import Node, convolution, product

_DTYPES = {torch.float32: "float32", torch.float16: "float16", torch.bfloat16: "bfloat16"}
_PRODUCTS = ("mm", "addmm", "bmm")
_NORMS = ("native_batch_norm", "cudnn_batch_norm", "_native_batch_norm_legit_no_training", "_batch_norm_no_update")


@dataclass(frozen=True)
class Site:
    """A place in the graph at which a layer is computed.

    Attributes:
        task: The layer.
        anchor: The convolution or the product.
        factors: Its two operands, and then any bias of its own.
        transposed: For a product, whether each factor lies column by column.
        steps: Its epilogue.
    """

    task: Task
    anchor: torch.fx.Node
    factors: Sequence[torch.fx.Node]
    transposed: Sequence[bool]
    steps: Sequence[Step]

    @property
    def is_convolution(self) -> bool:
        return name_of(self.anchor) == "convolution"

    @property
    def last(self) -> Any:
        return self.steps[-1].nodes[-1] if self.steps else self.anchor


def name_of(node: torch.fx.Node) -> str:
    """The name of an ATen operator, and otherwise nothing."""
    is_aten = isinstance(node.target, torch._ops.OpOverload) and node.target.namespace == "aten"
    return node.target.overloadpacket.__name__ if is_aten else ""


def arguments_of(node: torch.fx.Node) -> dict[str, Any]:
    """By their names in the operator's schema, with the defaults."""
    formal = node.target._schema.arguments
    defaults = {each.name: each.default_value for each in formal}
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def find_sites(graph: torch.fx.Graph, tf32: tuple[bool, bool]) -> tuple[list[Site], Network]:
    """`tf32` says whether float32 products, and convolutions, may be multiplied in TF32."""
    sites, left_out, taken = [], [], set[Any]()
    for node in (each for each in graph.nodes if name_of(each) in ("convolution", *_PRODUCTS)):
        is_convolution = name_of(node) == "convolution"
        try:
            if (dtype := _DTYPES.get(_value(node).dtype)) is None:
                raise InputError(f"kernels are generated only for {', '.join(_DTYPES.values())}")
            task, factors, transposed = (_convolution if is_convolution else _product)(node)
            task = with_dtype(task, "tf32" if dtype == "float32" and tf32[is_convolution] else dtype)
        except InputError as error:
            left_out.append((name_of(node), str(error), node.name, None))
            continue
        steps = follow(node, lambda last, channel=1 if is_convolution else -1: _step_after(last, channel), taken)  # type: ignore[misc]
        sites.append(Site(fused(task, steps), node, factors, transposed, steps))
    return sites, Network.of([(site.task, site.anchor.name) for site in sites], left_out)


def _value(node: Any) -> Any:
    return node.meta["val"]


def _convolution(node: torch.fx.Node) -> tuple[Task, list[Any], list[bool]]:
    given = arguments_of(node)
    if given["transposed"]:
        raise InputError("it is transposed")
    factors, rank = [given[name] for name in ("input", "weight", "bias") if given[name]], _value(node).ndim - 2
    strides, dilations, pads = ((list(given[name]) * rank)[:rank] for name in ("stride", "dilation", "padding"))
    attributes = {"group": given["groups"], "strides": strides, "dilations": dilations, "pads": pads * 2}
    shapes = [list(_value(each).shape) for each in factors]
    return convolution(Node(shapes, list(_value(node).shape), attributes), channels_last=True), factors, []


def _product(node: torch.fx.Node) -> tuple[Task, list[Any], list[bool]]:
    given = arguments_of(node)
    if given.get("alpha", 1) != 1 or given.get("beta", 1) != 1:
        raise InputError("alpha or beta is not 1")
    factors = [given["mat1"], given["mat2"], given["self"]] if "mat1" in given else [given["self"], given["mat2"]]
    a, b, *bias = map(_value, factors)
    transposed = [each.mT.is_contiguous() and not each.is_contiguous() for each in (a, b)]
    shapes = [list((each.mT if flag else each).shape) for each, flag in zip((a, b), transposed, strict=True)]
    return product(shapes[0], shapes[1], a.shape[:-2], bias[0].shape if bias else None, transposed), factors, transposed


def _step_after(last: Any, channel: int) -> Step | None:
    if len(last.users) != 1 or not name_of(node := next(iter(last.users))):
        return None
    name, given, old, new = name_of(node), arguments_of(node), _value(last), _value(node)
    if name in _NORMS:
        return _norm(last, node, given) if channel % old.ndim == 1 else None
    if not isinstance(new, torch.Tensor) or new.dtype != old.dtype:
        return None
    if name in ("view", "_unsafe_view"):
        return Step("view", [node]) if channel == -1 and new.shape[-1:] == old.shape[-1:] else None
    if new.shape != old.shape:
        return None
    if name in ("add", "mul", "div"):
        return _arithmetic(last, node, given, channel)
    bounds = [given.get(side, given.get(f"{side}_val")) for side in ("min", "max")]
    kinds = dict.fromkeys(("clone", "alias", "detach"), "view") | {"relu": "relu", "silu": "silu"}
    kinds |= dict.fromkeys(("hardtanh", "clamp"), "relu6") if bounds == [0, 6] else {}
    kinds |= {"gelu": "gelu"} if given.get("approximate") == "none" else {}
    return Step(kinds[name], [node]) if name in kinds else None


def _norm(last: Any, node: torch.fx.Node, given: dict[str, Any]) -> Step | None:
    """Its statistics have to be there from the start, so that all norms can be folded at once."""
    tensors = [given[name] for name in ("running_mean", "running_var", "weight", "bias")]
    users = list(node.users)
    is_plain = len(users) == 1 and users[0].target is operator.getitem and users[0].args[1] == 0
    is_given = all(tensors[:2]) and all(each.op in ("placeholder", "get_attr") for each in tensors if each)
    if given.get("training") or given["input"] is not last or not (is_plain and is_given):
        return None
    return Step("norm", [node, users[0]], (*tensors, given.get("eps", given.get("epsilon"))))


def _arithmetic(last: Any, node: torch.fx.Node, given: dict[str, Any], channel: int) -> Step | None:
    name, others = name_of(node), [each for each in (given["self"], given["other"]) if each is not last]
    if len(others) != 1 or given.get("alpha", 1) != 1 or given.get("rounding_mode"):
        return None
    if name == "add" and isinstance(others[0], torch.fx.Node):
        other, own = _value(others[0]), _value(last)
        is_alike = isinstance(other, torch.Tensor) and (other.dtype, other.device) == (own.dtype, own.device)
        kind = addition(other.shape, own.shape, channel) if is_alike else None
        return Step(kind, [node], others[0]) if kind else None
    is_scaling = name == "mul" or (name == "div" and given["self"] is last)
    if is_scaling and type(others[0]) in (int, float) and 1 / FLOAT32_MAX < abs(others[0]) < FLOAT32_MAX:
        return Step("scale", [node], factor=float(others[0] if name == "mul" else 1 / others[0]))
    return None
