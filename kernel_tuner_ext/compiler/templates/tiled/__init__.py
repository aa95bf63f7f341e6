"""Ansor's multi-level tiling of a contraction: synchronous copies to shared memory, and virtual threads."""

from kernel_tuner_ext.compiler.templates.base import Template
from kernel_tuner_ext.compiler.templates.gemm import suits_tensor_cores
from kernel_tuner_ext.compiler.templates.tiled.cost import usage
from kernel_tuner_ext.compiler.templates.tiled.generator import TiledGenerator
from kernel_tuner_ext.compiler.templates.tiled.schedule import TiledSchedule
from kernel_tuner_ext.compiler.templates.tiled.space import TiledSpace

__all__ = ["TEMPLATE", "TiledSchedule", "TiledSpace"]

TEMPLATE = Template(
    schedule=TiledSchedule,
    applies=lambda workload, device: workload.reuses_inputs and not suits_tensor_cores(workload, device),
    space=TiledSpace,
    usage=usage,
    generate=lambda schedule, language: TiledGenerator(schedule, language).kernel(),
)
