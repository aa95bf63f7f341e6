"""Predicting time and energy for configurations, clocks and GPUs that were never measured.

Each use has a folder, with its model and the jobs that train, use and evaluate it: `within_space`, `across_clocks`,
`across_gpus` and `gemm`. `learning` fits and evaluates the regressors that all of them are made of.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from kernel_tuner_ext.files import PathLike
from kernel_tuner_ext.models.clock_choice import clocks_to_probe, clocks_to_sweep

if TYPE_CHECKING:
    from kernel_tuner_ext.models.base import Model

__all__ = ["clocks_to_probe", "clocks_to_sweep", "load_model"]


def load_model(path: PathLike) -> Model:
    """Open a model that `kte model train` saved, in this or any earlier release.

    Args:
        path: The file. Nothing that it contains is run, and a damaged one raises `InputError`.

    Returns:
        The model. Its `predict` takes and returns a pandas table.

    Example:
        >>> from kernel_tuner_ext.caches import read_cache
        >>> model = load_model("tests/models/format_2/space.json.gz")
        >>> model.predict(read_cache("caches/conv2d_h100.json.gz"))["predicted_time"].shape
        (80,)
    """
    from kernel_tuner_ext.models.saved import read_model

    return read_model(path)
