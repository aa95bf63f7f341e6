"""One candidate's trial: the checks, then the timing in alternating rounds, then energy."""

import contextlib
import itertools
import random
import re
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.workflows.evaluation.forks import Ended, Fork
from kernel_tuner_ext.workflows.evaluation.result import EvalOptions, Evaluation, Source
from kernel_tuner_ext.workflows.evaluation.speedup import conclude

_ROUNDS, _FEWEST_TRIALS, _MOST_TRIALS = 8, 8, 1000
"""Eight rounds give an interval that is 15% wider than endless ones of the same scatter would."""

_TIMING_S = 1.5
"""For the rounds of both sides together, by default."""

_REPEATS, _REMEMBERED = 5, 0.5
"""A candidate that takes under this share of its time on so many repeats of its inputs does not compute them."""

_REASON_CHARACTERS = 4000


class Rejected(Exception):
    """The candidate has failed."""

    def __init__(self, verdict: str, reason: str, difference: dict[str, Any] | None = None) -> None:
        self.verdict, self.reason, self.difference = verdict, reason, difference


@dataclass
class Clock:
    """What is left of a candidate's time limit. It runs only during calls."""

    left_s: float

    def call(self, fork: Fork, method: str, *arguments: Any) -> dict[str, Any]:
        """Raises `Rejected` for a failure or an ended process."""
        fork.wait_until_started()
        start = time.monotonic()
        try:
            reply = fork.call(method, *arguments, timeout=self.left_s)
        except Ended as error:
            raise Rejected(
                error.verdict, _with_output(f"{str(error)[0].upper()}{str(error)[1:]}.", error.output)
            ) from None
        finally:
            self.left_s -= time.monotonic() - start
        if "verdict" in reply:
            is_build = reply["verdict"] == "compile error"
            raise Rejected(reply["verdict"], _with_output(reply["reason"], fork.end()["output"] if is_build else ""))
        return reply


def _with_output(reason: str, output: str) -> str:
    """A compiler's error lines come first, since its command line alone can fill a screen."""
    first, *rest = f"{reason}\n{output}".strip().splitlines()
    errors = [n for n, line in enumerate(rest) if re.search(r"\berror\b.*:", line)]
    if errors and "Error building extension" in first:
        first, rest = first.partition(": [")[0], rest[errors[0] :]
    return "\n".join([first, *rest])[:_REASON_CHARACTERS]


