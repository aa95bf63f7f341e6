"""What a user gives to train or to evaluate on, and caches as one table to learn from."""

import fnmatch
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from kernel_tuner_ext import compat
from kernel_tuner_ext.caches import read_cache
from kernel_tuner_ext.caches.columns import key_of_kind, kind_of
from kernel_tuner_ext.caches.compatibility import l2_mode
from kernel_tuner_ext.core.rows import OUTDATED_KEY
from kernel_tuner_ext.errors import InputError, KteWarning
from kernel_tuner_ext.files import PathLike
from kernel_tuner_ext.models import schedules
from kernel_tuner_ext.models.base import is_model_file
from kernel_tuner_ext.models.gpus import SPECIFICATIONS, GpuTable, entry_of
from kernel_tuner_ext.models.learning.examples import row_labels
from kernel_tuner_ext.models.limits import check_limit
from kernel_tuner_ext.models.schedules import WORKLOAD, with_columns, workload_name

CSV_SUFFIXES = (".csv", ".csv.gz", ".tsv")

_HEADER_KEYS = ("workload", "device", "kernel_name", "problem_size")  # what a model keeps of a cache's header
_FROM_THE_POWER_SENSOR = ("energy", "power", "efficiency", "uncertainty")
_MIN_FILLED_SHARE = 0.9  # of a wildcard's column; a row that lacks any of the columns cannot be trained on


@dataclass(frozen=True)
class TrainingData:
    """The arguments that `kte model train` and `kte model evaluate` share, and whose help describes them."""

    sources: Sequence[PathLike]
    use: str | None = None
    objectives: Sequence[str] | None = None
    features: Sequence[str] = ()
    gpu_files: Sequence[PathLike] = ()
    allow_emulated: bool = False


class Caches:
    """The measured rows of one device's caches.

    Attributes:
        rows: With their workload's name. A sketch's rows have today's parameters, and their schedule's features.
        parameters: The names of the parameters.
        keys: What to predict.
        about: What a model keeps: the device, its entry in the table of GPUs, the headers by workload, whether anything
            is emulated, and the names of the parameters, the schedule features and the further columns.
        summary: What an evaluation says of them.
    """

    def __init__(self, data: TrainingData) -> None:
        # Folds and trees depend on the order of the rows, so that must not depend on the order of the arguments.
        paths = {path.resolve(): path for source in data.sources for path in _required_caches(source)}
        tables = {path: _successful_rows(path, data.allow_emulated) for _, path in sorted(paths.items())}
        check_limit("rows", sum(map(len, tables.values())), "Give fewer or smaller caches")
        headers = [table.attrs for table in tables.values()]
        devices = sorted({header["device_name"] for header in headers} - {""})
        if len(devices) > 1:
            raise InputError(f"The caches come from {' and '.join(devices)}. Train a model for each device.")
        if len(set(map(l2_mode, headers))) > 1:
            raise InputError("The caches were measured with a warm and with a cold L2 cache. Train a model for each.")
        listed = GpuTable(*data.gpu_files).get("".join(devices))
        self.about: dict[str, Any] = {
            "device": "".join(devices),
            "gpu": listed and entry_of(listed),
            "headers": {workload_name(h) or "": {key: h[key] for key in _HEADER_KEYS if h.get(key)} for h in headers},
            "emulated": any(header["emulated"] for header in headers),
        }
        device, frames = schedules.device_of(self.about["headers"].values(), self.about["gpu"]), []
        parameters, features = [], pd.DataFrame()
        for path, table in tables.items():
            rows, names = pd.DataFrame(table), table.attrs["tune_params_keys"]
            if "workload" in table.attrs:
                try:
                    found = schedules.schedules_of(rows, [table.attrs])
                except InputError as error:
                    raise InputError(f"{path}: {error}") from None
                own = schedules.parameters_of(found, rows.index, names)
                features = schedules.features_of(found, rows.index, device)
                rows, names = with_columns(with_columns(rows, own), features), [*own, *names]
            frames.append(rows.assign(**{WORKLOAD: workload_name(table.attrs) or ""}))
            parameters += names
        self.parameters = list(dict.fromkeys(parameters))
        schedule = [name for name in features if name not in parameters]
        self.rows = current_rows(pd.concat(frames, ignore_index=True), [WORKLOAD, *self.parameters])
        self.summary = {"rows": len(self.rows), "device": self.about["device"], "emulated": self.about["emulated"]}
        numeric = self.rows.select_dtypes("number").dropna(axis=1, how="all")
        measured = [name for name in numeric if name not in (*self.parameters, *schedule)]
        self.keys, columns = _keys(data.objectives, measured), _columns(data.features, self.rows[measured])
        self.about |= {"parameters": self.parameters, "schedule": schedule, "columns": columns}


