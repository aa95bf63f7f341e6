"""A cache's winners: which rows they are, and their source, which is stored so that it outlives its generator."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from kernel_tuner_ext.caches.columns import failure_of, key_of_kind, kind_of, objectives_in
from kernel_tuner_ext.caches.document import Document
from kernel_tuner_ext.core import Kernel
from kernel_tuner_ext.core.picks import PICKS, WITHIN_PERCENT, pick_rows
from kernel_tuner_ext.core.rows import DIGEST_KEY, KERNELS_KEY, OUTDATED_KEY, Row, positive
from kernel_tuner_ext.errors import CacheError, InputError
from kernel_tuner_ext.files import PathLike


def check_pick(pick: str | int, within_percent: float, power_cap_w: float | None) -> None:
    """Raise for a pick that does not exist, and for a limit that it would ignore."""
    if pick not in PICKS and type(pick) is not int:
        raise InputError(f"There is no pick {pick!r}. Choose from: {', '.join(PICKS)}.")
    if (pick == "power-cap") != (power_cap_w is not None):
        raise InputError("The pick power-cap and a power cap in W go together. Give both or neither.")
    if not 0 <= within_percent < math.inf or (pick != "within" and within_percent != WITHIN_PERCENT):
        raise InputError("within is a percentage of 0 or more, and goes with the pick within.")


def picked_record(
    path: PathLike, document: Document, pick: str | int, within_percent: float, power_cap_w: float | None
) -> int:
    """The position of the row that `kte pareto` picks, or that of a row by its number if it ran."""
    check_pick(pick, within_percent, power_cap_w)
    header, names = document.header, document.header["tune_params_keys"]
    rows = [{} if failure_of(row, names) or row.get(OUTDATED_KEY) is True else row for row in document.rows.values()]

    def column(key: str | None) -> np.ndarray:
        return np.array([positive(row.get(key or "")) or math.nan for row in rows], float)

    time, keys = column("time"), list({key: None for row in rows for key in row if key not in names})
    if isinstance(pick, int):
        if not 0 <= pick < len(rows) or math.isnan(time[pick]):
            raise InputError(f"{path} has no row {pick} that ran and is current. `kte pareto` shows the numbers.")
        return pick
    tuned_for = (key for key in objectives_in(header) if key in keys and kind_of(key) == "energy")
    energy = next(tuned_for, key_of_kind("energy", keys))
    power = energy.replace("energy", "power") if energy else key_of_kind("power", keys)
    loaded_s = np.where(np.isnan(sustained := column("sustained_time")), time, sustained) / 1000
    joules = column(energy) if energy else column(power) * loaded_s
    watts = column(power) if power in keys else joules / loaded_s
    if pick not in (found := pick_rows(time, joules, watts, within_percent, power_cap_w)):
        why = f"Choose from: {', '.join(found)}" if found else "None of its rows ran"
        raise InputError(f"{path} has no row with the measurements for the pick {pick}. {why}.")
    return found[pick][1]


def stored_kernel(header: Mapping[str, Any], row: Row) -> Kernel | None:
    """The very kernel that a row measured, if the cache has it."""
    stored, digest = header.get(KERNELS_KEY), row.get(DIGEST_KEY)
    if not (isinstance(stored, dict) and isinstance(digest, str) and digest in stored):
        return None
    try:
        if (kernel := Kernel.from_json(stored[digest])).digest == digest:
            return kernel
    except (AttributeError, KeyError, TypeError, ValueError):
        pass
    raise CacheError(f"The cache's kernel {digest} is not the one that was measured. Undo the edit, or delete it.")
