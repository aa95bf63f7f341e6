"""`measure`: the time and energy of a callable, in the caller's process."""

import contextlib
import dataclasses
import itertools
import math
import statistics
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, Literal

from kernel_tuner_ext import compat
from kernel_tuner_ext.backends import Backend, Repeater, Timer
from kernel_tuner_ext.backends.python.resident import borrowing
from kernel_tuner_ext.backends.repeats import check_l2
from kernel_tuner_ext.core.rows import CORE_CLOCK, EAGER_KEY, IDLE_REASON, MEMORY_CLOCK, POWER_LIMIT, TEGRA_CLOCK
from kernel_tuner_ext.devices import DeviceSettings, Hardware
from kernel_tuner_ext.devices.settings import resolve_sweep
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.observers import ClockObserver, PowerObserver, SustainedObserver
from kernel_tuner_ext.observers.overhead import without_vague_energy
from kernel_tuner_ext.observers.sustained import measure_sustained
from kernel_tuner_ext.workflows.python.measurement import Measurement
from kernel_tuner_ext.workflows.python.sensors import NoSensor, Sensor, as_observer, own_sensor

_WINDOW_S = 0.7
"""The averaged half of such a load begins after a GPU has adapted its voltage to it, which takes 0.3 s."""

_TIMING_S, _FEWEST_READINGS, _MOST_READINGS = 0.1, 3, 50
"""Without a load, the time is the median of as many batches as fit into that time, within these bounds."""


def measure(
    function: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    l2: str = "warm",
    seconds: float = _WINDOW_S,
    sensor: Sensor | Literal[False] | None = None,
    clocks: Sequence[float] = (),
    memory_clocks: Sequence[float] = (),
    power_limits: Sequence[float] = (),
    hardware: Hardware | None = None,
) -> Measurement:
    """Measure one call of `function(*args, **kwargs)`, by repeating it. Its arrays are as they were afterwards.

    Args:
        function: Any callable that uses PyTorch, Triton, CuPy or NumPy.
        args: Its positional arguments, as a tuple.
        kwargs: Its keyword arguments.
        l2: "cold" makes every call find nothing of its arrays in the device's last cache.
        seconds: The least time for which it is repeated under a sensor or as a CUDA graph.
        sensor: A key of `SENSORS`, "FILE.py:Class", or an energy observer. By default the device's own. False
            measures time alone, and so does not wait for a throttled clock to settle.
        clocks: Core clocks in MHz to measure it at as well, or [0] for all.
        memory_clocks: Likewise memory clocks.
        power_limits: Likewise power limits in W. All settings are restored afterwards.
        hardware: Stand-ins for the sensors and the settings.

    Returns:
        The measurement at the device's present settings. Its `sweep` and `cheapest` have those at the given ones.

    Example:
        >>> import numpy as np
        >>> result = measure(np.sort, args=(np.random.rand(1000),))
        >>> result.time > 0, result.energy
        (True, None)
    """
    check_call(function, args)
    check_l2(l2)
    if not 0 <= seconds <= 3600:
        raise InputError(f"seconds is {seconds}. Give a number from 0 to 3600.")
    hardware = hardware or Hardware()
    named = NoSensor() if sensor is False else sensor and as_observer(sensor, hardware)
    with borrowing(function, args, kwargs or {}) as (data, runnable), contextlib.ExitStack() as exits:
        backend = data.backend
        meter = exits.enter_context(contextlib.closing(named or own_sensor(backend, hardware)))
        is_tegra = meter.prefix == "tegra"
        asked = {
            POWER_LIMIT: power_limits,
            MEMORY_CLOCK: memory_clocks,
            TEGRA_CLOCK if is_tegra else CORE_CLOCK: clocks,
        }
        observers = [meter, ClockObserver(tegra=is_tegra, optional=True, hardware=hardware)]
        compat.attach_observers(backend.dev, observers)
        settings = _settings(backend, {name: values for name, values in asked.items() if len(values)}, hardware)
        next(settings)
        repeater = Repeater(data, cold=l2 == "cold")
        data.run(runnable, {})
        timer = repeater.timer(runnable, {})
        eager = runnable.facts.get(EAGER_KEY) if backend.replays_graphs else "it runs on the host"
        common = Measurement(device=backend.dev.name, eager=eager, restored=bool(repeater.restored))
        with contextlib.closing(settings):
            result = _measured(common, timer, meter, observers, seconds)
            for each in settings:
                swept = dataclasses.replace(common, settings=each, emulated=hardware != Hardware())
                result.sweep.append(_measured(swept, timer, meter, observers, seconds))
    result.cheapest = min((x for x in result.sweep if x.energy), key=lambda x: x.energy or 0, default=None)
    return result


def check_call(function: Any, args: Any) -> None:
    if not callable(function):
        raise InputError(f"A {type(function).__name__} cannot be called. Give the function, not its result.")
    if not isinstance(args, list | tuple):
        raise InputError(f"args is a {type(args).__name__}. Give a tuple, as in args=(x,).")


def _settings(
    backend: Backend, sweep: Mapping[str, Sequence[float]], hardware: Hardware
) -> Generator[dict[str, float], None, None]:
    """Yields nothing once the sweep is checked, and then each combination while it is set."""
    if not sweep:
        yield {}
        return
    controls = hardware.controls(sweep, backend.uuid, backend.pci_address)
    controls.require_writable()
    values = resolve_sweep(controls, sweep)
    yield {}
    with DeviceSettings(controls) as device:
        for combination in itertools.product(*values.values()):
            device.apply(chosen := dict(zip(values, combination, strict=True)))
            yield chosen


def _measured(
    common: Measurement, timer: Timer, meter: PowerObserver, observers: Sequence[SustainedObserver], seconds: float
) -> Measurement:
    active = [each for each in observers if each.units and common.eager != IDLE_REASON]
    for observer in active:
        observer.register_configuration(common.settings)
    if active or timer.hides_launch_cost:
        row = without_vague_energy(measure_sustained(timer, active, seconds, readings=1))
        time_ms = row.get("sustained_time") or row["times"][0]
    else:
        fitting = math.ceil(1000 * _TIMING_S / max(timer.rough_ms * timer.batch_size, 1e-3))
        row, time_ms = {}, statistics.median(timer.times(min(max(fitting, _FEWEST_READINGS), _MOST_READINGS)))
    result = dataclasses.replace(common, time=time_ms, sweep=[], devices=[])
    result.core_freq, result.mem_freq, result.clock_held = map(row.get, ("core_freq", "mem_freq", "clock_held"))
    keys = (f"{meter.prefix}_{key}" for key in ("energy", "energy_uncertainty", "power"))
    result.energy, result.energy_uncertainty, result.power = map(row.get, keys)
    if result.energy is None:
        result.energy_absent = meter.unavailable or row.get("energy_absent") or IDLE_REASON
    else:
        result.sensor, result.emulated = meter.prefix, result.emulated or "emulated" in meter.describe()
    return result
