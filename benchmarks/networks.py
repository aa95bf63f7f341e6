"""Four networks end to end in float16: eager PyTorch, `max-autotune` with freezing, and the backend "kte".

    python benchmarks/networks.py -o DIR --batch 1 --model resnet18

Every side is replayed as a CUDA graph by `kte.measure`. Eager counts in the better of its two memory formats, and both
compilers get channels last and frozen weights. The models are those of `transformers`, with random weights.
The table at the end has all results that the folder holds for the batch size. Its "Inductor" is the faster of
`max-autotune` and the default mode.
"""

import argparse
import copy
import itertools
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
COMPILERS = ("max-autotune", "kte")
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
def compare(name: str, compiler: str, arguments: argparse.Namespace) -> dict[str, Any]:
    built = build(name, arguments.batch, arguments.device, getattr(torch, arguments.dtype))
    model, x = in_channels_last(*built)
    sides, how = {}, {"mode": "max-autotune-no-cudagraphs"}
    if compiler == "kte":
        forms = [(model, x), built] if x.ndim == 4 else [built]
        sides["eager"] = min((kte.measure(each, (given,)) for each, given in forms), key=lambda each: each.time)
        how = {"backend": kte.backend, "options": {"time_limit": arguments.time_limit}}
    torch.compiler.reset()
    start, compiled = time.perf_counter(), torch.compile(model, **how)
    error = ((compiled(x).float() - model(x).float()).norm() / model(x).float().norm()).item()
    found = {"first_call_s": time.perf_counter() - start, "error": error}
    sides["compiled"] = kte.measure(compiled, (x,))
    if compiler == "kte":
        sides["inductor"] = kte.backend.reports[-1].inductor
    if reason := next((each.eager for each in sides.values() if each.eager and x.is_cuda), None):
        raise SystemExit(f"{name} was not replayed as a graph, as {reason}.")
    return found | {side: {"ms": each.time, "J": each.energy, "device": each.device} for side, each in sides.items()}


def summarise(folder: Path, batch: int) -> None:
    gains: dict[str, list[float]] = {}
    for name in MODELS:
        paths = [folder / f"{name}-{batch}-{compiler}.json" for compiler in COMPILERS]
        if not all(path.exists() for path in paths):
            continue
        peer, ours = (json.loads(path.read_text()) for path in paths)
        inductor = min(peer["compiled"], ours["inductor"], key=lambda each: each["ms"])
        for side, other in (("eager", ours["eager"]), ("max-autotune", peer["compiled"]), ("Inductor", inductor)):
            for unit in (unit for unit in ("ms", "J") if other[unit]):
                own, what = ours["compiled"][unit], "speed" if unit == "ms" else "work per joule"
                gains.setdefault(f"the {what} of {side}", []).append(other[unit] / own)
                print(f"{name}: {own:.4g} {unit}, and {side} {other[unit]:.4g}, which is {other[unit] / own:.2f} times")
    for what, ratios in gains.items():
        print(f"{statistics.geometric_mean(ratios):.2f} times {what}, over {len(ratios)} models")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-o", "--output", type=Path, required=True, help="a folder for the results")
    parser.add_argument("--model", choices=MODELS, action="append", help="default: all four")
    parser.add_argument("--compiler", choices=COMPILERS, action="append", help="default: both")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--time-limit", type=float, default=180, help="seconds of tuning for each model")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--dtype", default="float16")
    arguments = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    if (ptxas := Path(torch.__file__).with_name("bin") / "ptxas").exists():  # or each kernel is compiled twice
        os.environ.setdefault("TRITON_PTXAS_PATH", str(ptxas))
    with torch._inductor.config.patch(freezing=True):
        for name, compiler in itertools.product(arguments.model or MODELS, arguments.compiler or COMPILERS):
            print(result := json.dumps(compare(name, compiler, arguments)), flush=True)
            write_text(arguments.output / f"{name}-{arguments.batch}-{compiler}.json", result)
    summarise(arguments.output, arguments.batch)


if __name__ == "__main__":
    main()
