"""A template, a sensor and a strategy are each one new file and one line in a registry.

The files are the examples of docs/extending.md.
"""

import importlib
import json
import re

import pytest
from support import ROOT

from kernel_tuner_ext.compiler import TEMPLATES
from kernel_tuner_ext.observers import SENSORS
from kernel_tuner_ext.search.registry import STRATEGIES
from kernel_tuner_ext.sketches import Sketch


@pytest.fixture
def example(tmp_path, monkeypatch):
    """Imports the example that follows a heading."""

    def load(heading, name):
        page = (ROOT / "docs/extending.md").read_text()
        (tmp_path / f"{name}.py").write_text(re.search(rf"(?s)# {heading}\n.*?```python\n(.*?)```", page)[1])
        monkeypatch.syspath_prepend(tmp_path)
        return importlib.import_module(name)

    return load


def tuned(kte, cache, workload, *options):
    status, _, errors = kte("tune", workload, "--cache", cache, "--backend", "opencl", "--no-plot", *options)
    assert status == 0, errors
    return list(json.loads(cache.read_text())["cache"].values())


def test_a_new_template_joins_the_space_the_cache_and_the_export(kte, example, tmp_path, monkeypatch):
    cache = tmp_path / "cache.json"
    (before,) = tuned(kte, cache, "relu:512", "--budget", 1)

    monkeypatch.setitem(TEMPLATES, "grid_stride", example("A template", "grid_stride").TEMPLATE)
    rows = tuned(kte, cache, "relu:512", "--budget", 4, "--no-drop")

    assert rows[0] == before | {"structure": "serial", "grid": 0}
    index = next(index for index, row in enumerate(rows) if row["structure"] == "grid_stride")
    assert rows[index]["time"] > 0
    assert kte("export", cache, "--record", index, "-o", tmp_path)[0] == 0
    assert json.loads((tmp_path / f"kernel{index}.json").read_text())["grid"] == [rows[index]["grid"], 1, 1]


def test_a_new_sensor_gives_an_energy_that_is_an_objective_and_is_confirmed(kte, example, tmp_path, monkeypatch):
    monkeypatch.setitem(SENSORS, "hwmon", (sensor := example("A sensor", "hwmon")).HwmonObserver)
    monkeypatch.setattr(sensor, "POWER_FILE", tmp_path / "power1_input")
    monkeypatch.setattr("kernel_tuner_ext.tuning.drift.LONG_WINDOW_S", 0.01)
    sensor.POWER_FILE.write_text("42000000\n")

    (row,) = tuned(kte, tmp_path / "cache.json", "matmul:192,192,192", "--budget", 1, "--observer", "hwmon")

    assert (row["hwmon_power"], row["confirmed"]) == (pytest.approx(42), True)
    assert row["hwmon_energy"] == pytest.approx(42 * row["sustained_time"] / 1000)
    assert json.loads(kte("pareto", tmp_path / "cache.json", "--json")[1])["objectives"] == ["time", "hwmon_energy"]


def test_a_new_strategy_is_known_to_the_command(kte, example, tmp_path, monkeypatch):
    monkeypatch.setitem(STRATEGIES, "first", f"{example('A strategy', 'first').__name__}:First")
    rows, space = (
        tuned(kte, tmp_path / "c.json", "relu:2", "--strategy", "first"),
        Sketch.from_workload("relu:2").space(),
    )
    assert list(map(space.config_of, rows)) == space.initial_configs
    assert len(rows) < space.size
