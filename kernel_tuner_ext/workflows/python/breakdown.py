"""`breakdown`: the time and energy of each module of a PyTorch model."""

import contextlib
import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pandas as pd

from kernel_tuner_ext.backends.python.arrays import library_of
from kernel_tuner_ext.backends.python.reach import reachable
from kernel_tuner_ext.backends.python.resident import borrowing
from kernel_tuner_ext.core.rows import IDLE_REASON
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.files import PathLike
from kernel_tuner_ext.outputs import write_output
from kernel_tuner_ext.workflows.python.measure import check_call, measure
from kernel_tuner_ext.workflows.python.measurement import Measurement

_WINDOW_S = 0.2
"""Shorter than `measure`'s, since a model has hundreds of modules. The intervals are wider for it."""

_SWEEPS = {"clocks", "memory_clocks", "power_limits"}


@dataclass(frozen=True)
class Breakdown:
    """What `breakdown` returns. Printing it shows the table.

    Attributes:
        table: A row for each module that was called, in that order and by its name: its `type`, `depth` and `calls`,
            their `time` in ms, `energy` and `energy_uncertainty` in J, `power` in W, and whether any was `eager`.
            `is_part` marks those with no row below them.
        whole: The measurement of the whole model.
    """

    table: pd.DataFrame
    whole: Measurement

    @property
    def parts(self) -> pd.DataFrame:
        return self.table[self.table["is_part"]]

    @property
    def time_gap(self) -> float:
        """By what share of the whole the parts add up to more. Operations outside any part make it negative."""
        return float(self.parts["time"].sum()) / self.whole.time - 1

    @property
    def energy_gap(self) -> float | None:
        """Likewise, or None if the whole or a part has no energy."""
        joules = self.parts["energy"].sum(skipna=False)
        return float(joules) / self.whole.energy - 1 if self.whole.energy and pd.notna(joules) else None

    def __str__(self) -> str:
        shown = self.table.drop(columns=["depth", "is_part"]).dropna(axis="columns", how="all")
        shown.index = ["  " * (depth - 1) + name for name, depth in self.table["depth"].items()]
        shown = shown.rename(columns={"time": "ms", "energy": "J", "energy_uncertainty": "± J", "power": "W"})
        return f"{shown.to_string(float_format='{:.4g}'.format, na_rep='')}\n\n{self._summary}"

    @property
    def _summary(self) -> str:
        energy = "" if self.energy_gap is None else f" and {self.energy_gap:+.1%} in energy"
        gaps = f"{self.time_gap:+.1%} in time{energy}"
        return f"The whole: {self.whole}.\nThe {len(self.parts)} parts differ from it by {gaps}."

    def report(self, path: PathLike) -> None:
        """Write the table and its charts as one HTML page, which needs no network."""
        from kernel_tuner_ext.analysis.report.modules import modules_page

        page = modules_page(self.table, self.whole.device, self._summary, emulated=self.whole.emulated)
        write_output(path, page, "report")

    def plot(self, path: PathLike) -> None:
        """Draw the parts' time and energy as bars, in a PDF, PNG or SVG file."""
        from kernel_tuner_ext.analysis.plots.modules import plot_modules

        plot_modules(
            self.parts, self.whole.time, self.whole.energy, path, self.whole.device, emulated=self.whole.emulated
        )


@dataclass
class _Module:
    """A module with the inputs of each of its calls. `depth` counts the modules that it was called from."""

    module: Any
    depth: int
    inputs: list[tuple[Any, Any]] = field(default_factory=list)
    is_part: bool = True


