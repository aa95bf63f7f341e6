"""The runner that strategies call: it answers from the cache, keeps the budget, and records what is measured."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from kernel_tuner_ext import compat
from kernel_tuner_ext.core import Config
from kernel_tuner_ext.core.rows import ATTEMPTS_KEY, SHARED_KEY, Row, config_key, energy_key
from kernel_tuner_ext.core.strategy import QueueingRunner, TuningOptions
from kernel_tuner_ext.tuning.drift import DriftMonitor, long_window
from kernel_tuner_ext.tuning.dropping import DropLimit
from kernel_tuner_ext.tuning.early_abort import EarlyAbort
from kernel_tuner_ext.tuning.faults import deserves_retry
from kernel_tuner_ext.tuning.jobs import MeasureLimits
from kernel_tuner_ext.tuning.passes import RunState
from kernel_tuner_ext.tuning.stall import Stall

StockRunner: Any = compat.base_class("runners.runner", "Runner")


class TuningRunner(StockRunner, QueueingRunner):
    """A Kernel Tuner `Runner`.

    Args:
        counts_repeats: Whether answers from the cache use up the budget, as they do in stock Kernel Tuner.
        drop_factor: A configuration that takes over this many times the best time at its device settings is only
            timed, and marked `dropped`.
        screens: Whether the same goes for any that the energies so far show to be too slow for the front.
        patience_s: The search ends if its front has not moved for so long.
    """

    simulation_mode = False
    quiet = True
    accumulated_strategy_time: float

    def __init__(
        self,
        state: RunState,
        *,
        counts_repeats: bool,
        drop_factor: float | None,
        screens: bool = False,
        patience_s: float = math.inf,
    ) -> None:
        super().__init__()
        info, resumed = state.devices.info, state.store.current.values()
        self.problem, self.device_count = state.problem, len(state.devices.workers)
        self.shares_cores = state.devices.shares_cores
        self.resumed = list(map(self.problem.space.config_of, resumed))
        # Kernel Tuner's strategies look for these, on the runner and on its `dev`.
        self.units, self.dev = dict(info.units), self
        self.name, self.max_threads = info.device.name, info.device.threads_per_block
        self._store, self._scheduler, self._clock = state.store, state.scheduler, state.devices.clock
        self._environment, self._counts_repeats = info.environment, counts_repeats
        self.abort = EarlyAbort(state)
        self._drift = DriftMonitor(energy_key(self.units), self._clock)
        # What a stock observer adds to a row is not known here, so it may be what the search is after.
        self._drop_factor = math.inf if info.has_stock_observers else drop_factor or math.inf
        self._timeout_s = state.devices.config.timeout_s
        self._power_w: dict[str, float] = {}  # the latest of each sensor, from which a lacking energy is estimated
        self._energy = energy_key(self.units)
        learns = screens and self._drop_factor < math.inf and not info.device.is_cpu  # a CPU's times are too noisy
        self._drop_limits = defaultdict[Config, DropLimit](partial(DropLimit, self._drop_factor, learns=learns))
        self._stall = Stall(state.objectives, patience_s, self._clock)
        for config, row in zip(self.resumed, resumed, strict=True):
            self._note_time(config, row)

    def get_device_info(self) -> "TuningRunner":
        return self

    def get_environment(self, tuning_options: TuningOptions) -> dict[str, Any]:
        return dict(self._environment)

    def available_parallelism(self) -> int:
        return self._scheduler.parallelism

    def prefetch(self, configs: Iterable[Config]) -> None:
        self._scheduler.prefetch(config for config in configs if config_key(config) not in self._store.rows)

    def run(self, parameter_space: Iterable[Sequence[Any]], tuning_options: TuningOptions) -> list[Row | None]:
        """A row for each configuration, in their order. None for those that the budget did not reach."""
        budget, rows = tuning_options.budget, self._store.rows
        keys: list[str | None] = []
        new: dict[str, Config] = {}
        for config in map(tuple, parameter_space):
            key = config_key(config)
            is_new = key not in rows and key not in new
            is_charged = is_new or self._counts_repeats
            if is_charged and budget.is_done():
                keys.append(None)
                continue
            budget.add_evaluations(int(is_charged))
            keys.append(key)
            if is_new:
                new[key] = config
        if new:
            self._measure(list(new.values()), tuning_options, len(new))
        return [
            self._answer(key, new.pop(key, None) is not None, tuning_options) if key in rows else None for key in keys
        ]

    def run_soonest(self, configs: Sequence[Config], tuning_options: TuningOptions, count: int) -> dict[Config, Row]:
        budget, rows = tuning_options.budget, self._store.rows
        keys = {config: config_key(config) for config in configs}
        new = [config for config, key in keys.items() if key not in rows]
        if affordable := new[: int(min(len(new), budget.get_evaluations_remaining()))]:
            self._measure(affordable, tuning_options, min(count, len(affordable)))
        answered = [config for config, key in keys.items() if key in rows]
        budget.add_evaluations(sum(self._counts_repeats or config in new for config in answered))
        return {config: self._answer(keys[config], config in new, tuning_options) for config in answered}

    def _answer(self, key: str, is_fresh: bool, tuning_options: TuningOptions) -> Row:
        """Kernel Tuner's strategies know two kinds of row: with every objective, and with one of its error objects."""
        row, objectives = self._store.recall(key, is_fresh=is_fresh), set(tuning_options.objective)
        is_partial = row.get("dropped") or "energy_absent" in row
        is_lacking = row.get("time") == 0 or (is_partial and not objectives <= row.keys())
        if is_lacking and self.estimates_objectives and compat.ERROR_KEY not in row:
            self._store.revised.add(key)  # so the results have the row as it is stored
            for power, watts in self._power_w.items():
                row |= {power: watts, f"{power.removesuffix('power')}energy": watts * row["time"] / 1000}
            self._store.add_metrics(row)
            if not (row["time"] and objectives <= row.keys()):
                row[compat.ERROR_KEY] = compat.RUNTIME_FAILED
        return compat.with_error_object(row)

    def measure_again(self, tuning_options: TuningOptions) -> None:
        """Measure the resumed rows that may have failed for no fault of their own, or would not be dropped now."""
        rows, digest = self._store.rows, self.problem.data_digest

        def is_due(config: Config) -> bool:
            row = rows[config_key(config)]
            if row.get("dropped"):
                return row["time"] <= self._limits(config).drop_above_ms
            return deserves_retry(row, self._timeout_s, digest)

        deadline_s = self._clock.now_s() + tuning_options.budget.get_time_remaining().total_seconds()
        due = [config for config in self.resumed if is_due(config) and config in self.problem.space]
        for config, outcome in self._scheduler.measure(due, lambda: self._clock.now_s() > deadline_s, self._limits):
            attempts = rows[config_key(config)].get(ATTEMPTS_KEY, 1) + 1
            self._store.record(config, outcome.row | ({ATTEMPTS_KEY: attempts} if outcome.failure else {}))
            self._note_time(config, outcome.row)
            if outcome.failure is None:
                self.abort.note(config, None)

    def _measure(self, configs: list[Config], tuning_options: TuningOptions, count: int) -> None:
        """Measure `count` of the configurations. It pauses for each check of drift, and for probing the space."""
        strategy_ms, self.accumulated_strategy_time = 1000 * self.accumulated_strategy_time / count, 0.0
        deadline_s = self._clock.now_s() + tuning_options.budget.get_time_remaining().total_seconds()
        rows, enough = self._store.rows, len(self._store.rows) + count

        def is_done() -> bool:
            return self._clock.now_s() > deadline_s or len(rows) >= enough

        while configs and not is_done():

            def must_pause(rows_before: int = len(rows)) -> bool:
                return is_done() or self.abort.triggered or (self._drift.is_due and len(rows) > rows_before)

            for config, outcome in self._scheduler.measure(configs, must_pause, self._limits, self._store.known):
                row = outcome.row if SHARED_KEY in outcome.values else self._drift.annotate(config, outcome.row)
                self._store.record(config, row | {"strategy_time": strategy_ms})
                self._note_time(config, outcome.row)
                self.abort.note(config, outcome.failure)
            if self.abort.triggered:
                self.abort.require_a_success()
            if self._drift.is_due and self._drift.anchor is not None:
                for _, outcome in self._scheduler.measure([self._drift.anchor], limits=long_window):
                    self._drift.note(outcome.row)
            configs = [config for config in configs if config_key(config) not in rows]
        if self._stall.has_lasted:
            tuning_options.budget.add_time(tuning_options.budget.get_time_remaining().total_seconds())

    def _limits(self, config: Config) -> MeasureLimits:
        return MeasureLimits(self._drift.window_s, self._drop_limits[self._scheduler.settings_of(config)].ms)

    def _note_time(self, config: Config, row: Row) -> None:
        self._stall.note(row)
        if compat.ERROR_KEY not in row and row.get("time", 0) > 0:
            self._drop_limits[self._scheduler.settings_of(config)].note(row["time"], row.get(self._energy or ""))
        self._power_w |= {key: row[key] for key in self.units if key.endswith("_power") and key in row}
