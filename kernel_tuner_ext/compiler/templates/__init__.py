"""The registry of templates. To add one, write its file or folder and add its line to `TEMPLATES`."""

from typing import Any

from kernel_tuner_ext.compiler.emit.languages import language_named
from kernel_tuner_ext.compiler.emit.overlap import with_wait_function
from kernel_tuner_ext.compiler.ir import Workload
from kernel_tuner_ext.compiler.templates import block_reduce, cpu, cpu_gemm, elementwise, mma, pipelined, tiled, wgmma
from kernel_tuner_ext.compiler.templates.base import Schedule, Template
from kernel_tuner_ext.compiler.templates.estimate import Analysis, ResourceUsage, constants_of
from kernel_tuner_ext.core import DeviceInfo, Kernel, Params
from kernel_tuner_ext.errors import InputError

TEMPLATES: dict[str, Template[Any]] = {
    template.schedule.template: template
    for template in (
        tiled.TEMPLATE,
        pipelined.TEMPLATE,
        wgmma.TEMPLATE,
        mma.TEMPLATE,
        elementwise.TEMPLATE,
        block_reduce.TEMPLATE,
        cpu_gemm.TEMPLATE,
        cpu.TILED,
        cpu.PLAIN,
    )
}
"""By the value that their rows have under `TEMPLATE_KEY`."""

TEMPLATE_KEY = "structure"


def generate(schedule: Schedule, language: str | None = None) -> Kernel:
    """Generate a schedule's kernel.

    Args:
        schedule: Such as a record's, or what `Sketch.schedule` makes of a row.
        language: "cuda", "opencl", or for a CPU's schedule "c". By default the first that suits it.

    Returns:
        The source and its launches. The arguments are the workload's inputs, and then its output.

    Example:
        >>> from kernel_tuner_ext.sketches import Sketch
        >>> generate(Sketch.from_workload("relu:1000").schedule({"threads": 128})).launches[0].grid
        (8, 1, 1)
    """
    chosen = language_named(language or ("c" if schedule.is_c else "cuda"))
    if (chosen.name == "c") != schedule.is_c:
        own = "c" if schedule.is_c else "cuda or opencl"
        raise InputError(
            f"A {schedule.template} schedule is generated in {own}. For {language}, tune its workload there."
        )
    return with_wait_function(TEMPLATES[schedule.template].generate(schedule, chosen), schedule.triggers_early)


def resource_usage(schedule: Schedule) -> ResourceUsage:
    """What a schedule asks of any device, such as its threads and its shared memory."""
    return TEMPLATES[schedule.template].usage(schedule)


def analyse(schedule: Schedule, device: DeviceInfo) -> Analysis:
    """What is known about a schedule's kernel on a device before it is compiled: its features and its time."""
    if own := TEMPLATES[schedule.template].analyse:
        return own(schedule, device)
    return Analysis.of(resource_usage(schedule), device, constants_of(schedule.template))


def schedule_from_params(workload: Workload, params: Params) -> Schedule:
    """The schedule for a configuration by parameter name, such as a row of a cache."""
    try:
        return TEMPLATES[_template_name(workload, params)].schedule.from_params(workload, params)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise InputError(f"this is not a configuration of {workload.name}: {cause}. Choose another one.") from None


def unnamed_template(workload: Workload) -> str:
    """The template of a configuration that names none."""
    return "tiled" if workload.reuses_inputs else "serial"


def _template_name(workload: Workload, params: Params) -> str:
    """Cache format 1 calls a pipelined schedule tiled, with `stages`."""
    name = params.get(TEMPLATE_KEY, unnamed_template(workload))
    return "pipelined" if name == "tiled" and params.get("stages") else name
