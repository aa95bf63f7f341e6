"""Replay through a CUDA graph, so that Python's cost per launch is not in the time."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from kernel_tuner_ext.backends.base import Backend, Call, Replay

_SHORT_MS, _TRIAL_LAUNCHES = 0.3, 8


class GraphReplay(Replay):
    """A batch is one launch of a graph. Subclasses supply the calls of their CUDA binding."""

    hides_launch_cost = True
    queue_ms = 6.0

    def __init__(self, backend: Backend, calls: Sequence[Call], arguments: Sequence[Any]) -> None:
        self._launch_graph: Callable[[], None] | None = None
        super().__init__(backend, calls, arguments)
        self._launch_graph = self._capture(self._launch_batch)

    def _roughly_ms(self) -> float:
        """A short launch by itself is mostly the cost of queueing it. That would make the graph short and gappy."""
        alone_ms = self.times(1)[0]
        if not 0 < alone_ms < _SHORT_MS:
            return alone_ms
        self.launches = _TRIAL_LAUNCHES
        return min(alone_ms, super().times(1)[0])

    @abstractmethod
    def _capture(self, queue_work: Callable[[], None]) -> Callable[[], None]:
        """Record what `queue_work` queues, and return a function that queues all of it again."""

    def times(self, count: int) -> list[float]:
        if self.launches == 1:
            return super().times(count)
        self.enqueue()  # keeps the GPU busy while the timed batches are queued
        spans = []
        for _ in range(count):
            self.stir()
            spans.append((self.mark(), self.enqueue()))
        return [self.elapsed_ms(*span) / self.launches for span in spans]

    def enqueue(self) -> Any:
        (self._launch_graph or self._launch_batch)()
        return self.mark()
