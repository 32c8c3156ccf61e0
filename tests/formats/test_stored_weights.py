"""Shipped weights of every format version still start a run. Never regenerate these files."""

from pathlib import Path

import torch
from safetensors.torch import load_file

from helpers import SAMPLE, settings, succeed


def test_weights_of_version_1_load_unchanged(tmp_path):
    stored = Path(__file__).parent / "weights-v1/first-layer.safetensors"
    chosen = settings(freeze="on", steps=1, limit=20, stages=1, grid=2, decoder="off")
    summary = succeed("train", "--data", SAMPLE, "--weights", stored, "--out", tmp_path, *chosen)
    assert summary["weights"]["loaded"] == ["input", "extractor.0.0"]
    model = load_file(tmp_path / "last.safetensors")
    assert all(torch.equal(model[name], tensor.float()) for name, tensor in load_file(stored).items())
