"""The header of a run's cache, and whether and how an existing cache is continued under it."""

import dataclasses
import json
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from kernel_tuner_ext import __version__, compat
from kernel_tuner_ext.caches import FORMAT_KEY, FORMAT_VERSION, CacheWriter
from kernel_tuner_ext.caches.compatibility import differences
from kernel_tuner_ext.caches.document import Document
from kernel_tuner_ext.caches.writer import encode
from kernel_tuner_ext.core import Problem, Space
from kernel_tuner_ext.core.objectives import Objective
from kernel_tuner_ext.core.rows import DIGEST_KEY, OUTDATED_KEY, Row, row_key
from kernel_tuner_ext.errors import CacheError, InputError, KteWarning
from kernel_tuner_ext.files import PathLike
from kernel_tuner_ext.tuning.device_pool import DevicePool
from kernel_tuner_ext.tuning.results import marked_outdated
from kernel_tuner_ext.tuning.scheduler import generate_ahead
from kernel_tuner_ext.tuning.stored_kernels import front_keys

Header = dict[str, Any]
Rows = dict[str, Row]

_SPOT_CHECKS = 200
"""About so many rows' kernels are generated again, besides the front's. Each takes some ms, or with TVM 0.3 s."""


def make_header(problem: Problem, devices: DevicePool, objectives: Sequence[Objective]) -> Header:
    """Kernel Tuner's keys, then ours."""
    info, spec = devices.info, devices.config.device
    emulated = {each["emulated"] for each in info.observers.values() if "emulated" in each}
    emulated |= {"device settings"} if devices.sweep_is_emulated else set()
    header = {
        "device_name": info.device.name,
        "kernel_name": problem.name,
        "problem_size": "callable" if callable(problem.problem_size) else problem.problem_size,
        "tune_params_keys": list(problem.space.tune_params),
        "tune_params": {name: list(values) for name, values in problem.space.tune_params.items()},
        "objective": [objective.key for objective in objectives],
        FORMAT_KEY: FORMAT_VERSION,
        "kte_version": __version__,
        "objective_higher_is_better": {objective.key: objective.maximise for objective in objectives},
        "units": dict(info.units),
        "device": info.device.to_header(),
        "measurement": {"timing": info.timing, "l2_cache": devices.config.l2, "observers": info.observers},
        "fingerprint": {
            **problem.identity,
            "language": spec.lang.upper(),
            "compiler": spec.compiler,
            "compiler options": list(spec.compiler_options),
            "L2 cache": devices.config.l2,
            "iterations": devices.config.iterations,
            "emulated": sorted(emulated),
            "observers": {name: each for name, each in info.observers.items() if "unavailable" not in each},
        },
        **({"emulated": sorted(emulated)} if emulated else {}),
        **({"flops": problem.flops} if problem.flops else {}),
        **problem.header,
    }
    return json.loads(encode(header))


def resume(
    writer: CacheWriter, header: Header, problem: Problem, devices: DevicePool, objectives: Sequence[Objective]
) -> tuple[Header, Rows]:
    """The header and the rows with which a run goes on. Raises if the old rows do not belong under the new header."""
    if writer.existing is None:
        return header, {}
    old_header, rows, changes = _compared(writer.existing, header, problem.space)
    changed = [] if changes else _changed_kernels(rows, problem, devices, objectives)
    if changed and not problem.is_generated:
        changes = [f"kernel source or launch: configuration {changed[0]} now gives another one"]
    _refuse_changes(writer, rows, changes)
    if changes:
        return header, {}
    if changed:
        rows = marked_outdated(rows, set(changed), header["tune_params_keys"])
        message = f"{len(changed)} rows of {writer.path} were measured with other code than is generated now"
        warnings.warn(f"{message}. They are kept and guide the search, but are on no front.", KteWarning, 2)
    if rows and FORMAT_KEY not in old_header and devices.info.replays_graphs:
        warnings.warn(
            f"{writer.path} was begun by stock Kernel Tuner, whose times include about 10 µs of launch overhead that "
            "new rows do not. For short kernels, start a new cache.",
            KteWarning,
            2,
        )
    values = {
        name: [*(known := old_header.get("tune_params", {}).get(name, [])), *(v for v in new if v not in known)]
        for name, new in header["tune_params"].items()
    }
    return {**old_header, **header, "tune_params": values}, rows


def require_resumable(cache: PathLike, problem: Problem, devices: DevicePool, objectives: Sequence[Objective]) -> None:
    """Raise now what `resume` would raise for a cache that exists, but for a change that only its kernels show."""
    with CacheWriter(cache) as writer:
        if writer.existing is not None:
            _, rows, changes = _compared(writer.existing, make_header(problem, devices, objectives), problem.space)
            _refuse_changes(writer, rows, changes)


