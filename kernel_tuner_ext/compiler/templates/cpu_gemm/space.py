"""The blockings that are worth trying, and a rough time for each. Nothing here is fitted."""

import functools
import itertools
from collections.abc import Iterator, Sequence

from kernel_tuner_ext.compiler.ir import Workload, extent
from kernel_tuner_ext.compiler.templates.base import KNOWN_CONFIGS
from kernel_tuner_ext.compiler.templates.cpu_gemm.schedule import (
    GemmSchedule,
    strides_of,
    vector_operands,
)
from kernel_tuner_ext.compiler.templates.estimate import Analysis, ResourceUsage
from kernel_tuner_ext.compiler.templates.gemm import runs
from kernel_tuner_ext.core import Config, DeviceInfo, ListedSpace, Params
from kernel_tuner_ext.core.device import ceil_div

_COUNTS = sorted({1, *(factor << shift for factor in (2, 3) for shift in range(11))})
"""Of blocks: the powers of two, and the numbers halfway between."""

_FMA_CYCLES, _PER_CYCLE = 4, 2
"""A core starts two vector FMAs and two loads in a cycle, and an FMA takes four, on x86 since 2015 and on Neoverse."""

_TILE_CYCLES = 30
"""For a tile's addresses, and the end of its loop."""

_L1_BYTES, _FAR_BYTES_PER_CYCLE = 32 << 10, 12
"""The smallest usual L1, and what a core reads from beyond its L2."""

_GUESSES = 6


def usage(schedule: GemmSchedule) -> ResourceUsage:
    workload = schedule.workload
    return ResourceUsage(
        1, schedule.tasks, workload.tensor_bytes, schedule.k_blocks, workload.flops / schedule.tasks, 0, 0, 0
    )


def _element_cycles(groups: Sequence[tuple[int, int]], lanes: int) -> float:
    """To move one element of these columns: little where a vector's are adjacent."""
    length, stride = groups[-1]
    whole = 0 if stride != 1 else 1 if len(groups) == 1 or length % lanes == 0 else max(0, 1 - (lanes - 1) / length)
    return whole * 2 / lanes + (1 - whole) * 1.2


def analyse(schedule: GemmSchedule, device: DeviceInfo) -> Analysis:
    product, (rows, columns, depth), lanes = schedule.product, schedule.block, schedule.lanes
    workload, k = product.workload, product.workload.terms_per_output
    tile_rows, width = schedule.tile_rows, schedule.tile_columns
    step = max(
        tile_rows * schedule.tile_vectors / _PER_CYCLE,
        (tile_rows + schedule.tile_vectors) / _PER_CYCLE + 1,
        _FMA_CYCLES,
    )
    packed_bytes, output = 4 * depth * columns * width, workload.output[workload.axes]
    packing = k * columns * width * _element_cycles(runs(product.columns, product.strides(product.vectors)), lanes)
    storing = tile_rows * width * _element_cycles(runs(product.columns, strides_of(output, output.tensor.shape)), lanes)
    tile = k * step * (1 + 0.1 * (4 * depth * tile_rows > _L1_BYTES) + 0.3 * (packed_bytes > device.l2_bytes / 2))
    tile += storing + schedule.k_blocks * (_TILE_CYCLES + 2 * tile_rows * schedule.tile_vectors)
    task = rows * columns * tile + packing + 4 * rows * tile_rows * k / _FAR_BYTES_PER_CYCLE / 4
    turns = ceil_div(schedule.tasks, device.multiprocessors)
    features = {
        "parallel": schedule.tasks,
        "balance": workload.output.size / (turns * device.multiprocessors * rows * tile_rows * columns * width),
        "accumulators": tile_rows * width,
        "buffer_bytes": packed_bytes,
        "copy_cycles": turns * (packing + rows * columns * storing),
        "cycles": turns * task,
    }
    return Analysis(features["cycles"] / device.clock_mhz / 1000, features)


class GemmSpace(ListedSpace):
    """Tiles that use at least half the vector registers, and packed blocks between a quarter of L1 and twice L2."""

    def __init__(self, workload: Workload, device: DeviceInfo, known: Sequence[GemmSchedule]) -> None:
        self._workload, self._device = workload, device
        self._known = [tuple(each.params.values()) for each in known]
        configs = [*self._known, *(tuple(each.params.values()) for each in self._schedules())]
        super().__init__(
            {
                name: sorted({*values})
                for name, values in zip(GemmSchedule.names(), zip(*configs, strict=True), strict=True)
            },
            configs,
        )

    def _schedules(self) -> Iterator[GemmSchedule]:
        device, cores = self._device, self._device.multiprocessors
        counts = sorted({*_COUNTS, *(cores * factor for factor in (1, 2, 4))})
        for operand, vectors in itertools.product(vector_operands(self._workload), (1, 2, 3, 4)):
            most = min(14, (device.registers_per_thread - 1 - vectors) // vectors)
            product = GemmSchedule(self._workload, operand, device.fp32_lanes, 1, 1, 1, 1, 1).product
            for rows in {min(each, extent(product.rows)) for each in (most, most - 1, 4, 8) if most >= each > most / 2}:
                make = functools.partial(GemmSchedule, self._workload, operand, device.fp32_lanes, rows, vectors)
                limits = (
                    min(make(1, 1, 1).tiles[0], 4 * cores),
                    make(1, 1, 1).tiles[1],
                    min(product.blocked.extent, 64),
                )
                fitting = [
                    x
                    for x in itertools.starmap(
                        make, itertools.product(*([n for n in counts if n <= m] for m in limits))
                    )
                    if self._fits(x)
                ]
                yield from fitting or [make(1, max(n for n in counts if n <= limits[1]), 1)]

    def _fits(self, schedule: GemmSchedule) -> bool:
        _, columns, depth = schedule.block
        size, is_whole = 4 * depth * columns * schedule.tile_columns, schedule.k_blocks == 1
        is_large = size >= _L1_BYTES / 4 or (is_whole and schedule.column_blocks <= self._device.multiprocessors)
        return is_large and size <= 2 * self._device.l2_bytes and (is_whole or depth >= 128)

    @functools.cached_property
    def initial_configs(self) -> Sequence[Config]:
        """The known ones, and the best by estimate for each of the best tiles."""
        ranked = sorted(
            self.configs, key=lambda config: analyse(GemmSchedule(self._workload, *config), self._device).ms
        )
        best: dict[Config, Config] = {}
        for config in ranked:
            best.setdefault(config[:4], config)
        return list(dict.fromkeys([*self._known[:KNOWN_CONFIGS], *list(best.values())[:_GUESSES]]))

    def nearest(self, params: Params) -> Config | None:
        wanted = [params.get(name) for name in self.tune_params]
        alike = [config for config in self.configs if list(config[:4]) == wanted[:4]]
        return min(
            alike, key=lambda x: sum(max(a / b, b / a) for a, b in zip(x[4:], wanted[4:], strict=True)), default=None
        )
