"""The learnt prior: boosted trees that correct the time estimate of a CUDA kernel, before a search has measured any.

`benchmarks/fit_prior.py` writes `prior.json`. NumPy follows the trees, since XGBoost takes a second to import.
"""

import functools
import json
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kernel_tuner_ext.compiler.templates.base import Schedule
from kernel_tuner_ext.compiler.templates.estimate import Analysis
from kernel_tuner_ext.core import DeviceInfo

PRIOR_FILE = Path(__file__).with_name("prior.json")


def inputs_of(schedule: Schedule, analysis: Analysis, device: DeviceInfo) -> dict[str, float]:
    """What the trees may ask about. An input that a template lacks is 0."""
    workload = schedule.workload
    facts = {"itemsize": workload.output.itemsize, "share_of_l2": workload.tensor_bytes / device.l2_bytes}
    facts["wait_share"] = analysis.features["wait_cycles"] / analysis.features["cycles"]
    return {**schedule.params, **analysis.features, **facts, f"is_{schedule.template}": 1}


class Trees(NamedTuple):
    """Each array has a row for each tree. Node n has the children 2n + 1 and 2n + 2, and the leaves follow the last.

    A configuration goes to the second child if its input `feature`, a place among `names`, is over the `threshold`.
    """

    names: list[str]
    feature: np.ndarray
    threshold: np.ndarray
    leaf: np.ndarray

    def log_factor(self, inputs: dict[str, float]) -> float:
        values, trees = np.array([inputs.get(name, 0) for name in self.names], float), np.arange(len(self.leaf))
        goes_right, node = values[self.feature] > self.threshold, np.zeros(len(trees), int)
        for _ in range(self.leaf.shape[1].bit_length() - 1):
            node = 2 * node + 1 + goes_right[trees, node]
        return float(self.leaf[trees, node - self.feature.shape[1]].sum())


@functools.cache
def _trees() -> Trees:
    names, *arrays = json.loads(PRIOR_FILE.read_text()).values()
    return Trees(names, *map(np.array, arrays))


def prior_ms(schedule: Schedule, analysis: Analysis, device: DeviceInfo) -> float:
    """The estimate as it is for another device or template than the trees have seen."""
    if device.compute_capability is None or f"is_{schedule.template}" not in _trees().names:
        return analysis.ms
    return analysis.ms * math.exp(_trees().log_factor(inputs_of(schedule, analysis, device)))
