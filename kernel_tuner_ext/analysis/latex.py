"""Fronts, picks and sweeps as LaTeX tables that need no package."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from kernel_tuner_ext.analysis import tables
from kernel_tuner_ext.analysis.notes import emulation_notice, flags_of
from kernel_tuner_ext.analysis.pareto import pareto_front
from kernel_tuner_ext.analysis.picks import Pick, find_picks
from kernel_tuner_ext.analysis.quantities import Column, varying_parameters
from kernel_tuner_ext.analysis.sweeps import NO_SWEEP, find_sweeps
from kernel_tuner_ext.caches.table import Results, table_of
from kernel_tuner_ext.errors import InputError

_LATEX = {char: "\\" + char for char in "&%$#_{}"} | {char: f"{{{char}}}" for char in "[]*"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "µ": r"$\mu$", "±": r"$\pm$", "×": r"$\times$"}
_MAX_LATEX_PARAMETERS = 10  # chosen for the width of a page
_WORDS = ("Pick", "Remarks")  # the columns that are aligned left


def latex_table(table: Results, objectives: Sequence[str] | None = None) -> str:
    """Return the Pareto front as a LaTeX `tabular`.

    Args:
        table: A table from `read_cache`, or what `tune_kernel` returns.
        objectives: As for `pareto_front`.

    Example:
        >>> from kernel_tuner_ext.caches import read_cache
        >>> latex = latex_table(read_cache("caches/conv2d_h100.json.gz"))
    """
    table = table_of(table)
    return latex_rows(table, pareto_front(table, objectives), tables.result_columns(table, objectives))


def latex_picks(
    table: Results, picks: Mapping[str, Pick] | None = None, objectives: Sequence[str] | None = None
) -> str:
    """Return picks as a LaTeX `tabular`. The parameters that they all share go into a comment, for the caption.

    Args:
        table: A table from `read_cache`, or what `tune_kernel` returns.
        picks: From `find_picks` or `split_saving`. By default, those of `find_picks`.
        objectives: As for `pareto_front`.

    Example:
        >>> from kernel_tuner_ext.caches import read_cache
        >>> latex = latex_picks(read_cache("caches/conv2d_h100.json.gz"))
    """
    table = table_of(table)
    if not (listed := list((picks or find_picks(table, objectives)).values())):
        raise InputError("The cache has no picks, because none of its rows has a time.")
    rows = table.loc[[pick.key for pick in listed]]
    names = varying_parameters(rows)
    cells = [("Pick", [pick.rule for pick in listed]), *tables.parameter_cells(table, rows, names)]
    cells += tables.change_cells(table, listed, objectives) + tables.flag_cells([pick.flags for pick in listed])
    return _tabular(table, cells, {name: value for name, value in listed[0].parameters.items() if name not in names})


def latex_sweeps(table: Results) -> str:
    """Return a LaTeX `tabular` for each swept clock or power limit. Its configuration goes into a comment.

    Args:
        table: A table from `read_cache`, or what `tune_kernel` returns. One without a sweep raises `InputError`.

    Example:
        >>> from kernel_tuner_ext.caches import read_cache
        >>> latex = latex_sweeps(read_cache("sweep.json"))
    """
    table = table_of(table)
    if not (sweeps := find_sweeps(table)):
        raise InputError(NO_SWEEP)
    return "\n\n".join(_tabular(table, tables.sweep_cells(table, sweep), sweep.parameters) for sweep in sweeps)


def latex_rows(table: pd.DataFrame, rows: pd.DataFrame, columns: Iterable[Column]) -> str:
    """Tabulate rows. If parameters are many, those that are the same in all rows go into a comment instead."""
    names = varying_parameters(table)
    if len(names) > _MAX_LATEX_PARAMETERS:
        names = varying_parameters(rows)
    shared = {name: rows[name].iloc[0] for name in table.attrs["tune_params_keys"] if name not in names and len(rows)}
    cells = tables.parameter_cells(table, rows, names) + tables.result_cells(rows, columns)
    return _tabular(table, cells + tables.flag_cells(flags_of(table, rows)), shared)


def comment(text: str) -> str:
    return f"% {_escaped(text)}"


def _tabular(table: pd.DataFrame, cells: tables.Cells, shared: Mapping[str, Any]) -> str:
    alignment = "".join("l" if name in _WORDS else "r" for name, _ in cells)
    by_row = zip(*([name, *texts] for name, texts in cells), strict=True)
    head, *body = [" & ".join(map(_escaped, row)) + r" \\" for row in by_row] or [""]
    lines = [rf"\begin{{tabular}}{{{alignment or 'l'}}}", r"\hline", head, r"\hline", *body, r"\hline"]
    if notice := emulation_notice(table.attrs["emulated"]):
        lines.append(rf"\multicolumn{{{max(1, len(cells))}}}{{l}}{{{_escaped(notice)}}} \\")
    if shared:
        lines.insert(0, comment(f"In every row: {tables.configuration_text(shared, shared)}"))
    return "\n".join([*lines, r"\end{tabular}"])


def _escaped(text: str) -> str:
    one_line = "".join(character if character.isprintable() else " " for character in text)
    return re.sub(r"([-`'])(?=\1)", r"\1{}", one_line.translate(str.maketrans(_LATEX)))
