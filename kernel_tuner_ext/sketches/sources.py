"""From what a user names on the command line to sketches."""

import dataclasses
import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from kernel_tuner_ext.compiler.ops.custom import load_functions
from kernel_tuner_ext.compiler.ops.lookup import function_names
from kernel_tuner_ext.errors import InputError, KteWarning
from kernel_tuner_ext.files import PathLike
from kernel_tuner_ext.sketches import Sketch, SketchLog, load_sketches
from kernel_tuner_ext.sketches.metaschedule import TraceSketch, load_database
from kernel_tuner_ext.sketches.metaschedule.exported import INDEX, ExportedSketch, load_exported
from kernel_tuner_ext.sketches.metaschedule.storage import WORKLOADS, database_folder

AnySketch = Sketch | TraceSketch | ExportedSketch

_Sketch = TypeVar("_Sketch")

_LISTED_PROBLEMS = 5


def is_workload(source: str, custom_names: Iterable[str] = ()) -> bool:
    """Whether `source` is meant as a workload such as `matmul:512,512,512`, and not as a file."""
    is_named = source.partition(":")[0] in {*function_names(), *custom_names}
    return not Path(source).exists() and (is_named or re.match(r"\w\w+:", source) is not None)


def open_sketches(
    source: str,
    record: int | None = None,
    workloads: Iterable[str] = (),
    dtype: str | None = None,
    hints: Iterable[str] = (),
    *,
    replays: bool = True,
) -> Sequence[Sketch]:
    """The sketches of a log or of a workload; at least one. With `record`, only that record's.

    `workloads` are the values of `--workload`, whose files are run, and `hints` those of `--hint`. Unless the caller
    `replays` it, a record that cannot be translated still chooses its workload.
    """
    custom = load_functions(workloads)
    if is_workload(source, custom):
        if record is not None:
            raise InputError(f"{source} is a workload and has no records. Leave out --record, or give a log.")
        return [Sketch.from_workload(source, custom, dtype)]
    log = load_sketches(source, custom, hints)
    chosen = None if replays or record not in range(len(log.records)) else log.records[record or 0]
    if chosen and chosen.unsupported and (own := [each for each in log if each.task == chosen.task]):
        return [dataclasses.replace(own[0], records=[]).with_dtype(dtype)]
    sketches = [sketch.with_dtype(dtype) for sketch in _usable(source, log, record)]
    return dataclasses.replace(log, sketches=sketches) if record is None else sketches


def open_database(source: PathLike, record: int | None = None) -> list[TraceSketch]:
    """The sketches of a MetaSchedule database; at least one. With `record`, only that record's."""
    return _usable(source, load_database(source), record)


def open_any_sketches(
    source: str,
    record: int | None = None,
    workloads: Iterable[str] = (),
    dtype: str | None = None,
    hints: Iterable[str] = (),
) -> Sequence[AnySketch]:
    """As `open_sketches`, and also for a MetaSchedule database or a folder of its exported kernels."""
    if not database_folder(source) and not Path(source).is_dir():
        return open_sketches(source, record, workloads, dtype, hints, replays=False)
    refuse_dtype(source, dtype)
    if database_folder(source):
        return open_database(source, record)
    if not Path(source, INDEX).exists():
        raise InputError(
            f"{source} is a folder, with neither a database's {WORKLOADS} nor the {INDEX} of "
            "`kte export --with-data`. Name one of those, or a file."
        )
    exported = load_exported(source)
    if record is None:
        return exported
    for each in exported:
        if record in each.params:
            return [dataclasses.replace(each, params={record: each.params[record]})]
    raise InputError(f"{source} has no kernel {record}. Choose the number of one of its files.")


def refuse_dtype(source: str, dtype: str | None) -> None:
    if dtype:
        raise InputError(f"The functions of {source} come from MetaSchedule, with their own types. Leave out --dtype.")


def joined(found: Iterable[AnySketch]) -> Sequence[AnySketch]:
    """One sketch for each workload that is named more than once, with the records of them all."""
    sketches: dict[object, AnySketch] = {}
    for each in found:
        if isinstance(each, Sketch) and isinstance(earlier := sketches.get(each.task), Sketch):
            sketches[each.task] = dataclasses.replace(each, records=[*earlier.records, *each.records])
        else:
            sketches[each.task if isinstance(each, Sketch) else id(each)] = each
    return list(sketches.values())


def within_ansor(found: Sequence[AnySketch]) -> list[Sketch]:
    """The sketches, without the parameters that Ansor lacks."""
    sketches = [dataclasses.replace(each, ansor_only=True) for each in found if isinstance(each, Sketch)]
    if len(sketches) < len(found) or not sketches:
        raise InputError("--ansor-only goes only with Ansor logs and workloads. Leave it out.")
    return sketches


def _usable(source: PathLike, log: SketchLog[_Sketch], record: int | None) -> list[_Sketch]:
    if record is not None:
        return [log.sketch_of(record)]
    problems = log.problems()
    if len(problems) > _LISTED_PROBLEMS:
        problems[_LISTED_PROBLEMS:] = [f"`kte sketch {source}` lists {len(problems) - _LISTED_PROBLEMS} more reasons."]
    if not log:
        raise InputError("No record can be translated.\n" + "\n".join(problems))
    for problem in problems:
        warnings.warn(problem, KteWarning, 3)
    return list(log)
