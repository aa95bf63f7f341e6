"""A cache as a pandas table."""

import contextlib
import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from kernel_tuner_ext import compat
from kernel_tuner_ext.caches import columns
from kernel_tuner_ext.caches.columns import FAILED_TIME_MS, FLAG_KEYS, UNKNOWN_FAILURE, kind_of
from kernel_tuner_ext.caches.document import Document, Rows
from kernel_tuner_ext.caches.formats import read_any
from kernel_tuner_ext.caches.formats.results import document_of
from kernel_tuner_ext.caches.formats.spreadsheet import MAX_COLUMNS, parse_sheet
from kernel_tuner_ext.core.rows import CLOCK_PARAMETERS, MEMORY_CLOCK
from kernel_tuner_ext.errors import CacheError, InputError
from kernel_tuner_ext.files import PathLike, open_text, read_rest

Results: TypeAlias = pd.DataFrame | Sequence[Any]
"""A table from `read_cache`, or what `tune_kernel` returns."""

CLOCK_TOLERANCE_MHZ = 15  # one step of an NVIDIA GPU's clock

_MAX_CELLS = 200_000_000  # of a table, which then takes at least 1.6 GB
_MIN_CLOCK_HZ = 1e5  # no clock runs at 100 GHz, so a larger number is in Hz
_MIN_RESULT = 1e-20  # in ms, J or W; anything smaller would overflow in a ratio
_RESULT_KINDS = ("time", "energy", "power", "rate", "efficiency")
_OBSERVED_CLOCK = dict.fromkeys(CLOCK_PARAMETERS, "core_freq") | {MEMORY_CLOCK: "mem_freq"}


def read_cache(path: PathLike) -> pd.DataFrame:
    """Read a cache into a table. The file is never written to, so the cache of a running job is safe.

    Args:
        path: A Kernel Tuner, T4, KTT, CSV or Parquet file, whatever its name. Text may be compressed.

    Returns:
        One row for each configuration, indexed by its key, in ms, J per launch, W and MHz. `__error__` names the
        failure of each failed row. Rows that failed or have no positive time have NaN for time, energy, power and
        rates, so they never win. `attrs` has the header, with at least `tune_params_keys`, `tune_params`,
        `device_name`, `kernel_name`, `objective` (a list), `measurements`, `units`, `objective_higher_is_better`,
        `emulated`, `format` and `closed`.

    Example:
        >>> table = read_cache("caches/conv2d_h100.json.gz")
        >>> fastest = table.loc[table["time"].idxmin(), table.attrs["tune_params_keys"]]
    """
    return _table(path, partial(read_any, path))


def table_of(results: Results, parameters: Sequence[str] | None = None) -> pd.DataFrame:
    """Make the table that `read_cache` gives from what `tune_kernel` returns, be it ours or Kernel Tuner's.

    Args:
        results: The pair `(results, env)`, or the results alone, which do not name the device. A table is returned
            as it is.
        parameters: The names of the tuned parameters. By default, the keys before the first measurement.

    Example:
        >>> table_of([{"tile": 8, "time": 0.5}, {"tile": 16, "time": 0.4}]).attrs["tune_params"]
        {'tile': [8, 16]}
    """
    if isinstance(results, pd.DataFrame):
        if "measurements" not in results.attrs:
            raise InputError("This table has lost its header, `attrs`. Give one from read_cache, or rows of it.")
        return results
    document = document_of(results, parameters)

    def read(take: Callable[[Rows], None]) -> Document:
        take(document.rows)
        return document

    return _table("The results", read)


def _table(path: PathLike, read: Callable[[Callable[[Rows], None]], Document]) -> pd.DataFrame:
    frames: list[pd.DataFrame] = []
    keys: dict[str, None] = {}

    def take(rows: Rows) -> None:
        keys.update(own := dict.fromkeys(itertools.chain.from_iterable(rows.values())))
        if len(keys) > MAX_COLUMNS:
            raise CacheError(f"{path}: its rows have more keys than the limit of {MAX_COLUMNS}.")
        if (sum(map(len, frames)) + len(rows)) * len(keys) > _MAX_CELLS:
            raise CacheError(f"{path} has more rows times keys than the limit of {_MAX_CELLS:,}. Split it.")
        frames.extend([_frame(path, rows, list(own))] if rows else [])

    document = read(take)
    names = document.header["tune_params_keys"]
    table = _join(frames, names)
    if absent := [name for name in names if name not in table]:
        raise CacheError(f"{path}: the header names the parameter {absent[0]!r}, which no row has. Mend the header.")
    _separate_failures(table, names, columns.objectives_in(document.header))
    _set_flags(table, names)
    table.attrs = _attributes(document, table)
    return table


def read_csv(path: PathLike) -> pd.DataFrame:
    """Read any CSV file as people and spreadsheets save it, skipping titles, comments and empty rows.

    Args:
        path: The file. If a number in it can be read in two ways, an `InputError` names the line.

    Returns:
        A table of numbers, booleans and text, indexed by line number.

    Example:
        >>> block_sizes = read_csv("configurations.csv")["block_size_x"]
    """
    with open_text(path) as file:
        sheet = parse_sheet(path, read_rest(path, file))
    return pd.DataFrame(sheet.columns, index=pd.Index(sheet.lines, name="line"))


def in_mhz(clock: pd.Series) -> pd.Series:
    """Clocks in MHz, whether they were stored so or, as Tegra's are, in Hz."""
    numbers = (clock if clock.dtype.kind in "iuf" else clock.map(_number)).astype(float)
    return numbers.where(numbers < _MIN_CLOCK_HZ, numbers / 1e6)


