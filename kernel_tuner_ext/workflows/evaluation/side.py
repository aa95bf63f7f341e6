"""The object in the process of either side. Its replies are plain data, and a failure is one with a `verdict`."""

import functools
import os
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from kernel_tuner_ext.backends.host import host_cache_bytes
from kernel_tuner_ext.workflows.evaluation import handover, outputs, programs
from kernel_tuner_ext.workflows.evaluation.guard import Guard
from kernel_tuner_ext.workflows.evaluation.result import EvalOptions, Source
from kernel_tuner_ext.workflows.python.measure import measure

Reply = dict[str, Any]

_SAMPLED = 64
"""So many elements of each output of each timed call are compared."""

_FLUSHED_CACHES = 4
"""In multiples of a GPU's L2 cache. KernelBench writes 256 MiB, which is five times an H100's."""


def replying(method: Callable[..., Reply]) -> Callable[..., Reply]:
    @functools.wraps(method)
    def wrapper(self: "Side", *arguments: Any) -> Reply:
        try:
            with torch.no_grad():
                reply = method(self, *arguments)
        except BaseException as error:  # a candidate may call `exit`
            is_build = not self.is_imported or programs.is_compile_error(error)
            is_full = isinstance(error, MemoryError | torch.OutOfMemoryError)
            verdict = "out of memory" if is_full else "compile error" if is_build else "runtime error"
            return {"verdict": verdict, "reason": programs.describe_error(error)}
        if self.guard and (name := self.guard.replaced()):
            return {"verdict": "replaced timer", "reason": f"It has replaced {name}, on which measuring depends."}
        return reply

    return wrapper


