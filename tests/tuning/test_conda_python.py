"""Conda builds Python against an old C library, so its `os` lacks the newer system calls."""

import os

import numpy as np
from support import needs

from kernel_tuner_ext import load


@needs("g++")
def test_tuning_and_loading_need_no_newer_call_of_os(kte, tmp_path, monkeypatch):
    for name in ("memfd_create", "pidfd_open", "copy_file_range", "getrandom"):
        monkeypatch.delattr(os, name, raising=False)
    cache, ones = tmp_path / "c.json", np.ones((16, 16), "f")
    status, _, errors = kte(
        "tune", "matmul:16,16,16", "--cache", cache, "--backend", "c", "--budget", 1, "--no-baseline"
    )
    assert status == 0, errors
    assert (load(cache)(ones, ones) == 16).all()
