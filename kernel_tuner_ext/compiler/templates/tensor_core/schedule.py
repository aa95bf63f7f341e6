"""The parameters that both tensor-core templates have."""

from abc import abstractmethod
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TypeVar

from kernel_tuner_ext.compiler.emit.languages import Language
from kernel_tuner_ext.compiler.ir import Workload
from kernel_tuner_ext.compiler.templates.base import Schedule, counted
from kernel_tuner_ext.compiler.templates.estimate import ResourceUsage
from kernel_tuner_ext.compiler.templates.gemm import is_contraction
from kernel_tuner_ext.compiler.templates.packing import Packing, with_packing_launch
from kernel_tuner_ext.compiler.templates.split_k import split_phrase
from kernel_tuner_ext.compiler.templates.tensor_core.packing import packing_of
from kernel_tuner_ext.core import Kernel, Params
from kernel_tuner_ext.core.device import ceil_div
from kernel_tuner_ext.errors import InputError

_Own = TypeVar("_Own", bound="TensorCoreSchedule")


@dataclass(frozen=True)
class TensorCoreSchedule(Schedule):
    """A block multiplies a tile of the implicit GEMM. Every field of a subclass is a parameter too.

    Attributes:
        tile_m: A tile's rows.
        tile_n: Its columns, which lie along the output's last axis.
        pack: 1 if a first launch packs the operands.
        split_k: The blocks that share a tile's K, or 0 for one.
        stages: The steps along K that shared memory holds.
        raster: Tiles are taken column by column, in bands of so many rows of tiles, which share their operands in L2.
        early_trigger: 1 if the next launch's blocks may start while these run, and 0 if only as these end.
    """

    tile_m: int
    tile_n: int
    pack: int
    split_k: int
    stages: int
    raster: int
    early_trigger: int

    @classmethod
    def parameter_names(cls) -> list[str]:
        return [field.name for field in fields(cls)[1:]]

    @classmethod
    def from_params(cls: type[_Own], workload: Workload, params: Params) -> _Own:
        schedule = cls(workload, *(int(params[name]) for name in cls.parameter_names()))
        if fault := schedule.fault():
            raise ValueError(fault)
        return schedule

    @property
    def params(self) -> dict[str, int]:
        return {name: vars(self)[name] for name in self.parameter_names()}

    def fault(self) -> str | None:
        """Why no right kernel can be generated from it, if that is so."""
        if not is_contraction(self.workload) or self.workload.dtype == "float32":
            return "tensor cores take contractions in float16, bfloat16 or tf32"
        if min(self.tile_m, self.tile_n, self.raster) < 1 or self.stages < 2 or self.split_k < 0:
            return "it needs 2 stages or more, and sizes of 1 or more"
        if self.pack not in (0, 1) or (self.pack and not self.packing):
            return "its operands cannot be packed"
        if fault := self.own_fault():
            return fault
        return "a part of its split would be empty" if (self.parts - 1) * self.part_steps >= self.steps else None

    @abstractmethod
    def own_fault(self) -> str | None: ...

    @property
    @abstractmethod
    def steps(self) -> int:
        """The stages that a whole sum fills."""

    @property
    def triggers_early(self) -> bool:
        return bool(self.early_trigger)

    @property
    def parts(self) -> int:
        return max(1, self.split_k)

    @property
    def part_steps(self) -> int:
        """Of each part of the split. The last may have fewer."""
        return ceil_div(self.steps, self.parts)

    @cached_property
    def packing(self) -> Packing | None:
        return packing_of(self.workload) if self.pack else None

    @property
    def multiplied(self) -> Workload:
        """The workload of the main launch."""
        return self.packing.workload if self.packing else self.workload

    def phrases(self, depth: int, warps: str, *more: str) -> list[str]:
        tile = f"{self.template} {self.tile_m}x{self.tile_n}x{depth} tile"
        return [tile, warps, counted(self.stages, "stage"), *split_phrase(self.split_k), *more, *["packed"] * self.pack]

    def completed_usage(self, usage: ResourceUsage) -> ResourceUsage:
        """With the packing launch."""
        return self.packing.added_to(usage) if self.packing else usage

    def completed(self, kernel: Kernel, language: Language) -> Kernel:
        """With the packing launch."""
        if language.name != "cuda":
            raise InputError(f"{self.template} kernels exist only in CUDA. Tune with --backend opencl for OpenCL ones.")
        return with_packing_launch(kernel, self.workload, self.packing) if self.packing else kernel
