"""The model across GPUs."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from kernel_tuner_ext.core import DeviceInfo
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.files import PathLike
from kernel_tuner_ext.models.across_gpus.roofline import USUAL_FLOOR_US, patterns, rates, transfer
from kernel_tuner_ext.models.base import Model, joined
from kernel_tuner_ext.models.gpus import GpuTable, entry_of, gpu_table_of
from kernel_tuner_ext.models.learning.examples import Examples, Fold, group_folds
from kernel_tuner_ext.models.learning.fitting import Fit, fit, margin_for_new_group
from kernel_tuner_ext.models.learning.regressor import FEATURE_COLUMNS, Regressor

_ROUNDS = {"new_gpu": 40, "new_size": 80, "new_kernel": 80}  # of boosting; choosing them on so few groups is noisier
_DESCRIPTION = ["time", "size", "block", "grid_blocks", "regs", "shmem", "flops", "bytes", "working_set"]
_MIN_KERNELS = 3  # fewer cannot tell a GPU's traits from their own
_FLOOR_SPREAD = 1.15  # least times within this ratio count as the same launch floor, which allows for noise
_UNCORRECTED = "new_kernel_on_barely_known_gpu"  # the situation in which too few kernels were measured to correct


class GpuModel(Model):
    """Has a regressor for a new GPU, a new size and a new kernel, since the error and its correction differ."""

    use = "gpus"

    @classmethod
    def train(
        cls, pairs: pd.DataFrame, gpus: GpuTable, kind: str = "hybrid", situations: Sequence[str] = tuple(_ROUNDS)
    ) -> "GpuModel":
        if pairs.empty:
            raise InputError("No launch was soundly measured on two GPUs. Give files that share kernels and sizes.")
        known = [gpus[name] for name in sorted({*pairs["gpu"], *pairs["target"]})]
        kernels, by_target = pairs.groupby("target")["kernel"].nunique(), pairs.groupby("target")
        about = {
            "gpus": list(map(entry_of, known)),
            "launch_floors_us": {name: _launch_floor_us(own) for name, own in by_target if kind == "hybrid"},
            "kernels": sorted(set(pairs["kernel"])),
            "barely_known": [gpu.name for gpu in known if kernels.get(gpu.name, 0) < _MIN_KERNELS],
        }
        blank, measured = cls(about, {}), pairs["target_time"].to_numpy()
        examples, groups, regressors = blank._examples(pairs, gpus), pairs["kernel"].to_numpy(), {}
        for name in situations:
            held_out = blank._examples(pairs, gpus, knows_target=False) if name == "new_gpu" else None
            found = fit(kind, examples, measured, _folds(pairs, name), held_out, {None: [_ROUNDS[name]]}, groups=groups)
            regressors[name] = _for_new_gpu(found, pairs) if name == "new_gpu" else found.regressor
        if kind == "hybrid" and "new_kernel" in situations:
            regressors[_UNCORRECTED] = _for_new_gpu(
                fit("analytical", examples, measured, _folds(pairs, "new_gpu")), pairs
            )
        rows = pairs[["kernel", "pattern", *_DESCRIPTION, "gpu", "target", "target_time"]]
        return cls(about, {"time": regressors}, rows)

    @classmethod
    def untrained(cls) -> "GpuModel":
        """The analytical model. Without data it has no intervals."""
        about: dict = {"gpus": [], "launch_floors_us": {}, "kernels": [], "barely_known": []}
        return cls(about, {"time": {"new_gpu": Regressor("analytical", pd.DataFrame(columns=FEATURE_COLUMNS))}})

    def gpu_table(self, *files: PathLike) -> GpuTable:
        return gpu_table_of(self.about["gpus"], files)

    def _examples(self, pairs: pd.DataFrame, gpus: GpuTable, knows_target: bool = True) -> Examples:
        def calibrated(gpu: DeviceInfo) -> DeviceInfo:
            return dataclasses.replace(gpu, launch_us=gpu.launch_us or self.about["launch_floors_us"].get(gpu.name))

        ratios, terms = [], []
        for _, rows in pairs.groupby(["gpu", "target"]):
            source, target = gpus[rows["gpu"].iloc[0]], gpus[rows["target"].iloc[0]]
            logs = {f"{name}_ratio": np.log(rate / rates(source)[name]) for name, rate in rates(target).items()}
            ratios.append(pd.DataFrame(logs, index=rows.index))
            terms.append(transfer(rows, calibrated(source), calibrated(target) if knows_target else target))
        described = np.log(pairs[_DESCRIPTION].clip(lower=1).assign(time=pairs["time"]))
        inputs = pd.concat([described, patterns(pairs).astype(float), pd.concat(ratios).loc[pairs.index]], axis=1)
        derived = pd.concat(terms).loc[pairs.index]
        analytical = np.log(derived.pop("ms").to_numpy())
        return Examples(inputs, derived, analytical, described["time"].to_numpy(), np.ones(len(pairs)))

    def estimate(self, rows: pd.DataFrame, gpus: GpuTable | None = None) -> pd.DataFrame:
        """`rows` are as `read_measurements` gives them, with the name of a GPU in a further column `target`."""
        gpus, numbered = gpus or self.gpu_table(), rows.reset_index(drop=True)
        sides = numbered[["gpu", "target"]].map(lambda name: gpus[name].name)
        new_gpu = ~sides.isin([gpus[entry["name"]].name for entry in self.about["gpus"]]).all(axis=1)
        new_kernel = ~numbered["kernel"].isin(self.about["kernels"])
        uncorrected = new_kernel & sides.isin(self.about["barely_known"]).any(axis=1)
        applies = {"new_gpu": new_gpu, _UNCORRECTED: uncorrected, "new_kernel": new_kernel, "new_size": ~new_kernel}
        if len(offered := self.regressors["time"]) == 1:  # untrained, or trained for one experiment
            applies = dict.fromkeys(offered, np.ones(len(rows), bool))
        table = self._by_situation(applies, lambda _, situation, mask: self._examples(numbered[mask], gpus))
        same_gpu = sides["gpu"] == sides["target"]  # where the answer was measured, and needs no correction
        estimates = table.columns.drop("outside")
        table[estimates] = table[estimates].mul((numbered["time"] / table["predicted_time"]).where(same_gpu, 1), axis=0)
        if self.about["gpus"]:  # an untrained model has no range to leave
            table["outside"] = joined(np.where(new_gpu, "GPU", ""), np.where(new_kernel, "kernel", ""), table.outside)
        return table.set_axis(rows.index)


def _for_new_gpu(found: Fit, pairs: pd.DataFrame) -> Regressor:
    return dataclasses.replace(found.regressor, margin=margin_for_new_group(found.errors, pairs["target"].to_numpy()))


def _launch_floor_us(pairs: pd.DataFrame) -> float | None:
    """Where several kernels share a GPU's least time, that is its launch floor. Otherwise the floor is no higher."""
    least = pairs.groupby("kernel")["target_time"].min() * 1000
    shared = least[least < _FLOOR_SPREAD * least.min()]
    if len(shared) >= _MIN_KERNELS:
        return float(shared.median())
    return float(least.min()) if least.min() < USUAL_FLOOR_US else None


def _folds(pairs: pd.DataFrame, situation: str) -> list[Fold]:
    if situation == "new_kernel":
        return group_folds(pairs["kernel"])
    if situation == "new_size":  # a size between two known ones is easier, and would narrow the interval
        sizes = pairs.groupby("kernel")["size"]
        ends = ((pairs["size"] == sizes.transform(end)).to_numpy() for end in ("min", "max"))
        return [(~held, held) for held in ends]
    source, target = pairs["gpu"].to_numpy(), pairs["target"].to_numpy()
    return [((source != name) & (target != name), target == name) for name in sorted(set(target))]
