"""Models as JSON files. Opening one runs nothing that it contains."""

import gzip
import hashlib
import json
import os
import warnings
from collections.abc import Mapping
from typing import Any

import pandas as pd

from kernel_tuner_ext import __version__
from kernel_tuner_ext.errors import InputError, KteWarning
from kernel_tuner_ext.files import PathLike, read_text, strict_json
from kernel_tuner_ext.models import format_1
from kernel_tuner_ext.models.across_clocks.model import ClockModel
from kernel_tuner_ext.models.across_gpus.model import GpuModel
from kernel_tuner_ext.models.base import FORMAT_KEY, Model, is_model_file
from kernel_tuner_ext.models.gemm.model import GemmModel
from kernel_tuner_ext.models.learning.regressor import Regressor
from kernel_tuner_ext.models.within_space.model import SpaceModel
from kernel_tuner_ext.outputs import write_output

FORMAT_VERSION = 2

_MODELS: dict[str, type[Model]] = {model.use: model for model in (GpuModel, SpaceModel, ClockModel, GemmModel)}


def checksum(document: Mapping[str, Any]) -> str:
    """Of the content, so that spacing, line endings and the order of keys do not matter."""
    content = [document[key] for key in ("use", "about", "regressors", "rows") if key in document]
    return hashlib.sha256(json.dumps(content, sort_keys=True, allow_nan=False).encode()).hexdigest()


def write_model(model: Model, path: PathLike) -> None:
    """Write it atomically, packed with gzip if the name ends in .gz."""
    regressors = {key: {name: r.to_data() for name, r in offered.items()} for key, offered in model.regressors.items()}
    rows = strict_json(model.rows.to_dict("list"))
    content = {"use": model.use, "about": model.about, "rows": rows, "regressors": regressors}
    document = {FORMAT_KEY: FORMAT_VERSION, "kte_version": __version__, "sha256": checksum(content), **content}
    data = json.dumps(document, separators=(",", ":")).encode() + b"\n"
    write_output(path, gzip.compress(data, 6, mtime=0) if os.fspath(path).endswith(".gz") else data, "model")


def read_model(path: PathLike) -> Model:
    text = read_text(path)
    if not is_model_file(path):
        raise InputError(f"{path} is not a saved model. Make one with `kte model train`.")
    try:
        document = json.loads(text)
        model = None if document[FORMAT_KEY] > FORMAT_VERSION else _model_of(document)
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        cause = f"unknown or missing: {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path}: the model is damaged ({cause}). Copy it again, or train it again.") from None
    if model is None:
        raise InputError(f"{path} has model format {document[FORMAT_KEY]}, a newer one. Upgrade kernel_tuner_ext.")
    if model.about.get("emulated"):
        warnings.warn(f"{path} was trained on emulated values, so it predicts no real device.", KteWarning, 3)
    return model


def _model_of(document: Mapping[str, Any]) -> Model:
    """What matches its checksum is as `write_model` wrote it. Only the trees are checked again, as they can crash."""
    if document["sha256"] != checksum(document):
        raise ValueError("its content does not match its checksum")
    kind = _MODELS[document["use"]]
    if document[FORMAT_KEY] == 1:
        kind = format_1.migrate(kind, document)
    stored = document["regressors"].items()
    regressors = {key: {name: Regressor.from_data(r) for name, r in offered.items()} for key, offered in stored}
    model = kind(document["about"], regressors, pd.DataFrame(document.get("rows")))
    return model.refitted() if isinstance(model, SpaceModel) else model
