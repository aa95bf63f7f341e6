"""Reading and writing the lines of an Ansor log. A log is only ever parsed as JSON."""

import json
import math
import statistics
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

from kernel_tuner_ext.compiler import Schedule
from kernel_tuner_ext.compiler.ops.custom import CustomFunctions
from kernel_tuner_ext.compiler.ops.lookup import candidate_tasks
from kernel_tuner_ext.compiler.ops.task import Task
from kernel_tuner_ext.core import DeviceInfo
from kernel_tuner_ext.errors import InputError, KteWarning, UnsupportedRecord
from kernel_tuner_ext.files import PathLike, write_text
from kernel_tuner_ext.sketches.ansor.cpu_steps import read_cpu_steps
from kernel_tuner_ext.sketches.ansor.relay.operators import Hints
from kernel_tuner_ext.sketches.ansor.relay.recognition import has_shapes, recognise
from kernel_tuner_ext.sketches.ansor.steps import read_steps, steps_of
from kernel_tuner_ext.sketches.lines import NotJson, json_lines

_MAX_LOG_CHARACTERS = 1 << 30
"""Only the schedules are kept, which take about as much memory as their text."""

_MAX_KEY_CHARACTERS = 4096
"""Real keys have a few hundred."""

_FAILED_COST_S = 1e10
"""The cost that Ansor logs for a measurement that failed."""

_CPU_TARGETS = ("llvm", "c")
_GPU_TARGETS = ("cuda", "nvptx", "opencl", "rocm", "vulkan", "metal")


@dataclass(frozen=True, slots=True)
class Record:
    """One schedule that Ansor tried.

    Attributes:
        index: Counts the log's records from 0.
        line: Counts the log's lines from 1.
        call: The workload's key, if it can be read: a function's name and its arguments.
        time_ms: The mean of the logged costs, or None if the logged measurement failed.
        error_code: Ansor's, which is 0 for a success.
        task: The workload, if it is known. It can then be tuned, even if the record cannot be replayed.
        unsupported: Why the record was not translated, if it was not.

    Example:
        >>> from kernel_tuner_ext.sketches import load_sketches
        >>> load_sketches("sketches/conv2d.json").records[0].schedule.threads
        128
    """

    index: int
    line: int
    call: list[Any] | None = None
    time_ms: float | None = None
    error_code: int | None = None
    task: Task | None = None
    _schedule: Schedule | None = None
    unsupported: str | None = None

    @property
    def schedule(self) -> Schedule:
        """What the record's steps amount to. Raises `UnsupportedRecord` if it was not translated."""
        if self._schedule is None:
            raise UnsupportedRecord(f"record {self.index} (line {self.line}): {self.unsupported}")
        return self._schedule

    def for_task(self, task: Task) -> "Record":
        """The same schedule for a task that differs only in its type."""
        return replace(self, task=task, _schedule=replace(self.schedule, workload=task.workload))


_Parsed = tuple[Record, str, str, list[Any]]
"""A record that is not translated yet, its key, the kind of its target, and its steps."""


def read_records(
    path: PathLike, custom: CustomFunctions | None = None, hints: Mapping[str, Hints] | None = None
) -> list[Record]:
    """Every record of a log. One that cannot be translated carries the reason, and never stops the others."""
    records: list[Record] = []
    tasks, entry = lru_cache(maxsize=1024)(lambda key: candidate_tasks(_parse_key(key), custom)), None
    hashed: dict[str, list[_Parsed]] = {}
    for number, entry in json_lines(path, _MAX_LOG_CHARACTERS):
        record, key, target, steps = parsed = _parse(len(records), number, entry)
        if record.call and has_shapes(record.call) and record.call[0] not in (custom or ()):
            hashed.setdefault(key, []).append(parsed)  # all its records together tell what it is
        elif record.call:
            record = _translated(record, partial(tasks, key), target, steps)
        records.append(record)
    for record in (record for alike in hashed.values() for record in _recognised(alike, hints or {})):
        records[record.index] = record
    digests = [_parse_key(key)[0] for key in hashed]
    if unused := [start for start in hints or () if start and not any(each.startswith(start) for each in digests)]:
        raise InputError(f"{path} has no key that begins with {unused[0]}. Check the hint.")
    if not any(record.call for record in records):
        where = (
            f", line {records[0].line}: this is not an Ansor record, nor is any other line" if records else " is empty"
        )
        raise InputError(f"{path}{where}. Give a log of tvm.auto_scheduler, with one JSON record on each line.")
    if isinstance(entry, NotJson) and entry.startswith("{"):
        cut = records.pop()
        warnings.warn(f"{path}, line {cut.line}: the last line is cut short, and was left out.", KteWarning, 2)
    return records


