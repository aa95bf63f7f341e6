"""Programmatic dependent launch: from compute capability 9.0 on, a launch may start before the one ahead has ended.

Its threads then wait for that one before they touch global memory, which hides the cost of launching. What they read
must not be `__restrict__`: the compiler would take it for constant, and could load it before the wait.
"""

import dataclasses

from kernel_tuner_ext.compiler.emit.elements import guarded
from kernel_tuner_ext.core import Kernel

WAIT = "await_earlier_launch();"

_FUNCTION = """__device__ __forceinline__ void await_earlier_launch() {{
#if __CUDA_ARCH__ >= 900
  asm volatile("{instructions}" ::: "memory");
#endif
}}
"""


def with_wait_function(kernel: Kernel, triggers_early: bool) -> Kernel:
    """With an early trigger, the next launch's blocks may start once these have. Otherwise, once these end."""
    if not any(launch.overlaps for launch in kernel.launches):
        return kernel
    instructions = "griddepcontrol.wait;" + " griddepcontrol.launch_dependents;" * triggers_early
    return dataclasses.replace(
        kernel, source=guarded("wait", _FUNCTION.format(instructions=instructions)) + kernel.source
    )
