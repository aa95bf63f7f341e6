"""What the columns and rows of a table without a cache's header are: parameters, outcomes, repeats and summaries."""

import math
import re
import statistics
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from kernel_tuner_ext import compat
from kernel_tuner_ext.caches.columns import FLAG_KEYS, kind_of, unit_of
from kernel_tuner_ext.caches.formats.headings import plain
from kernel_tuner_ext.caches.formats.spreadsheet import Sheet
from kernel_tuner_ext.core.rows import ENERGY_KEYS, REASON_KEY, SHARED_KEY
from kernel_tuner_ext.errors import CacheError, KteWarning
from kernel_tuner_ext.files import PathLike

RESULT_KEYS = (compat.ERROR_KEY, REASON_KEY, "times", "timestamp", *FLAG_KEYS)

_Columns = dict[str, list[Any]]

_SAYS_RIGHT = re.compile(r"(is_?)?(valid|validity|correct|correctness|ok|pass|passed|success|successful|verified)")
_SAYS_WRONG = re.compile(r"(is_?|has_?)?(invalid|incorrect|wrong|failed|failure|error|(exit|return)_?code)")
_SAYS_OUTCOME = re.compile(r"status|outcome|result|invalidity|validation|verification")
_YES, _NO = re.compile(r"true|1|y|yes"), re.compile(r"false|0|n|no")
_RIGHT = re.compile(r"ok|pass(ed)?|success(ful)?|succeeded|valid|correct|done|complete(d)?|finished")
_WRONG = re.compile(r".*(fail|error|invalid|incorrect|wrong|crash|time_?d?_?out|mismatch).*")
_NUMBERS_A_RUN = re.compile(
    r"(run|rep|repeat|repetition|replicate|trial|attempt|sample|iter|iteration|row)(_?(id|no|nr|number|index))?"
    r"|id|index|#|unnamed:_0"
)
_NO_PARAMETER = re.compile(
    r"error|date|datetime|comments?|notes?|remarks?|(time|energy|power)_?\W?(std|stdev|sd|err)\W?"
)

_AGGREGATES: dict[str, Callable[[list[float]], float]] = {
    r"min|minimum": min,
    r"max|maximum": max,
    r"sum|(grand_|sub)?totals?": math.fsum,
    r"mean|avg|average": statistics.fmean,
    r"median|50%": statistics.median,
    r"geo_?mean": statistics.geometric_mean,
    r"std|std_?dev|stdev": lambda values: statistics.stdev(values) if values[1:] else 0,
    r"count": len,
    r"25%": lambda values: statistics.quantiles(values * (1 if values[1:] else 2), method="inclusive")[0],
    r"75%": lambda values: statistics.quantiles(values * (1 if values[1:] else 2), method="inclusive")[2],
}
_SUMMARY = re.compile("|".join(_AGGREGATES))
_ROUNDING = 5e-3  # relative: a computed mean that is shown with three digits
_MIN_ROWS_TO_REPEAT = 8  # chosen: among so many rows, some value of a parameter comes twice


