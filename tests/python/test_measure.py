"""`measure`, `monitor`, `kte measure` and `breakdown`, on the host and with stand-ins for the sensors."""

import json
import sys
import threading
import time

import numpy as np
import pytest
from support import stand_in

import kernel_tuner_ext as kte
from kernel_tuner_ext.errors import DeviceError, InputError

torch = pytest.importorskip("torch")


def test_without_a_gpu_there_is_a_time_and_a_reason_for_the_missing_energy():
    result = kte.measure(time.sleep, args=(0.005,))
    assert 5 <= result.time < 50
    assert (result.energy, result.power, result.energy_interval) == (None, None, None)
    assert "no energy sensor" in result.energy_absent
    assert result.eager in str(result)


@pytest.mark.parametrize("l2", ["warm", pytest.param("cold", marks=pytest.mark.slow)])
def test_every_call_gets_the_callers_values_and_so_does_the_caller(l2):
    whole = torch.rand(4, 50, dtype=torch.bfloat16)
    held, numbers, seen = torch.arange(5), np.random.default_rng(0).random(40), set()
    before = whole.clone(), numbers.copy()

    def change(x, more):
        seen.add((float(x.sum()), int(held[0]), more["numbers"][0]))
        x.mul_(2), held.add_(1), more["numbers"].sort()

    assert kte.measure(change, (whole[:, 3::2],), {"more": {"numbers": numbers[::-1]}}, l2=l2).restored
    assert len(seen) == 1
    assert torch.equal(whole, before[0]) and np.array_equal(numbers, before[1]) and held[0] == 0


def test_a_training_step_leaves_weights_statistics_gradients_and_random_state():
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout())
    optimiser, x = torch.optim.SGD(model.parameters(), 0.1), torch.rand(8, 4)
    before, state = {name: each.clone() for name, each in model.state_dict().items()}, torch.get_rng_state()

    def step():
        model(x).square().sum().backward()
        optimiser.step()

    kte.measure(step)
    assert all(torch.equal(each, before[name]) for name, each in model.state_dict().items())
    assert model[0].weight.grad is None and torch.equal(torch.get_rng_state(), state)


def test_an_error_is_the_functions_own_and_the_tensors_are_restored():
    x = torch.ones(3)
    with pytest.raises(ZeroDivisionError):
        kte.measure(lambda: (x.add_(1), 1 / 0))
    assert x.tolist() == [1, 1, 1]


@pytest.mark.filterwarnings("ignore:An output with")
def test_a_resized_output_is_refused():
    with pytest.raises(InputError, match="resized"):
        kte.measure(lambda out: torch.add(torch.ones(9999), 1, out=out), (torch.ones(3),))


def test_the_load_runs_under_the_callers_modes_and_gives_an_energy(tmp_path):
    seen, x = set(), torch.ones(4, 4)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        result = kte.measure(
            lambda: seen.add((threading.get_ident(), torch.is_grad_enabled(), (x @ x).dtype)),
            hardware=stand_in(tmp_path),
            seconds=0.1,
        )
    assert seen == {(threading.get_ident(), False, torch.bfloat16)}
    assert result.energy == pytest.approx(0.4 * result.time) and result.power == pytest.approx(400)
    assert result.energy_interval[0] < result.energy < result.energy_interval[1]
    assert (result.core_freq, result.emulated) == (1980, True)


def test_time_alone_leaves_the_sensor_out(tmp_path):
    result = kte.measure(time.sleep, (0.002,), hardware=stand_in(tmp_path), sensor=False, seconds=0.05)
    assert 2 <= result.time < 50 and (result.energy, result.energy_absent) == (None, "no sensor was asked for")


def test_a_sweep_names_the_cheapest_setting_and_restores_the_device(tmp_path):
    hardware = stand_in(tmp_path)
    result = kte.measure(time.sleep, (0.002,), clocks=[1980, 990], hardware=hardware, seconds=0.1)
    assert {each.settings["nvml_gr_clock"]: round(each.power) for each in result.sweep} == {1980: 400, 990: 138}
    assert result.cheapest.settings == {"nvml_gr_clock": 990} and result.cheapest.clock_held
    assert hardware.nvml.writes and not hardware.nvml.changed


@pytest.mark.parametrize(
    ("given", "error", "words"),
    [
        ({"function": 3}, InputError, "cannot be called"),
        ({"args": np.ones(2)}, InputError, r"args=\(x,\)"),
        ({"l2": "hot"}, InputError, "'warm' or 'cold'"),
        ({"sensor": "wall"}, InputError, "Choose from"),
        ({"sensor": "nvml"}, DeviceError, "no energy sensor"),
        ({"clocks": [1200]}, DeviceError, "cannot be set"),
    ],
)
def test_refusals(given, error, words):
    with pytest.raises(error, match=words):
        kte.measure(**{"function": lambda *_: 1 / 0} | given)


