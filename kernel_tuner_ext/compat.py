"""The only module that touches names of Kernel Tuner that are not public.

Kernel Tuner is imported when it is first needed, so that commands which do not tune start quickly.
"""

import copy
import ctypes
import functools
import importlib
import sys
import threading
import types
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from kernel_tuner_ext.errors import DeviceError

_Class = TypeVar("_Class", bound=type)

# Kernel Tuner has no type annotations, so these say which of its objects is meant.
StockBackend = Any  # a subclass of its `Backend`, which an observer gets as `dev`
StockInterface = Any  # the `DeviceInterface` around one
Observer = Any  # a `BenchmarkObserver`

ERROR_KEY = "__error__"
INVALID, COMPILATION_FAILED, RUNTIME_FAILED = "InvalidConfig", "CompilationFailedConfig", "RuntimeFailedConfig"
ERROR_NAMES = (INVALID, COMPILATION_FAILED, RUNTIME_FAILED, "ErrorConfig")


def stock(name: str) -> Any:
    """One of Kernel Tuner's modules, such as "util". Other modules use only its public names."""
    import_without_torch()
    return importlib.import_module(f"kernel_tuner.{name}")


class _TorchIfLoaded:
    """Stands for `torch` where Kernel Tuner only asks whether something is a tensor."""

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.modules["torch"], name) if sys.modules.get("torch") else _TorchIfLoaded


def import_without_torch() -> None:
    """Import Kernel Tuner without the PyTorch that it loads to recognise tensors, which takes seconds.

    It still recognises the tensors of a program that imports PyTorch itself.
    """
    if "torch" in sys.modules or "kernel_tuner" in sys.modules:
        return
    sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        stock("core").torch = stock("util").torch = _TorchIfLoaded()
    finally:
        del sys.modules["torch"]


@functools.cache
def patch_backends() -> None:
    """Mend Kernel Tuner's backends: CuPy cuts a UUID at a zero byte, as on one GPU in 16, and HIP always uses device 0.

    They are slow to import, so each is patched only when a device is opened.
    """
    interface = stock("core").DeviceInterface
    original = interface.__init__

    @functools.wraps(original)
    def patched(self: Any, kernel_source: Any, *more: Any, **named: Any) -> None:
        if kernel_source.lang in ("CUPY", "CUDA"):
            stock("backends.cupy").uuid = types.SimpleNamespace(UUID=_whole_uuid)
        elif kernel_source.lang == "HIP" and (backend := stock("backends.hip.hip")).hip:
            device = more[0] if more else named.get("device", 0)
            backend.hip = _HipOnDevice(sys.modules["hip"].hip, device)
        original(self, kernel_source, *more, **named)

    interface.__init__ = patched


class _HipOnDevice(threading.local):
    """Stands for `hip.hip`. Kernel Tuner never selects its device, and compiles for device 0.

    The selection is a thread's own, and a `threading.local` is initialised again in each thread that uses it.
    """

    def __init__(self, hip: Any, device: int) -> None:
        self._hip, self._device = hip, device
        if (status := hip.hipSetDevice(device)[0]) != hip.hipError_t.hipSuccess:
            raise DeviceError(f"HIP device {device} cannot be opened: {status}")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._hip, name)

    def hipGetDeviceProperties(self, properties: Any, _: int) -> Any:
        return self._hip.hipGetDeviceProperties(properties, self._device)


def _whole_uuid(bytes: bytes) -> uuid.UUID:
    """The current device's UUID: what CuPy reported if that is whole, and otherwise the driver's."""
    if len(bytes) == 16:
        return uuid.UUID(bytes=bytes)
    driver, handle, whole = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(16)
    number = stock("backends.cupy").cp.cuda.runtime.getDevice()
    if status := driver.cuDeviceGet(ctypes.pointer(handle), number) or driver.cuDeviceGetUuid_v2(whole, handle):
        raise DeviceError(f"The CUDA driver does not give the UUID of device {number} (error {status}).")
    return uuid.UUID(bytes=whole.raw)


def base_class(module: str, name: str) -> Any:
    """One of Kernel Tuner's classes, to derive from. Stock Kernel Tuner may be given the result, so it is patched."""
    patch_backends()
    return getattr(stock(module), name)


def error_name(value: Any) -> str | None:
    """The name of the failure that a value in a row stands for, if it stands for one."""
    return str(value) if isinstance(value, str) and str(value) in ERROR_NAMES else None


