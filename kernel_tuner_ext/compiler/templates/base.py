"""What a template consists of."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

from kernel_tuner_ext.compiler.emit.languages import WARP_SIZE, Language
from kernel_tuner_ext.compiler.ir import Workload
from kernel_tuner_ext.compiler.templates.estimate import Analysis, ResourceUsage
from kernel_tuner_ext.core import Config, DeviceInfo, Kernel, Params, Space

UNROLLS = (0, 16, 64, 512, 1024)
"""The unroll limits that Ansor tries on GPUs, in statements."""

KNOWN_CONFIGS = 8
"""How many known schedules of a template a search starts with. More would use up a short search."""

_SAMPLING_PATIENCE = 2000
"""After so many draws in a row that give nothing new, a space is taken to be used up."""

_Schedule = TypeVar("_Schedule", bound="Schedule")


@functools.cache
def instructions_beside(module_file: str) -> str:
    """The device functions in a template's `instructions.cu`."""
    return Path(module_file).with_name("instructions.cu").read_text()


def draw_distinct(count: int, draw: Callable[[], Config | None], given: Iterable[Config] = ()) -> list[Config]:
    """The given configurations, and new draws up to `count` in all. An invalid draw is None."""
    found, misses = dict.fromkeys(given), 0
    while len(found) < count and misses < _SAMPLING_PATIENCE:
        config, misses = draw(), misses + 1
        if config is not None and config not in found:
            found[config], misses = None, 0
    return list(found)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def block_phrase(threads: int) -> str:
    """The size of a block for `Schedule.describe`: in warps, if they are whole."""
    return counted(threads, "thread") if threads % WARP_SIZE else counted(threads // WARP_SIZE, "warp")


@dataclass(frozen=True)
class Schedule(ABC):
    """One kernel of a template: a value for each of its parameters. Subclasses add those as fields."""

    template: ClassVar[str]
    """The template's name in rows. Caches store it, so it must not change."""

    is_c: ClassVar[bool] = False
    """Whether its kernels are C functions for a CPU. Otherwise they are CUDA or OpenCL."""

    workload: Workload

    @classmethod
    @abstractmethod
    def from_params(cls: type[_Schedule], workload: Workload, params: Params) -> _Schedule:
        """Keys that are not this template's are ignored. Raises `KeyError` or `ValueError` for a bad value."""

    @property
    @abstractmethod
    def params(self) -> dict[str, int]:
        """The inverse of `from_params`."""

    @property
    def triggers_early(self) -> bool:
        """Whether the blocks of the next launch may start while its own run."""
        return False

    def describe(self) -> list[str]:
        """What a person would say about the kernel, in a few short phrases, the most telling first.

        Such as `["128x256x64 tile", "8 warps", "4 stages", "split-K 2"]`. Whatever is off or usual is left out.
        """
        return [f"{name}={value}" for name, value in self.params.items() if value]


@dataclass(frozen=True)
class Template(Generic[_Schedule]):
    """A family of kernels that can compute any workload of some kind.

    Attributes:
        schedule: The class of its schedules.
        applies: Whether it is worth tuning for a workload on a device.
        space: Makes the space of its schedules' parameters, given some that did well elsewhere, best first.
        usage: What a schedule asks of a device. The time estimate and the search's features follow from it.
        generate: A schedule's source and launches.
        analyse: For a CPU, its time and its features, in place of those that follow from `usage`.
    """

    schedule: type[_Schedule]
    applies: Callable[[Workload, DeviceInfo], bool]
    space: Callable[[Workload, DeviceInfo, Sequence[_Schedule]], Space]
    usage: Callable[[_Schedule], ResourceUsage]
    generate: Callable[[_Schedule, Language], Kernel]
    analyse: Callable[[_Schedule, DeviceInfo], Analysis] | None = None
