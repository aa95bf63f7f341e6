"""What the elementwise and the block-reduce template share: both read straight from global memory."""

import dataclasses
import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from kernel_tuner_ext.compiler.emit.elements import VECTOR_BYTES
from kernel_tuner_ext.compiler.emit.languages import WARP_SIZE
from kernel_tuner_ext.compiler.factors import adjacent, up_to
from kernel_tuner_ext.compiler.ir import Axis, Read, Workload
from kernel_tuner_ext.compiler.templates.base import KNOWN_CONFIGS, UNROLLS, Schedule, block_phrase
from kernel_tuner_ext.compiler.templates.split_k import split_phrase
from kernel_tuner_ext.core import Config, DeviceInfo, ListedSpace, Params

_CACHE_LINE_BYTES = 128
"""L1 serves a warp one line of this size in a cycle."""

_Untiled = TypeVar("_Untiled", bound="UntiledSchedule")


@dataclass(frozen=True)
class UntiledSchedule(Schedule):
    """Blocks of `threads` threads, whose reduction loops are unrolled up to `unroll` statements.

    A thread takes `vector` adjacent items at a time, or single ones if that is 0. With `split_k`, so many blocks share
    each output's terms, and a second launch combines their results.
    """

    threads: int
    unroll: int = 0
    vector: int = 0
    split_k: int = dataclasses.field(default=0, kw_only=True)

    def __post_init__(self) -> None:
        if self.threads < 1 or min(self.params.values()) < 0:
            raise ValueError("a size is below 1")
        if self.vector not in (widths := self.vectors(self.workload)):
            raise ValueError(f"vector has to be one of {widths}")

    @classmethod
    def vectors(cls, workload: Workload) -> list[int]:
        """Up to 16 bytes."""
        widths = (width for width in (2, 4, 8) if width * workload.output.itemsize <= VECTOR_BYTES)
        return [0, *(width for width in widths if cls.items(workload) % width == 0)]

    @classmethod
    def splits(cls, workload: Workload) -> list[int]:
        """The values of `split_k` that are worth trying."""
        raise NotImplementedError

    @classmethod
    def launched(cls, workload: Workload, params: Params) -> int:
        """The threads that these parameters give without a split."""
        return cls.from_params(workload, params).blocks * params["threads"]

    @property
    def overlaps(self) -> bool:
        """A schedule that Ansor has too is launched as TVM would launch it, so that its time can go into a log."""
        return any(value for name, value in self.params.items() if name not in ("threads", "unroll"))

    @property
    def blocks(self) -> int:
        """For each part of the split."""
        raise NotImplementedError

    @staticmethod
    def items(workload: Workload) -> int:
        """The number of outputs or terms that the threads share."""
        raise NotImplementedError

    @classmethod
    def parameter_names(cls, workload: Workload) -> list[str]:
        unused = {"workload"} if workload.reduce_axes else {"workload", "unroll", "split_k"}
        return sorted(
            (field.name for field in dataclasses.fields(cls) if field.name not in unused), key="split_k".__eq__
        )

    @classmethod
    def from_params(cls: type[_Untiled], workload: Workload, params: Params) -> _Untiled:
        given = {name: int(params[name]) for name in cls.parameter_names(workload) if name in params}
        return cls(workload, **given | {"threads": int(params["threads"])})

    @property
    def params(self) -> dict[str, int]:
        return {name: vars(self)[name] for name in self.parameter_names(self.workload)}

    def describe(self) -> list[str]:
        vectors = [f"vectors of {self.vector}"] if self.vector else []
        repeats = [f"{count} per thread"] if (count := self.params.get("repeats")) else []
        return [block_phrase(self.threads), *vectors, *repeats, *split_phrase(self.split_k)]

    @property
    def parts(self) -> int:
        return max(1, self.split_k)

    @property
    def width(self) -> int:
        return max(1, self.vector)

    def loads_in_flight(self, terms: int) -> int:
        """How many of a thread's terms are loaded before it waits. The compiler unrolls four times by itself."""
        return min(terms, 16 if terms <= self.unroll else 4)


