"""Kernels timed on several GPUs: reading the CSV files, auditing their rows, and pairing those."""

import warnings
from collections.abc import Sequence
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd

from kernel_tuner_ext.caches import read_csv
from kernel_tuner_ext.errors import InputError, KteWarning
from kernel_tuner_ext.files import PathLike, open_text
from kernel_tuner_ext.models.gpus import SPECIFICATIONS, GpuTable
from kernel_tuner_ext.models.limits import check_limit
from kernel_tuner_ext.models.training_data import CSV_SUFFIXES, files_in

_MAX_BLOCK_REGISTERS = 65536  # on every GPU of the table (CUDA Programming Guide)
_MAX_DEVIATION_SHARE = 0.25  # of the mean; with more, a time is about as uncertain as a prediction
_WIDE_SIZE_RATIO = 16  # over such a range of sizes, a kernel that really ran has to take longer
_FLAT_TIME_RATIO = 1.5  # by at least this factor

_LAUNCH = ["kernel", "size", "rows", "block", "iters"]  # rows that agree in these measured the same work
_REQUIRED = ("kernel", "gpu_device_name", "mean_ms", "block", "grid_blocks", "regs", "FLOPs", "BYTES")
_OPTIONAL = ("std_ms", "N", "rows", "cols", "iters", "shmem", "working_set_bytes")
_GPU_COLUMNS = {
    "gpu_cc_major": "compute_capability",
    "gpu_compute_capability": "compute_capability",
    "gpu_sms": "multiprocessors",
    "gpu_l2_bytes": "l2_bytes",
    "gpu_clock_mhz": "clock_mhz",
    "peak_theoretical_bandwidth_gbps": "bandwidth_gbs",
}
_CALIBRATION = {"calibrated_mem_bandwidth_gbps": "sustained_gbs", "calibrated_compute_gflops": "sustained_gflops"}
_NAMES = {name.lower(): name for name in (*_REQUIRED, *_OPTIONAL, *_GPU_COLUMNS, *_CALIBRATION, "mem_pattern")}


def holds_measurements(source: PathLike) -> bool:
    """Whether a file, or one in a folder, begins as such a CSV file does, and not as a cache."""
    for path in files_in(source, CSV_SUFFIXES):
        with open_text(path) as file:
            start = file.read(1 << 13).lower().replace(" ", "_")
        if not start.lstrip("_\t\r\n").startswith("{") and ("mean_ms" in start or "gpu_device_name" in start):
            return True
    return False


def read_measurements(sources: Sequence[PathLike], gpus: GpuTable) -> pd.DataFrame:
    """The rows of folders or files, in a fixed order. What they say about their GPUs is added to `gpus`.

    Only the columns named here are read. Others, such as an achieved bandwidth, may encode the measured time.
    """
    tables = []
    for source in sources:
        if (Path(source) / SPECIFICATIONS).is_file():
            gpus.read(Path(source) / SPECIFICATIONS)
        for path in files_in(source, CSV_SUFFIXES):
            table = _named(path, read_csv(path))
            if path != Path(source) and sum(name in table for name in _REQUIRED) < 2:
                warnings.warn(f"{path} holds no measurements, and was left out.", KteWarning, 2)
            else:
                tables.append(_normalise(path, table, gpus))
    if not any(map(len, tables)):
        where, columns = ", ".join(map(str, sources)), ", ".join(_REQUIRED)
        raise InputError(f"{where} has no measurements. Give CSV files with rows under the columns {columns}.")
    table = pd.concat([table for table in tables if len(table)], ignore_index=True)
    repeated = table.duplicated([*_LAUNCH, "gpu"], keep="last")
    for _, row in table[repeated].head(1).iterrows():
        message = f"{row['file']}, line {row['line']} is measured again later. Each launch's last measurement counts"
        warnings.warn(f"{message}, so {repeated.sum()} rows were left out.", KteWarning, 2)
    return table[~repeated].sort_values([*_LAUNCH, "gpu"], ignore_index=True)


def audit(measurements: pd.DataFrame) -> pd.Series:
    """For each row, the reasons to distrust it. They are empty for a sound row."""
    rows = measurements.assign(time=measurements["time"].where(measurements["time"] > 0))
    series = rows.dropna(subset="time").groupby(["gpu", "kernel", "block", "iters"])[["size", "time"]]
    sizes, times = (series.transform("max") / series.transform("min")).reindex(rows.index).to_numpy().T
    faults = {
        "it has no time": rows["time"].isna(),
        "it cannot launch with so many registers": rows["regs"] * rows["block"] > _MAX_BLOCK_REGISTERS,
        "its deviation exceeds a quarter of its mean": rows["std_ms"] / rows["time"] > _MAX_DEVIATION_SHARE,
        "its time does not depend on the size": (sizes >= _WIDE_SIZE_RATIO) & (times < _FLAT_TIME_RATIO),
    }
    return pd.Series(["; ".join(compress(faults, found)) for found in zip(*faults.values(), strict=True)], rows.index)


