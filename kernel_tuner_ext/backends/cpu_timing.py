"""Timing work on the host's own cores, which start slowly and which other processes can take away for a while."""

import statistics
import time
from functools import cached_property

from kernel_tuner_ext.backends.timing import Timer

_MOST_WARM_UPS_PER_S = 4000
"""Very short work has settled long before the warm-up's time has passed."""

_WARM_UPS_PER_SAMPLE = 10
"""So the usual seven readings take less time than the warm-up."""


class CpuTimer(Timer):
    """Short work is warmed up first, and each of its readings is the median of a few samples.

    Attributes:
        warm_up_s: While threads wake and caches fill, calls take twice as long. On a virtual EPYC, that is a few ms.
        most_samples: Of one reading.
    """

    warm_up_s, most_samples = 0.05, 5

    def times(self, count: int) -> list[float]:
        size = min(max(self._warm_ups // _WARM_UPS_PER_SAMPLE, 1), self.most_samples)
        samples = super().times(count * size)
        return [statistics.median(samples[start : start + size]) for start in range(0, count * size, size)]

    @cached_property
    def _warm_ups(self) -> int:
        """Warm up, and return the number of samples that this took."""
        count, end_s = 0, time.perf_counter() + self.warm_up_s - self.rough_ms / 1000
        while count < _MOST_WARM_UPS_PER_S * self.warm_up_s and time.perf_counter() < end_s:
            self._readings(1)
            count += 1
        return count


class CpuLibraryTimer(CpuTimer):
    """A library also grows its heap, and starts threads that share a core at first. PyTorch needs about 0.5 s."""

    warm_up_s, most_samples = 1.0, 50
