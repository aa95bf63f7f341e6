"""The race for a front, at a tiny size, on the CPU with an emulated sensor."""

import json

import pytest
from support import run_script, write_log


@pytest.mark.slow
def test_a_replay_is_charged_stocks_times_and_our_time_includes_confirmation(tmp_path):
    log = write_log(tmp_path / "log.json", "matmul:16,8,24", [(1, 4, 2, 1, 1, 4, 1, 3, 4, 2, 4, 2, 16)])
    options = "--size 60 --most 2 --seeds 2 --our-seconds 200 --lang opencl --stand-in"
    assert "stock: 2 configurations" in run_script("benchmarks/front_race.py", log, *options.split(), cwd=tmp_path)
    result = json.loads((tmp_path / "out/race.json").read_text())
    real, replayed, *ours = result["runs"]
    charged = json.loads((tmp_path / "out/race_stock_seconds.json").read_text())
    assert all(at == charged[count - 1] for run in (real, replayed) for at, count, _ in run["curve"])
    assert result["goal"] == min(max(volume for *_, volume in run["curve"]) for run in (real, replayed))
    assert len(ours) == 2 and all((run["confirming_s"] > 1) == bool(run["rows"]) for run in ours)
    assert result["emulated"]
