"""The user's own headers that a source includes. A cache holds their hashes, not their text."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernel_tuner_ext.core.candidate import digest_of

_INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


def header_digests(text: str, compiler_options: Sequence[str]) -> dict[str, str]:
    """Of those in the current folder or in one that the options name, included directly or not, or by an option."""
    folders = map(Path, _values(compiler_options, "-I|-isystem|-iquote|-idirafter|--include-path"))
    forced = (f'#include "{name}"\n' for name in _values(compiler_options, "-include|--pre-include"))
    return dict(_headers("".join(forced) + text, [Path(), *folders], set()))


def _values(options: Sequence[str], flags: str) -> Iterator[str]:
    for before, option in zip(["", *options], options, strict=False):
        if re.fullmatch(flags, before):
            yield option
        elif match := re.fullmatch(rf"(?:{flags})[=\s]*(.+)", option):
            yield match[1]


def _headers(text: str, folders: Sequence[Path], seen: set[Path]) -> Iterator[tuple[str, str]]:
    for name in _INCLUDE.findall(text):
        path = next((found.resolve() for folder in folders if (found := folder / name).is_file()), None)
        if path is not None and path not in seen:
            seen.add(path)
            content = path.read_text(errors="replace")
            yield name, digest_of(content)
            yield from _headers(content, [path.parent, *folders], seen)
