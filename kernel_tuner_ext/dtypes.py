"""NumPy's types and those of ml_dtypes, by name. Importing ml_dtypes takes up to a second, so only its types do."""

import importlib

import numpy as np


def dtype_named(name: str, otherwise: str | None = None) -> np.dtype:
    """Such as "float32" or "bfloat16". A name that neither library has gives `otherwise`, or else a `TypeError`."""
    if name in np.sctypeDict:
        return np.dtype(name)
    return np.dtype(getattr(importlib.import_module("ml_dtypes"), name, otherwise or name))


def is_from_ml_dtypes(dtype: np.dtype) -> bool:
    return dtype.type.__module__ == "ml_dtypes"


def limits_of(dtype: np.dtype) -> np.finfo:
    """Of any floating-point type."""
    return (importlib.import_module("ml_dtypes") if is_from_ml_dtypes(dtype) else np).finfo(dtype)


def name_of(dtype: object) -> str:
    """Of a type of NumPy's, CuPy's or PyTorch's."""
    return str(dtype).removeprefix("torch.")
