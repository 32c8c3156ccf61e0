"""Stored models of each task and kind of input keep their answers. Never regenerate these files."""

import json
import lzma
from pathlib import Path

import pytest
from torch.utils._pytree import tree_leaves

from helpers import SAMPLE, succeed

STORED = sorted(Path(__file__).parent.glob("heads-v*/*.safetensors.xz"))


@pytest.mark.parametrize("stored", STORED, ids=lambda path: f"{path.parent.name}/{path.name.split('.')[0]}")
def test_model_answers_the_same(stored, tmp_path):
    expected = json.loads(stored.with_name(stored.name.split(".")[0] + ".json").read_text())
    (tmp_path / stored.stem).write_bytes(lzma.decompress(stored.read_bytes()))
    sample = stored.with_name("tone.wav") if stored.name.startswith("signals") else SAMPLE.parent / "sneaker.png"
    (prediction,) = succeed("predict", tmp_path / stored.stem, sample)
    # The backbone's integers round a little differently on another CPU.
    for found, stored_value in zip(
        tree_leaves({key: prediction[key] for key in expected}), tree_leaves(expected), strict=True
    ):
        assert found == (
            pytest.approx(stored_value, abs=2e-3, rel=2e-3) if isinstance(stored_value, float) else stored_value
        )
