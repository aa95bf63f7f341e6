"""What an evaluation is given, and what it finds."""

import dataclasses
import math
import numbers
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.files import PathLike, read_text, strict_json

MAX_TRIALS = 10_000
MAX_SOURCE_BYTES = 4 << 20
"""KernelBench's longest file has 20 kB."""


@dataclass(frozen=True)
class Source:
    """A Python file's text. With its `path`, it can import and read the files beside it."""

    text: str
    path: str | None = None

    @classmethod
    def read(cls, path: PathLike) -> "Source":
        if Path(path).is_file() and Path(path).stat().st_size > MAX_SOURCE_BYTES:
            raise InputError(f"{path} is past the limit of {MAX_SOURCE_BYTES >> 20} MiB. Give a Python file.")
        return cls(read_text(path), str(Path(path).absolute()))


@dataclass(frozen=True)
class EvalOptions:
    """How a candidate is judged.

    Attributes:
        device: "cpu", or a GPU's number. By default every GPU that PyTorch sees, or else the CPU.
        dtype: "float32", "float16" or "bfloat16" for the weights and the floating-point inputs. By default their own.
        atol: The absolute tolerance. By default it follows the outputs' type, size and rounding noise.
        rtol: The relative one. By default 1e-4, and 1e-2 for outputs of 16 bits.
        l2: "cold" or "warm".
        trials: Timed calls of each side. By default as many as fit into 1.5 s for both sides, from 8 to 1,000.
        counters: Whether ncu profiles both sides. By default as `ENABLE_DEVICE_METRICS` says.
        timeout: Seconds for one candidate, building included and waiting for a device left out.
        memory: GB of the host's memory for each side. By default half of what is free.
        seed: Of the inputs. By default a new one each time.
        hardware: A stand-in for the energy sensor.
    """

    device: str | int | None = None
    dtype: str | None = None
    atol: float | None = None
    rtol: float | None = None
    l2: str = "cold"
    trials: int | None = None
    counters: bool | None = None
    timeout: float = 300.0
    memory: float | None = None
    seed: int | None = None
    hardware: Any = None

    def __post_init__(self) -> None:
        for name, choices in (("l2", ("cold", "warm")), ("dtype", (None, "float32", "float16", "bfloat16"))):
            if getattr(self, name) not in choices:
                raise InputError(f"{name} is {getattr(self, name)!r}. Choose from: {', '.join(filter(None, choices))}.")
        limits = {"trials": MAX_TRIALS, "timeout": 1e6, "memory": 1e6, "atol": math.inf, "rtol": math.inf}
        for name, most in limits.items():
            value, is_tolerance = getattr(self, name), name.endswith("tol")
            if value is None and name != "timeout":
                continue
            kind: Any = numbers.Integral if name == "trials" else numbers.Real
            if not isinstance(value, kind):
                raise InputError(f"{name} is {value!r}. Give a {'whole ' * (name == 'trials')}number.")
            if not (0 < value <= most or (is_tolerance and value == 0)):
                allowed = "of 0 or more" if is_tolerance else f"above 0, up to {most:g}"
                raise InputError(f"{name} is {value}. Give a number {allowed}.")


@dataclass
class Performance:
    """One side's measurements. What was not measured is None.

    Attributes:
        time: The median time of a call in ms, from an idle device until it is idle again.
        time_interval: Its 90% interval.
        times: Each timed call's.
        energy: Of a call in J, under a sustained load.
        energy_interval: Its 90% interval.
        power: Under that load, in W.
        energy_absent: Why there is no energy.
        counters: On request: the six groups as `device_metrics`, and the `diagnosis`, as in `kte profile --json`.
        counters_absent: Why they are missing all the same.
    """

    time: float | None = None
    time_interval: tuple[float, float] | None = None
    times: list[float] = field(default_factory=list, repr=False)
    energy: float | None = None
    energy_interval: tuple[float, float] | None = None
    power: float | None = None
    energy_absent: str | None = None
    counters: dict[str, Any] | None = None
    counters_absent: str | None = None


@dataclass
class Evaluation:
    """The verdict on a candidate. Only a right one is measured.

    Attributes:
        verdict: "faster", "tie" or "slower". Or else "compile error", "runtime error", "crash", "timeout",
            "out of memory", "wrong answer", "changed input", "replaced timer" or "remembered result". In a batch,
            also "bad reference".
        compiled: Whether it could be imported and built.
        correct: Whether it has passed every check.
        reason: If not, the compiler's lines, the traceback, or the size and the place of the error.
        difference: For a wrong answer, the same as numbers.
        speedup: The reference's time over the candidate's.
        speedup_interval: Its 90% interval.
        seed: With it, the inputs are the same again.
        emulated: Whether the energy is a stand-in's.
    """

    verdict: str = ""
    compiled: bool = False
    correct: bool = False
    reason: str | None = None
    difference: dict[str, Any] | None = None
    reference: Performance = field(default_factory=Performance)
    candidate: Performance = field(default_factory=Performance)
    speedup: float | None = None
    speedup_interval: tuple[float, float] | None = None
    device: str = ""
    l2: str = "cold"
    seed: int = 0
    emulated: bool = False

    def as_json(self) -> dict[str, Any]:
        return strict_json(dataclasses.asdict(self))

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Evaluation":
        sides: dict[str, Any] = {side: Performance(**stored[side]) for side in ("reference", "candidate")}
        return cls(**stored | sides)
