"""The `kte` command. Each public module is a subcommand, whose `run` imports what it needs."""

import argparse
import importlib
import os
import pkgutil
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial

from kernel_tuner_ext import __version__
from kernel_tuner_ext.cli._output import printable
from kernel_tuner_ext.cli._pointers import refuse_source_files
from kernel_tuner_ext.errors import KteError, KteWarning
from kernel_tuner_ext.files import noting_inputs

_USER_MISTAKE = 2  # the exit status that argparse gives
_INTERRUPTED = 130  # 128 + SIGINT, as shells report it
_BROKEN_PIPE = 141  # 128 + SIGPIPE
_TAKE_A_COMMAND = ("profile", "compare", "measure", "apply")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="kte", description="Find the GPU kernel configurations that are fastest and use least energy."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in (module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")):
        module = importlib.import_module(f"{__name__}.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=partial(_run, name, module.run))
    return parser


def _run(name: str, run: Callable[[argparse.Namespace], int | None], arguments: argparse.Namespace) -> int | None:
    refuse_source_files(name, arguments)
    return run(arguments)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. For those in `_TAKE_A_COMMAND`, a program to run follows `--`."""
    words = list(sys.argv[1:] if argv is None else argv)
    end = words.index("--") if "--" in words and words[0] in _TAKE_A_COMMAND else len(words)
    return run_reporting(build_parser().parse_args(words[:end], argparse.Namespace(command=words[end + 1 :])))


def run_reporting(arguments: argparse.Namespace) -> int:
    """Call `arguments.run`, print its warnings and errors without a traceback, and return the exit status."""
    with warnings.catch_warnings(), noting_inputs():
        warnings.simplefilter("always", KteWarning)
        warnings.showwarning = lambda message, *_, **__: print(printable(f"kte: warning: {message}"), file=sys.stderr)
        try:
            status = arguments.run(arguments)
            sys.stdout.flush()
        except KteError as error:
            print(printable(f"kte: error: {error}"), file=sys.stderr)
            return _USER_MISTAKE
        except MemoryError:
            print("kte: error: out of memory. Use a smaller input, or a machine with more memory.", file=sys.stderr)
            return _USER_MISTAKE
        except KeyboardInterrupt:
            print(getattr(arguments, "on_interrupt", "kte: interrupted."), file=sys.stderr)
            return _INTERRUPTED
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return _BROKEN_PIPE
    return status or 0
