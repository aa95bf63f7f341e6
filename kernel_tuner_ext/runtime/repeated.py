"""A call on PyTorch tensors that are like the last call's, for a fraction of the host's time.

It rests on what Inductor's own code uses: guards that compare all of a tensor's properties at once, and an allocation
that skips the dispatcher.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from kernel_tuner_ext.core import Runnable
from kernel_tuner_ext.runtime.arrays import HOST

_guards: Any = torch._C._dynamo.guards


class RepeatedCall:
    """The `inputs`, and the output and workspaces that were `allocated`, are by their positions in `values`."""

    def __init__(
        self,
        runnable: Runnable,
        values: Sequence[Any],
        inputs: Mapping[int, torch.Tensor],
        allocated: Mapping[int, torch.Tensor],
        alignment: int,
    ) -> None:
        self._runnable, self._values, self._alignment = runnable, list(values), alignment
        fixed = {"dynamic_dims_sizes": None, "dynamic_dims_strides": None}
        self._inputs = [(position, _guards.TensorGuards(x, **fixed).check) for position, x in inputs.items()]
        self._allocated = [(position, (tuple(x.shape), x.stride(), x.dtype)) for position, x in allocated.items()]
        self._has_gradients = any(x.requires_grad for x in inputs.values())
        self._device = next(iter(inputs.values())).get_device()
        self._empty = _guards._empty_strided_cpu if self._device == HOST else _guards._empty_strided_cuda

    def __call__(self, given: Sequence[Any]) -> list[torch.Tensor] | None:
        """What it has allocated. If anything differs from the last call, it does nothing and returns None."""
        values, device, arrays = self._values.copy(), self._device, []
        if len(given) != len(self._inputs) or (self._has_gradients and torch.is_grad_enabled()):
            return None
        for (position, is_alike), tensor in zip(self._inputs, given):  # noqa: B905 - the lengths are equal
            if not is_alike(tensor) or (address := tensor.data_ptr()) % self._alignment:
                return None
            values[position] = address
        if device != HOST and torch._C._cuda_getDevice() != device:
            return None
        for position, form in self._allocated:
            arrays.append(array := self._empty(*form))
            values[position] = array.data_ptr()
        self._runnable(values, 0 if device == HOST else torch._C._cuda_getCurrentRawStream(device))
        return arrays
