"""The device of the last run, for which the next one can start compiling while it is being opened."""

import contextlib
import dataclasses
import json
from pathlib import Path

from kernel_tuner_ext.core import DeviceInfo
from kernel_tuner_ext.errors import KteError
from kernel_tuner_ext.files import cache_folder, write_text


def _path(number: int) -> Path:
    return cache_folder() / "devices" / f"{number}.json"


def last_device(number: int) -> DeviceInfo | None:
    try:
        stored = json.loads(_path(number).read_text())
        return DeviceInfo(**stored | {"nvrtc_options": tuple(stored["nvrtc_options"])})
    except (OSError, ValueError, TypeError, KeyError):
        return None


def remember_device(number: int, device: DeviceInfo) -> None:
    if device.nvrtc_options is not None and device != last_device(number):
        with contextlib.suppress(OSError, KteError):  # without it, the next run only starts later
            _path(number).parent.mkdir(parents=True, exist_ok=True)
            write_text(_path(number), json.dumps(dataclasses.asdict(device)))