def _parse(index: int, line: int, entry: Any) -> _Parsed:
    try:
        (key, target, *_), (_, steps) = entry["i"]
        costs, error_code, *_ = entry["r"]
        call, seconds = _parse_key(key), statistics.fmean(costs) if costs else math.nan
        if not (isinstance(target, str) and isinstance(steps, list) and type(error_code) is int):
            raise TypeError
    except (TypeError, ValueError, KeyError, OverflowError, RecursionError):
        form = '{"i": [task, [[], steps]], "r": result}'
        reason = f"the line is not a whole record of the form {form}. Mend or delete it."
        return Record(index, line, unsupported=reason), "", "", []
    time_ms = 1000 * seconds if error_code == 0 and 0 < seconds < _FAILED_COST_S else None
    return Record(index, line, call, time_ms, error_code), key, target.strip().partition(" ")[0], steps


def _translated(record: Record, tasks: Callable[[], list[Task]], target: str, steps: list[Any]) -> Record:
    """A name may stand for several functions, and steps that fit none may be those of yet another."""
    objections: dict[str, str] = {}
    try:
        for task in tasks():
            try:
                return replace(record, task=task, _schedule=_schedule(task, target, steps))
            except UnsupportedRecord as error:
                objections.setdefault(task.workload.name, f"as {task.workload.name}, {error}")
    except InputError as error:
        return replace(record, unsupported=str(error))
    reason = (
        f"the steps do not fit {task.title}: {'; '.join(objections.values())}. The log's function is another one of "
        "that name, or its sketch has another structure. State its maths with --workload, or if the maths is the "
        "same, tune the workload by name, such as matmul:M,K,N."
    )
    return replace(record, unsupported=reason)


def _recognised(alike: Sequence[_Parsed], hints: Mapping[str, Hints]) -> Iterator[Record]:
    try:
        found = recognise(alike[0][0].call or (), [steps for *_, steps in alike], hints)
    except InputError as error:
        yield from (replace(record, unsupported=str(error)) for record, *_ in alike)
        return
    for record, _, target, steps in alike:
        known = replace(record, task=found.task)
        try:
            if found.remark:
                raise UnsupportedRecord(found.remark)
            yield replace(known, _schedule=_schedule(found.task, target, steps, found.stages, found.merged))
        except InputError as error:
            yield replace(known, unsupported=f"{error}. So {found.task.title} is tuned afresh, which is not a replay.")


def _schedule(task: Task, target: str, steps: list[Any], *for_cpu: Any) -> Schedule:
    if target not in (*_CPU_TARGETS, *_GPU_TARGETS):
        raise InputError(f"the target is {target!r}, and not one of {', '.join(_CPU_TARGETS + _GPU_TARGETS)}")
    return read_cpu_steps(task, steps, *for_cpu) if target in _CPU_TARGETS else read_steps(task, steps)


@lru_cache(maxsize=1024)
def _parse_key(key: str) -> list[Any]:
    if len(key) > _MAX_KEY_CHARACTERS:
        raise ValueError(key)
    call = json.loads(key)
    if not (isinstance(call, list) and call and isinstance(call[0], str)):
        raise ValueError(key)
    json.dumps(call, allow_nan=False)
    return call


def write_records(
    path: PathLike, task: Task, measured: Iterable[tuple[Schedule, Sequence[float]]], language: str = "cuda"
) -> None:
    """Write schedules as an Ansor log of version 0.6.

    Args:
        path: The file, which is replaced.
        task: The workload that they are for: a sketch's `task`.
        measured: Each schedule with the times that it took, in ms. Ansor must be able to express it.
        language: The records' target: "cuda" or "opencl".

    Example:
        >>> from kernel_tuner_ext.sketches import Sketch
        >>> sketch = Sketch.from_workload("relu:1024")
        >>> write_records("relu.json", sketch.task, [(sketch.schedule({"threads": 64}), [0.0021, 0.0022])])
    """
    device = DeviceInfo()
    target = f"{language} -keys={language},gpu -max_num_threads={device.threads_per_block}"
    target += f" -thread_warp_size={device.warp_size}"
    hardware = [-1, 16, 64, device.shared_bytes_per_block, 2**31 - 1, device.threads_per_block, 8, device.warp_size]
    entries = (
        {
            "i": [[task.key, target, hardware, "", 0, []], [[], steps_of(task, schedule)]],
            "r": [[ms / 1000 for ms in times_ms], 0, sum(times_ms) / 1000, int(time.time())],
            "v": "v0.6",
        }
        for schedule, times_ms in measured
    )
    write_text(path, "".join(json.dumps(entry) + "\n" for entry in entries))
