"""The pages that MkDocs adds to docs/: the README, the changelog, and a reference made from the code."""

import argparse
import importlib
import inspect
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

from kernel_tuner_ext.cli import build_parser

ROOT = Path(__file__).parent.parent
PACKAGE = "kernel_tuner_ext"
MODULES = ("", ".analysis", ".caches", ".observers", ".search", ".sketches", ".workflows.network")
"""Those whose `__all__` the reference lists."""


def on_files(files: Files, config: MkDocsConfig) -> Files:
    os.environ["COLUMNS"] = "110"  # argparse folds its help to this
    pages = {
        "index.md": _linked(ROOT / "README.md"),
        "changelog.md": _linked(ROOT / "CHANGELOG.md"),
        "commands.md": "\n\n".join(["# Commands", *_commands(build_parser())]),
        "api.md": "\n\n".join(["# Python names", *(part for name in MODULES for part in _names(PACKAGE + name))]),
    }
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    return files


def _linked(path: Path) -> str:
    return path.read_text().replace("](docs/", "](").replace("](CHANGELOG.md", "](changelog.md")


def _commands(parser: argparse.ArgumentParser) -> Iterator[str]:
    yield f"## {parser.prog}\n\n```text\n{parser.format_help()}```"
    for action in parser._actions:
        for command in action.choices.values() if isinstance(action.choices, dict) else ():
            yield from _commands(command)


def _names(module_name: str) -> Iterator[str]:
    yield f"## {module_name}"
    module = importlib.import_module(module_name)
    for name in sorted(module.__all__):
        value = getattr(module, name)
        if callable(value) and getattr(value, "__module__", "").startswith(PACKAGE):
            yield f"### {name}"
            yield from _described(name, value)
            for member in vars(value) if inspect.isclass(value) else ():
                if not member.startswith("_") and callable(method := getattr(value, member)) and method.__doc__:
                    yield from _described(f"{name}.{member}", method)


def _described(name: str, value: Any) -> Iterator[str]:
    """The signature without its types, the docstring's prose, and its sections as they are laid out."""
    signature = inspect.signature(value if inspect.isroutine(value) or inspect.isclass(value) else value.__call__)
    plain = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    yield f"**`{name}{inspect.Signature(plain)}`**"
    prose, *sections = re.split(r"^(?=(?:Args|Attributes|Returns|Example):$)", inspect.getdoc(value) or "", flags=re.M)
    yield prose
    if sections:
        yield f"```text\n{''.join(sections)}\n```"
