"""PyTorch's modes, which decide what a call computes, and which another thread or process does not inherit."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kernel_tuner_ext.dtypes import name_of

_CUDNN_FLAGS = ("enabled", "benchmark", "deterministic")


@dataclass(frozen=True)
class TorchModes:
    """As they were where the call was given. `autocast` has the type for each kind of device that has it on."""

    grad: bool
    inference: bool
    autocast: tuple[tuple[str, str], ...]
    default_dtype: str
    threads: int
    tf32: tuple[bool, bool]
    cudnn: tuple[bool, ...]

    @classmethod
    def current(cls) -> "TorchModes | None":
        if not (torch := sys.modules.get("torch")):
            return None
        kinds = (kind for kind in ("cpu", "cuda") if torch.is_autocast_enabled(kind))
        return cls(
            torch.is_grad_enabled(),
            torch.is_inference_mode_enabled(),
            tuple((kind, name_of(torch.get_autocast_dtype(kind))) for kind in kinds),
            name_of(torch.get_default_dtype()),
            torch.get_num_threads(),
            tf32_flags(),
            tuple(getattr(torch.backends.cudnn, flag) for flag in _CUDNN_FLAGS),
        )

    def adopt(self) -> None:
        """Set those that hold for a whole process."""
        import torch

        torch.set_default_dtype(getattr(torch, self.default_dtype))
        torch.set_num_threads(self.threads)
        for owner, is_allowed in zip((torch.backends.cuda.matmul, torch.backends.cudnn), self.tf32, strict=True):
            if _allows_tf32(owner) != is_allowed:
                owner.allow_tf32 = is_allowed
        for flag, value in zip(_CUDNN_FLAGS, self.cudnn, strict=True):
            setattr(torch.backends.cudnn, flag, value)

    @contextlib.contextmanager
    def in_thread(self) -> Iterator[None]:
        """Enter those that hold for one thread. Each call casts its own weights, as each step of a model does."""
        import torch

        with contextlib.ExitStack() as exits:
            exits.enter_context(torch.inference_mode(self.inference))
            exits.enter_context(torch.set_grad_enabled(self.grad))
            for kind, dtype in self.autocast:
                exits.enter_context(torch.autocast(kind, getattr(torch, dtype), cache_enabled=False))
            yield


def tf32_flags() -> tuple[bool, bool]:
    """Whether PyTorch may multiply float32 in TF32: in matrix products, and in convolutions."""
    backends = sys.modules["torch"].backends
    return _allows_tf32(backends.cuda.matmul), _allows_tf32(backends.cudnn)


def _allows_tf32(owner: Any) -> bool:
    try:
        return owner.allow_tf32
    except RuntimeError:  # it has been set through `fp32_precision`, which PyTorch 2.9 added
        return (owner.conv if owner is sys.modules["torch"].backends.cudnn else owner).fp32_precision == "tf32"
