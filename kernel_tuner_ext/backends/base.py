"""What every backend offers, built on nothing but the methods that all of Kernel Tuner's backends have."""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from kernel_tuner_ext import compat
from kernel_tuner_ext.backends.timing import LaunchTimer, Timer
from kernel_tuner_ext.core import Binary, Data, DeviceInfo, Kernel, Launch, Params, Runnable
from kernel_tuner_ext.core.candidate import Arguments, Stream
from kernel_tuner_ext.core.failures import FailureKind
from kernel_tuner_ext.dtypes import dtype_named, is_from_ml_dtypes, name_of
from kernel_tuner_ext.errors import CompileError

Buffer = Any
"""An array on the device, of the backend's own type."""

Function = Any
"""A compiled function, of the backend's own type."""

_MAX_LOADED_KERNELS = 1024
"""So many compiled sources are kept for a sweep or a confirmation that returns to them."""

_ASSUMED_CACHE_BYTES = 64 << 20
"""Where a device does not tell the size of its last cache. NVIDIA's OpenCL reports that of the first."""

_DRIVER_MESSAGES = {
    FailureKind.OUT_OF_MEMORY: ("out of memory", "outofmemory", "out_of_memory", "allocation_failure", "memoryerror"),
    FailureKind.ILLEGAL_ADDRESS: ("illegal", "misaligned"),
    FailureKind.LAUNCH_REFUSED: (
        *(
            "too many resources",
            "out_of_resources",
            "outofresources",
            "invalid_work",
            "invalid_value",
            "invalid argument",
        ),
    ),
}
"""How CUDA, HIP and OpenCL name their errors. Their six Python bindings have no error type or code in common."""

_PYTHONS_OWN = (ArithmeticError, AssertionError, AttributeError, LookupError, OSError, TypeError, ValueError)
"""No binding reports a driver's error as one of these."""


class FromGpu(np.ndarray):
    """The contents of a CuPy array. A C function gets them in the GPU's memory again, as in Kernel Tuner."""


def raw(value: Any) -> Any:
    """An array or a scalar of a type that only ml_dtypes knows, such as bfloat16, as integers with the same bits."""
    is_foreign = isinstance(value, np.ndarray | np.generic) and is_from_ml_dtypes(value.dtype)
    return value.view(f"u{value.itemsize}") if is_foreign else value


def comparable(array: np.ndarray) -> np.ndarray:
    """The same values, in a type that NumPy itself computes with."""
    return array if raw(array) is array else array.astype(np.float32)


def to_host(value: Any) -> Any:
    """A CuPy array or a PyTorch tensor as a NumPy array, which can go to another process. Lists are gone through."""
    if isinstance(value, list | tuple):
        return [to_host(item) for item in value]
    # By name, so that neither library is imported for it.
    libraries = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    if "torch" not in libraries:
        return value.get().view(FromGpu) if "cupy" in libraries else value
    import torch

    tensor, dtype = value.detach().cpu(), dtype_named(name_of(value.dtype))
    if not is_from_ml_dtypes(dtype):
        return tensor.numpy()
    return tensor.view(torch.int16 if tensor.element_size() == 2 else torch.int8).numpy().view(dtype)


def failure_kind_of(error: Exception) -> FailureKind:
    """What an exception from launching a kernel says about it."""
    if isinstance(error, _PYTHONS_OWN) and type(error).__module__ == "builtins":  # whatever words it has
        return FailureKind.RUNTIME_ERROR
    text = f"{type(error).__name__} {error}".lower()
    known = (kind for kind, messages in _DRIVER_MESSAGES.items() if any(message in text for message in messages))
    return next(known, FailureKind.RUNTIME_ERROR)


@dataclass(frozen=True)
class KernelRunnable(Runnable):
    """A kernel's compiled functions, one for each of its launches, and its workspaces."""

    backend: "Backend"
    functions: Sequence[Function]
    launches: Sequence[Launch]
    workspaces: Sequence[Buffer] = ()

    @property
    def is_plain(self) -> bool:
        """Whether Kernel Tuner could launch it: once, with nothing but the kernel's arguments."""
        first, *others = self.launches
        return not (others or self.workspaces or first.tensor_maps or first.arguments)

    def __call__(self, arguments: Arguments, stream: Stream) -> None:
        every = (*arguments, *self.workspaces)
        for function, launch in zip(self.functions, self.launches, strict=True):
            own = every if launch.arguments is None else tuple([every[position] for position in launch.arguments])
            self.backend.launch(function, launch, own, stream)


