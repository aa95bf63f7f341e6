"""The cache of a tuned sketch or MetaSchedule function, and the kernels of its rows."""

import math
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from kernel_tuner_ext import compat
from kernel_tuner_ext.caches import read_document
from kernel_tuner_ext.core import Kernel
from kernel_tuner_ext.core.interface import Interface
from kernel_tuner_ext.core.objectives import costs_of, resolve_objectives
from kernel_tuner_ext.core.rows import DIGEST_KEY, OUTDATED_KEY, REASON_KEY, Row
from kernel_tuner_ext.errors import InputError, KteWarning
from kernel_tuner_ext.files import PathLike
from kernel_tuner_ext.runtime.winners import stored_kernel
from kernel_tuner_ext.sketches import Sketch
from kernel_tuner_ext.sketches.metaschedule import TraceSketch
from kernel_tuner_ext.sketches.metaschedule.function import HEADER_KEY, Function, Lowered


class TunedCache:
    """A cache of `kte tune`, with the `sketch` that its header describes. `rows` are in the file's order."""

    def __init__(self, path: PathLike) -> None:
        document = read_document(path)
        self.path, self.header, self.rows = path, document.header, list(document.rows.values())
        fingerprint = self.header.get("fingerprint")
        measured = fingerprint.get("language") if isinstance(fingerprint, dict) else None
        self.language = {"OPENCL": "opencl", "C": "c"}.get(str(measured), "cuda")
        try:
            function = self.header.get(HEADER_KEY)
            self.sketch = TraceSketch(Function.described(function)) if function else Sketch.from_header(self.header)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    @property
    def interface(self) -> Interface:
        return (self.sketch.task if isinstance(self.sketch, TraceSketch) else self.sketch).interface

    def ranked(self, objective: str) -> list[int]:
        """Return the numbers of the rows that ran and have the objective, best first. There is at least one."""
        ran = {i: row for i, row in enumerate(self.rows) if _is_time(row.get("time")) and compat.ERROR_KEY not in row}
        if not ran:
            raise InputError(f"{self.path} has no configuration that ran. Tune again, or export from the log.")
        measured = {key for row in ran.values() for key, value in row.items() if isinstance(value, float)}
        objectives = resolve_objectives([objective], measured | {"time"})
        costs = {index: cost for index, row in ran.items() if not math.isnan(cost := costs_of(row, objectives)[0])}
        if not costs:
            raise InputError(f"{self.path} has no value for {objective}. Choose another --objective.")
        ties = resolve_objectives(None, measured | {"time"})  # as among picks: less time, then less energy
        return sorted(costs, key=lambda i: (costs[i], *np.nan_to_num(costs_of(ran[i], ties), nan=math.inf)))

    def row(self, index: int) -> Row:
        """Return a row that did not fail."""
        if not 0 <= index < len(self.rows):
            raise InputError(f"{self.path} has no row {index}. Choose one from 0 to {len(self.rows) - 1}.")
        if compat.ERROR_KEY in (row := self.rows[index]):
            raise InputError(f"{self.path}: row {index} failed ({row.get(REASON_KEY)}). Choose another one.")
        return row

    def kernel(self, index: int, language: str) -> Kernel:
        """Return a row's stored kernel. Without one, generate it, and warn if that is not the one that was measured."""
        if (row := self.row(index)).get(OUTDATED_KEY):
            warnings.warn(f"{self.path}: row {index} is outdated, so its measurements may not hold.", KteWarning, 2)
        if language == self.language and (stored := stored_kernel(self.header, row)):
            return stored
        if isinstance(self.sketch, TraceSketch):
            return self.lower(index, language).kernel
        try:
            measured = self.sketch.kernel(row, self.language)
        except InputError as error:
            raise InputError(f"{self.path}, row {index}: {error}") from None
        if row.get(DIGEST_KEY) not in (None, measured.digest):
            message = f"row {index} was measured with other code than this version generates for its schedule."
            warnings.warn(f"{self.path}: {message} Time the kernel again.", KteWarning, 2)
        return self.sketch.kernel(row, language)

    @cached_property
    def _values(self) -> Mapping[str, Sequence[Any]]:
        return self.sketch.space().tune_params

    def decisions(self, index: int) -> dict[str, int]:
        """Return the parameters of a MetaSchedule function's row, without its device settings."""
        row = self.row(index)
        if any(row.get(name) not in values for name, values in self._values.items()):
            raise InputError(f"{self.path}: row {index} has a parameter that its function lacks. Choose another one.")
        return {name: int(row[name]) for name in self._values}

    def lower(self, index: int, language: str) -> Lowered:
        """Have TVM generate a MetaSchedule function's row. Raises if that is not the kernel that was measured."""
        assert isinstance(self.sketch, TraceSketch)
        lowered = self.sketch.lower(self.decisions(index), language)
        if language == self.language and lowered.kernel.digest != self.rows[index].get(DIGEST_KEY):
            raise InputError(f"{self.path}: TVM now gives another kernel for row {index}. Tune into a new cache.")
        return lowered


def _is_time(value: Any) -> bool:
    return isinstance(value, int | float) and 0 < value < math.inf
