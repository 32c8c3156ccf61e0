"""Stored models keep their probabilities, thresholds and labels. Never regenerate these files."""

import json
from pathlib import Path

import pytest

from helpers import SAMPLE, succeed

STORED = sorted(Path(__file__).parent.glob("calibrated-v*/*.safetensors"))


@pytest.mark.parametrize("stored", STORED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_model_predicts_the_same(stored):
    expected = json.loads(stored.with_suffix(".json").read_text())
    (prediction,) = succeed("predict", stored, SAMPLE.parent / "sneaker.png")
    for field in ("scores", "probabilities"):
        assert prediction[field] == pytest.approx(expected.pop(field), abs=1e-4)
    assert {field: prediction[field] for field in expected} == expected