class Backend:
    """Wraps `dev`, one of Kernel Tuner's backends. Subclasses replace what their binding can do better.

    Attributes:
        timing: How time is taken, for a cache's header.
        replays_graphs: Whether a time is without the host's cost of launching.
        interface: Kernel Tuner's `DeviceInterface` around `dev`. Only `DeviceSpec.open` sets it and what follows, so
            a backend that an observer has wrapped can launch and time, but not build.
        cache_bytes: The size of the device's last level of cache, or more.
    """

    timing = "host clock around batches of launches"
    replays_graphs = False
    cache_bytes = _ASSUMED_CACHE_BYTES
    output_observers: Sequence[compat.Observer] = ()

    interface: compat.StockInterface
    language: str
    source_suffix: str | None

    def __init__(self, dev: compat.StockBackend) -> None:
        self.dev = dev
        self._functions: dict[str, list[Function]] = {}
        self._files: list[IO[str]] = []

    def device_info(self) -> DeviceInfo:
        return DeviceInfo(self.dev.name, False, self.uuid, self.pci_address, threads_per_block=self.dev.max_threads)

    @property
    def uuid(self) -> str | None:
        """The device's UUID without a prefix, if it is known."""
        return compat.environment_of(self.dev).get("uuid")

    @property
    def pci_address(self) -> str | None:
        known = compat.environment_of(self.dev)
        if isinstance(bus := known.get("pci_bus_id"), int):  # as HIP gives it
            return f"{known['pci_domain_id']:04x}:{bus:02x}:{known['pci_device_id']:02x}.0"
        return bus

    @property
    def stream(self) -> Stream:
        """Where measurements are queued. None stands for the stream that Kernel Tuner uses."""
        return None

    def load_kernel(self, kernel: Kernel, binary: Binary | None = None) -> KernelRunnable:
        if kernel.build_digest not in self._functions:
            if len(self._functions) >= _MAX_LOADED_KERNELS or binary or kernel.files:  # a binary loads in no time
                self._functions.clear()
            self._functions[kernel.build_digest] = self._build(self._with_files(kernel), kernel.function_names, binary)
        # All bits set is NaN, so a kernel that counts on zeros there fails its check.
        workspaces = self.upload([np.full(size, 0xFF, np.uint8) for size in kernel.workspace_bytes])
        return KernelRunnable(self, self._functions[kernel.build_digest], kernel.launches, workspaces)

    def _with_files(self, kernel: Kernel) -> str:
        """The source, referring to its further files by paths that vanish with this process."""
        source, self._files = kernel.source, []
        for name, text in kernel.files:
            self._files.append(file := tempfile.TemporaryFile("w"))  # noqa: SIM115 - open until the next kernel
            file.write(text)
            file.flush()
            source = source.replace(name, f"/proc/{os.getpid()}/fd/{file.fileno()}")
        return source

    def _build(self, source: str, names: Sequence[str], binary: Binary | None) -> list[Function]:
        try:
            return [compat.compile_source(self.dev, self.language, name, source, self.source_suffix) for name in names]
        except Exception as error:
            if (log := self._compiler_log(error)) is None:
                raise
            raise CompileError(log) from None

    def _compiler_log(self, error: Exception) -> str | None:
        """What the compiler said, or None if something else has raised this error."""
        return None if failure_kind_of(error) is FailureKind.OUT_OF_MEMORY else str(error)

    def release_memory(self) -> None:
        """Give the device back what an allocator has kept of freed arrays."""

    def forget_kernels(self) -> None:
        """Let go of all compiled code, and of whatever it has stored in its own variables."""
        self._functions.clear()

    def activate(self, runnable: KernelRunnable, data: Data, params: Params) -> None:
        """Set up what a kernel gets apart from its arguments: constant memory, textures, and its share of the SMs."""
        if data.constants:
            self.dev.copy_constant_memory_args(data.constants)
        if data.textures:
            self.dev.copy_texture_memory_args(data.textures)
        if "cuda_sm_percentage" in params:
            self.dev.set_sm_percentage(params["cuda_sm_percentage"])
        self._set_shared_bytes(runnable.launches[0])

    def _set_shared_bytes(self, launch: Launch) -> None:
        if launch.dynamic_shared_bytes != compat.shared_bytes_of(self.dev):
            self.dev.copy_shared_memory_args({"size": launch.dynamic_shared_bytes})

    def launch(self, function: Function, launch: Launch, arguments: Arguments, stream: Stream) -> None:
        """Queue one launch."""
        self._set_shared_bytes(launch)
        run_kernel = type(self.dev).run_kernel  # not through a `LaunchRecorder`
        run_kernel(self.dev, function, list(arguments), launch.block, launch.grid, *([stream] if stream else []))

    def call_once(self, runnable: Runnable, arguments: Arguments) -> tuple[float, Arguments]:
        """Run the work and wait for it. Returns its rough time in ms, and the results that it allocated itself."""
        self.synchronize()
        start = time.perf_counter()
        returned = runnable(arguments, self.stream)
        self.synchronize()
        return 1000 * (time.perf_counter() - start), returned or ()

    @contextlib.contextmanager
    def observed(self) -> Iterator[None]:
        """Within this block, Kernel Tuner launches for its own observers."""
        yield

    def synchronize(self) -> None:
        self.dev.synchronize()

    def is_unharmed(self) -> bool:
        """After a runtime error: whether the device is known to be fit for more work."""
        return False

    def timer(self, runnable: Runnable, arguments: Arguments) -> Timer:
        """Making one runs the work a few times, to learn how long it takes."""
        return LaunchTimer(self, runnable, arguments)

    def upload(self, arguments: Sequence[Any]) -> list[Any]:
        """Host arrays and scalars as arguments on the device, which last for as long as the caller keeps them."""
        return [compat.upload(self.dev, argument, raw) for argument in arguments]

    def as_array(self, argument: Buffer) -> Any:
        """The same memory as a NumPy or CuPy array, which other libraries can take without a copy."""
        raise NotImplementedError(f"{self.language} buffers cannot be shared with Python code")

    def keep(self, array: np.ndarray) -> Any:
        """A private copy of a host array, in the place from which `restore` and the comparisons use it fastest."""
        return raw(array).copy(order="K")

    def keep_uploaded(self, argument: Buffer, array: np.ndarray) -> Any:
        """As `keep`, for an array that has just become this argument."""
        return self.keep(array)

    def snapshot(self, argument: Buffer, like: np.ndarray) -> Any:
        """What `keep` gives, for the contents of a device argument that is shaped like `like`."""
        return raw(self.download(argument, like))

    def restore(self, argument: Buffer, kept: Any) -> None:
        self.dev.memcpy_htod(argument, kept)

    def store(self, argument: Buffer, like: np.ndarray, result: Any) -> None:
        """Put a result that a library has returned into a device argument."""
        contents = np.empty_like(like)
        contents[...] = np.reshape(to_host(result), like.shape)
        self.restore(argument, raw(contents))

    def sole_value(self, kept: Any, like: np.ndarray) -> np.ndarray | None:
        """The one value that an array from `keep` has, if it has only one."""
        flat = (kept if isinstance(kept, np.ndarray) else like).ravel("K")
        items = flat.view(np.uint8).reshape(-1, flat.itemsize)
        is_uniform = all(np.array_equal(part[1:], part[:-1]) for part in (items[:64], items))  # the first is quick
        return flat[:1].view(like.dtype).copy() if is_uniform else None

    def copy(self, destination: Buffer, source: Buffer, like: np.ndarray, stream: Stream) -> None:
        """Queue a copy between two device arguments. This class goes through the host."""
        self.synchronize()
        self.restore(destination, self.snapshot(source, like))

    def download(self, argument: Buffer, like: np.ndarray) -> np.ndarray:
        array = np.empty_like(like)
        self.dev.memcpy_dtoh(raw(array), argument)
        return array

    def equals(self, argument: Buffer, like: np.ndarray, kept: Any) -> bool:
        """Whether a device argument has the very bits of an array from `keep`."""
        return np.array_equal(self.download(argument, like).ravel().view(np.uint8), kept.ravel().view(np.uint8))

    def matches(self, argument: Buffer, like: np.ndarray, expected: Any, atol: float, rtol: float) -> bool:
        """Whether a device argument is close to an array from `keep`."""
        result = comparable(self.download(argument, like).ravel())
        return bool(np.allclose(result, expected.ravel(), rtol, atol, equal_nan=True))
