"""What `tune_kernel` returns, as a cache that is in no file."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from kernel_tuner_ext import compat
from kernel_tuner_ext.caches.columns import kind_of
from kernel_tuner_ext.caches.document import Document
from kernel_tuner_ext.caches.writer import plain_value
from kernel_tuner_ext.core.rows import DEVICE_SETTINGS, EAGER_KEY, REASON_KEY, RESTORED_KEY, TIMINGS, Row, row_key
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.files import strict_json

_BOOKKEEPING = ("times", "timestamp", *TIMINGS, REASON_KEY, RESTORED_KEY, EAGER_KEY)


def document_of(results: Any, parameters: Sequence[str] | None) -> Document:
    """A strategy may return a configuration more than once. As in a cache, the last row of it is kept."""
    is_pair = isinstance(results, tuple) and len(results) == 2 and isinstance(results[0], list)
    rows, environment = results if is_pair else (results, dict[str, Any]())
    if not isinstance(rows, list | tuple) or not rows or not all(isinstance(row, Mapping) for row in rows):
        raise InputError("Give a table from read_cache(FILE), or what tune_kernel returns, with at least one row.")
    names = list(parameters or _leading_keys(rows))
    if not names or any(name not in row for row in rows for name in names):
        raise InputError("The results' parameters are not clear. Name those that all have: table_of(results, names).")
    header = {"tune_params_keys": names, "device_name": environment.get("device_name")}
    keyed = {row_key(row, names): strict_json(dict(row), plain_value) for row in rows}
    return Document(header, keyed)


def _leading_keys(rows: Sequence[Row]) -> list[str]:
    """Both tuners put the parameters first."""

    def is_parameter(key: str) -> bool:
        if key == "time" or key == compat.ERROR_KEY or key in _BOOKKEEPING or any(key not in row for row in rows):
            return False
        return key in DEVICE_SETTINGS or not (kind_of(key) and any(isinstance(row[key], float) for row in rows))

    return list(itertools.takewhile(is_parameter, rows[0]))
