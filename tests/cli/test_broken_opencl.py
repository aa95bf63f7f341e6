"""A CPU that OpenCL lists, but on which it builds nothing."""

import json

import pytest

cl = pytest.importorskip("pyopencl")

from kernel_tuner_ext.backends.opencl import require_compiler  # noqa: E402


@pytest.fixture(autouse=True)
def _only_cpus():
    if not all(device.type & cl.device_type.CPU for each in cl.get_platforms() for device in each.get_devices()):
        pytest.skip("needs a machine whose OpenCL devices are CPUs")
    require_compiler.cache_clear()


def opencl_finding(kte):
    return next(each for each in json.loads(kte("doctor", "--json")[1])["findings"] if each["topic"] == "OpenCL")


def test_the_doctor_lists_a_cpu_that_builds(kte):
    finding = opencl_finding(kte)
    assert finding["available"]
    assert "(--platform 0 --device 0)" in finding["detail"]


def test_the_doctor_names_the_remedy_for_a_cpu_that_pocl_does_not_know(kte, monkeypatch):
    def refuse(*_, **__):
        raise cl.RuntimeError("clBuildProgram failed: BUILD_PROGRAM_FAILURE\n\nerror: unknown target CPU 'generic'")

    monkeypatch.setattr(cl.Program, "build", refuse)
    finding = opencl_finding(kte)
    assert not finding["available"]
    assert "pocl-opencl-icd" in finding["advice"]


def test_tuning_stops_before_the_first_configuration(kte, monkeypatch, tmp_path):
    monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", "-D__kernel=!")
    status, _, errors = kte("tune", "matmul:16,16,16", "--cache", tmp_path / "cache.json", "--backend", "opencl")
    assert status == 2
    assert "cannot build an empty kernel" in errors
    assert not (tmp_path / "cache.json").exists()
