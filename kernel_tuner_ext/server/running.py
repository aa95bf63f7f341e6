"""The server's life: its secret, its socket, and its evaluator."""

import contextlib
import os
import re
import secrets
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kernel_tuner_ext.errors import InputError, MissingExtra
from kernel_tuner_ext.files import PathLike, read_text
from kernel_tuner_ext.signals import exiting_on_termination
from kernel_tuner_ext.workflows.evaluation.evaluator import Evaluator
from kernel_tuner_ext.workflows.evaluation.result import EvalOptions

try:
    import uvicorn

    from kernel_tuner_ext.server.app import make_app
    from kernel_tuner_ext.server.gate import Gate
except ModuleNotFoundError as error:
    raise MissingExtra.needed(str(error.name), "serve") from None

_SECRET_BYTES = 24
"""192 bits, which are 32 characters."""


def serve(options: EvalOptions, port: int = 8000, queue: int = 32, secret_file: PathLike | None = None) -> None:
    """Print the URL to post to, and answer until Ctrl-C or SIGTERM. Jobs that are still running are then ended."""
    secret = _stored_secret(Path(secret_file)) if secret_file else secrets.token_urlsafe(_SECRET_BYTES)
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        raise InputError(f"Port {port} cannot be opened: {error}. Choose another --port, or 0 for any.") from None
    with (
        contextlib.suppress(KeyboardInterrupt),
        exiting_on_termination(),
        listener,
        ThreadPoolExecutor(queue, "kte-serve") as threads,
        Evaluator(options) as evaluator,
    ):
        app = Gate(make_app(evaluator, threads, queue), secret)
        config = uvicorn.Config(app, access_log=False, log_level="error", ws="none", timeout_graceful_shutdown=1)
        print(f"http://127.0.0.1:{listener.getsockname()[1]}/{secret}/", flush=True)
        uvicorn.Server(config).run([listener])


def _stored_secret(path: Path) -> str:
    """A missing file is made, for its owner alone."""
    try:
        with (
            contextlib.suppress(FileExistsError),
            os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file,
        ):
            print(secrets.token_urlsafe(_SECRET_BYTES), file=file)
        status = path.stat()
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None
    if status.st_mode & 0o077 or status.st_uid != os.getuid():
        raise InputError(f"{path} is open to other users, so it holds no secret. Name a new file, which is then made.")
    if not re.fullmatch(r"[\w-]{22,200}", secret := read_text(path).strip(), re.ASCII):
        raise InputError(f"{path} has to hold 22 or more letters and digits. Name a new file, which is then made.")
    return secret
