"""`tune_function`: any Python function with parameters, on the runner of `tune_kernel`."""

import importlib
import inspect
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from kernel_tuner_ext import compat
from kernel_tuner_ext.backends.base import to_host
from kernel_tuner_ext.backends.python.arrays import View, is_floating
from kernel_tuner_ext.backends.python.call import Call, FunctionCandidate
from kernel_tuner_ext.backends.python.reach import code_digest, uses_tf32
from kernel_tuner_ext.backends.python.runnable import results_in
from kernel_tuner_ext.core import Data, ListedSpace, Params, Problem
from kernel_tuner_ext.core.rows import DEVICE_SETTINGS, Row
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.workflows.python.answers import Tolerance
from kernel_tuner_ext.workflows.python.measure import check_call
from kernel_tuner_ext.workflows.stock_options import tune_as_given
from kernel_tuner_ext.workflows.tune_kernel import tune_kernel

_OPTIONS = (
    *("restrictions", "verify", "verbose", "quiet", "iterations", "strategy", "strategy_options", "cache", "metrics"),
    *("observers", "objective", "objective_higher_is_better", "objectives", "parallel", "seed"),
    *("timeout", "drop_factor", "confirm", "l2", "ray_address", "hardware"),
)
"""Those of `tune_kernel` that are not about source text, grids or the choice of a device."""


def tune_function(
    function: Callable[..., Any],
    args: Sequence[Any],
    tune_params: Mapping[str, Sequence[Any]],
    *,
    kwargs: Mapping[str, Any] | None = None,
    answer: Any = None,
    atol: float | None = None,
    rtol: float | None = None,
    **options: Any,
) -> tuple[list[Row], dict[str, Any]]:
    """Tune `function(*args, **kwargs, **configuration)`. It runs in another process, on copies of its arrays.

    Args:
        function: Any callable that uses PyTorch, Triton, CuPy or NumPy. The device is the one that has its arrays.
        args: Its positional arguments.
        tune_params: Each parameter's values. Clocks and power limits are set, and not passed to the function.
        kwargs: Its keyword arguments.
        answer: What it has to return: an array, or a tuple or dictionary of them. A list is as in `tune_kernel`, with
            what each argument has to hold afterwards, or None.
        atol: The absolute tolerance of that comparison. By default it follows the arrays' type and the answer's size.
        rtol: The relative one, likewise. With `atol` alone it is 1e-5, as in `tune_kernel`.
        options: As for `tune_kernel`, such as `restrictions`, `strategy`, `observers`, `cache` and `timeout`.

    Returns:
        `(results, env)`, as `tune_kernel` does.

    Example:
        >>> import numpy as np
        >>> x = np.random.rand(1000)
        >>> kinds = {"kind": ["quicksort", "stable"]}
        >>> results, env = tune_function(np.sort, [x], kinds, answer=np.sort(x), quiet=True)
        >>> len(results)
        2
    """
    start, defaults = time.perf_counter(), inspect.signature(tune_kernel).parameters
    check_call(function, args)
    if unknown := sorted(options.keys() - set(_OPTIONS)):
        raise InputError(f"tune_function has no option {unknown[0]}. It has: {', '.join(_OPTIONS)}.")
    if not tune_params or not all(isinstance(x, Sequence | np.ndarray) and len(x) for x in tune_params.values()):
        raise InputError("tune_params needs a list of values for each parameter, as in {'block': [64, 128]}.")
    compat.stock("util").check_tune_params_list(tune_params, None, simulation_mode=True)
    given = SimpleNamespace(**{name: defaults[name].default for name in _OPTIONS} | options)
    given.tune_params, given.answer, given.atol = dict(tune_params), answer, atol
    call = Call(function, args, kwargs or {})
    tf32 = call.storages.gpu is not None and (uses_tf32(function) or bool(call.sent.modes and call.sent.modes.tf32[0]))
    check = _Check(call, answer, lambda dtypes: Tolerance.of(dtypes, atol, rtol, tf32=tf32))
    source, verify = code_digest(function), compat.stock("util").normalize_verify_function(given.verify)
    judging = {"atol": 1e-6 if atol is None else atol}

    def candidate(params: Params) -> FunctionCandidate:
        keywords = {name: value for name, value in params.items() if name not in DEVICE_SETTINGS}
        return FunctionCandidate(call.sent, f"{source} {sorted(keywords.items())}", keywords, len(check.results))

    def problem(space: ListedSpace) -> Problem:
        return Problem(
            getattr(function, "__name__", type(function).__name__),
            None,
            space,
            candidate,
            call.data(check.data),
            identity={"source": source, "arguments": _described((call.args, call.kwargs)), **library_versions(call)},
            data_digest=uuid.uuid4().hex[:16] if given.cache else None,  # what a function reads cannot all be seen
            argument_bytes=sum(len(each.buffer) for each in call.storages),
            verify=verify and (lambda params, outputs: verify(check.answer, check.shown(outputs), **judging)),
            shares_rows=False,
        )

    return tune_as_given(given, call.device, problem, start)


