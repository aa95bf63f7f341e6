"""A profile of whatever a user names: a program, a file of ncu's, a log's record or a cache's row."""

import re
import shlex
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from kernel_tuner_ext import compat
from kernel_tuner_ext.analysis.picks import pick_named
from kernel_tuner_ext.caches import read_cache
from kernel_tuner_ext.caches.compatibility import l2_mode
from kernel_tuner_ext.caches.document import is_cache
from kernel_tuner_ext.compiler import generate
from kernel_tuner_ext.core import Kernel
from kernel_tuner_ext.core.rows import DEVICE_SETTINGS
from kernel_tuner_ext.counters import PREFIX, Ncu, Request, counters_in, read_launches
from kernel_tuner_ext.counters.failures import explain
from kernel_tuner_ext.counters.files import is_ncu_file
from kernel_tuner_ext.counters.metrics import further_metrics, metrics_in
from kernel_tuner_ext.counters.profiles import Profile
from kernel_tuner_ext.devices import Hardware
from kernel_tuner_ext.errors import DeviceError, InputError, KteWarning
from kernel_tuner_ext.observers import NcuObserver
from kernel_tuner_ext.observers.ncu.target import Subject
from kernel_tuner_ext.sketches import Sketch
from kernel_tuner_ext.sketches.metaschedule import TraceSketch
from kernel_tuner_ext.sketches.metaschedule.function import HEADER_KEY
from kernel_tuner_ext.sketches.metaschedule.storage import database_folder
from kernel_tuner_ext.sketches.sources import is_workload, open_database, open_sketches
from kernel_tuner_ext.sketches.tuned import TunedCache
from kernel_tuner_ext.tuning.counter_pass import CounterPass
from kernel_tuner_ext.workflows.opening import open_device_pool

_TIMEOUT_S = 60.0  # for compiling and warming up a kernel; the default of `kte tune`


@dataclass(frozen=True)
class ProfileOptions:
    """What to collect, and from which launches.

    Attributes:
        ncu: Keyword arguments of `NcuObserver`, such as `{"preset": "fast"}`.
        ranges, skip, count: Of a program's launches, only those in these NVTX ranges, after `skip`, at most `count`.
        device, backend, hardware: Where a record's or a row's kernel runs.
        workloads: The files with a log's own operators, as for `--workload`.
        hints: What a log does not decide about its hashed keys, as for `--hint`.
        row_settings: Whether to set a row's own clocks and power limit on the device while it is profiled.
        l2: "cold" has ncu flush the caches before a record's or a row's kernel. A cache's rows keep their own mode.
    """

    ncu: Mapping[str, Any] = field(default_factory=dict)
    ranges: Sequence[str] = ()
    skip: int | None = None
    count: int | None = None
    device: int = 0
    workloads: Sequence[str] = ()
    row_settings: bool = False
    backend: str = "cupy"
    hardware: Hardware = field(default_factory=Hardware)
    l2: str = "warm"
    hints: Sequence[str] = ()

    @property
    def request(self) -> Request:
        return Request.make(**self.ncu)

    @property
    def language(self) -> str:
        return "cuda" if self.backend == "cupy" else self.backend

    @cached_property
    def checked_ncu(self) -> Ncu:
        ncu = Ncu()
        ncu.check(self.request, self.device)
        return ncu


def profile_command(command: Sequence[str], options: ProfileOptions, nvtx_range: str | None = None) -> Profile:
    """Run a program under ncu, and combine the launches that pass the filters. `nvtx_range` replaces the options'."""
    ncu, request, name = options.checked_ncu, options.request, nvtx_range or shlex.join(command)
    ranges = [nvtx_range] if nvtx_range else options.ranges
    filters = ["--nvtx"] if ranges else []
    filters += [word for each in ranges for form in _range_forms(each) for word in ("--nvtx-include", form)]
    filters += request.kernel_options
    for flag, value in (("--launch-skip", options.skip), ("--launch-count", options.count)):
        filters += [flag, str(value)] if value else []
    outcome = ncu.profile(command, request, filters, interactive=True)
    if outcome.status:
        raise DeviceError(f"{shlex.join(command)} failed under ncu: {explain(outcome.output)}")
    if not outcome.launches:
        raise InputError(f"{name} has no launches: {explain(outcome.output)}")
    return Profile.of(name, outcome.launches, emulated=ncu.is_stand_in)


def _range_forms(name: str) -> list[str]:
    """Return ncu's filters for a push/pop and a start/end range of this name. A filter in its syntax is kept."""
    if "@" in name or name.endswith(("/", "]")):
        return [name]
    plain = re.sub(r"[,\[\]/*+]", r"\\\g<0>", name)
    return [f"{plain}/", plain]


def profile_named(text: str, options: ProfileOptions) -> Profile:
    """Profile an argument of `kte compare`: a file, `FILE@NUMBER`, `CACHE@PICK`, or else a command line."""
    path, _, choice = (text, "", "") if Path(text).exists() else text.rpartition("@")
    if path and Path(path).exists() and not _is_program(Path(path)):
        return profile_file(path, int(choice) if choice.isdecimal() else choice or None, options)
    try:
        words = [text] if Path(text).exists() else shlex.split(text)
    except ValueError as error:
        raise InputError(f"{text} is no file, and no command either: {error}.") from None
    if len(words) <= 1 and not Path(text).exists():
        raise InputError(f"{text}: no such file. Check the path. For an NVTX range, name the program after --.")
    command = [sys.executable, *words] if words[0].endswith(".py") else words
    return replace(profile_command(command, options), name=text)


