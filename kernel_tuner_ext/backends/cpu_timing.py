"""Timing work on the host's own cores, which start slowly and which other processes can take away for a while."""

import statistics
import time
from functools import cached_property

from kernel_tuner_ext.backends.timing import Timer

_WARM_UPS_PER_SAMPLE = 10
"""With this ratio, the usual seven readings take less time than the warm-up."""


class CpuTimer(Timer):
    """Warms the work up, since its first calls take up to twice as long while threads wake and caches fill.

    A sample is one call, or one batch of calls. Each reading is the median of one sample for every ten that the
    warm-up had time for. So one delay does not spoil short work's reading, and long work is not called more often.

    Attributes:
        warm_up_s: The longest that the warm-up lasts.
        most_warm_ups: It ends sooner after this many samples, which keeps very short work cheap to measure.
    """

    warm_up_s, most_warm_ups = 0.05, 50

    def times(self, count: int) -> list[float]:
        size = max(self._warm_ups // _WARM_UPS_PER_SAMPLE, 1)
        samples = super().times(count * size)
        return [statistics.median(samples[start : start + size]) for start in range(0, count * size, size)]

    @cached_property
    def _warm_ups(self) -> int:
        """Warm up, and return the number of samples that this took."""
        count, end_s = 0, time.perf_counter() + self.warm_up_s - self.rough_ms / 1000
        while count < self.most_warm_ups and time.perf_counter() < end_s:
            self._readings(1)
            count += 1
        return count


class CpuLibraryTimer(CpuTimer):
    """A library also grows its heap, and starts threads that share a core at first. PyTorch needs about 0.5 s."""

    warm_up_s, most_warm_ups = 1.0, 4000
