"""A sketch: one workload with its recorded schedules, as a problem for our runner or for stock Kernel Tuner."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from kernel_tuner_ext import compat
from kernel_tuner_ext.backends.c_compiler import GENERATED_OPTIONS, host_device
from kernel_tuner_ext.compiler import Schedule, Workload, WorkloadSpace, generate, resource_usage, schedule_from_params
from kernel_tuner_ext.compiler.emit.languages import STATIC_SHARED_BYTES
from kernel_tuner_ext.compiler.library import baselines_of
from kernel_tuner_ext.compiler.ops.custom import CustomFunctions
from kernel_tuner_ext.compiler.ops.header import describe_task, described_task
from kernel_tuner_ext.compiler.ops.lookup import parse_workload, with_dtype
from kernel_tuner_ext.compiler.ops.task import Task
from kernel_tuner_ext.compiler.reference import random_data, single_data
from kernel_tuner_ext.core import DeviceInfo, Kernel, Params, Problem
from kernel_tuner_ext.core.interface import Argument, Interface
from kernel_tuner_ext.sketches.ansor.records import Record
from kernel_tuner_ext.sketches.ansor.space import ansor_space, bounded_region


@dataclass(frozen=True)
class Sketch:
    """A workload, and the records that an Ansor log has for it.

    Attributes:
        task: The workload under its key.
        records: They are where a search starts. There may be none.
        ansor_only: Whether the space leaves out what Ansor lacks, so that all results can go back into a log.

    Example:
        >>> sketch = Sketch.from_workload("matmul:512,512,512")
        >>> list(sketch.space().parts)
        ['tiled', 'pipelined']
    """

    task: Task
    records: Sequence[Record] = ()
    ansor_only: bool = False

    @classmethod
    def from_workload(cls, text: str, workloads: CustomFunctions | None = None, dtype: str | None = None) -> "Sketch":
        """The sketch for a workload, without a log.

        Args:
            text: A name and its arguments, as `kte tune` takes them.
            workloads: Your own operators by name, as for `load_sketches`.
            dtype: "float32", "tf32", "float16" or "bfloat16", for a text that names no type.

        Example:
            >>> Sketch.from_workload("matmul:64,32,16").workload.flops
            65536
        """
        return cls(parse_workload(text, workloads, dtype))

    @classmethod
    def from_header(cls, header: Mapping[str, Any]) -> "Sketch":
        """The sketch that a cache with this header was tuned for."""
        return cls(described_task(header.get("workload")))

    @property
    def workload(self) -> Workload:
        return self.task.workload

    @property
    def interface(self) -> Interface:
        roles = [*((tensor, "input") for tensor in self.workload.inputs), (self.workload.output, "output")]
        return Interface(tuple(Argument(x.name, x.shape, x.storage.name, role) for x, role in roles))

    def with_dtype(self, dtype: str | None) -> "Sketch":
        """The same workload and records with every tensor in "float32", "tf32", "float16" or "bfloat16"."""
        task = with_dtype(self.task, dtype)
        return dataclasses.replace(self, task=task, records=[record.for_task(task) for record in self.records])

    @property
    def ranked(self) -> list[Record]:
        """The records, fastest first. Those whose logged measurement failed come last."""
        return sorted(self.records, key=lambda record: record.time_ms or math.inf)

    @property
    def is_for_cpu(self) -> bool:
        """Whether its records are a CPU's."""
        return bool(self.records) and all(record.schedule.is_c for record in self.records)

    def space(self, device: DeviceInfo | None = None) -> WorkloadSpace:
        """The space on a device. By default that is any CUDA GPU, or this machine's CPU if the records are a CPU's."""
        device = device or (host_device() if self.is_for_cpu else DeviceInfo())
        own = [record for record in self.ranked if record.schedule.is_c == device.runs_c]
        make = ansor_space if self.ansor_only else WorkloadSpace
        return make(self.workload, device, [record.schedule for record in [x for x in own if x.time_ms] or own])

    def schedule(self, params: Params) -> Schedule:
        """The schedule for a configuration by parameter name, such as a row of a cache."""
        return schedule_from_params(self.workload, params)

    def kernel(self, params: Params, language: str | None = None) -> Kernel:
        """The kernel for a configuration by parameter name, in a language of `generate`."""
        return generate(self.schedule(params), language)

    def _device(self, language: str | None, device: DeviceInfo | None) -> DeviceInfo | None:
        return device or (None if language is None else host_device() if language == "c" else DeviceInfo())

    def problem(self, language: str | None = None, device: DeviceInfo | None = None) -> Problem:
        """The whole space with its kernels and data, for this package's runner."""
        workload, space = self.workload, self.space(self._device(language, device))
        own = [each for each in reversed(self.ranked) if each.schedule.is_c == space.device.runs_c]
        return Problem(
            name=workload.kernel_name,
            problem_size=[axis.extent for axis in workload.all_axes],
            space=space,
            candidate=partial(self.kernel, language=language),
            data=partial(random_data, workload),
            flops=workload.flops,
            identity={"workload": self.task.title}
            | ({"threads": space.device.multiprocessors} if space.device.runs_c else {}),
            header={"workload": describe_task(self.task), **self.interface.to_header()},
            priors={space.config_for(each.schedule): each.time_ms for each in own if each.time_ms},
            is_generated=True,
            argument_bytes=workload.tensor_bytes,
            baselines=baselines_of(workload),
        )

    def tune_kernel_arguments(
        self, language: str | None = None, *, max_size: int = 1000, device: DeviceInfo | None = None
    ) -> dict[str, Any]:
        """Keyword arguments with which stock `kernel_tuner.tune_kernel` tunes and checks a region of the space.

        Args:
            language: "cuda", which runs through CuPy, "opencl" or "c". By default CUDA, or C for a CPU's records.
            max_size: The most configurations in the region. It lies around the fastest records.
            device: Whose limits the region keeps to. By default those that every CUDA GPU meets.

        Example:
            >>> import kernel_tuner
            >>> arguments = Sketch.from_workload("relu:64").tune_kernel_arguments("opencl", max_size=2)
            >>> results, env = kernel_tuner.tune_kernel(**arguments, quiet=True)
        """
        language, workload = language or ("c" if self.is_for_cpu else "cuda"), self.workload
        device = self._device(language, device) or DeviceInfo()
        if language == "cuda":
            compat.patch_backends()
            # Kernel Tuner does not raise a function's limit for dynamic shared memory.
            static = min(device.shared_bytes_per_block, STATIC_SHARED_BYTES)
            device = dataclasses.replace(device, shared_bytes_per_block=static)
        tune_params, restrictions = bounded_region(dataclasses.replace(self, ansor_only=True).space(device), max_size)
        data = single_data(workload)
        return {
            "kernel_name": workload.kernel_name,
            "kernel_source": lambda params: self.kernel(params, language).source,
            "lang": "cupy" if language == "cuda" else language,
            "problem_size": lambda params: resource_usage(self.schedule(params)).blocks,
            "grid_div_x": [],
            "defines": {},
            "arguments": list(data.arguments),
            "answer": data.answer,
            "atol": data.atol,
            "tune_params": tune_params,
            "restrictions": restrictions,
            **({"lang": "C", "compiler_options": list(GENERATED_OPTIONS)} if language == "c" else {}),
        }