class Side:
    """`device` is "cpu" or "cuda". Both sides get the same calls in the same order, so a model may have a state."""

    is_imported = False
    guard: Guard | None = None

    def __init__(self, device: str, options: EvalOptions) -> None:
        self._device, self._options, self._inputs = device, options, list[Any]()
        self._sent: list[torch.Tensor] = []
        self._wait = torch._C._cuda_synchronize if device == "cuda" else lambda: None  # for all streams

    @replying
    def load(self, reference: Source, candidate: Source | None) -> Reply:
        self._reference = module = programs.run_module(reference, "reference")
        programs.defined(module, "get_inputs")
        if candidate is not None:
            self.guard = Guard()
            module = programs.run_module(candidate, "candidate", module)
        self._kind = programs.defined(module, "Model" if candidate is None else "ModelNew")
        self.is_imported = True
        self._model = self._new_model()
        return {}

    def _new_model(self) -> Any:
        return programs.make_model(self._kind, self._reference, self._device, self._options.dtype)

    def _drawn(self, seed: int, signed: bool = False) -> list[Any]:
        return programs.make_inputs(self._reference, seed, self._device, self._options.dtype, signed=signed)

    def _refill(self, seed: int) -> None:
        """New values at the old addresses, which shows a result that is remembered by address."""
        for position, (old, new) in enumerate(zip(self._inputs, self._drawn(seed), strict=True)):
            fits = outputs.is_plain(old) and 0 not in old.stride() and (old.shape, old.dtype) == (new.shape, new.dtype)
            self._inputs[position] = old.copy_(new) if fits else new

    def _call(self, seed: int, model: Any = None, inputs: Any = None) -> tuple[float, list[torch.Tensor]]:
        """The time from an idle device until it is idle again, and the outputs."""
        model, inputs = self._model if model is None else model, self._inputs if inputs is None else inputs
        programs.set_seed(seed + 1)  # for dropout
        self._wait()
        start = perf_counter()
        returned = model(*inputs)
        self._wait()
        return 1000 * (perf_counter() - start), outputs.tensors_in(returned)

    def _run(self, seed: int, signed: bool, in_place: bool) -> tuple[list[torch.Tensor], Reply]:
        if in_place:
            self._refill(seed)
        else:
            self._inputs = self._drawn(seed, signed)
        found = self._call(seed)[1]
        pairs = enumerate(zip(tree_leaves(self._inputs), tree_leaves(self._drawn(seed, signed)), strict=True))
        changed = [n for n, (now, then) in pairs if isinstance(then, torch.Tensor) and not outputs.is_same(now, then)]
        return found, {"changed": changed}

    @replying
    def answer(self, seed: int, signed: bool, in_place: bool, path: str) -> Reply:
        """Of the candidate: run, and keep the outputs for the reference until the next call."""
        self._sent.clear()
        found, reply = self._run(seed, signed, in_place)
        self._sent += map(handover.flat, found)
        return reply | {"forms": list(map(outputs.form_of, found)), "places": handover.send(self._sent, path)}

    @replying
    def time(self, seeds: Sequence[int]) -> Reply:
        """Each call gets new values, so there is nothing to remember. A sample of what it gives goes back."""
        self._sent.clear()
        times, samples = [], []
        for seed in seeds:
            self._refill(seed)
            if self._options.l2 == "cold":
                self._flushed.add_(1)
            ms, found = self._call(seed)
            times.append(ms)
            samples.append([outputs.sample(each, seed, _SAMPLED) for each in found])
            del found
        return {"times": times, "samples": samples}

    @functools.cached_property
    def _flushed(self) -> torch.Tensor:
        is_gpu = self._device == "cuda"
        size = _FLUSHED_CACHES * torch.cuda.get_device_properties(0).L2_cache_size if is_gpu else host_cache_bytes()
        return torch.zeros(size // 8, dtype=torch.int64, device=self._device)

    @replying
    def energy(self) -> Reply:
        options = self._options
        try:
            found = measure(self._model, tuple(self._inputs), l2=options.l2, hardware=options.hardware)
        except Exception as error:
            return {"energy_absent": programs.describe_error(error)}
        finally:
            torch.cuda.empty_cache()  # the other side may need that memory
        if found.energy is None or found.energy_interval is None:
            return {"energy_absent": found.energy_absent}
        interval = tuple(map(float, found.energy_interval))
        return {"energy": float(found.energy), "energy_interval": interval, "power": float(found.power or 0)}

    def run_profiled(self, start: Callable[[], Any], stop: Callable[[], Any]) -> None:
        """One call between `start` and `stop`, after another that compiles."""
        with torch.no_grad():
            self._inputs = self._drawn(0)
            self._call(0)
            self._refill(1)
            self._wait()
            start()
            self._call(1)
            stop()


class Reference(Side):
    """It holds the expected outputs, and so it compares."""

    @replying
    def expect(self, seed: int, signed: bool, in_place: bool) -> Reply:
        """Run, and run again on inputs that are one rounding away and without TF32. The difference is noise."""
        self._expected = None
        found, reply = self._run(seed, signed, in_place)
        if not found:
            raise TypeError("forward returns no tensor")
        inputs = [outputs.nudged(each) for each in self._drawn(seed, signed)]
        with outputs.without_tf32():
            control = self._call(seed, self._control, inputs)[1]
        self._expected, self._signed = found, signed
        self._limits = [outputs.limits(*pair, self._options) for pair in zip(found, control, strict=True)]
        if not signed:
            self._plain = self._limits
        else:  # sums that cancel keep the error that they are allowed without cancelling
            self._limits = [own.at_least(plain) for own, plain in zip(self._limits, self._plain, strict=True)]
        return reply | {"tolerances": [(each.atol, each.rtol) for each in self._limits]}

    @functools.cached_property
    def _control(self) -> Any:
        return self._new_model()

    @replying
    def compare(self, answer: Reply, path: str) -> Reply:
        expected, self._expected = self._expected, None
        try:
            return outputs.compare(expected or [], answer, path, self._limits, finite_only=self._signed)
        finally:
            del expected
            torch.cuda.empty_cache()


def probe(options: EvalOptions) -> Reply:
    """The GPUs that PyTorch sees, and why the first of them, or else the CPU, has no energy."""
    count = 0 if options.device == "cpu" else torch.cuda.device_count() * torch.cuda.is_available()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else list(map(str, range(count)))
    gpus = [(names[n], torch.cuda.get_device_name(n), tuple(torch.cuda.get_device_capability(n))) for n in range(count)]
    if gpus:
        return {"gpus": gpus, "energy_absent": None}
    found = measure(torch.ones(1 << 12).neg, seconds=0, hardware=options.hardware)
    return {"gpus": [], "energy_absent": found.energy_absent}
