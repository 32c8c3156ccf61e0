"""Any backbone joins any head."""

import pytest

from helpers import settings, succeed

NARROWED = {"extractor": {"width": 8, "batch_norm": "on"}, "resnet18": {}, "cnn": {"width": 8}, "residual": {"width": 8}}


@pytest.mark.parametrize("head", ["capsules", "linear"])
@pytest.mark.parametrize("backbone", NARROWED)
def test_learns(data, tmp_path, backbone, head):
    chosen = settings(backbone=backbone, head=head, decoder="off", steps=30, batch_size=16, **NARROWED[backbone])
    summary = succeed("train", "--data", data, "--out", tmp_path, "--model", "attention-capsnet", *chosen)
    assert summary["best"]["val_accuracy"] > 0.6
