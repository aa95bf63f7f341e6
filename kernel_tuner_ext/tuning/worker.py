"""The object in the measuring process: it owns the device, and checks and measures one job at a time."""

import ctypes
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kernel_tuner_ext import compat
from kernel_tuner_ext.backends import Backend, DeviceData, KernelRunnable, Repeater, Timer, pytorch
from kernel_tuner_ext.backends.base import failure_kind_of
from kernel_tuner_ext.core import Data, Runnable
from kernel_tuner_ext.core.candidate import Arguments
from kernel_tuner_ext.core.failures import Failure, FailureKind
from kernel_tuner_ext.core.read_only import is_read_only
from kernel_tuner_ext.core.rows import RESTORED_KEY, Row
from kernel_tuner_ext.devices import Hardware
from kernel_tuner_ext.errors import CompileError, DeviceError, KteError, Unsupported
from kernel_tuner_ext.observers import PowerObserver, SustainedObserver
from kernel_tuner_ext.observers.overhead import without_vague_energy
from kernel_tuner_ext.observers.own import OwnSensor
from kernel_tuner_ext.observers.sustained import measure_sustained
from kernel_tuner_ext.tuning.jobs import Job, Outcome, WorkerConfig, WorkerInfo


class Worker:
    """Observers are of two kinds. Ours are sustained, and share one load. Kernel Tuner drives the stock ones."""

    def __init__(self, config: WorkerConfig) -> None:
        self._iterations, self._is_cold, spec = config.iterations, config.l2 == "cold", config.device
        place = {"lang": spec.lang, "device": spec.device, "platform": spec.platform, "compiler": spec.compiler}
        given = [each for each in config.observers if not isinstance(each, OwnSensor)]
        self._observers = [compat.stock("core").instantiate_observer(each, place) for each in given]
        # A worker may be killed at any moment, so only its parent sets clocks.
        if any([compat.disarm_clock_locking(each) for each in self._observers]) and is_read_only():  # noqa: C419
            raise DeviceError("KTE_READ_ONLY is set, and an observer with use_locked_clocks=True would set clocks.")
        self._stock = [each for each in self._observers if not isinstance(each, SustainedObserver)]
        self._backend = spec.open(self._stock, config.iterations)
        self._observers[:0] = [each.choose(self._backend) for each in config.observers if isinstance(each, OwnSensor)]
        sustained = [each for each in self._observers if isinstance(each, SustainedObserver)]
        compat.attach_observers(self._backend.dev, sustained)
        self._sustained = [observer for observer in sustained if observer.units]
        self._continuous = self._backend.interface.continuous_observers
        if self._continuous:  # they read a board's power
            _require_whole_gpu(config.hardware, self._backend)

    def describe(self) -> WorkerInfo:
        backend, sensors = self._backend, [each for each in self._observers if isinstance(each, PowerObserver)]
        return WorkerInfo(
            device=backend.device_info(),
            timing=backend.timing,
            replays_graphs=backend.replays_graphs,
            observers={type(each).__name__: _describe(each) for each in self._observers},
            units={"time": "ms"} | {key: unit for each in self._sustained for key, unit in each.units.items()},
            max_window_s=max((each.max_window_s for each in self._sustained), default=0.0) + self._continuous_s,
            environment=backend.interface.get_environment(),
            has_stock_observers=bool(self._stock),
            missing_sensors=[sensor.unavailable for sensor in sensors if sensor.unavailable],
        )

    def prepare(self, make_data: Callable[[], Data]) -> None:
        """Put a problem's data on the device, in place of the last one's."""
        self._backend.forget_kernels()
        for name in ("_data", "_repeater"):
            vars(self).pop(name, None)  # its memory may be needed
        pytorch.release_memory()
        self._backend.release_memory()
        ctypes.CDLL(None).fflush(None)  # what the last problem's kernels have printed
        data = make_data()
        try:
            self._data = DeviceData(self._backend, data)
        except Exception as error:
            if failure_kind_of(error) is not FailureKind.OUT_OF_MEMORY:
                raise
            cause = " ".join(str(error).split())
            raise DeviceError(f"The data does not fit the device's free memory ({cause}). Make room.") from None
        self._repeater = Repeater(self._data, cold=self._is_cold)

    def measure(self, job: Job) -> Outcome:
        """A fault of the candidate is the outcome's failure. A fault of a sensor is raised."""
        costs: Row = {"compile_time": 0.0, "verification_time": 0.0, "benchmark_time": 0.0}
        try:
            with _timed(costs, "compile_time"):
                runnable = job.candidate.load(self._backend, job.binary)
            if job.probe:
                return Outcome(costs, outputs=job.probe(self._data, runnable, job.params))
            with _timed(costs, "verification_time"):
                arguments, mismatch = self._check(job, runnable)
                outputs = self._data.outputs(job.params) if job.returns_outputs else None
            if mismatch is not None:
                return Outcome(costs, Failure(FailureKind.WRONG_ANSWER, mismatch))
            with _timed(costs, "benchmark_time"):
                row = self._benchmark(job, runnable, arguments)
        except CompileError as error:
            return Outcome(costs, Failure(FailureKind.COMPILE_ERROR, str(error)))
        except KteError:
            raise
        except NotImplementedError as error:
            raise Unsupported(str(error)) from None
        except Exception as error:
            failure = Failure(failure_kind_of(error), f"{type(error).__name__}: {error}")
            is_harmless = failure.kind is FailureKind.RUNTIME_ERROR and self._backend.is_unharmed()
            return Outcome(costs, failure, is_harmless=is_harmless)
        return Outcome({**runnable.facts, **row, **costs}, outputs=outputs)

    def _check(self, job: Job, runnable: Runnable) -> tuple[Arguments, str | None]:
        if job.max_error is not None:
            return self._data.check_norm(runnable, job.params, job.max_error)
        return self._data.check(runnable, job.params, compares=not job.returns_outputs)

    def _benchmark(self, job: Job, runnable: Runnable, arguments: Arguments) -> Row:
        for observer in self._observers:
            observer.register_configuration(dict(job.params))
        timer = self._repeater.timer(runnable, job.params)
        row: Row = {RESTORED_KEY: self._repeater.restored} if self._repeater.restored else {}
        row |= self._run_stock_observers(runnable, arguments, timer) if self._stock else {}
        if times := self._times_to_drop(timer, job.limits.drop_above_ms):
            return row | {"time": statistics.fmean(times), "times": times, "dropped": True}
        if (
            self._sustained or job.limits.at_least_s
        ) and timer.hides_launch_cost:  # then time and power come from the same window
            row |= measure_sustained(timer, self._sustained, job.limits.at_least_s, self._iterations)
            row["time"] = row.get("sustained_time") or statistics.fmean(row["times"])
        else:
            row["times"] = timer.times(self._iterations)
            row["time"] = statistics.fmean(row["times"])
            row |= measure_sustained(timer, self._sustained, job.limits.at_least_s) if self._sustained else {}
        if self._continuous:
            self._run_continuous_observers(timer, row)
        return without_vague_energy(row)

    def _times_to_drop(self, timer: Timer, drop_above_ms: float) -> list[float]:
        """The readings that justify dropping a candidate, if any do. One delay can spoil a few short launches."""
        count = min(timer.batch_size, self._iterations) if timer.times_single_calls else 1
        saves_time = count < self._iterations or bool(self._sustained)
        if not saves_time or timer.rough_ms <= drop_above_ms:
            return []
        times = timer.times(count)
        return times if min(times) > drop_above_ms else []

    def _run_stock_observers(self, runnable: Runnable, arguments: Arguments, timer: Timer) -> Row:
        if not isinstance(runnable, KernelRunnable) or not runnable.is_plain:
            return self._watch_calls(runnable, arguments, timer)
        (function,), (launch,) = runnable.functions, runnable.launches
        how = function, arguments, launch.block, launch.grid
        with self._backend.observed():
            return compat.run_stock_observers(self._backend.interface, how, timer.prepare_launch)

    def _watch_calls(self, runnable: Runnable, arguments: Arguments, timer: Timer) -> Row:
        """Kernel Tuner's protocol for its per-launch observers, around work that it could not launch itself."""
        row: Row = {}
        for observers, count in compat.watching_groups(self._backend.interface, self._stock, self._iterations):
            for _ in range(count if observers else 0):
                timer.prepare_launch()
                self._backend.synchronize()
                for step in ("before_start", "after_start", "during", "after_finish"):
                    if step == "after_start":
                        runnable(arguments, self._backend.stream)
                    elif step == "after_finish":
                        self._backend.synchronize()
                    for observer in observers:
                        getattr(observer, step)()
            row |= {key: value for observer in observers for key, value in observer.get_results().items()}
        return row

    @property
    def _continuous_s(self) -> float:
        return max((max(1.0, observer.continuous_duration) for observer in self._continuous), default=0.0)

    def _run_continuous_observers(self, timer: Timer, row: Row) -> None:
        """Kernel Tuner's protocol for its power observers, over a load without gaps between the launches."""
        for observer in self._continuous:
            observer.results = row
            observer.before_start()
        with timer.sustain() as load:
            for observer in self._continuous:
                observer.after_start()
            while load.now_s() < self._continuous_s:
                for observer in self._continuous:
                    observer.during()
                load.wait(0.001)
        for observer in self._continuous:
            observer.after_finish()
        for observer in self._continuous:
            row.update(observer.get_results())

    def close(self) -> None:
        """Let the observers go, and write out what kernels have printed. The process is killed next."""
        for observer in self._sustained:
            observer.close()
        ctypes.CDLL(None).fflush(None)


def _require_whole_gpu(hardware: Hardware, backend: Backend) -> None:
    try:
        gpu = hardware.gpu(backend.uuid, backend.pci_address)
    except DeviceError:  # it is not NVIDIA's
        return
    try:
        gpu.require_whole()
    except DeviceError as error:
        raise DeviceError(f"The observers' power would not be this device's: {error}. Tune for time alone.") from None


def _describe(observer: compat.Observer) -> dict[str, object]:
    if isinstance(observer, SustainedObserver):
        return {"unavailable": observer.unavailable} if observer.unavailable else observer.describe()
    return {"observables": observables} if (observables := compat.observables_of(observer)) else {}


@contextmanager
def _timed(row: Row, key: str) -> Iterator[None]:
    start = time.perf_counter()
    try:
        yield
    finally:
        row[key] = 1000 * (time.perf_counter() - start)
