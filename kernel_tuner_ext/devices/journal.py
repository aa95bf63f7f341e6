"""A file that records how to undo a device's changed settings, in case the run is killed."""

import contextlib
import fcntl
import json
import os
import re
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kernel_tuner_ext.errors import DeviceError

STAND_IN_MARK = "-stand-in-"  # in the identity of a device that is not real

_MACHINE_FOLDER = "/run/kernel_tuner_ext"  # emptied by a reboot, which also resets the devices


class Refused(DeviceError):
    """A write that changed nothing, because it is not supported or not permitted."""


class Busy(DeviceError):
    """A run that is still alive holds the journal."""


def _folders() -> list[Path]:
    """The machine's folder, which root writes and everyone reads, and the user's own, for sweeps without root."""
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
    machine = os.environ.get("KTE_JOURNAL_DIR") or _MACHINE_FOLDER
    return [Path(machine), Path(state, "kernel_tuner_ext", socket.gethostname())]


class Journal:
    """One device's journal. A run locks it while it changes settings, so unlocked entries are a killed run's.

    Each change appends a line of JSON with all entries, so the file stays the one that is locked.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.identity = path, path.stem
        self.originals: dict[str, Any] = {}
        self.run = ""

    @contextlib.contextmanager
    def locked(self, *, create: bool = False) -> Iterator["Journal"]:
        """Lock the journal and read it, which needs no permission to write. Raise `Busy` if a live run holds it."""
        if create:
            with contextlib.suppress(FileExistsError):
                self.path.parent.mkdir(parents=True)
                self.path.parent.chmod(0o755)  # whatever root's umask is
        with self.path.open("a+b" if create else "rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if not os.fstat(file.fileno()).st_nlink:  # its run has removed it since it was opened
                    raise BlockingIOError
            except BlockingIOError:
                raise Busy(f"Another run is sweeping the settings of {self.identity}. Wait for it to end.") from None
            if create:
                self.path.chmod(0o644)
            file.seek(0)
            self._parse(file.read().splitlines())
            try:
                yield self
            finally:
                if not self.originals:
                    with contextlib.suppress(OSError):
                        self.path.unlink()

    def _parse(self, lines: list[bytes]) -> None:
        """The last whole line counts. A torn one, as from a full disk, was not followed by a change."""
        for line in reversed(lines):
            with contextlib.suppress(ValueError, KeyError, TypeError):
                stored = json.loads(line)
                self.originals, self.run = dict(stored["originals"]), stored["run"]
                return
        if lines:
            raise DeviceError(f"{self.path} is damaged. Check the settings, and delete it.")

    @contextlib.contextmanager
    def record_undo(self, setting: str, original: Any) -> Iterator[None]:
        """Save a setting's value before its first change. Remove the entry if that change is refused."""
        is_first = setting not in self.originals
        if is_first:
            self.originals[setting] = original
            self._save()
        try:
            yield
        except Refused:
            if is_first:
                self.forget(setting)
            raise

    def forget(self, setting: str) -> None:
        del self.originals[setting]
        self._save()

    def discard(self) -> None:
        self.originals.clear()

    def _save(self) -> None:
        try:
            with self.path.open("a") as file:  # the newline comes first, as the file need not end with one
                file.write("\n" + json.dumps({"run": self.run, "originals": self.originals}))
        except OSError as error:
            raise DeviceError(f"{self.path} cannot be written: {error.strerror}.") from None


@contextlib.contextmanager
def journals_of(identity: str) -> Iterator[list[Journal]]:
    """Lock a device's journals. The first is the one to write: the machine's if that is permitted, or the user's."""
    journals = [Journal(folder / f"{re.sub(r'[^A-Za-z0-9.-]', '_', identity)}.json") for folder in _folders()]
    with contextlib.ExitStack() as exits:
        try:
            exits.enter_context(journals[0].locked(create=True))
        except OSError:
            journals.reverse()
            try:
                exits.enter_context(journals[0].locked(create=True))
            except OSError as error:
                raise DeviceError(f"No journal can be kept: {error}. Set XDG_STATE_HOME.") from None
        with contextlib.suppress(OSError):
            exits.enter_context(journals[1].locked())
        yield journals


def abandoned_journals() -> Iterator[Journal]:
    """Yield the journals of killed runs on this machine. Each stays locked until the next is requested."""
    for path in sorted(path for folder in _folders() for path in folder.glob("*.json")):
        with contextlib.suppress(Busy, FileNotFoundError, PermissionError), Journal(path).locked() as journal:
            if journal.originals:
                yield journal
