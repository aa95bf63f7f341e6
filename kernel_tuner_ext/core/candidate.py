"""The one seam for everything that is measured.

A `Candidate` is one configuration that is not built yet. It is made in the parent process, may be compiled in the
pool, and is loaded on a device. That gives a `Runnable`, and calling a `Runnable` queues its work.
"""

import dataclasses
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any, Protocol

from kernel_tuner_ext.core.device import DeviceInfo
from kernel_tuner_ext.core.failures import FailureKind

Arguments = Sequence[Any]
"""A problem's arguments on the device: scalars, and arrays of the backend's own type, such as CuPy's."""

Stream = Any
"""The backend's own kind of stream: a CUDA stream, an OpenCL queue, or None on the host."""

ARCHITECTURE_FLAGS = ("-arch", "--gpu-architecture")
"""How NVRTC's options that name a target begin."""


@dataclass(frozen=True)
class TensorMap:
    """How the tensor memory accelerator (TMA) sees an argument: a `CUtensorMap`, but for its address.

    Dimensions are listed innermost first. Positions outside the tensor read as zero, and are not written.

    Attributes:
        argument: The tensor's position among the launch's own arguments.
        dtype: "float16", "bfloat16", "float32" or "tf32".
        shape: The elements along each dimension.
        stride_bytes: Of each dimension but the first, whose elements are adjacent.
        box: The elements of one copy along each dimension. In im2col mode, its channels and its pixels.
        swizzle_bytes: 32, 64 or 128: the width of the rows whose 16-byte pieces are permuted in shared memory.
        lower_corner: In im2col mode, the first position of the window along each spatial dimension. Otherwise empty.
        upper_corner: Likewise its last position, counted from the tensor's last.
        window_strides: Likewise the steps between its positions.
    """

    argument: int
    dtype: str
    shape: tuple[int, ...]
    stride_bytes: tuple[int, ...]
    box: tuple[int, ...]
    swizzle_bytes: int
    lower_corner: tuple[int, ...] = ()
    upper_corner: tuple[int, ...] = ()
    window_strides: tuple[int, ...] = ()

    @property
    def element_strides(self) -> tuple[int, ...]:
        return (1, *self.window_strides, 1) if self.window_strides else (1,) * len(self.shape)

    @property
    def tensor_bytes(self) -> int:
        return self.shape[-1] * self.stride_bytes[-1]


@dataclass(frozen=True)
class Launch:
    """One launch of a function.

    Attributes:
        name: The function's name in the source.
        grid: The number of blocks in each dimension, in OpenCL too.
        block: The number of threads in each dimension.
        dynamic_shared_bytes: Shared memory to add to what the source declares.
        arguments: The positions of its arguments among the problem's, which the kernel's workspaces follow. By
            default it gets them all.
        tensor_maps: Further arguments after those, of 128 bytes each, which are encoded anew for each launch.
        overlaps: Whether it may be a programmatic dependent launch, as it waits for the launch before it by itself.
    """

    name: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    dynamic_shared_bytes: int = 0
    arguments: tuple[int, ...] | None = None
    tensor_maps: tuple[TensorMap, ...] = ()
    overlaps: bool = False


@dataclass(frozen=True)
class Binary:
    """Machine code with the symbol for each function name, or else the compiler's `error` and its `kind`."""

    code: bytes = b""
    symbols: Mapping[str, str] = field(default_factory=dict)
    error: str | None = None
    compile_ms: float = 0.0
    kind: FailureKind = FailureKind.COMPILE_ERROR


class Runnable(ABC):
    """Built code on a device, with any scratch memory that it needs."""

    facts: Mapping[str, Any] = MappingProxyType({})
    """What only the measuring process knows of it, such as a library's version. Its row gets these keys."""

    rotates = True
    """Whether it reads no arrays but its arguments, so that on a copy of those it finds nothing in the L2 cache."""

    @abstractmethod
    def __call__(self, arguments: Arguments, stream: Stream) -> Arguments | None:
        """Queue the work on the stream, and return without waiting for it.

        Kernels write into their arguments. A library that allocates its results returns them instead.
        """

    def capture(self, queue: Callable[[], None], stream: Stream) -> Callable[[], None] | None:
        """A function that launches what `queue` queues as one CUDA graph, or None to let the backend capture it."""
        return None


class Compiler(Protocol):
    """What a process of the compile pool offers. It cannot reach the device."""

    def compile(self, source: str, names: Sequence[str], options: Sequence[str]) -> Binary: ...


