"""A stored winner as a function of arrays."""

import functools
import importlib
import itertools
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from kernel_tuner_ext.backends.spec import CUDA_LANGUAGES
from kernel_tuner_ext.core import Kernel, Runnable
from kernel_tuner_ext.core.interface import Argument
from kernel_tuner_ext.core.rows import DEVICE_SETTINGS, Row
from kernel_tuner_ext.dtypes import dtype_named
from kernel_tuner_ext.errors import InputError, MissingExtra
from kernel_tuner_ext.runtime.arrays import ALIGNMENT_BYTES, HOST, Library, describe, library_of
from kernel_tuner_ext.runtime.target import Recipe

_HOST_TARGETS = {"OPENCL": "opencl.OpenCLTarget", "C": "host.HostTarget"}
LANGUAGES = (*CUDA_LANGUAGES, *_HOST_TARGETS)


def call_forms(arguments: Sequence[Argument]) -> dict[int, tuple[int, ...]]:
    """By their number, the positions of the arguments that a caller gives. Outputs may be left out, then scalars."""
    left_out = (("output", "scalar"), ("output",), ())
    forms = (tuple(n for n, each in enumerate(arguments) if each.role not in roles) for roles in left_out)
    return {len(form): form for form in forms}


class LoadedKernel:
    """What `load` returns. It is built for a device at its first call there.

    Calling it with the inputs returns the output, or a tuple of several. Outputs may also be given, in their places
    among the arguments. On a GPU the call only queues the work, on the current stream.

    Attributes:
        name: The workload or the kernel.
        arguments: Each one's name, shape, dtype and role.
        row: What the tuner measured for it: its parameters, `time` in ms, and any energy in J.
        settings: The clocks and the power limit at which that was, if any were set. `apply` sets them.
        kernel: Its `source` and its `launches`.

    Example:
        >>> kernel = load("matmul.json")  # doctest: +SKIP
        >>> c = kernel(a, b)  # doctest: +SKIP
    """

    def __init__(self, name: str, kernel: Kernel, recipe: Recipe, row: Row) -> None:
        self.name, self.kernel, self.row, self.arguments = name, kernel, row, recipe.interface.arguments
        self.settings: Mapping[str, float] = {key: row[key] for key in DEVICE_SETTINGS if key in row}
        self._recipe, self._forms = recipe, call_forms(self.arguments)
        self._is_on_gpu = recipe.language in CUDA_LANGUAGES
        self._alignment = ALIGNMENT_BYTES if self._is_on_gpu else ALIGNMENT_BYTES // 2
        self._defaults = [_tuned_scalar(each) if each.role == "scalar" else None for each in self.arguments]
        self._outputs = [(n, each) for n, each in enumerate(self.arguments) if each.role == "output"]
        self._results = [n for n, each in enumerate(self.arguments) if each.role in ("output", "inout")]
        self._dtypes = functools.cache(self._dtypes_in)
        self._runnable = functools.cache(self._build)
        self._repeated: Callable[[Sequence[Any]], Any] = lambda given: None

    def __repr__(self) -> str:
        return f"<{self.name} of ({', '.join(map(str, self.arguments))}), {self.row['time']:.4g} ms>"

    def __reduce__(self) -> tuple[Any, ...]:
        return LoadedKernel, (self.name, self.kernel, self._recipe, self.row)

    def __call__(self, *given: Any) -> Any:
        return allocated[0] if (allocated := self._repeated(given)) else self._call(given)

    def _call(self, given: Sequence[Any]) -> Any:
        if (form := self._forms.get(len(given))) is None:
            takes = " or ".join(f"({', '.join(self.arguments[n].name for n in x)})" for x in self._forms.values())
            raise InputError(f"{self.name} takes {takes}, and got {len(given)} arguments.")
        for first in given:
            if library := library_of(first.__class__):
                break
        else:
            raise InputError(f"{self.name} takes arrays of PyTorch, CuPy or NumPy, and got none.")
        device = library.device(first)
        if (device != HOST) != self._is_on_gpu:
            return self._call_elsewhere(given, form, first)
        values, dtypes, writes = self._defaults.copy(), self._dtypes(library), False
        arrays: dict[int, Any] = {}  # which keeps copies and workspaces until the work is queued
        for position, value in zip(form, given, strict=True):
            if (argument := self.arguments[position]).role == "scalar":
                values[position] = self._scalar(argument, value, values[position])
            else:
                arrays[position], values[position] = self._array(argument, value, dtypes[position], library, device)
                writes |= argument.role != "input"
        if writes:
            self._refuse_overlaps(arrays, values)
        for position, argument in self._outputs if len(form) < len(values) else ():
            if position not in arrays:
                arrays[position] = output = _allocated(library, first, argument, dtypes[position])
                values[position] = library.address(output)
        for size in self.kernel.workspace_bytes:
            arrays[len(values)] = workspace = library.allocate(first, (size,), dtypes[-1])
            values.append(library.address(workspace))
        self._runnable(device)(values, library.stream(device))
        if library.repeats_calls and not writes and self._is_repeatable(given, form, arrays):
            from kernel_tuner_ext.runtime.repeated import RepeatedCall

            inputs, allocated = ({n: x for n, x in arrays.items() if (n in form) == each} for each in (True, False))
            self._repeated = RepeatedCall(self._runnable(device), values, inputs, allocated, self._alignment)
        return self._returned(arrays)

    def _is_repeatable(self, given: Sequence[Any], form: Sequence[int], arrays: Mapping[int, Any]) -> bool:
        """Whether it took only arrays, copied none of them, and has one output, which need not be filled."""
        is_plain = [each.value is None for _, each in self._outputs] == [True]
        return is_plain and all(arrays.get(position) is value for position, value in zip(form, given, strict=True))

    def _returned(self, arrays: Mapping[int, Any]) -> Any:
        results = self._results
        return arrays[results[0]] if len(results) == 1 else tuple(arrays[n] for n in results) or None

    def _dtypes_in(self, library: Library) -> list[Any]:
        """Each argument's, and then a workspace's."""
        return [library.dtype(name) for name in (*(each.dtype for each in self.arguments), "uint8")]

    def _build(self, device: int) -> Runnable:
        if self._is_on_gpu:
            from kernel_tuner_ext.runtime.cuda import CudaTarget

            return self.kernel.load(CudaTarget(self._recipe, device))
        module, _, name = _HOST_TARGETS[self._recipe.language].partition(".")
        return self.kernel.load(getattr(importlib.import_module(f"{__package__}.{module}"), name)(self._recipe))

    def _array(self, argument: Argument, value: Any, dtype: Any, library: Library, device: int) -> tuple[Any, int]:
        """The array to use and its address. An input in another layout is copied."""
        if not isinstance(value, library.kind) or value.shape != argument.shape or value.dtype != dtype:  # type: ignore[attr-defined]
            if library_of(value.__class__) and not isinstance(value, library.kind):
                raise InputError(f"{self.name}: {argument.name} is of another library than the first array. Use one.")
            raise InputError(f"{self.name} was tuned for {argument}, and got {describe(value)}.")
        if library.device(value) != device:
            raise InputError(f"{self.name}: {argument.name} is on another device than the first array. Move it.")
        address, is_read = library.address(value), argument.role == "input"
        if address % self._alignment or not library.is_dense(value, argument.order):
            if not is_read:
                raise InputError(
                    f"{self.name} may write {argument.name}, so it has to be contiguous in {argument.order} order, "
                    f"and start at a multiple of {self._alignment} bytes. Give a copy."
                )
            address = library.address(value := library.copy(value))
        if not (is_read or library.before_writing(value)):
            raise InputError(f"{self.name} may write {argument.name}, which is read-only. Give a copy.")
        return value, address

    def _scalar(self, argument: Argument, value: Any, tuned: Any) -> Any:
        """A whole number may be a size, on which the grid and the arrays depend."""
        if not isinstance(value, numbers.Number | np.generic):
            raise InputError(f"{self.name} was tuned for {argument}, and got {describe(value)}.")
        if tuned.dtype.kind not in "iub":
            return tuned.dtype.type(value)
        if value != tuned:
            raise InputError(f"{self.name} was tuned with {argument.name} = {tuned}, and got {value}. Tune for that.")
        return tuned

    def _refuse_overlaps(self, arrays: Mapping[int, Any], addresses: Sequence[Any]) -> None:
        for one, other in itertools.permutations(arrays, 2):
            if addresses[one] <= addresses[other] < addresses[one] + arrays[one].nbytes:
                pair = self.arguments[one], self.arguments[other]
                if any(each.role != "input" for each in pair):
                    raise InputError(f"{self.name}: {pair[0].name} and {pair[1].name} share memory. Give a copy.")

    def _call_elsewhere(self, given: Sequence[Any], form: Sequence[int], first: Any) -> Any:
        """NumPy's arrays go to the GPU and back. For any others, the caller chooses when to pay for that."""
        if not isinstance(first, np.ndarray):
            runs, lies = ("a GPU", "the host") if self._is_on_gpu else ("arrays of the host", "a GPU")
            raise InputError(f"{self.name} runs on {runs}, and its arguments are on {lies}. Move them.")
        on_host = {n: x for n, x in zip(form, given, strict=True) if isinstance(x, np.ndarray)}
        for position, array in on_host.items():
            if (argument := self.arguments[position]).role != "input":
                if not array.flags.writeable:
                    raise InputError(f"{self.name} may write {argument.name}, which is read-only. Give a copy.")
                if any(np.shares_memory(array, other) for n, other in on_host.items() if n != position):
                    raise InputError(f"{self.name}: {argument.name} and another argument share memory. Give a copy.")
        try:
            import cupy
        except ImportError:
            raise MissingExtra.needed("cupy", "cuda13") from None
        if not cupy.cuda.is_available():
            raise InputError(f"{self.name} is a CUDA kernel, and this machine has no GPU. Tune it again here.")
        moved = [cupy.asarray(each) if isinstance(each, np.ndarray) else each for each in given]
        results, arrays = self(*moved), dict(zip(form, given, strict=True))
        for position, value in zip(form, moved, strict=True):
            if self.arguments[position].role not in ("input", "scalar"):
                arrays[position][...] = value.get()
        listed = [results] if len(self._results) == 1 else results or ()
        return self._returned({n: x.get(order="A") for n, x in zip(self._results, listed, strict=True)} | arrays)


def _allocated(library: Library, like: Any, argument: Argument, dtype: Any) -> Any:
    if argument.order == "C":
        return library.allocate(like, argument.shape, dtype, argument.value)
    array = library.allocate(like, argument.shape[::-1], dtype, argument.value)
    return array.T if array.ndim < 3 or not hasattr(array, "permute") else array.permute(*range(array.ndim)[::-1])


def _tuned_scalar(argument: Argument) -> Any:
    dtype, text = dtype_named(argument.dtype), str(argument.value)
    return dtype.type(int(text) if dtype.kind in "iub" else complex(text) if dtype.kind == "c" else float(text))