def library_versions(call: Call) -> dict[str, str]:
    """Another release may run other kernels for the same code."""
    used = {name.partition(".")[0] for name in call.sent.modules}
    return {name: importlib.import_module(name).__version__ for name in ("torch", "triton", "cupy") if name in used}


def _described(value: Any) -> Any:
    """Arrays by their type and layout, constants by their values, and other objects by their class."""
    if isinstance(value, View):
        return (
            f"{value.dtype}{list(value.shape)} with strides {[x // value.dtype.itemsize for x in value.stride_bytes]}"
        )
    if isinstance(value, list | tuple | dict):
        return [_described(each) for each in (value.items() if isinstance(value, dict) else value)]
    return repr(value) if isinstance(value, int | float | str | np.generic | None) else type(value).__name__


class _Check:
    """The problem's data, with the answer as what its storages and the arrays for returned results have to hold.

    Attributes:
        answer: The given one, on the host.
        results: The expected arrays, if the answer is what the function returns.
    """

    def __init__(self, call: Call, answer: Any, tolerance_for: Callable[[list[np.dtype]], Tolerance]) -> None:
        self._call, self._is_listed = call, isinstance(answer, list)
        given: list[Any] = [each if each is None else np.asarray(to_host(each)) for each in results_in(answer)]
        if (self._is_listed and len(given) != len(call.args)) or (
            not self._is_listed and any(x is None for x in given)
        ):
            raise InputError(
                f"answer has {len(given)} entries, for {len(call.args)} arguments. Give a list with None for each "
                "input, or a tuple of all that the function returns."
            )
        self.results = [] if self._is_listed else given
        self.answer = given if self._is_listed or len(given) > 1 else next(iter(given), None)
        contents = [each.contents() for each in call.storages]
        tolerance = tolerance_for([each.dtype for each in (*contents, *self.results)])
        expected: dict[int, np.ndarray] = {}
        limits, names = {}, {}
        for number, (view, each) in enumerate(zip(call.args, given, strict=True)) if self._is_listed else ():
            if each is not None:
                _require_fit(view, each, number)
                whole = expected.setdefault(view.storage, contents[view.storage].copy())
                view.on_host(whole)[...] = each.reshape(view.shape)
                limits[view.storage], names[view.storage] = tolerance.around(view.on_host(whole)), f"argument {number}"
        for number, each in enumerate(self.results):
            # Floats, which start as NaN, so that they are not taken for an input that the function changes.
            kind = np.promote_types(
                each.dtype if each.dtype.kind in "fc" else "f4" if is_floating(each.dtype) else "f8", "f4"
            )
            expected[len(contents)], limits[len(contents)] = each.astype(kind), tolerance.around(each)
            names[len(contents)] = f"result {number}"
            contents.append(np.full(each.shape, np.nan, kind))
        answers = [expected.get(position) for position in range(len(contents))] if expected else None
        self.data = Data(contents, answers, tolerances=limits, names=names)

    def shown(self, outputs: Sequence[Any]) -> Any:
        """What a `verify` function gets: the results, or for each argument what it holds, in the answer's form."""
        if self.results:
            found = [x.astype(like.dtype) for x, like in zip(outputs[-len(self.results) :], self.results, strict=True)]
            return found if len(found) > 1 else found[0]
        is_known = [isinstance(view, View) and outputs[view.storage] is not None for view in self._call.args]
        return [view.on_host(outputs[view.storage]) if is_known[i] else None for i, view in enumerate(self._call.args)]


def _require_fit(view: Any, expected: np.ndarray, number: int) -> None:
    if not isinstance(view, View):
        raise InputError(f"Argument {number} is no array, so its answer has to be None. A result's is not a list.")
    if expected.size != np.prod(view.shape):
        raise InputError(f"answer {number} has {expected.size} elements, and its argument has {np.prod(view.shape)}.")
