"""`apply`: a pick's clocks and power limit, for the length of a block."""

import contextlib
from collections.abc import Iterator

from kernel_tuner_ext.analysis.picks import find_picks, pick_named
from kernel_tuner_ext.backends.python.driver import synchronize_open_gpus
from kernel_tuner_ext.caches import read_cache
from kernel_tuner_ext.core.picks import WITHIN_PERCENT
from kernel_tuner_ext.core.rows import DEVICE_SETTINGS, TEGRA_CLOCK
from kernel_tuner_ext.devices import DeviceSettings, Hardware
from kernel_tuner_ext.devices.settings import resolve_sweep
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.files import PathLike
from kernel_tuner_ext.runtime.winners import check_pick


@contextlib.contextmanager
def apply(
    cache: PathLike,
    pick: str = "fastest",
    *,
    within: float = WITHIN_PERCENT,
    power_cap: float | None = None,
    device: int = 0,
    hardware: Hardware | None = None,
) -> Iterator[dict[str, float]]:
    """Set the clocks and the power limit of a pick for a `with` block, and restore them however it ends.

    Args:
        cache: Any cache of a sweep on the same model of GPU.
        pick: As for `load`, and so are `within` and `power_cap`.
        device: The GPU's number in CUDA or HIP.
        hardware: Stand-ins for the settings.

    Yields:
        The settings, under their names in the cache. If the pick has none, the GPU is left alone.

    Example:
        >>> with apply("caches/conv2d_h100.json.gz", "least-energy") as settings:
        ...     settings
        {}
    """
    check_pick(pick, within, power_cap)
    table, hardware = read_cache(cache), hardware or Hardware()
    chosen = pick_named(table, pick, find_picks(table, within_percent=within, power_cap_w=power_cap))
    sweep = {name: [chosen.parameters[name]] for name in DEVICE_SETTINGS if chosen.parameters.get(name)}
    if not sweep:
        yield {}
        return
    is_real = hardware == Hardware()
    if is_real and table.attrs["emulated"]:
        raise InputError(f"{cache} was measured on stand-ins, so its settings are not applied to a real GPU.")
    controls = hardware.controls_of(sweep, device)
    if (
        not controls.is_stand_in
        and TEGRA_CLOCK not in sweep
        and not _is_same(controls.name, table.attrs["device_name"])
    ):
        raise InputError(f"{cache} is of {table.attrs['device_name']!r}, and this is {controls.name}. Sweep it here.")
    settings = {name: value for name, (value,) in resolve_sweep(controls, sweep).items()}
    with DeviceSettings(controls) as owned:
        owned.apply(settings)
        yield settings
        synchronize_open_gpus()  # the block's work may only be queued


def _is_same(one: str, other: str) -> bool:
    """Kernel Tuner's backends write a name with spaces or with underscores."""
    return one.replace("_", " ") == other.replace("_", " ")
