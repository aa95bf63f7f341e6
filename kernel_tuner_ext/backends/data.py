"""A problem's data on the device: binding it to a runnable, and checking what that leaves in it."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kernel_tuner_ext import compat
from kernel_tuner_ext.backends.base import Backend, Buffer, KernelRunnable, comparable
from kernel_tuner_ext.core import Data, Params, Runnable
from kernel_tuner_ext.core.candidate import Arguments


class DeviceArray(NamedTuple):
    """An array argument: its memory, a host array of its shape and type, and its initial contents from `keep`."""

    buffer: Buffer
    like: np.ndarray
    initial: Any


class DeviceData:
    """Uploads the data once. Initial contents and answers are kept where the backend reaches them fastest.

    Through Kernel Tuner's `Tunable`, an argument may depend on a parameter, so each method takes the configuration.

    Attributes:
        first_ms: The rough time of the latest `run`.
    """

    def __init__(self, backend: Backend, data: Data) -> None:
        # Arrays that came through Ray are read-only.
        writable = [np.require(x, requirements="W") if isinstance(x, np.ndarray) else x for x in data.arguments]
        self._data, self.backend, self.first_ms = dataclasses.replace(data, arguments=writable), backend, 0.0
        self._on_device = backend.upload(writable)
        pairs = (
            zip(*map(compat.variants_of, pair), strict=True) for pair in zip(writable, self._on_device, strict=True)
        )
        # Now, because a host function works in the arrays themselves.
        self._initial = {
            id(array): backend.keep_uploaded(buffer, array)
            for array, buffer in itertools.chain(*pairs)
            if isinstance(array, np.ndarray)
        }
        self._answers: dict[int, Any] = {}
        self._checks = [DeviceData(backend, each) for each in data.checks]

    def arguments(self, params: Params) -> Arguments:
        return select(self._on_device, params)

    def arrays(self, params: Params) -> dict[int, DeviceArray]:
        """The arguments that are arrays, by position."""
        pairs = enumerate(zip(self.arguments(params), select(self._data.arguments, params), strict=True))
        return {
            position: DeviceArray(buffer, like, self._initial[id(like)])
            for position, (buffer, like) in pairs
            if isinstance(like, np.ndarray)
        }

    def restore(self, params: Params) -> Arguments:
        """The arguments for a configuration, all with their initial contents, whatever the last kernel did."""
        for array in self.arrays(params).values():
            self.backend.restore(array.buffer, array.initial)
        return self.arguments(params)

    def activate(self, runnable: Runnable, params: Params) -> None:
        if isinstance(runnable, KernelRunnable):
            self.backend.activate(runnable, self._data, params)

    def run(self, runnable: Runnable, params: Params) -> Arguments:
        """Call an activated runnable once on the initial contents. Results that it returns go to the last arguments."""
        arguments = self.restore(params)
        self.first_ms, returned = self.backend.call_once(runnable, arguments)
        for array, output in zip(reversed(self.arrays(params).values()), reversed(returned), strict=False):
            self.backend.store(array.buffer, array.like, output)
        return arguments

    def check(self, runnable: Runnable, params: Params, *, compares: bool = True) -> tuple[Arguments, str | None]:
        """Run on each set of data, and on its own last. Returns the arguments, and what is wrong with an output."""
        for number, each in enumerate([*self._checks, self], 1):
            each.activate(runnable, params)
            arguments = each.run(runnable, params)
            if observers := self.backend.output_observers:  # they judge in the comparison's place
                for observer in observers if each is self else ():
                    observer.process_output(self._answer(params), self.outputs(params))
            elif compares and (mismatch := each._compare(params)):
                return arguments, mismatch + ("" if each is self else f", on further set {number} of the inputs")
        return arguments, None

    def check_norm(self, runnable: Runnable, params: Params, max_error: float) -> tuple[Arguments, str | None]:
        """As `check`, for a library: on the timed data alone, and to within a share of each answer's norm."""
        arguments = self.run(runnable, params)
        for output, expected in zip(self.outputs(params), self._answer(params) or (), strict=False):
            if output is not None:
                found, answer = comparable(output).ravel(), np.ravel(expected).astype(float, copy=False)
                difference = np.subtract(found, answer, where=found != answer, out=np.zeros_like(answer))
                error, norm = np.linalg.norm(difference), np.linalg.norm(answer[~np.isinf(answer)])
                if not error <= max(max_error * norm, self._data.atol * answer.size**0.5):
                    return arguments, f"its output is off by {error:.3g}, and the answer's norm is {norm:.3g}"
        return arguments, None

    def outputs(self, params: Params) -> list[np.ndarray | None]:
        """For each argument that has an answer, or else for every array, what it holds now. None for the others."""
        answer, arrays = self._answer(params), self.arrays(params)
        return [
            self.backend.download(*arrays[i][:2]) if i in arrays and (not answer or answer[i] is not None) else None
            for i in range(len(self._on_device))
        ]

    def _answer(self, params: Params) -> Sequence[Any] | None:
        return None if self._data.answer is None else select([self._data.answer], params)[0]

    def _compare(self, params: Params) -> str | None:
        backend, answer, data = self.backend, self._answer(params), self._data
        for position, (buffer, like, _) in self.arrays(params).items() if answer else ():
            if answer is None or (expected := answer[position]) is None:
                continue
            if id(expected) not in self._answers:
                self._answers[id(expected)] = backend.keep(comparable(np.asarray(expected)))
            tolerances = data.tolerances.get(position, (data.atol, data.rtol))
            if not backend.matches(buffer, like, self._answers[id(expected)], *tolerances):
                name = data.names.get(position, f"argument {position}")
                return f"{name}: {_difference(backend.download(buffer, like), expected, *tolerances)}"
        return None


def select(arguments: Sequence[Any], params: Params) -> list[Any]:
    """The arguments for one configuration, where some are a `Tunable`."""
    return compat.stock("core").DeviceInterface.preprocess_gpu_arguments(arguments, params)


def _difference(result: np.ndarray, expected: Any, atol: float, rtol: float) -> str:
    result, expected = comparable(result.ravel()), comparable(np.ravel(expected))
    wrong = np.flatnonzero(~np.isclose(result, expected, rtol, atol, equal_nan=True))
    if not len(wrong):
        return "the answer that was kept on the device has been overwritten"
    first = wrong[0]
    return f"{len(wrong)} of {result.size} elements are off; element {first} is {result[first]}, not {expected[first]}"