def pairs_of(measurements: pd.DataFrame) -> pd.DataFrame:
    """Each ordered pair of GPUs that timed the same launch: the source's row, `target`, `target_time` and `sound`."""
    rows = measurements.assign(sound=audit(measurements) == "")[measurements["time"] > 0]
    check_limit("GPUs", rows["gpu"].nunique(), "Leave some out")
    sharing = rows.groupby(_LAUNCH).size()
    check_limit("rows", (sharing * (sharing - 1)).sum(), "Each pair of GPUs that timed a launch is one, so give fewer")
    names = {"gpu": "target", "time": "target_time", "sound": "target_sound"}
    pairs = rows.merge(rows[[*_LAUNCH, *names]].rename(columns=names), on=_LAUNCH)
    return pairs.assign(sound=pairs["sound"] & pairs.pop("target_sound")).query("gpu != target").reset_index(drop=True)


def _named(path: Path, table: pd.DataFrame) -> pd.DataFrame:
    """The columns that are read, whatever their case, and with spaces for underscores too."""
    table = table.rename(columns=lambda name: _NAMES.get("_".join(name.lower().split()), ""))
    table = table.loc[:, table.columns != ""]
    for name in table.columns[table.columns.duplicated()]:
        raise InputError(f"{path}: two columns are called {name!r}. Rename or remove one.")
    return table


def _normalise(path: Path, table: pd.DataFrame, gpus: GpuTable) -> pd.DataFrame:
    if missing := [name for name in _REQUIRED if name not in table]:
        raise InputError(f"{path} has no column {', '.join(missing)}. It needs: {', '.join(_REQUIRED)}.")
    check_limit("rows", len(table), f"Split {path}")
    table = table.reindex(columns=list(_NAMES.values()))
    text = {name: table.pop(name) for name in ("kernel", "gpu_device_name", "mem_pattern")}
    values = pd.DataFrame({name: _numbers(path, table[name]) for name in table})
    for name, column in {**text, **values}.items():
        empty = column.isna() | (column == 0 if name in ("block", "grid_blocks") else False)
        if name in _REQUIRED and name != "mean_ms" and empty.any():
            raise InputError(f"{path}, line {empty.idxmax()} has no {name}. Fill it in, or remove the row.")
    names = text["gpu_device_name"].map(str)
    check_limit("GPUs", names.nunique(), f"Leave some out of {path}")
    known = {name: _learn_gpu(path, str(name), rows, gpus) for name, rows in values.groupby(names)}
    filled = values.fillna(0.0)
    size = (filled["rows"] * filled["cols"]).where(lambda area: area > 0, filled["N"])
    columns = {
        "file": str(path),
        "line": table.index,
        "gpu": names.map(known),
        "kernel": text["kernel"].map(str),
        "pattern": text["mem_pattern"].map(lambda pattern: "" if pd.isna(pattern) else str(pattern).lower()),
        "size": size.where(size > 0, filled["block"] * filled["grid_blocks"]),
        "time": values["mean_ms"],
        "working_set": values["working_set_bytes"].fillna(values["BYTES"]),
    }
    kept = ["rows", "block", "iters", "grid_blocks", "regs", "shmem", "FLOPs", "BYTES", "std_ms"]
    return filled[kept].rename(columns=str.lower).assign(**columns)


def _numbers(path: Path, column: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(column.astype(object), errors="coerce").astype(float)
    wrong = column.notna() & ~numbers.between(0, np.inf, "left")
    if wrong.any():
        line = wrong.idxmax()
        raise InputError(f"{path}, line {line}: {column.name} is {column[line]}. Give a plain number, 0 or more.")
    return numbers


def _learn_gpu(path: Path, name: str, rows: pd.DataFrame, gpus: GpuTable) -> str:
    """The GPU's name in the table, to which the file adds its calibration, or the whole GPU if it is new."""
    columns = {**_CALIBRATION, **({} if gpus.get(name) else _GPU_COLUMNS)}
    given = {field: rows[column].median() for column, field in columns.items() if (rows[column] > 0).any()}
    try:
        return gpus.add({"name": name, **given}).name
    except InputError as error:
        raise InputError(f"{path}, line {rows.index[0]}: {error} Use --gpus FILE or {SPECIFICATIONS}.") from None
