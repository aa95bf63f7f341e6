"""Repeating a kernel so that every launch gets the inputs that the user gave, in a warm or a cold L2 cache.

    ordinary kernel, warm   | launch | launch | launch | ...
    changes its inputs      | restore | launch | restore | launch | ...
    cold                    | restore all, evict | launch on copy 1 | on copy 2 | ... | restore all, evict | ...

Restoring and evicting are the upkeep. A timer also measures it alone, to take it out of the time and the energy.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from kernel_tuner_ext.backends.base import Buffer
from kernel_tuner_ext.backends.data import DeviceArray, DeviceData
from kernel_tuner_ext.backends.timing import MAX_BATCH_SIZE, Rotation, Timer
from kernel_tuner_ext.core import Params, Runnable
from kernel_tuner_ext.core.candidate import Arguments, Stream
from kernel_tuner_ext.errors import InputError

_SAME_TIME, _SAME_TIME_MS = 0.1, 0.01
"""Two single launches take the same time if they differ by less than this share, plus the host's jitter."""

_ATTEMPTS = 3
"""A first launch is often slow for other reasons, so a difference in time has to show this often."""

_ROUND_MS = 4.0
"""A cold round has copies for about so long, which makes evicting an H100's L2 about 2% of it."""

_PLACEMENT_MS, _PLACEMENTS, _PLACEMENTS_SHARE = 0.005, 8, 0.2
"""A kernel this short runs on so many copies in turn, which together take at most this share of the cache.

Where its arguments lie in memory moves its time by several percent.
"""

_EVICTED_CACHES, _COPIED_CACHES = 1.5, 16
"""In multiples of the cache's size: the buffer whose copying evicts it, and the most that the copies take."""


def check_l2(l2: str) -> None:
    if l2 not in ("warm", "cold"):
        raise InputError(f"l2 is {l2!r}. Give 'warm' or 'cold'.")


class Repeater:
    """Makes the timers for one problem's data.

    Attributes:
        restored: The positions of the arguments that the latest runnable has to get anew for each launch.
    """

    def __init__(self, data: DeviceData, *, cold: bool = False) -> None:
        self._data, self._backend, self._cold = data, data.backend, cold
        self._consumed: set[int] = set()
        self._sources: dict[int, Buffer] = {}
        self._copies: dict[int, list[Buffer]] = {}
        self._fills: dict[int, np.ndarray | None] = {}
        self.restored: list[int] = []

    def timer(self, runnable: Runnable, params: Params) -> Timer:
        """For a runnable that `DeviceData.run` has just run."""
        backend, arguments, arrays = self._backend, self._data.arguments(params), self._data.arrays(params)
        restore = self.restorer(runnable, params)
        timer = backend.timer(Rotation(runnable, [arguments], restore) if restore else runnable, arguments)
        if self._cold:
            fitting = _COPIED_CACHES * backend.cache_bytes // max(1, sum(each.like.nbytes for each in arrays.values()))
            count = min(math.ceil(_ROUND_MS / max(timer.rough_ms, 1e-6)), int(fitting), MAX_BATCH_SIZE)
            count = count if runnable.rotates else 1
            sets = [arguments, *self._further_sets(arguments, arrays, count - 1)]
            timer = backend.timer(Rotation(runnable, sets, self._upkeep(sets, arrays, evicts=True)), arguments)
        elif not restore and runnable.rotates and backend.replays_graphs and timer.rough_ms < _PLACEMENT_MS:
            size = max(1, sum(each.like.nbytes for each in arrays.values()))
            if (count := min(_PLACEMENTS, int(_PLACEMENTS_SHARE * backend.cache_bytes / size))) > 1:
                sets = [arguments, *self._further_sets(arguments, arrays, count - 1)]
                timer = backend.timer(Rotation(runnable, sets, None), arguments)
        return timer

    def restorer(self, runnable: Runnable, params: Params) -> Callable[[Stream], None] | None:
        """What has to be queued before each further launch of a runnable that `DeviceData.run` has just run."""
        self.restored = self._find_consumed(runnable, params)
        self._consumed.update(self.restored)
        arrays = self._data.arrays(params)
        return self._upkeep([self._data.arguments(params)], arrays, evicts=False) if self.restored else None

    def _find_consumed(self, runnable: Runnable, params: Params) -> list[int]:
        """The arguments that the kernel changes, unless they are plain outputs, which it does not read.

        An array that starts as NaN is an output. One that starts with differing values held data, as for a sort. One
        that starts with a single value, such as zero, is an output if a second launch does just what the first did.
        """
        backend, arrays = self._backend, self._data.arrays(params)
        fills = {position: self._fill(array) for position, array in arrays.items()}
        changed = [
            position
            for position, array in arrays.items()
            if not _is_nan(fills[position]) and not backend.equals(array.buffer, array.like, array.initial)
        ]
        if not changed or any(position in self._consumed or fills[position] is None for position in changed):
            return changed
        outputs = [arrays[position] for position in changed]
        first = [backend.snapshot(array.buffer, array.like) for array in outputs]
        for attempt in range(_ATTEMPTS):
            arguments = self._data.run(runnable, params) if attempt else self._data.arguments(params)
            times = self._data.first_ms, backend.call_once(runnable, arguments)[0]
            if not all(backend.equals(x.buffer, x.like, kept) for x, kept in zip(outputs, first, strict=True)):
                break
            if max(times) <= (1 + _SAME_TIME) * min(times) + _SAME_TIME_MS:
                return []
        return changed

    def _fill(self, array: DeviceArray) -> np.ndarray | None:
        """The one value with which an array starts, if it has only one."""
        if id(array.like) not in self._fills:
            self._fills[id(array.like)] = self._backend.sole_value(array.initial, array.like)
        return self._fills[id(array.like)]

    def _source(self, array: DeviceArray) -> Buffer:
        """The initial contents, in memory from which the device can copy by itself."""
        if id(array.like) not in self._sources:
            (source,) = self._backend.upload([np.empty_like(array.like)])
            self._backend.restore(source, array.initial)
            self._sources[id(array.like)] = source
        return self._sources[id(array.like)]

    def _further_sets(self, arguments: Arguments, arrays: dict[int, DeviceArray], count: int) -> list[Arguments]:
        sets = [list(arguments) for _ in range(count)]
        for position, array in arrays.items() if sets else ():
            copies = self._copies.setdefault(id(array.like), [])
            copies += self._backend.upload([np.empty_like(array.like) for _ in range(count - len(copies))])
            for each, copy in zip(sets, copies, strict=False):
                self._backend.copy(copy, self._source(array), array.like, self._backend.stream)
                each[position] = copy
        return list(sets)

    @cached_property
    def _eviction(self) -> tuple[Buffer, Buffer, np.ndarray]:
        like = np.ones(int(_EVICTED_CACHES * self._backend.cache_bytes), np.uint8)
        destination, source = self._backend.upload([like.copy(), like])
        return destination, source, like

    def _upkeep(
        self, sets: Sequence[Arguments], arrays: dict[int, DeviceArray], *, evicts: bool
    ) -> Callable[[Stream], None]:
        restored = [(position, self._source(arrays[position]), arrays[position].like) for position in self.restored]
        copies = [(each[position], source, like) for each in sets for position, source, like in restored]
        copies += [self._eviction] if evicts else []

        def upkeep(stream: Stream) -> None:
            for destination, source, like in copies:
                self._backend.copy(destination, source, like, stream)

        return upkeep


def _is_nan(fill: np.ndarray | None) -> bool:
    return fill is not None and bool(np.all(fill != fill))
