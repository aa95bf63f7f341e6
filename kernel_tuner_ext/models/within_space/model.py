"""The model within a space."""

import math
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from kernel_tuner_ext.caches.columns import kind_of
from kernel_tuner_ext.compiler import Schedule
from kernel_tuner_ext.core import DeviceInfo
from kernel_tuner_ext.core.device import SM_PARTITIONS
from kernel_tuner_ext.core.rows import DEVICE_SETTINGS, DIGEST_KEY
from kernel_tuner_ext.errors import InputError, KteWarning
from kernel_tuner_ext.models import schedules
from kernel_tuner_ext.models.base import Model, joined, power_behind
from kernel_tuner_ext.models.learning.examples import Examples, Fold, group_folds, row_labels
from kernel_tuner_ext.models.learning.fitting import Fit, Settings, fit, margin_of
from kernel_tuner_ext.models.learning.regressor import Regressor
from kernel_tuner_ext.models.schedules import WORKLOAD, with_columns
from kernel_tuner_ext.models.within_space.inputs import categories_of, combinations, encode, numbers, rates

_MIN_ROWS = 5  # one for each fold
_HELD_OUT_ROWS = 400  # enough errors for an interval; further folds only take time
_MIN_ROWS_TO_CHOOSE = 200  # on fewer, a term that is linear in the parameters is chosen by luck more than it helps
_WITHOUT_LINEAR_TERM: Settings = {None: (0, 160)}
_CHECKED_ROWS = 64  # of a saved model, for features that have changed; so many take milliseconds
_LOG_MS_PER_S = math.log(1000)
_MAX_SLOWDOWN = 1.5  # beyond the slowest row with a key; a time that is predicted for that row stays well below it
_FROM_THE_SENSOR = ("power", "energy", "efficiency")
_EXPONENTS: dict[str | None, tuple[int, int]] = {"time": (1, 0), "power": (0, 1), "energy": (1, 1)}  # of ms and of W

# Round choices, checked on caches/conv2d_h100.json.gz, for which no figure is reported.
_IDLE_POWER_SHARE = 0.2  # of the power limit. The rest is in proportion to the share of issue slots that are used
_OPERAND_SLOTS = 0.5  # for an element of shared memory, since about every other load is merged into a wider one
_COPY_SLOTS = 10  # for a load from global memory, with its address and bounds
_ESTIMATE_FEATURES = (
    *("threads", "blocks", "k_iterations", "cycles", "busy_cycles"),
    *("iteration_products", "iteration_operands", "iteration_copies"),
)


