"""Any backbone joins any head."""

import math

import pytest
from safetensors import safe_open

from helpers import patterns, settings, succeed, write_npz

NARROWED = {
    "extractor": {"width": 8, "batch_norm": "on"},
    "resnet18": {"stem": "imagenet", "image_size": 32},
    "cnn": {"width": 8},
    "residual": {"width": 8},
    "dinov2": {"blocks": 1, "image_size": 56},
}


@pytest.mark.parametrize("head", ["capsules", "linear", "tokens", "positions"])
@pytest.mark.parametrize("backbone", NARROWED)
def test_learns(data, tmp_path, backbone, head):
    chosen = settings(backbone=backbone, head=head, decoder="off", steps=30, batch_size=16, **NARROWED[backbone])
    summary = succeed("train", "--data", data, "--out", tmp_path, "--model", "attention-capsnet", *chosen)
    assert summary["best"]["val_accuracy"] > 0.6


@pytest.mark.parametrize("variant", ["convnext_tiny", "mobilenetv3_large_100", "resnet50", "inception_v3"])
def test_a_large_backbone_has_its_published_size(tmp_path, variant):
    """timm's counts, without the classifier and what only that uses."""
    backbone, published = {
        "convnext_tiny": ("convnext", 27_818_592),
        "mobilenetv3_large_100": ("mobilenetv3", 2_971_952),
        "resnet50": ("resnet", 23_508_032),
        "inception_v3": ("inception_v3", 21_785_568),
    }[variant]
    chosen = settings(
        backbone=backbone, variant=variant, stem="imagenet", head="tokens", attention="none", steps=1, val_fraction=0
    )
    images, labels = patterns(4, side=32, channels=3)
    succeed(
        "train",
        "--data",
        write_npz(tmp_path / "data.npz", x=images, y=labels),
        "--out",
        tmp_path / "run",
        "--model",
        "attention-capsnet",
        *chosen,
    )
    with safe_open(tmp_path / "run/best.safetensors", "pt") as file:
        names = [
            name
            for name in file.offset_keys()
            if name.startswith(backbone[:6]) and not name.endswith(("mean", "variance"))
        ]
        assert sum(math.prod(file.get_slice(name).get_shape()) for name in names) == published
