"""The time estimates' constants are what the committed script gives for the committed measurements."""

import json
import runpy

import numpy as np
import pytest
from support import ROOT

from kernel_tuner_ext.caches import read_document
from kernel_tuner_ext.compiler.templates import prior
from kernel_tuner_ext.compiler.templates.estimate import CONSTANTS_FILE
from kernel_tuner_ext.sketches import Sketch


@pytest.mark.slow
def test_the_script_reproduces_the_constants():
    script = runpy.run_path(ROOT / "benchmarks/fit_estimates.py")
    fitted, committed = script["fit_all"](script["MEASURED"]), json.loads(CONSTANTS_FILE.read_text())
    assert fitted.keys() == committed.keys()
    for template, constants in committed.items():
        assert fitted[template] == pytest.approx(constants, rel=0.02), template  # three digits are stored


@pytest.mark.slow
def test_the_prior_is_what_its_script_gives(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    script = runpy.run_path(ROOT / "benchmarks/fit_prior.py")
    names, *arrays = script["fitted"](sorted(script["MEASURED"].iterdir())).values()
    fitted, rows = (
        prior.Trees(names, *map(np.array, arrays)),
        list(script["rows_of"](ROOT / "caches/conv2d_h100.json.gz")),
    )
    factors = [[trees.log_factor(prior.inputs_of(*row[:3])) for row in rows] for trees in (fitted, prior._trees())]
    assert np.corrcoef(factors)[0, 1] > 0.9  # another scikit-learn draws other trees


@pytest.mark.slow
def test_no_cache_that_the_models_are_judged_on_has_a_shape_that_was_fitted():
    def shapes(folder):
        return {Sketch.from_header(read_document(path).header).workload for path in folder.rglob("*.json.gz")}

    fitted, judged = shapes(ROOT / "caches/estimates"), shapes(ROOT / "caches/models")
    assert len(fitted) > 10 and len(judged) > 10 and not fitted & judged
