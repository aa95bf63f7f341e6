"""A network as its distinct layers, and the operators that are not among them."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kernel_tuner_ext.compiler.ops.task import Task
from kernel_tuner_ext.sketches.ansor.relay.recognition import has_shapes
from kernel_tuner_ext.sketches.log import SketchLog
from kernel_tuner_ext.sketches.sketch import Sketch


@dataclass(frozen=True)
class Layer:
    """One workload, and the names of the nodes that compute it. Those of a fused epilogue are not among them."""

    sketch: Sketch
    nodes: Sequence[str]

    @property
    def title(self) -> str:
        return self.sketch.task.title

    @property
    def count(self) -> int:
        return len(self.nodes)


@dataclass(frozen=True)
class LeftOut:
    """The nodes of one operator that are not tuned for the same reason. `flops` is their sum, if it is known."""

    operator: str
    reason: str
    nodes: Sequence[str]
    flops: int | None = None


@dataclass(frozen=True)
class Network:
    """A model's distinct `layers`, in the order in which they first occur, and the nodes that are `left_out`."""

    layers: Sequence[Layer]
    left_out: Sequence[LeftOut] = ()

    @classmethod
    def of(cls, tuned: Iterable[tuple[Task, str]], others: Iterable[tuple[str, str, str, int | None]]) -> "Network":
        """From each node's task and name, or else its operator, its reason, its name and its FLOPs."""
        found: dict[Task, list[str]] = {}
        for task, name in tuned:
            found.setdefault(task, []).append(name)
        left_out: dict[tuple[str, str], LeftOut] = {}
        for operator, reason, name, flops in others:
            old = left_out.get((operator, reason), LeftOut(operator, reason, [], 0))
            total = None if flops is None or old.flops is None else old.flops + flops
            left_out[operator, reason] = LeftOut(operator, reason, [*old.nodes, name], total)
        return cls([Layer(Sketch(task), nodes) for task, nodes in found.items()], list(left_out.values()))

    @classmethod
    def of_log(cls, log: SketchLog[Sketch]) -> "Network | None":
        """The network of a log with several workloads and a hashed key. It does not tell how often a layer occurs."""
        keys = {json.dumps(each.call): each for each in log.records if each.call}
        if len(log) < 2 or not any(has_shapes(each.call or ()) for each in keys.values()):
            return None
        others = ((x.call[0][:6], x.unsupported or "", key, None) for key, x in keys.items() if x.call and not x.task)
        return cls([Layer(sketch, [sketch.task.title]) for sketch in log], cls.of((), others).left_out)

    @property
    def flops(self) -> int:
        """Of one pass, as far as they are known."""
        return self.tuned_flops + sum(each.flops or 0 for each in self.left_out)

    @property
    def tuned_flops(self) -> int:
        return sum(layer.count * layer.sketch.workload.flops for layer in self.layers)
