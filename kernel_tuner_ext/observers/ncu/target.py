"""The program that ncu runs for a batch: it warms each kernel up, and then launches it once with the profiler on.

It ends at the first failure. The progress file then has how many kernels are done, and why the next one is not.
"""

import json
import pickle
import signal
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from kernel_tuner_ext import compat
from kernel_tuner_ext.backends import DeviceData, DeviceSpec, Repeater, driver
from kernel_tuner_ext.core import Binary, Candidate, Data, Params

# A warm-up ends after this time or this many launches. It only has to fill the caches.
_WARM_UP_S = 0.01
_WARM_UP_LAUNCHES = 50

_REPLAY_ALLOWANCE = 50
"""How many times its timeout a kernel may take under ncu, which replays it for each pass."""


@dataclass(frozen=True)
class Subject:
    """A configuration to profile. Without a `binary`, it is compiled in the profiled process."""

    params: Params
    candidate: Candidate
    make_data: Callable[[], Data] = field(compare=False)
    binary: Binary | None = None


@dataclass(frozen=True)
class Batch:
    """`timeout_s` bounds the compiling and the warm-up of each subject. Neighbours may share their data."""

    device: DeviceSpec
    subjects: Sequence[Subject]
    timeout_s: float | None = None


class _Target:
    def __init__(self, batch: Batch) -> None:
        compat.import_without_torch()
        self._backend = batch.device.open()
        self._timeout_s = batch.timeout_s or 0
        self._make_data: Callable[[], Data] | None = None

    def profile(self, subject: Subject) -> None:
        backend = self._backend
        if subject.make_data is not self._make_data:
            self._make_data, self._data = (
                subject.make_data,
                DeviceData(backend, replace(subject.make_data(), checks=())),
            )
            self._repeater = Repeater(self._data)
        signal.setitimer(signal.ITIMER_REAL, self._timeout_s)  # unhandled, so it also ends a call that never returns
        runnable = subject.candidate.load(backend, subject.binary)
        self._data.activate(runnable, subject.params)
        driver.call("cuCtxSynchronize")
        start, arguments = time.perf_counter(), self._data.run(runnable, subject.params)
        restore = self._repeater.restorer(runnable, subject.params) or (lambda stream: None)
        for _ in range(_WARM_UP_LAUNCHES):
            if time.perf_counter() - start > _WARM_UP_S:
                break
            restore(backend.stream)
            backend.call_once(runnable, arguments)
        restore(backend.stream)
        backend.synchronize()
        signal.setitimer(signal.ITIMER_REAL, _REPLAY_ALLOWANCE * self._timeout_s)
        driver.call("cuProfilerStart")
        backend.call_once(runnable, arguments)
        driver.call("cuProfilerStop")
        signal.setitimer(signal.ITIMER_REAL, 0)


def main(folder: str) -> None:
    batch, progress = pickle.loads(Path(folder, "batch").read_bytes()), Path(folder, "progress")
    target = _Target(batch)
    for done, subject in enumerate(batch.subjects):
        progress.write_text(json.dumps([done, None]))
        try:
            target.profile(subject)
        except Exception as error:
            progress.write_text(json.dumps([done, f"{type(error).__name__}: {error}"]))
            sys.exit(0)  # not a failure to ncu, which then still reports the others
    progress.write_text(json.dumps([len(batch.subjects), None]))
