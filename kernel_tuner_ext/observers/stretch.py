"""The energy of a stretch of time in which power may do anything, from the sensor of a `PowerObserver`."""

import math
import time
from typing import NamedTuple

from kernel_tuner_ext.errors import DeviceError
from kernel_tuner_ext.observers.cross_check import COUNTER_STEP_S, LONGEST_GAP_S
from kernel_tuner_ext.observers.energy import PowerObserver
from kernel_tuner_ext.observers.overhead import MOST_UNCERTAINTY
from kernel_tuner_ext.observers.window import SENSOR_ERROR

_COUNTED_S = 5.0
"""From this length on the counter is used. Its steps then matter little, and it misses nothing while Python is busy."""


class Energy(NamedTuple):
    """In J, with the half-width of its 90% interval."""

    joules: float
    uncertainty: float


class Stretch:
    """Begins when it is made, for an observer that has its device. `poll` has to be called every few tens of ms."""

    def __init__(self, observer: PowerObserver) -> None:
        self._observer, self._source, self._first_j = observer, observer.power_source, observer.counter_j()
        self.began_epoch_s, self._began_s = time.time(), time.perf_counter()
        self._joules = self._until_s = self._missed_s = self._last_w = self._peak_w = 0.0
        self._fault: str | None = None
        self._source.begin(self)

    def now_s(self) -> float:
        return time.perf_counter() - self._began_s

    def poll(self) -> None:
        """Each reading stands for the time since the one before."""
        try:
            readings = [] if self._fault else self._source.read(self)
        except DeviceError as error:
            readings, self._fault = [], str(error)
        for moment_s, watts, _ in readings:
            if watts > 0 and moment_s > self._until_s:
                self._joules += watts * (moment_s - self._until_s)
                self._missed_s += max(0.0, moment_s - self._until_s - LONGEST_GAP_S)
                self._until_s, self._last_w, self._peak_w = moment_s, watts, max(self._peak_w, watts)

    def end(self) -> tuple[float, Energy | str]:
        """Its length in seconds, and its energy or why it has none."""
        self.poll()
        seconds = self.now_s()
        if self._fault:
            return seconds, self._fault
        if seconds >= _COUNTED_S and self._first_j is not None:
            joules = (self._observer.counter_j() or 0.0) - self._first_j
            if joules > 0:
                edges_j = COUNTER_STEP_S * max(self._peak_w, joules / seconds)  # each end may be off by a step
                return seconds, Energy(joules, math.hypot(SENSOR_ERROR * joules, edges_j))
        rest_s = seconds - self._until_s
        joules, unseen_s = self._joules + self._last_w * rest_s, self._missed_s + max(0.0, rest_s - LONGEST_GAP_S)
        error_j = math.hypot(SENSOR_ERROR * joules, (self._source.settle_s + unseen_s) / 2 * self._peak_w)
        if seconds < self._source.shortest_s:
            return seconds, f"{seconds:.2g} s is too short for the sensor, which needs {self._source.shortest_s:g} s"
        if not joules or error_j > MOST_UNCERTAINTY * joules:
            return seconds, f"the sensor gave too few readings in {seconds:.2g} s"
        return seconds, Energy(joules, error_j)
