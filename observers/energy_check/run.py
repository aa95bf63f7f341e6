"""Running the check. Each short window follows another kernel's load, as in a search. Its reference comes next."""

import random
import time
from collections.abc import Mapping, Sequence
from typing import Any

from energy_check.loads import KERNEL_NAME, loads, random_buffers
from energy_check.reference import ReferenceObserver
from energy_check.summary import progress_line
from kernel_tuner_ext.backends import DeviceSpec
from kernel_tuner_ext.core import Kernel
from kernel_tuner_ext.core.rows import Row
from kernel_tuner_ext.devices import Hardware
from kernel_tuner_ext.errors import TuningError
from kernel_tuner_ext.observers import ClockObserver, EnergyObserver
from kernel_tuner_ext.tuning import DevicePool
from kernel_tuner_ext.tuning.confirmation import merge_windows
from kernel_tuner_ext.tuning.drift import LONG_WINDOW_S
from kernel_tuner_ext.tuning.jobs import Job, MeasureLimits


def check_energy(
    *, count: int | None = None, confirmed: int = 8, with_stock: bool = False, seed: int = 0, device: int = 0
) -> dict[str, Any]:
    """Readings beside their references: `ours` for `count` kernels, `confirmed` for some, and `stock` on request."""
    kernels = loads()
    names = random.Random(seed).sample(list(kernels), len(kernels))[:count]
    observers = [EnergyObserver(), ClockObserver(), ReferenceObserver(Hardware())]
    with DevicePool(DeviceSpec("CUPY", device), observers, timeout_s=120) as devices:
        devices.prepare(random_buffers)[0].result()
        result = compare_with_references(devices, {name: kernels[name] for name in names}, confirmed)
    if with_stock:
        references = {row["kernel"]: _reference_of(row) for row in result["ours"]}
        result["stock"] = [row | references[row["kernel"]] for row in _measure_with_stock(kernels, names, device)]
    return result


def compare_with_references(devices: DevicePool, kernels: Mapping[str, Kernel], confirmed: int) -> dict[str, Any]:
    """`devices` have their data, an energy observer and a `ReferenceObserver`."""
    builds = {name: devices.precompile(kernel) for name, kernel in kernels.items()}
    binaries = {name: devices.binary(build) for name, build in builds.items()}

    def measure(name: str, window_s: float = 0.0, *, reference: bool = False) -> Row:
        job = Job({"reference": reference}, kernels[name], binaries[name], MeasureLimits(window_s))
        start = time.perf_counter()
        outcome = devices.measure(job).result()
        if outcome.failure:
            raise TuningError(f"The kernel {name} of the check failed with {outcome.failure}")
        return {"kernel": name, **outcome.row, "cost_s": time.perf_counter() - start}

    def with_reference(row: Row) -> Row:
        row = row | _reference_of(measure(row["kernel"], reference=True))
        print(progress_line(row), flush=True)
        return row

    measure(list(kernels)[-1], LONG_WINDOW_S)  # the warm-up with which a run begins
    ours = [with_reference(measure(name)) for name in kernels]
    by_power = [row["kernel"] for row in sorted(ours, key=lambda row: row["reference_watts"], reverse=True)]
    spread = set(by_power[:: -(-len(by_power) // confirmed)] if confirmed else ())
    first = {name: measure(name, LONG_WINDOW_S) for name in kernels if name in spread}
    keys = list(devices.info.units)
    again = [
        with_reference(merge_windows({}, [first[name], measure(name, LONG_WINDOW_S)], keys)) for name in reversed(first)
    ]
    return {"device": devices.info.device.name, "ours": ours, "confirmed": again}


def _reference_of(row: Row) -> Row:
    return {key: value for key, value in row.items() if key.startswith("reference_")}


def _measure_with_stock(kernels: Mapping[str, Kernel], names: Sequence[str], device: int) -> list[Row]:
    import kernel_tuner
    from kernel_tuner.observers.nvml import NVMLObserver

    rows, arguments = [], random_buffers().arguments
    for threads in dict.fromkeys(kernels[name].launches[0].block[0] for name in names):
        chosen = [name for name in names if kernels[name].launches[0].block[0] == threads]
        rows += kernel_tuner.tune_kernel(
            KERNEL_NAME,
            lambda params: kernels[params["kernel"]].source,
            lambda params: kernels[params["kernel"]].launches[0].grid[0],
            arguments,
            {"kernel": chosen, "block_size_x": [threads]},
            grid_div_x=[],
            defines={},
            lang="cupy",
            device=device,
            observers=[NVMLObserver(["nvml_energy", "nvml_power"])],
            quiet=True,
        )[0]
    return [row | {"cost_s": row["benchmark_time"] / 1000} for row in rows]
