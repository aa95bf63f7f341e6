"""One graph from its first call to a compiled function: stored or new choices, and the check against eager."""

import re
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from kernel_tuner_ext import __version__
from kernel_tuner_ext.backends.host import processor_name
from kernel_tuner_ext.core.candidate import digest_of
from kernel_tuner_ext.errors import KteError, KteWarning
from kernel_tuner_ext.files import cache_folder, locked_folder
from kernel_tuner_ext.sketches.network.aten import find_sites
from kernel_tuner_ext.workflows.load import load
from kernel_tuner_ext.workflows.torch_compile.options import BackendOptions
from kernel_tuner_ext.workflows.torch_compile.report import Report
from kernel_tuner_ext.workflows.torch_compile.rewriting import rewritten

TOLERANCES = {"float32": 1e-4, "tf32": 1e-2, "float16": 1e-2, "bfloat16": 5e-2}
"""How far an output may be from eager PyTorch's, as a share of its norm, by the least precise type of the layers.

That is ten or more roundings of the type. PyTorch rounds after every operator, and a fused layer only once.
"""

_TIMES_INDUCTORS = 3
"""A deep network amplifies roundings. So an output may also be this many times as far from eager as Inductor's is."""

Function = Callable[..., Any]


class Compilation:
    """`eager` is Dynamo's graph, and `graph` the same in ATen's operators.

    The inputs at the positions `bound` are taken to be the same tensors in every call.
    """

    def __init__(
        self,
        eager: Function,
        graph: torch.fx.GraphModule,
        inputs: Sequence[Any],
        bound: Sequence[int],
        tf32: tuple[bool, bool],
        options: BackendOptions,
    ) -> None:
        self._eager, self._graph, self._inputs, self._bound, self._options = eager, graph, inputs, bound, options
        sites, self._network = find_sites(graph.graph, tf32)
        self._sites, self._devices = sites, {site.anchor.meta["val"].device for site in sites}

    def run(self) -> tuple[Function, Report]:
        if len(self._devices) != 1 or not {each.type for each in self._devices} <= {"cpu", "cuda"}:
            reason = "its layers are not on one CPU or GPU" if self._sites else "it has no layer that can be tuned"
            return self._compiled(), Report(reason)
        options, (device,) = self._options, self._devices
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else processor_name() or "CPU"
        folder = cache_folder(options.cache_dir) / "networks" / re.sub(r"\W+", "_", name) / options.objective
        asked = options.time_limit, options.budget, options.keep_pytorch, sorted(options.inductor.items()), self._bound
        keys = (site.task.key for site in self._sites)
        path = (
            folder
            / "graphs"
            / f"{digest_of(__version__, torch.__version__, self._graph.code, repr(asked), *keys)}.json"
        )
        if found := self._as_stored(path):
            return found
        with locked_folder(folder):  # another process may be tuning the same
            if not (found := self._as_stored(path)):
                (found := self._tuned(folder))[1].save(path)
        return found

    def _as_stored(self, path: Path) -> tuple[Function, Report] | None:
        if (report := Report.stored(path)) is None:
            return None
        try:
            function = None if report.fallback else self._checked(path.parents[1], report)
        except KteError:  # a cache has been removed
            return None
        return function or self._alone, report

    def _tuned(self, folder: Path) -> tuple[Function, Report]:
        from kernel_tuner_ext.workflows.python.measure import measure
        from kernel_tuner_ext.workflows.torch_compile.layers import choose_layers, cost

        options = self._options
        with torch._C._DisableAutocast():
            report = Report(layers=choose_layers(self._sites, self._network, folder, options))
        alone, ours = self._alone, self._checked(folder, report)
        alone(*self._inputs)
        report.eager, report.inductor = measure(self._eager, self._inputs), measure(alone, self._inputs)
        if ours is None:
            return alone, report
        report.tuned = measure(ours, self._inputs)
        if options.keep_pytorch and cost(report.inductor, options.objective) <= cost(report.tuned, options.objective):
            report.fallback = "the whole graph is better without generated kernels"
        return alone if report.fallback else ours, report

    def _checked(self, folder: Path, report: Report) -> Function | None:
        """The graph with the report's kernels. Otherwise the report gets the reason why there is none."""
        caches = {each.title: folder / each.cache for each in report.layers if each.is_used}
        if not caches:
            report.fallback = "PyTorch's kernel is the better one for every layer"
            return None
        kernels: dict[str, Any] = {title: load(cache, self._options.pick) for title, cache in caches.items()}
        used = [(site, kernels[site.task.title]) for site in self._sites if site.task.title in kernels]
        function = self._compiled(used)
        error = _difference(function(*self._inputs), expected := self._eager(*self._inputs))
        if error > (tolerance := max(TOLERANCES[site.task.workload.dtype] for site in self._sites)):
            tolerance = max(tolerance, _TIMES_INDUCTORS * _difference(self._alone(*self._inputs), expected))
        if error <= tolerance < 1:
            return function
        report.fallback = (
            f"with generated kernels an output was {error:.2g} of its norm from eager, over {tolerance:.2g}"
        )
        warnings.warn(f"A graph is left to Inductor, as {report.fallback}.", KteWarning, 2)
        return None

    @cached_property
    def _alone(self) -> Function:
        return self._compiled()

    def _compiled(self, kernels: Sequence[Any] = ()) -> Function:
        """Bound inputs become the graph's own, which lets Inductor freeze them, or leave them out of a CUDA graph."""
        free = [number for number in range(len(self._inputs)) if number not in self._bound]
        weights = [self._inputs[number] for number in self._bound]
        with torch._C._DisableAutocast(), torch.no_grad():
            graph = rewritten(self._graph, self._inputs, kernels)
            placeholders = [node for node in graph.graph.nodes if node.op == "placeholder"]
            for number in self._bound:
                graph.register_buffer(name := f"weight{number}", self._inputs[number])
                with graph.graph.inserting_after(placeholders[-1]):
                    placeholders[number].replace_all_uses_with(graph.graph.get_attr(name))
            for number in self._bound:
                graph.graph.erase_node(placeholders[number])
            graph.recompile()
            compiled = torch._inductor.compile(graph, [self._inputs[n] for n in free], dict(self._options.inductor))

        def call(*given: Any) -> Any:
            with torch._C._DisableAutocast(), torch.no_grad():  # the casts are in the graph
                return compiled(*([given[n] for n in free] if len(free) < len(given) else given))

        vars(call)["weights"] = weights  # while they live, no other tensor can have their identity
        return call


def _difference(ours: Any, eager: Any) -> float:
    """The largest over the outputs, as a share of the norm. Values that are not finite have to be the same."""
    worst = 0.0
    for own, expected in zip(tree_leaves(ours), tree_leaves(eager), strict=True):
        if isinstance(expected, torch.Tensor):
            kind = torch.complex128 if expected.is_complex() else torch.float64
            own, expected = own.to(kind), expected.to(kind)
            is_same = (own == expected) | (own.isnan() & expected.isnan())
            error = torch.where(is_same, 0, own - expected).norm() / expected.nan_to_num(0, 0, 0).norm().clamp(
                min=1e-30
            )
            worst = max(worst, error.nan_to_num(float("inf")).item())
    return worst
