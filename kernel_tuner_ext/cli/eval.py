"""Judge a candidate kernel against a PyTorch reference: is it right, is it faster, and why?"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernel_tuner_ext.cli import _evaluation, _options
from kernel_tuner_ext.cli._output import print_json, print_table, printable, quantity
from kernel_tuner_ext.errors import InputError

if TYPE_CHECKING:
    from kernel_tuner_ext.workflows.evaluation.result import Evaluation

_FOLDER = "eval_results"
_REASON_CHARACTERS = 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("reference", metavar="REFERENCE", help="a file with Model and get_inputs, or a folder of them, or of pairs")
    add("candidate", nargs="?", metavar="CANDIDATE", help="a file with ModelNew, or a folder of them")
    add("-o", "--output", metavar="DIR", help=f"for a batch's results, table and page (default: {_FOLDER})")
    add("--json", action="store_true", help="print everything as JSON")
    add("--trials", type=_options.count, metavar="N", help="timed calls of each side (default: for about a second)")
    add("--seed", type=int, metavar="N", help="of the inputs (default: a new one)")
    _evaluation.add_options(parser)


def run(arguments: argparse.Namespace) -> int:
    """The status is 1 if a candidate is not right."""
    from kernel_tuner_ext.signals import exiting_on_termination

    paths = [Path(each) for each in (arguments.reference, arguments.candidate) if each]
    if len(paths) == 1 and not paths[0].is_dir():
        raise InputError(f"{paths[0]} is no folder of pairs. Give the reference's file, and then the candidate's.")
    with exiting_on_termination():
        return (_batch if arguments.output or any(map(Path.is_dir, paths)) else _single)(arguments)


def _single(arguments: argparse.Namespace) -> int:
    from kernel_tuner_ext.workflows.evaluation.evaluator import Evaluator
    from kernel_tuner_ext.workflows.evaluation.result import Source

    sources = Source.read(arguments.reference), Source.read(arguments.candidate)
    with Evaluator(_evaluation.options_of(arguments)) as evaluator:
        result = evaluator.evaluate(*sources)
    if arguments.json:
        print_json(result.as_json())
    elif result.correct:
        _print_measured(result)
    else:
        print(printable(f"{result.verdict.capitalize()}. {result.reason}"))
    return int(not result.correct)


def _range(key: str, interval: Any) -> str:
    return " to ".join(quantity(key, each) for each in interval or ())


def _print_measured(result: Evaluation) -> None:
    sides = {"Reference": result.reference, "Candidate": result.candidate}
    headings, rows = (
        ["", "Time", "90% interval"],
        [[name, quantity("time", x.time), _range("time", x.time_interval)] for name, x in sides.items()],
    )
    if any(side.energy for side in sides.values()):
        headings += ["Energy", "90% interval", "Power"]
        for row, side in zip(rows, sides.values(), strict=True):
            row += [
                quantity("energy", side.energy),
                _range("energy", side.energy_interval),
                quantity("power", side.power),
            ]
    low, high = result.speedup_interval or (0, 0)
    verdict = "a tie" if result.verdict == "tie" else result.verdict
    title = f"Right, and {verdict}: {result.speedup:.2f}× ({low:.2f} to {high:.2f})"
    print_table(f"{title} on {result.device}, with a {result.l2} L2 cache", headings, rows)
    for kind in ("energy", "counters"):
        for reason in dict.fromkeys(filter(None, (getattr(side, f"{kind}_absent") for side in sides.values()))):
            print(printable(f"No {kind}: {reason}"))
    if profiled := {name: side.counters for name, side in sides.items() if side.counters}:
        from kernel_tuner_ext.cli import _profiles
        from kernel_tuner_ext.counters.profiles import Profile

        profiles = [
            Profile(name, x["counters"], emulated=x["emulated"], metrics=x["metrics"]) for name, x in profiled.items()
        ]
        _profiles.print_groups(profiles, ())
        for profile in profiles:
            _profiles.print_diagnosis(profile)


def _batch(arguments: argparse.Namespace) -> int:
    from kernel_tuner_ext.workflows.evaluation.batch import evaluate_pairs, shares
    from kernel_tuner_ext.workflows.evaluation.pairs import Pair, find_pairs
    from kernel_tuner_ext.workflows.evaluation.report import write_reports

    def note(pair: Pair, result: Evaluation) -> None:
        print(printable(f"{pair.name}: {result.verdict}"), file=sys.stderr)

    pairs, folder = find_pairs(arguments.reference, arguments.candidate), arguments.output or _FOLDER
    results = evaluate_pairs(pairs, folder, _evaluation.options_of(arguments), note)
    found = shares(list(results.values()))
    if arguments.json:
        print_json({"results": [{"name": name, **each.as_json()} for name, each in results.items()], **found})
    else:
        columns = ("Candidate", "Verdict", "Speed-up", "Time", "Energy", "Reason")
        print_table(f"On {next(iter(results.values())).device}", columns, (_line(*each) for each in results.items()))
        right = f"{found['correct']:.0%} are right, and {found['faster']:.0%} are right and faster"
        print(f"Of {found['judged']} candidates, {found['compiled']:.0%} compile, {right}.")
    print("Wrote", " and ".join(map(str, write_reports(results, folder))), file=sys.stderr)
    return int(not all(each.correct for each in results.values()))


def _line(name: str, result: Evaluation) -> list[str]:
    costs = (quantity(key, getattr(result.candidate, key)) for key in ("time", "energy"))
    reason = (result.reason or "").partition("\n")[0]
    brief = reason if len(reason) <= _REASON_CHARACTERS else reason[: _REASON_CHARACTERS - 3] + "..."
    return [name, result.verdict, f"{result.speedup:.2f}×" if result.speedup else "", *costs, brief]
