"""Tuning caches in Kernel Tuner's JSON: reading, appending, merging and repairing. `formats` has the other formats."""

import importlib
from typing import TYPE_CHECKING, Any

from kernel_tuner_ext.caches.document import FORMAT_KEY, FORMAT_VERSION, Document, read_document
from kernel_tuner_ext.caches.writer import CacheWriter

if TYPE_CHECKING:
    from kernel_tuner_ext.caches.table import read_cache, read_csv, table_of

__all__ = [
    "FORMAT_KEY",
    "FORMAT_VERSION",
    "CacheWriter",
    "Document",
    "read_cache",
    "read_csv",
    "read_document",
    "table_of",
]


def __getattr__(name: str) -> Any:
    if name in ("read_cache", "read_csv", "table_of"):  # imported on first use, because only they need pandas
        return getattr(importlib.import_module(f"{__name__}.table"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
