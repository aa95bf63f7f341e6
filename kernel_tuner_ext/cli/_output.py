"""Printing: strict JSON, tables, and quantities with their units."""

import json
import math
import sys
from collections.abc import Iterable, Sequence
from typing import Any

_COLUMNS = 100  # of a table that goes to a file or a pipe
_PREFIXES = ((1.0, ""), (1e-3, "m"), (1e-6, "µ"))


def print_json(document: Any) -> None:
    print(json.dumps(document, allow_nan=False))


def printable(text: str) -> str:
    """Replace the control characters that a terminal would obey, and the characters that it cannot encode."""
    plain = "".join(character if character.isprintable() or character == "\n" else "?" for character in text)
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    if not encoding.lower().startswith("utf"):
        plain = plain.replace("µ", "u").replace("×", "x").replace("±", "+-")
    return plain.encode(encoding, "replace").decode(encoding)


def quantity(key: str, value: Any) -> str:
    """Format a row's value. A time (ms), an energy (J) or a power (W) gets a unit that suits its size."""
    if not isinstance(value, float):
        return "" if value is None else str(value)
    if not math.isfinite(value):
        return ""
    kind = key.rpartition("_")[2]
    if kind not in ("time", "energy"):
        return f"{value:.0f} W" if kind == "power" else f"{value:.5g}"
    value, unit = (value / 1000, "s") if kind == "time" else (value, "J")
    factor, prefix = next((pair for pair in _PREFIXES if value >= pair[0]), _PREFIXES[-1])
    return f"{value / factor:.4g} {prefix}{unit}"


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a table whose cells are plain text, never markup. Text is folded to fit the terminal, or 100 columns."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(printable(name), overflow="fold") for name in columns), box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else _COLUMNS)
    console.print(printable(title), style="bold", soft_wrap=True)
    console.print(table)


def print_columns(title: str, columns: Sequence[tuple[str, Sequence[str]]]) -> None:
    """Print a table from each column's heading and cells."""
    print_table(title, [name for name, _ in columns], zip(*(cells for _, cells in columns), strict=True))
