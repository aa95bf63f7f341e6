"""Write one offline HTML page about caches, or about the folder of a network."""

import argparse
import contextlib
import time
import warnings
from pathlib import Path

from kernel_tuner_ext.cli import _options
from kernel_tuner_ext.errors import InputError, KteWarning


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("caches", nargs="+", metavar="cache", help=f"{_options.ANY_CACHE}; or a folder of `kte tune`")
    add("-o", "--output", default="report.html", metavar="FILE", help="(default: report.html)")
    add("--title", metavar="TEXT", help="(default: the kernel and the device)")
    follow = "write it again every S seconds while the caches grow: until they are closed, or for a folder until Ctrl-C"
    add("--follow", type=_options.seconds, metavar="S", help=follow)
    _options.add_picks(parser)


def run(arguments: argparse.Namespace) -> None:
    if arguments.follow:
        with contextlib.suppress(KeyboardInterrupt), warnings.catch_warnings():
            warnings.simplefilter("ignore", KteWarning)  # a row may be half written; the last page gives any warning
            _follow(arguments)
    _write(arguments, None)
    print(f"Wrote {arguments.output}")


def _follow(arguments: argparse.Namespace) -> None:
    print(f"Following, into {arguments.output}. Ctrl-C ends it.", flush=True)
    seen, has_folder = None, any(Path(each).is_dir() for each in arguments.caches)
    while True:
        sizes = {path: Path(path).stat().st_size for path in _paths(arguments.caches) if Path(path).is_file()}
        is_due = all(sizes.values()) and (not sizes or sizes != seen)  # a run begins with an empty file
        if is_due and _write(arguments, arguments.follow) and not has_folder:
            return
        seen = sizes
        time.sleep(arguments.follow)


def _paths(given: list[str]) -> list[str]:
    """The caches that are named, and those in the folders that are."""
    from kernel_tuner_ext.analysis.networks import read_network
    from kernel_tuner_ext.models.training_data import cache_files

    paths = []
    for each in given:
        if not (folder := Path(each)).is_dir():
            paths.append(each)
        elif network := read_network(folder):
            paths += [str(folder / name) for name in network.layers["cache"] if (folder / name).is_file()]
        elif found := cache_files(folder):
            paths += map(str, found)
        else:
            raise InputError(f"The folder {each} has no cache, whose name would end in .json or .json.gz.")
    return list(dict.fromkeys(paths))


def _write(arguments: argparse.Namespace, reload_s: float | None) -> bool:
    """Returns whether every cache is closed."""
    from kernel_tuner_ext.analysis import read_network, write_report
    from kernel_tuner_ext.cli._front import read_selected

    paths, networks = _paths(arguments.caches), list(filter(None, map(read_network, arguments.caches)))
    names = [Path(path).name for path in paths]
    tables = {
        name if names.count(name) == 1 and not networks else path: read_selected(path, arguments.where)
        for name, path in zip(names, paths, strict=True)
    }
    write_report(
        tables,
        arguments.output,
        arguments.objective,
        title=arguments.title,
        within_percent=arguments.within,
        power_cap_w=arguments.power_cap,
        networks=networks,
        reload_s=reload_s,
    )
    return all(table.attrs["closed"] for table in tables.values())
