"""Counters as a table for machine learning, from ncu's files and from caches."""

import itertools
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from kernel_tuner_ext import compat
from kernel_tuner_ext.analysis.notes import rows_with
from kernel_tuner_ext.analysis.quantities import energy_of, exact_text, power_of, time_of
from kernel_tuner_ext.caches import read_cache
from kernel_tuner_ext.caches.table import in_mhz
from kernel_tuner_ext.core.rows import OUTDATED_KEY, POWER_LIMIT
from kernel_tuner_ext.counters import PREFIX, counters_in, named_counters, read_launches
from kernel_tuner_ext.counters.files import NoLaunches, is_ncu_file
from kernel_tuner_ext.counters.metrics import further_metrics, metrics_in
from kernel_tuner_ext.errors import CacheError, InputError, KteWarning
from kernel_tuner_ext.files import PathLike
from kernel_tuner_ext.outputs import csv_text, write_output

COLUMNS = {
    "blocksize(k)": ("block_size", 1e3),
    "threads(k)": ("threads", 1e3),
    "reg_thread(k)": ("registers_per_thread", 1e3),
    "shm_block(mb)": ("static_shared_bytes", 1 << 20),
    "occupancy": ("warp_occupancy_pct", 100),
    "mem": ("memory_throughput_pct", 100),
    "compute": ("compute_throughput_pct", 100),
    "time(ms)": ("duration_ns", 1e6),
    "global_load(m)": ("global_loads", 1e6),
    "global_store(m)": ("global_stores", 1e6),
    "shm_load(m)": ("shared_loads", 1e6),
    "shm_store(m)": ("shared_stores", 1e6),
    "inst(m)": ("instructions", 1e6),
    "branchefficiency": ("branch_efficiency_pct", 100),
}
"""The first 14 columns, each with its counter and the divisor that gives the unit in the column's name."""

_CLOCKS = {"sm_freq(mhz)": ("sm_clock_mhz", 1), "mem_freq(mhz)": ("dram_clock_mhz", 1)}
# Counters that those columns already hold, two of them under a second name.
_COVERED = {
    "sm_throughput_pct",
    "compute_memory_throughput_pct",
    *(name for name, _ in (COLUMNS | _CLOCKS).values()),
}
_IDENTITY = ["id", "kernel", "source"]
_POWER_LIMIT_COLUMN = "power_limit(w)"
_INPUT_FILE = re.compile(r".*\.(csv|log|txt|json|parquet|ncu-repz?)(\.gz|\.bz2)?", re.IGNORECASE)


def power_cap_folder(watts: float) -> str:
    """Return the name of a folder whose ncu files were measured under this power limit."""
    return f"power_cap_{watts:g}W"


def make_dataset(paths: Iterable[PathLike], *, without: PathLike | None = None) -> pd.DataFrame:
    """Return a row for each launch in ncu's files, and for each configuration with counters in caches.

    Folders are searched for both, but for the file `without`. The 14 `COLUMNS` come first, and all but the last two
    columns are numbers. What was not measured is NaN. Of several files, one without counters is skipped with a warning.
    """
    parts, empty = [], []
    for path, is_named in _files(paths, without).items():
        try:
            parts.append(_from_ncu(path) if is_ncu_file(path) else _from_cache(path, is_named=is_named))
        except NoLaunches as error:
            empty.append(str(error))
    if not parts:
        raise InputError("\n".join(empty[:5]) or "There is no ncu output and no cache. Check the folder.")
    for message in empty:
        warnings.warn(f"{message} It was left out.", KteWarning, 2)
    table = pd.concat(parts, ignore_index=True)
    if lacking := [name for name in COLUMNS if table[name].isna().any()]:
        count = table[lacking].isna().any(axis=1).sum()
        message = f"{count} of {len(table)} rows have empty cells, because ncu did not collect {', '.join(lacking)}."
        warnings.warn(message, KteWarning, 2)
    further = [name for name in table if name not in (*COLUMNS, *_IDENTITY) and table[name].count()]
    return table[[*COLUMNS, *sorted(further, key=lambda name: ("__" in name, name.startswith(PREFIX))), *_IDENTITY]]


def write_dataset(paths: Sequence[PathLike], output: PathLike) -> pd.DataFrame:
    """Write `make_dataset` as CSV, and return it."""
    table = make_dataset(paths, without=output)
    rounded = (map(_rounded, row) for row in table.itertuples(index=False))
    write_output(output, csv_text(table, rounded), "dataset")
    return table


