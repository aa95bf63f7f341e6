"""An evaluation as CSV files and figures. Only the bars also show the rows that are not sound, if any are."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import rc_context, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kernel_tuner_ext.caches.columns import unit_of
from kernel_tuner_ext.files import PathLike
from kernel_tuner_ext.models.evaluation import Evaluation
from kernel_tuner_ext.models.learning.regressor import KINDS
from kernel_tuner_ext.outputs import csv_text, write_outputs

_COLOURS = dict(zip(KINDS, ("#e69f00", "#56b4e9", "#c0392b"), strict=True))
_TOP_FEATURES = 12  # so many labels fit beside a panel
_STYLE: dict = {"font.size": 9, "text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}

_Panels = list[tuple[Axes, pd.DataFrame]]


def write_report(evaluation: Evaluation, folder: PathLike) -> list[Path]:
    """The files that were written. Only an evaluation across GPUs has the last two tables, and the heat map."""
    predictions, importance = evaluation.predictions, evaluation.importance
    tables = {"results": evaluation.scores, "predictions": predictions, "importance": importance}
    tables |= {"leave_one_gpu_out": evaluation.scores_by_gpu, "distrusted": evaluation.distrusted}
    files: dict[Path, str | bytes] = {
        Path(folder, f"{name}.csv"): csv_text(table, table.itertuples(index=False))
        for name, table in tables.items()
        if len(table.columns)
    }
    shown = "sound" if (predictions["rows"] == "sound").any() else "all"
    models = predictions[predictions["model"].isin(KINDS)].query("rows == @shown and experiment != 'other_gpus'")
    learnt = importance[(importance["rows"] == shown) & (importance["experiment"] != "other_gpus")]
    each_gpu = predictions.query("experiment in ('new_gpu', 'other_gpus') and rows == @shown and model == 'hybrid'")
    with rc_context(_STYLE):
        figures = {
            "predicted_vs_actual": _scatter(models),
            "mape": _bars(evaluation.scores),
            "importance": _importance(learnt),
            "error_histogram": _histogram(models),
            **({"heatmap": _heat_map(each_gpu)} if len(each_gpu) and "source" in each_gpu else {}),
        }
        for name, figure in figures.items():
            if evaluation.summary.get("emulated"):
                figure.suptitle("Emulated values, not measurements")
            figure.savefig(image := io.BytesIO(), format="png", dpi=150)
            files[Path(folder, f"{name}.png")] = image.getvalue()
    write_outputs(files, "evaluation")
    return list(files)


def _panels(table: pd.DataFrame, by: list[str], width: float = 3.4, height: float = 3.2) -> tuple[Figure, _Panels]:
    """A grid of panels, each with its rows of `table`. The first column of `by` runs across, and the second down."""
    across, down = (list(table[name].unique()) for name in by)
    figure = Figure(figsize=(width * max(len(across), 1.5), height * len(down) + 0.4), layout="constrained")
    grid, panels = figure.add_gridspec(len(down), len(across)), []
    for (first, second), rows in table.groupby(by, sort=False):
        axes = figure.add_subplot(grid[down.index(second), across.index(first)])
        label = f"{second} rows" if by[1] == "rows" else second
        axes.set_title(f"{first.replace('_', ' ')}, {label}", fontsize=9)
        panels.append((axes, rows))
    return figure, panels


def _with_legend(figure: Figure) -> Figure:
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)
    return figure


def _scatter(predictions: pd.DataFrame) -> Figure:
    figure, panels = _panels(predictions, ["experiment", "key"])
    for axes, rows in panels:
        ends = np.array([0.8, 1.25]) * np.quantile(rows[["actual", "predicted"]], [0, 1])
        axes.fill_between(ends, 0.75 * ends, 1.25 * ends, color="0.88", label="within 25%")
        for model, own in rows.groupby("model", sort=False):
            axes.scatter(own["actual"], own["predicted"], s=9, color=_COLOURS[model], alpha=0.7, lw=0, label=model)
        unit = f" ({unit})" if (unit := unit_of(rows["key"].iloc[0])) else ""
        axes.set(xscale="log", yscale="log", xlim=ends, ylim=ends, xlabel=f"Measured{unit}", ylabel=f"Predicted{unit}")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if ends[1] < 100 * ends[0] else (1,)))
            axis.set_major_formatter(ticker.FormatStrFormatter("%g"))
            axis.set_minor_formatter(ticker.NullFormatter())
    return _with_legend(figure)


def _bars(results: pd.DataFrame) -> Figure:
    figure, panels = _panels(results, ["experiment", "rows" if results["rows"].nunique() > 1 else "key"], height=2.2)
    for axes, rows in panels:
        colours = [_COLOURS.get(model, "0.65") for model in rows["model"]]
        bars = axes.barh(rows["model"].str.replace("_", " "), rows["mape"], color=colours)
        axes.bar_label(bars, fmt="%.1f", padding=2)
        axes.set(xlabel="MAPE (%)", xlim=(0, 1.25 * rows["mape"].max() or 1))
        axes.invert_yaxis()
    return figure


def _importance(importance: pd.DataFrame) -> Figure:
    means = importance.groupby(["model", "key", "feature"], as_index=False)["importance"].mean()
    figure, panels = _panels(means, ["model", "key"], width=4.4)
    for axes, rows in panels:
        top = rows.nlargest(_TOP_FEATURES, "importance")[::-1]
        shares = 100 * top["importance"] / (rows["importance"].sum() or 1)
        axes.barh(top["feature"], shares, color=_COLOURS[top["model"].iloc[0]])
        axes.set(xlabel="Share of what was learnt (%)")
    return figure


def _histogram(predictions: pd.DataFrame) -> Figure:
    errors = predictions.assign(error=100 * (predictions["predicted"] / predictions["actual"] - 1))
    figure, panels = _panels(errors, ["experiment", "key"], height=2.6)
    for axes, rows in panels:
        reach = max(1.0, min(100.0, rows["error"].abs().quantile(0.98)))
        for model, own in rows.groupby("model", sort=False):
            clipped = own["error"].clip(-reach, reach)
            axes.hist(clipped, 21, range=(-reach, reach), histtype="step", lw=1.4, color=_COLOURS[model], label=model)
        axes.set(xlabel="Error (%); outer bins hold the rest", ylabel="Predictions")
    return _with_legend(figure)


def _heat_map(predictions: pd.DataFrame) -> Figure:
    names = predictions[["source", "target"]].replace(r"^(GeForce|Tesla) (RTX |GTX )?", "", regex=True)
    error = 100 * (predictions["predicted"] / predictions["actual"] - 1).abs()
    cells = error.groupby([predictions["kernel"], names["source"] + " → " + names["target"]]).mean().unstack()
    figure = Figure(figsize=(3.5 + 0.5 * cells.shape[1], 2.2 + 0.26 * len(cells)), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(cells, cmap="YlOrRd", vmin=0, vmax=100, aspect="auto")
    for (y, x), value in np.ndenumerate(cells.to_numpy()):
        if np.isfinite(value):
            colour = "white" if value > 65 else "black"
            axes.text(x, y, f"{value:.0f}", ha="center", va="center", fontsize=8, color=colour)
    axes.set_xticks(range(cells.shape[1]), cells.columns, rotation=40, ha="right")
    axes.set_yticks(range(len(cells)), cells.index)
    axes.set_title("The hybrid, with each target GPU held out", fontsize=9)
    figure.colorbar(image, label="MAPE (%)", extend="max")
    return figure
