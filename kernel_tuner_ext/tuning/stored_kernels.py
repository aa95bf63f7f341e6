"""The rows whose kernels a cache keeps, so that they outlive their generator."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from kernel_tuner_ext.core import Kernel, Problem
from kernel_tuner_ext.core.dominance import front_of
from kernel_tuner_ext.core.objectives import Objective
from kernel_tuner_ext.core.rows import DIGEST_KEY, KERNELS_KEY, OUTDATED_KEY, Row, energy_key
from kernel_tuner_ext.errors import KteError

MAX_STORED_CHARACTERS = 16 << 20
"""Of all kernels in one cache: a quarter of the largest header that is read."""


def front_keys(rows: Mapping[str, Row], objectives: Sequence[Objective], *, with_power: bool = False) -> list[str]:
    """The rows on the front of the objectives, or on that of time and energy. The best in each objective lead.

    `with_power` adds the front of time and power, on which the picks under a power cap lie.
    """
    energy = energy_key({key for row in rows.values() for key in row})
    usual = [Objective("time"), *([Objective(energy)] if energy else [])]
    fronts, keys = dict.fromkeys([*((one,) for one in (*objectives, *usual)), tuple(objectives), tuple(usual)]), [*rows]
    if energy and with_power:
        fronts[Objective("time"), Objective(energy.replace("energy", "power"))] = None
    return list(dict.fromkeys(keys[index] for each in fronts for index in front_of(rows.values(), each)))


def kernels_to_store(
    header: Mapping[str, Any], rows: Mapping[str, Row], problem: Problem, objectives: Sequence[Objective]
) -> dict[str, Any]:
    """The header's `kernels` at the end of a run: those of the front, and those that can no longer be generated."""
    stored, outdated = header.get(KERNELS_KEY, {}), (row for row in rows.values() if row.get(OUTDATED_KEY))
    kept = {row[DIGEST_KEY]: stored[row[DIGEST_KEY]] for row in outdated if row.get(DIGEST_KEY) in stored}
    room = MAX_STORED_CHARACTERS - len(json.dumps(kept))
    for row in (rows[key] for key in front_keys(rows, objectives, with_power=True)):
        if (digest := row.get(DIGEST_KEY)) is None or digest in kept:
            continue
        try:
            kernel = problem.candidate_of(problem.space.config_of(row))
        except KteError:  # such as a TVM that was interrupted; the next run stores it
            continue
        if isinstance(kernel, Kernel) and kernel.digest == digest:
            if (room := room - len(json.dumps(kernel.to_json()))) < 0:
                break
            kept[digest] = kernel.to_json()
    return kept
