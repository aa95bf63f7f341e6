"""Finding each candidate's reference in a folder, or in two, by their names."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.files import PathLike
from kernel_tuner_ext.workflows.evaluation.result import Source

_ROLE = re.compile(r"refs?|references?|new|candidates?|custom|kernels?|models?|original|problems?|solutions?")
"""Words of a name that tell the two sides apart, and not the problems."""

_KERNELBENCH = re.compile(r"level_(\d+)_problem_(\d+)_sample_\d+")
_MAX_FILES = 100_000


class Pair(NamedTuple):
    """`name` is the candidate's path within its folder."""

    name: str
    reference: Path
    candidate: Path


def find_pairs(references: PathLike, candidates: PathLike | None = None) -> list[Pair]:
    """A candidate belongs to the reference whose name is the longest beginning of its own, or to the only one.

    In a single folder, references are the files with `get_inputs` and without `ModelNew`. Files that name no `ModelNew`
    and belong to no reference are taken for helper modules.
    """
    first, second = Path(references), Path(candidates or references)
    texts = {path: Source.read(path).text for path in dict.fromkeys([*_files(first), *_files(second)])}
    is_new = {path: bool(re.search(r"\bModelNew\b", text)) for path, text in texts.items()}
    known = [
        path
        for path in _files(first)
        if re.search(r"\bget_inputs\b", texts[path]) and not (is_new[path] and first == second)
    ]
    if not known:
        raise InputError(f"{references} has no reference: a Python file with Model and get_inputs.")
    words, pairs = {path: _words(path, first) for path in known}, []
    for path in (each for each in _files(second) if each not in words):
        fitting = _fitting(path, _words(path, second), words)
        if fitting or is_new[path]:
            fitting = fitting or known[:1] * (len(known) == 1 and not _names_another(path, known[0]))
            if len(fitting) != 1:
                found = f"fits {fitting[0]} and {fitting[1]}" if fitting else "fits no reference"
                raise InputError(f"{path} {found}. Begin its name with that of its reference, as in relu_new.py.")
            if is_new[path] or words[fitting[0]] or _ROLE.search(path.stem):
                pairs.append(Pair(str(path.relative_to(second)) if second.is_dir() else path.name, fitting[0], path))
    if not pairs:
        raise InputError(f"{second} has no candidate: a Python file with ModelNew.")
    return pairs


def _names_another(candidate: Path, reference: Path) -> bool:
    """Of a candidate that does not fit the reference: whether both have KernelBench's numbers."""
    return bool(_KERNELBENCH.match(candidate.stem) and re.match(r"\d+_", reference.name))


def _files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        return [folder]
    found = []
    for path in folder.rglob("*.py"):
        if not any(part.startswith((".", "__")) for part in path.relative_to(folder).parts):
            found.append(path)
        if len(found) > _MAX_FILES:
            raise InputError(f"{folder} has over {_MAX_FILES:,} Python files. Give the folder of the pairs alone.")
    return sorted(found, key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(9), str(path)))


def _words(path: Path, folder: Path) -> list[str]:
    name = str(path.relative_to(folder).with_suffix("")) if folder.is_dir() else ""
    return [word for word in re.findall(r"[^\W_]+", name.lower()) if not _ROLE.fullmatch(word)]


def _fitting(path: Path, own: Sequence[str], words: dict[Path, list[str]]) -> list[Path]:
    if run := _KERNELBENCH.match(path.stem):  # its references are level1/19_ReLU.py and so on
        levels = {each: re.fullmatch(r"level(\d+)", each.absolute().parent.name) for each in words}
        return [
            x for x, level in levels.items() if x.name.startswith(f"{run[2]}_") and (not level or level[1] == run[1])
        ]
    fitting = [each for each, theirs in words.items() if list(own[: len(theirs)]) == theirs]
    return [each for each in fitting if len(words[each]) == max(len(words[other]) for other in fitting)]
