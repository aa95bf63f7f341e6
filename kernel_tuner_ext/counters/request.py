"""What ncu is asked to collect, and how the result is stored in a cache row."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernel_tuner_ext.counters.metrics import BASIC, IDENTIFIERS, PREFIX, REQUEST_KEY, named_counters
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.files import PathLike

_FAST = ("SpeedOfLight", "Occupancy")
_BALANCED = (*_FAST, "ComputeWorkloadAnalysis", "MemoryWorkloadAnalysis")
PRESETS = {
    "basic": (),
    "fast": _FAST,
    "balanced": _BALANCED,
    "full": (*_BALANCED, "InstructionStats", "SchedulerStats"),
}

ABSENT_KEY = f"{PREFIX}absent"  # the requested counters that the chip lacks
ERROR_KEY = f"{PREFIX}error"  # why a row has no counters

_CHOICES = {
    "replay_mode": ("kernel", "application", "range", "app-range"),
    "clock_control": ("none", "base", "boost"),
    "cache_control": ("none", "all"),
}
_NOT_ABOUT_THE_KERNEL = re.compile(r"^(device|profiler|numa|nvlink|c2clink)__|\.(min|max)\b")


def enabled_by_environment() -> bool | None:
    """Return whether ENABLE_DEVICE_METRICS turns counters on or off, or None if it is not set."""
    value = os.environ.get("ENABLE_DEVICE_METRICS", "").strip().lower()
    if value and value not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise InputError(f"ENABLE_DEVICE_METRICS is {value!r}. Set it to true or false.")
    return value in ("1", "true", "yes", "on") if value else None


@dataclass(frozen=True)
class Request:
    """What ncu collects, and how. `make` also takes defaults from the environment.

    Attributes:
        preset: One of `PRESETS`, or None for the basic counters alone.
        sections: Further sections of ncu's, such as "WarpStateStats".
        metrics: Further metrics, by identifier.
        kernel_filter: A regular expression. Only kernels whose name contains a match are profiled.
        report_dir: A folder in which ncu's reports are kept.
        replay_mode, clock_control, cache_control: The values of ncu's options of these names.

    Example:
        >>> Request.make("fast", metrics="dram__bytes.sum").all_sections
        ['LaunchStats', 'SpeedOfLight', 'Occupancy']
    """

    preset: str | None = "balanced"
    sections: tuple[str, ...] = ()
    metrics: tuple[str, ...] = ()
    kernel_filter: str | None = None
    report_dir: Path | None = None
    replay_mode: str = "kernel"
    clock_control: str = "none"
    cache_control: str = "none"

    @classmethod
    def make(
        cls,
        preset: str | None = None,
        *,
        sections: str | Sequence[str] | None = None,
        metrics: str | Sequence[str] | None = None,
        kernel_filter: str | None = None,
        report_dir: PathLike | None = None,
        replay_mode: str | None = None,
        clock_control: str | None = None,
    ) -> "Request":
        """Return a request in which missing arguments come from the NCU_* variables. Lists may be comma-separated."""
        if preset is None and sections is None and metrics is None:
            sections = os.environ.get("NCU_SECTIONS", "").strip() or "balanced"
            if sections.lower() in PRESETS:
                preset, sections = sections.lower(), None
        folder = report_dir or os.environ.get("NCU_REPORT_DIR")
        return cls(
            preset,
            _names(sections),
            _names(metrics),
            (kernel_filter or os.environ.get("NCU_KERNEL_FILTER", "")).removeprefix("regex:") or None,
            Path(folder).absolute() if folder else None,
            replay_mode or os.environ.get("NCU_REPLAY_MODE", "").strip().lower() or "kernel",
            clock_control or "none",
        )

    @property
    def kernel_options(self) -> list[str]:
        """ncu's options for the `kernel_filter`, when it profiles a program."""
        regex = self.kernel_filter
        return ["--kernel-name-base", "demangled", "--kernel-name", f"regex:{regex}"] if regex else []

    def __post_init__(self) -> None:
        for name, choices in {"preset": (None, *PRESETS), **_CHOICES}.items():
            if (value := getattr(self, name)) not in choices:
                listed = ", ".join(filter(None, choices))
                raise InputError(f"ncu has no {name.replace('_', ' ')} {value!r}. Choose from: {listed}.")
        for metric in self.metrics:
            if not re.fullmatch(r"\w+_[\w.]+", metric):
                raise InputError(f"{metric!r} is no identifier such as dram__bytes.sum. See `ncu --query-metrics`.")
        try:
            re.compile(self.kernel_filter or "")
        except re.error as error:
            raise InputError(f"The kernel filter {self.kernel_filter!r} is no regular expression: {error}.") from None

    @property
    def all_sections(self) -> list[str]:
        return list(dict.fromkeys(["LaunchStats", *PRESETS.get(self.preset or "", ()), *self.sections]))

    @property
    def all_metrics(self) -> list[str]:
        return list(dict.fromkeys([*self._named.values(), *self.metrics]))

    @property
    def _named(self) -> Mapping[str, str]:
        return BASIC if self.preset in (None, "basic", "fast") else IDENTIFIERS

    def _parts(self) -> list[str]:
        """The words stored under `REQUEST_KEY`. A preset includes the smaller ones, so they are listed too."""
        presets = list(PRESETS)[: list(PRESETS).index(self.preset) + 1] if self.preset else ["basic"]
        return [*presets, *self.sections, *self.metrics]

    def is_met_by(self, row: Mapping[str, Any]) -> bool:
        """Whether a cache row already has all that is asked for."""
        return set(self._parts()) <= set(str(row.get(REQUEST_KEY, "")).split())

    def row_keys(self, metrics: Mapping[str, float]) -> dict[str, Any]:
        """Return the entries for a cache row: counters under `PREFIX`, and further metrics under their identifiers."""
        counters, named = named_counters(metrics), set(IDENTIFIERS.values())
        keeps_all = bool(self.sections) or self.preset == "full"
        further = {
            key: value
            for key, value in metrics.items()
            if any(key == name or key.startswith(f"{name}.") for name in self.metrics)
            or (keeps_all and key not in named and not _NOT_ABOUT_THE_KERNEL.search(key))
        }
        absent = [name for name in self._named if name not in counters]
        absent += [name for name in self.metrics if not any(key.startswith(name) for key in further)]
        return {
            **{f"{PREFIX}{name}": value for name, value in counters.items()},
            **further,
            **({ABSENT_KEY: f"ncu has no value on this chip for {', '.join(absent)}"} if absent else {}),
            REQUEST_KEY: " ".join(self._parts()),
        }


def _names(given: str | Sequence[str] | None) -> tuple[str, ...]:
    return tuple(re.findall(r"[^,\s]+", given) if isinstance(given, str) else given or ())
