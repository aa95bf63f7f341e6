"""The main job: sketches in, a cache of measured configurations for each of them out."""

import math
import os
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kernel_tuner_ext.compiler.reference import require_room
from kernel_tuner_ext.core import DeviceInfo, Problem
from kernel_tuner_ext.core.objectives import Objective, resolve_objectives
from kernel_tuner_ext.core.strategy import Strategy
from kernel_tuner_ext.devices import Hardware
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.files import PathLike
from kernel_tuner_ext.search import make_strategy, strategies_taking
from kernel_tuner_ext.sketches import Sketch
from kernel_tuner_ext.sketches.sources import AnySketch
from kernel_tuner_ext.tuning import BaselinePass, Confirmation, DevicePool, Listener, Result, SearchConfig, tune
from kernel_tuner_ext.tuning.compile_pool import CompilePool
from kernel_tuner_ext.tuning.counter_pass import CounterPass
from kernel_tuner_ext.tuning.resume import require_resumable
from kernel_tuner_ext.tuning.run import DROP_FACTOR
from kernel_tuner_ext.tuning.scheduler import require_device_memory
from kernel_tuner_ext.workflows import neighbours
from kernel_tuner_ext.workflows.auto_clocks import choose_clocks
from kernel_tuner_ext.workflows.last_device import last_device, remember_device
from kernel_tuner_ext.workflows.opening import choose_counters, choose_observers, open_device_pool
from kernel_tuner_ext.workflows.sweeps import parse_sweep

DEFAULT_BUDGET = 100
"""Configurations for each workload, which with energy take about 20 s."""

_SHORTEST_RUN_S = 0.1
"""A workload gets this long even if the others have used up the time limit. It goes on until it has a row."""


@dataclass(frozen=True)
class TuneOptions:
    """The options of `kte tune`.

    Attributes:
        budget: Distinct configurations for each workload, resumed ones included. 100, unless there is a time limit.
        time_limit_s: Seconds for all workloads together, with opening the device, confirmation, baselines and counters.
        strategy: A name that `make_strategy` knows.
        objectives: Keys of the rows, or "energy". By default time, and energy where there is a sensor.
        observers: Keys of `SENSORS`, "clock", "ncu" or "FILE.py:Class". By default the device's own sensor.
        backend: "cupy", "opencl" or "c". By default C for a CPU's log, CuPy on an NVIDIA GPU, and otherwise OpenCL.
        device: The device's number.
        platform: The OpenCL platform's number.
        timeout_s: Seconds that one configuration may take, apart from its energy window.
        l2: "warm", or "cold" for launches that find nothing of their arguments in the device's L2 cache.
        seed: Of the search's random choices.
        priors: Caches, Ansor logs or saved models for the surrogate to learn from.
        within: Seek the best of the other objectives within so many percent of the first one's best.
        freq: Core clocks to sweep in MHz, such as "1485, 1515". "0" is all, and "auto" the most efficient ones.
        mem_freq: Memory clocks to sweep in MHz. "0" is all.
        power_limit: Power limits to sweep in W.
        tegra: Whether to use a Jetson's clock and power rail instead of NVML.
        parallel: How many of Ray's devices measure, or True for all.
        ray_address: A running Ray cluster.
        drop: Whether a configuration that is six times slower than the best is only timed.
        confirm: Whether a time/energy front is measured again in long windows.
        baseline: Whether PyTorch, or else CuPy, is measured on each workload too.
        ncu: Arguments of `NcuObserver`. Any of them turns counters on.
        hardware: Stand-ins for the sensors and the device settings.

    Example:
        >>> options = TuneOptions(budget=200, objectives=["time", "energy"], within=5)
    """

    budget: int | None = None
    time_limit_s: float | None = None
    strategy: str = "surrogate"
    objectives: Sequence[str] | None = None
    observers: Sequence[str] = ()
    backend: str | None = None
    device: int = 0
    platform: int = 0
    timeout_s: float = 60.0
    seed: int = 0
    priors: Sequence[PathLike] = ()
    within: float | None = None
    freq: str | None = None
    mem_freq: str | None = None
    power_limit: str | None = None
    tegra: bool = False
    parallel: int | bool = False
    ray_address: str | None = None
    drop: bool = True
    confirm: bool = True
    ncu: Mapping[str, Any] = field(default_factory=dict)
    hardware: Hardware = field(default_factory=Hardware)
    l2: str = "warm"
    baseline: bool = True


