"""The time of a kernel that has not been compiled, from what its template says that it uses.

The model follows the busiest multiprocessor (SM). Its schedulers, its shared memory, its L2 port, the block
dispatcher and device memory each take some cycles, and the 3-norm of those stands for the slowest of them. Latency
that other blocks or stages cannot hide comes on top. Each template has its own constants in `constants.json`, which
`benchmarks/fit_estimates.py` writes.
"""

import functools
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kernel_tuner_ext.compiler.ir import ACCUMULATOR_BYTES
from kernel_tuner_ext.core.device import SM_PARTITIONS, DeviceInfo, Numbers, ceil_div, maximum, minimum

CONSTANTS_FILE = Path(__file__).with_name("constants.json")

SECTOR_BYTES = 32
"""Global memory moves in aligned pieces of this size (CUDA Best Practices Guide, "Coalesced Access")."""

BANKS = 32
"""Shared memory has this many banks, of 4 bytes each. A warp's accesses to one bank take turns."""


class ResourceUsage(NamedTuple):
    """What a schedule asks of a device. Each field may be an array, to estimate many schedules at once.

    An iteration is one turn of the main loop over the reduction (the K loop), which starts by loading inputs.

    Attributes:
        threads: Of a block.
        blocks: Of the launch.
        tensor_bytes: The size of all inputs and outputs.
        k_iterations: The turns of the main loop.
        products: A thread's arithmetic instructions in an iteration.
        copies: A thread's loads from global memory in an iteration.
        fetched_bytes: The sectors that a block fetches in an iteration.
        tile_bytes: The part of those that it needs.
        accumulators: The outputs of a thread.
        registers: Those that a thread would need in order not to spill.
        shared_bytes: Of a block.
        stages: How many iterations' inputs are loaded or on their way at once.
        min_blocks: The blocks on an SM for which the compiler has to leave registers.
        operands: The elements that a thread reads from shared memory or L1 in an iteration.
        operand_loads: The instructions that this takes.
        bank_passes: The cycles of shared memory or L1 that they take for a warp.
        copy_conflicts: Further such cycles, for copies that have bank conflicts.
        unrolled_products: The arithmetic instructions in the body of the innermost loop that is not unrolled.
        store_coalescing: The useful share of the sectors that are stored.
        useful_share: The share of the products that belong to the result, and not to a tile's overhang.
        further_launches: Those that pack the operands before, or combine partial sums afterwards.
        further_bytes: What they read and write.
    """

    threads: Numbers
    blocks: Numbers
    tensor_bytes: Numbers
    k_iterations: Numbers
    products: Numbers
    copies: Numbers
    fetched_bytes: Numbers
    tile_bytes: Numbers
    accumulators: Numbers = 1
    registers: Numbers = 32
    shared_bytes: Numbers = 0
    stages: Numbers = 1
    min_blocks: Numbers = 1
    operands: Numbers = 1
    operand_loads: Numbers = 0
    bank_passes: Numbers = 1
    copy_conflicts: Numbers = 0
    unrolled_products: Numbers = 1
    store_coalescing: Numbers = 1
    useful_share: Numbers = 1
    further_launches: Numbers = 0
    further_bytes: Numbers = 0


class Constants(NamedTuple):
    """The model's constants. The defaults are round guesses: where a fit starts, and what an unfitted template gets.

    A slot is one instruction of one warp, and a pass is one cycle of shared memory or L1.
    """

    launch_cycles: float = 2000  # of a launch that does nothing, inside a graph
    dispatch_cycles: float = 100  # to start a block on an SM
    wave_cycles: float = 1000  # latency at the start and the end of each wave of blocks
    load_cycles: float = 500  # latency of a load from global memory
    barrier_cycles: float = 30  # latency of an iteration's barrier
    cold_cycles: float = 1  # to fetch an instruction of the unrolled body for the first time
    start_slots: float = 100  # for a thread's indices
    iteration_slots: float = 30  # for an iteration's addresses and branches
    loop_slots: float = 3  # for a turn of an inner loop
    operand_slots: float = 1  # for a load from shared memory
    copy_slots: float = 10  # for a load from global memory, with its address and bounds
    output_slots: float = 10  # for storing an output
    read_passes: float = 1  # really taken for each of `bank_passes`
    copy_passes: float = 1  # for a copy
    conflict_passes: float = 1  # for each of `copy_conflicts`
    output_passes: float = 1  # for an output
    fetch_bytes_per_cycle: float = 32  # from L2 to one SM
    store_bytes_per_cycle: float = 32  # from one SM to L2
    bandwidth_share: float = 0.9  # of device memory's peak that a kernel reaches
    lone_warp_stalls: float = 1  # idle cycles for each slot of a warp that has a scheduler to itself
    spill_exponent: float = 1  # slots grow by this power of the needed registers over the allowed ones


@functools.cache
def constants_of(template: str) -> Constants:
    return Constants(**json.loads(CONSTANTS_FILE.read_text()).get(template, {}))


class Estimate(NamedTuple):
    """`resident_blocks` fit on an SM at once. Its cycles are spent on throughput, and on waiting for latency."""

    resident_blocks: Numbers
    busy_cycles: Numbers
    wait_cycles: Numbers
    ms: Numbers