def without_summaries(path: PathLike, sheet: Sheet, declared: Mapping[str, Sequence[Any]]) -> Sheet:
    """Leave out rows such as `Min` or `Total`, with a warning, and raise for one that may be a configuration too.

    A label counts only if the row's measurements agree with it, since `max` may well be a parameter's value.
    """
    doubts: dict[int, tuple[str, bool]] = {}  # by row: its label, and whether that stands among numbers
    for name, cells in {**sheet.columns, "": sheet.unnamed}.items():
        texts = {cell for cell in cells if isinstance(cell, str) and not kind_of(name)}
        texts = {text for text in texts if text not in declared.get(name, ()) and not compat.error_name(text)}
        last = max((i for i, cell in enumerate(cells) if _is_number(cell)), default=math.inf) if texts else 0
        labels = {text for text in texts if _SUMMARY.fullmatch(_word(text))}
        for index, cell in enumerate(cells if texts else ()):
            if isinstance(cell, str) and (cell in labels or (index > last and cell in texts)):
                doubts[index] = cell, last < math.inf
    if not doubts:
        return sheet
    results = [cells for name, cells in sheet.columns.items() if kind_of(name) in ("time", "energy", "power", "rate")]
    others = [[x for i, x in enumerate(cells) if i not in doubts and _is_number(x) and x > 0] for cells in results]
    aggregates = [{words: of(values) for words, of in _AGGREGATES.items() if values} for values in others]
    summaries = set()
    for index, (label, among_numbers) in doubts.items():
        named = [words for words in _AGGREGATES if re.fullmatch(words, _word(label))]
        agrees = [
            any(_equal(cells[index], found[words]) for words in named or list(found)[:4] if found)
            for cells, found in zip(results, aggregates, strict=True)
            if _is_number(cells[index])
        ]
        where, is_aggregate = f"{path}, line {sheet.lines[index]}", bool(agrees) and all(agrees)
        if named and is_aggregate:
            warnings.warn(f"{where} is the other rows' {label}, and was left out.", KteWarning, 2)
            summaries.add(index)
        elif among_numbers and (named or is_aggregate):
            remedy = "give it another name" if named else "move it above the others"
            raise CacheError(f"{where}: {label!r} looks like a summary. Remove it, or if it is a real row, {remedy}.")
    kept = [index for index in range(len(sheet.lines)) if index not in summaries]
    columns = {name: [cells[index] for index in kept] for name, cells in sheet.columns.items()}
    return Sheet(columns, [sheet.lines[index] for index in kept])


def _word(cell: Any) -> str:
    return plain(str(cell)).strip("_:")


def _is_number(cell: Any) -> bool:
    return type(cell) in (int, float) and abs(cell) < 1e100


def _equal(shown: float, computed: float) -> bool:
    """Whether `shown` is `computed`, or that rounded to fewer digits."""
    rounded = (round(computed, digits) for digits in range(12))
    return math.isclose(shown, computed) or (shown in rounded and math.isclose(shown, computed, rel_tol=_ROUNDING))


def with_failures(path: PathLike, columns: _Columns) -> _Columns:
    """Turn columns such as `valid`, `failed` or `status` into Kernel Tuner's mark of a failed row."""
    kept = dict(columns)
    for name, cells in columns.items():
        if (failed := _failed_rows(path, name, cells)) is None:
            continue
        del kept[name]
        errors, reasons = (list(kept.get(key, [None] * len(cells))) for key in (compat.ERROR_KEY, REASON_KEY))
        for index in (index for index, has_failed in enumerate(failed) if has_failed):
            errors[index] = errors[index] or compat.error_name(cells[index]) or compat.RUNTIME_FAILED
            reasons[index] = reasons[index] or f"{name} is {'empty' if cells[index] is None else cells[index]}"
        kept |= {compat.ERROR_KEY: errors, REASON_KEY: reasons}
    return kept


def _failed_rows(path: PathLike, name: str, cells: list[Any]) -> list[bool] | None:
    """Return which rows a column marks as failed, or None if it is no such column."""
    heading = plain(name)
    if not any(pattern.fullmatch(heading) for pattern in (_SAYS_RIGHT, _SAYS_WRONG, _SAYS_OUTCOME)):
        return None
    words = [None if cell is None else _word(str(cell).removesuffix(".0")) for cell in cells]
    seen = set(filter(None, words))
    good = {word for word in seen if _RIGHT.fullmatch(word)}
    bad = {word for word in seen if _WRONG.fullmatch(word)}
    yes, no = ({word for word in seen if pattern.fullmatch(word)} for pattern in (_YES, _NO))
    if _SAYS_WRONG.fullmatch(heading):
        if heading == "error" and seen - yes - no and all(map(_is_number, filter(None, cells))):
            return None  # the size of a numerical error
        if heading in ("error", "failure") or heading.endswith("code") or seen <= good | bad | yes | no:
            return [word is not None and word not in good | no for word in words]
    else:
        if _SAYS_RIGHT.fullmatch(heading) or not seen & {"0", "1"}:  # a status of 0 is good in some programs only
            good, bad = good | yes, bad | no
        if good or seen <= bad:
            return [word not in good if good else word in bad for word in words]
        if heading == "result" or (len(seen) == 1 and _SAYS_OUTCOME.fullmatch(heading)):
            return None
    raise CacheError(
        f"{path}: the column {name!r} seems to say which rows failed, but {', '.join(sorted(seen)[:4])} is not clear. "
        "Call it `valid` and use true and false, or give it a name that means something else."
    )


