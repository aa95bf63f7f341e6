"""The links, imports, commands and flags of today's manual and of every release's work, and its examples run."""

import argparse
import ast
import gzip
import importlib.util
import inspect
import re
import runpy
import shlex
import shutil
import sys

import pytest
from support import ROOT, run_script

from kernel_tuner_ext.cli import build_parser

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RELEASED = sorted(ROOT.glob("tests/released/*.md"))
SCRIPT_FOLDERS = ("analysis", "benchmarks", "observers", "tuning_scripts")
OTHERS_FLAGS = {"--check", "--print-details"}  # of an exported project, and of ncu
NEEDS_MORE = re.compile(
    r"--within|--prior|--to |configurations\.csv|(resnet|gemm)\.json|profiled|sweep|(measurements|products)/"
    r"|^cd |cmake|^build/"
)
"""Examples for which a reader brings an energy sensor, a compiler or data."""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def prose_of(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def commands(page):
    """In a console's block, the lines without a prompt are output."""
    found = re.findall(r"^```(sh|console)\n(.*?)^```", page.read_text().replace("\\\n", ""), re.MULTILINE | re.DOTALL)
    lines = ((kind, line) for kind, block in found for line in block.splitlines())
    return [line.removeprefix("$ ") for kind, line in lines if kind == "sh" or line.startswith("$ ")]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def words_of(line):
    """A command's words, without its environment, its comment, its optional parts' brackets and another program."""
    line = re.sub(r"^(\$ |\w+=\S+ )+", "", line).partition(" -- ")[0].replace("--record I", "--record 0")
    return shlex.split(re.sub(r"\[(-[^]]*)\]", r"\1", line).replace("--power-cap W", "--power-cap 250"), comments=True)


def flags_of(parser):
    """Those of its commands too."""
    choices = (action.choices for action in parser._actions if isinstance(action.choices, dict))
    return set(parser._option_string_actions).union(*(flags_of(each) for found in choices for each in found.values()))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_and_named_files_exist(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
    scripts = re.findall(r"\b(?<!/)((?:analysis|benchmarks|tests|tuning_scripts)/[\w/]+\.py)", page.read_text())
    assert [script for script in scripts if not (ROOT / script).exists()] == []


@pytest.mark.parametrize("page", PAGES + RELEASED, ids=lambda page: page.name)
def test_commands_parse(page):
    parser, targets = build_parser(), re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for program, *words in filter(None, map(words_of, commands(page))):
        if program == "kte":
            assert parser.parse_args(words).run
        elif program == "make":
            assert words[0] in targets
        elif words[:2] == ["-m", "pytest"]:
            assert (ROOT / words[2]).exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_flags_in_prose_and_tables_exist(page):
    scripts = (script.read_text() for folder in SCRIPT_FOLDERS for script in ROOT.glob(f"{folder}/*.py"))
    known = flags_of(build_parser()).union(*(re.findall(r'"(--[\w-]+)"', text) for text in scripts))
    spans = re.findall(r"`([^`]+)`", prose_of(page))
    shown = {flag for span in spans if span.startswith(("-", "kte ")) for flag in re.findall(r"--[a-z][\w-]*", span)}
    assert shown - known - OTHERS_FLAGS == set()


class Parsed(BaseException):
    """Stops a script once it has accepted its arguments."""


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES + RELEASED, ids=lambda page: page.name)
def test_scripts_start_and_accept_their_flags(page, monkeypatch, in_tmp_path):
    parse = argparse.ArgumentParser.parse_args

    def parse_and_stop(*arguments):
        parse(*arguments)
        raise Parsed

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
    for program, *words in filter(None, map(words_of, commands(page))):
        if program != "python" or words[:2] == ["-m", "pytest"]:
            continue
        script, *words = [f"{words[1].replace('.', '/')}/__main__.py", *words[2:]] if words[0] == "-m" else words
        if "import torch" in (ROOT / script).read_text() and not importlib.util.find_spec("torch"):
            continue
        with monkeypatch.context() as patch, pytest.raises(Parsed):
            patch.setattr(sys, "argv", [script, *words])
            patch.syspath_prepend((ROOT / script).parent)
            runpy.run_path(str(ROOT / script), run_name="__main__")


@pytest.mark.parametrize("page", PAGES + RELEASED, ids=lambda page: page.name)
def test_imports_work_and_calls_fit_their_signatures(page):
    for block in blocks(page, "python"):
        nodes, names = list(ast.walk(ast.parse(block))), {}
        for node in nodes:
            if isinstance(node, ast.Import | ast.ImportFrom) and "kernel_tuner_ext" in ast.unparse(node):
                exec(ast.unparse(node), names)
        for call in (node for node in nodes if isinstance(node, ast.Call)):
            called = ast.unparse(call.func)
            if re.fullmatch(r"[\w.]+", called) and called.split(".")[0] in names and not called.endswith("Error"):
                keywords = {keyword.arg: None for keyword in call.keywords if keyword.arg}
                inspect.signature(eval(called, names)).bind_partial(*call.args, **keywords)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["analysis", "export", "models", "operators", "sketches", "tutorial"])
def test_examples_run(name, kte, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("sketches", "caches"):
        shutil.copytree(ROOT / folder, folder)
    (tmp_path / "out").mkdir()
    sample = gzip.decompress((ROOT / "caches/conv2d_h100.json.gz").read_bytes())
    (tmp_path / "A100.json").write_bytes(sample.replace(b"H100", b"A100"))
    for file in ("cache.json", "H100.json", *(["out/conv2d.json"] if name == "export" else [])):
        (tmp_path / file).write_bytes(sample)
    page = ROOT / f"docs/{name}.md"
    runnable = [shlex.split(line, comments=True) for line in commands(page) if not NEEDS_MORE.search(line)]
    assert runnable
    for program, *words in runnable:
        if program == "python":
            run_script(*words, cwd=tmp_path)
        else:
            backend = [] if "--backend" in words else ["--backend", "opencl"]
            status, _, errors = kte(*words, *(["--budget", 1, *backend] if words[0] == "tune" else []))
            assert status == 0, errors
    for block in blocks(page, "python") if name != "sketches" else ():
        exec(block, {})


@pytest.mark.slow
def test_the_readmes_examples_run_outside_the_checkout(kte, in_tmp_path, tmp_path, monkeypatch):
    pytest.importorskip("triton")
    if not pytest.importorskip("torch").cuda.is_available():
        monkeypatch.setenv("TRITON_INTERPRET", "1")
    for program, *words in map(words_of, commands(PAGES[0])):
        if program == "kte":
            status, _, errors = kte(*words, *(["--budget", 2] if words[0] == "tune" else []))
            assert status == 0, errors
    checks = "assert torch.equal(y, 2 * a) and torch.allclose(c.float(), a.float() @ b.float(), rtol=2e-3, atol=0.01)"
    (tmp_path / "readme.py").write_text("\n".join([*blocks(PAGES[0], "python"), checks]))
    assert " ms" in run_script(tmp_path / "readme.py", cwd=tmp_path)
