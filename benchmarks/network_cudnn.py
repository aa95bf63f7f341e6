"""A network's convolution layers beside cuDNN's, in time and energy, on an NVIDIA GPU. Needs PyTorch and onnx.

python benchmarks/network_cudnn.py --out out/cudnn                  # ResNet-18 from torchvision, at batch 1
python benchmarks/network_cudnn.py --out out/dry --backend opencl --model small.onnx --time-limit 20

After tuning, one configuration is taken for each layer: the front's choice with the least time × energy. Both sides
are checked against the float64 answer, and then measured anew side by side. cuDNN runs in fp32 with TF32 off and
`cudnn.benchmark=True`. It is spared the bias, the residual and the ReLU, which our kernels fuse. With
`--backend opencl` the peer is PyTorch on the CPU, and that tries only the script.
"""

import argparse
import json
import math
import time
from pathlib import Path
from typing import Any

import onnx
import torch
from side_by_side import SideBySide, torch_function

from kernel_tuner_ext.compiler.evaluate import accumulate
from kernel_tuner_ext.compiler.reference import random_data
from kernel_tuner_ext.core import Data
from kernel_tuner_ext.sketches.network import Layer, Network, load_network
from kernel_tuner_ext.workflows.network import network_front, tune_network
from kernel_tuner_ext.workflows.tune_sketches import TuneOptions

WINDOW_S = 1.0
KEYS = {"ms": "time_ms", "joules": "energy_j"}


def compare(ours: SideBySide, theirs: SideBySide, layer: Layer, node: Any, row: dict[str, Any]) -> dict[str, Any]:
    given = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    window = given.get("strides", 1), given.get("pads", [0, 0])[:2], given.get("dilations", 1), given.get("group", 1)
    peer = torch_function("conv2d", lambda torch, x, w: torch.nn.functional.conv2d(x, w, None, *window))

    data = random_data(layer.sketch.workload)
    shapes = ([int(size) for size in word.split("x")] for word in layer.sketch.task.call[1:3])
    inputs = [array.reshape(shape) for array, shape in zip(data.arguments, shapes, strict=False)]
    answer = accumulate(layer.sketch.workload, list(data.arguments))
    kernel = layer.sketch.kernel(row, ours.spec.generated_language)
    sides = ours.compare(data, {"ours": kernel})
    sides |= theirs.compare(Data([*inputs, data.arguments[-1]], [answer]), {"theirs": peer})
    figures = {name: {KEYS[key]: side[key] for key in KEYS if key in side} for name, side in sides.items()}
    return {"layer": layer.title, "nodes": layer.count, **figures}


def export_resnet18(path: Path) -> Path:
    import torchvision

    torch.onnx.export(torchvision.models.resnet18().eval(), (torch.zeros(1, 3, 224, 224),), str(path), dynamo=False)
    return path


def report(results: list[dict[str, Any]], peer: str) -> dict[str, float]:
    """Print a table, and return how many times less our layers take in sum."""
    keys = list(results[0]["ours"])
    sums = {s: {k: sum(each["nodes"] * each[s][k] for each in results) for k in keys} for s in ("ours", "theirs")}
    units = {"time_ms": "µs", "energy_j": "mJ"}
    print("Layer | Nodes |", " | ".join(f"ours, {units[k]} | {peer}, {units[k]} | ratio" for k in keys))
    for each in [*results, {"layer": "Sum", "nodes": sum(each["nodes"] for each in results), **sums}]:
        pairs = ((1000 * each["ours"][key], 1000 * each["theirs"][key]) for key in keys)
        print(each["layer"], each["nodes"], *(f"{a:.2f} | {b:.2f} | {b / a:.2f}" for a, b in pairs), sep=" | ")
    return {key: sums["theirs"][key] / sums["ours"][key] for key in keys}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the caches and result.json")
    parser.add_argument("--model", type=Path, help="an ONNX model with fixed shapes (default: ResNet-18)")
    parser.add_argument("--time-limit", type=float, default=285, help="seconds of tuning (default: 285)")
    parser.add_argument("--backend", choices=("cupy", "opencl"), default="cupy")
    arguments = parser.parse_args()
    if (arguments.out / "layers").exists():
        parser.error(f"{arguments.out} has caches, whose tuning time would not be counted. Give a new folder.")
    arguments.out.mkdir(parents=True, exist_ok=True)

    model = arguments.model or export_resnet18(arguments.out / "resnet18.onnx")
    graph = onnx.load(model, load_external_data=False).graph
    nodes = {node.name or f"node {i}": node for i, node in enumerate(graph.node) if node.op_type == "Conv"}
    layers = [layer for layer in load_network(model).layers if layer.nodes[0] in nodes]
    ours = SideBySide(arguments.backend, WINDOW_S)
    theirs = ours if ours.spec.is_cupy else SideBySide("C", 0)

    def compare_layer(layer: Layer, row: dict[str, Any]) -> dict[str, Any]:
        return compare(ours, theirs, layer, nodes[layer.nodes[0]], row)

    space = layers[-1].sketch.space()
    compare_layer(layers[-1], space.params(space.initial_configs[0]))  # a fault shows before the minutes of tuning
    start, options = time.monotonic(), TuneOptions(time_limit_s=arguments.time_limit, backend=arguments.backend)
    tuned = tune_network(Network(layers), arguments.out / "layers", options)
    tuning_s = time.monotonic() - start
    choice = min(network_front(tuned), key=lambda each: math.prod(each.totals.values()))
    results = [compare_layer(each.layer, each.rows[i]) | {"row": i} for each, i in zip(tuned, choice.rows, strict=True)]

    peer = f"cuDNN {torch.backends.cudnn.version()}" if ours.spec.is_cupy else "PyTorch on the CPU"
    configurations, device = sum(len(each.rows) for each in tuned), tuned[0].header["device_name"]
    print(f"{device}: {configurations} configurations of {len(layers)} layers in {tuning_s:.0f} s")
    facts = {"device": device, "peer": peer, "torch": torch.__version__, "tuning_s": tuning_s, "layers": results}
    (arguments.out / "result.json").write_text(json.dumps(facts | {"ratios": report(results, peer)}, indent=2))


if __name__ == "__main__":
    main()
