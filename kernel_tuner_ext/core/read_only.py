"""The switch that forbids changing a real device's settings."""

import os


def is_read_only() -> bool:
    """Return whether `KTE_READ_ONLY` forbids writing to real devices. Any value but an empty one or 0 does.

    Example:
        >>> may_sweep = not is_read_only()
    """
    return os.environ.get("KTE_READ_ONLY", "").strip() not in ("", "0")