def _compared(old: Document, header: Header, space: Space) -> tuple[Header, Rows, list[str]]:
    """The old header and rows under the space's parameters, and the conditions in which the new header differs."""
    old_header, rows = _migrated(old.header, {key: _with_error_key(row) for key, row in old.rows.items()}, space)
    changes = [
        f"{name}: {json.dumps(then)} then, {json.dumps(now)} now"
        for name, (then, now) in differences(old_header, header).items()
        if not (name == "headers" and _lacks_option_headers(old_header, then, now))
    ]
    if not changes and old_header["tune_params_keys"] != header["tune_params_keys"]:
        changes = ["parameters: they are in another order, in which some rows cannot be told apart"]
    return old_header, rows, changes or _missing_keys(rows, header)


def _lacks_option_headers(old_header: Header, then: Any, now: Any) -> bool:
    """Format 1 did not record the headers that a source gets through `-include` or `-isystem`."""
    are_listed = isinstance(then, dict) and isinstance(now, dict)
    return old_header.get(FORMAT_KEY, 1) == 1 and are_listed and then.items() <= now.items()


def _refuse_changes(writer: CacheWriter, rows: Rows, changes: Sequence[str]) -> None:
    """If nothing was ever measured, a change may well be the cure."""
    if changes and not all(compat.ERROR_KEY in row for row in rows.values()):
        raise CacheError(
            f"{writer.path} cannot be continued, because its {len(rows)} rows were measured under other conditions:\n"
            + "".join(f"  - {change}\n" for change in changes)
            + "Undo the change, or give another cache. The file is as it was."
        )


def with_outdated_priors(problem: Problem, rows: Rows) -> Problem:
    """The problem, with the times of the outdated rows among its priors."""
    ran = (row for row in rows.values() if row.get(OUTDATED_KEY) and row.get("time"))
    times = {problem.space.config_of(row): row["time"] for row in ran}
    # A prior's times are compared only with each other, so those of a log from another GPU cannot be mixed in.
    return dataclasses.replace(problem, priors=times) if len(times) > 1 else problem


def _migrated(header: Header, rows: Rows, space: Space) -> tuple[Header, Rows]:
    """The cache under the space's parameters, if it has others and the space can read every row."""
    had, names = header["tune_params_keys"], list(space.tune_params)
    if had == names:
        return header, rows
    migrated = [{**space.migrate({name: row.get(name) for name in had})} for row in rows.values()]
    if any(params.keys() != set(names) for params in migrated):
        return header, rows
    whole = [params | row | params for params, row in zip(migrated, rows.values(), strict=True)]
    rekeyed = {row_key(row, names): row for row in whole}
    return (header | {"tune_params_keys": names}, rekeyed) if len(rekeyed) == len(rows) else (header, rows)


def _with_error_key(row: Row) -> Row:
    """Older Kernel Tuners put the name of a failure under the objective."""
    name = next(filter(None, map(compat.error_name, row.values())), None)
    return row | {compat.ERROR_KEY: name} if name else row


def _missing_keys(rows: Rows, header: Mapping[str, Any]) -> list[str]:
    """Stock Kernel Tuner does not store its observers, but its rows show them."""
    measured = [row for row in rows.values() if compat.ERROR_KEY not in row and DIGEST_KEY not in row]
    observed = (each.get("observables", ()) for each in header["measurement"]["observers"].values())
    wanted = {key for key in header["units"] if key.endswith("_energy")}.union(*observed)
    missing = sorted(key for key in wanted if any(key not in row for row in measured))
    return [f"observers: the rows have no {', '.join(missing)}"] if missing else []


def _changed_kernels(rows: Rows, problem: Problem, devices: DevicePool, objectives: Sequence[Objective]) -> list[str]:
    """The keys of the current rows whose configuration now gives other code. No header shows such a change.

    The front and a spread of the others are generated again. If any of them has changed, all are.
    """

    def changed_among(keys: Collection[str]) -> list[str]:
        configs = {key: problem.space.config_of(rows[key]) for key in keys}
        generate_ahead(problem, devices, (config for config in configs.values() if config in problem.space))
        return [key for key, config in configs.items() if digest_now(config) != rows[key][DIGEST_KEY]]

    def digest_now(config: tuple[Any, ...]) -> str | None:
        try:
            return problem.candidate_of(config).digest
        except InputError:
            return None

    known = {key: row for key, row in rows.items() if DIGEST_KEY in row and not row.get(OUTDATED_KEY)}
    spread = list(known)[:: max(1, len(known) // _SPOT_CHECKS)]
    changed = changed_among(dict.fromkeys([*spread, *front_keys(known, objectives)]))
    return changed_among(known) if changed and problem.is_generated and len(spread) < len(known) else changed
