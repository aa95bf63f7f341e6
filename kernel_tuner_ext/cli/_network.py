"""What `kte sketch` and `kte tune` do with a network: an ONNX model, or a network's log."""

from __future__ import annotations

import argparse
import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernel_tuner_ext.cli import _options
from kernel_tuner_ext.cli._output import print_json, print_table, printable, quantity
from kernel_tuner_ext.errors import InputError

if TYPE_CHECKING:
    from kernel_tuner_ext.sketches.network import Layer, Network
    from kernel_tuner_ext.workflows.network import Choice, TunedLayer
    from kernel_tuner_ext.workflows.tune_sketches import TuneOptions

_PRINTED_POINTS = 12
"""Of the front. front.csv has them all."""

_MEANING = "Sums over kernels that were each measured alone, with a {} L2 cache. They are not an end-to-end latency."


def add_option(parser: argparse.ArgumentParser) -> None:
    meaning = "the size of one of an ONNX model's dynamic dimensions"
    parser.add_argument("--dim", type=_dimension, action="append", default=[], metavar="NAME=SIZE", help=meaning)


def _dimension(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"write {text!r} as NAME=SIZE, such as batch=1")
    return name, _options.count(size)


def open_network(source: str, arguments: argparse.Namespace) -> Network | None:
    """The network, if `source` names one."""
    if not source.lower().endswith(".onnx"):
        if arguments.dim:
            raise InputError(f"--dim is for a model whose name ends in .onnx. Leave it out for {source}.")
        return None
    if arguments.record is not None:
        raise InputError(f"{source} is a model and has no records. Leave out --record.")
    from kernel_tuner_ext.sketches.network import load_network

    return load_network(source, dict(arguments.dim), arguments.dtype)


def counted(size: int | None) -> str:
    return "not counted" if size is None else f"{size:,}"


def show(source: str, network: Network, arguments: argparse.Namespace) -> None:
    layers: list[dict[str, Any]] = [
        _describe(layer) | {"space_size": layer.sketch.space().size} for layer in network.layers
    ]
    if arguments.json:
        print_json({"layers": layers, **_coverage(network)})
        return
    print_table(
        f"{source}: {sum(layer.count for layer in network.layers)} nodes in {len(layers)} distinct layers",
        ("Layer", "Nodes", "FLOPs of each", "Configurations"),
        ((each["title"], str(each["count"]), f"{each['flops']:,}", counted(each["space_size"])) for each in layers),
    )
    _print_left_out(network)


def tune(network: Network, options: TuneOptions, arguments: argparse.Namespace, *, is_log: bool) -> None:
    from kernel_tuner_ext.analysis.networks import FRONT_FILE
    from kernel_tuner_ext.analysis.notes import emulation_notice
    from kernel_tuner_ext.cli._progress import ProgressBar
    from kernel_tuner_ext.workflows.network import network_front, tune_network, write_front

    progress = ProgressBar()
    layers = tune_network(network, arguments.cache, options, progress)
    front, path = network_front(layers), Path(arguments.cache, FRONT_FILE)
    write_front(path, layers, front)
    progress.note(f"Wrote {path}")
    emulated, meaning = layers[0].header.get("emulated", []), _MEANING.format(options.l2)
    meaning += " Each layer counts once, since a log does not say how often it occurs." * is_log
    if arguments.json:
        found = {"layers": list(map(_result, layers)), "front": list(map(dataclasses.asdict, front))}
        print_json({"objectives": layers[0].keys, **found, **_coverage(network), "emulated": emulated, "note": meaning})
        return
    if notice := emulation_notice(emulated):
        print(printable(notice))
    _print_layers(layers)
    _print_front(front, meaning)
    _print_left_out(network)


def _describe(layer: Layer) -> dict[str, Any]:
    return {"title": layer.title, "count": layer.count, "nodes": layer.nodes, "flops": layer.sketch.workload.flops}


def _result(tuned: TunedLayer) -> dict[str, Any]:
    best = {key: {"row": i, **tuned.rows[i]} for key in tuned.keys if (i := tuned.best(key)) is not None}
    brief = {key: {name: row.get(name) for name in ("row", *tuned.keys)} for key, row in best.items()}
    confirmed = bool(best) and all(row.get("confirmed") for row in best.values())
    found = {"cache": str(tuned.cache), "rows": len(tuned.rows), "best": brief, "confirmed": confirmed}
    return _describe(tuned.layer) | found


def _print_layers(layers: Sequence[TunedLayer]) -> None:
    keys, results = layers[0].keys, list(map(_result, layers))
    lines = [[each["title"], str(each["count"]), str(each["rows"])] for each in results]
    for key in keys:
        values = [each["best"].get(key, {}).get(key) for each in results]
        costs = [each["count"] * (value or 0) for each, value in zip(results, values, strict=True)]
        for line, value, cost in zip(lines, values, costs, strict=True):
            line += [quantity(key, value), f"{cost / sum(costs):.1%}"] if value else ["none", ""]
    lines = [[*line, "yes" if each["confirmed"] else "no"] for line, each in zip(lines, results, strict=True)]
    headings = [heading for key in keys for heading in (f"Least {key}", "Share")]
    title = f"Layers on {layers[0].header['device_name']}: the best for one node, and all its nodes' share of the sum"
    print_table(title, ("Layer", "Nodes", "Rows", *headings, "Confirmed"), lines)


def _print_front(front: Sequence[Choice], meaning: str) -> None:
    from kernel_tuner_ext.workflows.network.front import spread

    if not front:
        print("There is no front, because some layer has no result at the others' settings. Run the command again.")
        return
    shown = spread(front, _PRINTED_POINTS)
    print_table(
        f"Front of the set of layers: {len(shown)} of {len(front)} choices",
        (*(f"Sum of {key}" for key in front[0].totals), *front[0].settings),
        ([quantity(*pair) for pair in (*each.totals.items(), *each.settings.items())] for each in shown),
    )
    print(meaning)


def _coverage(network: Network) -> dict[str, Any]:
    share = network.tuned_flops / network.flops if network.flops else None
    return {"left_out": list(map(dataclasses.asdict, network.left_out)), "flops": network.flops, "tuned_share": share}


def _print_left_out(network: Network) -> None:
    if network.left_out:
        lines = ((x.operator, str(len(x.nodes)), counted(x.flops), x.reason) for x in network.left_out)
        print_table("Left out", ("Operator", "Nodes", "FLOPs", "Why"), lines)
    if network.flops:
        unknown = sum(len(each.nodes) for each in network.left_out if each.flops is None)
        share = math.floor(1000 * network.tuned_flops / network.flops) / 10
        rest = f", without those of {unknown} nodes that cannot be counted" if unknown else ""
        print(f"The layers have {share:g}% of the model's {network.flops:,} FLOPs{rest}.")
