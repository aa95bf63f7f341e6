"""Reading text as people save it, and writing files atomically."""

import bz2
import codecs
import fcntl
import gzip
import io
import json
import os
import shutil
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any

import jiter

from kernel_tuner_ext.errors import CacheError, InputError

PathLike = str | os.PathLike[str]

MAX_BYTES = 16 << 30  # of text, once unpacked
MAX_ROWS = 2_000_000  # of a table, which is read whole; chosen so that it takes under a minute
MAX_CELLS = 40_000_000  # of such a table; chosen so that it takes a few GB
_MAX_UNPACK_RATIO = 500  # real caches unpack to at most some 30 times their size
_ANY_RATIO_BYTES = 64 << 20  # so little does no harm, whatever its ratio

_INPUTS: ContextVar[set[Path] | None] = ContextVar("inputs", default=None)
_UNPACKERS: dict[bytes, Callable[..., io.BufferedIOBase]] = {b"\x1f\x8b\x08": gzip.open, b"BZh": bz2.open}


def _as_cp1252(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("kte-cp1252", _as_cp1252)


class _LimitedUnpacker(io.RawIOBase):
    """Decompresses a file, and raises as soon as the part read so far has grown past the limits."""

    def __init__(self, path: PathLike, packed: io.BufferedReader) -> None:
        self._path, self._packed, self._count = path, packed, 0
        self._stream = _UNPACKERS[packed.peek()[:3]](packed)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._stream.readinto(buffer)
        self._count += count
        allowed = _MAX_UNPACK_RATIO * self._packed.tell() if self._packed.seekable() else MAX_BYTES
        if self._count > min(max(allowed, _ANY_RATIO_BYTES), MAX_BYTES):
            raise InputError(
                f"{self._path} unpacks past the limit of {_MAX_UNPACK_RATIO} times its size, or {MAX_BYTES >> 30} GiB. "
                "If it is what you meant, unpack it first."
            )
        return count


@contextmanager
def open_text(path: PathLike, *, only_sniffing: bool = False) -> Iterator[IO[str]]:
    """Open UTF-8, UTF-16, UTF-32 or Windows-1252 text, plain or packed with gzip or bzip2, whatever its name.

    A byte order mark is dropped, and every line ends in a plain newline. Failures, also those in mid-read, become an
    `InputError` that names the file. It counts as an input of the command, unless that is `only_sniffing` its format.
    """
    if not only_sniffing and (inputs := _INPUTS.get()) is not None:
        inputs.add(Path(os.path.realpath(path)))
    try:
        with Path(path).open("rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_BYTES:
                raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 30} GiB. Split it.")
            stream = io.BufferedReader(_LimitedUnpacker(path, file)) if file.peek()[:3] in _UNPACKERS else file
            with io.TextIOWrapper(stream, json.detect_encoding(stream.peek()), "kte-cp1252") as text:
                yield text
    except FileNotFoundError:
        raise InputError(f"{path}: no such file. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. Name one of the files in it.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: the compressed file is cut short or damaged ({error}). Copy it again.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None


@contextmanager
def replace_atomically(path: PathLike) -> Iterator[IO[bytes]]:
    """A binary file that takes the place of `path` once it is complete and on disk. Makes missing folders."""
    target = Path(path).resolve()
    partial = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")  # there may be other writers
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


def cache_folder(given: PathLike | None = None) -> Path:
    """Where this package keeps what a later process can use: binaries, and the choices of `autotune` and `backend`."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "kernel_tuner_ext")
    return Path(given or os.environ.get("KTE_CACHE_DIR") or home).expanduser()


@contextmanager
def locked_folder(path: Path) -> Iterator[None]:
    """Make a folder under `cache_folder`, and wait until no other process is in this block for it."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDONLY)
    except OSError as error:
        raise CacheError(f"{path} cannot be written: {error.strerror}. Set KTE_CACHE_DIR.") from None
    try:
        with suppress(OSError):  # some clusters' file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def read_text(path: PathLike) -> str:
    """All the text that `open_text` gives."""
    with open_text(path) as file:
        return file.read()


def read_rest(path: PathLike, file: IO[str], start: str = "") -> str:
    """All of a table's text, of which `start` has been read. Raises as soon as it has too many lines."""
    blocks, lines = [start], start.count("\n")
    while block := file.read(1 << 20):
        check_size(path, lines := lines + block.count("\n"))
        blocks.append(block)
    return "".join(blocks)


def check_size(path: PathLike, rows: int, cells: int = 0) -> None:
    """Raise if a table is past the limits."""
    if rows > MAX_ROWS or cells > MAX_CELLS:
        raise InputError(f"{path} is past the limit of {MAX_ROWS:,} rows or {MAX_CELLS:,} cells. Split it.")


def parse_json(text: str) -> Any:
    """Like `json.loads`, three times as fast. It refuses over 200 levels of nesting, and halves of surrogate pairs."""
    return jiter.from_json(text.encode())


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 text atomically, whatever is there. What a command produces goes through `outputs` instead."""
    with replace_atomically(path) as file:
        file.write(text.encode())


def strict_json(value: Any, default: Callable[[Any], Any] = str) -> Any:
    """The value as strict JSON gives it back: NaN and infinity are None, and `default` converts what JSON lacks."""
    return json.loads(json.dumps(value, default=default), parse_constant=lambda _: None)


@contextmanager
def noting_inputs() -> Iterator[None]:
    """Let `is_input` know the files that `open_text` opens within this block, which is one command."""
    token = _INPUTS.set(set())
    try:
        yield
    finally:
        _INPUTS.reset(token)


def is_input(path: PathLike) -> bool:
    """Whether the present command has read this file."""
    return Path(os.path.realpath(path)) in (_INPUTS.get() or ())
