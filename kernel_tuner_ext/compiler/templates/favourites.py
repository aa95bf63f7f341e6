"""The configurations that the time estimate favours for a workload, which take up to a second to find.

They are kept, so that all spaces of a workload share them, and so that another process can find them.
"""

import functools
from collections.abc import Callable

from kernel_tuner_ext.compiler.ir import Workload
from kernel_tuner_ext.core import Config, DeviceInfo

Favourites = dict[tuple[str, DeviceInfo], list[Config]]
"""By template and device, best first."""


@functools.lru_cache(maxsize=256)
def favourites_of(workload: Workload) -> Favourites:
    """The workload's favourites that this process has so far. A caller may add those that another one found."""
    return {}


def favourites(template: str, workload: Workload, device: DeviceInfo, find: Callable[[], list[Config]]) -> list[Config]:
    """One template's, which `find` is asked for only the first time."""
    known = favourites_of(workload)
    if (template, device) not in known:
        known[template, device] = find()
    return known[template, device]
