"""Where to go with a program's source that was given to a command for logs or caches."""

import argparse
from pathlib import Path

from kernel_tuner_ext.errors import InputError

_KERNEL = (
    "a kernel's source. Tune it from a script with `kernel_tuner_ext.tune_kernel(..., cache=FILE)`, and give that "
    "cache to `kte pareto` or `kte report`. A built program goes to `kte profile -- PROGRAM` or `kte measure`"
)
_PYTHON = (
    "a Python program. Use `kte measure -- python FILE` for its time and energy, `kte eval` for a reference and a "
    "candidate, and `kte tune --workload FILE NAME:SIZES` for its operators. A script that calls tune_kernel is run "
    "with python"
)
_POINTERS = dict.fromkeys((".cu", ".cuh", ".cl", ".hip", ".c", ".cpp"), _KERNEL) | {".py": _PYTHON}
_INPUTS = ("sources", "source", "caches", "cache", "files")  # the names that commands have for logs and caches
_RUN_PYTHON = ("eval", "compare")  # their reference and candidates may be Python programs


def refuse_source_files(command: str, arguments: argparse.Namespace) -> None:
    names = [*_INPUTS, *("reference", "candidate", "candidates") * (command in _RUN_PYTHON)]
    for value in (vars(arguments).get(name) or [] for name in names):
        for path in map(Path, [value] if isinstance(value, str) else value):
            pointer = _POINTERS.get(path.suffix.lower())
            if pointer and path.is_file() and not (pointer == _PYTHON and command in _RUN_PYTHON):
                raise InputError(f"`kte {command}` does not take {path}, which is {pointer}.")
