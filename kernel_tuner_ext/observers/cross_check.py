"""Checking NVML's power samples against its energy counter. It costs one read of each for every load."""

import bisect
import math
import time
from collections import deque

import numpy as np

from kernel_tuner_ext.devices import NvmlGpu

COUNTER_STEP_S, _STEP_JITTER = 0.1, 0.1
"""NVML's energy counter advances about this often on an H100. The check allows for a step this share longer."""

_SPAN_S = 3.0
"""Over this long, one step is under 4% of the energy."""

LONGEST_GAP_S = 0.25
"""Samples come every 20 ms, so a gap this long means that the buffer dropped some."""

_TOLERANCE = 0.03
"""The share by which the two may differ anyway: the uncertainty of a short window."""


class CounterCheck:
    """Compares the two over the last few seconds of the run.

    The counter advances in steps as long as a short window, so one window alone cannot be checked. Over several,
    the energy of one step is a small allowance.
    """

    def __init__(self, gpu: NvmlGpu) -> None:
        self._gpu = gpu
        self._samples: list[tuple[float, float]] = []
        self._counts: deque[tuple[float, float]] = deque()

    def note(self) -> None:
        """Read the counter, and keep the samples that the driver's buffer will soon drop."""
        joules, now_s = self._gpu.energy_j(), time.time()
        self.keep_samples()
        if joules is not None:
            self._counts.append((now_s, joules))
        while len(self._counts) > 2 and now_s - self._counts[1][0] >= _SPAN_S:
            self._counts.popleft()
        oldest_s = self._counts[0][0] if self._counts else now_s
        del self._samples[: max(0, bisect.bisect(self._samples, (oldest_s, 0.0)) - 1)]

    def keep_samples(self) -> None:
        newest_s = self._samples[-1][0] if self._samples else 0.0
        fresh = self._gpu.power_samples(newest_s)
        if fresh and fresh[0][0] - newest_s > LONGEST_GAP_S:  # some were dropped, so begin again
            self._samples.clear()
            self._counts.clear()
        self._samples += fresh

    def disagreement(self) -> float | None:
        """By what fraction the counter exceeds the samples, if that is more than its steps explain."""
        if len(self._counts) < 2 or len(self._samples) < 2:
            return None
        (start_s, start_j), (end_s, end_j) = self._counts[0], self._counts[-1]
        moments_s, watts = np.array([*self._samples, (math.inf, self._samples[-1][1])]).T
        sampled_j = float(watts[1:] @ np.diff(moments_s.clip(start_s, end_s)))  # a sample covers the time before it
        allowance_j = (1 + _STEP_JITTER) * COUNTER_STEP_S * watts.max() + _TOLERANCE * sampled_j
        excess_j = end_j - start_j - sampled_j
        return excess_j / sampled_j if sampled_j > 0 and abs(excess_j) > allowance_j else None