def tune_sketches(
    sketches: Sequence[AnySketch], cache: PathLike, options: TuneOptions, listener: Listener | None = None
) -> Generator[Path, None, None]:
    """Tune each sketch in turn, on the same processes. Nothing happens until the result is iterated over.

    A sketch that is too large, or whose cache cannot be continued, is refused before any is tuned.

    Args:
        sketches: From `load_sketches`, `Sketch.from_workload`, `load_database` or `TraceSketch.from_function`.
        cache: The cache to write or continue. For several sketches, a folder.
        options: How to tune.
        listener: Hears of the progress.

    Yields:
        Each sketch's cache, when it is done.

    Example:
        >>> from kernel_tuner_ext.sketches import Sketch
        >>> options = TuneOptions(budget=2, backend="opencl")
        >>> (cache,) = tune_sketches([Sketch.from_workload("relu:64")], "relu.json", options)
    """
    end_s = time.monotonic() + (options.time_limit_s or math.inf)
    paths, options = _cache_paths(sketches, cache), with_backend(sketches, options)
    refuse_oversized(sketches, options)
    strategy = make_strategy(options.strategy, seed=options.seed, priors=options.priors, within=options.within)
    budget = options.budget or (None if options.time_limit_s else DEFAULT_BUDGET)
    learns, listener = options.strategy in strategies_taking("priors"), listener or Listener()

    started: dict[DeviceInfo, Problem] = {}

    def first_problem(device: DeviceInfo) -> Problem | None:
        if isinstance(sketch := sketches[0], Sketch) and not paths[0].exists():
            problem = sketch.problem("cuda", device)
            started[device] = _from_neighbours(problem, sketch, paths[0], device, listener) if learns else problem
        return started.get(device)

    with open_tuner(options, listener, first_problem) as tuner:
        problems = list(map(tuner.problem, sketches))
        for problem, path in zip(problems[1:], paths[1:], strict=True):  # the first is checked when it starts
            require_device_memory(problem, tuner.devices)
            if path.exists():
                require_resumable(path, problem.with_settings(tuner.sweep), tuner.devices, tuner.objectives)
        for done, (sketch, path) in enumerate(zip(sketches, paths, strict=True)):
            problem, device = problems.pop(0), tuner.devices.info.device
            if device in started:
                problem = started.pop(device)
            elif learns and not path.exists():
                problem = _from_neighbours(problem, sketch, path, device, listener)
            problem = problem.with_settings(tuner.settings(problem, path))
            share = options.time_limit_s and max(_SHORTEST_RUN_S, (end_s - time.monotonic()) / (len(paths) - done))
            search = replace(tuner.search_config(strategy, budget, share), covers_passes=True)
            tuner.tune(sketch.task.title, problem, search, path)
            yield path


def _from_neighbours(
    problem: Problem, sketch: AnySketch, cache: Path, device: DeviceInfo, listener: Listener
) -> Problem:
    if not isinstance(sketch, Sketch) or sketch.ansor_only:
        return problem
    if found := neighbours.nearest_caches(cache.parent, sketch.workload, device.name):
        listener.note(f"Starting from the winners in {' and '.join(path.name for path in found)}.")
    return neighbours.starting_from(problem, (row for path in found for row in neighbours.winners_in(path)))


def with_backend(sketches: Sequence[AnySketch], options: TuneOptions) -> TuneOptions:
    """Unless one is chosen, the records of a CPU's log are replayed in C."""
    logged = [each for each in sketches if not isinstance(each, Sketch) or each.records]
    is_for_cpu = logged and all(isinstance(each, Sketch) and each.is_for_cpu for each in logged)
    return replace(options, backend="c") if is_for_cpu and not options.backend else options


def refuse_oversized(sketches: Sequence[AnySketch], options: TuneOptions) -> None:
    """Before anything is measured or written. With Ray, each node checks its own memory later."""
    for sketch in sketches:
        if isinstance(sketch, Sketch) and not options.parallel:
            require_room(sketch.workload)


def _cache_paths(sketches: Sequence[AnySketch], cache: PathLike) -> list[Path]:
    path = Path(cache)
    if len(sketches) == 1 and not path.is_dir() and not os.fspath(cache).endswith(os.sep):
        return [path]
    if path.is_file():
        raise InputError(
            f"{cache} is a file, and the {len(sketches)} workloads need a cache each. "
            "Give a folder, or choose one workload. In a log, --record does that."
        )
    titles: dict[Path, str] = {}
    for sketch in sketches:
        own, title = path / f"{sketch.task.slug}.json", sketch.task.title
        if own in titles:
            raise InputError(f"{titles[own]} and {title} would share the cache {own}. Tune them apart.")
        titles[own] = title
    return list(titles)


