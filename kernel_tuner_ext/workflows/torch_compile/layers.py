"""Tuning a graph's layers, and measuring each one's winner beside PyTorch's kernel."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from kernel_tuner_ext.errors import KteError
from kernel_tuner_ext.sketches.network import Network
from kernel_tuner_ext.sketches.network.aten import Site
from kernel_tuner_ext.workflows.load import load
from kernel_tuner_ext.workflows.network import tune_network
from kernel_tuner_ext.workflows.python.measure import measure
from kernel_tuner_ext.workflows.python.measurement import Measurement
from kernel_tuner_ext.workflows.torch_compile.options import BackendOptions
from kernel_tuner_ext.workflows.torch_compile.report import LayerChoice
from kernel_tuner_ext.workflows.torch_compile.rewriting import channels_last
from kernel_tuner_ext.workflows.tune_sketches import TuneOptions

_WINDOW_S = {"time": 0.1, "energy": 0.7}
"""For each side of a layer's comparison. A GPU takes 0.3 s to adapt its voltage, which only the energy shows."""

_SETTING_UP_S = 0.2
"""What each side takes besides, for compiling or for choosing an algorithm, and for capturing a graph."""


def cost(measurement: Measurement, objective: str) -> float:
    return measurement.time if objective == "time" else measurement.energy or float("inf")


def choose_layers(sites: Sequence[Site], network: Network, folder: Path, options: BackendOptions) -> list[LayerChoice]:
    device, objective = sites[0].anchor.meta["val"].device, options.objective
    comparing_s = 2 * len(network.layers) * (_WINDOW_S[objective] + _SETTING_UP_S)
    search = TuneOptions(
        budget=options.budget,
        time_limit_s=max(options.time_limit - comparing_s, options.time_limit / 2),
        objectives=list(dict.fromkeys(["time", objective])),
        backend="cupy" if device.type == "cuda" else "c",
        device=device.index or 0,
    )
    choices = []
    for tuned in tune_network(network, folder, search):
        site = next(each for each in sites if each.task == tuned.layer.sketch.task)
        ours = theirs = None
        if tuned.best(tuned.keys[-1]) is not None:
            ours, theirs = _compare(site, tuned.cache, device, options)
        is_used = ours is not None and theirs is not None and (ours < theirs or not options.keep_pytorch)
        choices.append(LayerChoice(tuned.layer.title, tuned.layer.count, tuned.cache.name, ours, theirs, is_used))
    return choices


def _compare(site: Site, cache: Path, device: Any, options: BackendOptions) -> tuple[float | None, float | None]:
    generator, objective = torch.Generator(device).manual_seed(0), options.objective

    def random(shape: Sequence[int], dtype: Any) -> torch.Tensor:
        return torch.randn(tuple(shape), dtype=dtype, device=device, generator=generator)

    def measured(function: Callable[..., Any], given: Sequence[Any]) -> float:
        found = measure(function, given, seconds=_WINDOW_S[objective], sensor=None if objective == "energy" else False)
        return cost(found, objective)

    kernel: Any = load(cache, options.pick)
    try:
        ours = measured(kernel, [random(x.shape, getattr(torch, x.dtype)) for x in kernel.arguments[:-1]])
    except KteError:
        return None, None
    return ours, measured(*_in_pytorch(site, random))


def _in_pytorch(site: Site, random: Callable[..., torch.Tensor]) -> tuple[Callable[..., Any], list[torch.Tensor]]:
    """The least that Inductor runs for a layer: the library's call, and one pass over its result for any epilogue."""
    likes = [each.meta["val"] for each in site.factors]
    given = [random(like.shape, like.dtype) for like in likes]
    if site.is_convolution:
        given[:2] = (channels_last(x).contiguous().movedim(-1, 1) for x in given[:2])
    else:
        given[:2] = (x.mT.contiguous().mT if flag else x for x, flag in zip(given, site.transposed, strict=False))
    has_pass = any(step.kind != "view" for step in site.steps)
    if site.is_convolution and given[2:]:  # its bias is part of that pass
        given, has_pass = given[:2], True
    anchor, factors = site.anchor, site.factors

    def call(*tensors: torch.Tensor) -> torch.Tensor:
        named = dict(zip(factors, tensors, strict=False))
        result = anchor.target(*torch.fx.node.map_arg(anchor.args, named.get), **anchor.kwargs)
        return result.relu_() if has_pass else result

    return call, given
