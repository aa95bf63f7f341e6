"""The progress bar of `kte tune`, on standard error."""

import math
import time
from collections.abc import Sequence

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from kernel_tuner_ext.cli._output import printable, quantity
from kernel_tuner_ext.core.objectives import costs_of
from kernel_tuner_ext.core.rows import Row
from kernel_tuner_ext.tuning import Listener, SearchConfig

_LOG_INTERVAL_S = 10.0
"""Off a terminal: often enough to show life, and seldom enough for a job's log."""


class ProgressBar(Listener):
    """Shows the count, the best value of each objective and the time left. Off a terminal: a line now and then."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._bar: Progress | None = None

    def note(self, message: str) -> None:
        self._console.print(printable(message))

    def begin(self, title: str, search: SearchConfig, resumed: Sequence[Row]) -> None:
        self._search, self._started, self._logged = search, time.monotonic(), time.monotonic()
        self._resumed = len(resumed)
        self._done = self._failed = self._confirmed = 0
        self._best = [math.inf] * len(search.objectives)
        for row in resumed:
            self._count(row)
        self.note(f"{title}{f', resuming after {len(resumed)} configurations' if resumed else ''}")
        columns = BarColumn(bar_width=16), TextColumn("{task.description}", markup=False)
        self._bar = Progress(*columns, console=self._console, transient=True, disable=not self._console.is_terminal)
        self._task = self._bar.add_task(self._status(), total=1.0)
        if self._console.is_terminal:
            self._bar.start()

    def row(self, row: Row) -> None:
        if row.get("confirmed"):
            self._confirm(row)
        else:
            self._count(row)
        if self._bar is not None:
            self._bar.update(self._task, completed=self._fraction(), description=self._status())
        if not self._console.is_terminal and time.monotonic() - self._logged > _LOG_INTERVAL_S:
            self._logged = time.monotonic()
            self.note(f"  {self._status()}")

    def status(self, text: str) -> None:
        if self._bar is not None and self._console.is_terminal:
            self._bar.update(self._task, completed=1.0, description=text)
        else:
            self.note(f"  {text}")

    def end(self) -> None:
        if self._bar is not None:
            if self._console.is_terminal:
                self._bar.stop()
            self._bar = None
            self.note(f"  {self._status(finished=True)}")

    def _count(self, row: Row) -> None:
        self._done += 1
        self._failed += "__error__" in row
        self._note_best(row)

    def _confirm(self, row: Row) -> None:
        if not self._confirmed:  # the best so far may have been a lucky reading
            self._best = [math.inf] * len(self._best)
        self._confirmed += 1
        self._note_best(row)

    def _note_best(self, row: Row) -> None:
        costs = costs_of(row, self._search.objectives)
        self._best = [cost if cost < best else best for cost, best in zip(costs, self._best, strict=True)]

    def _seconds_left(self) -> float:
        elapsed, measured, search = time.monotonic() - self._started, self._done - self._resumed, self._search
        by_budget = elapsed / measured * (search.budget - self._done) if search.budget and measured else math.inf
        return max(0.0, min(by_budget, (search.time_limit_s or math.inf) - elapsed))

    def _fraction(self) -> float:
        by_time = (time.monotonic() - self._started) / (self._search.time_limit_s or math.inf)
        return max(by_time, self._done / (self._search.budget or math.inf))

    def _status(self, *, finished: bool = False) -> str:
        parts = [f"{self._done}/{self._search.budget}" if self._search.budget else f"{self._done} measured"]
        if self._failed:
            parts.append(f"{self._failed} failed")
        if self._confirmed:
            parts.append(f"{self._confirmed} confirmed")
        best = [
            quantity(objective.key, -cost if objective.maximise else cost)
            for objective, cost in zip(self._search.objectives, self._best, strict=True)
            if math.isfinite(cost)
        ]
        if best:
            parts.append(f"best {' and '.join(best)}")
        seconds = time.monotonic() - self._started if finished else self._seconds_left()
        if math.isfinite(seconds) and (finished or not self._confirmed):
            clock = f"{int(seconds) // 60}:{int(seconds) % 60:02}"
            parts.append(f"took {clock}" if finished else f"{clock} left")
        return ", ".join(parts)
