"""A contraction with a multi-stage pipeline of asynchronous copies, padded tiles, and split-K."""

from kernel_tuner_ext.compiler.templates.base import Template
from kernel_tuner_ext.compiler.templates.gemm import suits_tensor_cores
from kernel_tuner_ext.compiler.templates.pipelined.cost import usage
from kernel_tuner_ext.compiler.templates.pipelined.generator import generate
from kernel_tuner_ext.compiler.templates.pipelined.schedule import PipelinedSchedule
from kernel_tuner_ext.compiler.templates.pipelined.space import PipelinedSpace
from kernel_tuner_ext.compiler.templates.pipelined.splitting import split_space

__all__ = ["TEMPLATE", "PipelinedSchedule", "PipelinedSpace"]

TEMPLATE = Template(
    schedule=PipelinedSchedule,
    applies=lambda workload, device: workload.reuses_inputs and not suits_tensor_cores(workload, device),
    space=split_space,
    usage=usage,
    generate=generate,
)
