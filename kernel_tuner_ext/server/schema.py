"""What is posted, and the answer: KernelBench's `KernelExecResult`, with energy and the verdict added."""

import statistics
from typing import Any

from pydantic import BaseModel, Field

from kernel_tuner_ext.workflows.evaluation.result import MAX_TRIALS, Evaluation, Performance


class Job(BaseModel):
    ref_code: str = Field(min_length=1, description="The text of a file with Model, get_inputs and get_init_inputs")
    custom_code: str = Field(description="The text of a file with ModelNew")
    num_trials: int | None = Field(
        None, ge=1, le=MAX_TRIALS, description="Timed calls of each side; at least 8 are made"
    )


class KernelExecResult(BaseModel):
    compiled: bool
    correctness: bool
    runtime: float = Field(description="The median time of a call in ms, or -1")
    runtime_stats: dict[str, Any] = Field(description="mean, std, min, max, median and its 90% interval; num_trials")
    ref_runtime: float = Field(description="Likewise for the reference")
    ref_runtime_stats: dict[str, Any]
    energy: float | None = Field(description="Of a call in J")
    energy_stats: dict[str, Any] = Field(description="Its 90% interval and the power in W, or why it is absent")
    ref_energy: float | None = Field(description="Likewise for the reference")
    ref_energy_stats: dict[str, Any]
    metadata: dict[str, Any] = Field(
        description="verdict, reason, speedup, device_metrics, diagnosis, and KernelBench's keys"
    )


class Answer(BaseModel):
    status: str = Field(description="success, also for a wrong candidate")
    kernel_exec_result: KernelExecResult


class Refusal(BaseModel):
    status: str = Field(description="error or busy")
    error: str


class Health(BaseModel):
    status: str
    device: str
    jobs: int = Field(description="Those that run or wait")
    queue: int = Field(description="The most that may")
    counters: bool


def answer_for(result: Evaluation) -> Answer:
    sides = _side(result.candidate, "", result.device) | _side(result.reference, "ref_", result.device)
    found = KernelExecResult(compiled=result.compiled, correctness=result.correct, metadata=_metadata(result), **sides)
    return Answer(status="success", kernel_exec_result=found)


def _side(side: Performance, prefix: str, device: str) -> dict[str, Any]:
    times, timing = side.times, dict[str, Any]()
    if times:
        timing = {
            "mean": statistics.fmean(times),
            "std": statistics.pstdev(times),
            "min": min(times),
            "max": max(times),
        }
        timing |= {"median": side.time, "interval": side.time_interval, "num_trials": len(times), "hardware": device}
    energy = {"interval": side.energy_interval, "power": side.power, "absent": side.energy_absent}
    found = {"runtime": side.time or -1.0, "runtime_stats": timing, "energy": side.energy}
    found["energy_stats"] = {key: value for key, value in energy.items() if value}
    return {prefix + key: value for key, value in found.items()}


def _metadata(result: Evaluation) -> dict[str, Any]:
    own = result.as_json()
    found = {key: own[key] for key in ("verdict", "reason", "difference", "speedup", "speedup_interval", "l2", "seed")}
    found |= {"hardware": result.device} | ({"emulated": True} if result.emulated else {})
    if not result.correct:
        has_failed = result.verdict in ("runtime error", "crash", "timeout", "out of memory")
        key = "runtime_error" if has_failed else "correctness_issue" if result.compiled else "compilation_error"
        found |= {key: result.reason, f"{key}_name": result.verdict}
    if result.difference:
        found |= {
            f"{name}_difference": [f"{result.difference[f'{key}_error']:.6f}"]
            for name, key in (("max", "max"), ("avg", "mean"))
        }
    for name, side in (("original", result.reference), ("custom", result.candidate)):
        if side.counters:
            found.setdefault("device_metrics", {})[f"{name}_device_metrics"] = side.counters["device_metrics"]
            found.setdefault("diagnosis", {})[name] = side.counters["diagnosis"]
        elif side.counters_absent:
            found.setdefault("device_metrics_absent", {})[name] = side.counters_absent
    return found
