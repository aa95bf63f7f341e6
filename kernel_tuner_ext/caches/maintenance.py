"""Merging, repairing and converting cache files. No input is ever lost: one that is replaced is first copied."""

import itertools
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from kernel_tuner_ext import compat
from kernel_tuner_ext.caches.columns import emulated_in, failure_of, kind_of
from kernel_tuner_ext.caches.compatibility import differences
from kernel_tuner_ext.caches.document import FORMAT_KEY, Document, Rows, read_document
from kernel_tuner_ext.caches.formats import flat, read_any, t4
from kernel_tuner_ext.caches.formats.common import with_values_seen
from kernel_tuner_ext.caches.lock import CacheLock
from kernel_tuner_ext.caches.writer import write_cache
from kernel_tuner_ext.core.baseline import BASELINES_KEY, latest_baselines, stored_baselines
from kernel_tuner_ext.core.rows import DIGEST_KEY, KERNELS_KEY, Row, row_key
from kernel_tuner_ext.errors import CacheError, InputError
from kernel_tuner_ext.files import PathLike, replace_atomically
from kernel_tuner_ext.outputs import back_up, check_output, record_output

_WRITERS = {"csv": flat.write_csv, "parquet": flat.write_parquet, "t4": t4.write}
_FORMATS = (*_WRITERS, "kernel-tuner")


class Outcome(NamedTuple):
    """The number of rows written, a sentence for each change, and the backup of the file that was replaced."""

    rows: int
    changes: list[str]
    backup: Path | None = None


@contextmanager
def _replacing(
    output: PathLike, action: str, inputs: Sequence[PathLike]
) -> Iterator[Callable[[dict[str, Any], Rows], Path | None]]:
    """Lock `output` while the inputs are read. Yield a function that writes it, and returns an input's backup."""
    target, kind = Path(output), _kind(action, inputs)
    is_in_place = target.exists() and any(target.resolve() == Path(path).resolve() for path in inputs)

    def stamp() -> tuple[int, int]:
        return target.stat().st_size, target.stat().st_mtime_ns

    def replace(header: dict[str, Any], rows: Rows) -> Path | None:
        backup = back_up(target) if is_in_place else None
        if stamp() != before:  # stock Kernel Tuner takes no lock
            raise CacheError(f"{output} is being written by another program. Wait until that has ended.")
        write_cache(lock, header, rows)
        if not is_in_place:
            record_output(output, kind)
        return backup

    with closing(CacheLock(output)) as lock:
        before = stamp()
        if not is_in_place:
            check_output(output, kind)
        yield replace


def _kind(action: str, inputs: Sequence[PathLike]) -> str:
    """A cache holds measurements, so it replaces only an output that was made of the same inputs."""
    return json.dumps([action, *sorted(os.path.realpath(path) for path in inputs)])


def repair_cache(path: PathLike, output: PathLike | None = None) -> Outcome:
    """Rewrite an open, cut or damaged Kernel Tuner cache as strict JSON with every whole row, in place by default."""
    if not Path(path).exists():
        raise InputError(f"{path}: no such file. Check the path.")
    with _replacing(output or path, "repair", [path]) as replace:
        document = read_document(path)
        header = with_values_seen(document.header, document.rows.values())
        changes = [f"Left out line {line}, which is not a whole row." for line in document.skipped_lines]
        if not document.closed:
            changes.append("Closed the JSON.")
        elif not _stock_can_continue(path):
            changes.append("Gave it the encoding and the layout that stock Kernel Tuner needs to continue it.")
        changes += [] if header == document.header else ["Added the rows' parameter values to the header."]
        backup = replace(header, document.rows) if changes or output else None
    return Outcome(len(document.rows), changes, backup)


def _stock_can_continue(path: PathLike) -> bool:
    """Whether the file has no byte order mark, and exactly the ending by which stock Kernel Tuner knows it closed."""
    with Path(path).open("rb") as file:
        start = file.read(1)
        file.seek(max(0, file.seek(0, os.SEEK_END) - 64))
        return start == b"{" and file.read().replace(b"\r", b"").rstrip().endswith(b"}\n}")