def open_device(lang: str, observers: Sequence[Any], **device_options: Any) -> StockInterface:
    """Kernel Tuner's `DeviceInterface`, whose `dev` is the backend that observers are given."""
    core = stock("core")
    patch_backends()
    source = core.KernelSource("", "", lang)
    if lang.upper() == "CUPY":
        _skip_library_survey(device_options.get("device", 0))
    return core.DeviceInterface(source, quiet=True, observers=list(observers), **device_options)


def _skip_library_survey(device: int) -> None:
    """To learn a GPU's name, Kernel Tuner has CuPy load and list every CUDA library. Give it just those two lines."""
    importlib.import_module("cupy")

    def brief() -> str:
        name = backend.cp.cuda.runtime.getDeviceProperties(device)["name"].decode()
        return (
            f"Device {device} Name : {name}\nDevice {device} PCI Bus ID : {backend.cp.cuda.Device(device).pci_bus_id}\n"
        )

    real = sys.modules.get("cupyx")  # CuPy leaves it unloaded, because it takes a while to import SciPy
    sys.modules["cupyx"] = types.SimpleNamespace(get_runtime_info=brief)  # type: ignore[assignment]
    try:
        backend = stock("backends.cupy")
    finally:
        del sys.modules["cupyx"]
        if real is not None:
            sys.modules["cupyx"] = real
    backend.get_runtime_info = brief


def backend_kind(dev: StockBackend) -> str:
    """Which of Kernel Tuner's backends `dev` is: "cupy", "opencl", "compiler" and so on."""
    return type(dev).__module__.rpartition(".")[2]


def compile_source(dev: StockBackend, lang: str, name: str, source: str, suffix: str | None = None) -> Any:
    """A function that stays callable when the backend compiles the next one."""
    core = stock("core")
    origin = core.KernelSource(name, f"kernel{suffix}" if suffix else source, lang)
    if backend_kind(dev) == "compiler":
        dev.lib = None  # or the backend unloads the previous library
    return dev.compile(core.KernelInstance(name, origin, source, {}, None, None, {}, []))


def environment_of(dev: StockBackend) -> Mapping[str, Any]:
    return getattr(dev, "env", {})  # some backends register their observers before they have one


def name_of(dev: StockBackend) -> str:
    return getattr(dev, "name", "")  # likewise


def shared_bytes_of(dev: StockBackend) -> int:
    """The dynamic shared memory of the backend's next launch."""
    return getattr(dev, "smem_size", 0)


def upload(dev: StockBackend, argument: Any, convert: Callable[[Any], Any]) -> Any:
    """An argument on the device, unknown to Kernel Tuner, which would keep it forever."""
    if isinstance(argument, tunable := stock("accuracy").Tunable):
        return tunable(argument.param_key, {key: upload(dev, argument[key], convert) for key in argument})
    known = list(getattr(dev, "allocations", ()))
    (on_device,) = type(dev).ready_argument_list(dev, [convert(argument)])  # not through a `LaunchRecorder`
    if backend_kind(dev) in ("cupy", "compiler", "pycuda"):  # the others free by hand what the list holds
        dev.allocations = known
    return on_device


def observables_of(observer: Observer) -> list[str]:
    """The keys that one of Kernel Tuner's own sensors says it adds to a row."""
    parts = (observer, getattr(observer, "continuous_observer", None))
    return sorted(str(name) for part in parts for name in getattr(part, "observables", ()))


def run_stock_observers(device: StockInterface, launch: Sequence[Any], prepare: Callable[[], None]) -> dict[str, Any]:
    """What the prologue and per-launch observers of a `DeviceInterface` report.

    `launch` is the function, its arguments, the block and the grid. `prepare` is called before each launch.
    """
    results: dict[str, Any] = {}
    observers, idle = device.benchmark_observers, dict.fromkeys(("after_start", "during", "after_finish"), dict)
    if device.prologue_observers:
        prepare()
        device.benchmark_prologue(*launch, results)
    if len(observers) > 1:  # one of them is always Kernel Tuner's timer
        device.benchmark_observers = [types.SimpleNamespace(before_start=prepare, get_results=dict, **idle), *observers]
        try:
            device.benchmark_default(*launch, results)
        finally:
            device.benchmark_observers = observers
    return results


def watching_groups(device: StockInterface, given: Sequence[Observer], iterations: int) -> list[tuple[list[Any], int]]:
    """The prologue observers and the per-launch ones among those given, each with its number of launches."""
    groups = (device.prologue_observers, 1), (device.benchmark_observers, iterations)
    return [([each for each in group if each in given], count) for group, count in groups]


