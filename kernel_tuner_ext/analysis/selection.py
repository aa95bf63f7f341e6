"""Choosing a cache's rows by an expression."""

import tokenize
from dataclasses import dataclass
from typing import Any

import pandas as pd

from kernel_tuner_ext.analysis.quantities import quantities_of
from kernel_tuner_ext.caches.columns import FLAG_KEYS
from kernel_tuner_ext.caches.table import Results, table_of
from kernel_tuner_ext.errors import InputError

_FAULTS = (SyntaxError, tokenize.TokenError, TypeError, ValueError, AttributeError, LookupError, NotImplementedError)


@dataclass(frozen=True, eq=False)
class Selection:
    """Under `selection` in the `attrs` of a table with only some rows: their condition, and the keys of all rows."""

    condition: str
    keys: pd.Index

    def __deepcopy__(self, _: object) -> "Selection":
        return self  # pandas copies `attrs` in every operation


def select_rows(table: Results, condition: str) -> pd.DataFrame:
    """Keep the rows for which a condition holds. They keep the numbers that they have in the cache.

    Args:
        table: A table from `read_cache`, or what `tune_kernel` returns.
        condition: An expression of pandas' `query` over the table's keys, in ms, J, W and MHz. `energy` and `power`
            stand for the most accurate sensor's. Put a key such as GFLOP/s between backticks.

    Example:
        >>> from kernel_tuner_ext.caches import read_cache
        >>> cool = select_rows(read_cache("caches/conv2d_h100.json.gz"), "power < 400 and time < 0.1")
        >>> bool(cool["nvml_power"].max() < 400)
        True
    """
    table = table_of(table)
    names: dict[str, Any] = {kind: values for kind, values in quantities_of(table).items() if kind not in table}
    for flag in set(FLAG_KEYS).difference(table.attrs["tune_params_keys"]):
        usual = flag == "clock_held"  # what a row without the flag counts as
        names[flag] = table[flag].fillna(usual).astype(bool) if flag in table else pd.Series(usual, table.index)
    try:
        holds = table.eval(condition, engine="python", resolvers=[names], local_dict={}, global_dict={})
    except pd.errors.UndefinedVariableError as error:
        known = ", ".join([*table.attrs["tune_params_keys"], *table.attrs["measurements"]])[:400]
        raise InputError(f"In {condition!r}, {error}. Put a key with other signs in backticks. Keys: {known}") from None
    except _FAULTS as error:
        raise InputError(f"The condition {condition!r} cannot be evaluated: {error}") from None
    if not isinstance(holds, pd.Series) or holds.dtype.kind != "b":
        raise InputError(f"{condition!r} is not true or false for each row. Compare with ==, < or in: tile == 8.")
    if not (holds := holds.fillna(False).astype(bool)).any():
        raise InputError(f"None of the {len(table)} rows has {condition}. Times are in ms, and energies in J.")
    kept = table[holds]
    if earlier := selection_of(table):
        kept.attrs["selection"] = Selection(f"({earlier.condition}) and ({condition})", earlier.keys)
    else:
        kept.attrs["selection"] = Selection(condition, table.index)
    return kept


def selection_of(table: pd.DataFrame) -> Selection | None:
    return found if isinstance(found := table.attrs.get("selection"), Selection) else None