def estimate(usage: ResourceUsage, device: DeviceInfo, costs: Constants) -> Estimate:
    warps, queued = device.warps(usage.threads), ceil_div(usage.blocks, device.multiprocessors)
    registers = maximum(1, minimum(usage.registers, device.register_limit(usage.threads, usage.min_blocks)))
    resident = maximum(1, device.resident_blocks(usage.threads, registers, usage.shared_bytes))
    active, waves, iterations = minimum(resident, queued), ceil_div(queued, resident), usage.k_iterations

    slots = (
        usage.products * (SM_PARTITIONS * device.warp_size / device.fp32_lanes)
        + costs.loop_slots * usage.products / maximum(usage.unrolled_products, usage.accumulators)
        + costs.operand_slots * usage.operand_loads
        + costs.copy_slots * usage.copies
        + costs.iteration_slots
    ) * (usage.registers / registers) ** costs.spill_exponent
    slots = costs.start_slots + iterations * slots + costs.output_slots * usage.accumulators
    stalls = 1 + costs.lone_warp_stalls / maximum(1, active * warps / SM_PARTITIONS)
    passes = (
        costs.read_passes * usage.bank_passes
        + costs.copy_passes * usage.copies
        + costs.conflict_passes * usage.copy_conflicts
    )
    fetch = usage.fetched_bytes / costs.fetch_bytes_per_cycle
    store = (
        ACCUMULATOR_BYTES * usage.threads * usage.accumulators / usage.store_coalescing / costs.store_bytes_per_cycle
    )
    memory_bytes_per_cycle = costs.bandwidth_share * device.bandwidth_gbs * 1000 / device.clock_mhz
    bounds = (
        ceil_div(queued * warps, SM_PARTITIONS) * slots * stalls,
        queued * warps * (iterations * passes + costs.output_passes * usage.accumulators),
        queued * (iterations * fetch + store),
        queued * costs.dispatch_cycles,
        usage.tensor_bytes * (usage.tensor_bytes > device.l2_bytes) / memory_bytes_per_cycle,
    )
    busy = sum(bound**3.0 for bound in bounds) ** (1 / 3)

    # While one iteration's inputs arrive, the SM works on the other stages and the other blocks.
    hidden = busy / (waves * iterations) * (usage.stages - 1 / active)
    exposed = costs.barrier_cycles / active + maximum(0, costs.load_cycles + fetch - hidden) / usage.stages
    wait = waves * (costs.wave_cycles / active + (iterations - 1) * exposed) + active * fetch
    wait += costs.launch_cycles + costs.cold_cycles * usage.unrolled_products
    wait += (
        usage.further_launches * (costs.launch_cycles + costs.wave_cycles)
        + usage.further_bytes / memory_bytes_per_cycle
    )
    return Estimate(resident, busy, wait, (busy + wait) / device.clock_mhz / 1000)


class Analysis(NamedTuple):
    """A schedule's estimated time, and its features for the search and the models. A GPU's templates share them."""

    ms: float
    features: dict[str, float]

    @classmethod
    def of(cls, usage: ResourceUsage, device: DeviceInfo, costs: Constants) -> "Analysis":
        resident, busy, wait, ms = map(float, estimate(usage, device, costs))
        threads, blocks, sms = usage.threads, usage.blocks, device.multiprocessors
        lanes, queued = device.warps(threads) * device.warp_size, ceil_div(blocks, sms)
        features = {
            "threads": threads,
            "blocks": blocks,
            "blocks_per_sm": blocks / sms,
            "accumulators": usage.accumulators,
            "shared_bytes": usage.shared_bytes,
            "k_iterations": usage.k_iterations,
            "iteration_products": usage.products,
            "iteration_operands": usage.operands,
            "iteration_copies": usage.copies,
            "occupancy": min(resident, queued) * lanes / device.threads_per_sm,
            "waves": blocks / (resident * sms),
            "busy_lanes": threads / lanes * usage.useful_share * blocks / (queued * sms),
            "register_reuse": usage.products / usage.operands,
            "shared_reuse": usage.products * threads * ACCUMULATOR_BYTES / usage.tile_bytes,
            "load_coalescing": usage.tile_bytes / usage.fetched_bytes,
            "store_coalescing": usage.store_coalescing,
            "bank_passes": usage.bank_passes / usage.operands,
            "unrolled_share": usage.unrolled_products / usage.products,
            "busy_cycles": busy,
            "wait_cycles": wait,
            "cycles": busy + wait,
        }
        return cls(ms, features)


def run_length(shape: Sequence[int], box: Sequence[int]) -> int:
    """How many elements of a box lie side by side in a row-major array."""
    run = 1
    for size, span in zip(reversed(shape), reversed(box), strict=True):
        run *= span
        if span != size:
            break
    return run


def coalescing(run_bytes: int) -> float:
    """The useful share of the sectors that so many adjacent bytes touch, at an average alignment."""
    return run_bytes / (run_bytes + SECTOR_BYTES - math.gcd(run_bytes, SECTOR_BYTES))
