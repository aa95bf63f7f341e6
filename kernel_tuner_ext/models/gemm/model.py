"""The model of matrix products."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from kernel_tuner_ext.files import PathLike
from kernel_tuner_ext.models.base import Model, joined
from kernel_tuner_ext.models.gemm.products import SHAPE
from kernel_tuner_ext.models.gemm.roofline import roofline
from kernel_tuner_ext.models.gpus import GpuTable, entry_of, gpu_table_of
from kernel_tuner_ext.models.learning.examples import Examples, group_folds, row_labels
from kernel_tuner_ext.models.learning.fitting import Fit, Settings, fit, margin_for_new_group, margin_of
from kernel_tuner_ext.models.learning.regressor import Regressor

NEW_GPU, NEW_SHAPE = "new_gpu", "new_shape"

FEW_ROWS = 200
"""A GPU with no more rows than this is not learnt by the trees. Its rows calibrate the model for a new GPU."""

_MOST_ROWS = 2500  # of a GPU, for the trees; more take longer and gain little
_SETTINGS: Settings = {None: [160]}  # a few GPUs cannot choose among settings
_FORMULAS = {"time": "ms", "power": "watts"}

_SHARES = ["floor_share", "compute_share", "tiled_share", "read_share", "written_share"]
_SHARE_SPREAD, _LOCAL_SPREAD, _NOISE, _LOCAL_LENGTH = 0.2, 0.08, 0.07, 2.5
"""Of a new GPU's log deviation: for each of `_SHARES`, among shapes within so many e-folds, and of one row."""


class GemmModel(Model):
    """Has a regressor for a GPU that it was trained on, and one for a new GPU. Energy is time × power."""

    use = "gemm"

    @classmethod
    def train(
        cls, rows: pd.DataFrame, gpus: GpuTable, kind: str = "hybrid", situations: Sequence[str] = (NEW_GPU, NEW_SHAPE)
    ) -> "GemmModel":
        counts = rows["gpu"].value_counts()
        shuffled = rows.sample(frac=1, random_state=0).sort_values("gpu", kind="stable")
        rows = shuffled.groupby("gpu").head(_MOST_ROWS).reset_index(drop=True)
        learnt = sorted(counts.index[counts > FEW_ROWS])
        has_power = rows["power"].notna().any()
        about = {"gpus": [entry_of(gpus[name]) for name in sorted(counts.index)], "learnt": learnt}
        about["keys"] = ["time", "power", "energy"] if has_power else ["time"]
        known = rows[rows["gpu"].isin(learnt)] if learnt else rows
        regressors: dict[str, dict[str, Regressor]] = {key: {} for key in about["keys"]}
        for situation in situations:
            errors = pd.DataFrame(index=known.index)
            for key in ("time", "power")[: 1 + has_power]:
                own = known[known[key].notna()] if known[key].notna().any() else rows[rows[key].notna()]
                can_learn = own["gpu"].isin(learnt).all()
                regressors[key][situation], found = _fit(kind if can_learn else "analytical", own, key, gpus, situation)
                errors[key] = pd.Series(found, own.index)
            if has_power:
                margin = _margin(errors.sum(axis=1, skipna=False).to_numpy(), known["gpu"].to_numpy(), situation)
                regressors["energy"][situation] = replace(regressors["power"][situation], margin=margin)
        return cls(about, regressors, rows)

    def gpu_table(self, *files: PathLike) -> GpuTable:
        return gpu_table_of(self.about["gpus"], files, only_sheets=True)

    def estimate(self, rows: pd.DataFrame, gpus: GpuTable | None = None) -> pd.DataFrame:
        """`rows` have `m`, `n`, `k` and a `gpu`. `batch` is 1 and `dtype` is bfloat16, unless they have those too."""
        gpus, numbered = gpus or self.gpu_table(), rows.reset_index(drop=True)
        numbered = numbered.assign(batch=numbered.get("batch", 1), dtype=numbered.get("dtype", "bfloat16"))
        groups = numbered.groupby("gpu", sort=False)
        parts = (self._on(own.assign(gpu=gpus[str(name)].name), gpus) for name, own in groups)
        return pd.concat(parts).sort_index().set_axis(rows.index)

    def _on(self, rows: pd.DataFrame, gpus: GpuTable) -> pd.DataFrame:
        """For one GPU."""
        name, offered = rows["gpu"].iloc[0], self.regressors["time"]
        is_learnt = name in self.about["learnt"] and NEW_SHAPE in offered
        situation, measured = NEW_SHAPE if is_learnt else NEW_GPU, self.rows[self.rows["gpu"] == name]
        values, margins, errors, outside = {}, {}, pd.DataFrame(index=measured.index), []
        for key in (key for key in _FORMULAS if key in self.keys):
            regressor, examples = self.regressors[key][situation], _examples(rows, key, gpus)
            found = regressor.predict(examples)
            values[key], margins[key] = found["predicted"], regressor.margin
            outside.append(found["outside"])
            if not is_learnt and len(own := measured[measured[key].notna()].head(FEW_ROWS)):
                known = _examples(own, key, gpus)
                deviations = np.log(own[key].to_numpy(float)) - regressor.log_predict(known)
                shift, left_out = _calibration(known, deviations, examples)
                values[key], margins[key] = values[key] * np.exp(shift), margin_of(left_out)
                errors[key] = pd.Series(left_out, own.index)
        if "energy" in self.keys:
            values["energy"] = values["time"] * values["power"] / 1000
            margins["energy"] = self.regressors["energy"][situation].margin
            if len(errors.columns):
                margins["energy"] = margin_of(
                    errors.reindex(columns=list(_FORMULAS)).sum(axis=1, skipna=False).to_numpy()
                )
        table = pd.DataFrame(index=rows.index)
        for key, value in values.items():
            factor = np.nan if (margin := margins[key]) is None else np.exp(margin)
            table[[f"predicted_{key}{end}" for end in ("", "_low", "_high")]] = np.outer(value, [1, 1 / factor, factor])
        asked, seen = (each["dtype"].replace("float16", "bfloat16") for each in (rows, self.rows))  # they are as fast
        is_new_type = ~asked.isin(seen.unique())
        return table.assign(outside=joined(np.where(is_new_type, "dtype", ""), *outside))


