"""Which core clocks to probe, and which are then worth a sweep."""

from collections.abc import Iterable, Sequence

import numpy as np

from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.models.across_clocks.response import powers_at, times_at

MIN_PROBES = 4  # fewer cannot show where the voltage starts to rise
_LOWEST_PROBE_SHARE = 0.35  # of the highest clock; lower probes take longest, and idle power dominates there
_SWEEP_REACH = 0.1  # to either side of the best clock, since other configurations have theirs a little elsewhere


def clocks_to_probe(supported: Iterable[int], count: int = 6) -> list[int]:
    """At most `count` of the `supported` clocks in MHz, evenly spread from 35% of the highest to the highest."""
    clocks = _ascending(supported)
    return _nearest(clocks, np.linspace(clocks[-1], max(clocks[0], _LOWEST_PROBE_SHARE * clocks[-1]), count))


def clocks_to_sweep(supported: Iterable[int], probes: Iterable[Sequence[float]], count: int = 5) -> list[int]:
    """The `supported` clock in MHz that is predicted to use least energy, and others within 10% of it, ascending.

    `probes` are one kernel's (clock in MHz, time in ms, power in W) at four or more clocks. The optimum is sought
    between the lowest and the highest of them.
    """
    clocks = _ascending(supported)
    usable = {probe[0]: probe for probe in probes if all(value is not None and 0 < value < np.inf for value in probe)}
    if len(usable) < min(MIN_PROBES, len(clocks)):
        raise InputError(
            f"Time and power were measured at {len(usable)} clocks, and finding the best one takes {MIN_PROBES}. "
            "Check that the device has a power sensor, or name the clocks."
        )
    probed, time, power = np.array([usable[clock] for clock in sorted(usable, reverse=True)], float).T
    between = np.linspace(probed[-1], probed[0], 200)
    known, wanted = (np.column_stack([each, np.ones_like(each)]) for each in (probed, between))
    ms = times_at(known, time, wanted).values
    energy = ms * powers_at(known, time, power, wanted, ms, probed[0]).values
    (best,) = _nearest(clocks, [between[energy.argmin()]])
    band = np.linspace(max(clocks[0], best * (1 - _SWEEP_REACH)), min(clocks[-1], best * (1 + _SWEEP_REACH)), count)
    band[np.abs(band - best).argmin()] = best
    return _nearest(clocks, band)


def _ascending(supported: Iterable[int]) -> np.ndarray:
    clocks = np.unique(list(supported))
    if not len(clocks):
        raise InputError("The device lists no supported clocks. Name the clocks instead.")
    return clocks


def _nearest(clocks: np.ndarray, wanted: Iterable[float]) -> list[int]:
    return sorted({int(clocks[np.abs(clocks - clock).argmin()]) for clock in wanted})