def _rounded(value: Any) -> Any:
    """Drop the noise that a change of unit leaves in a number's last digits."""
    if not isinstance(value, float):
        return value
    value = value if value.is_integer() else float(f"{value:.12g}")
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def _files(paths: Iterable[PathLike], without: PathLike | None) -> dict[Path, bool]:
    """Return each file once, with whether the user named it or it was found in a folder."""
    found: dict[Path, tuple[Path, bool]] = {}
    for path in map(Path, paths):
        for file in _files_in(path) if path.is_dir() else [path]:
            if file == path or without is None or file.resolve() != Path(without).resolve():
                found.setdefault(file.resolve(), (file, file == path))
    return dict(found.values())


def _files_in(folder: Path) -> Iterator[Path]:
    """Yield a folder's input files in natural order, without any `.ncu-rep` that has its CSV beside it."""
    for path in sorted(folder.rglob("[!.]*"), key=lambda each: re.sub(r"\d+", lambda n: n[0].zfill(20), str(each))):
        is_repeat = path.suffix == ".ncu-rep" and path.with_suffix(".csv").is_file()
        if path.is_file() and _INPUT_FILE.fullmatch(path.name) and not is_repeat:
            yield path


def _cells(counters: Mapping[str, float]) -> dict[str, Any]:
    scaled = {name: counters.get(key, float("nan")) / divisor for name, (key, divisor) in (COLUMNS | _CLOCKS).items()}
    return scaled | {PREFIX + name: value for name, value in counters.items() if name not in _COVERED}


def _from_ncu(path: Path) -> pd.DataFrame:
    cap = re.fullmatch(r"power_cap_(\d+(?:\.\d+)?)W", path.absolute().parent.name)
    shared = {"source": str(path), **({_POWER_LIMIT_COLUMN: float(cap[1])} if cap else {})}
    return pd.DataFrame(
        _cells(named_counters(launch.metrics))
        | further_metrics(launch.metrics)
        | {PREFIX + label: value for label, value in launch.labelled.items()}
        | {"id": launch.id, "kernel": launch.kernel, **shared}
        for launch in read_launches(path)
    )


def _from_cache(path: Path, *, is_named: bool) -> pd.DataFrame:
    try:
        table = read_cache(path)
    except (CacheError, InputError) as error:
        kind = InputError if is_named else NoLaunches
        raise kind(f"{path} has no header line of ncu's (Kernel Name, …), and is no readable cache: {error}") from None
    rows = pd.DataFrame(table).drop(columns=table.attrs["tune_params_keys"]).to_dict("records")
    counters, metrics = list(map(counters_in, rows)), list(map(metrics_in, rows))
    ran = table[compat.ERROR_KEY].isna() & ~rows_with(table, OUTDATED_KEY)
    usable = ran.to_numpy() & [any(each) for each in zip(counters, metrics, strict=True)]
    if not usable.any():
        raise NoLaunches(f"{path} has no counters. Tune again with --observer ncu, which adds them to its rows.")
    if missing := ran.sum() - usable.sum():
        warnings.warn(f"{path}: {missing} rows have no counters, and were left out.", KteWarning, 3)
    further = {
        "tuned_time(ms)": time_of(table),
        "energy(j)": energy_of(table),
        "power(w)": power_of(table),
        _POWER_LIMIT_COLUMN: table.get(POWER_LIMIT),
        **{f"tuned_{key}(mhz)": in_mhz(table[key]) for key in ("core_freq", "mem_freq") if key in table},
        "flops": table.attrs.get("flops"),
        "emulated": 1 if table.attrs["emulated"] else None,
        **_parameters(table),
        **{key: table[key] for key in dict.fromkeys(itertools.chain(*metrics))},
        "id": range(len(table)),
        "kernel": table.attrs["kernel_name"],
        "source": str(path),
    }
    columns = pd.DataFrame({name: values for name, values in further.items() if values is not None}, table.index)
    return pd.concat([pd.DataFrame(map(_cells, counters), table.index), columns], axis=1)[usable]


def _parameters(table: pd.DataFrame) -> dict[str, pd.Series]:
    """Return the parameters as numbers, with text one-hot encoded. XGBoost forbids `[]<` in their names."""
    columns = {}
    for name in table.attrs["tune_params_keys"]:
        label = f"{name}(parameter)" if name in (*COLUMNS, *_IDENTITY, "flops", "emulated") else name
        if table[name].dtype.kind in "iufb":
            columns[label] = table[name] * 1
        else:
            texts = table[name].map(exact_text)
            columns |= {f"{label}={text}": (texts == text) * 1 for text in texts.unique()}
    return {name.translate(str.maketrans("[]<>", "()()")): values for name, values in columns.items()}