def _examples(rows: pd.DataFrame, key: str, gpus: GpuTable) -> Examples:
    sheets = {name: gpus[name] for name in rows["gpu"].unique()}
    terms = pd.concat(roofline(own, sheets[str(name)]) for name, own in rows.groupby("gpu")).loc[rows.index]
    inputs = np.log(rows[["batch", "m", "n", "k"]].astype(float))
    analytical = np.log(terms[_FORMULAS[key]].to_numpy())
    facts = {
        "compute_capability": lambda gpu: gpu.compute_capability,
        "flops_per_byte": lambda gpu: gpu.tensor_tflops / gpu.bandwidth_gbs,
        "flops_per_joule": lambda gpu: gpu.tensor_tflops / gpu.power_w,
    }
    derived = terms.drop(columns=list(_FORMULAS.values()))
    for name, fact in facts.items():
        derived[name] = rows["gpu"].map({label: fact(gpu) for label, gpu in sheets.items()})
    derived["m_alignment"] = np.log2(np.gcd(rows["m"].to_numpy(int), 256))
    return Examples(inputs, derived, analytical, np.zeros(len(rows)), np.ones(len(rows)))


def _fit(kind: str, rows: pd.DataFrame, key: str, gpus: GpuTable, situation: str) -> Fit:
    groups = rows["gpu"] if situation == NEW_GPU else row_labels(rows, SHAPE)
    regressor, errors = fit(
        kind, _examples(rows, key, gpus), rows[key].to_numpy(float), group_folds(groups), None, _SETTINGS
    )
    return Fit(replace(regressor, margin=_margin(errors, rows["gpu"].to_numpy(), situation)), errors)


def _margin(errors: np.ndarray, gpus: np.ndarray, situation: str) -> float | None:
    return margin_for_new_group(errors, gpus) if situation == NEW_GPU else margin_of(errors)


def _calibration(known: Examples, deviations: np.ndarray, wanted: Examples) -> tuple[np.ndarray, np.ndarray]:
    """A Gaussian process of a GPU's deviations: its mean at `wanted`, and each row's error when it is left out."""
    from scipy.spatial.distance import cdist

    def between(a: Examples, b: Examples) -> np.ndarray:
        near = np.exp(-cdist(a.inputs, b.inputs, "sqeuclidean") / (2 * _LOCAL_LENGTH**2))
        return (
            _SHARE_SPREAD**2 * a.derived[_SHARES].to_numpy() @ b.derived[_SHARES].to_numpy().T + _LOCAL_SPREAD**2 * near
        )

    inverse = np.linalg.inv(between(known, known) + _NOISE**2 * np.eye(len(deviations)))
    weights = inverse @ deviations
    return between(wanted, known) @ weights, -weights / inverse.diagonal()
