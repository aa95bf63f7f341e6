"""The one parser of ncu's details, raw and summary pages."""

import csv
import io
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from kernel_tuner_ext.counters.launches import ProfiledLaunch
from kernel_tuner_ext.counters.metrics import IDENTIFIERS, SHARED_PARTS, identifier_of
from kernel_tuner_ext.counters.sheets import KERNEL_COLUMN, Sheet, decimal_mark, find_sheets, number_in
from kernel_tuner_ext.errors import InputError

_IDENTITY = ("Process ID", "Device", "Block Size", "Grid Size")
_IDENTIFIER = re.compile(r"(?:^|[( ])([\w.]*\w__[\w.]+)\)?$")
_NO_VALUE = re.compile(r"|no data|n/a|\(!\) ?(n/a|nan)|-?nan|-?inf", re.IGNORECASE)
_TOO_LONG, _TOO_LARGE = re.compile(r"\d{19}"), 1e30
_NAMED = {*IDENTIFIERS.values(), *SHARED_PARTS.values()}
_SECONDS = {
    f"{prefix}{name}": factor
    for prefix, factor in {"n": 1e-9, "u": 1e-6, "µ": 1e-6, "m": 1e-3, "": 1}.items()
    for name in ("s", "second")
}
_MULTIPLE = re.compile(r"([KkMGT])(?:byte|B|hz|Hz|cycle|inst|sector|thread|warp|request)")
_MULTIPLES = {"K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}


def parse_pages(source: object, text: str, mark: str | None = None) -> list[ProfiledLaunch]:
    """The launches in what ncu printed with `--csv`. `source` names the text in errors; `mark` is the decimal one."""
    return [launch for sheet in find_sheets(source, text) for launch in _parse_sheet(source, sheet, mark)]


def format_page(launches: Sequence[ProfiledLaunch], **columns: str) -> str:
    """A raw page in base units, with further columns of text."""
    keys, page = list(dict.fromkeys(key for launch in launches for key in launch.metrics)), io.StringIO()
    writer = csv.writer(page, quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writerow(["ID", KERNEL_COLUMN, *columns, *keys])
    writer.writerow([""] * (2 + len(columns)) + ["ns" if key == IDENTIFIERS["duration_ns"] else "" for key in keys])
    for launch in launches:
        values = (launch.metrics.get(key) for key in keys)
        cells = ("" if value is None else f"{value:.6f}".removesuffix(".000000") for value in values)
        writer.writerow([launch.id, launch.kernel, *columns.values(), *cells])
    return page.getvalue()


def _parse_sheet(source: object, sheet: Sheet, mark: str | None) -> list[ProfiledLaunch]:
    launches: dict[tuple[Any, ...], ProfiledLaunch] = {}
    units: Mapping[str, str] = {}
    cells: list[tuple[int, ProfiledLaunch, str, str, str]] = []
    for line, row in sheet.rows:
        if not row.get(KERNEL_COLUMN):
            units = row if any(row[name] for name in row if "__" in name) else units
            continue
        identity = (*map(row.get, _IDENTITY), row.get("ID") or row[KERNEL_COLUMN]) if "Metric Name" in row else (line,)
        if identity not in launches:
            count, number = (re.sub(r"[.,]00?$|\D", "", row.get(name, "")) for name in ("Invocations", "ID"))
            sizes = " ".join((count, number, *(row.get(name, "") for name in ("Block Size", "Grid Size"))))
            if _TOO_LONG.search(sizes):
                raise InputError(f"{source}, line {line} has a count of over 18 digits. Export the file again.")
            launches[identity] = ProfiledLaunch(
                row[KERNEL_COLUMN], _geometry(row), int(count or 1), int(number or len(launches))
            )
        cells += [(line, launches[identity], *cell) for cell in _metric_cells(row, units)]
    mark = mark or decimal_mark(source, ((line, text) for line, *_, text in cells), sheet.delimiter)
    for line, launch, label, unit, text in cells:
        try:
            _add(launch.metrics, label, unit, text, mark)
        except ValueError as error:
            raise InputError(f"{source}, line {line}: {error} Export the file again with ncu --csv.") from None
    for launch in launches.values():
        if all(part in launch.metrics for part in SHARED_PARTS.values()):
            total = sum(launch.metrics[part] for part in SHARED_PARTS.values())
            launch.metrics.setdefault(IDENTIFIERS["shared_mem_per_block"], total)
    return [launch for launch in launches.values() if launch.metrics]


def _metric_cells(row: Mapping[str, str], units: Mapping[str, str]) -> list[tuple[str, str, str]]:
    """The label, the unit and the text of each metric in a row."""
    if "Metric Name" in row:
        return [(row["Metric Name"], row.get("Metric Unit", ""), row.get("Metric Value", row.get("Average", "")))]
    return [(name, units.get(name, ""), text) for name, text in row.items() if "__" in name]


def _geometry(row: Mapping[str, Any]) -> dict[str, float]:
    """Newer versions give the block and the grid with every row, whatever was collected."""
    found = [re.findall(r"\d+", str(row.get(name))) for name in ("Block Size", "Grid Size")]
    if any(len(extents) != 3 for extents in found):
        return {}
    block, grid = (math.prod(map(int, extents)) for extents in found)
    return {IDENTIFIERS["block_size"]: block, IDENTIFIERS["grid_size"]: grid, IDENTIFIERS["threads"]: block * grid}


def _add(metrics: dict[str, float], label: str, unit: str, text: str, mark: str) -> None:
    key = found[1] if (found := _IDENTIFIER.search(label)) else identifier_of(label, unit)
    if key is None:
        return
    if (value := number_in(text, mark)) is None:
        if key in _NAMED and not _NO_VALUE.fullmatch(text) and not text.startswith("("):
            raise ValueError(f"{label} is {text!r}, which is not a number. A spreadsheet may have taken it for a date.")
        return
    if key == IDENTIFIERS["duration_ns"] and unit not in _SECONDS:
        raise ValueError(f"the unit of {label} is {unit or 'missing'}, and has to be one of time.")
    if key in _NAMED and key.endswith(".sum") and "E+" in text:
        raise ValueError(f"{label} is {text}, so a spreadsheet has rounded it.")
    if abs(value) < _TOO_LARGE:
        metrics[key] = value * _to_base(unit)
    elif key in _NAMED:
        raise ValueError(f"{label} is {text[:40]}, which no counter reaches.")


def _to_base(unit: str) -> float:
    """The factor to ns, Hz, bytes or bytes/s. A Kbyte is 1000 bytes."""
    if unit in _SECONDS:
        return round(_SECONDS[unit] * 1e9)
    above, _, below = unit.partition("/")
    if binary := re.fullmatch(r"([KMGT])i(?:byte|B)", above):
        return 1024 ** ("KMGT".index(binary[1]) + 1) * round(1 / _SECONDS.get(below, 1))
    multiple = _MULTIPLES[found[1].upper()] if (found := _MULTIPLE.fullmatch(above)) else 1
    return multiple * round(1 / _SECONDS.get(below, 1))
