"""What the keys of a row mean. Kernel Tuner stores neither units nor directions, so names have to tell."""

import functools
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from kernel_tuner_ext import compat
from kernel_tuner_ext.core.rows import CORE_CLOCK, ENERGY_KEYS, MEMORY_CLOCK, POWER_LIMIT, TEGRA_CLOCK, Row, energy_key

FLAG_KEYS = ("clock_held", "confirmed", "dropped", "outdated", "shared")  # true, false or absent
UNKNOWN_FAILURE = "ErrorConfig"  # Kernel Tuner's base class of failures
FAILED_TIME_MS = 1e20  # the time of a failed row before Kernel Tuner 0.4.2

_KINDS = {
    kind: re.compile(pattern, re.IGNORECASE)
    for kind, pattern in {
        "overhead": r"(compile|verification|benchmark|strategy|framework)_time|energy_window",
        "time": r"time|sustained_time",
        "uncertainty": r"\w+_energy_uncertainty",
        "energy": r"(\w+_)?energy",
        "power": r"(\w+_)?power|watts?",
        "clock": r"(\w+_)?(core|mem)_freq",
        "temperature": r"temperature",
        "efficiency": r".+(/|[_ ]per[_ ])(j|w|joule|watt)",
        "rate": r"(?!.*(/|per[_ ]).*ops?$)(.+(/|[_ ]per[_ ])(s|sec|second)|(.*[_ ])?[kmgtp]?(fl)?ops|[kmgt]bps)",
    }.items()
}
_UNITS = {"overhead": "ms", "time": "ms", "uncertainty": "J", "energy": "J", "power": "W", "clock": "MHz"}
_UNITS |= {"temperature": "C"}
_SETTING_UNITS = {CORE_CLOCK: "MHz", TEGRA_CLOCK: "Hz", MEMORY_CLOCK: "MHz", POWER_LIMIT: "W"}
_BEST_FIRST = ("time", "energy", *ENERGY_KEYS, *(key.replace("energy", "power") for key in ENERGY_KEYS), "Watt")


@functools.lru_cache(4096)
def kind_of(key: str) -> str | None:
    """One of time, energy, power, rate, efficiency, clock, temperature, uncertainty and overhead, if the name tells."""
    return next((kind for kind, pattern in _KINDS.items() if pattern.fullmatch(key)), None)


def unit_of(key: str) -> str | None:
    """The unit in which Kernel Tuner stores a key. Rates carry theirs in their name."""
    return _SETTING_UNITS.get(key) or _UNITS.get(kind_of(key) or "")


def key_of_kind(kind: str, keys: Collection[str]) -> str | None:
    """The key to use for a kind of quantity: the most accurate sensor's, or else the first."""
    preferred = [*_BEST_FIRST, *filter(None, [energy_key(keys)])]  # as the search chooses among unknown sensors
    return next((key for key in (*preferred, *keys) if key in keys and kind_of(key) == kind), None)


def failure_of(row: Row, parameters: Collection[str]) -> str | None:
    """The name of a row's failure, if it failed. Older Kernel Tuners store it as the objective's value."""
    if row.get(compat.ERROR_KEY) is not None:
        return compat.error_name(row[compat.ERROR_KEY]) or UNKNOWN_FAILURE
    named = next(filter(None, (compat.error_name(value) for key, value in row.items() if key not in parameters)), None)
    return named or (UNKNOWN_FAILURE if row.get("time") == FAILED_TIME_MS else None)


def objectives_in(header: Mapping[str, Any]) -> list[str]:
    """The keys that were tuned for. Kernel Tuner stores one name or a list, and older versions nothing."""
    objective = header.get("objective") or "time"
    return [str(key) for key in (objective if isinstance(objective, list) else [objective])]


def emulated_in(header: Mapping[str, Any], true_keys: Iterable[str]) -> list[str]:
    """The sensors that were stand-ins, given the keys that are true in some row.

    An observer in stock Kernel Tuner cannot write to the header, so it sets `X_emulated` in its rows instead.
    """
    stated = header.get("emulated") or []
    flagged = sorted(key.replace("_emulated", "_*") for key in true_keys if key.endswith("_emulated"))
    return [str(what) for what in (stated if isinstance(stated, list) else [stated])] or flagged
