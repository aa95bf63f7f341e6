"""GPU specifications: a bundled table, which users extend with JSON files."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from kernel_tuner_ext.core import DeviceInfo
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.files import PathLike, read_text

SPECIFICATIONS = "gpu_metrics.json"
"""A file of this name beside measurements describes their GPUs."""

REQUIRED_FIELDS = ("compute_capability", "multiprocessors", "clock_mhz", "bandwidth_gbs", "l2_bytes")
SM_FIELDS = ("fp32_lanes", "threads_per_sm", "blocks_per_sm", "shared_bytes_per_sm", "registers_per_sm")
_FIELDS = (*REQUIRED_FIELDS, *SM_FIELDS, "power_w", "tensor_tflops", "sustained_gbs", "sustained_gflops", "launch_us")
_BEYOND_SHEETS = ("multiprocessors", "clock_mhz", "l2_bytes")
_COUNTS = ("multiprocessors", "l2_bytes", *SM_FIELDS)
_OTHER_SPELLINGS = {  # those of `gpu_metrics.json` in the published measurements that docs/figures.md names
    "device_name": "name",
    "num_sms": "multiprocessors",
    "peak_mem_bandwidth_gbps": "bandwidth_gbs",
    "l2_cache_size": "l2_bytes",
    "max_threads_per_sm": "threads_per_sm",
    "max_blocks_per_sm": "blocks_per_sm",
    "shared_mem_per_sm": "shared_bytes_per_sm",
}
_IGNORED_IN_NAMES = re.compile(r"nvidia|geforce|tesla|generation|rtx|gtx|[^a-z0-9]")


class GpuTable:
    """GPUs by name, in which case, punctuation and words such as NVIDIA and RTX do not matter.

    The JSON `files` add GPUs to the bundled ones, or change single fields of those. With `only_sheets`, a GPU needs
    no more than the figures that every data sheet has.
    """

    def __init__(self, *files: PathLike, only_sheets: bool = False) -> None:
        self._only_sheets = only_sheets
        self._gpus: dict[str, DeviceInfo] = {}
        self._aliases: dict[str, str] = {}
        for path in (Path(__file__).with_suffix(".json"), *files):
            self.read(path)

    def __iter__(self) -> Iterator[DeviceInfo]:
        return iter(self._gpus.values())

    def _key(self, name: str) -> str:
        key = _IGNORED_IN_NAMES.sub("", name.lower())
        return self._aliases.get(key, key)

    def get(self, name: str) -> DeviceInfo | None:
        return self._gpus.get(self._key(name))

    def __getitem__(self, name: str) -> DeviceInfo:
        if gpu := self.get(name):
            return gpu
        known = ", ".join(gpu.name for gpu in self)
        raise InputError(
            f"The GPU {name!r} is not in the table. Describe it with --gpus FILE, or choose from: {known}."
        )

    def read(self, path: PathLike) -> None:
        try:
            entries = json.loads(read_text(path))
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, line {error.lineno} is not JSON: {error.msg}. Correct it.") from None
        except (RecursionError, ValueError):
            raise InputError(f"{path} is nested too deeply, or has too long a number. Give a list of GPUs.") from None
        for number, entry in enumerate(entries if isinstance(entries, list) else [entries], 1):
            try:
                self.add(entry)
            except InputError as error:
                raise InputError(f"{path}, entry {number}: {error}") from None

    def add(self, entry: Mapping[str, Any]) -> DeviceInfo:
        """Add a GPU, or change the fields that `entry` has of a known one."""
        given = {_OTHER_SPELLINGS.get(k, k): v for k, v in entry.items()} if isinstance(entry, Mapping) else {}
        if not isinstance(name := given.get("name"), str):
            raise InputError('a GPU is an object with a "name". Add one.')
        numbers = {key: _positive(given, key) for key in (*_FIELDS, "sm_clock_khz") if given.get(key) is not None}
        if "sm_clock_khz" in numbers:
            numbers["clock_mhz"] = numbers.pop("sm_clock_khz") / 1000
        if numbers.get("compute_capability", 0) >= 30:  # also written without its point
            numbers["compute_capability"] /= 10
        fields = entry_of(known) if (known := self.get(name)) else {"name": name, **self._like(numbers)}
        if known and numbers.get("compute_capability") not in (None, known.compute_capability):
            fields = {key: value for key, value in fields.items() if key not in SM_FIELDS}
        fields |= numbers
        if missing := [key for key in REQUIRED_FIELDS if key not in fields]:
            raise InputError(f"the GPU {name!r} lacks {', '.join(missing)}. Add that to its description.")
        key, aliases = self._key(name), given.get("aliases", [])
        self._aliases.update({self._key(str(a)): key for a in (aliases if isinstance(aliases, list) else [aliases])})
        self._gpus[key] = DeviceInfo.of_architecture(**fields)
        return self._gpus[key]

    def _like(self, numbers: Mapping[str, float]) -> dict[str, Any]:
        """What a data sheet may lack, from the GPU of the nearest generation and speed."""
        if not (self._only_sheets and self._gpus and {"compute_capability", "tensor_tflops"} <= numbers.keys()):
            return {}

        def distance(gpu: DeviceInfo) -> tuple[float, float]:
            generations = abs((gpu.compute_capability or 0) - numbers["compute_capability"])
            return generations, abs((gpu.tensor_tflops or 0) - numbers["tensor_tflops"])

        nearest = min(self, key=distance)
        return {field: vars(nearest)[field] for field in _BEYOND_SHEETS}

    def add_local(self) -> DeviceInfo:
        """Add what CUDA reports of this machine's first GPU."""
        from kernel_tuner_ext.backends.cuda_device import read_device

        found = vars(read_device())
        return self.add({field: found[field] for field in ("name", *REQUIRED_FIELDS, *SM_FIELDS)})


def gpu_table_of(
    entries: Iterable[Mapping[str, Any]], files: Iterable[PathLike], *, only_sheets: bool = False
) -> GpuTable:
    """The bundled GPUs, then those that a model was trained on, and then those of `files`."""
    table = GpuTable(only_sheets=only_sheets)
    for entry in entries:
        table.add(entry)
    for path in files:
        table.read(path)
    return table


def entry_of(gpu: DeviceInfo) -> dict[str, Any]:
    """The inverse of `GpuTable.add`."""
    return {key: vars(gpu)[key] for key in ("name", *_FIELDS)}


def _positive(entry: Mapping[str, Any], key: str) -> float:
    try:
        number = float(entry[key])
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not 1e-3 <= number <= 1e12:  # far beyond any GPU's figures, whose products then still are floats
        raise InputError(f"{key} of {entry['name']!r} is {entry[key]!r}. Give a number from 0.001 to 1e12.")
    return math.ceil(number) if key in _COUNTS else number