def _keys(objectives: Sequence[str] | None, measured: Sequence[str]) -> list[str]:
    """What to predict: by default time, and the best sensor's power and energy."""
    usual = {kind: key for kind in ("time", "power", "energy") if (key := key_of_kind(kind, measured))}
    keys = [usual.get(name, name) for name in objectives or usual or ["time"]]
    if unknown := [key for key in keys if key not in measured]:
        raise InputError(f"The caches have no {unknown[0]!r}. Give --objective from: {', '.join(measured)}.")
    return list(dict.fromkeys(keys))


def _columns(patterns: Sequence[str], measured: pd.DataFrame) -> list[str]:
    """The further columns to predict from. A wildcard skips those that many of its rows lack."""
    usable = [name for name in measured if kind_of(name) not in _FROM_THE_POWER_SENSOR]
    matches = {pattern: fnmatch.filter(usable, pattern) for pattern in patterns}
    if unmatched := [pattern for pattern, names in matches.items() if not names]:
        raise InputError(
            f"No column to predict from is called {unmatched[0]!r}. Power and energy would give the answer away. "
            f"Choose from: {', '.join(usable)}."
        )
    counts = [measured[names].count() for names in matches.values()]
    return list(dict.fromkeys(name for n in counts for name in n.index[n >= _MIN_FILLED_SHARE * n.max()]))


def current_rows(rows: pd.DataFrame, parameters: Sequence[str]) -> pd.DataFrame:
    """Without the outdated rows whose configuration was measured again with its present code."""
    if OUTDATED_KEY not in rows:
        return rows
    is_outdated, configs = rows[OUTDATED_KEY].isin([True]), row_labels(rows, parameters)
    return rows[~(is_outdated & configs.isin(configs[~is_outdated]))]


def read_for_prediction(path: PathLike, about: Mapping[str, Any]) -> pd.DataFrame:
    """A cache to predict for, with a warning if it is not from the device that the model was trained on."""
    table, trained_on = read_cache(path), about.get("device")
    if trained_on and (device := table.attrs["device_name"]) not in ("", trained_on):
        warnings.warn(f"{path} is from {device}, but the model predicts for {trained_on}.", KteWarning, 3)
    return current_rows(table, table.attrs["tune_params_keys"])


def files_in(source: PathLike, suffixes: tuple[str, ...]) -> list[Path]:
    """The file itself, or a folder's files with these suffixes, but for hidden ones and a spreadsheet's locks."""
    if not Path(source).is_dir():
        return [Path(source)]
    files = (path for path in Path(source).iterdir() if path.name.lower().endswith(suffixes))
    return sorted(path for path in files if not path.name.startswith((".", "~$")))


def cache_files(source: PathLike) -> list[Path]:
    """The file itself, or a folder's JSON files, but for saved models and the table of GPUs."""
    files = files_in(source, (".json", ".json.gz"))
    return [path for path in files if path.name != SPECIFICATIONS and not is_model_file(path)]


def _required_caches(source: PathLike) -> list[Path]:
    if not (files := cache_files(source)):
        raise InputError(f"{source} holds neither caches nor CSV files with a column mean_ms. Name another.")
    return files


def _successful_rows(path: Path, allow_emulated: bool) -> pd.DataFrame:
    table = read_cache(path)
    if table.attrs["emulated"]:
        what = f"{path} holds emulated values ({', '.join(table.attrs['emulated'])}), not measurements"
        if not allow_emulated:
            raise InputError(f"{what}. Leave it out, or pass --allow-emulated.")
        warnings.warn(f"{what}.", KteWarning, 2)
    table = current_rows(table, table.attrs["tune_params_keys"])  # here, because a failed row is current too
    if table[compat.ERROR_KEY].notna().all():
        raise InputError(f"{path} has no successful row. Leave it out.")
    return table[table[compat.ERROR_KEY].isna()]
