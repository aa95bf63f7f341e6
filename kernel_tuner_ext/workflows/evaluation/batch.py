"""Judging many pairs. Each result is stored as soon as it is known, so the same command goes on after a kill."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from kernel_tuner_ext import __version__
from kernel_tuner_ext.core.candidate import digest_of
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.files import PathLike, read_text, write_text
from kernel_tuner_ext.workflows.evaluation.evaluator import Evaluator
from kernel_tuner_ext.workflows.evaluation.pairs import Pair
from kernel_tuner_ext.workflows.evaluation.result import EvalOptions, Evaluation, Source

BAD_REFERENCE = "bad reference"

_RETRIED = (BAD_REFERENCE, "out of memory")
"""These may be another program's doing, so they are tried again."""


def evaluate_pairs(
    pairs: Sequence[Pair],
    folder: PathLike,
    options: EvalOptions | None = None,
    on_result: Callable[[Pair, Evaluation], None] = lambda pair, result: None,
) -> dict[str, Evaluation]:
    """Judge every pair that has no result in the folder for the same files, options and device.

    Args:
        pairs: From `find_pairs`.
        folder: Its `results/` gets a file for each pair.
        options: How to judge.
        on_result: Hears of each new result.

    Returns:
        The results by the pairs' names, in their order. If a reference fails, the verdict is "bad reference".

    Example:
        >>> results = evaluate_pairs(find_pairs("problems", "candidates"), "out/eval")  # doctest: +SKIP
    """
    if Path(folder).exists() and not Path(folder).is_dir():
        raise InputError(f"{folder} is a file. Give a folder for the results.")
    with contextlib.ExitStack() as exits:
        evaluator = Evaluator(options)
        threads = exits.enter_context(ThreadPoolExecutor(evaluator.capacity, "kte-eval"))
        exits.enter_context(evaluator)  # it is closed first, which ends what the threads wait for
        exits.callback(threads.shutdown, wait=False, cancel_futures=True)
        judged = dataclasses.replace(evaluator.options, hardware=evaluator.options.hardware is not None)

        def judge(pair: Pair) -> tuple[Evaluation, bool]:
            sources = Source.read(pair.reference), Source.read(pair.candidate)
            key = digest_of(__version__, evaluator.device_name, repr(judged), pair.name, *(x.text for x in sources))
            if (stored := _stored(path := Path(folder, "results", f"{key}.json"))) is not None:
                return stored, False
            try:
                result = evaluator.evaluate(*sources)
            except InputError as error:
                result = Evaluation(BAD_REFERENCE, reason=str(error), device=evaluator.device_name, l2=judged.l2)
            write_text(path, json.dumps({"name": pair.name, "result": result.as_json()}))
            return result, True

        futures = {threads.submit(judge, pair): pair for pair in pairs}
        for future in as_completed(futures):
            result, is_new = future.result()
            if is_new:
                on_result(futures[future], result)
    return {pair.name: future.result()[0] for future, pair in futures.items()}


def _stored(path: Path) -> Evaluation | None:
    try:
        result = Evaluation.from_json(json.loads(read_text(path))["result"])
    except (ValueError, KeyError, TypeError):  # there is none, or it is damaged
        return None
    return None if result.verdict in _RETRIED else result


def shares(results: Sequence[Evaluation]) -> dict[str, float | int]:
    """How many candidates were judged, and the shares of those that compiled, are right, and are right and faster."""
    judged = [each for each in results if each.verdict != BAD_REFERENCE]
    tests = {
        "compiled": lambda x: x.compiled,
        "correct": lambda x: x.correct,
        "faster": lambda x: x.verdict == "faster",
    }
    return {"judged": len(judged)} | {
        name: sum(map(test, judged)) / max(len(judged), 1) for name, test in tests.items()
    }
