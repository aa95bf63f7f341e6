"""A compiler from an operator's maths to CUDA, OpenCL and C kernels.

A `Workload` (`ir`) states the maths; `ops` has the built-in ones. A `Template` (`templates`) is a family of kernels
for it, and a `Schedule` is one member of that family. `WorkloadSpace` is the union of the templates that apply.
"""

from kernel_tuner_ext.compiler.ir import Axis, Tensor, Workload
from kernel_tuner_ext.compiler.space import WorkloadSpace
from kernel_tuner_ext.compiler.templates import TEMPLATES, analyse, generate, resource_usage, schedule_from_params
from kernel_tuner_ext.compiler.templates.base import Schedule, Template
