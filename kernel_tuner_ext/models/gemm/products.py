"""Matrix products as a table: from Parquet and CSV files, from the baselines in caches, and from workloads."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kernel_tuner_ext.caches import read_csv, read_document
from kernel_tuner_ext.caches.columns import key_of_kind
from kernel_tuner_ext.caches.compatibility import l2_mode
from kernel_tuner_ext.caches.formats.flat import parquet_table
from kernel_tuner_ext.compiler import Workload
from kernel_tuner_ext.compiler.ir import ITEMSIZES
from kernel_tuner_ext.compiler.ops.header import described_task
from kernel_tuner_ext.compiler.templates.gemm import as_gemm, is_contraction
from kernel_tuner_ext.core.baseline import device_settings, is_measured, stored_baselines
from kernel_tuner_ext.errors import InputError, KteWarning
from kernel_tuner_ext.files import PathLike, open_text
from kernel_tuner_ext.models.base import is_model_file
from kernel_tuner_ext.models.gpus import SPECIFICATIONS, GpuTable
from kernel_tuner_ext.models.limits import check_limit
from kernel_tuner_ext.models.training_data import CSV_SUFFIXES, files_in

SHAPE = ["batch", "m", "n", "k", "dtype"]

_SUFFIXES = (".parquet", *CSV_SUFFIXES, ".json", ".json.gz")
_PUBLISHED_NAMES = {"device": "gpu", "gemm_dtype": "dtype", "latency": "time"}
_TYPE_NAMES = {"fp16": "float16", "half": "float16", "bf16": "bfloat16", "fp32": "float32", "float": "float32"}
_LARGEST_SIZE = 1 << 31

_SETTLED_MS = 0.1
"""In the published files, a shorter product's power follows the products before it, as a slow sensor's does."""


def shape_of(workload: Workload) -> dict[str, Any] | None:
    """None unless it is a matrix product, or a batch of them. An epilogue does not count."""
    has_window = any(index.moving[1:] for read in workload.reads for index in read.indices)
    if has_window or not is_contraction(workload):
        return None
    gemm = as_gemm(workload)
    return dict(zip(SHAPE, (gemm.batch, gemm.m, gemm.n, gemm.k, workload.dtype), strict=True))


def read_shapes(path: PathLike) -> pd.DataFrame:
    """A table's products, with any of the columns `gpu`, `time`, `power` and `count`.

    Measurements in other types are left out. Any other table is refused for them, since its total would be too low.
    """
    with open_text(path) as file:
        is_parquet = file.read(4) == "PAR1"
    table = parquet_table(path).to_pandas() if is_parquet else read_csv(path)
    table = table.rename(columns=lambda name: str(name).strip().lower())
    is_published, table = "latency" in table, table.rename(columns=_PUBLISHED_NAMES)
    if missing := [name for name in "mnk" if name not in table]:
        raise InputError(f"{path} has no column {missing[0]}. A table of matrix products has m, n and k.")
    if table.columns.has_duplicates:
        raise InputError(f"{path} has two columns for {table.columns[table.columns.duplicated()][0]}. Remove one.")
    table = table.filter([*SHAPE, "gpu", "time", "power", "count"])
    table = table.assign(
        **{name: value for name, value in {"batch": 1, "dtype": "bfloat16"}.items() if name not in table}
    )
    for name in table.columns.drop(["gpu", "dtype"], errors="ignore"):
        numbers = pd.to_numeric(table[name], errors="coerce").astype(float)
        is_size, is_right = name not in ("time", "power"), numbers.gt(0) & numbers.le(_LARGEST_SIZE)
        is_right = is_right & (numbers % 1 == 0) if is_size else is_right | table[name].isna() | numbers.eq(0)
        if not is_right.all():
            first, kind = int(np.argmin(is_right)), "whole number" if is_size else "number"
            raise InputError(
                f"{path}, row {first + 1}: {name} is {str(table[name].iloc[first])!r}. Give a {kind} above 0."
            )
        table[name] = numbers.astype(int) if is_size else numbers.where(numbers > 0)
    if is_published and "power" in table:
        table["power"] = table["power"].where(table["time"] >= _SETTLED_MS)
    for name in table.columns.intersection(["dtype", "gpu"] if "time" in table else ["dtype"]):
        if (is_empty := table[name].isna()).any():
            raise InputError(f"{path}, row {np.argmax(is_empty) + 1}: {name} is empty. Fill it in, or remove the row.")
    table["dtype"] = table["dtype"].astype(str).str.strip().str.lower().str.removeprefix("torch.")
    table["dtype"] = table["dtype"].replace(_TYPE_NAMES)
    is_known = table["dtype"].isin(list(ITEMSIZES))
    if not is_known.all() and ("count" in table or "time" not in table):
        first = int(np.argmin(is_known))
        raise InputError(
            f"{path}, row {first + 1}: dtype is {table['dtype'].iloc[first]!r}. Give one of {', '.join(ITEMSIZES)}."
        )
    known = table[is_known].reset_index(drop=True)
    if known.empty:
        found = f", only in {table['dtype'].iloc[0]!r} or other types" * bool(len(table))
        raise InputError(f"{path} has no product in {', '.join(ITEMSIZES)}{found}. Give another file.")
    known.attrs["other_types"] = sorted(set(table["dtype"]) - set(ITEMSIZES))
    return known


def _baselines_in(header: Mapping[str, Any]) -> pd.DataFrame:
    """The library's measurements at the GPU's own settings, if the cache is of a matrix product."""
    shape = (
        "workload" in header and not header.get("emulated") and shape_of(described_task(header["workload"]).workload)
    )
    entries = [each for each in stored_baselines(header) if shape and is_measured(each) and not device_settings(each)]
    measured = ({"time": each["time"], "power": each.get(key_of_kind("power", each) or "")} for each in entries)
    return pd.DataFrame([{**(shape or {}), "gpu": header.get("device_name"), **each} for each in measured])


def holds_products(source: PathLike) -> bool:
    """Whether it is, or has, a Parquet file as the public ones are."""
    tables = (path for path in files_in(source, (".parquet",)) if path.suffix.lower() == ".parquet")
    return any({"m", "n", "k", "latency"} <= set(parquet_table(path).column_names) for path in tables)


def read_products(sources: Sequence[PathLike], gpu_files: Iterable[PathLike] = ()) -> tuple[pd.DataFrame, GpuTable]:
    """Measured products in a fixed order, and the table of GPUs with what the folders and `gpu_files` add to it."""
    beside = ((Path(source) if Path(source).is_dir() else Path(source).parent) / SPECIFICATIONS for source in sources)
    gpus, tables, other_types = GpuTable(*filter(Path.is_file, beside), *gpu_files, only_sheets=True), [], set[str]()
    by_l2_mode: dict[str, Path] = {}
    for path in sorted({path.resolve() for source in sources for path in files_in(source, _SUFFIXES)}):
        if not path.name.lower().endswith((".json", ".json.gz")):
            table = read_shapes(path)
            if missing := [name for name in ("gpu", "time") if name not in table]:
                raise InputError(f"{path} has no column {missing[0]}. Measurements have gpu, and time in ms.")
            other_types.update(table.attrs["other_types"])
            tables.append(table[table["time"].notna()])
        elif path.name != SPECIFICATIONS and not is_model_file(path):
            tables.append(_baselines_in(header := read_document(path).header))
            by_l2_mode |= {l2_mode(header): path} if len(tables[-1]) else {}
    if len(by_l2_mode) > 1:
        found = " and ".join(f"{path} with a {mode}" for mode, path in by_l2_mode.items())
        raise InputError(f"The caches were measured differently: {found} L2 cache. Train a model for each.")
    if not (tables := [table for table in tables if len(table)]):
        raise InputError("There is no measured matrix product. Give Parquet or CSV files, or caches with a baseline.")
    if other_types:
        warnings.warn(f"Products in {', '.join(sorted(other_types))} are left out.", KteWarning, 2)
    rows = pd.concat(tables, ignore_index=True).reindex(columns=[*SHAPE, "gpu", "time", "power"])
    check_limit("rows", len(rows), "Give fewer files")
    rows["gpu"] = rows["gpu"].map({name: gpus[str(name)].name for name in rows["gpu"].unique()})
    check_limit("GPUs", rows["gpu"].nunique(), "Give fewer files")
    return rows.astype({"power": float}), gpus
