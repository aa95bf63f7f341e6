"""From Dynamo's graph to one of ATen's operators without mutation, if it is one for inference at fixed shapes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves

from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.sketches.network.aten import arguments_of


def trace(function: Any, inputs: Sequence[Any]) -> torch.fx.GraphModule:
    """On fake tensors, so nothing is computed. Autocast's casts become part of the graph."""
    had_cache = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        with torch._guards.tracing(None), torch.no_grad():
            traced = make_fx(function, tracing_mode="fake", _allow_non_fake_inputs=True)(*inputs)
    finally:
        torch.set_autocast_cache_enabled(had_cache)
    traced.graph.eliminate_dead_code()
    traced.recompile()
    return traced


def inference_graph(graph: torch.fx.GraphModule, inputs: Sequence[Any]) -> torch.fx.GraphModule:
    """Raises an `InputError` that says why the graph is left to PyTorch.

    What is returned may be run any number of times without leaving a trace, as checking and measuring need.
    """
    _require_static_inference(graph, inputs)
    try:
        traced = trace(torch.func.functionalize(graph), inputs)
        if any(each.target._schema.is_mutable for each in _operators(traced)):  # pooling changes its own strides
            traced = trace(torch.func.functionalize(traced), inputs)
    except Exception as error:  # whatever an operator of the user's raises
        raise InputError(f"it cannot be traced ({str(error).strip().partition(chr(10))[0]})") from None
    for node in _operators(traced):
        given = arguments_of(node)
        if given.get("training") or (
            torch.Tag.nondeterministic_seeded in node.target.tags and given.get("dropout_p", 1)
        ):
            raise InputError("it is in training mode, or draws random numbers")
        if node.target._schema.is_mutable:
            raise InputError("it changes its inputs or its own state")
        if "c10d" in node.target.namespace:
            raise InputError("it communicates with other processes")
    return traced


def _operators(graph: torch.fx.GraphModule) -> list[torch.fx.Node]:
    return [each for each in graph.graph.nodes if isinstance(each.target, torch._ops.OpOverload)]


def _require_static_inference(graph: torch.fx.GraphModule, inputs: Sequence[Any]) -> None:
    nodes = list(graph.graph.nodes)
    results = (
        each.meta.get("example_value") for each in tree_leaves(nodes[-1].args) if isinstance(each, torch.fx.Node)
    )
    modes = [each.args[0] for each in nodes if each.target is torch._C._set_grad_enabled]
    if any(getattr(each, "requires_grad", False) for each in results) or modes[-1:] == [not torch.is_grad_enabled()]:
        raise InputError("it needs gradients. For inference, call the model under torch.no_grad()")
    sizes = (
        size
        for each in nodes
        if each.op == "placeholder"
        for size in getattr(each.meta.get("example_value"), "shape", ())
    )
    if any(isinstance(each, torch.SymInt | torch.SymFloat) for each in (*inputs, *sizes)):
        raise InputError("its shapes are dynamic. Give dynamic=False to have each shape tuned")
    if not all(type(each) in (torch.Tensor, torch.nn.Parameter) and each.layout is torch.strided for each in inputs):
        raise InputError("it takes something other than plain tensors")