def guess_parameters(path: PathLike, columns: _Columns, with_unit: Collection[str]) -> list[str]:
    """Return the columns before the first measurement, where Kernel Tuner's results have the parameters.

    If those do not tell the rows apart, later full columns are taken too, unless they have a new value in every row.
    A column that is empty in just the rows that failed is a measurement, and one that numbers the runs is neither.
    """
    names = [name for name in columns if not _numbers_the_runs(name, columns[name])]
    measured = [name for name in names if kind_of(name) or name in RESULT_KEYS or _NO_PARAMETER.fullmatch(plain(name))]
    if not any(kind_of(name) or name in RESULT_KEYS for name in measured):
        raise CacheError(
            f"{path} is not a Kernel Tuner cache, and as a table it has no column of measurements, such as "
            f"`time (ms)` or `energy (J)`. Its columns are: {', '.join(columns)[:200]}."
        )
    if SHARED_KEY in measured and None not in columns[SHARED_KEY]:  # as a flag, only some rows have it
        measured.remove(SHARED_KEY)
    before_time = names[: names.index("time")] if "time" in names else []
    for index, name in enumerate(before_time):
        among_parameters = index == 0 or any(later not in measured for later in before_time[index + 1 :])
        if name in measured and name not in with_unit and _is_parameter(path, name, columns[name], among_parameters):
            measured.remove(name)
    failed = [any(map(compat.error_name, row)) for row in zip(*(columns[name] for name in measured), strict=True)]
    unknown = [
        n for n in names if n not in measured and not (any(failed) and [v is None for v in columns[n]] == failed)
    ]
    end = next(
        index for index, name in enumerate(names) if name in measured and not _NO_PARAMETER.fullmatch(plain(name))
    )
    first = [name for name in names[:end] if name in unknown]
    if first and len(set(map(repr, zip(*(columns[name] for name in first), strict=True)))) == len(failed):
        return first
    later = [n for n in unknown if None not in columns[n] and not (first and _is_new_in_every_row(columns[n]))]
    return [name for name in unknown if name in first or name in later] or [n for n in columns if n not in names][:1]


def _numbers_the_runs(name: str, cells: list[Any]) -> bool:
    if not _NUMBERS_A_RUN.fullmatch(plain(name)) or not all(map(_is_number, cells)):
        return False
    return len(values := set(cells)) > 1 and values in (set(range(len(values))), set(range(1, len(values) + 1)))


def _is_parameter(path: PathLike, name: str, cells: list[Any], among_parameters: bool) -> bool:
    """Whether a column before the time is a parameter though it is named like a quantity, as an exponent `power` is."""
    kind, unit = kind_of(name), unit_of(name)
    if (
        kind not in ("power", "energy", "clock", "temperature", "rate")
        or name.replace("power", "energy") in ENERGY_KEYS
    ):
        return False
    if all(isinstance(cell, str | bool) and not re.search(r"\d", str(cell)) for cell in cells):
        return not any(map(compat.error_name, cells))
    if not all(_is_number(cell) and cell == int(cell) for cell in cells):
        return False
    remedy = f"If it was measured, head it `{name} ({unit})`" if unit else "If it was measured, put it after the time"
    if among_parameters or kind == "clock":
        warnings.warn(f"{path}: {name!r} is read as a parameter. {remedy}.", KteWarning, 2)
        return True
    if kind in ("power", "energy"):
        raise CacheError(f"{path}: {name!r} may be a parameter. If it is, make it the first column. {remedy}.")
    return False


def _is_new_in_every_row(cells: list[Any]) -> bool:
    has_fractions = any(isinstance(cell, float) and not cell.is_integer() for cell in cells)
    return len(set(map(repr, cells))) == len(cells) and (has_fractions or len(cells) >= _MIN_ROWS_TO_REPEAT)