def _is_program(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix == ".py" or file.read(4).startswith((b"#!", b"\x7fELF"))


def profile_file(path: str, choice: int | str | None, options: ProfileOptions) -> Profile:
    """Profile a kernel of a log, a database or a cache, or read a file of ncu's.

    Args:
        path: The file or folder. A cache's row needs no GPU if it has the counters that are asked for.
        choice: A record's or row's number, a pick's name, or a launch's ID. By default the fastest, or all launches.
        options: What to collect.

    Example:
        >>> profile_file("caches/conv2d_14_counters_h200.json.gz", "least-energy", ProfileOptions()).time_ms > 0
        True
    """
    if is_workload(path):
        raise InputError(f"{path} has no schedule yet. Tune it first, and profile the cache.")
    if _is_program(Path(path)):
        raise InputError(f"{path} is a program. Put its command line after --.")
    name = path if choice is None else f"{path}@{choice}"
    if is_cache(path):
        return _profile_row(name, path, "fastest" if choice is None else choice, options)
    if isinstance(choice, str):
        raise InputError(f"{path} is no cache, so it has no pick {choice!r}. Choose a record by its number.")
    if not (is_database := database_folder(path)) and is_ncu_file(path):
        pattern = options.request.kernel_filter or ""
        launches = [x for x in read_launches(path) if choice in (None, x.id) and re.search(pattern, x.kernel)]
        if not launches:
            raise InputError(f"{path} has no launch with that ID or name. `kte dataset` lists its launches.")
        return Profile.of(name, launches)
    sketch, *others = (
        open_database(path, choice)
        if is_database
        else open_sketches(path, choice, options.workloads, hints=options.hints)
    )
    if others:
        raise InputError(f"{path} has {len(others) + 1} workloads. Choose a record; `kte sketch` lists the best ones.")
    if not sketch.records:
        raise InputError(f"{path} has no record yet. Tune it first, and profile the cache.")
    if isinstance(sketch, Sketch) and sketch.is_for_cpu:
        raise InputError(f"{path} has schedules for a CPU, and counters are a GPU's. Tune it on a GPU first.")
    if isinstance(sketch, Sketch):
        return _profile_kernel(name, sketch, generate(sketch.ranked[0].schedule, options.language), {}, options)
    kernel = sketch.replay(sketch.ranked[0], options.language).kernel
    return _profile_kernel(f"{path}@{sketch.ranked[0].index}", sketch, kernel, {}, options)


def _profile_row(name: str, path: str, choice: int | str, options: ProfileOptions) -> Profile:
    table = read_cache(path)
    index = choice if isinstance(choice, int) else pick_named(table, choice).record
    if not 0 <= index < len(table):
        raise InputError(f"{path} has no row {index}. Choose one from 0 to {len(table) - 1}.")
    row = table.iloc[index].dropna().to_dict()
    is_asked = {"preset", "sections", "metrics"} & set(options.ncu)
    if (
        compat.ERROR_KEY not in row
        and (counters_in(row) or metrics_in(row))
        and (not is_asked or options.request.is_met_by(row))
    ):
        emulated = bool(row.get(f"{PREFIX}emulated"))
        return Profile(name, counters_in(row), emulated=emulated, metrics=further_metrics(metrics_in(row)))
    if not {"workload", HEADER_KEY} & table.attrs.keys():
        raise InputError(f"{path} lacks those counters, and the kernel's source. Tune again with an NcuObserver.")
    tuned = TunedCache(path)
    settings = {key: value for key, value in tuned.rows[index].items() if key in DEVICE_SETTINGS}
    if settings and not options.row_settings:
        listed = ", ".join(f"{key} {value}" for key, value in settings.items())
        warnings.warn(f"The row has {listed}, but is profiled as the GPU is now. See --row-settings.", KteWarning, 2)
    kernel = tuned.kernel(index, options.language)
    options = replace(options, l2=l2_mode(tuned.header))
    return _profile_kernel(name, tuned.sketch, kernel, settings if options.row_settings else {}, options)


def _profile_kernel(
    name: str, sketch: Sketch | TraceSketch, kernel: Kernel, settings: Mapping[str, float], options: ProfileOptions
) -> Profile:
    subject = Subject({}, kernel, sketch.problem().data)
    with open_counters(options, settings) as counters:
        (result,) = counters.profile([subject], settings)
    if isinstance(result, str):
        raise DeviceError(f"{name} cannot be profiled: {result}")
    return Profile.of(name, result, emulated=counters.profiler.ncu.is_stand_in)


@contextmanager
def open_counters(options: ProfileOptions, settings: Mapping[str, float]) -> Iterator[CounterPass]:
    """Open a device only to profile on it. It keeps these settings until the `with` block ends."""
    observer = NcuObserver(**options.ncu, enabled=True)
    Ncu()  # report a missing ncu before the slower opening of the device can fail
    with open_device_pool(
        options.backend, [], device=options.device, timeout_s=_TIMEOUT_S, l2=options.l2, hardware=options.hardware
    ) as devices:
        counters = CounterPass(observer, devices)
        devices.start_sweep({name: [value] for name, value in settings.items()})
        yield counters