def attach_observers(dev: StockBackend, observers: Sequence[Observer]) -> None:
    """Register observers that the caller drives itself, and that the `DeviceInterface` therefore never calls."""
    dev.kte_is_driven = True
    for observer in observers:
        observer.register_device(dev)


def is_driven(dev: StockBackend) -> bool:
    """Whether observers of this backend were registered by `attach_observers`, rather than by Kernel Tuner."""
    return getattr(dev, "kte_is_driven", False)


def variants_of(argument: Any) -> list[Any]:
    """Everything that an argument can be, whatever the parameters."""
    return list(argument.values()) if isinstance(argument, stock("accuracy").Tunable) else [argument]


def accepts_nvml_parameters(observer_class: _Class) -> _Class:
    """Make Kernel Tuner allow `nvml_*` parameters with this observer, and leave the setting of them to it.

    Kernel Tuner wants an `NVMLObserver` for those, and assigns each value to that observer's `nvml`.
    """
    stock("observers.nvml").NVMLObserver.register(observer_class)
    observer_class.nvml = types.SimpleNamespace(pwr_limit=None)  # type: ignore[attr-defined]
    return observer_class


def disarm_clock_locking(observer: Observer) -> bool:
    """Stop a stock observer from locking clocks as soon as it is registered. Returns whether it would have."""
    arguments = getattr(observer, "nvml_kwargs", {})
    if not arguments.get("use_locked_clocks"):
        return False
    arguments["use_locked_clocks"] = False
    return True


class LaunchRecorder:
    """Notes what a backend compiles and launches, and from which host arrays. Observers are told none of it.

    Attributes:
        last: The latest launch's function, arguments, block and grid.
        given: The latest argument of `compile`, `copy_constant_memory_args` and `copy_texture_memory_args`.
    """

    def __init__(self, dev: StockBackend) -> None:
        self.last: tuple[Any, Any, Any, Any] = (None, (), (), ())
        self.given: dict[str, Any] = {}
        self._origins: dict[int, Any] = {}
        run_kernel, ready_argument_list = dev.run_kernel, dev.ready_argument_list

        def record_launch(func: Any, gpu_args: Any, threads: Any, grid: Any, *more: Any, **named: Any) -> Any:
            self.last = func, gpu_args, threads, grid
            return run_kernel(func, gpu_args, threads, grid, *more, **named)

        def record_arguments(arguments: Sequence[Any]) -> Any:
            on_device = ready_argument_list(arguments)
            is_shared = backend_kind(dev) == "compiler"  # a host function works in the arrays themselves
            self._origins = dict(
                zip(map(id, on_device), map(copy.copy, arguments) if is_shared else arguments, strict=True)
            )
            return on_device

        def record(name: str, method: Any, argument: Any) -> Any:
            self.given[name] = argument
            return method(argument)

        dev.run_kernel, dev.ready_argument_list = record_launch, record_arguments
        for name in ("compile", "copy_constant_memory_args", "copy_texture_memory_args"):
            if method := getattr(dev, name, None):
                setattr(dev, name, functools.partial(record, name, method))

    def host_arguments(self, on_device: Sequence[Any]) -> list[Any]:
        return [self._origins.get(id(argument)) for argument in on_device]


def with_error_object(row: dict[str, Any]) -> dict[str, Any]:
    """The row, with Kernel Tuner's error object in place of its name if it failed."""
    return row | {ERROR_KEY: getattr(stock("util"), str(row[ERROR_KEY]))()} if ERROR_KEY in row else row


def checked_source(given: Any) -> tuple[Any, list[str] | None]:
    """The `KernelSource` and the block size names for `tune_kernel`'s arguments, after Kernel Tuner's own checks."""
    util = stock("util")
    source = stock("core").KernelSource(given.kernel_name, given.kernel_source, given.lang, given.defines)
    stock("interface")._check_user_input(given.kernel_name, source, given.arguments, given.block_size_names)
    util.check_tune_params_list(given.tune_params, None, simulation_mode=True)
    names = util.check_block_size_params_names_list(
        given.block_size_names and list(given.block_size_names), given.tune_params
    )
    util.append_default_block_size_names(names)
    return source, names or util.default_block_size_names


def restrictions_of(searchspace: Any) -> Any:
    return searchspace._modified_restrictions
