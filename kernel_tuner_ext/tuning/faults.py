"""Whose fault a failure is. One of the machine's stops the run, or is tried again when the cache is resumed."""

import errno
import math
import os
import re
import shutil
import signal
import tempfile
from pathlib import Path

from kernel_tuner_ext.core.failures import Failure, FailureKind, stored_kind
from kernel_tuner_ext.core.rows import ATTEMPTS_KEY, DATA_KEY, REASON_KEY, TIMEOUT_KEY, Row
from kernel_tuner_ext.errors import TuningError

# A compiler has no way but its output to say why it gave up.
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO, errno.EMFILE, errno.ENFILE)
_DISK_FAULTS = (*map(os.strerror, _DISK_ERRORS), str(signal.strsignal(signal.SIGXFSZ)))
_MEMORY_FAULTS = (
    os.strerror(errno.ENOMEM),
    os.strerror(errno.EAGAIN),
    "out of memory",
    "OUT_OF_MEMORY",
    "bad_alloc",
    "memory exhausted",
    "Killed",
)
_QUOTED_SOURCE = re.compile(r'^ *\d+ \| .*|"[^"\n]*"|‘[^’\n]*’', re.MULTILINE)

_LEAST_FREE_BYTES = 1 << 20
"""With less room than this, a compiler's failure says nothing about the source."""

_MOST_ATTEMPTS = 3
"""A configuration that has crashed in so many runs is at fault itself."""

_MAY_PASS = (FailureKind.CRASH, FailureKind.RUNTIME_ERROR, FailureKind.GENERATOR_ERROR)
_DEPEND_ON_DATA = (FailureKind.WRONG_ANSWER, FailureKind.ILLEGAL_ADDRESS)


def reviewed(failure: Failure) -> Failure:
    """The failure as it is stored. Raises if the disk is at fault, since all further configurations would fail too."""
    if failure.kind not in (FailureKind.COMPILE_ERROR, *_MAY_PASS):
        return failure
    cause = _found(_DISK_FAULTS, failure.detail)
    for folder in (Path.cwd(), tempfile.gettempdir()) if failure.kind is FailureKind.COMPILE_ERROR else ():
        if not cause and shutil.disk_usage(folder).free < _LEAST_FREE_BYTES and os.access(folder, os.W_OK):
            cause = f"{folder} is full"
    if cause:
        raise TuningError(
            f"A kernel could not be built or run, for no fault of its own: {cause}. Make room in the current folder "
            "and in TMPDIR, and run the same command to go on."
        )
    if failure.kind is not FailureKind.COMPILE_ERROR:
        return failure
    if _found(_MEMORY_FAULTS, failure.detail):
        return Failure(FailureKind.OUT_OF_MEMORY, failure.detail)
    first_error = re.search(r"^.*\berror\b", failure.detail, re.MULTILINE | re.IGNORECASE)  # warnings may precede it
    is_linkers = "undefined reference" in failure.detail  # its cause comes before the word
    return Failure(failure.kind, failure.detail[first_error.start() if first_error and not is_linkers else 0 :])


def deserves_retry(row: Row, timeout_s: float | None, data_digest: str | None) -> bool:
    """Whether a stored failure may have been the machine's fault, or holds only under conditions that have changed."""
    kind = stored_kind(row.get(REASON_KEY))
    if kind is FailureKind.TIMEOUT:
        return (timeout_s or math.inf) > row.get(TIMEOUT_KEY, 0)
    if kind is FailureKind.COMPILE_ERROR:  # release 0.1.0 stored these faults as such
        return bool(_found((*_DISK_FAULTS, *_MEMORY_FAULTS, "did not finish"), row[REASON_KEY]))
    if kind in (*_MAY_PASS, *_DEPEND_ON_DATA) and row.get(DATA_KEY) != data_digest:
        return True
    if kind in _MAY_PASS:
        return row.get(ATTEMPTS_KEY, 1) < _MOST_ATTEMPTS
    return kind in (FailureKind.OUT_OF_MEMORY, FailureKind.NOT_REPEATABLE)


def _found(messages: tuple[str, ...], output: str) -> str | None:
    said = _QUOTED_SOURCE.sub("", output)
    return next((message for message in messages if message in said), None)