def merge_caches(
    paths: Sequence[PathLike], output: PathLike, *, device_name: str | None = None, kernel_name: str | None = None
) -> Outcome:
    """Write the rows of caches of one kernel on one device as one Kernel Tuner cache.

    `device_name` and `kernel_name` are used for the inputs that name none. Of rows with one configuration, the one
    that ran wins, then the confirmed one, the one with energy, and the later input's.
    """
    with _replacing(output, "merge", paths) as replace:
        documents = [_read_with_names(path, {"device_name": device_name, "kernel_name": kernel_name}) for path in paths]
        for (first, one), (second, other) in itertools.combinations(zip(paths, documents, strict=True), 2):
            if reasons := _conflicts(one, other):
                raise CacheError(f"{first} and {second} cannot be merged, because they differ in {'; '.join(reasons)}.")
        header = _merged_header([document.header for document in documents])
        names, repeated = header["tune_params_keys"], 0
        rows: Rows = {}
        for path, document in zip(paths, documents, strict=True):
            for row in document.rows.values():
                rival = rows.setdefault(key := row_key(row, names), row)
                if len({rival.get(DIGEST_KEY), row.get(DIGEST_KEY)} - {None}) > 1:
                    raise CacheError(f"{path} cannot be merged: its configuration {key} has another kernel source.")
                repeated += rival is not row
                rows[key] = max(row, rival, key=lambda candidate: _merge_priority(candidate, names))
        backup = replace(with_values_seen(header, rows.values()), rows)
    changes = [f"Kept the better or later row of a configuration that came again ({repeated})."] if repeated else []
    return Outcome(len(rows), changes, backup)


def _merged_header(headers: list[dict[str, Any]]) -> dict[str, Any]:
    """The first value that is stated for each key, but all kernels, the later baselines and the newest format."""
    merged: dict[str, Any] = {}
    for header in headers:
        merged |= {key: value for key, value in header.items() if not merged.get(key)}
    if KERNELS_KEY in merged:
        merged[KERNELS_KEY] = {digest: kernel for h in headers for digest, kernel in h.get(KERNELS_KEY, {}).items()}
    if BASELINES_KEY in merged:
        merged[BASELINES_KEY] = latest_baselines(entry for header in headers for entry in stored_baselines(header))
    if FORMAT_KEY in merged:
        merged[FORMAT_KEY] = max(header.get(FORMAT_KEY, 1) for header in headers)
    return merged


def _read_with_names(path: PathLike, names: Mapping[str, str | None]) -> Document:
    document = read_any(path)
    for key, name in names.items():
        document.header[key] = document.header.get(key) or name
        if not document.header[key]:
            what = key.removesuffix("_name")
            raise CacheError(
                f"{path} does not name its {what}, so it may be another one. If it is the same, give --{what} NAME."
            )
    return document


def _conflicts(one: Document, other: Document) -> list[str]:
    found = differences(one.header, other.header)
    if (emulated := _emulated(one)) != (other_emulated := _emulated(other)):
        found["what was emulated"] = (emulated or "nothing", other_emulated or "nothing")
    return [f"{name}: {json.dumps(first)} and {json.dumps(second)}" for name, (first, second) in found.items()]


def _emulated(document: Document) -> list[str]:
    true_keys = {key for row in document.rows.values() for key, value in row.items() if value is True}
    return sorted(emulated_in(document.header, true_keys))


def _merge_priority(row: Row, names: Sequence[str]) -> tuple[bool, ...]:
    def has(kind: str) -> bool:
        return any(isinstance(value, int | float) and value > 0 and kind_of(key) == kind for key, value in row.items())

    return not failure_of(row, names), has("time"), bool(row.get("confirmed")), has("energy")


def convert_cache(path: PathLike, output: PathLike, to: str | None = None) -> Outcome:
    """Write a cache as `csv`, `parquet`, `t4` or `kernel-tuner`. By default the output's name tells which."""
    name = Path(output).name.lower()
    by_suffix = {".csv": "csv", ".parquet": "parquet", ".json": "t4" if "t4" in name else "kernel-tuner"}
    if (to := to or by_suffix.get(Path(name).suffix)) not in _FORMATS:
        raise InputError(f"{output} does not tell the format. Give --to with one of: {', '.join(_FORMATS)}.")
    document = read_any(path)
    if Path(output).resolve() == Path(path).resolve():
        raise InputError(f"{output} is also an input, and would be lost. Write to another file.")
    if to == "kernel-tuner":
        names = document.header["tune_params_keys"]
        rows = {k: r | {compat.ERROR_KEY: e} if (e := failure_of(r, names)) else r for k, r in document.rows.items()}
        with _replacing(output, "convert", [path]) as replace:
            replace({"problem_size": [], **document.header}, rows)
        return Outcome(len(rows), [])
    check_output(output, kind := _kind("convert", [path]))
    with replace_atomically(output) as file:
        _WRITERS[to](document, file)
    record_output(output, kind)
    return Outcome(len(document.rows), [])
