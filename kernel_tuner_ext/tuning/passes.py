"""What can be done with a run's rows once its search is over."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kernel_tuner_ext.core import Problem
from kernel_tuner_ext.core.objectives import Objective
from kernel_tuner_ext.core.rows import Row
from kernel_tuner_ext.tuning.device_pool import DevicePool
from kernel_tuner_ext.tuning.results import ResultStore
from kernel_tuner_ext.tuning.scheduler import Scheduler


@dataclass(frozen=True)
class RunState:
    """All that a pass can work with. `report` shows people a few words on how far it is.

    Nothing new is started after `deadline_s`, by the devices' clock.
    """

    problem: Problem
    objectives: Sequence[Objective]
    devices: DevicePool
    scheduler: Scheduler
    store: ResultStore
    report: Callable[[str], None]
    deadline_s: float = math.inf

    @property
    def is_late(self) -> bool:
        return self.devices.clock.now_s() > self.deadline_s


class Pass(ABC):
    """Measures more of some rows, and stores them again. An interrupted pass goes on when its run is resumed."""

    def check_objectives(self, objectives: Sequence[Objective]) -> None:  # noqa: B027 - optional
        """Raise before the search, if it would need keys that only this pass adds."""

    def prepare(self, state: RunState) -> None:  # noqa: B027 - optional
        """Start what can be done while the search runs, without disturbing it."""

    def seconds_of(self, limit_s: float, state: RunState) -> float:
        """What it is left of a time limit that covers the whole run."""
        return 0.0

    def will_add_keys(self, row: Row) -> bool:
        return False

    @abstractmethod
    def run(self, state: RunState) -> None: ...
