"""Finding and running the `ncu` program."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

from kernel_tuner_ext.core.read_only import is_read_only
from kernel_tuner_ext.counters import probe
from kernel_tuner_ext.counters.failures import explain
from kernel_tuner_ext.counters.pages import parse_pages
from kernel_tuner_ext.counters.profiles import ProfiledLaunch
from kernel_tuner_ext.counters.request import Request
from kernel_tuner_ext.errors import DeviceError, InputError
from kernel_tuner_ext.files import PathLike
from kernel_tuner_ext.processes import Child

_ON_EVERY_CHIP = ("launch__", "device__")  # metrics with these prefixes are requested without a check


class Outcome(NamedTuple):
    """A run under ncu: the profiled launches, even if the program then failed, its exit status and ncu's messages."""

    launches: list[ProfiledLaunch]
    status: int
    output: str


class Ncu:
    """The ncu on the PATH, or else that of the CUDA toolkit. Raises `DeviceError` if there is none.

    Attributes:
        version: As `ncu --version` prints it.
        is_stand_in: Whether the program says that it only imitates ncu.

    Example:
        >>> ncu = Ncu()
        >>> ncu.check(Request("fast"))
        >>> launches = ncu.profile([sys.executable, "model.py"], Request("fast")).launches
    """

    def __init__(self) -> None:
        toolkits = [*filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH"))), "/usr/local/cuda"]
        path = shutil.which("ncu") or shutil.which("ncu", path=os.pathsep.join(f"{x}/bin" for x in toolkits))
        if path is None:
            raise DeviceError(
                "There is no ncu on the PATH. Install Nsight Compute, which comes with the CUDA toolkit and is "
                "nsight-compute on conda-forge, or add its folder to the PATH."
            )
        self.path = str(Path(path).absolute())
        status, banner = _run([self.path, "--version"])
        if status:
            raise DeviceError(f"{path} does not start: {explain(banner)}")
        self.version = found[1] if (found := re.search(r"Version (\S+)", banner)) else "unknown"
        self.is_stand_in = "stand-in" in banner
        self._chip_metrics: set[str] = set()

    @cached_property
    def _sets_boost_state(self) -> bool:
        """Newer versions hold the tensor cores' boost state still, unless they are told not to."""
        return "--pipeline-boost-state" in _run([self.path, "--help"])[1]

    def check(self, request: Request, device: int = 0) -> None:
        """Learn which metrics the device has, and profile an empty kernel. Raise with the remedy if that fails."""
        status, listing = _run([self.path, "--query-metrics", "--devices", str(device)])
        self._chip_metrics = set() if status else set(re.findall(r"\w+__\w+", listing))
        self.options(request)  # raises if the request is not permitted
        command = [sys.executable, "-I", "-S", probe.__file__, str(device)]
        # That list lacks source, sampling and NVLink metrics, among others, so a user's own are tried.
        for metric in [metric for metric in request.metrics if not self._is_on_chip(metric)]:
            self._chip_metrics.add(metric)
            tried = self.profile(command, Request(None, request.sections, (metric,)))
            if tried.status or not tried.launches:
                self._chip_metrics.remove(metric)
        outcome = self.profile(command, Request(request.preset, request.sections, request.metrics))
        if outcome.status or not outcome.launches:
            raise DeviceError(f"ncu {self.version} cannot profile on GPU {device}: {explain(outcome.output)}")

    def _is_on_chip(self, metric: str) -> bool:
        known = self._chip_metrics
        return not known or metric.startswith(_ON_EVERY_CHIP) or bool({metric, metric.partition(".")[0]} & known)

    def options(self, request: Request) -> list[str]:
        """Return ncu's command-line options for a request, without the metrics that would make it fail.

        Those are the ones that `check` did not find on the chip and, in range replay, those that patch the SASS code.
        """
        if request.clock_control != "none" and is_read_only():
            raise DeviceError("KTE_READ_ONLY is set, so ncu may not lock the clocks. Leave the clock control at none.")
        metrics = [
            metric
            for metric in request.all_metrics
            if self._is_on_chip(metric)
            if "range" not in request.replay_mode or "__sass_" not in metric
        ]
        return [
            *("--clock-control", request.clock_control, "--cache-control", request.cache_control),
            *(
                ["--pipeline-boost-state", "dynamic"]
                if request.clock_control == "none" and self._sets_boost_state
                else []
            ),
            *("--replay-mode", request.replay_mode, "--target-processes", "all", "--apply-rules", "no"),
            *(word for section in request.all_sections for word in ("--section", section)),
            *("--metrics", ",".join(metrics)),
        ]

    def profile(
        self, command: Sequence[str], request: Request, filters: Sequence[str] = (), *, interactive: bool = False
    ) -> Outcome:
        """Run `command` under ncu, with further options of ncu's in `filters`.

        An `interactive` program reads our standard input and prints to our standard error. Any other is captured.
        """
        with tempfile.TemporaryDirectory(prefix="kte-ncu-") as folder:
            report, log = Path(folder, "report.ncu-rep"), Path(folder, "log")
            files = ["--export", str(report), "--log-file", str(log)]
            whole = [self.path, *self.options(request), *filters, *files, *command]
            if interactive:
                status, output = subprocess.run(whole, stdout=2, check=False).returncode, ""
            else:
                status, output = _run_in_child(whole)
            output += log.read_text(errors="replace") if log.exists() else ""
            if not report.exists():
                return Outcome([], status, output)
            try:
                page = self._raw_page(report)
            except InputError as error:  # a crash may leave half a report
                return Outcome([], status, f"{error}\n{output}")
            if request.report_dir is not None:
                _keep_report(report, page, request.report_dir)
            return Outcome(parse_pages(report, page, "."), status, output)

    def read_report(self, path: PathLike) -> list[ProfiledLaunch]:
        """Return the launches of a `.ncu-rep` file. This needs no GPU."""
        return parse_pages(path, self._raw_page(path), ".")

    def _raw_page(self, path: PathLike) -> str:
        options = ["--csv", "--page", "raw", "--print-units", "base"]
        status, page = _run([self.path, "--import", str(Path(path).absolute()), *options], LC_ALL="C")
        if status:
            raise InputError(f"{path} cannot be read by ncu {self.version}: {explain(page)}")
        return page


def _run(command: Sequence[str], **variables: str) -> tuple[int, str]:
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | variables,
            check=False,
        )
    except OSError as error:
        raise DeviceError(f"{command[0]} does not start: {error.strerror}.") from None
    return done.returncode, done.stdout.decode(errors="replace")


def _run_in_child(command: Sequence[str]) -> tuple[int, str]:
    """Run a command from a `Child`, so that neither ncu nor what it profiles outlives this process."""
    child = Child(lambda: SimpleNamespace(run=_run))
    try:
        return child.call("run", command)
    finally:
        child.kill()


def _keep_report(report: Path, page: str, folder: Path) -> None:
    stem = folder / f"ncu_{time.strftime('%Y%m%d_%H%M%S')}_{report.parent.name[-8:]}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(report, f"{stem}.ncu-rep")
        Path(f"{stem}.csv").write_text(page, "utf-8")
    except OSError as error:
        raise InputError(f"Reports cannot be kept in {folder}: {error.strerror}. Choose another folder.") from None
