"""Appending to a cache so that a kill or a full disk loses at most the row being written."""

import contextlib
import json
import os
import time
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kernel_tuner_ext import compat
from kernel_tuner_ext.caches.document import Document, read_document
from kernel_tuner_ext.caches.lock import CacheLock
from kernel_tuner_ext.errors import CacheError, InputError, KteWarning
from kernel_tuner_ext.files import PathLike, replace_atomically

_SYNC_INTERVAL_S = 5.0  # chosen: the most that a power loss can cost


def write_cache(lock: CacheLock, header: Mapping[str, Any], rows: Mapping[str, Any], *, closed: bool = True) -> None:
    """Replace a locked cache: strict JSON if `closed`, or else Kernel Tuner's open form, to which rows are added."""
    with replace_atomically(lock.path) as file:
        lock.extend_to(file)
        fields = "".join(f"{encode(name)}: {encode(value)},\n" for name, value in header.items())
        file.write(f'{{\n{fields}"cache": {{'.encode())
        for number, (key, row) in enumerate(rows.items(), 1):
            comma = "" if closed and number == len(rows) else ","
            file.write(f"\n{_row_text(key, row)}{comma}".encode())
        if closed:
            file.write(b"}\n}")  # stock Kernel Tuner recognises a closed cache by exactly this ending


class CacheWriter(contextlib.AbstractContextManager["CacheWriter"]):
    """The only writer of a cache, from construction until `close`.

    `existing` is what the file held, and None for a new cache. Nothing is written before `begin`. While a run lasts
    the file is in Kernel Tuner's open form, one row to a line. Closing rewrites it as strict JSON, with only the
    last row of each key.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.header: Mapping[str, Any] = {}
        self._rows: dict[str, Mapping[str, Any]] = {}
        self._file: int | None = None
        self._synced = time.monotonic()
        self._lock = CacheLock(path)
        try:
            self.existing = self._read_existing()
        except BaseException:
            self._lock.close()
            raise

    def _read_existing(self) -> Document | None:
        if self.path.is_file() and not self.path.stat().st_size:
            return None
        document = read_document(self.path)
        if document.damaged_lines:
            raise CacheError(
                f"{self.path}, line {document.damaged_lines[0]} is damaged, and continuing would drop it. "
                "Mend or delete that line first."
            )
        return document

    def begin(self, header: Mapping[str, Any], rows: Mapping[str, Mapping[str, Any]]) -> None:
        """Replace the file by this header and these rows, and open it for appending."""
        self.header, self._rows = header, dict(rows)
        write_cache(self._lock, header, rows, closed=False)
        if self._file is not None:
            os.close(self._file)
        self._file = os.open(self.path, os.O_WRONLY | os.O_APPEND)

    def append(self, key: str, row: Mapping[str, Any]) -> None:
        """Add a row, or supersede the one with the same key."""
        if self._file is None:
            raise CacheError(f"{self.path} is not open for appending.")
        line, size = f"\n{_row_text(key, row)},".encode(), os.fstat(self._file).st_size
        try:
            while line:
                line = line[os.write(self._file, line) :]
            if time.monotonic() - self._synced > _SYNC_INTERVAL_S:  # against power loss; a kill needs no sync
                os.fsync(self._file)
                self._synced = time.monotonic()
        except OSError as error:
            with contextlib.suppress(OSError):
                os.ftruncate(self._file, size)
            raise CacheError(
                f"{self.path} cannot be appended to: {error.strerror}. Its {len(self._rows)} rows are safe. "
                "Make room, and run the same command to go on."
            ) from None
        self._rows[key] = dict(row)

    def update_header(self, values: Mapping[str, Any]) -> None:
        """Add or replace keys of the header, with effect when the file is closed."""
        self.header = {**self.header, **values}

    def discard(self, keys: Iterable[str]) -> None:
        """Leave these rows out when the file is closed."""
        for key in keys:
            self._rows.pop(key, None)

    def close(self) -> None:
        try:
            if self._file is not None:
                os.close(self._file)
                self._file = None
                write_cache(self._lock, self.header, self._rows)
        except InputError as error:
            warnings.warn(f"{error} It stays in its open form, with every row in it.", KteWarning, 2)
        finally:
            self._lock.close()

    def __exit__(self, *_: object) -> None:
        self.close()


def plain_value(value: Any) -> Any:
    """For what JSON lacks: NumPy's values as Python's, and anything else as its text."""
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)


encode = json.JSONEncoder(default=plain_value).encode


def _row_text(key: str, row: Mapping[str, Any]) -> str:
    if compat.ERROR_KEY in row:  # Kernel Tuner's error objects are empty strings that print as their name
        row = {name: compat.error_name(value) or value for name, value in row.items()}
    return f"{encode(key)}: {encode(row)}"
