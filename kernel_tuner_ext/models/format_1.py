"""Opening models of format 1, which have no training rows from which they could be fitted again.

Their trees correct the formulas that format 1 had, so those are kept here for them alone. No constant here may change.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from kernel_tuner_ext.compiler import Schedule, resource_usage
from kernel_tuner_ext.compiler.templates.estimate import ResourceUsage
from kernel_tuner_ext.compiler.templates.tiling import Tiling
from kernel_tuner_ext.core.device import DeviceInfo, ceil_div
from kernel_tuner_ext.models.across_clocks.format_1 import CoreClockModel
from kernel_tuner_ext.models.across_gpus.model import GpuModel
from kernel_tuner_ext.models.base import Model
from kernel_tuner_ext.models.gpus import GpuTable
from kernel_tuner_ext.models.learning.boosters import LEAF, Tree
from kernel_tuner_ext.models.learning.examples import Examples
from kernel_tuner_ext.models.within_space.model import SpaceModel

_RENAMED = {
    "refills": "k_iterations",
    "refill_products": "iteration_products",
    "refill_shared_loads": "iteration_operands",
    "refill_copies": "iteration_copies",
}


def migrate(kind: type[Model], document: Mapping[str, Any]) -> type[Model]:
    """Bring a document to format 2 in place, and return the class that predicts as a model of this kind did."""
    document["about"].setdefault("headers", {})
    document["about"]["launch_floors_us"] = {}  # its GPUs have the learnt ones in their entries
    for regressor in (each for offered in document["regressors"].values() for each in offered.values()):
        regressor["trees"] = _trees_of(regressor["trees"]) if regressor["trees"] else []
    return {"gpus": _GpuModel, "space": _SpaceModel, "clocks": CoreClockModel}[kind.use]


def _trees_of(stored: Mapping[str, Any]) -> list[Tree]:
    """Format 1 numbers the nodes of all trees in one list, in which each tree starts at its root."""
    left, feature, value = np.array(stored["left"], int), np.array(stored["feature"], int), np.array(stored["value"])
    spans = map(slice, stored["roots"], [*stored["roots"][1:], None])
    return [Tree.from_inclusive(np.maximum(left[s] - s.start, LEAF), feature[s], value[s]) for s in spans]


class _GpuModel(GpuModel):
    """The pattern `hotspot` was an input, and its time scaled with the clock alone."""

    def _examples(self, pairs: pd.DataFrame, gpus: GpuTable, knows_target: bool = True) -> Examples:
        clocks = pairs[["gpu", "target"]].map(lambda name: gpus[name].clock_mhz)
        is_hotspot = pairs["pattern"].str.contains("hotspot")
        examples = super()._examples(pairs.assign(core_scale=(clocks["gpu"] / clocks["target"])[is_hotspot]), gpus)
        examples.inputs["contended"] = is_hotspot.astype(float)
        return examples


class _SpaceModel(SpaceModel):
    def _schedule_inputs(self, rows: pd.DataFrame, found: Sequence[Schedule]) -> pd.DataFrame:
        return pd.DataFrame(map(self._inputs, rows.to_dict("records"), found), rows.index)

    def _inputs(self, row: Mapping[str, Any], schedule: Schedule) -> dict[str, Any]:
        """A row's parameters as format 1 had them, and likewise its features if it has today's."""
        inputs: dict[str, Any] = {"vector": 0, "repeats": 0, **schedule.params}
        if isinstance(schedule, Tiling):  # a pipelined schedule was a tiled one with further parameters
            reads = range(len(schedule.workload.reads))
            inputs = dict.fromkeys(["stages", "reduce_threads", "min_blocks", *(f"layout_{i}" for i in reads)], 0)
            inputs |= {f"vector_{i}": 4 for i in reads} | schedule.split_params() | schedule.params
            inputs |= {"structure": "tiled"} | ({"threads": 0} if "threads" in self.about["parameters"] else {})
        if pd.isna(row.get("k_iterations")):
            return inputs
        # A search gives no workload. Its schedules are read for a trained one, so the sizes have to come from the row.
        read = resource_usage(schedule)
        usage = read._replace(blocks=row["blocks"], k_iterations=row["k_iterations"])
        if not isinstance(schedule, Tiling):
            terms = schedule.workload.terms_per_output
            if schedule.template == "cooperative":
                terms = ceil_div(terms, usage.threads * max(1, inputs["vector"])) * max(1, inputs["vector"])
            return inputs | {"terms_per_thread": terms * usage.accumulators * usage.k_iterations / read.k_iterations}
        device, cycles_of = self._device, _pipelined_cycles if inputs["stages"] else _tiled_cycles
        warps, queued = device.warps(usage.threads), ceil_div(usage.blocks, device.multiprocessors)
        resident, issue, wait = cycles_of(usage, device, warps, queued)
        inputs |= {"issue_cycles": issue, "wait_cycles": wait, "cycles": issue + wait}
        inputs |= {"occupancy": min(resident, queued) * warps / 64, "waves": row["blocks_per_sm"] / resident}
        return inputs | {old: row[new] for old, new in _RENAMED.items()}

    def _analytical(self, rows: pd.DataFrame) -> pd.DataFrame:
        if not self.about["gpu"]:
            return pd.DataFrame({"ms": 1.0, "watts": np.nan}, rows.index)
        gpu, sizes = GpuTable().add(self.about["gpu"]), ["threads", "blocks", "accumulators", "shared_bytes", *_RENAMED]
        threads, blocks, outputs, shared, iterations, products, loads, copies = rows[sizes].to_numpy(float).clip(1).T
        warps, queued = gpu.warps(threads), np.ceil(blocks / gpu.multiprocessors)
        registers, allowed = 40 + outputs + 2 * np.sqrt(outputs), gpu.register_limit(threads)
        resident = gpu.resident_blocks(threads, np.minimum(registers, allowed), shared).clip(1, queued)
        waves, slots = np.ceil(queued / resident), products * 128 / gpu.fp32_lanes + 0.5 * loads + 10 * copies
        cycles = {
            "issue": iterations * np.ceil(queued * warps / 4) * slots,
            "load": iterations * queued * warps * (0.5 * loads + 2 * copies),
            "l2": iterations * queued * shared / 24,
            "latency": iterations * waves * (600 + 2 * slots),
        }
        total = np.sqrt(sum(bound**2 for bound in cycles.values()))
        ms = 0.002 + total / gpu.clock_mhz / 1000
        activity = blocks * threads * iterations * slots / (gpu.multiprocessors * 128) / (ms * gpu.clock_mhz * 1000)
        terms = {
            **{f"{name}_share": bound / total for name, bound in cycles.items()},
            **{f"{name}_ratio": rows[name].clip(lower=1) / total for name in ("cycles", "issue_cycles", "wait_cycles")},
            "ms": ms,
            "watts": gpu.power_w * (0.2 + 0.8 * activity),
            "activity": activity,
            "waves": waves,
            "resident_warps": resident * warps,
            "balance": blocks / (queued * gpu.multiprocessors),
            "full_lanes": threads / (warps * 32),
            "register_pressure": registers / allowed,
            "products_per_load": products / loads,
            "products_per_copy": products / copies,
            "copy_share": 10 * copies / slots,
        }
        return pd.DataFrame(terms, rows.index)


def _tiled_cycles(usage: ResourceUsage, device: DeviceInfo, warps: int, queued: int) -> tuple[int, float, float]:
    """The resident blocks, the cycles of issuing and those of waiting. An SM gets `queued` blocks of `warps` warps."""
    by_registers = device.registers_per_block // (usage.registers * warps * device.warp_size)
    resident = max(1, min(by_registers, device.shared_bytes_per_block // usage.shared_bytes, 64 // warps, 32))
    slots = usage.products + 3 * usage.bank_passes + 12 * usage.copies
    issue, wait = queued * warps * slots / 4, ceil_div(queued, resident) * (600 + slots)
    return resident, usage.k_iterations * issue, usage.k_iterations * wait


def _pipelined_cycles(usage: ResourceUsage, device: DeviceInfo, warps: int, queued: int) -> tuple[int, float, float]:
    per_lane, iterations = device.registers_per_block // (4 * device.warp_size), usage.k_iterations
    allowed = min(device.registers_per_thread, per_lane // ceil_div(warps * usage.min_blocks, 4))
    registers, body = max(1, min(usage.registers, allowed)), usage.unrolled_products
    by_shared = device.shared_bytes_per_block // usage.shared_bytes
    resident = max(1, min(per_lane // registers * 4 // warps, by_shared, 64 // warps, 32))
    active, waves, fetch = min(resident, queued), ceil_div(queued, resident), usage.fetched_bytes / 56
    slots = usage.products + usage.operand_loads + 12 * usage.products / body + 12 * usage.copies + 100
    slots = iterations * slots * (usage.registers / registers) ** 2 + 700 + 6 * usage.accumulators
    issue = ceil_div(queued * warps, 4) * slots * (1 + 0.3 / max(1, active * warps / 4))
    passes = iterations * (0.5 * usage.bank_passes + usage.copy_conflicts + 1.5 * usage.copies) + 6 * usage.accumulators
    busy = (issue**3 + (queued * warps * passes) ** 3 + (queued * iterations * fetch) ** 3) ** (1 / 3)
    hidden = busy / (waves * iterations) * (usage.stages - 1 / active)
    exposed = 20 / active + max(0, 400 + fetch - hidden) / usage.stages
    wait = waves * (1600 + (iterations - 1) * exposed) + active * fetch + 0.4 * body + 0.04 * busy * (body > 768)
    return resident, busy, wait
