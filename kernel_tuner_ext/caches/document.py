"""Reading a cache in Kernel Tuner's JSON, also one that is still open, cut short or damaged. It is never written to."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from kernel_tuner_ext.core.rows import KERNELS_KEY, Row, row_key
from kernel_tuner_ext.errors import CacheError
from kernel_tuner_ext.files import PathLike, open_text, parse_json

FORMAT_KEY = "kte_format"  # the header's key for the format's version
FORMAT_VERSION = 2  # the version that is written; every earlier one is read too

BLOCK_CHARS = 1 << 20  # parsed at a time: larger blocks take more memory, and smaller ones more time
MAX_HEADER_CHARS = 64 << 20  # leaves room for stored kernels, which take a few MB
_MAX_ROWS = 5_000_000  # chosen: more than a GPU measures in a week
_MAX_ROW_CHARS = 16 << 20  # text that has not become a row after this much is damaged, not just unfinished
_MAX_DAMAGED_PLACES = 1000  # a file with more is refused, since skipping them is slow
_MAX_HEADER_TRIES = 8  # "cache" may also be a nested key, and each try parses the header again

Rows = dict[str, Row]

_ROWS_START = re.compile(r'(?<!\\)"cache"\s*:\s*\{')
_SEPARATORS = re.compile(r"[\s,}\0\x1a]*")  # a power loss may leave NULs, and a DOS tool Ctrl-Z
_KEY = re.compile(r'"(?:[^"\\\0-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"[ \t\n]*:[ \t\n]*')  # as strict as JSON
_NEXT_ROW = re.compile(r'^[^\s}]|"[^"\n]*"\s*:\s*\{', re.MULTILINE)

_START_CHARS = 1 << 16  # Kernel Tuner writes only three short keys before `tune_params_keys`


@dataclass
class Document:
    """A cache as plain dictionaries, under Kernel Tuner's keys and in its units (ms, J per launch, W, MHz).

    Attributes:
        header: Every key of the file but `cache`.
        rows: The rows by configuration key, in the file's order. Of several with one key, the last is kept.
        cut_line: The number of an unfinished last line, which a killed run may leave.
        damaged_lines: The numbers of unreadable lines before the end.
        closed: Whether the file is strict JSON. A running job's cache is not.
        format: The file's format: Kernel Tuner, T4, KTT, CSV or Parquet.
    """

    header: dict[str, Any]
    rows: Rows
    cut_line: int | None = None
    damaged_lines: list[int] = field(default_factory=list)
    closed: bool = True
    format: str = "Kernel Tuner"

    @property
    def skipped_lines(self) -> list[int]:
        """The damaged lines and the cut one."""
        return [*self.damaged_lines, *filter(None, [self.cut_line])]


def read_document(path: PathLike) -> Document:
    """Read the header and every whole row of a cache in Kernel Tuner's JSON, without pandas.

    Args:
        path: The cache. It may be compressed, or belong to a running job.

    Returns:
        The cache as it is stored, failed rows included.

    Example:
        >>> document = read_document("caches/conv2d_h100.json.gz")
        >>> fastest_ms = min(row["time"] for row in document.rows.values() if "__error__" not in row)
    """
    with open_text(path) as file:
        reader = CacheReader(path, file)
        if not reader.find_header():
            raise not_a_cache(path)
        return reader.read_rows()


def check_header(path: PathLike, header: dict[str, Any]) -> None:
    names = header.get("tune_params_keys")
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise not_a_cache(path)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise CacheError(f"{path}: the header names the parameter {repeated[0]!r} twice. Mend the header.")
    if (version := header.get(FORMAT_KEY, 1)) not in range(1, FORMAT_VERSION + 1):
        raise CacheError(
            f"{path} has format {version!r}, and this release reads {FORMAT_VERSION}. Upgrade the package."
        )
    if not isinstance(header.get(KERNELS_KEY, {}), dict):
        raise CacheError(f"{path}: the header's {KERNELS_KEY!r} is not a JSON object. Rename or remove it.")


def not_a_cache(path: PathLike, others: str = "") -> CacheError:
    return CacheError(
        f'{path}, line 1: this is not a Kernel Tuner cache, which is a JSON object with "tune_params_keys" and '
        f'"cache"{others}. Give the file that `kte tune --cache` or `tune_kernel(cache=...)` wrote.'
    )


class CacheReader:
    """Reads a cache a block at a time, so that a large one is never whole in memory as text.

    A block's rows are parsed in one call. Where that fails, they are recovered one at a time. Header keys may also
    follow the rows, as they do once a program has sorted the keys.
    """

    def __init__(self, path: PathLike, file: IO[str], text: str = "") -> None:
        self.text = text  # what has been read from the file and not yet dropped
        self._path, self._file, self._document = path, file, Document({}, {})
        self._position = self._dropped_lines = self._damaged_places = 0
        self._separators = "{"  # the commas and braces since the last entry
        self._closing_braces = 0  # since the last row: one ends the rows, and two end the file
        self._in_damage = False  # whether there was damage since the last row

    @property
    def header(self) -> dict[str, Any]:
        """As far as it has been read."""
        return self._document.header

    def find_header(self) -> bool:
        """Read up to the first row. False if the file is not a Kernel Tuner cache."""
        while len(self.text) < MAX_HEADER_CHARS:
            more = self._file.read(max(BLOCK_CHARS, len(self.text)))
            self.text += more
            for start in itertools.islice(_ROWS_START.finditer(self.text), _MAX_HEADER_TRIES):
                try:
                    self._document.header = parse_json(self.text[: start.end()] + "}}")
                except ValueError:
                    continue
                del self._document.header["cache"]
                self._position = start.end()
                return True
            if not more:
                break
        return False

    def read_rows(self, take_rows: Callable[[Rows], None] | None = None) -> Document:
        """Read the rest. With `take_rows`, each block's rows go there instead of into the document."""
        document, at_end, count = self._document, False, 0
        while not at_end:
            more = self._file.read(BLOCK_CHARS)
            done = self._position - 1  # one character stays, to tell whether a line starts at the position
            self._dropped_lines += self.text.count("\n", 0, done)
            self.text, self._position, at_end = self.text[done:] + more, 1, not more
            rows = self._parse_block() | self._recover_entries(at_end)
            if (count := count + len(rows)) > _MAX_ROWS:
                raise CacheError(f"{self._path} has more rows than the limit of {_MAX_ROWS:,}. Split it.")
            (take_rows or document.rows.update)(rows)
        document.cut_line = document.damaged_lines.pop() if self._in_damage else None
        document.closed &= self._closing_braces == 2 and "," not in self._separators
        check_header(self._path, document.header)
        return document

    def _parse_block(self) -> Rows:
        """All rows up to the last `},`, or none if that text is anything but clean rows."""
        if not self._skip_separators() or self._closing_braces or self._in_damage:
            return {}
        end = self.text.rfind("},", self._position) + 1
        try:
            rows = parse_json(f"{{{self.text[self._position : end]}}}")
        except ValueError:
            return {}
        if set(map(type, rows.values())) != {dict}:
            return {}
        self._advance(end, "{", ",")
        return rows

    def _recover_entries(self, at_end: bool) -> Rows:
        """Take the remaining rows and header keys one by one, up to one that may go on in the next block."""
        rows: Rows = {}
        while self._skip_separators():
            if not self._take_entry(rows, at_end):
                if not at_end and len(self.text) - self._position < _MAX_ROW_CHARS:
                    break
                self._skip_damage()
        return rows

    def _take_entry(self, rows: Rows, at_end: bool) -> bool:
        """Take the `"key": value` at the position, if it is a whole row or header key.

        After closing braces or damage, only what has every parameter is a row.
        """
        try:
            colon = _KEY.match(self.text, self._position)
            end = json.JSONDecoder().raw_decode(self.text, colon.end())[1] if colon else None
        except (ValueError, RecursionError):
            return False
        if end is None or (end == len(self.text) and not at_end):  # a number may go on in the next block
            return False
        try:
            ((key, value),) = parse_json(f"{{{self.text[self._position : end]}}}").items()
        except ValueError:
            cause = "half of a character in a \\u escape, or nesting past the limit of 200 levels"
            raise CacheError(f"{self._path}, line {self._line()} has {cause}. Mend or remove it.") from None
        doubtful = self._closing_braces or self._in_damage
        if type(value) is dict and (not doubtful or (key != "tune_params" and self._key_of(value) is not None)):
            if self._holds_a_row(value):  # a row that was cut after a comma has swallowed the rows behind it
                return False
            rows[key] = value
            self._document.closed &= not self._closing_braces
            self._closing_braces, self._in_damage = 0, False
            self._advance(end, "{", ",")
        elif self._closing_braces == 1 and not self._in_damage:
            self._document.header[key] = value
            self._advance(end, "{},", "},", ",")
        else:
            return False
        return True

    def _key_of(self, value: Row) -> str | None:
        """The configuration key of a dictionary that has every parameter."""
        names = self._document.header.get("tune_params_keys")
        if isinstance(names, list) and names and all(isinstance(name, str) and name in value for name in names):
            return row_key(value, names)
        return None

    def _holds_a_row(self, value: Row) -> bool:
        nested = ((key, inner) for key, inner in value.items() if type(inner) is dict)
        return any(key == self._key_of(inner) or self._holds_a_row(inner) for key, inner in nested)

    def _skip_separators(self) -> bool:
        """Move to the next entry, and say whether the block has one."""
        found = _SEPARATORS.match(self.text, self._position)[0]  # type: ignore[index]
        self._position += len(found)
        self._closing_braces += found.count("}")
        self._separators = (self._separators + "".join(found.split()))[:8]
        return self._position < len(self.text)

    def _skip_damage(self) -> None:
        """Note the line, and move on to what may be the next row. An indented line belongs to the damage before it."""
        lines = self._document.damaged_lines
        if not self._in_damage or self.text[self._position - 1] == "\n":
            lines.append(self._line())
        self._in_damage = True
        self._damaged_places += 1
        if self._damaged_places > _MAX_DAMAGED_PLACES:
            places = f"over {_MAX_DAMAGED_PLACES} places, from line {lines[0]} on"
            raise CacheError(f"{self._path} is damaged in {places}. Restore it.")
        following = _NEXT_ROW.search(self.text, self._position + 1)
        self._advance(following.start() if following else len(self.text))

    def _advance(self, end: int, *strict_separators: str) -> None:
        """Move past an entry. The file is strict JSON only if one of `strict_separators` came before it."""
        self._document.closed &= self._separators in strict_separators
        self._position, self._separators = end, ""

    def _line(self) -> int:
        return self._dropped_lines + self.text.count("\n", 0, self._position) + 1


def is_cache(path: PathLike) -> bool:
    """Whether this is a file in Kernel Tuner's JSON, as opposed to a log or a database's folder."""
    if Path(path).is_dir():
        return False
    with open_text(path) as file:
        return re.search(r'"tune_params_keys"\s*:', file.read(_START_CHARS)) is not None
