"""What the models for all uses have in common."""

import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from kernel_tuner_ext.caches.columns import kind_of
from kernel_tuner_ext.errors import InputError, KteWarning
from kernel_tuner_ext.files import PathLike, open_text
from kernel_tuner_ext.models.learning.examples import Examples
from kernel_tuner_ext.models.learning.regressor import Regressor

FORMAT_KEY = "kte_model_format"
_MAX_DISAGREEMENT = 0.02  # of energy with power × time: about a sensor's error. Beyond it, they measure other things
_NAMES_IN_WARNING = 4  # so many keep it to one line


@dataclass(frozen=True)
class Model(ABC):
    """A trained model, as `load_model` returns it.

    Attributes:
        use: "space", "clocks", "gpus" or "gemm".
        about: What it was trained on, as plain data.
        regressors: By predicted key, and then by the situation for which a regressor and its interval hold.
        rows: The training rows, from which it can be fitted again. A model of format 1 has none.
    """

    use: ClassVar[str]

    about: Mapping[str, Any]
    regressors: Mapping[str, Mapping[str, Regressor]]
    rows: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def keys(self) -> list[str]:
        """What it predicts. It may also have a regressor of time, which the others only start from."""
        return list(self.about.get("keys", self.regressors))

    def predict(self, rows: pd.DataFrame, *more: Any) -> pd.DataFrame:
        """Predict with 90% intervals, and warn of rows that are unlike the training rows. `load_model` has an example.

        Args:
            rows: Within a space, a column for each parameter. Across clocks, a cache as `read_cache` gives it.
                For matrix products, the columns `m`, `n`, `k` and `gpu`.
            more: Across clocks, the core clocks and then the memory clocks in MHz. By default, those of the training.

        Returns:
            For each key `predicted_KEY`, `predicted_KEY_low` and `predicted_KEY_high`, in the key's unit (ms, W or
            J). The column `outside` names a row's inputs that leave the range of the training.
        """
        table = self.estimate(rows, *more)
        if len(names := table["outside"].str.split().explode().dropna().value_counts().index):
            shown, others = names[:_NAMES_IN_WARNING], names[_NAMES_IN_WARNING:]
            listed = ", ".join(shown) + (f" and {len(others)} more" if len(others) else "")
            count = f"{(table['outside'] != '').sum()} of {len(table)} predictions"
            message = f"{count} are outside what the model was trained on ({listed})."
            warnings.warn(f"{message} Trust them less, or train on more.", KteWarning, 2)
        return table

    @abstractmethod
    def estimate(self, rows: pd.DataFrame) -> pd.DataFrame:
        """As `predict`, without the warning."""

    def _by_situation(
        self, applies: Mapping[str, np.ndarray], examples_of: Callable[[str, str, np.ndarray], Examples]
    ) -> pd.DataFrame:
        """Predict each row with the first regressor whose situation `applies` to it.

        `examples_of` is given a key, a situation, and the mask of that situation's rows.
        """
        table, outside = pd.DataFrame(), []
        for key in self.keys:
            offered = self.regressors[key]
            situations = np.select([mask & (name in offered) for name, mask in applies.items()], list(applies), "")
            if "" in situations:
                raise InputError("This model needs the schedules of a sketch. Predict for a cache of `kte tune`.")
            parts = (offered[name].predict(examples_of(key, name, situations == name)) for name in set(situations))
            estimates = pd.concat(parts).sort_index()
            outside.append(estimates.pop("outside"))
            table[[f"predicted_{key}{end}" for end in ("", "_low", "_high")]] = estimates
        return table.assign(outside=joined(*outside))


def is_model_file(path: PathLike) -> bool:
    """Tell a saved model from a cache or any other file, by how it begins. False for a file that cannot be read."""
    try:
        with open_text(path, only_sniffing=True) as file:
            return re.search(rf'"{FORMAT_KEY}"\s*:', file.read(1 << 16)) is not None
    except InputError:
        return False


def power_behind(energy: str, rows: pd.DataFrame, keys: Iterable[str]) -> str | None:
    """The one of `keys` that is a power, and whose product with the time is this energy in the training rows."""
    for power in (key for key in keys if kind_of(key) == "power"):
        ratio = 1000 * rows[energy] / (rows[power] * rows["time"])
        if (ratio - 1).abs().median() < _MAX_DISAGREEMENT:
            return power
    return None


def joined(*columns: Iterable[str]) -> list[str]:
    """For each row, the distinct words of these columns."""
    return [" ".join(dict.fromkeys(" ".join(texts).split())) for texts in zip(*columns, strict=True)]