class SpaceModel(Model):
    """Uses as much as a row offers: its `parameters`, also its `schedule` features, or also further `columns`.

    Trained on several workloads, it has further situations for a `new_workload`, and for `new_workload_columns`.

    Dropped rows have only a time. So the keys in `about["from_time"]` are learnt given the time, and predicted from the
    predicted time: energy is that time times a power.
    """

    use = "space"

    @classmethod
    def train(
        cls, rows: pd.DataFrame, keys: Sequence[str], given: Mapping[str, Any], kind: str = "hybrid", only: str = ""
    ) -> "SpaceModel":
        """A model of each of `keys`. `given` is as `Caches.about`, and `only` keeps the model to one situation."""
        about = {"gpu": None, "headers": {}, "schedule": [], "columns": [], **given}
        parameters, schedule, columns = about["parameters"], about["schedule"], about["columns"]
        kept = dict.fromkeys([WORKLOAD, *parameters, *schedule, *columns, *keys, "time", DIGEST_KEY])
        rows = pd.DataFrame(rows).assign(**{WORKLOAD: rows.get(WORKLOAD, "")}).reindex(columns=list(kept))
        categories, several = categories_of(rows, parameters), rows[WORKLOAD].nunique() > 1
        about |= {
            # Which other parameters a sketch's row needs depends on its template, and reading its schedule checks that.
            "required": [n for n in parameters if rows[n].notna().all() and (n in DEVICE_SETTINGS or not schedule)],
            "varied": [name for name in parameters if name not in categories and rows[name].nunique() > 1],
            "categories": categories,
            "workloads": sorted(set(rows[WORKLOAD]) - {""}),
            "keys": list(keys),
            "from_time": {} if "time" in parameters else _from_time(rows, keys),
        }
        if kind == "analytical" and not has_analytical_model(rows, keys, about["gpu"]):
            raise InputError(
                "The analytical model covers time, power and energy of sketches on a GPU of the table. "
                "Choose the forest or the hybrid, or describe the GPU with --gpus."
            )
        situations = {
            "parameters": kind != "analytical",
            "schedule": schedule,
            "new_workload": schedule and several,
            "columns": columns,
            "new_workload_columns": columns and several,
        }
        chosen, blank = [only] if only else [name for name in situations if situations[name]], cls(about, {}, rows)
        regressors: dict[str, dict[str, Regressor]] = defaultdict(dict)
        for situation in chosen:
            for key, regressor in blank._fit_all(kind, situation).items():
                regressors[key][situation] = regressor
        return cls(about, dict(regressors), rows)

    def refitted(self) -> "SpaceModel":
        """Fitted again, if the compiler now gives the training rows other features than those that were learnt."""
        sample, about = self.rows.iloc[:: len(self.rows) // _CHECKED_ROWS + 1], self.about
        if sample.empty or not about["schedule"]:
            return self
        learnt, current = (numbers(rows, about["schedule"]) for rows in (sample, self._with_current_features(sample)))
        if np.allclose(learnt, current, equal_nan=True):
            return self
        message = "The model is fitted again, since the time estimate has changed. Train it again to save this wait."
        warnings.warn(message, KteWarning, 2)
        rows, keys = self._with_current_features(self.rows), self.keys
        kind = next(iter(self.regressors[keys[0]].values())).kind
        return self.train(rows, keys, about, kind)

    def _with_current_features(self, rows: pd.DataFrame) -> pd.DataFrame:
        parts = (self._described(own, self.about["headers"][name]) for name, own in rows.groupby(WORKLOAD))
        return pd.concat(parts).sort_index()

    @cached_property
    def _device(self) -> DeviceInfo:
        return schedules.device_of(self.about["headers"].values(), self.about["gpu"])

    def _described(self, rows: pd.DataFrame, header: schedules.Header) -> pd.DataFrame:
        """A sketch's rows with the parameters as they were learnt, and with features if `header` has their workload."""
        trained = list(self.about["headers"].values())
        if "workload" in header and self.about["schedule"]:
            found = schedules.schedules_of(rows, [header])
            rows = with_columns(rows, schedules.features_of(found, rows.index, self._device))
            rows[WORKLOAD] = schedules.workload_name(header)
        elif WORKLOAD not in rows and trained and all("workload" in each for each in trained):
            found = schedules.schedules_of(rows, trained)
        else:
            return rows
        return with_columns(rows, self._schedule_inputs(rows, found))

    def _schedule_inputs(self, rows: pd.DataFrame, found: Sequence[Schedule]) -> pd.DataFrame:
        return schedules.parameters_of(found, rows.index, self.about["parameters"])

    def _analytical(self, rows: pd.DataFrame) -> pd.DataFrame:
        """`ms`, which is that of `compiler.analyse`, `watts`, and further positive terms for the hybrid."""
        device, known = self._device, numbers(rows, _ESTIMATE_FEATURES)
        lanes, cycles = SM_PARTITIONS * device.warp_size, known["cycles"]
        slots = known["iteration_products"] * lanes / device.fp32_lanes
        slots += _OPERAND_SLOTS * known["iteration_operands"] + _COPY_SLOTS * known["iteration_copies"]
        threads = known["threads"] * known["blocks"]
        activity = (threads * known["k_iterations"] * slots / (device.multiprocessors * lanes * cycles)).clip(upper=1)
        watts = device.power_w * (_IDLE_POWER_SHARE + (1 - _IDLE_POWER_SHARE) * activity)
        ms = cycles / device.clock_mhz / 1000
        return pd.DataFrame({"ms": ms, "watts": watts, "busy_share": known["busy_cycles"] / cycles})

    def _columns(self, situation: str) -> list[str]:
        return self.about["columns"] if situation.endswith("columns") else []

    def _needs_time(self, key: str, situation: str) -> bool:
        """Whether a key starts from the predicted time. A model of format 1 has no such key."""
        return key in self.about.get("from_time", ()) and "time" not in self._columns(situation)

    def _fit_all(self, kind: str, situation: str) -> dict[str, Regressor]:
        """A key that is one of the situation's columns is left out, since it is never predicted from them."""
        needed = self._columns(situation)
        keys, rows = [key for key in self.keys if key not in needed], self.rows[_have(self.rows, needed)]
        if (groups := _groups(rows, situation)) is not None:
            folds = group_folds(groups)
        else:
            folds = group_folds(kernels_of(rows, self.about["parameters"]))
            fewest = min((_positive(rows, [key]).sum() for key in keys), default=0)
            folds = folds[: math.ceil(_HELD_OUT_ROWS * len(folds) / max(fewest, 1))]
        time = ["time"] if any(self._needs_time(key, situation) for key in keys) else []
        energies = (key for key in keys if kind_of(key) == "energy" and key in self.about["from_time"])
        powers = {key: power_behind(key, rows, keys) for key in energies}
        fits: dict[str, Fit] = {}
        for key in dict.fromkeys([*time, *keys]):
            if not powers.get(key):
                fits[key] = self._fit(kind, key, situation, rows, folds, fits["time"].errors if fits and time else None)
        regressors = {key: each.regressor for key, each in fits.items()}
        for energy, power in powers.items():
            if power:  # what is learnt of the power holds for the energy, whose examples start from the time
                regressor, errors = fits[power]
                errors = errors + (fits["time"].errors if time else 0)
                shift = _LOG_MS_PER_S if kind == "forest" else 0  # the others' start has it
                margin = margin_of(errors, groups)
                regressors[energy] = replace(regressor, intercept=regressor.intercept - shift, margin=margin)
        return regressors

    def _fit(
        self, kind: str, key: str, situation: str, rows: pd.DataFrame, folds: list[Fold], time_errors: np.ndarray | None
    ) -> Fit:
        """With `time_errors`, a held-out row has the time that was predicted for it, and not the measured one."""
        needed, from_time = self._columns(situation), self._needs_time(key, situation)
        usable = _positive(rows, [key, *(["time"] if from_time else [])])
        if usable.sum() < _MIN_ROWS:
            what = " and ".join([key, *needed])
            raise InputError(f"{usable.sum()} rows have {what}, and a model takes {_MIN_ROWS} or more. Measure more.")
        own, folds = rows[usable], [(train[usable], test[usable]) for train, test in folds]
        log_ms = np.log(own["time"].to_numpy(float)) if from_time else None
        examples, held_out = self._examples(own, key, situation, log_ms), None
        if log_ms is not None and time_errors is not None:
            held_out = self._examples(own, key, situation, log_ms + np.nan_to_num(time_errors[usable]))
        is_small = situation in ("parameters", "schedule") and len(own) < _MIN_ROWS_TO_CHOOSE
        settings, errors = _WITHOUT_LINEAR_TERM if is_small else None, np.full(len(rows), np.nan)
        measured, groups = own[key].to_numpy(float), _groups(own, situation)
        regressor, errors[usable] = fit(kind, examples, measured, folds, held_out, settings, groups=groups)
        return Fit(regressor, errors)

    def _examples(self, rows: pd.DataFrame, key: str, situation: str, known: np.ndarray | None = None) -> Examples:
        """`known` is the logarithm of the time in ms, for a key that starts from it."""
        about, columns, zeros = self.about, self._columns(situation), np.zeros(len(rows))
        schedule = about["schedule"] if situation != "parameters" else []
        inputs = encode(rows, [*about["parameters"], *schedule, *columns], about["categories"])
        derived, log_ms, log_watts, reference = [combinations(numbers(rows, about["varied"]))], zeros, zeros, zeros
        if schedule:
            terms = np.log(self._analytical(rows)).fillna(0.0)
            log_ms, log_watts = terms["ms"].to_numpy(), terms["watts"].to_numpy()
            derived.append(terms.add_prefix("analytical_"))
        of_time, of_power = _EXPONENTS.get(kind_of(key), (0, 0))
        if kind_of(key) == "efficiency" and key in about.get("from_time", ()):  # the inverse of an energy
            of_time, of_power = -1, 0
        if "time" in columns:  # energy is then a matter of power, which follows from rates
            known = np.log(numbers(rows, ["time"])["time"].clip(lower=1e-9).to_numpy())
            derived.append(rates(numbers(rows, [name for name in columns if name != "time"]), np.exp(known)))
        if known is not None:
            derived.append(pd.DataFrame({"slowdown": known - log_ms, "log time": known}, rows.index))
            log_ms, reference = known, of_time * known
        analytical = of_time * log_ms + of_power * log_watts - of_time * of_power * _LOG_MS_PER_S  # J is s × W
        return Examples(inputs, pd.concat(derived, axis=1), analytical, reference, np.ones(len(rows)))

    def estimate(self, rows: pd.DataFrame) -> pd.DataFrame:
        about, index = self.about, rows.index
        rows = self._described(pd.DataFrame(rows).reset_index(drop=True), rows.attrs)
        workloads = rows.reindex(columns=[WORKLOAD])[WORKLOAD]
        is_new = (workloads.notna() & ~workloads.isin(about["workloads"])).to_numpy()
        # Another operator has other parameters, and is predicted from its schedule.
        given = rows.reindex(columns=about["required"])[~(is_new & bool(about["schedule"]))]
        if missing := list(given.columns[given.isna().any()]):
            raise InputError(f"The model needs the parameters {', '.join(missing)}. Give them, or train on this space.")
        scheduled, counted = _have(rows, about["schedule"]), _have(rows, [*about["schedule"], *about["columns"]])
        applies = {
            "new_workload_columns": counted & is_new,
            "columns": counted,
            "new_workload": scheduled & is_new,
            "schedule": scheduled,
            "parameters": _have(rows, []),
        }
        is_slower = np.zeros(len(rows), bool)  # than any row that had one of the keys

        def examples_of(key: str, situation: str, mask: np.ndarray) -> Examples:
            if not self._needs_time(key, situation):
                return self._examples(rows[mask], key, situation)
            log_ms = self.regressors["time"][situation].log_predict(self._examples(rows[mask], "time", situation))
            is_slower[mask] |= np.exp(log_ms) > _MAX_SLOWDOWN * about["from_time"][key]
            return self._examples(rows[mask], key, situation, log_ms)

        table = self._by_situation(applies, examples_of)
        outside = joined(table["outside"], np.where(is_slower, "time", ""), np.where(is_new, "workload", ""))
        return table.assign(outside=outside).set_axis(index)


def _from_time(rows: pd.DataFrame, keys: Sequence[str]) -> dict[str, float]:
    """The keys that follow from the time, or that some timed rows lack, each with the longest time that has it."""
    timed = rows[_positive(rows, ["time"])]
    others = (key for key in keys if key != "time" and _positive(timed, [key]).sum() >= _MIN_ROWS)
    following = (key for key in others if kind_of(key) in _FROM_THE_SENSOR or timed[key].isna().any())
    return {key: float(timed["time"][timed[key].notna()].max()) for key in following}


def has_analytical_model(rows: pd.DataFrame, keys: Sequence[str], gpu: object) -> bool:
    return bool(gpu and _have(rows, ["cycles"]).all()) and all(kind_of(key) in _EXPONENTS for key in keys)


def kernels_of(rows: pd.DataFrame, parameters: Sequence[str]) -> list[str]:
    """A name for what each row ran. Configurations with the same code share it, and so are held out together."""
    configs = row_labels(rows, [WORKLOAD, *parameters])
    digests = row_labels(rows, [WORKLOAD, DIGEST_KEY, *DEVICE_SETTINGS]).where(_have(rows, [DIGEST_KEY]))
    return digests.groupby(configs).transform("first").fillna(configs).tolist()


def _have(rows: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    return rows.reindex(columns=list(names)).notna().all(axis=1).to_numpy()


def _groups(rows: pd.DataFrame, situation: str) -> np.ndarray | None:
    """Each row's workload, if the situation holds out whole workloads."""
    return rows[WORKLOAD].to_numpy() if situation.startswith("new_workload") else None


def _positive(rows: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    values = rows[list(names)].to_numpy(float)
    return ((values > 0) & np.isfinite(values)).all(axis=1)
