"""A contraction on tensor cores from compute capability 8.0: `mma.sync`, fed by `cp.async` through swizzled tiles."""

from kernel_tuner_ext.compiler.templates.base import Template
from kernel_tuner_ext.compiler.templates.gemm import suits_tensor_cores
from kernel_tuner_ext.compiler.templates.mma.generator import generate
from kernel_tuner_ext.compiler.templates.mma.schedule import MmaSchedule
from kernel_tuner_ext.compiler.templates.mma.space import mma_space, usage

__all__ = ["TEMPLATE", "MmaSchedule"]

TEMPLATE = Template(schedule=MmaSchedule, applies=suits_tensor_cores, space=mma_space, usage=usage, generate=generate)
