"""A task as it stands in a cache's header.

A user's own operator is stored as data, so its cache can be read without running the user's file.
"""

import dataclasses
import json
from typing import Any

from kernel_tuner_ext.compiler.ir import (
    ACCUMULATOR,
    Axis,
    Expression,
    Index,
    Operation,
    Read,
    Tensor,
    Workload,
)
from kernel_tuner_ext.compiler.ir.expressions import as_expression
from kernel_tuner_ext.compiler.ops.lookup import candidate_tasks
from kernel_tuner_ext.compiler.ops.task import Task
from kernel_tuner_ext.errors import InputError


def describe_task(task: Task) -> dict[str, Any]:
    described: dict[str, Any] = {"key": task.call, "name": task.workload.name, "title": task.title}
    if task.is_custom:
        described |= {"maths": dataclasses.asdict(task.workload), "pad_stage": task.pad_stage}
    return described


def described_task(described: Any) -> Task:
    """The inverse of `describe_task`."""
    call = described.get("key") if isinstance(described, dict) else None
    if isinstance(call, list) and call and isinstance(call[0], str):
        if "maths" in described:
            return Task(json.dumps(call), _workload(described["maths"]), bool(described.get("pad_stage")), True)
        for task in candidate_tasks(call):
            if task.workload.name == described.get("name"):
                return task
    raise InputError("the cache names no workload, so it was not tuned from a sketch. Use a cache of `kte tune`.")


def _workload(maths: Any) -> Workload:
    """Format 1 has a `bias` and `relu` in place of the `epilogue`."""
    try:
        rebuilt = {field: [Axis(**axis) for axis in maths[field]] for field in ("axes", "reduce_axes")}
        parts = {key: _expression(maths[key]) for key in ("epilogue", "bias") if maths.get(key) is not None}
        return Workload(**maths | rebuilt | parts | {"reads": [_read(read) for read in maths["reads"]]})
    except (TypeError, ValueError, KeyError, AttributeError, RecursionError) as error:
        raise InputError(f"the workload's maths in the header is damaged ({error}). Tune into a new cache.") from None


def _expression(node: Any) -> Expression:
    if "operands" in node:
        return Operation(node["name"], tuple(map(_expression, node["operands"])))
    return ACCUMULATOR if node == {} else as_expression(float(node["value"])) if "value" in node else _read(node)


def _read(read: Any) -> Read:
    indices = (
        Index(**index | {"terms": tuple((Axis(**axis), step) for axis, step in index["terms"])})
        for index in read["indices"]
    )
    return Read(Tensor(**read["tensor"]), tuple(indices))
