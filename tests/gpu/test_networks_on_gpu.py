"""ResNet-18 and MobileNetV2 on a real GPU. `KTE_DRY_RUN=opencl` tries these tests on an OpenCL device instead.

The models are torchvision's where it is installed, and otherwise graphs with the same nodes.
"""

import importlib.util
import json
import os

import pytest

pytest.importorskip("onnx")

import onnx_models

from kernel_tuner_ext.caches import read_document

BACKEND = os.environ.get("KTE_DRY_RUN", "cupy")
pytestmark = [pytest.mark.gpu] if BACKEND == "cupy" else []


def export(name, path):
    if importlib.util.find_spec("torchvision") is None:
        return getattr(onnx_models, name)().save(path)
    import torch
    import torchvision

    torch.onnx.export(
        getattr(torchvision.models, name)().eval(), (torch.zeros(1, 3, 224, 224),), str(path), dynamo=False
    )
    return path


@pytest.mark.parametrize(("name", "nodes", "distinct"), [("resnet18", 23, 18), ("mobilenet_v2", 54, 32)])
def test_every_layer_is_right_and_the_front_is_their_sum(kte, tmp_path, name, nodes, distinct):
    model, options = export(name, tmp_path / "model.onnx"), ["--budget=2", "--no-confirm", "--backend", BACKEND]
    status, text, errors = kte("tune", model, "--cache", tmp_path / "out", "--json", *options)
    assert status == 0, errors
    layers, front = (json.loads(text)[key] for key in ("layers", "front"))
    assert (sum(each["count"] for each in layers), len(layers)) == (nodes, distinct)
    caches = [list(read_document(each["cache"]).rows.values()) for each in layers]
    assert [row["error_reason"] for rows in caches for row in rows if "__error__" in row] == []
    assert list(front[0]["totals"]) == (["time", "nvml_energy"] if BACKEND == "cupy" else ["time"])
    for choice in front:
        for key, total in choice["totals"].items():
            parts = (each["count"] * rows[i][key] for each, rows, i in zip(layers, caches, choice["rows"], strict=True))
            assert total == pytest.approx(sum(parts))


def test_a_log_with_hashed_keys_is_tuned_as_a_network(kte, corpus, tmp_path):
    log, options = (
        corpus / "ansor/logs/ansor_resnet18_hashed.json",
        ["--budget=2", "--no-confirm", "--backend", BACKEND],
    )
    status, text, errors = kte("tune", log, "--cache", tmp_path, "--json", "--hint", "6d012b:window=3", *options)
    assert status == 0, errors
    found = json.loads(text)
    assert (len(found["layers"]), len(found["left_out"]), bool(found["front"])) == (23, 1, True)
    rows = [row for each in found["layers"] for row in read_document(each["cache"]).rows.values()]
    assert [row["error_reason"] for row in rows if "__error__" in row] == []