@dataclass(frozen=True)
class SketchTuner:
    """Open devices, with what the options make of them. `sweep` has the device settings that were asked for."""

    devices: DevicePool
    options: TuneOptions
    listener: Listener
    objectives: Sequence[Objective]
    sweep: dict[str, list[float]]
    counters: CounterPass | None = None

    def problem(self, sketch: AnySketch) -> Problem:
        language = self.devices.config.device.generated_language
        if language == "c" and not isinstance(sketch, Sketch):
            raise InputError("MetaSchedule's kernels are for GPUs. Choose the backend cupy or opencl.")
        if isinstance(sketch, Sketch) and sketch.records and sketch.is_for_cpu != (language == "c"):
            self.listener.note(f"The records of {sketch.task.title} are for another kind of device, and are not used.")
        return sketch.problem(language, self.devices.info.device)

    def settings(self, problem: Problem, cache: Path) -> dict[str, list[float]]:
        """The values of each swept setting. With `--freq auto`, the problem is probed for them."""
        if self.options.freq != "auto":
            return self.sweep
        return {name: choose_clocks(problem, self.devices, name, values, cache) for name, values in self.sweep.items()}

    def search_config(
        self,
        strategy: Strategy,
        budget: int | None,
        time_limit_s: float | None,
        confirmation: Confirmation | None = Confirmation(),  # noqa: B008 - it is frozen
        baseline: BaselinePass | None = BaselinePass(),  # noqa: B008 - it is frozen
    ) -> SearchConfig:
        options = self.options
        wanted = confirmation if options.confirm else None, baseline if options.baseline else None, self.counters
        passes = [each for each in wanted if each]
        drop_factor = DROP_FACTOR if options.drop else None
        return SearchConfig(strategy, self.objectives, budget, time_limit_s, drop_factor=drop_factor, passes=passes)

    def tune(self, title: str, problem: Problem, search: SearchConfig, cache: Path) -> Result:
        return tune(problem, self.devices, search, cache, self.listener, title)


@contextmanager
def open_tuner(
    options: TuneOptions, listener: Listener, first_problem: Callable[[DeviceInfo], Problem | None] = lambda _: None
) -> Iterator[SketchTuner]:
    """Open the devices and take over their swept settings, until the `with` block ends.

    Meanwhile, the first kernels of `first_problem` are compiled for the GPU that the last run found.
    """
    guess = last_device(options.device) if options.backend in (None, "cupy") else None

    def meanwhile(compilers: CompilePool | None) -> None:
        if guess and compilers and (problem := first_problem(guess)):
            for config in problem.space.initial_configs[: min(compilers.size, options.budget or compilers.size)]:
                compilers.build(problem.candidate_of(config), guess)
        listener.opening()

    is_auto, hardware = options.freq == "auto", options.hardware
    sweep = parse_sweep("0" if is_auto else options.freq, options.mem_freq, options.power_limit, tegra=options.tegra)
    if is_auto and len(sweep) > 1:
        raise InputError("--freq auto probes the core clock alone. Leave out --mem-freq and --power-limit.")
    ncu, names = choose_counters(options.observers, options.ncu), options.observers
    observers = choose_observers(
        names, options.objectives, tegra=options.tegra, is_sweep=bool(sweep), hardware=hardware
    )
    with open_device_pool(
        options.backend,
        observers,
        device=options.device,
        platform=options.platform,
        timeout_s=options.timeout_s,
        l2=options.l2,
        hardware=hardware,
        parallel=options.parallel,
        ray_address=options.ray_address,
        meanwhile=meanwhile,
    ) as devices:
        remember_device(options.device, devices.info.device)
        if guess and devices.compilers and guess.nvrtc_options != devices.info.device.nvrtc_options:
            devices.compilers.forget()
        counters = CounterPass(ncu, devices) if ncu else None
        listener.note(f"Tuning on {devices.info.device.name}.")
        for reason in devices.info.missing_sensors:
            listener.note(f"{reason} Only time is measured.")
        named = [each.removeprefix("max:").removeprefix("min:") for each in options.objectives or ()]
        unlisted = {*named} - {"energy"} if devices.info.has_stock_observers else ()  # those do not declare their keys
        objectives = resolve_objectives(options.objectives, {*devices.info.units, "GFLOP/s", *unlisted})
        yield SketchTuner(devices, options, listener, objectives, devices.start_sweep(sweep), counters)
