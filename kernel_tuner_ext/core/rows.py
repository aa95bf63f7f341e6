"""A row is one configuration with its measurements, as a dictionary under Kernel Tuner's key names."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

Row = dict[str, Any]

POWER_LIMIT = "nvml_pwr_limit"
MEMORY_CLOCK = "nvml_mem_clock"
CORE_CLOCK = "nvml_gr_clock"
TEGRA_CLOCK = "tegra_gr_clock"
DEVICE_SETTINGS = (POWER_LIMIT, MEMORY_CLOCK, CORE_CLOCK, TEGRA_CLOCK)
"""The parameters that set the device instead of changing the kernel, in the order in which they are applied."""

CLOCK_PARAMETERS = (CORE_CLOCK, TEGRA_CLOCK)
"""The device settings that are a core clock."""

ENERGY_KEYS = ("ps_energy", "nvml_energy", "tegra_energy", "amdsmi_energy", "rapl_energy")
"""The keys of the built-in sensors' energy, most accurate sensor first."""

TIMINGS = ("compile_time", "verification_time", "benchmark_time", "strategy_time", "framework_time")
"""What a row cost, in ms, under Kernel Tuner's names."""

REASON_KEY = "error_reason"
"""In a failed row, why it failed, as text for people."""

DIGEST_KEY = "kernel_digest"
"""The digest of the candidate that a row measured."""

DATA_KEY = "data_digest"
"""The digest of the data that a row was timed on, and of the answer that it was checked against."""

SHARED_KEY = "shared"
"""True in a row that has the measurements of an earlier one, which ran the very same kernel at the same settings."""

RESTORED_KEY = "restored_arguments"
"""The positions of the arguments that a kernel both reads and changes, and so got anew for each launch."""

EAGER_KEY = "eager"
"""Why a function was called from Python and not replayed as a CUDA graph. Its time then includes the host's."""

IDLE_REASON = "it queues no work on the GPU"
"""One such reason."""

TIMEOUT_KEY, ATTEMPTS_KEY = "timeout_s", "attempts"
"""In a failed row: the limit that it ran into, and in how many runs it has failed if that is more than one."""

OUTDATED_KEY = "outdated"
"""True in a row of other code or data than the present. It is a prior for the search, and is on no front."""

KERNELS_KEY = "kernels"
"""In a cache's header, the source and launches of its front's rows, by digest."""

NOTABLE_DRIFT = 0.03
"""A run and its analysis warn of this relative drift. It is as large as the uncertainty of a short window."""

AUTOTUNE_KEY, AUTOTUNE_CHOICES_KEY = "autotune_key", "autotune_choices"
"""In a cache's header: the key's values by name, and the key of the chosen row for the digest of each search."""


def energy_key(keys: Collection[str]) -> str | None:
    """The key that the name `energy` stands for: the most accurate known sensor's, or else any other sensor's."""
    others = sorted(key for key in keys if key.endswith("_energy"))
    return next((key for key in ("energy", *ENERGY_KEYS, *others) if key in keys), None)


def positive(value: Any) -> float | None:
    """The value, if it is a finite number above zero. A header may have been edited."""
    return value if isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < math.inf else None


def row_key(row: Mapping[str, Any], parameters: Iterable[str]) -> str:
    """A row's key in a cache. An outdated row's ends in its digests, so that its configuration is free again."""
    key = config_key(row.get(name) for name in parameters)
    return f"{key}@{row.get(DIGEST_KEY)}{row.get(DATA_KEY) or ''}" if row.get(OUTDATED_KEY) is True else key


def config_key(config: Iterable[Any]) -> str:
    """The key under which Kernel Tuner stores a configuration: its values, joined by commas."""
    return ",".join(map(str, config))
