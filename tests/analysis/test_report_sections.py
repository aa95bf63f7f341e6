"""The report's baselines and networks, and following a run."""

import re
from types import SimpleNamespace


def cells(page, kind):
    table = re.search(rf'<table class="{kind}">.*?</table>', page.read_text(), re.DOTALL)[0]
    return [re.findall(r"<td>(.*?)</td>", row) for row in table.split("<tr>")[2:]]


def test_baselines_are_tabulated_and_drawn(kte, make_cache, tmp_path):
    library = {"library": "<b>BLAS", "call": "gemm", "time": 3.0, "nvml_energy": 0.2}
    rows = [{"x": 1, "time": 2, "nvml_energy": 0.5}, {"x": 2, "time": 4, "nvml_energy": 0.4}]
    page = tmp_path / "r.html"
    assert kte("report", make_cache(rows, baselines=[library]), "-o", page)[0] == 0
    assert cells(page, "baselines") == [["&lt;b&gt;BLAS (gemm)", "3.000", "1.50×", "200.0", "0.50×"]]
    assert '"symbol": "star"' in page.read_text()


def test_a_networks_layers_count_once_for_each_node(kte, make_cache, tmp_path):
    (folder := tmp_path / "net").mkdir()
    for name, ms in (("a", 1), ("b", 2)):
        make_cache([{"x": 1, "time": ms, "energy": 0.1}], f"net/{name}.json", kernel_name=name)
    (folder / "layers.csv").write_text("cache,layer,nodes\na.json,first,3\nb.json,second,1\n")
    (folder / "front.csv").write_text("sum_of_time,sum_of_energy,a.json,b.json\n5,0.4,0,0\n")
    page = tmp_path / "r.html"
    assert kte("report", folder, "-o", page)[0] == 0
    assert cells(page, "layers") == [
        ["first", "3", "1000", "60.0%", "100.0", "75.0%"],
        ["second", "1", "2000", "40.0%", "100.0", "25.0%"],
        ["All nodes", "", "5000", "", "400.0", ""],
    ]
    assert "Sum of energy (mJ)" in page.read_text()
    (folder / "b.json").unlink()
    kte("report", folder, "-o", page)
    assert cells(page, "layers")[-1] == ["All nodes", "", "", "", "", ""]


def test_a_cache_that_is_still_empty_is_waited_for(kte, tmp_path, monkeypatch):
    (cache := tmp_path / "c.json").touch()
    whole = '{"tune_params_keys": ["x"], "cache": {"1": {"x": 1, "time": 2}}}'
    monkeypatch.setattr("kernel_tuner_ext.cli.report.time", SimpleNamespace(sleep=lambda _: cache.write_text(whole)))
    assert kte("report", cache, "-o", tmp_path / "r.html", "--follow", 2)[::2] == (0, "")
    assert "1 configuration" in (tmp_path / "r.html").read_text()


def test_a_running_cache_is_followed_until_it_is_closed(kte, tmp_path, monkeypatch):
    cache, page, seen = tmp_path / "c.json", tmp_path / "r.html", []
    cache.write_text('{"tune_params_keys": ["x"], "cache": {\n')
    steps = ['"1": {"x": 1, "time": 2},\n"2": {"x"', ': 2, "time": 1}}}']

    def grow(_):
        text = page.read_text()
        seen.append((re.search(r"(\d+) configurations", text.partition("<body>")[2])[1], 'equiv="refresh' in text))
        cache.write_text(cache.read_text() + steps.pop(0))

    monkeypatch.setattr("kernel_tuner_ext.cli.report.time", SimpleNamespace(sleep=grow))
    status, _, errors = kte("report", cache, "-o", page, "--follow", 2)
    assert (status, errors, seen) == (0, "", [("0", True), ("1", True)])
    assert "2 configurations" in page.read_text()
    assert 'equiv="refresh' not in page.read_text()
