"""Reading text as people save it, and writing files without ever leaving half of one."""

import bz2
import codecs
import gzip
import io
import json
import os
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from kernel_tuner_ext.errors import InputError

PathLike = str | os.PathLike[str]

MAX_BYTES = 16 << 30
"""The largest text that is read, once unpacked."""

_GZIP, _BZIP2 = b"\x1f\x8b", b"BZh"
_MAX_RATIO, _ANY_RATIO_BYTES = 500, 64 << 20  # real caches unpack to at most some 30 times their size


def _as_cp1252(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("kte-cp1252", _as_cp1252)


class _Unpacked(io.RawIOBase):
    """A decompressing stream that stops at the limits."""

    def __init__(self, stream: io.BufferedIOBase, packed: IO[bytes], path: PathLike) -> None:
        self._stream, self._path, self._count = stream, path, 0
        self._packed = packed if packed.seekable() else None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._stream.readinto(buffer)
        self._count += count
        allowed = max(_ANY_RATIO_BYTES, _MAX_RATIO * self._packed.tell()) if self._packed else MAX_BYTES
        if self._count > min(allowed, MAX_BYTES):
            raise InputError(
                f"{self._path} unpacks past the limit of {_MAX_RATIO} times its size, or {MAX_BYTES >> 30} GiB. "
                "If it is what you meant, unpack it first."
            )
        return count


@contextmanager
def open_text(path: PathLike) -> Iterator[IO[str]]:
    """Open UTF-8, UTF-16 or UTF-32 text, plain or packed with gzip or bzip2, whatever the file is called.

    A byte order mark is dropped, every line ends in a plain newline, and bytes that are not UTF-8 are taken as
    Windows-1252. Failures, also those in mid-read, become an `InputError` that names the file.
    """
    try:
        with Path(path).open("rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_BYTES:
                raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 30} GiB. Split it.")
            stream: Any = file
            if file.peek(3).startswith((_GZIP, _BZIP2)):
                unpacking = gzip.GzipFile(fileobj=file) if file.peek(3).startswith(_GZIP) else bz2.BZ2File(file)
                stream = io.BufferedReader(_Unpacked(unpacking, file, path))
            encoding = _encoding(stream.peek(4))
            errors = "kte-cp1252" if encoding == "utf-8-sig" else "replace"
            with io.TextIOWrapper(stream, encoding=encoding, errors=errors) as text:
                yield text
    except FileNotFoundError:
        raise InputError(f"{path}: no such file. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. Name one of the files in it.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: the compressed file is cut short or damaged ({error}). Copy it again.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None


def _encoding(start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if len(start) >= 4 and 0 in start[:2] and start[:2].count(0) == start[2:4].count(0) == 1:
        return "utf-16-le" if start[0] else "utf-16-be"
    return "utf-8-sig"


@contextmanager
def replace_atomically(path: PathLike) -> Iterator[IO[bytes]]:
    """A binary file that takes the place of `path` once it is complete and on disk. Makes missing folders."""
    target = Path(path).resolve()
    partial = target.with_name(f".{target.name}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.is_file():
                shutil.copymode(target, partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror or error}.") from None


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 text atomically."""
    with replace_atomically(path) as file:
        file.write(text.encode())


def strict_json(value: Any, default: Callable[[Any], Any] = str) -> Any:
    """The value as strict JSON gives it back: NaN and infinity are None, and `default` converts what JSON lacks."""
    return json.loads(json.dumps(value, default=default), parse_constant=lambda _: None)


def protect_inputs(output: PathLike | None, inputs: Iterable[PathLike]) -> None:
    """Raise if writing `output` would replace one of the inputs."""
    if output is not None and any(Path(output).resolve() == Path(path).resolve() for path in inputs):
        raise InputError(f"{output} is also an input, and would be lost. Write to another file.")
