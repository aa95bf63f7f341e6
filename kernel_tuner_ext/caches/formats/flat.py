"""Caches as flat tables: CSV and Parquet."""

import contextlib
import itertools
import json
from collections.abc import Iterator
from typing import IO, Any

from kernel_tuner_ext import compat
from kernel_tuner_ext.caches.columns import FLAG_KEYS, failure_of, kind_of
from kernel_tuner_ext.caches.document import Document, check_header
from kernel_tuner_ext.caches.formats.common import make_document, with_values_seen
from kernel_tuner_ext.caches.formats.headings import with_known_headings, with_units_in_headings
from kernel_tuner_ext.caches.formats.roles import RESULT_KEYS, guess_parameters, with_failures, without_summaries
from kernel_tuner_ext.caches.formats.spreadsheet import Sheet, format_sheet, parse_sheet
from kernel_tuner_ext.core.rows import DEVICE_SETTINGS, KERNELS_KEY
from kernel_tuner_ext.errors import CacheError, InputError
from kernel_tuner_ext.files import MAX_BYTES, PathLike, check_size, parse_json

_HEADER = "cache_header"  # the CSV column, and the key in Parquet's metadata, that holds the header as JSON
_KERNELS = "cache_kernels"  # the CSV column that holds the header's stored kernels
_AS_JSON = b"json_columns"  # the key in Parquet's metadata that lists the columns of JSON text
_ON_EVERY_ROW = ("device_name", "kernel_name", "emulated")  # header keys that are also CSV columns


def read_csv(path: PathLike, text: str) -> Document:
    sheet = with_units_in_headings(parse_sheet(path, text))
    objects: dict[str, dict[str, Any]] = {_HEADER: {}, _KERNELS: {}}
    for name, whole in objects.items():
        for line, cell in zip(sheet.lines, sheet.columns.pop(name, ()), strict=False):
            if not isinstance(cell, dict | None):
                raise CacheError(f"{path}, line {line}: the cell under {name!r} is cut short or damaged. Empty it.")
            whole.update(cell or {})
    document = _document(path, "CSV", sheet, objects[_HEADER])
    document.header |= {KERNELS_KEY: objects[_KERNELS]} if objects[_KERNELS] else {}
    return document


def parquet_table(path: PathLike) -> Any:
    """The file as an Arrow table, unless it is past the limits."""
    import pyarrow.parquet as pq

    with _reading_parquet(path), pq.ParquetFile(path) as file:
        facts = file.metadata
        size = sum(facts.row_group(i).total_byte_size for i in range(facts.num_row_groups))
        if size > MAX_BYTES:
            raise CacheError(f"{path} unpacks past the limit of {MAX_BYTES >> 30} GiB.")
        chunks = itertools.product(range(facts.num_row_groups), range(facts.num_columns))
        check_size(path, facts.num_rows, sum(facts.row_group(i).column(j).num_values for i, j in chunks))
        return file.read()


@contextlib.contextmanager
def _reading_parquet(path: PathLike) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise CacheError(f"{path}: the Parquet file is cut short or damaged ({error}). Copy it again.") from None


def read_parquet(path: PathLike) -> Document:
    table = parquet_table(path)
    with _reading_parquet(path):
        metadata, columns = table.schema.metadata or {}, table.to_pydict()
        for name in parse_json(metadata.get(_AS_JSON, b"[]").decode()):
            columns[name] = [None if cell is None else parse_json(cell) for cell in columns[name]]
        stored = parse_json(metadata.get(_HEADER.encode(), b"{}").decode())
    columns.pop("__index_level_0__", None)
    return _document(path, "Parquet", Sheet(columns, list(range(1, table.num_rows + 1))), stored)


