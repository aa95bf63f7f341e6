"""Writing a cache's results back to TVM: as an Ansor log, or as records of a MetaSchedule database."""

from pathlib import Path
from typing import Any

from kernel_tuner_ext.caches.document import is_cache
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.files import PathLike
from kernel_tuner_ext.outputs import check_output, record_output
from kernel_tuner_ext.sketches import Sketch, write_records
from kernel_tuner_ext.sketches.ansor.steps import can_express
from kernel_tuner_ext.sketches.metaschedule import TraceSketch, storage
from kernel_tuner_ext.sketches.tuned import TunedCache


def export_log(cache: PathLike, log: PathLike, *, count: int | None = None, objective: str = "time") -> tuple[int, int]:
    """Write the best `count` rows that Ansor can express, or all of them, to a log, best first.

    Returns how many were written, and how many were passed over.
    """
    if storage.database_folder(cache) or not isinstance(sketch := (tuned := TunedCache(cache)).sketch, Sketch):
        raise InputError(f"{cache} comes from MetaSchedule, not from Ansor. Use --database or -o.")
    if tuned.language == "c":
        raise InputError(f"{cache} has a CPU's results, and only a GPU's are written as records. Use -o DIR.")
    check_output(log, kind := f"log of {Path(cache).resolve()}")  # one of another cache holds other measurements
    measured, passed_over = [], 0
    best: dict[Any, Any] = {}  # a sweep has a row for each clock, of which only the best counts
    for row in map(tuned.row, tuned.ranked(objective)):
        if best.setdefault(schedule := sketch.schedule(row), row) is not row:
            continue
        if can_express(sketch.task, schedule):
            measured.append((schedule, [row["time"]]))
        else:
            passed_over += 1
        if len(measured) == count:
            break
    if not measured:
        raise InputError(
            f"{cache}: Ansor cannot express any of its {passed_over} results, which need over 48 KiB of shared memory, "
            "or a sketch or parameters that Ansor lacks. Export the kernel itself with -o DIR."
        )
    write_records(log, sketch.task, measured, tuned.language)
    record_output(log, kind)
    return len(measured), passed_over


def export_database(
    cache: PathLike, folder: PathLike, *, count: int | None = None, objective: str = "time"
) -> tuple[int, int]:
    """Add the best `count` results of a cache, or all of them, to a database that may be new.

    Returns how many were added, and how many it had already.
    """
    if not is_cache(cache) or not isinstance(sketch := (tuned := TunedCache(cache)).sketch, TraceSketch):
        raise InputError(f"{cache} is not a cache of a MetaSchedule function. For an Ansor sketch's, use --ansor.")
    if Path(folder).is_file():
        raise InputError(f"{folder} is a file. Give the database's folder.")
    target = {**sketch.task.target, "kind": tuned.language, "keys": [tuned.language, "gpu"]}
    if tuned.language != "cuda":
        del target["arch"]
    elif capability := tuned.header.get("device", {}).get("compute_capability"):
        target["arch"] = f"sm_{capability}"
    arguments = [["TENSOR", each.dtype, each.shape] for each in sketch.task.arguments]
    best: dict[Any, int] = {}  # a sweep has a row for each clock, of which only the best counts
    for index in tuned.ranked(objective):
        best.setdefault(tuple(tuned.decisions(index).values()), index)
    records = [
        [tuned.lower(index, tuned.language).trace, [tuned.rows[index]["time"] / 1000], target, arguments]
        for index in list(best.values())[:count]
    ]
    added = storage.add_records(folder, sketch.task.stored, records)
    return added, len(records) - added
