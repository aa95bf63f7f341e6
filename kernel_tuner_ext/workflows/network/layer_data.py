"""The layers' inputs and answers, made once for all of their turns. A large layer's take seconds."""

import dataclasses
import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from kernel_tuner_ext.compiler import Workload
from kernel_tuner_ext.compiler.reference import needed_bytes, random_data
from kernel_tuner_ext.core import Problem
from kernel_tuner_ext.core.memory import free_host_bytes

_MEMORY_SHARE = 0.25
"""Of the host's memory that is free beside the largest layer's data."""

_THREADS = 4
"""BLAS has threads of its own, and the compilers need cores too."""


class LayerData:
    """Keeps the data of the workloads that fit, in their order. The worker makes that of the others in each turn."""

    def __init__(self, workloads: Sequence[Workload]) -> None:
        self._threads, self._kept = ThreadPoolExecutor(_THREADS, "kte-layer-data"), list[Workload]()
        self._start = functools.cache(lambda workload: self._threads.submit(random_data, workload))
        sizes = {workload: needed_bytes(workload) for workload in workloads}
        room = _MEMORY_SHARE * (free_host_bytes() - max(sizes.values(), default=0))
        for workload, size in sizes.items():
            if size <= room:
                self._kept.append(workload)
                room -= size

    def make_ahead(self) -> None:
        for workload in self._kept:
            self._start(workload)

    def given_to(self, problem: Problem, workload: Workload) -> Problem:
        if workload not in self._kept:
            return problem
        data = self._start(workload).result()
        return dataclasses.replace(problem, data=lambda: data)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
