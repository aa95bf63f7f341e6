"""Anchors, confirmation and kernels that change their arguments, with a stand-in for NVML."""

import itertools
from types import SimpleNamespace

import pytest
from support import c_tuning, needs, stand_in

from kernel_tuner_ext import tune_kernel
from kernel_tuner_ext.caches import read_document
from kernel_tuner_ext.errors import KteWarning
from kernel_tuner_ext.observers import EnergyObserver, SustainedObserver
from kernel_tuner_ext.tuning.anchor import Anchor
from kernel_tuner_ext.tuning.confirmation import unconfirmed_candidates
from kernel_tuner_ext.tuning.runner import PipelinedRunner

pytestmark = pytest.mark.usefixtures("in_tmp_path", "without_cupy")


def scripted_sensor(first_readings, true_values):
    class Scripted(SustainedObserver):
        units = {"nvml_energy": "J"}  # noqa: RUF012
        seen = ()

        def poll(self, load):
            return True

        def finish(self, load):
            x, is_first = self.params["x"], self.params["x"] not in self.seen
            self.seen += (x,)
            return {"nvml_energy": (first_readings if is_first else true_values)[x], "order": list(self.seen)}

    return Scripted()


@needs("g++")
def test_a_lucky_reading_does_not_stay_on_the_front():
    sensor = scripted_sensor([5.0, 3.0, 4.0, 9.0], [5.0, 6.0, 4.0, 9.0])
    options = {"observers": [sensor], "objectives": {"time": False, "nvml_energy": False}, "cache": "c.json"}
    rows, env = tune_kernel(
        **c_tuning(tune_params={"x": [0, 1, 2, 3]}), **options, metrics={"mj": "1000 * nvml_energy"}
    )
    assert [row["x"] for row in env["best_config"]] == [0, 2]
    assert [(row["mj"], row.get("confirmed")) for row in rows] == [(5e3, True), (6e3, True), (4e3, True), (9e3, None)]
    assert rows[2]["order"] == [0, 1, 2, 3, 0, 1, 1, 0, 2, 2]
    assert (
        tune_kernel(**c_tuning(tune_params={"x": [0, 1, 2, 3]}), **options)[0][2]["timestamp"] == rows[2]["timestamp"]
    )


@needs("g++")
def test_confirmation_goes_on_until_the_front_is_confirmed_and_spares_the_beaten_a_second_window(monkeypatch):
    monkeypatch.setattr("kernel_tuner_ext.tuning.confirmation._NEAR_NEIGHBOURS", 0)
    monkeypatch.setattr("kernel_tuner_ext.tuning.runner.LONG_WINDOW_S", 0.01)
    sensor = scripted_sensor([1.0 + x for x in range(9)], [20.0 + x for x in range(9)])
    rows, _ = tune_kernel(**c_tuning(tune_params={"x": list(range(9))}), observers=[sensor], drop_factor=None)
    assert [(row["nvml_energy"], row["confirmed"]) for row in rows] == [(20.0 + x, True) for x in range(9)]
    assert rows[-1]["order"] == [*range(9), 0, *range(9)]


@needs("g++")
def test_confirmation_starts_no_window_that_would_pass_its_time_limit(monkeypatch):
    confirm, clock = PipelinedRunner.confirm_front, itertools.count(step=1.0)

    def limited(runner, _):
        monkeypatch.setattr("kernel_tuner_ext.tuning.runner.time", SimpleNamespace(monotonic=clock.__next__))
        confirm(runner, 3.0)

    monkeypatch.setattr(PipelinedRunner, "confirm_front", limited)
    sensor = scripted_sensor([3.0, 2.0, 1.0], [3.0, 2.0, 1.0])
    rows, _ = tune_kernel(**c_tuning(tune_params={"x": [0, 1, 2]}), observers=[sensor])
    assert [row.get("confirmed") for row in rows] == [True, None, None]


