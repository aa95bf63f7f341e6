"""Show the workloads, best records and space sizes of what `kte tune` takes, or explain one record."""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernel_tuner_ext.cli import _network, _options
from kernel_tuner_ext.cli._output import print_json, print_table, printable, quantity
from kernel_tuner_ext.errors import InputError, UnsupportedRecord

if TYPE_CHECKING:
    from kernel_tuner_ext.sketches import Sketch, SketchLog
    from kernel_tuner_ext.sketches.metaschedule import TraceSketch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_sources(parser)
    parser.add_argument("--record", type=int, metavar="I", help="explain this record, counted from 0")
    _network.add_option(parser)
    parser.add_argument("--json", action="store_true", help="print the records as JSON")


def run(arguments: argparse.Namespace) -> None:
    sources = _options.sources_of(arguments)
    if network := _network.open_network(sources[0], arguments):
        _network.show(sources[0], network, arguments)
        return
    documents = {source: _show(source, arguments) for source in sources}
    if arguments.json:
        several = [{"source": source, **document} for source, document in documents.items()]
        print_json({"sources": several} if sources[1:] else documents[sources[0]])


def _show(source: str, arguments: argparse.Namespace) -> dict[str, Any]:
    """Print one source, or with --json only return its document."""
    from kernel_tuner_ext.compiler.ops.custom import load_functions
    from kernel_tuner_ext.sketches import load_sketches, sources
    from kernel_tuner_ext.sketches.metaschedule import load_database, storage

    custom, is_database = load_functions(arguments.workload), storage.database_folder(source) is not None
    if sources.is_workload(source, custom) or (Path(source).is_dir() and not is_database):
        opened = sources.open_any_sketches(source, arguments.record, arguments.workload, arguments.dtype)
        return _show_without_records(_as_tuned(opened, arguments), arguments)
    if is_database:
        sources.refuse_dtype(source, arguments.dtype)
    log: SketchLog[Any] = load_database(source) if is_database else load_sketches(source, custom, arguments.hint)
    if arguments.record is not None:
        return _explain(source, _as_tuned([log.sketch_of(arguments.record)], arguments)[0], is_database, arguments)
    workloads = [_summarise(sketch, is_database) for sketch in _as_tuned(log, arguments)]
    if arguments.json:
        owners = {record.index: sketch for sketch in log for record in sketch.records}
        records = [_describe(record, owners.get(record.index), is_database) for record in log.records]
        return {"records": records, "workloads": workloads, "problems": log.problems()}
    columns = {"title": "Workload", "records": "Records", "best_record": "Best record", "time": "Its logged time"}
    columns |= {"design_spaces": "Design spaces"} if is_database else {}
    shown = (each | {"time": each["best_time_ms"]} for each in workloads)
    print_table(
        f"{source}: {sum(len(sketch.records) for sketch in log)} of {len(log.records)} records translated",
        (*columns.values(), "Configurations"),
        ([*(quantity(key, each[key]) for key in columns), _network.counted(each["space_size"])] for each in shown),
    )
    for problem in log.problems():
        print(f"kte: not translated: {problem}", file=sys.stderr)
    return {}


def _as_tuned(sketches: Sequence[Any], arguments: argparse.Namespace) -> Sequence[Any]:
    from kernel_tuner_ext.sketches.sources import within_ansor

    typed = [sketch.with_dtype(arguments.dtype) for sketch in sketches] if arguments.dtype else sketches
    return within_ansor(typed) if arguments.ansor_only else typed


def _show_without_records(sketches: Sequence[Any], arguments: argparse.Namespace) -> dict[str, Any]:
    """A workload, or a folder of exported kernels."""
    from kernel_tuner_ext.sketches import Sketch

    workloads: list[dict[str, Any]] = []
    for sketch in sketches:
        if isinstance(sketch, Sketch):
            parts = {name: part.size for name, part in sketch.space().parts.items()}
            workloads.append(_summarise(sketch, False) | {"maths": sketch.workload.formula, "templates": parts})
            facts = _maths(sketch) | {"Templates": f"{', '.join(parts)} on any CUDA GPU; tensor cores may add more"}
        else:
            workloads.append({"title": sketch.task.title, "flops": sketch.task.flops, "space_size": len(sketch.params)})
            facts = {}
        counts = {"FLOPs": f"{workloads[-1]['flops']:,}"}
        counts["Space"] = f"{_network.counted(workloads[-1]['space_size'])} configurations"
        if not arguments.json:
            _print_facts({"Workload": sketch.task.title, **facts, **counts})
    return {"records": [], "workloads": workloads, "problems": []}


def _print_facts(facts: Mapping[str, str]) -> None:
    for name, fact in facts.items():
        print(printable(f"{name:<13}{fact}"))


