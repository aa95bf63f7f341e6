"""Drift, confirmation, and kernels that change their arguments."""

import pytest
from fakes import CLOCK, InOrder, fake_devices, fake_problem
from support import c_tuning, needs, stand_in

from kernel_tuner_ext import tune_kernel
from kernel_tuner_ext.errors import KteWarning
from kernel_tuner_ext.observers import EnergyObserver, SustainedObserver
from kernel_tuner_ext.tuning import Confirmation, SearchConfig, confirmation, drift, tune

pytestmark = pytest.mark.usefixtures("in_tmp_path")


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


@pytest.mark.slow
@needs("g++")
def test_a_lucky_reading_does_not_stay_on_the_front():
    sensor = scripted_sensor([5.0, 3.0, 4.0, 9.0], [5.0, 6.0, 4.0, 9.0])
    options = {"observers": [sensor], "objectives": {"time": False, "nvml_energy": False}, "cache": "c.json"}
    rows, env = tune_kernel(
        **c_tuning(tune_params={"x": [0, 1, 2, 3]}), **options, metrics={"mj": "1000 * nvml_energy"}
    )
    assert [row["x"] for row in env["best_config"]] == [0, 2]
    assert [(row["mj"], row.get("confirmed")) for row in rows] == [(5e3, True), (6e3, True), (4e3, True), (9e3, None)]
    assert rows[2]["order"] == [0, 1, 2, 3, 0, 1, 0, 2, 2]
    assert (
        tune_kernel(**c_tuning(tune_params={"x": [0, 1, 2, 3]}), **options)[0][2]["timestamp"] == rows[2]["timestamp"]
    )


def run(first_readings, true_values, cache=None, **options):
    """The rows of configurations that take 1, 2, 3... ms."""
    problem, search = fake_problem(range(1, len(true_values) + 1)), SearchConfig(InOrder(), drop_factor=None, **options)
    with fake_devices(scripted_sensor(first_readings, true_values)) as devices:
        return tune(problem, devices, search, cache).trace


def test_confirmation_goes_on_until_the_front_is_confirmed_and_spares_the_beaten_a_second_window(monkeypatch):
    monkeypatch.setattr(confirmation, "_NEAR_NEIGHBOURS", 0)
    rows = run([1.0 + x for x in range(9)], [20.0 + x for x in range(9)])
    assert [(row["nvml_energy"], row["confirmed"]) for row in rows] == [(20.0 + x, True) for x in range(9)]
    assert rows[-1]["order"] == [*range(9), 0, *range(9)]


def test_a_neighbour_gets_a_second_window_only_if_no_confirmed_row_beats_its_first():
    rows = run([5.0, 5.01, 5.02, 5.03], [5.0, 6.0, 4.0, 4.5])
    assert [(row["nvml_energy"], row["confirmed"]) for row in rows] == [(5, True), (6, True), (4, True), (4.5, True)]
    assert rows[0]["order"] == [*range(4), *range(4), 2, 0]


def test_confirmation_starts_no_window_that_would_pass_its_time_limit():
    rows = run([3.0, 2.0, 1.0], [3.0, 2.0, 1.0], passes=[Confirmation(time_limit_s=3.0)])
    assert [row.get("confirmed") for row in rows] == [True, None, None]


def test_resuming_a_finished_run_confirms_no_further_neighbours(monkeypatch):
    monkeypatch.setattr(confirmation, "_NEAR_NEIGHBOURS", 1)

    def confirmed():
        rows = run([5.0, 5.01, 5.02], [5.0, 6.0, 6.0], "c.json")
        return {row["x"]: row["timestamp"] for row in rows if row.get("confirmed")}

    first = confirmed()
    assert list(first) == [0, 1]
    assert confirmed() == first


def test_near_neighbours_are_those_that_their_error_could_put_on_the_front():
    points = {"best": (1.0, 1.0, 0.03), "near": (1.1, 1.02, 0.03), "sure": (1.1, 1.02, 0.01), "far": (1.1, 1.2, 0.03)}
    rows = {key: {"time": t, "e": e, "e_uncertainty": u} for key, (t, e, u) in points.items()}
    assert confirmation.unconfirmed_keys(rows, "e", with_neighbours=True) == ["best", "near"]
    assert confirmation.unconfirmed_keys(rows, "e", with_neighbours=False) == ["best"]


def test_drift_is_written_beside_later_rows_and_widens_their_uncertainty():
    monitor, row = drift.DriftMonitor("e", CLOCK), {"e": 2.0, "e_uncertainty": 0.1}
    assert monitor.annotate((0,), {"e": 10.0}) == {"e": 10.0}
    assert (monitor.is_due, monitor.window_s) == (False, 0)
    CLOCK.sleep(61)
    assert monitor.is_due
    with pytest.warns(KteWarning, match=r"\+5.0%"):
        monitor.note({"e": 10.5})
    assert monitor.annotate((1,), row) == pytest.approx({"e": 2.0, "e_uncertainty": 0.2, "anchor_drift": 0.05})


def test_the_anchor_is_measured_again_once_a_minute():
    problem = fake_problem([1, 25_000, 2])  # the second takes over a minute for its check, its rough time and its load
    with fake_devices(scripted_sensor([5.0, 9.0, 6.0], [5.1, 9.0, 6.0])) as devices:
        rows = tune(problem, devices, SearchConfig(InOrder(), drop_factor=None, passes=())).trace
    assert (rows[0]["nvml_energy"], "anchor_drift" in rows[1]) == (5.0, False)
    assert (rows[2]["order"], rows[2]["anchor_drift"]) == ([0, 1, 0, 2], pytest.approx(0.02))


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