@needs("g++")
def test_resuming_a_finished_run_confirms_no_further_neighbours(monkeypatch):
    monkeypatch.setattr("kernel_tuner_ext.tuning.confirmation._NEAR_NEIGHBOURS", 1)

    def confirmed():
        sensor = scripted_sensor([5.0, 5.01, 5.02], [5.0, 6.0, 6.0])
        tune_kernel(**c_tuning(tune_params={"x": [0, 1, 2]}), observers=[sensor], cache="c.json")
        return {key: row["timestamp"] for key, row in read_document("c.json").rows.items() if row.get("confirmed")}

    first = confirmed()
    assert list(first) == ["1,0", "1,1"]
    assert confirmed() == first


def test_near_neighbours_are_those_that_their_error_could_put_on_the_front():
    points = {"best": (1.0, 1.0, 0.03), "near": (1.1, 1.02, 0.03), "sure": (1.1, 1.02, 0.01), "far": (1.1, 1.2, 0.03)}
    rows = {key: {"time": t, "e": e, "e_uncertainty": u} for key, (t, e, u) in points.items()}
    assert unconfirmed_candidates(rows, "e", with_neighbours=True) == ["best", "near"]
    assert unconfirmed_candidates(rows, "e", with_neighbours=False) == ["best"]


def test_drift_is_written_beside_later_rows_and_widens_their_uncertainty():
    anchor, row = Anchor("e", interval_s=0), {"e": 2.0, "e_uncertainty": 0.1}
    assert not anchor.is_due
    assert anchor.annotate((0,), {"e": 10.0}) == {"e": 10.0}
    assert (anchor.is_due, anchor.window_s) == (True, 0)
    with pytest.warns(KteWarning, match=r"\+5.0%"):
        anchor.note({"e": 10.5})
    assert anchor.annotate((1,), row) == pytest.approx({"e": 2.0, "e_uncertainty": 0.2, "anchor_drift": 0.05})


@needs("g++")
def test_the_anchor_is_measured_again_in_mid_sweep():
    class Impatient:
        def tune(self, searchspace, runner, tuning_options):
            runner.anchor = Anchor("nvml_energy", interval_s=0)
            return runner.run(searchspace.sorted_list(), tuning_options)

    sensor = scripted_sensor([5.0, 6.0], [5.1, 6.0])
    rows, _ = tune_kernel(**c_tuning(), observers=[sensor], strategy=Impatient(), confirm=False)
    assert rows[0]["nvml_energy"] == 5.0
    assert (rows[1]["order"], rows[1]["anchor_drift"]) == ([0, 0, 1], pytest.approx(0.02))


@needs("g++")
def test_kernels_whose_numbers_run_away_are_refused_and_the_rest_are_safe(tmp_path):
    body = "for (int i = 0; i < 64; i++) in[i] = x == 0 ? in[i] + 1 : x == 1 ? 2 * in[i] : x == 2 ? in[i] / 2 : in[i];"
    observer = EnergyObserver(hardware=stand_in(tmp_path))
    rows, _ = tune_kernel(**c_tuning(body, {"x": [0, 1, 2, 3]}), observers=[observer], confirm=False)
    assert [row.get("error_reason", "")[:14] for row in rows] == ["", "not repeatable", "not repeatable", ""]
    assert rows[0]["nvml_power"] == rows[3]["nvml_power"] == 400


@needs("g++")
def test_a_dropped_row_has_no_energy_and_breaks_no_metric(tmp_path):
    options = {
        "observers": [EnergyObserver(hardware=stand_in(tmp_path))],
        "metrics": {"mj": lambda p: p["nvml_energy"]},
    }
    rows, env = tune_kernel(**c_tuning(tune_params={"x": [0, 20]}), **options, objective="nvml_energy", confirm=False)
    assert env["best_config"]["x"] == 0
    assert rows[1]["dropped"]
    assert not {"mj", "nvml_energy"} & rows[1].keys()
