"""Embeddings stored by every format version still serve their model. Never regenerate these files."""

import json
from pathlib import Path

import pytest

from helpers import SAMPLE, succeed

HERE = Path(__file__).parent


@pytest.mark.parametrize(("version", "model"), [(2, "v1-infomax")])
def test_finds_and_draws_the_same_neighbours(version, model, tmp_path):
    stored = HERE / f"embedding-v{version}"
    (expected,) = json.loads((stored / "expected.json").read_text())
    arguments = ["--data", stored / "sample.npy", "--topk", 3, "--grid", tmp_path / "grid.png"]
    # The stored origin is relative to the folder that holds the sample.
    (found,) = succeed("neighbors", HERE / model, "sneaker.png", *arguments, cwd=SAMPLE.parent)
    assert found["neighbors"] == [pytest.approx(row, abs=1e-4) for row in expected["neighbors"]]
