"""Running the same work again and again: to read its time, or as a sustained load under which power is read."""

import bisect
import itertools
import math
import statistics
import sys
import threading
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from kernel_tuner_ext.core import Runnable
from kernel_tuner_ext.core.candidate import Arguments, Stream
from kernel_tuner_ext.core.clock import Clock

Mark = Any
"""A moment on the device's clock, such as a CUDA event. It may still lie in the future."""

_BATCH_MS = 1.0
"""A batch lasts about this long, which hides the tens of µs that it takes to queue one."""

MAX_BATCH_SIZE = 512
"""A larger CUDA graph takes longer to build than it saves."""

_LONG_MS = 50.0
"""No delay on the host makes a short launch seem to take longer than this."""

_FEW_READINGS = 5
"""Enough for a median that one delay does not move."""

_MOST_QUEUEING = 0.8
"""If queueing a batch takes more than this share of its time, the device waits for the host."""

_BATCHES_PER_PERTURBATION = 3
"""In a load. Each perturbation adds an empty launch to the window: this often, 0.2% to a kernel of 12 µs."""

_SWITCH_INTERVAL_S = 0.0002
"""A thread that launches short kernels from Python never waits. It releases the GIL for an instant after each batch,
which restarts the other threads' wait for it. So they run only if Python's switch interval is shorter than a batch.
"""


class Queue(Protocol):
    """The part of a backend that a timer needs."""

    @property
    def stream(self) -> Stream: ...

    def synchronize(self) -> None: ...

    def timer(self, runnable: Runnable, arguments: Arguments) -> "Timer": ...


@dataclass(frozen=True)
class Rotation(Runnable):
    """One call queues the `upkeep`, and then the `work` once on each of the `sets` of arguments."""

    work: Runnable | None
    sets: Sequence[Arguments]
    upkeep: Callable[[Stream], None] | None

    def __call__(self, arguments: Arguments, stream: Stream) -> None:
        if self.upkeep:
            self.upkeep(stream)
        for each in self.sets if self.work else ():
            self.work(each, stream)  # type: ignore[misc]

    def capture(self, queue: Callable[[], None], stream: Stream) -> Callable[[], None] | None:
        return self.work.capture(queue, stream) if self.work else None


def work_of(runnable: Runnable) -> Runnable | None:
    return runnable.work if isinstance(runnable, Rotation) else runnable


