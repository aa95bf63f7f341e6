"""Triton's interpreter."""

import os

import pytest


@pytest.fixture
def interpreted():
    pytest.importorskip("triton")
    if not os.environ.get("TRITON_INTERPRET"):
        pytest.skip("on a machine with a GPU, set TRITON_INTERPRET=1 and leave out the tests that need one")