def _document(path: PathLike, format: str, sheet: Sheet, stored: dict[str, Any]) -> Document:
    """A table as a cache. `stored` is the header that `kte cache convert` put in the file, or else empty."""
    header, is_csv = dict(stored), format == "CSV"
    place = "line" if is_csv else "row"
    if stored:
        check_header(path, stored)
        header = with_values_seen(stored, [])
    known = (*RESULT_KEYS, *_ON_EVERY_ROW, *DEVICE_SETTINGS, *header.get("tune_params_keys", ()))
    columns, with_unit = with_known_headings(path, sheet.columns, known, is_converted=bool(stored))
    sheet = without_summaries(path, sheet._replace(columns=columns), header.get("tune_params", {}))
    columns = sheet.columns if stored else with_failures(path, sheet.columns)
    for name in _ON_EVERY_ROW:
        values = list({repr(value): value for value in columns.pop(name, ()) if value is not None}.values())
        if len(values) > 1:
            raise CacheError(f"{path} mixes {name} {values[0]!r} with {values[1]!r}. Give each its own file.")
        if values:
            header[name] = values[0]
    names = header["tune_params_keys"] = header.get("tune_params_keys") or guess_parameters(path, columns, with_unit)
    if absent := [name for name in names if name not in columns]:
        raise CacheError(f"{path} has no column for the parameter {absent[0]!r}. Put it back, or remove {_HEADER!r}.")
    if is_csv and not stored:
        columns |= {name: _whole_if_all_are(columns[name]) for name in names}
    rows = [
        {name: value for name, value in zip(columns, values, strict=True) if value is not None}
        for values in zip(*columns.values(), strict=True)
    ]
    numeric = [name for name in columns if name not in names and (kind_of(name) or name in FLAG_KEYS)]
    optional = {name for name, values in header.get("tune_params", {}).items() if None in values}
    for line, row in zip(sheet.lines, rows, strict=True):
        row.update({name: None for name in optional if name not in row})
        if absent := [name for name in names if name not in row]:
            words = " A word such as none or null counts as empty, unless an apostrophe precedes it." * is_csv
            raise CacheError(
                f"{path}, {place} {line} has no value for the parameter {absent[0]!r}. Fill or remove it.{words}"
            )
        if wrong := [n for n in numeric if isinstance(row.get(n), str) and not compat.error_name(row[n])]:
            expected = "true or false" if wrong[0] in FLAG_KEYS else "a plain number"
            raise CacheError(f"{path}, {place} {line}: {row[wrong[0]]!r} under {wrong[0]!r} is not {expected}.")
    return make_document(path, format, header, rows)


def _whole_if_all_are(values: list[Any]) -> list[Any]:
    """Integers for a column of whole floats, since pandas may write a block size as 32.0."""
    return list(map(int, values)) if all(type(v) is float and v.is_integer() for v in values) else values


def _columns(document: Document) -> dict[str, list[Any]]:
    """Parameters first. A failure moves from the objective to `__error__`, so that a column holds only numbers."""
    names = document.header["tune_params_keys"]
    rows = [
        {key: value for key, value in row.items() if key in names or not compat.error_name(value)}
        | {compat.ERROR_KEY: failure_of(row, names)}
        for row in document.rows.values()
    ]
    keys = dict.fromkeys([*names, *(key for row in rows for key in row), compat.ERROR_KEY])
    return {key: [row.get(key) for row in rows] for key in keys}


def write_csv(document: Document, file: IO[bytes]) -> None:
    """The header is JSON in the first row's last cell, so that the file is a plain table to other programs.

    Stored kernels are dealt out over a column of their own, because Excel cuts a cell at 32,767 characters.
    """
    columns, header, count = _columns(document), document.header, len(document.rows)
    columns |= {name: [header[name]] * count for name in _ON_EVERY_ROW if header.get(name)}
    if kernels := list(header.get(KERNELS_KEY, {}).items()):
        columns[_KERNELS] = [dict(kernels[index::count]) or None for index in range(count)]
        header = header | {KERNELS_KEY: {}}
    columns[_HEADER] = [None if index else header for index in range(count)]
    file.write(format_sheet(columns).encode())


def write_parquet(document: Document, file: IO[bytes]) -> None:
    """The header goes into the file's metadata. A column of mixed or nested values is stored as JSON text."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    arrays, as_json = {}, []
    for name, values in _columns(document).items():
        types, array = set(map(type, values)) - {type(None)}, None
        if dict not in types and (len(types) < 2 or name not in document.header["tune_params_keys"]):
            with contextlib.suppress(pa.ArrowException, TypeError, OverflowError):
                array = pa.array(values)
        if array is None or (pa.types.is_list(array.type) and pa.types.is_nested(array.type.value_type)):
            array = pa.array([None if value is None else json.dumps(value) for value in values])
            as_json.append(name)
        arrays[name] = array
    metadata = {_HEADER: json.dumps(document.header), _AS_JSON: json.dumps(as_json)}
    pq.write_table(pa.table(arrays, metadata=metadata), file)
