"""Show the Pareto front of a cache, and which configuration to pick."""

from __future__ import annotations

import argparse
import dataclasses
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from kernel_tuner_ext.cli import _options
from kernel_tuner_ext.cli._output import print_json, printable
from kernel_tuner_ext.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from kernel_tuner_ext.analysis.picks import Pick


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("caches", nargs="+", metavar="cache", help=_options.ANY_CACHE)
    _options.add_picks(parser)
    add("--reference", type=_options.numbers, metavar="A,B", help="the hypervolume's reference point")
    add("--sweep", action="store_true", help="also show the sweeps of clocks and power limit")
    add("--saving", action="store_true", help="also split the energy saving into tuning alone, clocks alone and both")
    add("--saving-from", type=int, metavar="ROW", help="likewise, from this row (default: the fastest at top clocks)")
    add("--picks", action="store_true", help="mark the picks in the plot, and choose them for --latex")
    _options.add_parameters(parser)
    add("--latex", action="store_true", help="print LaTeX: of --picks, --sweep and --saving, or else of the front")
    add("--json", action="store_true", help="print everything as JSON")

    add = parser.add_argument_group("figures", "A name's ending chooses PDF, PNG or SVG.").add_argument
    add("--plot", metavar="FILE", help="draw the front; several caches are overlaid")
    add("--sweep-plot", metavar="FILE", help="draw the sweeps")
    add("--axes", type=_options.names, metavar="X,Y", help="of --plot, such as TFLOPS/J,TFLOPS (default: objectives)")
    add("--title", metavar="TEXT", help="'' for none (default: the kernel and the device)")
    add("--size", type=_options.numbers, metavar="W,H", help="in inches")

    add = parser.add_argument_group("one pick").add_argument
    add("--pick", choices=_options.PICKS, help="the pick that -o saves (default: fastest); alone, print it")
    add("-o", "--output", metavar="FILE", help="save the pick as JSON (.json) or a C header (.h)")
    add("--prefix", default="", help="what the header's macros start with")


def run(arguments: argparse.Namespace) -> None:
    arguments.saving |= arguments.saving_from is not None
    _refuse_idle_options(arguments)
    from kernel_tuner_ext import analysis
    from kernel_tuner_ext.analysis.pareto import require_front
    from kernel_tuner_ext.analysis.picks import pick_named
    from kernel_tuner_ext.cli import _front
    from kernel_tuner_ext.export.config import describe, save_pick

    tables, picks, savings = {}, {}, {}
    objectives, limits = arguments.objective, {"within_percent": arguments.within, "power_cap_w": arguments.power_cap}
    for path in dict.fromkeys(arguments.caches):
        tables[path] = table = _front.read_selected(path, arguments.where)
        try:
            require_front(table, objectives)
            picks[path] = analysis.find_picks(table, objectives, **limits)
            savings[path] = analysis.split_saving(table, objectives, arguments.saving_from) if arguments.saving else {}
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    if arguments.output:
        save_pick(
            table, pick_named(table, arguments.pick or "fastest", picks[path]), arguments.output, arguments.prefix
        )
    _draw(tables, picks, arguments)

    several = len(tables) > 1
    if arguments.pick and not arguments.output:
        print_json(describe(table, pick_named(table, arguments.pick, picks[path])))
    elif arguments.json:
        found = {name: _summary(each, picks[name], savings[name], arguments) for name, each in tables.items()}
        print_json({"caches": [{"cache": name, **each} for name, each in found.items()]} if several else found[path])
    elif arguments.latex:
        from kernel_tuner_ext.analysis.latex import comment

        for name, each in tables.items():
            print(printable(f"{comment(name)}\n" * several + _latex(each, picks[name], savings[name], arguments)))
    else:
        for name, each in tables.items():
            _front.print_front(name, each, objectives, picks[name], arguments.reference, raw=arguments.parameters)
            if arguments.sweep:
                _front.print_sweeps(each)
            if savings[name]:
                _front.print_saving(each, objectives, savings[name])
    for path in filter(None, (arguments.output, arguments.plot, arguments.sweep_plot)):
        print(f"Wrote {path}", file=sys.stderr if arguments.json or arguments.latex or arguments.pick else sys.stdout)


def _refuse_idle_options(given: argparse.Namespace) -> None:
    """Raise for an option that would have no effect beside the others."""
    pick_alone, is_header = given.pick and not given.output, given.output and not given.output.lower().endswith(".json")
    faults = {
        "--prefix goes with -o FILE.h": given.prefix and not is_header,
        "--picks goes with --plot or --latex": given.picks and not (given.plot or given.latex),
        "--parameters is for the printed tables, so not with --json, --latex or --pick alone": given.parameters
        and (given.json or given.latex or pick_alone),
        "--axes goes with --plot": given.axes and not given.plot,
        "--title and --size go with --plot or --sweep-plot": (given.title is not None or given.size)
        and not (given.plot or given.sweep_plot),
        "--reference is for the hypervolume, which --latex does not show": given.reference
        and given.latex
        and not given.json,
        "--pick without -o prints that pick alone, so not with --latex, --sweep, --saving or --reference": pick_alone
        and (given.latex or given.sweep or given.saving or given.reference),
        "--pick, -o, --saving-from and --sweep-plot take one cache": len(set(given.caches)) > 1
        and (given.pick or given.output or given.sweep_plot or given.saving_from is not None),
    }
    if fault := next((text for text, holds in faults.items() if holds), None):
        raise InputError(f"{fault}.")


def _draw(
    tables: Mapping[str, pd.DataFrame], picks: Mapping[str, Mapping[str, Pick]], given: argparse.Namespace
) -> None:
    from kernel_tuner_ext import analysis

    (name, table), *others = tables.items()
    look, marked = {"title": given.title, "inches": given.size and tuple(given.size)}, picks if given.picks else {}
    if given.plot and (others or given.axes):
        analysis.plot_overlay(tables, given.plot, given.objective, axes=given.axes, picks=marked, **look)
    elif given.plot:
        analysis.plot_front(table, given.plot, given.objective, picks=marked.get(name), **look)
    if given.sweep_plot:
        analysis.plot_sweeps(table, given.sweep_plot, **look)


def _summary(
    table: pd.DataFrame, picks: Mapping[str, Pick], saving: Mapping[str, Pick], given: argparse.Namespace
) -> dict[str, Any]:
    from kernel_tuner_ext.analysis.sweeps import find_sweeps
    from kernel_tuner_ext.cli._front import summarise

    summary = summarise(table, given.objective, picks, given.reference)
    if given.sweep:
        summary["sweeps"] = [sweep.to_json() for sweep in find_sweeps(table)]
    if saving:
        summary["saving"] = {name: dataclasses.asdict(pick) for name, pick in saving.items()}
    return summary | ({"latex": _latex(table, picks, saving, given)} if given.latex else {})


def _latex(
    table: pd.DataFrame, picks: Mapping[str, Pick], saving: Mapping[str, Pick], given: argparse.Namespace
) -> str:
    from kernel_tuner_ext.analysis import latex

    parts = [latex.latex_picks(table, picks, given.objective)] if given.picks else []
    parts += [latex.latex_sweeps(table)] if given.sweep else []
    parts += [latex.latex_picks(table, saving, given.objective)] if saving else []
    return "\n\n".join(parts) or latex.latex_table(table, given.objective)
