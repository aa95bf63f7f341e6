"""Descriptions from outside to sketches, and back: Ansor's logs, MetaSchedule's databases, and ONNX and PyTorch graphs.

A sketch is a workload with the schedules that are already known for it. `Axis`, `Tensor`, `Workload` and the
activations are offered here because users state their own operators in them.
"""

from kernel_tuner_ext.compiler import Axis, Tensor, Workload
from kernel_tuner_ext.compiler.ir import gelu, relu, relu6, silu
from kernel_tuner_ext.sketches.ansor.records import Record, write_records
from kernel_tuner_ext.sketches.log import SketchLog, load_sketches
from kernel_tuner_ext.sketches.sketch import Sketch

__all__ = [
    "Axis",
    "Record",
    "Sketch",
    "SketchLog",
    "Tensor",
    "Workload",
    "gelu",
    "load_sketches",
    "relu",
    "relu6",
    "silu",
    "write_records",
]