def test_a_stretch_has_energy_only_if_it_is_long_enough(tmp_path):
    for seconds in (0.001, 0.4):
        with kte.monitor(hardware=stand_in(tmp_path)) as result:
            time.sleep(seconds)
        assert result.time >= 1000 * seconds
        if result.time < 90:
            assert result.energy is None and "too short" in result.energy_absent
    assert result.energy == pytest.approx(0.4 * result.time, rel=0.05)
    assert [each.power for each in result.devices] == [pytest.approx(400)]


def test_a_long_stretch_goes_by_the_counter_and_an_error_leaves_a_result(tmp_path, monkeypatch):
    monkeypatch.setattr("kernel_tuner_ext.observers.stretch._COUNTED_S", 0.1)
    counts = iter([10.0, 10.0, 133.0])  # the first shows that there is a counter
    monkeypatch.setattr("kernel_tuner_ext.devices.NvmlGpu.energy_j", lambda gpu: next(counts))
    with pytest.raises(KeyError), kte.monitor(hardware=stand_in(tmp_path)) as result:
        time.sleep(0.15)
        raise KeyError
    assert result.energy == 123


def test_all_visible_gpus_are_added_up(tmp_path, monkeypatch):
    gpu = stand_in(tmp_path).gpu(None)
    monkeypatch.setattr("kernel_tuner_ext.devices.settings.cuda_pci_addresses", lambda: ["a", "b"])
    monkeypatch.setattr("kernel_tuner_ext.devices.Hardware.gpu", lambda *_: gpu)
    with kte.monitor() as result:
        time.sleep(0.3)
    assert [each.device[:5] for each in result.devices] == ["GPU 0", "GPU 1"]
    assert result.power == pytest.approx(800)


def test_the_command_gives_json_alone_and_the_programs_status(capfd):
    from kernel_tuner_ext.cli import main

    assert main(["measure", "--json", "--", sys.executable, "-c", "print('[b]$x'); raise SystemExit(3)"]) == 3
    output, errors = capfd.readouterr()
    result = json.loads(output)
    assert (result["status"], result["energy"], errors) == (3, None, "[b]$x\n")
    assert result["time"] > 0 and "no energy sensor" in result["energy_absent"]
    assert main(["measure", "--", "no-such-program"]) == main(["measure"]) == 2


@pytest.mark.slow
def test_the_command_reads_a_powersensor(kte):
    from kernel_tuner_ext.devices.powersensor import Emulator

    with Emulator() as sensor:
        status, output, _ = kte("measure", "--observer", f"powersensor:{sensor.port}", "--", "sleep", 0.5)
    assert status == 0 and "ps (emulated)" in output and " J" in output


class Slow(torch.nn.Module):
    def __init__(self, seconds):
        super().__init__()
        self.seconds, self.lengths = seconds, set()

    def forward(self, x, past=None):
        time.sleep(self.seconds)
        if past is not None:
            past.append(x + 1)
            self.lengths.add(len(past))
        return x.add_(1)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.rest, self.unused = Slow(0.004), torch.nn.Sequential(Slow(0.008)), Slow(1)

    def forward(self, x):
        time.sleep(0.02)
        return self.rest(self.first(self.first(x, []), past=[]))


@pytest.mark.slow
def test_a_breakdown_has_each_module_and_what_the_parts_leave_out(tmp_path):
    model, x = Model(), torch.zeros(3)
    result = kte.breakdown(model, (x,), hardware=stand_in(tmp_path))
    assert result.table[["calls", "depth", "is_part"]].T.to_dict("list") == {
        "first": [2, 1, True],
        "rest": [1, 1, False],
        "rest.0": [1, 2, True],
    }
    assert -0.7 < result.time_gap < -0.3 and result.energy_gap == pytest.approx(result.time_gap, abs=0.02)
    assert model.first.lengths == {1} and not x.any() and not model.first._forward_pre_hooks
    assert f"{result.time_gap:+.1%} in time" in str(result)
    result.plot(tmp_path / "modules.svg")
    assert "rest.0 (Slow)" in (tmp_path / "modules.svg").read_text()
    result.report(tmp_path / "modules.html")
    assert all(
        text in (tmp_path / "modules.html").read_text() for text in ("<td>rest.0</td>", "EMULATED", "Energy (J)")
    )
    assert kte.breakdown(model, (x,), depth=1).parts.index.tolist() == ["first", "rest"]


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_an_error_in_the_middle_of_a_load_ends_it(error, tmp_path):
    threads = threading.active_count()

    def work():
        if threading.active_count() > threads:
            raise error

    with pytest.raises(error):
        kte.measure(work, hardware=stand_in(tmp_path), seconds=3000)
    assert threading.active_count() == threads