class UntiledSpace(ListedSpace):
    """Every combination of the parameters' values. Those of the `initial` configurations are always among them."""

    def __init__(self, values: Mapping[str, Iterable[int]], initial: Sequence[Params]) -> None:
        listed = {name: sorted({*own, *(params[name] for params in initial)}) for name, own in values.items()}
        starts = (tuple(params[name] for name in listed) for params in initial)
        super().__init__(listed, itertools.product(*listed.values()), starts)

    @classmethod
    def of(
        cls,
        kind: type[UntiledSchedule],
        workload: Workload,
        device: DeviceInfo,
        known: Sequence[UntiledSchedule],
        repeats: Sequence[int] = (0,),
    ) -> "UntiledSpace":
        """Blocks of whole warps or of a power of two, up to the first size that has a thread for every item."""
        most, warp, items = device.threads_per_block, device.warp_size, kind.items(workload)
        sizes = sorted({*(2**power for power in range(min(warp, most).bit_length())), *range(warp, most + 1, warp)})
        values = {
            "threads": up_to(sizes, items),
            "unroll": up_to(UNROLLS, workload.terms_per_output) if workload.terms_per_output > 1 else UNROLLS[:1],
            "vector": kind.vectors(workload),
            "repeats": [count for count in repeats if count <= items],
            "split_k": kind.splits(workload),
        }

        def usual(threads: int, vector: int, count: int, occupancy: float = 0) -> Params:
            params = {
                "threads": max(size for size in up_to(values["threads"], items // max(1, vector)) if size <= threads),
                "unroll": values["unroll"][-1],
                "vector": vector,
                "repeats": max(value for value in values["repeats"] if value <= count),
            }
            filling = occupancy * device.multiprocessors * device.threads_per_sm / kind.launched(workload, params)
            return params | {"split_k": max(split for split in values["split_k"] if split <= filling)}

        # Ansor stops at 64 threads and single elements, so larger blocks and wider loads follow what is known.
        launchable = [each.params for each in dict.fromkeys(known) if each.threads <= most][:KNOWN_CONFIGS]
        widest = values["vector"][-1]
        usual_ones = [(256, 0, 0), (256, widest, 0), (256, 0, 4), (128, widest, 2), (64, widest, 0), (128, 0, 0)]
        split = (usual(256, widest, 0, 1), usual(128, widest, 0, 0.5), usual(512, widest, 0, 0.5))
        initial = [*launchable, *(each for each in split if each["split_k"]), *itertools.starmap(usual, usual_ones)]
        return cls({name: values[name] for name in kind.parameter_names(workload)}, initial)

    def without(self, names: Collection[str]) -> "UntiledSpace":
        """The part of this space in which these parameters are 0, without them."""
        initial = [params for params in map(self.params, self.initial_configs) if not any(map(params.get, names))]
        return UntiledSpace({name: own for name, own in self.tune_params.items() if name not in names}, initial)

    def nearest(self, params: Params) -> Config | None:
        return super().nearest({name: params.get(name, 0) for name in self.tune_params})

    def neighbours(self, config: Config) -> list[Config]:
        """One parameter at its next value, or at half or twice its own."""
        changed = []
        for position, (own, values) in enumerate(zip(config, self.tune_params.values(), strict=True)):
            nearby = dict.fromkeys([*adjacent(values, own), own // 2, own * 2])
            changed += [(*config[:position], value, *config[position + 1 :]) for value in nearby]
        return [other for other in changed if other != config and other in self]


def stride_along(read: Read, axes: Sequence[Axis]) -> int:
    """The elements between what adjacent threads read, if threads are numbered along these axes."""
    innermost = next((axis for axis in reversed(axes) if axis.extent > 1), axes[-1])
    steps = read.steps.get(innermost.name, ())
    return sum(step * math.prod(read.tensor.shape[d + 1 :]) for d, step in enumerate(steps))


def warp_loads(read: Read, stride: int, width: int) -> tuple[float, float]:
    """The load instructions and the L1 cycles that a warp takes for one element of each thread."""
    loads = 1 / width if stride == 1 and not read.is_padded else 1
    lines = WARP_SIZE * stride * width * read.tensor.itemsize / _CACHE_LINE_BYTES
    return loads, loads * min(WARP_SIZE, max(1, lines))


def streams_along_terms(workload: Workload) -> bool:
    """Whether a contraction's largest factor has a long sum's terms closer together than its outputs."""
    read = max(workload.reads, key=lambda read: read.tensor.size)
    along_terms, along_outputs = (stride_along(read, axes) for axes in (workload.reduce_axes, workload.axes))
    return workload.terms_per_output > WARP_SIZE and 0 < along_terms < along_outputs
