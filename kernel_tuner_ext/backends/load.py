"""A sustained load: one kernel, back to back, for as long as somebody is watching."""

import bisect
import itertools
import math
import sys
import threading
import time
from collections import deque
from types import TracebackType

from kernel_tuner_ext.backends.base import Replay

_BATCHES_PER_STIR = 3
# A thread that launches short kernels from Python never waits. It lets go of the GIL for an instant after each batch,
# which restarts the others' wait for a turn. So they get one only if the switch interval is shorter than a batch.
_SWITCH_INTERVAL_S = 0.0002


class Load:
    """While the `with` block lasts, a thread keeps the device's queue filled, whatever the block waits for.

    Moments are in seconds since the load began. `ends_s` has the moment at which each finished batch ended, by the
    device's own clock.
    """

    def __init__(self, replay: Replay) -> None:
        self.replay = replay
        self.ends_s: list[float] = []
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._feed, daemon=True)
        self._error: BaseException | None = None
        self._began = time.perf_counter()
        self.began_epoch_s = time.time()

    def __enter__(self) -> "Load":
        self._began, self.began_epoch_s = time.perf_counter(), time.time()
        self._usual_switch_interval_s = sys.getswitchinterval()
        if not self.replay.hides_launch_cost:
            sys.setswitchinterval(_SWITCH_INTERVAL_S)
        self._thread.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        self._stop.set()
        sys.setswitchinterval(self._usual_switch_interval_s)
        self._thread.join()
        if error is None:
            self.check()

    def check(self) -> None:
        """Raise the error that ended the load, if there was one."""
        if self._error is not None:
            raise self._error

    def now_s(self) -> float:
        return time.perf_counter() - self._began

    def launch_ms(self, since_s: float = 0.0, until_s: float = math.inf) -> float | None:
        """The mean time per launch over the batches that ended in this period, or None if none did."""
        first, stop = bisect.bisect_right(self.ends_s, since_s), bisect.bisect_right(self.ends_s, until_s)
        if first >= stop:
            return None
        seconds = self.ends_s[stop - 1] - (self.ends_s[first - 1] if first else 0.0)
        return 1000 * seconds / ((stop - first) * self.replay.launches)

    def late_times_ms(self, count: int) -> list[float]:
        """The time per launch in up to `count` equal parts of the load's second half."""
        edges = [self.ends_s[-1] * (0.5 + 0.5 * part / count) for part in range(count)] + [math.inf]
        return [ms for since, until in itertools.pairwise(edges) if (ms := self.launch_ms(since, until))]

    def _feed(self) -> None:
        replay = self.replay
        batch_ms = max(replay.rough_ms * replay.launches, 0.1)
        # A second batch in the queue hides the gap between two, unless a batch is so long that the gap is nothing.
        depth = max(2, math.ceil(replay.queue_ms / batch_ms)) if 0 < batch_ms < 10 * replay.queue_ms else 1
        try:
            marks, end_s = deque([replay.mark()]), 0.0
            while len(marks) > 1 or not self._stop.is_set():
                while len(marks) <= depth and not self._stop.is_set():
                    if (len(self.ends_s) + len(marks)) % _BATCHES_PER_STIR == 0:
                        replay.stir()
                    marks.append(replay.enqueue())
                if len(marks) > 1:
                    end_s += replay.elapsed_ms(marks.popleft(), marks[0]) / 1000
                    self.ends_s.append(end_s)
        except Exception as error:
            self._error = error
