"""Compiling C and C++ as Kernel Tuner does, to a library that any process of this machine can load."""

import ctypes
import os
import platform
import re
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from kernel_tuner_ext.core import Binary, Candidate, DeviceInfo
from kernel_tuner_ext.errors import DeviceError
from kernel_tuner_ext.shared_arrays import memory_file

_NATIVE = "-march=native" if platform.machine() in ("x86_64", "AMD64") else "-mcpu=native"

GENERATED_OPTIONS = ("-O3", _NATIVE, "-fopenmp", "-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math")
"""For generated kernels. None lets the compiler reorder a sum, or forget about NaN."""

_USUAL_CLOCK_MHZ, _USUAL_L2_BYTES, _SC_LEVEL2_CACHE_SIZE = 3000, 1 << 20, 191  # the last is glibc's number


def processor_features() -> list[str]:
    found = re.search(r"^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1].split() if found else []


def host_device() -> DeviceInfo:
    """This machine as generated C sees it: OpenMP's threads, its vectors and their registers, and a core's L2."""
    features, asked = processor_features(), os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    lanes = 16 if "avx512f" in features else 8 if "avx" in features else 4
    return DeviceInfo(
        is_cpu=True,
        runs_c=True,
        multiprocessors=int(asked) if asked.isdecimal() and int(asked) else len(os.sched_getaffinity(0)),
        fp32_lanes=lanes,
        registers_per_thread=32 if lanes == 16 or "asimd" in features else 16,
        l2_bytes=max(0, os.sysconf(_SC_LEVEL2_CACHE_SIZE)) or _USUAL_L2_BYTES,
        clock_mhz=_USUAL_CLOCK_MHZ,
    )


def build_library(
    source: str, options: Sequence[str], compiler: str | None = None, suffix: str | None = None
) -> Binary:
    start, compiler = time.perf_counter(), compiler or "g++"
    with tempfile.TemporaryDirectory() as folder:
        path, library = Path(folder, "kernel" + Path(f"kernel{suffix or '.cc'}").suffix), Path(folder, "kernel.so")
        path.write_text(source if 'extern "C"' in source else f'extern "C" {{\n{source}\n}}')
        command = [compiler, str(path), "-fPIC", "-iquote", ".", *options, "-shared", "-o", str(library)]
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        except OSError as error:
            raise DeviceError(f"The kernel needs {compiler}, which cannot be run: {error.strerror}.") from None
        code, error_text = (b"", done.stderr) if done.returncode else (library.read_bytes(), None)
    return Binary(code, {}, error_text, 1000 * (time.perf_counter() - start))


def open_library(code: bytes) -> ctypes.CDLL:
    """From memory, as the folder for temporary files may forbid execution. The loader needs a new name for each."""
    with memory_file("kernel") as file, tempfile.TemporaryDirectory() as folder:
        file.write(code)
        file.flush()
        (link := Path(folder, "kernel.so")).symlink_to(f"/proc/self/fd/{file.fileno()}")
        return ctypes.CDLL(str(link))


class CPrecompiler:
    """The object in each process of the compile pool, for generated kernels."""

    def version(self) -> None:
        """The worker has found the compiler already."""

    def precompile(self, candidate: Candidate, device: DeviceInfo) -> Binary:
        return candidate.precompile(self, device)

    def compile(self, source: str, names: Sequence[str], options: Sequence[str]) -> Binary:
        return build_library(source, GENERATED_OPTIONS)