def _frame(path: PathLike, rows: Rows, keys: list[str]) -> pd.DataFrame:
    """One block's rows. The lists under `times` become Arrow lists, which take a quarter of the memory."""
    try:
        frame = pd.DataFrame(list(rows.values()), index=list(rows), columns=keys)
    except OverflowError:
        raise CacheError(f"{path} has a whole number that is too large to be a measurement. Remove it.") from None
    if "times" in keys and frame["times"].dtype == object:
        with contextlib.suppress(pa.ArrowException):  # something other than lists of numbers stays as it is
            lists = pa.array(frame["times"].to_numpy(), pa.list_(pa.float64()), from_pandas=True)
            frame["times"] = pd.arrays.ArrowExtensionArray(lists)
    return frame


def _join(frames: list[pd.DataFrame], names: list[str]) -> pd.DataFrame:
    """All blocks' rows. Of several with one key, the last takes the place of the first."""
    table = pd.concat(frames or [pd.DataFrame(columns=names)])
    frames.clear()  # frees their memory before the table is copied
    if not table.index.is_unique:
        table = table[~table.index.duplicated(keep="last")].reindex(table.index.unique())
        table = table.drop(columns=[key for key in table if key not in names and not table[key].count()])
    return table.infer_objects()  # or a type would depend on where the blocks end


def _separate_failures(table: pd.DataFrame, names: list[str], objectives: list[str]) -> None:
    """Move failures' names to `__error__` as `failure_of` finds them, and blank the results that must not win."""
    errors = np.full(len(table), None, object)
    others = [key for key in table if key not in names and key != compat.ERROR_KEY]
    for key in others:
        column = table[key]
        if column.dtype != object and not isinstance(column.dtype, pd.StringDtype):
            continue
        named = column.isin(compat.ERROR_NAMES).to_numpy(bool)
        errors[named] = column[named].to_numpy(object)
        if kind_of(key) or key in objectives:
            table[key] = np.array([_number(value) for value in column.tolist()])
        elif named.any():
            table[key] = column.mask(named).infer_objects()
    if compat.ERROR_KEY in table:
        stated = table[compat.ERROR_KEY].notna().to_numpy()
        errors[stated] = [compat.error_name(value) or UNKNOWN_FAILURE for value in table[compat.ERROR_KEY][stated]]
    timed = "time" in others
    if timed:
        errors[(table["time"] == FAILED_TIME_MS).to_numpy() & pd.isna(errors)] = UNKNOWN_FAILURE
    table[compat.ERROR_KEY] = pd.Series(errors, table.index, object)
    unusable = pd.notna(errors) | (timed and ~table["time"].between(_MIN_RESULT, FAILED_TIME_MS, "neither").to_numpy())
    for key in others:
        kind = kind_of(key)
        if kind in _RESULT_KINDS or key in objectives:
            values = table[key].astype(float)
            least = _MIN_RESULT if kind in ("time", "energy", "power") else -FAILED_TIME_MS
            table[key] = values.mask(unusable | ~values.between(least, FAILED_TIME_MS, "neither"))


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _set_flags(table: pd.DataFrame, names: list[str]) -> None:
    """Make the flags boolean. Where a row lacks `clock_held`, derive it from the clocks asked for and observed."""
    gaps = [
        (in_mhz(table[seen]) - in_mhz(table[asked])).abs()
        for asked, suffix in _OBSERVED_CLOCK.items()
        if asked in names
        for seen in table
        if seen.endswith(suffix)
    ]
    for flag in set(FLAG_KEYS).intersection(table).difference(names):
        if not _holds_amounts(table[flag]):  # a user's metric may have a flag's name, such as `shared`
            table[flag] = table[flag].map(lambda value: bool(value) if value in (0, 1) else None).astype("boolean")
    if gaps:
        gap = pd.concat(gaps, axis=1).max(axis=1)
        held = (gap <= CLOCK_TOLERANCE_MHZ).astype("boolean").mask(gap.isna())
        table["clock_held"] = table["clock_held"].fillna(held) if "clock_held" in table else held


def _holds_amounts(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf" and bool((column > 1).any())


class _Shared(dict[str, list[Any]]):
    """pandas copies `attrs` in every operation, which takes long if a parameter has a value for each row."""

    def __deepcopy__(self, _: object) -> "_Shared":
        return self


def _attributes(document: Document, table: pd.DataFrame) -> dict[str, Any]:
    """The header, completed from the table so that the keys that `read_cache` promises have their usual types."""
    header, names = document.header, document.header["tune_params_keys"]

    def stated(key: str) -> dict[str, Any]:
        return header[key] if isinstance(header.get(key), dict) else {}

    declared = {name: values for name, values in stated("tune_params").items() if isinstance(values, list)}
    values = {name: declared[name] if name in declared else table[name].drop_duplicates().tolist() for name in names}
    measured = [key for key, dtype in table.dtypes.items() if key not in names and dtype.kind in "iuf"]
    units = {key: unit for key in table if (unit := columns.unit_of(key)) and not (key in names and kind_of(key))}
    units |= {key: "Hz" for key in measured if units.get(key) == "MHz" and table[key].max() >= _MIN_CLOCK_HZ}
    directions = {key: kind in ("rate", "efficiency") for key in measured if (kind := kind_of(key)) in _RESULT_KINDS}
    return header | {
        "device_name": str(header.get("device_name") or ""),
        "kernel_name": str(header.get("kernel_name") or ""),
        "tune_params": _Shared(values),
        "objective": columns.objectives_in(header),
        "objective_higher_is_better": directions | stated("objective_higher_is_better"),
        "measurements": measured,
        "units": units | stated("units"),
        "emulated": columns.emulated_in(header, (k for k in table if k.endswith("_emulated") and table[k].any())),
        "format": document.format,
        "closed": document.closed,
    }
