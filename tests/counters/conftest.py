"""The stand-in for ncu, and a page of its output."""

import pytest
from support import StandInNcu

_VARIABLES = ("ENABLE_DEVICE_METRICS", "NCU_SECTIONS", "NCU_REPORT_DIR", "NCU_KERNEL_FILTER", "NCU_REPLAY_MODE")


@pytest.fixture(autouse=True)
def _no_defaults(monkeypatch):
    for name in _VARIABLES:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def ncu(tmp_path_factory, monkeypatch, in_tmp_path):
    return StandInNcu(tmp_path_factory.mktemp("ncu"), monkeypatch)


DETAILS = """\
==PROF== Connected to process 7 (/bin/app)
it said "hello, and never closed its quote
"ID","Process ID","Kernel Name","Block Size","Grid Size","Section Name","Metric Name","Metric Unit","Metric Value",\
"Rule Name"
"""
METRICS = [
    ("Duration", "usecond", "1,250.50"),
    ("SM Frequency", "cycle/nsecond", "1.41"),
    ("Memory Throughput", "%", "85.25"),
    ("Memory Throughput", "Gbyte/second", "900.10"),
    ("Compute (SM) [%]", "%", "40.50"),
    ("Achieved Occupancy", "%", "25"),
    ("Registers Per Thread", "register/thread", "64"),
    ("Static Shared Memory Per Block", "Kbyte/block", "4.10"),
    ("Executed Instructions", "inst", "46,735,872"),
    ("Branch Efficiency", "%", "100"),
    ("L2 Hit Rate", "%", "n/a"),
    *(
        (f"smsp__sass_inst_executed_op_{op}.sum", "inst", count)
        for op, count in zip(
            ("global_ld", "global_st", "shared_ld", "shared_st"), ("524,288", "1,280", "0", "96"), strict=True
        )
    ),
]


@pytest.fixture
def details():
    """A details page of one launch, in the scaled units and labels of an older ncu."""
    start = '"3","7","void f<int, 2>(float *, int)","(32, 4, 1)","(10, 1, 1)","Section",'
    rows = [start + ",".join(f'"{cell}"' for cell in cells) + ",\n" for cells in METRICS]
    return DETAILS + "".join(rows) + start + '"","","","A rule"\n==PROF== Disconnected from process 7\n'
