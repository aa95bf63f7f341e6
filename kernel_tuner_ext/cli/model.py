"""Train, use and evaluate models that predict time and energy."""

from __future__ import annotations

import argparse
import json
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernel_tuner_ext.cli import _network, _options
from kernel_tuner_ext.cli._output import print_columns, print_json, print_table, printable, quantity
from kernel_tuner_ext.cli._scores import print_errors_by_gpu, print_scores
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.files import strict_json

if TYPE_CHECKING:
    import pandas as pd

    from kernel_tuner_ext.models.training_data import TrainingData

_KINDS = ("analytical", "forest", "hybrid")
_MAX_CLOCK = 10**10  # 10 GHz in Hz, the unit of a Jetson's clocks
_PREDICTING_OPTIONS = {
    "gpus": ("to", "gpus"),
    "space": ("config", "workload"),
    "clocks": ("freq", "mem_freq"),
    "gemm": ("to", "gpus", "workload", "dim", "dtype"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    train, predict, evaluate = (
        actions.add_parser(action.__name__[1:], help=action.__doc__, description=action.__doc__)
        for action in (_train, _predict, _evaluate)
    )
    for command in (train, evaluate):
        add = command.add_argument
        add("sources", nargs="+", metavar="DIR|FILE", help="caches, or tables of times on several GPUs")
        add("--use", choices=("gpus", "space", "clocks", "gemm"), help="what to predict (default: by the files)")
        add("--objective", type=_options.names, metavar="A,B", help="keys to predict (default: time, power, energy)")
        add("--feature", type=_options.names, default=(), metavar="A,B*", help="further columns to predict from")
        add("--allow-emulated", action="store_true", help="accept caches of a stand-in device")
    train.add_argument("--model", choices=_KINDS, default="hybrid", help="the kind of model (default: hybrid)")
    train.add_argument("-o", "--output", required=True, metavar="FILE", help="the model's file, .json or .json.gz")
    evaluate.add_argument("--hold-out-gpu", metavar="GPU", help="the GPU of the experiment new_gpu")
    evaluate.add_argument("--hold-out-kernels", type=_options.names, metavar="A,B", help="the kernels of new_kernel")
    evaluate.add_argument("-o", "--output", metavar="DIR", help="write the predictions, importance and figures here")
    add = predict.add_argument
    add("model", metavar="MODEL", help="a saved model, or `analytical` to predict across GPUs without one")
    add("source", nargs="?", metavar="FILE", help="measurements, configurations, matrix products or an ONNX model")
    add("--to", type=_options.names, default=(), metavar="GPU,GPU", help="GPUs to predict for; `local` is this one")
    add("--config", type=_config, action="append", default=[], metavar="NAME=VALUE,…", help="a configuration")
    add("--workload", metavar="NAME:SIZES", help="the workload of the configurations, such as matmul:512,512,512")
    add("--freq", type=_clocks, default=(), metavar="MHZ,MHZ", help="core clocks (default: those of the training)")
    add("--mem-freq", type=_clocks, default=(), metavar="MHZ,MHZ", help="memory clocks (default: likewise)")
    add("-o", "--output", metavar="FILE", help="write the predictions as CSV")
    _network.add_option(predict)
    _options.add_dtype(predict)
    for command, action in ((train, _train), (predict, _predict), (evaluate, _evaluate)):
        command.add_argument("--gpus", action="append", default=[], metavar="FILE", help="further GPU specifications")
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        command.set_defaults(action=action)


def run(arguments: argparse.Namespace) -> None:
    arguments.action(arguments)


def _clocks(text: str) -> list[int]:
    clocks = [_options.count(name) for name in _options.names(text)]
    if max(clocks) > _MAX_CLOCK:
        raise argparse.ArgumentTypeError("give clocks in MHz, or in Hz for a Jetson")
    return clocks


def _config(text: str) -> dict[str, Any]:
    config = {}
    for name, _, value in (item.partition("=") for item in _options.names(text)):
        if not value:
            raise argparse.ArgumentTypeError(f"{name!r} has no value; write NAME=VALUE")
        try:
            config[name.strip()] = json.loads(value)
        except (RecursionError, ValueError):
            config[name.strip()] = value.strip()
    return config


def _training_data(arguments: argparse.Namespace) -> TrainingData:
    from kernel_tuner_ext.models.training_data import TrainingData

    a = arguments
    return TrainingData(a.sources, a.use, a.objective, a.feature, a.gpus, a.allow_emulated)


def _own_options(arguments: argparse.Namespace, use: str, options: dict[str, tuple[str, ...]]) -> dict[str, Any]:
    """The given options that only some use takes. Those of another use are an error."""
    given = {name: value for names in options.values() for name in names if (value := vars(arguments)[name])}
    if wrong := [name.replace("_", "-") for name in given if name not in options.get(use, ())]:
        raise InputError(f"A model with --use {use} takes no --{wrong[0]}. Leave it out.")
    return given


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    return strict_json(table.to_dict("records"))


def _train(arguments: argparse.Namespace) -> None:
    """Train a model and save it."""
    from kernel_tuner_ext.models.saved import write_model
    from kernel_tuner_ext.models.uses import JOBS, use_of

    data = _training_data(arguments)
    model = JOBS[use_of(data)].train(data, arguments.model)
    write_model(model, arguments.output)
    intervals: list[dict[str, Any]] = [
        {"key": key, "situation": name, "factor": None if regressor.margin is None else math.exp(regressor.margin)}
        for key in model.keys
        for name, regressor in model.regressors[key].items()
    ]
    if arguments.json:
        print_json({"file": arguments.output, "use": model.use, "model": arguments.model, "intervals": intervals})
        return
    print_table(
        f"Wrote {arguments.output}: {arguments.model}, --use {model.use}",
        ("Key", "Situation", "90% of held-out values within"),
        (
            [i["key"], i["situation"], f"×/÷ {i['factor']:.3f}" if i["factor"] else "no interval holds"]
            for i in intervals
        ),
    )


def _predict(arguments: argparse.Namespace) -> None:
    """Predict, with intervals that hold nine values in ten."""
    from kernel_tuner_ext.models import load_model
    from kernel_tuner_ext.models.across_gpus.model import GpuModel
    from kernel_tuner_ext.models.uses import JOBS
    from kernel_tuner_ext.outputs import csv_text, write_output

    a = arguments
    model = GpuModel.untrained() if a.model == "analytical" else load_model(a.model)
    options, source = _own_options(a, model.use, _PREDICTING_OPTIONS), a.source
    if model.use == "gemm":
        source = _products(source, *(options.pop(name, None) for name in ("workload", "dim", "dtype")))
    elif source is None and model.use != "space":
        raise InputError("This model starts from measurements. Name the file that has them.")
    table = JOBS[model.use].predict(model, source, **options)
    if a.output:
        write_output(a.output, csv_text(table, table.itertuples(index=False)), "predictions")
    totals = {"totals": _records(JOBS["gemm"].totals(table))} if model.use == "gemm" else {}
    if a.json:
        print_json({"use": model.use, "predictions": _records(table), **totals})
    elif a.output:
        print(f"Wrote {len(table)} predictions to {a.output}")
    else:
        _print_predictions(table, model.keys)
    if totals and "count" in table and not a.json:
        keys = [key for key in model.keys if key != "power"]
        lines = ([row["gpu"], *(quantity(key, row[f"predicted_{key}"]) for key in keys)] for row in totals["totals"])
        print_table("\nAll the products together", ("GPU", *keys), lines)


def _products(source: str | None, workload: str | None, sizes: Any, dtype: str | None) -> str | pd.DataFrame:
    """The matrix products of a workload or of a network. Any other file is a table of them."""
    import pandas as pd

    from kernel_tuner_ext.compiler.ops.lookup import parse_workload
    from kernel_tuner_ext.models.gemm.products import shape_of
    from kernel_tuner_ext.sketches.network import load_network

    is_network = bool(source and source.lower().endswith(".onnx"))
    if (source is None) == (workload is None) or (source and not is_network and (sizes or dtype)):
        raise InputError("Give a table of products, an ONNX model with any --dim and --dtype, or else --workload.")
    if source and not is_network:
        return source
    if source is None:
        shapes = [shape_of(parse_workload(str(workload), None, dtype).workload)]
    else:
        network = load_network(source, dict(sizes or ()), dtype)
        layers = [(shape, x) for x in network.layers if (shape := shape_of(x.sketch.workload))]
        shapes = [shape | {"count": layer.count} for shape, layer in layers]
        share = sum(layer.count * layer.sketch.workload.flops for _, layer in layers) / (network.flops or 1)
        print(f"Matrix products are {share:.0%} of the FLOPs of {source}.", file=sys.stderr)
    if not any(shapes):
        raise InputError(f"{source or workload} has no matrix product.")
    return pd.DataFrame(shapes)


def _print_predictions(table: pd.DataFrame, keys: list[str]) -> None:
    asked = [name for name in table if not name.startswith("predicted_") and name not in ("outside", "distrusted")]
    asked = [name for name in asked if table[name].astype(str).nunique() > 1 or name in ("kernel", "target", "gpu")]
    rows = _records(table)

    def cell(row: dict[str, Any], key: str) -> str:
        value, low, high = (quantity(key, row[f"predicted_{key}{end}"]) for end in ("", "_low", "_high"))
        return f"{value}\n{low} to {high}" if low else value

    columns = [("For", [" ".join(f"{name}={quantity(name, row[name])}" for name in asked) for row in rows])]
    columns += [(key, [cell(row, key) for row in rows]) for key in keys]
    if any(outside := ["; ".join(filter(None, (row["outside"], row.get("distrusted")))) for row in rows]):
        columns.append(("Outside the training", outside))
    has_intervals = table[f"predicted_{keys[0]}_low"].notna().any()
    title = (
        "Predictions, with 90% intervals"
        if has_intervals
        else "Predictions; the training data gives no interval that holds"
    )
    print_columns(title, columns)


def _evaluate(arguments: argparse.Namespace) -> None:
    """Judge the three models and the naive baselines on data that they were not trained on."""
    from kernel_tuner_ext.models.uses import JOBS, use_of

    if arguments.output and Path(arguments.output).is_file():
        raise InputError(f"{arguments.output} is a file. Give -o a folder.")
    use = use_of(data := _training_data(arguments))
    held_out = _own_options(arguments, use, {"gpus": ("hold_out_gpu", "hold_out_kernels"), "gemm": ("hold_out_gpu",)})
    evaluation = JOBS[use].evaluate(data, **held_out)
    written = []
    if arguments.output:
        from kernel_tuner_ext.models.report import write_report

        written = write_report(evaluation, arguments.output)
    scores, summary, distrusted = evaluation.scores, evaluation.summary, evaluation.distrusted
    if arguments.json:
        tables = {
            "results": scores[scores["model"].isin(_KINDS)],
            "baselines": scores[~scores["model"].isin(_KINDS)],
            "leave_one_gpu_out": evaluation.scores_by_gpu,
            "distrusted": distrusted,
        }
        print_json(
            {**{name: _records(t) for name, t in tables.items()}, "data": summary, "files": [*map(str, written)]}
        )
        return
    for name, value in summary.items():
        if value is not False and value != "":
            print(printable(f"{name.replace('_', ' ')}: {', '.join(value) if isinstance(value, list) else value}"))
    if len(distrusted):
        groups = distrusted.groupby(["file", "reason"])["line"]
        lines = ([file, reason, ", ".join(map(str, numbers))] for (file, reason), numbers in groups)
        print_table("\nDistrusted rows", ("File", "Reason", "Lines"), lines)
    print_scores(scores)
    print_errors_by_gpu(evaluation.scores_by_gpu)
    print(f"\nWrote {len(written)} files to {arguments.output}" if written else "\nAdd -o DIR for tables and figures.")
