"""The one command for all benchmarks."""

import importlib.util
import subprocess
import sys

import pytest
from support import ROOT, run_script


@pytest.fixture
def benchmarks():
    spec = importlib.util.spec_from_file_location("run", ROOT / "benchmarks/run.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def test_a_part_is_kept_with_its_machine_only_if_it_succeeds(benchmarks, tmp_path):
    benchmarks.PARTS |= {"good": "-c print(6*7)", "bad": "-c 1/0"}
    assert [benchmarks.run(name, None, tmp_path) for name in ("good", "bad")] == [True, False]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad.unfinished.txt", "good.txt"]
    kept = (tmp_path / "good.txt").read_text()
    assert all(text in kept for text in ("GPU: ", "CPU: ", "numpy 2", "\n42\n"))


def test_a_finished_part_is_not_repeated(tmp_path):
    (tmp_path / "overhead.txt").touch()
    assert "done before" in run_script("benchmarks/run.py", "overhead", "-o", tmp_path, cwd=tmp_path)


def test_a_part_says_what_it_lacks(tmp_path):
    command = [sys.executable, ROOT / "benchmarks/run.py", "models", "--corpus", "nowhere"]
    finished = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (finished.returncode, "needs --corpus" in finished.stdout) == (1, True)


def test_every_part_has_its_script_and_its_place_in_the_figures(benchmarks):
    figures = (ROOT / "docs/figures.md").read_text()
    for name, command in benchmarks.PARTS.items():
        assert (ROOT / command.removeprefix("-m ").split()[0]).exists()
        assert f"`{name}`" in figures
