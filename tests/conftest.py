"""Settings and fixtures that all tests share."""

import os
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ["KTE_READ_ONLY"] = "1"
if not Path("/dev/nvidiactl").exists():
    os.environ["TRITON_INTERPRET"] = "1"  # before any test imports Triton

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def _has_gpu():
    try:
        import cupy

        return cupy.cuda.runtime.getDeviceCount() > 0
    except Exception:
        return False


def pytest_collection_modifyitems(items):
    needing = [item for item in items if item.get_closest_marker("gpu")]
    if needing and not _has_gpu():
        for item in needing:
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU and CuPy"))


@pytest.fixture(autouse=True)
def _own_journals(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    monkeypatch.setenv("KTE_CACHE_DIR", str(tmp_path_factory.mktemp("choices")))
    monkeypatch.setenv("KTE_JOURNAL_DIR", str(tmp_path_factory.mktemp("journals")))


@pytest.fixture(autouse=True)
def _no_pool_is_kept():
    from kernel_tuner_ext.tuning.kept_pools import close_pools

    yield
    close_pools()


@pytest.fixture(scope="module", autouse=True)
def _workers():
    """Starting a process takes most of a small run, so workers stay in this one unless a test is slow anyway."""
    from kernel_tuner_ext.tuning import DevicePool

    opening, choice = DevicePool.__init__, {"isolated": False}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DevicePool, "__init__", lambda *given, **named: opening(*given, **choice | named))
        yield choice


@pytest.fixture(autouse=True)
def _isolated_if_slow(request, _workers, monkeypatch):
    if request.node.get_closest_marker("slow") or request.node.get_closest_marker("gpu"):
        monkeypatch.setitem(_workers, "isolated", True)


@pytest.fixture(autouse=True)
def _without_pytorchs_baseline(request, monkeypatch):
    """Importing PyTorch would take longer than most runs."""
    if not (request.node.get_closest_marker("baseline") or request.node.get_closest_marker("gpu")):
        monkeypatch.setattr("kernel_tuner_ext.backends.pytorch.installed_version", lambda: "")


@pytest.fixture(scope="session")
def corpus():
    """The folder of third-party logs and caches that `KTE_CORPUS` names."""
    folder = os.environ.get("KTE_CORPUS")
    if not folder or not Path(folder).is_dir():
        pytest.skip("KTE_CORPUS does not name a folder")
    return Path(folder).resolve()


@pytest.fixture
def kte(capsys):
    """Runs the command in this process, and returns its status, output and errors."""
    from kernel_tuner_ext.cli import main

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return (status, *capsys.readouterr())

    return run


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    """Kernel Tuner compiles C in the current folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def without_cupy(tmp_path_factory, monkeypatch):
    """Hides CuPy from new processes. Kernel Tuner's C backend imports it, which takes most of a worker's start."""
    folder = tmp_path_factory.mktemp("without_cupy")
    (folder / "cupy.py").write_text("raise ImportError")
    monkeypatch.syspath_prepend(folder)  # workers take this process's path
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


@pytest.fixture
def jetson(tmp_path):
    gpu, rail = "class/devfreq/17000000.gpu", "bus/i2c/drivers/ina3221/1-0040/hwmon/hwmon1"
    files = {
        f"{gpu}/device/of_node/name": "gpu\0",
        f"{gpu}/device/railgate_enable": "1\n",
        f"{gpu}/available_frequencies": "306000000 624750000 1300500000\n",
        f"{gpu}/min_freq": "306000000\n",
        f"{gpu}/max_freq": "1300500000\n",
        f"{rail}/in1_label": "VDD_CPU_CV\n",
        f"{rail}/in2_label": "VDD_GPU_SOC\n",
        f"{rail}/in2_input": "20000\n",
        f"{rail}/curr2_input": "600\n",
        "class/thermal/thermal_zone1/type": "gpu-thermal\n",
        "class/thermal/thermal_zone1/temp": "45500\n",
    }
    for name, text in files.items():
        (tmp_path / "sys" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "sys" / name).write_text(text)
    (tmp_path / "sys" / gpu / "cur_freq").symlink_to("min_freq")
    return tmp_path / "sys", files


@pytest.fixture
def powercap(tmp_path, monkeypatch, _workers, _isolated_if_slow):
    """The files of two sockets that draw 60 W and 10 W of DRAM each. Their counters wrap every 120 J.

    As in Linux, a counter's value is made when it is read. That holds only in this process, so workers stay in it.
    """
    from kernel_tuner_ext.devices import rapl

    zones = {":0": "package-0", ":0:0": "core", ":0:1": "dram", ":1": "package-1", ":1:0": "dram", ":2": "psys"}
    folder, watts = tmp_path / "cpu/class/powercap", {}
    for zone, name in (zones | {"-mmio:0": "package-0"}).items():
        (own := folder / f"intel-rapl{zone}").mkdir(parents=True)
        for file, text in {"name": name, "max_energy_range_uj": 120_000_000, "energy_uj": 0}.items():
            (own / file).write_text(f"{text}\n")
        watts[own / "energy_uj"] = 10 if name == "dram" else 60

    def read(path, real=rapl._read):
        return str(int(time.monotonic() * watts[path] * 1e6) % 120_000_000) if path in watts else real(path)

    monkeypatch.setattr(rapl, "_read", read)
    monkeypatch.setitem(_workers, "isolated", False)
    return tmp_path / "cpu"
