"""A database's kernels as source files, and a cache's results as a database's records."""

import dataclasses
import json
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kernel_tuner_ext import compat
from kernel_tuner_ext.caches import read_document
from kernel_tuner_ext.errors import InputError, KteWarning, UnsupportedRecord
from kernel_tuner_ext.files import PathLike, open_text, write_text
from kernel_tuner_ext.sketches.metaschedule import TraceSketch, storage
from kernel_tuner_ext.sketches.metaschedule.exported import SUFFIXES, ExportedSketch, write_index
from kernel_tuner_ext.sketches.metaschedule.function import HEADER_KEY, Function, Lowered
from kernel_tuner_ext.workflows.export.tuned import TunedSketch, is_cache
from kernel_tuner_ext.workflows.sources import open_database


def is_trace_cache(path: PathLike) -> bool:
    """Whether this is a cache that was tuned from a MetaSchedule function."""
    if not Path(path).is_file() or not is_cache(path):
        return False
    with open_text(path) as file:
        return re.search(rf'"{HEADER_KEY}"\s*:\s*{{', file.read(1 << 20)) is not None


class _TunedTraces(TunedSketch):
    def __init__(self, path: PathLike) -> None:
        document = read_document(path)
        self.path, self.header, self.rows = path, document.header, list(document.rows.values())
        try:
            self.traces = TraceSketch(Function.described(self.header.get(HEADER_KEY)))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        self._space = self.traces.space()

    def params(self, index: int) -> dict[str, int]:
        if not 0 <= index < len(self.rows):
            raise InputError(f"{self.path} has no row {index}. Choose one from 0 to {len(self.rows) - 1}.")
        row = self.rows[index]
        if compat.ERROR_KEY in row:
            raise InputError(f"{self.path}: row {index} failed ({row.get('error_reason')}). Choose another one.")
        if any(row.get(name) not in values for name, values in self._space.tune_params.items()):
            raise InputError(f"{self.path}: row {index} has a parameter that its function lacks. Choose another one.")
        return {name: int(row[name]) for name in self._space.tune_params}

    def lower(self, index: int, language: str) -> Lowered:
        """In the language that was measured, it has to be the kernel that was measured."""
        lowered = self.traces.lower(self.params(index), language)
        if language == self.language and lowered.kernel.digest != self.rows[index].get("kernel_digest"):
            raise InputError(f"{self.path}: TVM now gives another kernel for row {index}. Tune into a new cache.")
        return lowered


def export_row(
    cache: PathLike, folder: PathLike, index: int | None, objective: str, language: str, *, with_data: bool = False
) -> list[Path]:
    """Write the kernel of a cache's row, or else of its best by `objective`."""
    tuned = _TunedTraces(cache)
    index = tuned.ranked(objective)[0] if index is None else index
    params, source = tuned.params(index), Path(folder, f"kernel{index}.{SUFFIXES[language]}")
    _write_kernel(source, tuned.traces.task, params, tuned.lower(index, language))
    if with_data:
        write_index(folder, [_with_data(tuned.traces, folder, language, {index: params})])
    return [source]


def export_records(
    database: PathLike, folder: PathLike, index: int | None, language: str, *, with_data: bool = False
) -> list[Path]:
    """Write the kernel of a database's record, or else of all. `with_data`, the folder can be tuned without TVM."""
    sources, exported = [], []
    for sketch in open_database(database, index):
        written = {}
        for record in sketch.records:
            try:
                lowered = sketch.replay(record, language)
            except UnsupportedRecord as error:
                warnings.warn(f"{database}, record {record.index}: {error}", KteWarning, 2)
            else:
                sources.append(Path(folder, f"kernel{record.index}.{SUFFIXES[language]}"))
                _write_kernel(sources[-1], sketch.task, record.params, lowered)
                written[record.index] = record.params
        if with_data and written:
            exported.append(_with_data(sketch, folder, language, written))
    if not sources:
        raise InputError(f"{database} has no record that gives a kernel. Tune it first, and export from the cache.")
    if with_data:
        write_index(folder, exported)
    return sources


def _with_data(sketch: TraceSketch, folder: PathLike, language: str, params: Mapping[int, Any]) -> ExportedSketch:
    exported = ExportedSketch(sketch.task, Path(folder), language, params)
    exported.write_data(sketch.data())
    return exported


def _write_kernel(path: Path, task: Function, params: Mapping[str, int], lowered: Lowered) -> None:
    (launch,), arguments = lowered.kernel.launches, list(map(dataclasses.asdict, task.arguments))
    facts = {**dataclasses.asdict(launch), "arguments": arguments, "workload": task.title, "flops": task.flops}
    facts |= {"structural_hash": task.stored[0], "decisions": params}
    write_text(path, lowered.kernel.source)
    write_text(path.with_suffix(".json"), json.dumps(facts, indent=2) + "\n")


def export_database(
    cache: PathLike, folder: PathLike, *, count: int | None = None, objective: str = "time"
) -> tuple[int, int]:
    """Add the best `count` results of a cache, or all of them, to a database that may be new.

    Returns how many were added, and how many it had already.
    """
    if not is_trace_cache(cache):
        remedy = "For an Ansor sketch, use --ansor" if Path(cache).is_file() else "Name a file that `kte tune` wrote"
        raise InputError(f"{cache} is not a cache of a MetaSchedule function. {remedy}.")
    if Path(folder).is_file():
        raise InputError(f"{folder} is a file. Give the database's folder.")
    tuned = _TunedTraces(cache)
    task, target = tuned.traces.task, _measured_target(tuned)
    arguments = [["TENSOR", each.dtype, each.shape] for each in task.arguments]
    best: dict[Any, int] = {}  # a sweep has a row for each clock
    for index in tuned.ranked(objective):
        best.setdefault(tuple(tuned.params(index).values()), index)
    records = [
        [tuned.lower(index, tuned.language).trace, [tuned.rows[index]["time"] / 1000], target, arguments]
        for index in list(best.values())[:count]
    ]
    added = storage.add_records(folder, task.stored, records)
    return added, len(records) - added


def _measured_target(tuned: _TunedTraces) -> dict[str, Any]:
    target = {**tuned.traces.task.target, "kind": tuned.language, "keys": [tuned.language, "gpu"]}
    if tuned.language != "cuda":
        del target["arch"]
    elif capability := tuned.header.get("device", {}).get("compute_capability"):
        target["arch"] = f"sm_{capability}"
    return target
