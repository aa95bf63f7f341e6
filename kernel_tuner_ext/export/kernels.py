"""Writing kernels out as source files, each with a description of its launch."""

import dataclasses
import json
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from kernel_tuner_ext.backends.c_compiler import GENERATED_OPTIONS
from kernel_tuner_ext.caches.document import is_cache
from kernel_tuner_ext.compiler import generate
from kernel_tuner_ext.compiler.emit.languages import language_named
from kernel_tuner_ext.core import Kernel, Launch
from kernel_tuner_ext.errors import InputError, KteWarning, UnsupportedRecord
from kernel_tuner_ext.export.standalone import project_files
from kernel_tuner_ext.files import PathLike
from kernel_tuner_ext.outputs import write_outputs
from kernel_tuner_ext.sketches import Sketch
from kernel_tuner_ext.sketches.metaschedule import TraceSketch
from kernel_tuner_ext.sketches.metaschedule.exported import ExportedSketch, index_file
from kernel_tuner_ext.sketches.metaschedule.storage import database_folder
from kernel_tuner_ext.sketches.sources import is_workload, open_database, open_sketches
from kernel_tuner_ext.sketches.tuned import TunedCache


class Exported(NamedTuple):
    """The kernels' source files, and the folder of the standalone project if one was written."""

    sources: list[Path]
    project: Path | None


class _Chosen(NamedTuple):
    number: int  # of the record or row
    sketch: Sketch | TraceSketch
    kernel: Kernel
    language: str
    decisions: Mapping[str, int]  # MetaSchedule's; empty for Ansor


def export_kernels(
    source: str,
    folder: PathLike,
    *,
    record: int | None = None,
    language: str | None = None,
    objective: str | None = None,
    workloads: Iterable[str] = (),
    hints: Iterable[str] = (),
    with_data: bool = False,
) -> Exported:
    """Write `kernel{I}.cu`, `.cl` or `.cpp` and `kernel{I}.json`. A single CUDA kernel also gets `standalone{I}/`.

    Args:
        source: An Ansor log or a MetaSchedule database, of which every record is written, or a cache of `kte tune`.
        folder: Where to write.
        record: Only this record or row, counted from 0, such as a `Pick.record`.
        language: "cuda", "opencl" or "c". By default the one that a cache measured, or else CUDA or a CPU's C.
        objective: Without `record`, what makes a cache's row the best one. By default, time.
        workloads: The files with a log's own operators, as for `--workload`.
        hints: What a log does not decide about its hashed keys, as for `--hint`.
        with_data: Add MetaSchedule's inputs and answers, so that the folder can be tuned without TVM.

    Example:
        >>> export_kernels("sketches/conv2d.json", "kernels", record=0).project.name
        'standalone0'
    """
    if is_workload(source) or source.lower().endswith(".onnx"):
        raise InputError(f"{source} has no schedules yet. Tune it first, and export from a cache.")
    if objective is not None and (record is not None or not is_cache(source)):
        raise InputError("--objective picks the best row of a cache. Leave it out otherwise, and with --record.")
    if is_cache(source):
        tuned = TunedCache(source)
        language = language or tuned.language
        number = tuned.ranked(objective or "time")[0] if record is None else record
        decisions = tuned.decisions(number) if isinstance(tuned.sketch, TraceSketch) else {}
        chosen = [_Chosen(number, tuned.sketch, tuned.kernel(number, language), language, decisions)]
    elif not (chosen := list(_of_records(source, record, language, workloads, hints))):
        raise InputError(f"{source} has no record that gives a kernel. Tune it first, and export from the cache.")
    files = _data_files(chosen, Path(folder), chosen[0].language) if with_data else {}
    sources = [Path(folder, f"kernel{each.number}.{language_named(each.language).suffix}") for each in chosen]
    for path, each in zip(sources, chosen, strict=True):
        files |= {
            path: each.kernel.source,
            path.with_suffix(".json"): json.dumps(_describe(each), indent=2) + "\n",
        }
    first, project = chosen[0], None
    if len(chosen) == 1 and first.language == "cuda" and isinstance(first.sketch, Sketch):
        project = Path(folder, f"standalone{first.number}")
        files |= project_files(project, first.sketch.workload, first.kernel)
    write_outputs(files, "kernel")
    return Exported(sources, project)


def _of_records(
    source: str, number: int | None, language: str | None, workloads: Iterable[str], hints: Iterable[str]
) -> Iterator[_Chosen]:
    if not database_folder(source):
        for sketch in open_sketches(source, number, workloads, hints=hints):
            for each in sketch.records:
                own = language or ("c" if each.schedule.is_c else "cuda")
                yield _Chosen(each.index, sketch, generate(each.schedule, own), own, {})
        return
    language = language or "cuda"
    for traces in open_database(source, number):
        for record in traces.records:
            try:
                yield _Chosen(record.index, traces, traces.replay(record, language).kernel, language, record.params)
            except UnsupportedRecord as error:
                warnings.warn(f"{source}, record {record.index}: {error}", KteWarning, 2)


def _data_files(chosen: list[_Chosen], folder: Path, language: str) -> dict[Path, str | bytes]:
    exported, files = [], dict[Path, str | bytes]()
    for sketch in {id(each.sketch): each.sketch for each in chosen}.values():
        if not isinstance(sketch, TraceSketch):
            raise InputError("--with-data goes with a MetaSchedule database or its cache. Leave it out.")
        decisions = {each.number: each.decisions for each in chosen if each.sketch is sketch}
        exported.append(ExportedSketch(sketch.task, folder, language, decisions))
        files |= exported[-1].data_file(sketch.data())
    return files | index_file(folder, exported)


def _describe(chosen: _Chosen) -> dict[str, Any]:
    sketch, kernel = chosen.sketch, chosen.kernel
    if isinstance(sketch, TraceSketch):
        interface, task = sketch.task.interface, sketch.task
        facts = {"workload": task.title, "flops": task.flops}
        facts |= {"structural_hash": task.stored[0], "decisions": chosen.decisions}
    else:
        interface = sketch.interface
        facts = {"workload": sketch.task.call, "flops": sketch.workload.flops}
    arguments = [each.to_json() for each in interface.arguments]
    workspaces = [{"name": f"workspace.{n}", "bytes": size} for n, size in enumerate(kernel.workspace_bytes)]
    launches = [_describe_launch(launch, [x["name"] for x in arguments + workspaces]) for launch in kernel.launches]
    facts |= {"compiler_options": GENERATED_OPTIONS} if chosen.language == "c" else {}
    facts |= {"architecture": kernel.architecture} if kernel.architecture else {}
    facts |= {"launches": launches, "workspaces": workspaces} if launches[1:] else {}
    return launches[0] | {"arguments": arguments} | facts


def _describe_launch(launch: Launch, names: list[str]) -> dict[str, Any]:
    described, own = dataclasses.asdict(launch), [names[n] for n in launch.arguments or range(len(names))]
    maps = [each | {"argument": own[each["argument"]]} for each in described.pop("tensor_maps")]
    optional = {"tensor_maps": maps, "overlaps": described.pop("overlaps")}
    return described | {"arguments": own} | {name: value for name, value in optional.items() if value}
