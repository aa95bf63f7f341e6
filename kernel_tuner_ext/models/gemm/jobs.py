"""`kte model` for matrix products: training, predicting, and the experiments on a new GPU."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from kernel_tuner_ext.errors import InputError, KteWarning
from kernel_tuner_ext.files import PathLike
from kernel_tuner_ext.models.evaluation import Evaluation
from kernel_tuner_ext.models.gemm.model import NEW_GPU, GemmModel
from kernel_tuner_ext.models.gemm.products import SHAPE, read_products, read_shapes
from kernel_tuner_ext.models.gpus import GpuTable
from kernel_tuner_ext.models.learning.regressor import KINDS
from kernel_tuner_ext.models.limits import check_limit
from kernel_tuner_ext.models.training_data import TrainingData

_CALIBRATING_ROWS, _DRAWS = 30, 10  # the error depends much on which rows they are
_TESTED_ROWS = 5000  # of a GPU, at random


def train(data: TrainingData, kind: str) -> GemmModel:
    return GemmModel.train(*_read(data), kind)


def predict(
    model: GemmModel, source: PathLike | pd.DataFrame, to: Sequence[str] = (), gpus: Sequence[PathLike] = ()
) -> pd.DataFrame:
    """Each product of a file or a table on each of the GPUs `to`. `gpus` are files that describe further ones."""
    if not to:
        raise InputError("Name the GPU to predict for with --to, such as --to H100 or --to local.")
    table, rows = model.gpu_table(*gpus), source if isinstance(source, pd.DataFrame) else read_shapes(source)
    if others := rows.attrs.get("other_types"):
        warnings.warn(f"Products in {', '.join(others)} are left out.", KteWarning, 2)
    check_limit("rows", len(rows) * len(to), "Name fewer GPUs with --to")
    names = dict.fromkeys((table.add_local() if name == "local" else table[name]).name for name in to)
    asked = pd.concat([rows.filter([*SHAPE, "count"]).assign(gpu=name) for name in names], ignore_index=True)
    return asked.join(model.predict(asked, table))


def totals(predictions: pd.DataFrame) -> pd.DataFrame:
    """Each GPU's time and energy for all products, each as often as its `count` says."""
    sums = predictions.filter(["predicted_time", "predicted_energy"]).mul(predictions.get("count", 1), axis=0)
    return sums.groupby(predictions["gpu"], sort=False).sum().reset_index()


def evaluate(data: TrainingData, hold_out_gpu: str | None = None) -> Evaluation:
    """One GPU, or each in turn, is held out. It is predicted without any of its rows, and then with 30."""
    rows, gpus = _read(data)
    rows, counts = rows.assign(energy=rows["time"] * rows["power"] / 1000), rows["gpu"].value_counts().sort_index()
    names = list(counts.index) if hold_out_gpu is None else [gpus[hold_out_gpu].name]
    if len(counts) < 2 or names[0] not in counts:
        raise InputError(
            f"An evaluation holds out one of several GPUs, and there are rows of {', '.join(counts.index)}."
        )
    evaluation = Evaluation("gemm", {"rows": len(rows), "held_out_gpus": names})
    for name, kind in ((name, kind) for name in names for kind in KINDS):
        model = GemmModel.train(rows[rows["gpu"] != name].drop(columns="energy"), gpus, kind, [NEW_GPU])
        held = rows[rows["gpu"] == name].sample(frac=1, random_state=0)
        tested, rest = held[:_TESTED_ROWS], held[::-1]
        experiments = [(NEW_GPU, model, tested)]
        for draw in range(min(_DRAWS, len(held) // _CALIBRATING_ROWS - 1)):
            given = rest[draw * _CALIBRATING_ROWS :][:_CALIBRATING_ROWS]
            others = tested[draw::_DRAWS].drop(given.index, errors="ignore")
            experiments.append(("new_gpu_calibrated", replace(model, rows=pd.concat([model.rows, given])), others))
        for experiment, used, asked in experiments:
            cases = asked[[*SHAPE, "gpu"]].assign(experiment=experiment, rows="all", group=name)
            evaluation.add_model(used, cases, asked, used.estimate(asked[[*SHAPE, "gpu"]], gpus), kind)
    return evaluation


def _read(data: TrainingData) -> tuple[pd.DataFrame, GpuTable]:
    rows, gpus = read_products(data.sources, data.gpu_files)
    if unknown := set(data.objectives or ()) - {"time", "power", "energy"}:
        raise InputError(f"A model of matrix products predicts time, power and energy, and not {unknown.pop()}.")
    return rows.assign(power=float("nan")) if list(data.objectives or ()) == ["time"] else rows, gpus