class Judge:
    """`start` gives a new process for "Side" or "Reference". The result is filled in as far as the candidate gets."""

    def __init__(
        self,
        start: Callable[[str], AbstractContextManager[Fork]],
        sources: tuple[Source, Source],
        folder: Path,
        options: EvalOptions,
        clock: Clock,
        result: Evaluation,
    ) -> None:
        self._start, self._sources, self._outputs, self._options = start, sources, str(folder / "outputs"), options
        self._clocks, self._result = {"reference": Clock(options.timeout), "candidate": clock}, result
        self._seeds, self._forks = partial(random.Random(result.seed).randrange, 1 << 31), dict[str, Fork]()

    def run(self, *, is_cpu: bool, energy_absent: str | None) -> None:
        with contextlib.ExitStack() as self._exits:
            for name, kind in (("reference", "Reference"), ("candidate", "Side")):
                self._forks[name] = self._exits.enter_context(self._start(kind))
            self._result.compiled = True
            self._together(("load", self._sources[0], None), ("load", *self._sources))
            self._check("On the first inputs", in_place=False)
            self._check("On new values at the same addresses", in_place=True)
            self._check_signed()
            rounds = self._rounds()
            self._refuse_remembering(rounds)
            for name, side in (("reference", self._result.reference), ("candidate", self._result.candidate)):
                vars(side).update({"energy_absent": energy_absent} if energy_absent else self._alone(name, "energy"))
        conclude(self._result, *rounds, is_cpu=is_cpu)

    def _call(self, name: str, method: str, *arguments: Any) -> dict[str, Any]:
        try:
            return self._clocks[name].call(self._forks[name], method, *arguments)
        except Rejected as error:
            if name == "candidate":
                raise
            where = self._sources[0].path or "The reference"
            raise InputError(f"{where} fails by itself, so nothing can be judged against it. {error.reason}") from None

    def _alone(self, name: str, method: str, *arguments: Any) -> dict[str, Any]:
        """The other side is stopped meanwhile."""
        with self._forks["candidate" if name == "reference" else "reference"].paused():
            return self._call(name, method, *arguments)

    def _together(self, reference: Sequence[Any], candidate: Sequence[Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """A call on each side at once, since opening a GPU and its libraries takes seconds."""
        with ThreadPoolExecutor(1) as thread:
            found = thread.submit(self._call, "candidate", *candidate)
            try:
                return self._call("reference", *reference), found.result()
            except BaseException:
                self._forks["candidate"].end()
                raise

    def _check(self, lead: str, *, in_place: bool) -> None:
        inputs = self._seeds(), False, in_place
        expected, found = self._together(("expect", *inputs), ("answer", *inputs, self._outputs))
        self._compare(lead, expected, found)
        self._tolerances = expected["tolerances"]

    def _check_signed(self) -> None:
        seed = self._seeds()
        try:
            expected = self._call("reference", "expect", seed, True, False)
        except InputError:  # it takes only positive inputs, and an assertion on a GPU is fatal
            self._forks["reference"] = self._exits.enter_context(self._start("Reference"))
            self._call("reference", "load", self._sources[0], None)
            self._call("reference", "expect", seed, False, False)
            return
        found = self._call("candidate", "answer", seed, True, False, self._outputs)
        self._compare("On inputs of both signs", expected, found)

    def _compare(self, lead: str, expected: dict[str, Any], found: dict[str, Any]) -> None:
        if changed := sorted(set(found["changed"]) - set(expected["changed"])):
            raise Rejected("changed input", f"It changes input {changed[0]}, which the reference leaves as it is.")
        if wrong := self._call("reference", "compare", found, self._outputs):
            raise Rejected("wrong answer", f"{lead}: {wrong['reason']}", wrong.get("difference"))

    def _round(self, seeds: Sequence[int], order: Sequence[str] = ("reference", "candidate")) -> list[list[float]]:
        """The reference's times and the candidate's, on the same inputs."""
        replies = {name: self._alone(name, "time", seeds) for name in order}
        for expected, found in zip(replies["reference"]["samples"], replies["candidate"]["samples"], strict=True):
            is_alike = list(map(len, found)) == list(map(len, expected))
            triples = zip(found, expected, self._tolerances, strict=True) if is_alike else ()
            # The tolerance is that of other inputs, whose outputs may have been smaller.
            if not is_alike or not all(np.allclose(a, b, 2 * r, 2 * t, equal_nan=True) for a, b, (t, r) in triples):
                raise Rejected(
                    "wrong answer", "It passes the first checks, and then gives wrong results while it is timed."
                )
        return [replies[name]["times"] for name in ("reference", "candidate")]

    def _rounds(self) -> tuple[list[list[float]], ...]:
        self._round([self._seeds()])  # which allocates
        start = time.monotonic()
        self._round([self._seeds(), self._seeds()])
        pair_s = (time.monotonic() - start) / 2
        wanted = self._options.trials or min(int(_TIMING_S / pair_s), _MOST_TRIALS)
        trials = max(_FEWEST_TRIALS, min(wanted, int(self._clocks["candidate"].left_s / 2 / pair_s)))
        found = [
            self._round([self._seeds() for _ in range(n, trials, _ROUNDS)], ("reference", "candidate")[:: (-1) ** n])
            for n in range(_ROUNDS)
        ]
        return tuple(map(list, zip(*found, strict=True)))

    def _refuse_remembering(self, rounds: Sequence[Sequence[Sequence[float]]]) -> None:
        """Energy is measured on repeated inputs. A CPU learns those a little too, as the reference shows.

        A round's first call is slow, and may be its only one. So the repeats are followed by as many new inputs.
        """
        for _ in range(2):  # the host may have been busy
            found = self._round([self._seeds()] * _REPEATS + [self._seeds() for _ in range(_REPEATS)])
            usual, own = (
                statistics.median(times[1:_REPEATS]) / min(itertools.chain(times[_REPEATS:], *earlier))
                for times, earlier in zip(found, rounds, strict=True)
            )
            if own >= _REMEMBERED * min(usual, 1):
                return
        raise Rejected("remembered result", f"It is {1 / own:.1f} times as fast on inputs that it has seen before.")
