"""`tune_kernel`: Kernel Tuner's arguments and return value, on this package's runner."""

import inspect
import logging
import time
import uuid
from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from kernel_tuner_ext import compat
from kernel_tuner_ext.backends import DeviceSpec
from kernel_tuner_ext.backends.base import to_host
from kernel_tuner_ext.backends.data import select
from kernel_tuner_ext.core import Data, ListedSpace, Params, Problem
from kernel_tuner_ext.core.candidate import digest_of
from kernel_tuner_ext.core.rows import Row
from kernel_tuner_ext.devices import Hardware
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.tuning.run import DROP_FACTOR
from kernel_tuner_ext.tuning.user_source import UserKernel, describe_argument, describe_contents, interface_of
from kernel_tuner_ext.workflows.stock_options import tune_as_given

_interface, _util = compat.stock("interface"), compat.stock("util")
_STOCK = inspect.signature(_interface.tune_kernel)


def tune_kernel(
    *args: Any,
    timeout: float | None = None,
    drop_factor: float | None = DROP_FACTOR,
    confirm: bool = True,
    l2: str = "warm",
    ray_address: str | None = None,
    hardware: Hardware | None = None,
    **kwargs: Any,
) -> tuple[list[Row], dict[str, Any]]:
    """Tune a kernel, as `kernel_tuner.tune_kernel` does. It takes all of that function's arguments, and these.

    Args:
        timeout: Seconds that one configuration may take before it becomes a failed row. No limit by default.
        drop_factor: A configuration this many times slower than the best is only timed. None turns that off.
        confirm: Whether a time/energy front is measured again in long windows at the end.
        l2: "cold" makes every launch find nothing of its arguments in the device's L2 cache.
        ray_address: The Ray cluster whose devices are used; `parallel` says how many of them.
        hardware: Stand-ins for the device settings, to try a sweep on.

    Returns:
        Kernel Tuner's `(results, env)`: a dictionary for each configuration, with `time` in ms and any energy in J per
        launch, and a description of the run with its `best_config`.

    Example:
        >>> import numpy as np
        >>> source = "__kernel void fill(__global float *out) { out[get_global_id(0)] = 1; }"
        >>> arguments, answer = [np.zeros(64, "f")], [np.ones(64, "f")]
        >>> results, env = tune_kernel("fill", source, 64, arguments, {"block_size_x": [8]}, answer=answer, quiet=True)
        >>> env["best_config"]["block_size_x"]
        8
    """
    start = time.perf_counter()
    bound = _STOCK.bind(*args, **kwargs)
    bound.apply_defaults()
    given = SimpleNamespace(**bound.arguments)
    if given.simulation_mode:
        return _interface.tune_kernel(*args, **kwargs)
    if given.log:
        logging.basicConfig(filename=f"{given.kernel_name}{time.strftime('%Y%m%d-%H:%M:%S')}.log", level=given.log)
    vars(given).update(timeout=timeout, drop_factor=drop_factor, confirm=confirm, l2=l2)
    vars(given).update(ray_address=ray_address, hardware=hardware)
    source = _checked_source(given)
    device = _device(given, source)
    keeps_pool = device.is_host_code or source.lang in ("CUDA", "CUPY", "OPENCL")
    return tune_as_given(given, device, partial(_problem, given, source), start, keeps_pool=keeps_pool)


_OURS = [each for each in inspect.signature(tune_kernel).parameters.values() if each.kind is each.KEYWORD_ONLY]
tune_kernel.__signature__ = _STOCK.replace(parameters=[*_STOCK.parameters.values(), *_OURS])  # type: ignore[attr-defined]


def _checked_source(given: SimpleNamespace) -> Any:
    given.arguments, given.answer = to_host(given.arguments), to_host(given.answer)
    if isinstance(given.answer, list):
        if len(given.answer) != len(given.arguments):
            raise InputError(
                f"answer has {len(given.answer)} entries, for {len(given.arguments)} arguments. Use None for inputs."
            )
        given.answer = [None if expected is None else np.asarray(expected) for expected in given.answer]
        for position, (argument, expected) in enumerate(zip(given.arguments, given.answer, strict=True)):
            is_compared = given.verify is None and isinstance(argument, np.ndarray) and expected is not None
            if is_compared and expected.size != argument.size:
                raise InputError(
                    f"answer {position} has {expected.size} elements, and its argument has {argument.size}."
                )
    source, given.block_size_names = compat.checked_source(given)
    return source


def _device(given: SimpleNamespace, source: Any) -> DeviceSpec:
    lang = source.lang
    suits_cupy = not given.texmem_args and "cuda_sm_percentage" not in given.tune_params
    if lang == "CUDA" and suits_cupy and not DeviceSpec("CUPY").missing_binding():
        lang = "CUPY"
    options = tuple(given.compiler_options or ())
    return DeviceSpec(lang, given.device, given.platform, given.compiler, options, source.get_user_suffix())


def _problem(given: SimpleNamespace, source: Any, space: ListedSpace) -> Problem:
    grid_div = given.grid_div_x, given.grid_div_y, given.grid_div_z
    options = given.compiler_options or ()
    kernel = UserKernel(source, given.problem_size, grid_div, given.block_size_names, given.smem_args, options)
    identity: dict[str, Any] = {"arguments": list(map(describe_argument, given.arguments))}
    for config in space.configs[:20]:
        try:
            identity |= kernel.identity(space.params(config))
            break
        except Exception as error:  # a generator may refuse some configurations, and those become failed rows
            logging.debug("no source for %s: %r", config, error)
    check, variants = _util.normalize_verify_function(given.verify), list(map(compat.variants_of, given.arguments))

    def verify(params: Params, outputs: Sequence[Any]) -> bool:
        return check(select([given.answer], params)[0], outputs, atol=given.atol)

    contents = given.arguments, given.answer, given.atol, given.cmem_args, given.texmem_args
    # What a function demands cannot be told from outside, so under one, every run counts as a new check.
    digest = uuid.uuid4().hex[:16] if check else given.cache and digest_of(describe_contents(contents))
    is_tunable = any(len(each) > 1 for each in (*variants, compat.variants_of(given.answer)))
    return Problem(
        given.kernel_name,
        given.problem_size,
        space,
        kernel,
        partial(Data, *contents),
        identity=identity,
        header=interface_of(given, source).to_header() if given.cache else {},
        data_digest=digest if given.cache else None,
        argument_bytes=sum(array.nbytes for each in variants for array in each if isinstance(array, np.ndarray)),
        verify=verify if check else None,
        shares_rows=not (check or is_tunable or "cuda_sm_percentage" in given.tune_params),
    )
