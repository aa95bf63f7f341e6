"""Tune a log, a MetaSchedule database, an ONNX model or a workload for time and energy."""

import argparse
import importlib
import time
from contextlib import closing
from dataclasses import fields, replace
from typing import Any

from kernel_tuner_ext.cli import _network, _options
from kernel_tuner_ext.cli._options import count, names, seconds
from kernel_tuner_ext.cli._output import print_json
from kernel_tuner_ext.cli.doctor import offer_to_restore
from kernel_tuner_ext.errors import InputError

_AROUND_S = 1.5
"""Of a time limit, what starting Python, a row under way, and the last summary and plot take."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    parser.set_defaults(on_interrupt="kte: interrupted. What was measured is in the cache; run it again to resume.")
    _options.add_sources(parser)
    add("--cache", required=True, metavar="FILE", help="the cache to write or continue; a folder for several workloads")
    add("--record", type=int, metavar="I", help="start from this record alone, counted from 0")
    budget = "configurations per workload, resumed ones included (default: 100)"
    add("--budget", type=count, metavar="N", help=budget)
    add("--time-limit", dest="time_limit_s", type=seconds, metavar="S", help="seconds for the whole command")
    strategies = "surrogate (default), droplet, random, genetic, grid, one of Kernel Tuner's, or FILE.py:Class"
    add("--strategy", default="surrogate", metavar="NAME", help=strategies)
    add(
        "--prior",
        dest="priors",
        action="append",
        default=[],
        metavar="FILE",
        help="a cache, log or model to learn from",
    )
    add("--within", type=float, metavar="PERCENT", help="seek the least energy within this much of the fastest")
    add(
        "--objective",
        dest="objectives",
        type=names,
        metavar="A,B",
        help="default: time, and energy if there is a sensor",
    )
    observers = "nvml, amdsmi, rapl, tegra, powersensor[:PORT], clock, ncu or FILE.py:Class (default: its own sensor)"
    add("--observer", dest="observers", type=names, action="extend", default=[], metavar="NAME", help=observers)
    add("--backend", choices=("cupy", "opencl", "c"), help="default: c for a CPU's log, else cupy or opencl")
    add("--device", type=int, default=0, metavar="N", help="the device's number (default: 0)")
    add("--platform", type=int, default=0, metavar="N", help="the OpenCL platform's number (default: 0)")
    add("--timeout", dest="timeout_s", type=seconds, default=60, metavar="S", help="of one configuration (default: 60)")
    add("--l2", choices=("warm", "cold"), default="warm", help="cold: no launch finds its arguments in the L2 cache")
    add("--seed", type=int, default=0, help="of the search's random choices (default: 0)")
    _network.add_option(parser)
    add("--no-plot", action="store_true", help="do not draw each front beside its cache")
    add("--json", action="store_true", help="print the fronts as JSON")
    _options.add_parameters(parser)
    add("--no-baseline", dest="baseline", action="store_false", help="do not measure PyTorch, cuBLAS or CuPy too")
    add("--no-drop", dest="drop", action="store_false", help="measure even hopelessly slow configurations in full")
    add("--no-confirm", dest="confirm", action="store_false", help="do not measure the front again in long windows")

    add = parser.add_argument_group("sweeps", "These change the device's settings until the run ends.").add_argument
    add("--freq", metavar="MHZ", help='core clocks, such as "1485, 1515"; 0 for all; auto for the most efficient')
    add("--mem-freq", metavar="MHZ", help="memory clocks; 0 for all")
    add("--power-limit", metavar="W", help="power limits")
    add("--tegra", action="store_true", help="use a Jetson's clock and power rail instead of NVML")

    add = _options.add_ncu(parser, "ncu-").add_argument
    add("--ncu-rows", metavar="WHICH", help="all (default), front, or the size of a sample")

    add = parser.add_argument_group("several devices, through Ray").add_argument
    add("--parallel", type=count, default=False, metavar="N", help="how many devices measure")
    add("--ray-address", metavar="ADDRESS", help="a running cluster; without --parallel, all its free devices")


def run(arguments: argparse.Namespace) -> None:
    began = time.monotonic()
    from kernel_tuner_ext.sketches import SketchLog
    from kernel_tuner_ext.sketches.network import Network
    from kernel_tuner_ext.sketches.sources import joined, open_any_sketches, within_ansor

    sources = _options.sources_of(arguments)
    network = _network.open_network(sources[0], arguments)  # before the slow imports
    reading = arguments.record, arguments.workload, arguments.dtype, arguments.hint
    opened = [] if network else [open_any_sketches(each, *reading) for each in sources]
    sketches = joined(sketch for found in opened for sketch in found)
    sketches = within_ansor(sketches) if arguments.ansor_only else sketches
    if len(opened) == 1 and isinstance(opened[0], SketchLog):
        network = Network.of_log(replace(opened[0], sketches=sketches))

    from kernel_tuner_ext.cli._progress import ProgressBar
    from kernel_tuner_ext.workflows.tune_sketches import TuneOptions, tune_sketches

    given: dict[str, Any] = vars(arguments) | {"ncu": _options.ncu_arguments(arguments)}
    chosen = TuneOptions(**{field.name: given[field.name] for field in fields(TuneOptions) if field.name in given})
    if limit_s := chosen.time_limit_s:
        chosen = replace(chosen, time_limit_s=max(limit_s - (time.monotonic() - began) - _AROUND_S, limit_s / 10))
    offer_to_restore()
    if network:
        _network.tune(network, chosen, arguments, is_log=bool(opened))
        return

    class Progress(ProgressBar):
        def opening(self) -> None:
            importlib.import_module("kernel_tuner_ext.cli._front")

    summaries, progress = [], Progress()
    with closing(tune_sketches(sketches, arguments.cache, chosen, progress)) as paths:  # restores the device
        for path in paths:
            from kernel_tuner_ext.analysis.pareto import require_front
            from kernel_tuner_ext.analysis.picks import find_picks
            from kernel_tuner_ext.caches import read_cache
            from kernel_tuner_ext.cli._front import print_front, summarise

            table = read_cache(path)
            within = _options.WITHIN_PERCENT if arguments.within is None else arguments.within
            picks = find_picks(table, arguments.objectives, within_percent=within)
            summaries.append({"cache": str(path), **summarise(table, arguments.objectives, picks)})
            if not arguments.json:
                print_front(str(path), table, arguments.objectives, picks, raw=arguments.parameters)
            if len(summaries[-1]["objectives"]) > 1 and summaries[-1]["front"] and not arguments.no_plot:
                from kernel_tuner_ext.analysis import plot_front

                plot = path.with_name(f"{path.name.removesuffix('.json')}.png")
                try:
                    plot_front(table, plot, arguments.objectives)
                    progress.note(f"Wrote {plot}")
                except InputError as error:  # no reason to leave the other sketches untuned
                    progress.note(f"No plot: {error}")
    if arguments.json:
        print_json({"caches": summaries})
    for summary in (summary for summary in summaries if not summary["front"]):
        require_front(read_cache(summary["cache"]), arguments.objectives)
