"""Following thermal drift over a long run, by measuring one configuration again and again."""

import warnings

from kernel_tuner_ext.core import Config
from kernel_tuner_ext.core.clock import Clock
from kernel_tuner_ext.core.rows import NOTABLE_DRIFT, Row
from kernel_tuner_ext.errors import KteWarning
from kernel_tuner_ext.tuning.jobs import MeasureLimits

LONG_WINDOW_S = 0.8
"""Long enough that the chip has finished adapting to the load before the half that is averaged."""

INTERVAL_S = 60.0
"""Between two checks, which then take about 1% of a run."""


def long_window(config: Config) -> MeasureLimits:
    return MeasureLimits(LONG_WINDOW_S)


class DriftMonitor:
    """The `anchor` is the first configuration with an energy. Its long first window also warms the device up.

    Drift is written beside the later rows and added to their uncertainty. It is never subtracted from a measurement.
    """

    def __init__(self, energy_key: str | None, clock: Clock) -> None:
        self._key, self._clock = energy_key, clock
        self.anchor: Config | None = None
        self._measured_at = 0.0
        self._first: dict[str | None, float] = {}
        self._drift: dict[str | None, float] = {}
        self._warned = False

    @property
    def window_s(self) -> float:
        """The least window for the next configuration."""
        return LONG_WINDOW_S if self._key and self.anchor is None else 0.0

    @property
    def is_due(self) -> bool:
        return self.anchor is not None and self._clock.now_s() - self._measured_at > INTERVAL_S

    def annotate(self, config: Config, row: Row) -> Row:
        """The row with the latest drift of its device."""
        if self._key not in row:
            return row
        if self.anchor is None:
            self.anchor = config
            self.note(row)
        drift, uncertainty = self._drift.get(row.get("device")), f"{self._key}_uncertainty"
        if drift is None:
            return row
        widened = {uncertainty: row[uncertainty] + abs(drift) * row[self._key]} if uncertainty in row else {}
        return row | {"anchor_drift": drift} | widened

    def note(self, row: Row) -> None:
        """Take in a measurement of the anchor itself."""
        self._measured_at, device = self._clock.now_s(), row.get("device")
        if self._key is None or self._key not in row:
            return
        if device not in self._first:
            self._first[device] = row[self._key]
            return
        drift = self._drift[device] = row[self._key] / self._first[device] - 1
        if abs(drift) > NOTABLE_DRIFT and not self._warned:
            self._warned = True
            message = f"The same kernel now takes {drift:+.1%} energy compared with the start of the run."
            warnings.warn(f"{message} Rows carry that as anchor_drift; check the device's cooling.", KteWarning, 2)