def _explain(source: str, sketch: Any, is_database: bool, arguments: argparse.Namespace) -> dict[str, Any]:
    from kernel_tuner_ext.sketches.ansor.explain import loop_nest

    (record,), summary = sketch.records, _summarise(sketch, is_database)
    described = _describe(record, sketch, is_database)
    if "unsupported" in described:
        raise InputError(f"{source}, record {record.index}: {described['unsupported']}")
    if not is_database:
        described |= {
            "maths": sketch.workload.formula,
            "flops": summary["flops"],
            "loop_nest": loop_nest(record.schedule),
        }
    if arguments.json:
        return {"records": [described], "workloads": [summary]}
    (kernel,), logged = described["kernels"], "none" if is_database else f"none (error code {record.error_code})"
    if record.time_ms:
        logged = f"{quantity('time', record.time_ms)}, {summary['flops'] / record.time_ms / 1e6:,.1f} GFLOP/s"
    if "parallel" in kernel:
        launch = f"a parallel loop of {kernel['parallel']:,}"
    else:
        blocks, threads = math.prod(kernel["grid"]), math.prod(kernel["block"])
        launch = f"{blocks:,} blocks of {threads} threads, {kernel['shared_bytes']:,} shared bytes"
    facts = {
        "Record": f"{record.index}, on line {record.line} of {source}",
        "Workload": sketch.task.title,
        "FLOPs": f"{summary['flops']:,}",
        "Launch": launch,
        "Logged time": logged,
        **(_trace_facts(sketch) if is_database else _ansor_facts(sketch, described["loop_nest"])),
    }
    _print_facts(facts)
    return {}


def _maths(sketch: Sketch) -> dict[str, str]:
    workload = sketch.workload
    padding = "is left out" if workload.reduction == "max" else "is zero"
    return {
        "Maths": workload.formula + (f"; padding {padding}" if any(r.is_padded for r in workload.reads) else ""),
        "Axes": ", ".join(f"{axis.name} < {axis.extent}" for axis in workload.all_axes),
        "Tensors": ", ".join(f"{tensor.name}{list(tensor.shape)}" for tensor in (*workload.inputs, workload.output)),
    }


def _ansor_facts(sketch: Sketch, loop_nest: list[str]) -> dict[str, str]:
    schedule = sketch.records[0].schedule
    unrolled = f", unrolled up to {limit} statements" if (limit := schedule.params.get("unroll")) else ""
    return _maths(sketch) | {"Loop nest": "\n  ".join([f"{schedule.template}{unrolled}", *loop_nest])}


def _trace_facts(sketch: TraceSketch) -> dict[str, str]:
    return {
        "Tensors": ", ".join(f"{each.name}{list(each.shape)} {each.dtype}" for each in sketch.task.arguments),
        "Decisions": ", ".join(f"{name}={value}" for name, value in sketch.records[0].params.items()),
    }


def _summarise(sketch: Any, is_database: bool) -> dict[str, Any]:
    task, best = sketch.task, next((record for record in sketch.ranked if record.time_ms), None)
    return {
        "workload": task.title if is_database else task.call,
        "title": task.title,
        "flops": task.flops if is_database else task.workload.flops,
        "records": len(sketch.records),
        "best_record": best and best.index,
        "best_time_ms": best and best.time_ms,
        **({"design_spaces": len(task.designs)} if is_database else {}),
        "space_size": sketch.space().size,
    }


def _describe(record: Any, sketch: Any, is_database: bool) -> dict[str, Any]:
    from kernel_tuner_ext.compiler import resource_usage

    known = {"index": record.index, "line": record.line, "time_ms": record.time_ms}
    known |= (
        {"workload": record.workload} if is_database else {"workload": record.call, "error_code": record.error_code}
    )
    if record.unsupported:
        return (
            known | {"unsupported": record.unsupported} | ({"tunable": True} if not is_database and record.task else {})
        )
    if not is_database:
        usage = resource_usage(record.schedule)
        kernel = {"grid": [usage.blocks, 1, 1], "block": [usage.threads, 1, 1], "shared_bytes": usage.shared_bytes}
        shown = {"parallel": usage.blocks} if record.schedule.is_c else kernel
        return known | {"structure": record.schedule.template, "kernels": [shown]}
    try:
        lowered = sketch.replay(record)
    except UnsupportedRecord as error:
        return known | {"unsupported": str(error)}
    (launch,) = lowered.kernel.launches
    kernel = {"grid": list(launch.grid), "block": list(launch.block), "shared_bytes": lowered.shared_bytes}
    return known | {"decisions": record.params, "kernels": [kernel]}
