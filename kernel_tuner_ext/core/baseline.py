"""What a vendor's library offers for a problem. It is measured like a configuration, and never is one."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from kernel_tuner_ext.core.candidate import Candidate
from kernel_tuner_ext.core.rows import DEVICE_SETTINGS, Row, positive

BASELINES_KEY = "baselines"
"""In a cache's header: a list of each `library`'s measurements at some device settings, or of why it is `absent`."""


@dataclass(frozen=True)
class Baseline:
    """A library's ways to compute a problem's answer.

    Attributes:
        library: Its name, such as "PyTorch".
        variants: A candidate for each way, by a few words for it, such as "conv2d, channels last". The plainest is
            first, and the fastest counts. There are none if the library lacks the operator.
        max_error: How far its output may be from the answer, as a share of the answer's norm. A library may round
            partial sums or transform its inputs, so the tolerance for our own kernels does not suit it.
        module: What it needs, if that is slow to import.
    """

    library: str
    variants: Mapping[str, Candidate]
    max_error: float
    module: str | None = None


def stored_baselines(header: Mapping[str, Any]) -> list[Row]:
    stored = header.get(BASELINES_KEY)
    entries = stored if isinstance(stored, list) else []
    return [each for each in entries if isinstance(each, dict) and isinstance(each.get("library"), str)]


def is_measured(entry: Mapping[str, Any]) -> bool:
    return positive(entry.get("time")) is not None


def device_settings(row: Mapping[str, Any]) -> dict[str, float]:
    return {name: row[name] for name in DEVICE_SETTINGS if positive(row.get(name))}


def latest_baselines(entries: Iterable[Row]) -> list[Row]:
    """One entry for each library and device settings: the last that was measured, or else the last."""
    kept: dict[tuple[Any, ...], Row] = {}
    for entry in entries:
        key = entry["library"], *device_settings(entry).items()
        if is_measured(entry) or not is_measured(kept.get(key, {})):
            kept[key] = entry
    return list(kept.values())
