"""From a sweep as it is typed to the parameters that stand for it."""

import math
import re

from kernel_tuner_ext.core.rows import CORE_CLOCK, MEMORY_CLOCK, POWER_LIMIT, TEGRA_CLOCK
from kernel_tuner_ext.devices import Hardware
from kernel_tuner_ext.devices.settings import resolve_sweep
from kernel_tuner_ext.errors import InputError


def parse_sweep(
    freq: str | None = None, mem_freq: str | None = None, power_limit: str | None = None, *, tegra: bool = False
) -> dict[str, list[float]]:
    """Return the numbers of lists such as "1485, 1515" by parameter name, without checking them against a device."""
    typed = {POWER_LIMIT: power_limit, MEMORY_CLOCK: mem_freq, TEGRA_CLOCK if tegra else CORE_CLOCK: freq}
    return {name: _numbers(text) for name, text in typed.items() if text is not None}


def sweep_parameters(
    freq: str | None = None,
    mem_freq: str | None = None,
    power_limit: str | None = None,
    *,
    tegra: bool = False,
    device: int = 0,
    hardware: Hardware | None = None,
) -> dict[str, list[float]]:
    """Return a sweep's entries for `tune_params`, checked against the device. Nothing is set.

    Args:
        freq: Core clocks in MHz, such as "1485, 1515", or "0" for all.
        mem_freq: Memory clocks, likewise.
        power_limit: Power limits in W.
        tegra: Whether `freq` is a Jetson's. It may then be in Hz too, and is returned in Hz.
        device: The GPU, as CUDA or HIP numbers it.
        hardware: Stand-ins for the device.

    Example:
        >>> from kernel_tuner_ext.devices import StandInNvml
        >>> sweep_parameters("1485, 1515", hardware=Hardware(StandInNvml("log.jsonl")))
        {'nvml_gr_clock': [1485, 1515]}
    """
    sweep, hardware = parse_sweep(freq, mem_freq, power_limit, tegra=tegra), hardware or Hardware()
    if not sweep:
        return {}
    return resolve_sweep(hardware.controls_of(sweep, device), sweep)


def _numbers(text: str) -> list[float]:
    try:
        numbers = [float(word) for word in re.split(r"[\s,;]+", str(text).strip("[], "))]
    except ValueError:
        numbers = []
    if not numbers or not all(0 <= number < math.inf for number in numbers):
        raise InputError(f'{text!r} is not a list of numbers. Write it as "1485, 1515, 1560".')
    return [int(number) if number.is_integer() else number for number in numbers]
