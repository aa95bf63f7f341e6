"""Four networks end to end in float16: eager PyTorch, Inductor in two modes, and the backend "kte".

    python benchmarks/networks.py -o DIR --batch 1 --model resnet18

All sides of a network are compiled in one process, and then replayed in turn as CUDA graphs by `kte.measure`. Eager
counts in the better of its two memory formats, and the compilers get channels last and frozen weights. The models are
those of `transformers`, with random weights. The table at the end has all results that the folder holds for the batch
size. Its "Inductor" is the faster of `max-autotune` and the default mode. Those take most of the time, and `--without`
leaves them out.
"""

import argparse
import copy
import json
import os
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import torch
import torch._inductor.config

import kernel_tuner_ext as kte
from kernel_tuner_ext.files import write_text

MODELS = ("resnet18", "resnet50", "mobilenet_v2", "bert")
TOKENS = 128


class First(torch.nn.Module):
    """A model's first output, as a plain tensor."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x)[0]


class Unmasked(First):
    """BERT's last hidden state. When traced, its `forward` makes a mask that rules out the fused attention kernels."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model.encoder(self.model.embeddings(x))[0]


def build(name: str, batch: int, device: str, dtype: torch.dtype) -> tuple[torch.nn.Module, torch.Tensor]:
    """The model and an input. Batch norms get the statistics of one random batch, which keeps float16 in range."""
    sys.modules.setdefault("kernels", None)  # or transformers takes the script beside this one for that package
    import transformers as hf

    torch.manual_seed(0)
    if name == "bert":
        tokens = torch.randint(1000, (batch, TOKENS), device=device)
        return Unmasked(hf.BertModel(hf.BertConfig())).eval().to(device, dtype), tokens
    if name == "mobilenet_v2":
        model = hf.MobileNetV2ForImageClassification(hf.MobileNetV2Config(tf_padding=False, num_labels=1000))
    else:
        small = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
        model = hf.ResNetForImageClassification(hf.ResNetConfig(num_labels=1000, **small if name == "resnet18" else {}))
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=False):  # which would search for its algorithms
        model.to(device).train()(torch.randn(4, 3, 224, 224, device=device))
    return First(model).eval().to(dtype), torch.randn(batch, 3, 224, 224, device=device, dtype=dtype)


def in_channels_last(model: torch.nn.Module, x: torch.Tensor) -> tuple[torch.nn.Module, torch.Tensor]:
    layout = torch.channels_last
    return (copy.deepcopy(model).to(memory_format=layout), x.to(memory_format=layout)) if x.ndim == 4 else (model, x)


@torch.no_grad()
def compare(name: str, arguments: argparse.Namespace) -> dict[str, dict[str, Any]]:
    built = build(name, arguments.batch, arguments.device, getattr(torch, arguments.dtype))
    model, x = in_channels_last(*built)
    compilers = {
        "max-autotune": {"mode": "max-autotune-no-cudagraphs"},
        "default": {},
        "kte": {"backend": kte.backend, "options": {"time_limit": arguments.time_limit}},
    }
    torch.compiler.reset()
    calls, expected = {"eager": (model, x)} | ({"eager NCHW": built} if x.ndim == 4 else {}), model(x).float()
    found: dict[str, dict[str, Any]] = {side: {} for side in calls}
    for side in (side for side in compilers if side not in arguments.without):
        start, compiled = time.perf_counter(), torch.compile(model, **compilers[side])
        error = ((compiled(x).float() - expected).norm() / expected.norm()).item()
        calls[side], found[side] = (compiled, x), {"first_call_s": time.perf_counter() - start, "error": error}
    for side, measured in measure_all(calls).items():
        if measured.eager and x.is_cuda:
            raise SystemExit(f"{name} was not replayed as a graph for {side}, as {measured.eager}.")
        found[side] |= {"ms": measured.time, "J": measured.energy, "device": measured.device}
    return found


def measure_all(calls: dict[str, tuple[Any, torch.Tensor]]) -> dict[str, Any]:
    return {side: kte.measure(function, (x,)) for side, (function, x) in calls.items()}


def summarise(folder: Path, batch: int) -> None:
    gains: dict[str, list[float]] = {}
    peers = {
        "eager": ("eager", "eager NCHW"),
        "max-autotune": ("max-autotune",),
        "Inductor": ("max-autotune", "default"),
    }
    for name in MODELS:
        if not (path := folder / f"{name}-{batch}.json").exists():
            continue
        found = json.loads(path.read_text())
        for peer, sides in peers.items():
            if not (measured := [found[side] for side in sides if side in found]):
                continue
            other = min(measured, key=lambda each: each["ms"])
            for unit in (unit for unit in ("ms", "J") if other[unit]):
                own, what = found["kte"][unit], "speed" if unit == "ms" else "work per joule"
                gains.setdefault(f"the {what} of {peer}", []).append(other[unit] / own)
                print(f"{name}: {own:.4g} {unit}, and {peer} {other[unit]:.4g}, which is {other[unit] / own:.2f} times")
    for what, ratios in gains.items():
        print(f"{statistics.geometric_mean(ratios):.2f} times {what}, over {len(ratios)} models")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-o", "--output", type=Path, required=True, help="a folder for the results")
    parser.add_argument("--model", choices=MODELS, action="append", help="default: all four")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--time-limit", type=float, default=180, help="seconds of tuning for each model")
    parser.add_argument(
        "--without", nargs="+", choices=("max-autotune", "default"), default=(), help="Inductor's modes"
    )
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--dtype", default="float16")
    arguments = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    if (ptxas := Path(torch.__file__).with_name("bin") / "ptxas").exists():  # or each kernel is compiled twice
        os.environ.setdefault("TRITON_PTXAS_PATH", str(ptxas))
    with torch._inductor.config.patch(freezing=True):
        for name in arguments.model or MODELS:
            print(result := json.dumps(compare(name, arguments)), flush=True)
            write_text(arguments.output / f"{name}-{arguments.batch}.json", result)
    summarise(arguments.output, arguments.batch)


if __name__ == "__main__":
    main()
