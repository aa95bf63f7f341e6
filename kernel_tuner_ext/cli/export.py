"""Write kernels as source files and a standalone project, or results as TVM's records or Triton's configurations."""

import argparse
import shlex

from kernel_tuner_ext.cli import _options
from kernel_tuner_ext.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="LOG|CACHE", help="an Ansor log, a MetaSchedule database, or a cache of `kte tune`")
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("-o", "--output", metavar="DIR", help="the folder to write kernels to")
    target.add_argument("--ansor", metavar="FILE", help="the new Ansor log to write a cache's results to")
    target.add_argument("--database", metavar="DIR", help="the MetaSchedule database to add a cache's results to")
    target.add_argument("--configs", metavar="DIR", help="the folder to write a folder of autotune's choices to")
    add("--batch-key", metavar="NAME", help="with --configs: the argument that is the batch size (default: M)")
    choice = parser.add_mutually_exclusive_group().add_argument
    choice("--record", type=int, metavar="I", help="only this record or row, as numbered under # by `kte pareto`")
    choice("--pick", choices=_options.PICKS, help="this pick of `kte pareto` (default: fastest)")
    _options.add_pick_limits(parser)
    add("--lang", choices=("cuda", "opencl", "c"), help="the kernels' language (default: as measured or logged)")
    add("--objective", metavar="NAME", help="what makes a cache's row the best, such as energy (default: time)")
    add("--best", type=_options.count, metavar="N", help="with --ansor or --database: only the best N results")
    add("--with-data", action="store_true", help="let `kte tune DIR` time MetaSchedule's kernels without TVM")
    _options.add_workload(parser)


def run(arguments: argparse.Namespace) -> None:
    for flag, pick, given in (
        ("--within", "within", arguments.within != _options.WITHIN_PERCENT),
        ("--power-cap", "power-cap", arguments.power_cap),
    ):
        if given and arguments.pick != pick:
            raise InputError(f"{flag} goes with --pick {pick}. Add that, or leave it out.")
    if arguments.batch_key and arguments.configs is None:
        raise InputError("--batch-key goes with --configs. Leave it out.")
    (_write_configs if arguments.configs else _write_records if arguments.output is None else _write_kernels)(arguments)


def _write_configs(arguments: argparse.Namespace) -> None:
    from kernel_tuner_ext.export.triton_configs import export_configs

    others = (arguments.pick, arguments.lang, arguments.objective, arguments.best, arguments.with_data)
    if arguments.record is not None or any(others):
        raise InputError("--configs writes what autotune has chosen, and takes only --batch-key.")
    for path in export_configs(arguments.source, arguments.configs, arguments.batch_key or "M"):
        print(f"Wrote {path}")


def _write_kernels(arguments: argparse.Namespace) -> None:
    from kernel_tuner_ext.export.kernels import export_kernels

    if arguments.best is not None:
        raise InputError("--best goes with --ansor or --database. With -o, choose a row by --pick or --record.")
    sources, project = export_kernels(
        arguments.source,
        arguments.output,
        record=_picked(arguments) if arguments.pick else arguments.record,
        language=arguments.lang,
        objective=None if arguments.pick else arguments.objective,
        workloads=arguments.workload,
        hints=arguments.hint,
        with_data=arguments.with_data,
    )
    print(f"Wrote {len(sources)} kernels to {arguments.output}" if sources[1:] else f"Wrote {sources[0]}")
    if project is not None:
        print("Wrote a standalone project that checks and times it:")
        print(f"  cd {shlex.quote(str(project))} && cmake -B build && cmake --build build && build/main")


def _picked(arguments: argparse.Namespace) -> int:
    from kernel_tuner_ext.analysis.picks import find_picks, pick_named
    from kernel_tuner_ext.caches import read_cache
    from kernel_tuner_ext.caches.document import is_cache

    if not is_cache(arguments.source):
        raise InputError(f"--pick goes with a cache, and {arguments.source} is none. Choose a record by --record.")
    table, objectives = read_cache(arguments.source), arguments.objective and [arguments.objective]
    picks = find_picks(table, objectives, within_percent=arguments.within, power_cap_w=arguments.power_cap)
    return pick_named(table, arguments.pick, picks).record


def _write_records(arguments: argparse.Namespace) -> None:
    from kernel_tuner_ext.export.records import export_database, export_log

    if arguments.record is not None or arguments.pick or arguments.lang or arguments.with_data:
        raise InputError("--record, --pick, --lang and --with-data go with -o. Here, use --best and --objective.")
    choice = {"count": arguments.best, "objective": arguments.objective or "time"}
    if arguments.ansor is not None:
        written, passed_over = export_log(arguments.source, arguments.ansor, **choice)
        rest = f", and passed over {passed_over} that Ansor cannot express" if passed_over else ""
        print(f"Wrote {written} record{'s' * (written != 1)} to {arguments.ansor}{rest}")
    else:
        added, known = export_database(arguments.source, arguments.database, **choice)
        rest = f", which had {known} more of them" if known else ""
        print(f"Added {added} record{'s' * (added != 1)} to {arguments.database}{rest}")
