"""`explain` points at what tells the classes apart."""

import numpy as np
import pytest
from PIL import Image

from helpers import SAMPLE, fail, settings, succeed, write_npz


@pytest.mark.parametrize("head", ["tokens", "linear", "capsules"])
def test_the_peak_lies_on_the_object(tmp_path, head):
    """A red, green or blue square, anywhere on grey noise. Of two classes, one could be known by an absence."""
    random = np.random.default_rng(0)
    images = random.integers(80, 140, (140, 40, 40, 1), np.uint8).repeat(3, 3)
    corners, labels = random.integers(0, 29, (140, 2)), np.arange(140) % 3
    for image, (top, left), label in zip(images, corners, labels, strict=True):
        image[top : top + 12, left : left + 12, label] = 255
    data = write_npz(tmp_path / "data.npz", x=images[20:], y=labels[20:])
    chosen = settings(
        model="attention-capsnet", width=8, batch_norm="on", head=head, attention="none", steps=60, batch_size=16
    )
    succeed(
        "train", "--data", data, "--out", tmp_path / "run", *chosen, *settings(decoder="off", primary_types=4, grid=1)
    )
    np.save(tmp_path / "new.npy", images[:20])
    found = succeed("explain", tmp_path / "run", tmp_path / "new.npy", "--out", tmp_path / "where.png")
    assert [int(row["label"]) for row in found] == list(labels[:20])
    offsets = 40 * np.array([row["peak"][::-1] for row in found]) - (corners[:20] + 6)
    assert (np.abs(offsets).max(1) <= 6 + 4).mean() >= 0.9  # Within a cell of the map from the square.
    assert Image.open(tmp_path / "where.png").height == 20 * (80 + 4)


def test_every_stored_model_is_explained(tmp_path):
    for config in (SAMPLE.parents[1] / "tests/formats").glob("*/config.json"):
        (found,) = succeed(
            "explain", config.parent, SAMPLE.parent / "sneaker.png", "--label", "Bag", "--out", tmp_path / "a.png"
        )
        assert found["label"] == "Bag"
        assert 0 <= np.min(found["map"]) <= np.max(found["map"]) <= 1


def test_wrong_calls(fashion_run, tmp_path):
    image = SAMPLE.parent / "sneaker.png"
    assert "did you mean 'Sandal'" in fail(
        "explain", fashion_run, image, "--label", "sandal", "--out", tmp_path / "a.png", code=2
    )
    Image.open(image).save(tmp_path / "mine.png")
    assert "mine.png" in fail("explain", fashion_run, image, "--out", tmp_path / "mine.png")
