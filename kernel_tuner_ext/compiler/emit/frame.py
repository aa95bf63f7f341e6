"""What the kernels of all templates share: the function around the body, indices, and the epilogue."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

from kernel_tuner_ext.compiler.emit import elements, overlap
from kernel_tuner_ext.compiler.emit.indexing import Linear, flatten, total
from kernel_tuner_ext.compiler.emit.languages import Language
from kernel_tuner_ext.compiler.emit.statements import Statement, render
from kernel_tuner_ext.compiler.ir import Axis, Constant, Expression, Index, Read, Workload
from kernel_tuner_ext.core import Kernel, Launch

PARTIALS = "partials"
"""The float32 workspace of a reduction that is split across blocks: `[split][output position]`."""


def assemble(
    workload: Workload,
    language: Language,
    body: Sequence[Statement],
    launch: Launch,
    unroll: int,
    min_blocks: int = 0,
    has_partials: bool = False,
    functions: str = "",
    cluster: int = 1,
) -> Kernel:
    """A function around the body, whose arguments are the workload's inputs and then its output.

    The workspace of partial sums may follow. `functions` are those that the body calls, besides conversions.
    """
    blocks = f", {min_blocks}" if min_blocks else ""
    name = f"__cluster_dims__({cluster}, 1, 1) {launch.name}" if cluster > 1 else launch.name
    launch = dataclasses.replace(launch, overlaps=launch.overlaps and language.name == "cuda")
    if launch.overlaps and overlap.WAIT not in body:
        body = [overlap.WAIT, *body]
    lines = [
        language.function.format(threads=launch.block[0], blocks=blocks, name=name) + "(",
        "    " + ",\n    ".join(parameters(workload, language, has_partials, launch.overlaps)) + ") {",
        *(f"  {line}" for line in render(body, unroll)),
        "}\n",
    ]
    return Kernel(elements.definitions(workload, language) + functions + "\n".join(lines), (launch,))


def parameters(workload: Workload, language: Language, has_partials: bool, overlaps: bool) -> list[str]:
    """The declarations of the inputs and the output, each as `<name>_global`."""

    def declared(form: str, kind: str, name: str, *, is_read: bool) -> str:
        return (form.replace(" __restrict__", "") if overlaps and is_read else form).format(type=kind, name=name)

    tensors = [*((language.input, x, True) for x in workload.inputs), (language.output, workload.output, False)]
    own = [declared(form, elements.element_type(x), f"{x.name}_global", is_read=read) for form, x, read in tensors]
    return own + [declared(language.output, "float", PARTIALS, is_read=True)] * has_partials


def read_names(reads: Sequence[Read]) -> list[str]:
    """A name for each read's variables: its tensor's, but for a tensor that was read before."""
    names = [read.tensor.name for read in reads]
    return [f"_{n}_{name}" if name in names[:n] else name for n, name in enumerate(names)]


def linear_launch(
    workload: Workload, blocks: int, threads: int, dynamic_shared_bytes: int = 0, *, overlaps: bool = False
) -> Launch:
    """A launch of the workload's kernel whose blocks and threads are numbered in one dimension."""
    return Launch(workload.kernel_name, (blocks, 1, 1), (threads, 1, 1), dynamic_shared_bytes, overlaps=overlaps)


def weighted(index: Index, coordinates: Mapping[Axis, Linear]) -> Linear:
    """The index without its offset and its division."""
    return total(coordinates[axis] * step for axis, step in index.terms)


def value_of(index: Index, coordinates: Mapping[Axis, Linear]) -> Linear:
    value = weighted(index, coordinates) + index.offset
    if index.divisor == 1:
        return value
    return value % index.divisor if index.remainder else value // index.divisor


def epilogue(workload: Workload, language: Language, value: str, element: Callable[[Read], str]) -> str:
    """The expression for an output, given its reduced value. `element` spells a read."""
    if workload.reduction == "mean" and workload.terms_per_output > 1:
        value = f"{value} / {workload.terms_per_output}.0f"

    def leaf(node: Expression) -> str:
        return element(node) if isinstance(node, Read) else f"{node}f" if isinstance(node, Constant) else value

    return workload.epilogue.spell(leaf, "apply_{}({})".format)


def address(read: Read, at: Mapping[Axis, Linear]) -> Linear:
    """The read's row-major position in its tensor."""
    return flatten([value_of(index, at) for index in read.indices], read.tensor.shape)


def store_output(workload: Workload, language: Language, value: str, at: Mapping[Axis, Linear]) -> str:
    """The statement that puts a float through the epilogue, rounds it and stores it at the coordinates `at`."""
    result = epilogue(workload, language, value, lambda read: elements.load(read.tensor, address(read, at)))
    return elements.store(language, workload.output, address(workload.output[workload.axes], at), [result])
