"""Compiled kernels on disk, so that only the first process that loads a winner needs a compiler."""

import contextlib
import hashlib
import json
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from kernel_tuner_ext.core import Binary, Kernel
from kernel_tuner_ext.errors import CompileError, InputError
from kernel_tuner_ext.files import cache_folder, replace_atomically


def stored_binary(kernel: Kernel, conditions: Any, build: Callable[[], Binary]) -> Binary:
    """The binary from an earlier process, or else a new one. `conditions` is all else that it depends on, as JSON.

    A file is a checksum, the symbols and the code, on a line each. A damaged one is built again, and a folder that
    cannot be written only costs time.
    """
    key = json.dumps([kernel.source, kernel.files, kernel.function_names, kernel.architecture, conditions])
    path = cache_folder() / "binaries" / _checksum(key.encode()).decode()
    with contextlib.suppress(OSError):
        checksum, _, content = path.read_bytes().partition(b"\n")
        if checksum == _checksum(content):
            symbols, _, code = content.partition(b"\n")
            return Binary(code, json.loads(symbols))
    if (binary := build()).error is not None:
        raise CompileError(binary.error)
    content = json.dumps(binary.symbols).encode() + b"\n" + binary.code
    with contextlib.suppress(OSError, InputError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with replace_atomically(path) as file:
            file.write(_checksum(content) + b"\n" + content)
    return binary


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


@contextlib.contextmanager
def source_with_files(kernel: Kernel) -> Iterator[str]:
    """The source, referring to its further files in a temporary folder."""
    with tempfile.TemporaryDirectory() as folder:
        source = kernel.source
        for number, (name, text) in enumerate(kernel.files):
            (path := Path(folder, f"file{number}")).write_text(text)
            source = source.replace(name, str(path))
        yield source
