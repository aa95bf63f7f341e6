"""A CMake project that checks and times one CUDA kernel, and needs nothing of this package."""

import math
from pathlib import Path

import jinja2

from kernel_tuner_ext.backends import tensor_maps
from kernel_tuner_ext.compiler.emit.elements import element_type
from kernel_tuner_ext.compiler.ir import ACCUMULATOR, Expression, Index, Read, Workload
from kernel_tuner_ext.compiler.reference import PEAK_HEIGHTS
from kernel_tuner_ext.compiler.rounding import limits
from kernel_tuner_ext.core import Kernel
from kernel_tuner_ext.export.checks import cancellations, checks_for

_FILES = ("CMakeLists.txt", "main.cu", "reference.h")


def _in_c(index: Index) -> str:
    terms = [f"{axis.name}_i" if step == 1 else f"{axis.name}_i * {step}" for axis, step in index.terms]
    text = " + ".join([*terms, *([str(index.offset)] if index.offset or not terms else [])]).replace("+ -", "- ")
    return text if index.divisor == 1 else f"{text} {'%' if index.remainder else '/'} {index.divisor}"


def _element(read: Read) -> str:
    return f"{read.tensor.name}_at({read.tensor.name}_global, {', '.join(map(_in_c, read.indices))})"


def _leaf(node: Expression) -> str:
    return _element(node) if isinstance(node, Read) else "result" if node == ACCUMULATOR else str(node)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters |= {"element": _element, "element_type": element_type, "product": math.prod}
_TEMPLATES.filters["mantissa_bits"] = lambda tensor: limits(tensor).nmant


def project_files(folder: Path, workload: Workload, kernel: Kernel) -> dict[Path, str]:
    """Return the text of each file: the kernel, a reference in plain loops, a main program and their CMake file."""
    tensors = (*workload.inputs, workload.output)
    buffers = [(f"{tensor.name}_global", element_type(tensor), tensor.size * tensor.itemsize) for tensor in tensors]
    facts = {
        "workload": workload,
        "kernel": kernel,
        "buffers": buffers + [(f"workspace_{n}", "void", size) for n, size in enumerate(kernel.workspace_bytes)],
        "epilogue": workload.epilogue.spell(_leaf, "expected_{}({})".format),
        "checks": checks_for(workload),
        "peak_heights": PEAK_HEIGHTS,
        "cancellations": cancellations(workload),
        "has_maps": any(launch.tensor_maps for launch in kernel.launches),
        "driver": tensor_maps,
    }
    files = {folder / name: _TEMPLATES.get_template(f"{name}.j2").render(facts) for name in _FILES}
    return {folder / "kernel.cu": kernel.source, **files}