def breakdown(
    model: Any,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    depth: int | None = None,
    **options: Any,
) -> Breakdown:
    """Measure a model's forward pass without gradients, and then each module alone on the inputs that it got in it.

    Args:
        model: A `torch.nn.Module`. It is as it was afterwards.
        args: Example inputs, as a tuple.
        kwargs: Its keyword arguments.
        depth: How many levels of modules are measured. By default all.
        options: Those of `measure`, but for a sweep. `seconds` is 0.2 by default.

    Example:
        >>> import torch
        >>> model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU())
        >>> breakdown(model, (torch.ones(8),)).table["type"].tolist()
        ['Linear', 'ReLU']
    """
    if not hasattr(model, "named_modules"):
        raise InputError(f"A {type(model).__name__} has no modules. Give a torch.nn.Module, or use measure().")
    check_call(model, args)
    if (depth is not None and depth < 1) or _SWEEPS & options.keys():
        raise InputError("A breakdown takes a depth of 1 or more, and no sweep of clocks or power limits.")
    import torch

    options.setdefault("seconds", _WINDOW_S)
    with torch.no_grad():
        modules = _record(model, args, kwargs or {}, depth)
        whole = _measure_module(model, args, kwargs or {}, options)
        rows = {
            name: _row(each, [_measure_module(each.module, *inputs, options) for inputs in each.inputs])
            for name, each in modules.items()
        }
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("module")
    return Breakdown(table.astype(dict.fromkeys(("energy", "energy_uncertainty", "power"), float)), whole)


def _record(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], depth: int | None) -> dict[str, _Module]:
    """The modules that one forward pass calls. If it calls none, the model itself."""
    found: dict[str, _Module] = {}
    callers: list[_Module | None] = []

    def enter(name: str, module: Any, *inputs: Any) -> None:
        if depth is not None and len(callers) >= depth:
            callers.append(None)
            return
        if callers and callers[-1]:
            callers[-1].is_part = False
        callers.append(entry := found.setdefault(name, _Module(module, len(callers) + 1)))
        entry.inputs.append(_copied(inputs, _own_storage))  # a later module may change them in place

    def leave(*_: Any) -> None:
        callers.pop()

    with borrowing(model, args, kwargs), contextlib.ExitStack() as hooks:
        for name, module in list(model.named_modules())[1:]:
            hooks.enter_context(module.register_forward_pre_hook(partial(enter, name), prepend=True, with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(leave, always_call=True))
        given, named = _copied((args, kwargs), lambda tensor: tensor)
        model(*given, **named)
    return found or {type(model).__name__: _Module(model, 1, [(args, kwargs)])}


def _own_storage(tensor: Any) -> Any:
    """With the same strides, which may decide what kernel runs. Weights are not copied."""
    if type(tensor).__name__ == "Parameter":
        return tensor
    return tensor.new_empty(0).set_(
        tensor.untyped_storage().clone(), tensor.storage_offset(), tensor.shape, tensor.stride()
    )


def _tensors(value: Any) -> list[Any]:
    return [each for each, _ in reachable(value) if library_of(each) == "torch"]


def _copied(value: Any, convert: Callable[[Any], Any]) -> Any:
    return copy.deepcopy(value, {id(tensor): convert(tensor) for tensor in _tensors(value)})


def _measure_module(
    module: Any, args: Sequence[Any], kwargs: Mapping[str, Any], options: Mapping[str, Any]
) -> Measurement:
    """An input that grows with each call, such as a transformer's cache of keys and values, is made anew for each."""
    tensors = _tensors((args, kwargs))
    same = {id(tensor): tensor for tensor in tensors}
    with borrowing(module, args, kwargs):
        trial = copy.deepcopy((args, kwargs), dict(same))
        module(*trial[0], **trial[1])
    if list(map(id, _tensors(trial))) == list(same):
        return measure(module, args, kwargs, **options)

    def call() -> Any:
        given, named = copy.deepcopy((args, kwargs), dict(same))
        return module(*given, **named)

    return measure(call, **options)


def _row(entry: _Module, calls: Sequence[Measurement]) -> dict[str, Any]:
    """A call that queues nothing, such as a dropout in evaluation, costs the GPU nothing."""
    working = [each for each in calls if each.eager != IDLE_REASON]
    time_ms, has_energy = sum(each.time for each in working), all(each.energy is not None for each in working)
    joules, error = (
        sum(getattr(x, key) for x in working) if has_energy else None for key in ("energy", "energy_uncertainty")
    )
    return {
        "type": type(entry.module).__name__,
        "depth": entry.depth,
        "calls": len(calls),
        "time": float(time_ms),
        "energy": joules,
        "energy_uncertainty": error,
        "power": 1000 * joules / time_ms if joules else None,
        "eager": any(each.eager for each in working),
        "is_part": entry.is_part,
    }