class Timer:
    """Calls a runnable in batches that are long enough to hide the cost of queueing them.

    Attributes:
        work: The runnable, or what it rotates.
        repeats: How often one call does the work.
        rough_ms: A first reading of the work's time, with any upkeep.
        batch_size: How often a batch does the work.
        hides_launch_cost: Whether a sustained load takes no longer per call than the work itself.
        times_single_calls: Whether a reading of `times` is of the work in one call, without upkeep or gaps.
        queue_ms: How much work is worth queueing ahead. This class waits for each batch.
        uncertain_ms: By how much the work's time may differ in another process, for no fault of the work.
    """

    hides_launch_cost = False
    times_single_calls = False
    queue_ms = 0.0
    uncertain_ms = 0.0

    def __init__(self, backend: Queue, runnable: Runnable, arguments: Arguments) -> None:
        self.backend, self.runnable, self.arguments, self.stream = backend, runnable, arguments, backend.stream
        self._rotation = runnable if isinstance(runnable, Rotation) and runnable.work else None
        self._upkeep = self._rotation.upkeep if self._rotation else None
        self.work = self._rotation.work if self._rotation else runnable
        self.batch_size = self.repeats = len(self._rotation.sets) if self._rotation else 1
        (self.rough_ms,) = self._readings(1)
        self.batch_size = self._full_batch()

    def _full_batch(self) -> int:
        wanted = min(_BATCH_MS / self.rough_ms, MAX_BATCH_SIZE) if self.rough_ms > 0 else 1
        return self.repeats * math.ceil(wanted / self.repeats)

    def times(self, count: int) -> list[float]:
        """`count` readings of the time that the work takes, in ms and without any upkeep."""
        readings = self._readings(count)
        return readings if self.times_single_calls else [max(ms - self.upkeep_ms, 0.0) for ms in readings]

    def _readings(self, count: int) -> list[float]:
        marks = [self.mark(), *(self.enqueue() for _ in range(count))]
        return [self.elapsed_ms(a, b) / self.batch_size for a, b in itertools.pairwise(marks)]

    def prepare_launch(self) -> None:
        """Do the upkeep now, for a launch on `arguments` that somebody else makes."""
        if self._upkeep:
            self._upkeep(self.stream)
            self.backend.synchronize()

    @cached_property
    def overhead(self) -> "Timer | None":
        """The timer for what a load does between the work's launches, if it does anything."""
        return self.backend.timer(Rotation(None, (), self._upkeep), ()) if self._upkeep else None

    @cached_property
    def upkeep_ms(self) -> float:
        """The upkeep's time for each launch of the work."""
        has_upkeep = self._upkeep and self.overhead
        return statistics.median(has_upkeep.times(_FEW_READINGS)) / self.repeats if has_upkeep else 0.0

    def overhead_ms(self, load_ms: float) -> float:
        """What was not the work's own, of the time from one launch to the next in the latest load."""
        return self.upkeep_ms

    def sustain(self) -> "SustainedLoad":
        return SustainedLoad(self, Clock())

    def mark(self) -> Mark:
        """The moment at which all that is queued so far is done."""
        self.backend.synchronize()
        return time.perf_counter()

    def enqueue(self) -> Mark:
        """Queue a batch, and return the mark for its end."""
        self._call_batch()
        return self.mark()

    def perturb_block_placement(self) -> None:
        """Make the device assign the next launches' blocks to its SMs afresh, where that matters."""

    def _call_batch(self) -> None:
        for _ in range(self.batch_size // self.repeats):
            self.runnable(self.arguments, self.stream)

    def elapsed_ms(self, start: Mark, end: Mark) -> float:
        """The time between two marks. Waits for the second."""
        return 1000 * (end - start)


class LaunchTimer(Timer):
    """For a binding without graphs or profiling events. Where Python cannot keep up, the device's share is unknown."""

    def enqueue(self) -> Mark:
        start = time.perf_counter()
        self._call_batch()
        queued, end = time.perf_counter(), self.mark()
        keeps_up = queued - start < _MOST_QUEUEING * (end - start)
        self._gaps_ms.append(0.0 if keeps_up else 1000 * (queued - start) / self.batch_size)
        self.uncertain_ms = statistics.median(self._gaps_ms)
        return end

    @cached_property
    def _gaps_ms(self) -> deque[float]:
        return deque(maxlen=_FEW_READINGS)


class GraphTimer(Timer):
    """A batch is one launch of a CUDA graph, so Python's cost is not in the time. Subclasses supply the binding."""

    hides_launch_cost = True
    queue_ms = 6.0  # outlasts a turn of another thread, which is Python's usual switch interval of 5 ms

    def __init__(self, backend: Queue, runnable: Runnable, arguments: Arguments) -> None:
        self._launch_graph: Callable[[], None] | None = None
        super().__init__(backend, runnable, arguments)
        # A lone launch is timed with the host's delay in queueing it, so each graph's reading sizes the next graph.
        while True:
            self._launch_graph = runnable.capture(self._call_batch, self.stream) or self._capture()
            if self.batch_size < MAX_BATCH_SIZE and self.rough_ms * self.batch_size < _LONG_MS:
                self.rough_ms = min(self.rough_ms, *super()._readings(1))
            if self._full_batch() <= 1.25 * self.batch_size:
                break
            self.batch_size = self._full_batch()

    @abstractmethod
    def _capture(self) -> Callable[[], None]:
        """Record what `_call_batch` queues, and return a function that queues all of it again."""

    def _readings(self, count: int) -> list[float]:
        if self.batch_size == 1 or self._launch_graph is None:
            return super()._readings(count)
        self.enqueue()  # keeps the GPU busy while the timed batches are queued
        spans = []
        for _ in range(count):
            self.perturb_block_placement()
            spans.append((self.mark(), self.enqueue()))
        return [self.elapsed_ms(*span) / self.batch_size for span in spans]

    def enqueue(self) -> Mark:
        (self._launch_graph or self._call_batch)()
        return self.mark()


class SustainedLoad:
    """While the `with` block lasts, a thread keeps the device's queue filled, whatever the block waits for.

    Moments are in seconds since the load began.

    Attributes:
        ends_s: The moment at which each finished batch ended, by the device's own clock.
        began_epoch_s: The start as `time.time()` gives it, for sensors that stamp their readings so.
    """

    def __init__(self, timer: Timer, clock: Clock) -> None:
        self.timer, self.clock = timer, clock
        self.ends_s: list[float] = []
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._feed, daemon=True)
        self._error: BaseException | None = None
        self._began_s, self.began_epoch_s = clock.now_s(), time.time()

    def __enter__(self) -> "SustainedLoad":
        self._began_s, self.began_epoch_s = self.clock.now_s(), time.time()
        self._usual_switch_interval_s = sys.getswitchinterval()
        if not self.timer.hides_launch_cost:
            sys.setswitchinterval(_SWITCH_INTERVAL_S)
        self._thread.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._stop.set()
        sys.setswitchinterval(self._usual_switch_interval_s)
        self._thread.join()
        if error is None and self._error is not None:
            raise self._error

    def watch(self, observe: Callable[[], None]) -> None:
        """Keep the load going for as long as `observe` takes."""
        with self:
            observe()

    def wait(self, seconds: float) -> None:
        """Let the load run on. Raises the error that ended it, if there was one."""
        if self._error is not None:
            raise self._error
        self.clock.sleep(seconds)

    def now_s(self) -> float:
        return self.clock.now_s() - self._began_s

    def launch_ms(self, since_s: float = 0.0, until_s: float = math.inf) -> float | None:
        """The mean time per call over the batches that ended in this period, or None if none did."""
        first, stop = bisect.bisect_right(self.ends_s, since_s), bisect.bisect_right(self.ends_s, until_s)
        if first >= stop:
            return None
        seconds = self.ends_s[stop - 1] - (self.ends_s[first - 1] if first else 0.0)
        return 1000 * seconds / ((stop - first) * self.timer.batch_size)

    def late_times_ms(self, count: int) -> list[float]:
        """The time per call in up to `count` equal parts of the load's second half."""
        edges = [self.ends_s[-1] * (0.5 + 0.5 * part / count) for part in range(count)] + [math.inf]
        return [ms for since, until in itertools.pairwise(edges) if (ms := self.launch_ms(since, until))]

    def _feed(self) -> None:
        timer = self.timer
        batch_ms = max(timer.rough_ms * timer.batch_size, 0.1)
        # A second batch in the queue hides the gap between two, unless a batch is so long that the gap is nothing.
        depth = max(2, math.ceil(timer.queue_ms / batch_ms)) if 0 < batch_ms < 10 * timer.queue_ms else 1
        try:
            marks, end_s = deque([timer.mark()]), 0.0
            while len(marks) > 1 or not self._stop.is_set():
                while len(marks) <= depth and not self._stop.is_set():
                    if (len(self.ends_s) + len(marks)) % _BATCHES_PER_PERTURBATION == 0:
                        timer.perturb_block_placement()
                    marks.append(timer.enqueue())
                if len(marks) > 1:
                    end_s += timer.elapsed_ms(marks.popleft(), marks[0]) / 1000
                    self.ends_s.append(end_s)
        except Exception as error:
            self._error = error


class ForegroundLoad(SustainedLoad):
    """When it is watched, the work stays in this thread, whose state it may need. The observers get the other."""

    def watch(self, observe: Callable[[], None]) -> None:
        def in_background() -> None:
            try:
                observe()
            except Exception as error:
                self._error = self._error or error
            self._stop.set()

        self._thread = threading.Thread(target=in_background, daemon=True)
        with self:
            self._feed()

    def wait(self, seconds: float) -> None:
        if self._stop.is_set():
            raise InterruptedError("the load has ended")
        super().wait(seconds)
