"""The options that several commands share, and the types of options."""

import argparse
import math
from typing import Any

from kernel_tuner_ext.errors import InputError

ANY_CACHE = "a Kernel Tuner, T4, KTT, CSV or Parquet file"
WITHIN_PERCENT, PICKS = 5, ("fastest", "least-energy", "least-edp", "within", "power-cap")
"""As in `core.picks`, which is not imported, so that --help does not wait for NumPy."""

_NCU_OPTIONS = {  # by the argument of `NcuObserver`: the flag, its value's name, and its help
    "preset": ("preset", "NAME", "basic, fast, balanced or full (default: NCU_SECTIONS, or else balanced)"),
    "sections": ("sections", "A,B", "ncu's sections, such as WarpStateStats"),
    "metrics": ("metrics", "A,B", "ncu's metrics, such as dram__bytes.sum"),
    "kernel_filter": ("kernel", "REGEX", "only kernels with such a name (default: NCU_KERNEL_FILTER)"),
    "report_dir": ("report-dir", "DIR", "keep ncu's reports there (default: NCU_REPORT_DIR)"),
    "replay_mode": ("replay-mode", "MODE", "kernel or application (default: NCU_REPLAY_MODE, or else kernel)"),
    "clock_control": ("clock-control", "MODE", "base or boost lets ncu lock the clocks (default: none)"),
}


def names(text: str) -> list[str]:
    """Parse a comma-separated list."""
    listed = [name.strip() for name in text.split(",") if name.strip()]
    if not listed:
        raise argparse.ArgumentTypeError("give one or more names, separated by commas")
    return listed


def count(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def seconds(text: str) -> float:
    if not 0 < _float_or_nan(text) < 1e9:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")
    return float(text)


def numbers(text: str) -> list[float]:
    listed = [_float_or_nan(part) for part in text.split(",")]
    if not all(map(math.isfinite, listed)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of numbers, separated by commas")
    return listed


def _percent_or_watts(text: str) -> float:
    if not 0 <= (amount := _float_or_nan(text.rstrip("%W"))) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of 0 or more")
    return amount


def _float_or_nan(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def add_picks(parser: argparse.ArgumentParser) -> None:
    """Add the options that decide the front and the picks."""
    add = parser.add_argument
    objective = "keys of the rows; max:KEY or min:KEY sets a direction (default: time, and energy if measured)"
    add("--objective", type=names, metavar="A,B", help=objective)
    add("--where", metavar="CONDITION", help="only the rows that meet it, such as 'block_size_x >= 64 and power < 300'")
    add_pick_limits(parser)


def add_pick_limits(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    within = f"how much slower than the fastest the pick `within` may be (default: {WITHIN_PERCENT})"
    add("--within", type=_percent_or_watts, default=WITHIN_PERCENT, metavar="PERCENT", help=within)
    add(
        "--power-cap", type=_percent_or_watts, metavar="WATTS", help="the mean power that the pick `power-cap` may draw"
    )


def add_parameters(parser: argparse.ArgumentParser) -> None:
    text = "show a generated kernel's raw parameters, in place of its tile, warps, stages and split"
    parser.add_argument("--parameters", action="store_true", help=text)


def add_sources(parser: argparse.ArgumentParser) -> None:
    """Add what `kte tune` and `kte sketch` take, and the options that say how it is read."""
    sources = "workloads such as matmul:512,512,512, Ansor logs or MetaSchedule databases; or one ONNX model"
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help=sources)
    add_dtype(parser)
    add_workload(parser)
    parser.add_argument("--ansor-only", action="store_true", help="leave out the parameters that an Ansor log lacks")


def sources_of(arguments: argparse.Namespace) -> list[str]:
    sources = list(dict.fromkeys(arguments.sources))
    is_model = any(each.lower().endswith(".onnx") for each in sources)
    if sources[1:] and (arguments.record is not None or is_model):
        raise InputError("An ONNX model, and a log with --record, are tuned alone. Name only that one.")
    if is_model and (arguments.ansor_only or arguments.workload or arguments.hint):
        raise InputError("--ansor-only, --workload and --hint are for logs and workloads. Leave them out for a model.")
    return sources


def add_dtype(parser: argparse.ArgumentParser) -> None:
    text = "of every tensor; tf32 stores float32 and multiplies in TF32 (default: the source's own, or float32)"
    parser.add_argument("--dtype", choices=("float32", "tf32", "float16", "bfloat16"), help=text)


def add_workload(parser: argparse.ArgumentParser) -> None:
    text = "run this Python file, and use its operators; NAME ties one to a log's function name or hash"
    parser.add_argument("--workload", action="append", default=[], metavar="[NAME=]FILE[:FUNCTION]", help=text)
    text = "what a log does not decide about a hashed key, such as 6d012b:window=3,stride=2; or the word usual"
    parser.add_argument("--hint", action="append", default=[], metavar="HASH:NAME=VALUE", help=text)


def add_ncu(parser: argparse.ArgumentParser, prefix: str = "") -> argparse._ArgumentGroup:
    """Add the options that say what ncu collects, and return their group."""
    group = parser.add_argument_group("counters, through Nsight Compute")
    for name, (flag, metavar, text) in _NCU_OPTIONS.items():
        group.add_argument(f"--{prefix}{flag}", dest=f"ncu_{name}", metavar=metavar, help=text)
    return group


def ncu_arguments(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the ncu options that were given, as arguments of `NcuObserver`."""
    values = {name: vars(arguments).get(f"ncu_{name}") for name in (*_NCU_OPTIONS, "rows")}
    return {name: value for name, value in values.items() if value is not None}


def add_profiling(parser: argparse.ArgumentParser) -> None:
    """Add the options that `kte profile` and `kte compare` share."""
    add = parser.add_argument
    add("--json", action="store_true", help="print everything as JSON")
    add("--device", type=int, default=0, metavar="N", help="the GPU's number (default: 0)")
    add("--row-settings", action="store_true", help="set the clocks and the power limit of a cache's row")
    add_workload(parser)
    add = add_ncu(parser).add_argument
    add("--range", action="append", default=[], metavar="NAME", help="only a program's launches in this NVTX range")
    add("--skip", type=count, metavar="N", help="skip the first N launches that match")
    add("--count", type=count, metavar="N", help="stop profiling after N launches")
