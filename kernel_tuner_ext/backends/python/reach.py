"""What a function can reach: the arrays that it may change, and the code that it may run."""

import functools
import hashlib
import sys
import sysconfig
import types
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from kernel_tuner_ext.backends.python.arrays import library_of

_LIBRARY_STEPS = 4
"""So many objects of libraries are followed in a row: enough for an optimiser, and far from all of their state."""

_LIBRARIES = ("kernel_tuner_ext", "torch", "triton", "cupy", "numpy")
"""These are libraries also where they run from a checkout."""

_CONSTANTS = (bool, int, float, complex, str, bytes, type(None))
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def is_library(module: str | None) -> bool:
    """Whether a module is installed, and so the same in every process, rather than a user's own file or notebook."""
    if module == "__main__" or module not in sys.modules:
        return False
    file = getattr(sys.modules[module], "__file__", None)
    if file is None:
        return getattr(sys.modules[module], "__spec__", None) is not None or "." in module
    return module.partition(".")[0] in _LIBRARIES or file.startswith(_STANDARD_LIBRARY) or "-packages/" in file


def is_jitted(value: Any) -> bool:
    """Whether it is a function that Triton compiles or interprets."""
    kinds = {kind.__name__ for kind in type(value).__mro__ if str(kind.__module__).startswith("triton.")}
    return bool(kinds & {"JITCallable", "JITFunction", "InterpretedFunction"})


def home_of(function: types.FunctionType) -> str:
    """The module in which it was written, whatever it wraps."""
    return function.__globals__.get("__name__", "")


def reachable(root: Any) -> list[tuple[Any, bool]]:
    """The objects that it refers to, directly or not. With each, whether it is a function of the user's or a kernel.

    Those functions lead to the global names that they use. A library's lead only to what they enclose.
    """
    found: dict[int, tuple[Any, bool]] = {}
    queue, torch = deque([(root, _LIBRARY_STEPS, False)]), sys.modules.get("torch")
    while queue:
        value, steps, is_kernel = queue.popleft()
        if id(value) in found or isinstance(value, types.ModuleType):
            continue
        is_function = isinstance(value, types.FunctionType)
        is_own = is_function and (is_kernel or not is_library(home_of(value)))
        found[id(value)] = value, is_own
        if is_jitted(value):
            queue.extend([] if home_of(value.fn).startswith("triton.") else [(value.fn, _LIBRARY_STEPS, True)])
            continue
        kind = value if isinstance(value, type) else type(value)
        if is_own or not is_library(kind.__module__) or (torch and isinstance(value, torch.nn.Module)):
            steps = _LIBRARY_STEPS
        elif not isinstance(value, list | tuple | dict | set):
            steps -= 1
        parts = _parts(value, is_own=is_own) if steps >= 0 else ()
        queue.extend((part, steps, False) for part in parts if not isinstance(part, _CONSTANTS))
    return list(found.values())


def _parts(value: Any, *, is_own: bool) -> Iterable[Any]:
    if isinstance(value, types.FunctionType):
        return [*_enclosed(value), *(_named(value) if is_own else ())]
    if isinstance(value, types.MethodType | types.BuiltinMethodType):
        return [value.__self__, getattr(value, "__func__", None)]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if library := library_of(value):
        return [value.grad] if library == "torch" and value.is_leaf else []
    if isinstance(value, type):
        return [] if is_library(value.__module__) else [*vars(value).values(), *value.__bases__]
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple | set) else ()
    return [*items, type(value), *(vars(value).values() if type(value).__dictoffset__ else ())]


def _enclosed(function: types.FunctionType) -> Iterator[Any]:
    yield from function.__defaults__ or ()
    yield from (function.__kwdefaults__ or {}).values()
    yield from (cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType())


def _named(function: types.FunctionType) -> Iterator[Any]:
    """The globals that it names, and what it may name in the user's modules among those."""
    names = dict.fromkeys(name for code in _codes(function.__code__) for name in code.co_names)
    scopes = [function.__globals__]
    for scope in scopes:
        for value in (scope[name] for name in names if name in scope):
            if not isinstance(value, types.ModuleType):
                yield value
            elif not is_library(value.__name__) and not any(vars(value) is each for each in scopes):
                scopes.append(vars(value))


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        yield from _codes(constant) if isinstance(constant, types.CodeType) else ()


def code_digest(function: Any) -> str:
    """Changes with the user's code that it can run, and with the numbers, strings and tuples that this code names."""
    texts = set()
    for value, is_own in reachable(function):
        if is_own:
            codes = [(code.co_code, code.co_names, _text(code.co_consts)) for code in _codes(value.__code__)]
            texts.add(repr((codes, _text(tuple(_parts(value, is_own=True))))))
        elif isinstance(value, functools.partial):
            texts.add(_text((*value.args, *value.keywords.items())))
    return hashlib.blake2b("\0".join(sorted(texts)).encode(), digest_size=8).hexdigest()


def _text(value: Any) -> str:
    """A constant as text that is the same in every process. Nothing for what is no constant."""
    if isinstance(value, tuple | frozenset):
        return str((sorted if isinstance(value, frozenset) else list)(map(_text, value)))
    is_constant = isinstance(value, _CONSTANTS) or type(value).__name__ in ("constexpr", "dtype")
    return repr(value) if is_constant else ""


def uses_tf32(function: Any) -> bool:
    """Whether it can reach a Triton kernel that calls `dot`, which by default multiplies float32 in TF32."""
    kernels = (value.fn for value, _ in reachable(function) if is_jitted(value))
    return any("dot" in code.co_names for kernel in kernels for code in _codes(kernel.__code__))