class KernelLoader(Protocol):
    """The part of a backend that a candidate needs."""

    def load_kernel(self, kernel: "Kernel", binary: Binary | None) -> Runnable: ...


class Candidate(ABC):
    """One configuration, not yet built. It has to be picklable."""

    launches: tuple[Launch, ...]
    """What it will launch. Empty if only a library knows."""

    @property
    @abstractmethod
    def digest(self) -> str:
        """Equal for candidates that run the same code in the same way."""

    @property
    def build_digest(self) -> str:
        """Equal for candidates that compile to the same binary."""
        return self.digest

    @property
    def compile_effort(self) -> int:
        """Grows with the time that `precompile` takes. 0 if there is nothing to compile ahead."""
        return 0

    def unavailable(self, device: DeviceInfo) -> str | None:
        """Why its library cannot run on a device of this machine, if that is known without loading it."""
        return None

    def precompile(self, compiler: Compiler, device: DeviceInfo) -> Binary:
        """Compile in the pool. Called only if `compile_effort` is above 0."""
        raise NotImplementedError

    @abstractmethod
    def load(self, backend: KernelLoader, binary: Binary | None = None) -> Runnable:
        """Put it on the backend's device. Without a binary, it is compiled here."""


@dataclass(frozen=True)
class Kernel(Candidate):
    """Source text in CUDA, OpenCL or C, with the launches that together compute the result.

    Attributes:
        source: The text, with every function that is launched.
        launches: They run in this order, and time and energy cover them all.
        files: Further sources, as (name, text), to which the main one refers by name.
        workspace_bytes: The size of each scratch buffer. Its contents are undefined, so zeroing it takes a launch.
        architecture: The one CUDA target that it compiles for, such as "sm_90a". By default, the device's own.

    Example:
        A sum in two steps. The problem's arguments are the input (0) and the output (1); 2 is the workspace.

        >>> first = Launch("partial_sums", (64, 1, 1), (256, 1, 1), arguments=(0, 2))
        >>> second = Launch("total", (1, 1, 1), (64, 1, 1), arguments=(2, 1))
        >>> kernel = Kernel("...", (first, second), workspace_bytes=(64 * 4,))
    """

    source: str
    launches: tuple[Launch, ...]
    files: tuple[tuple[str, str], ...] = ()
    workspace_bytes: tuple[int, ...] = ()
    architecture: str | None = None

    @property
    def function_names(self) -> list[str]:
        return [launch.name for launch in self.launches]

    @cached_property
    def build_digest(self) -> str:
        target = [self.architecture] if self.architecture else []
        return digest_of(self.source, *self.function_names, *(text for _, text in self.files), *target)

    @cached_property
    def digest(self) -> str:
        sizes = (f"{launch.grid} {launch.block} {launch.dynamic_shared_bytes}" for launch in self.launches)
        bindings = ([launch.arguments for launch in self.launches], self.workspace_bytes)
        maps = [[dataclasses.astuple(each) for each in launch.tensor_maps] for launch in self.launches]
        parts = (*bindings, maps, [launch.overlaps for launch in self.launches])
        return digest_of(self.build_digest, *sizes, *(str(part) for part in parts if any(part)))

    @property
    def compile_effort(self) -> int:
        return 0 if self.files else len(self.source)  # further files exist only in the process that loads them

    def precompile(self, compiler: Compiler, device: DeviceInfo) -> Binary:
        options = device.nvrtc_options or ()
        if self.architecture:
            options = (*(x for x in options if not x.startswith(ARCHITECTURE_FLAGS)), f"-arch={self.architecture}")
        return compiler.compile(self.source, self.function_names, options)

    def load(self, backend: KernelLoader, binary: Binary | None = None) -> Runnable:
        return backend.load_kernel(self, binary)

    def to_json(self) -> dict[str, Any]:
        """The form in which a cache stores it."""
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Kernel":
        def frozen(fields: Mapping[str, Any]) -> dict[str, Any]:
            return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}

        launches = (
            Launch(**frozen({**each, "tensor_maps": [TensorMap(**frozen(x)) for x in each.get("tensor_maps", ())]}))
            for each in stored["launches"]
        )
        files = tuple((name, text) for name, text in stored["files"])
        return cls(
            stored["source"], tuple(launches), files, tuple(stored["workspace_bytes"]), stored.get("architecture")
        )


def digest_of(*parts: str) -> str:
    """A short hash. Caches store these, so the function must not change."""
    return hashlib.blake2b("\0".join(parts).encode(), digest_size=8).hexdigest()
