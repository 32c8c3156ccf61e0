"""Probabilities, and `unknown`."""

import csv

import numpy as np
import pytest

import flashcaps
from helpers import SAMPLE, TINY, patterns, run, sample_images, settings, succeed, write_npz


@pytest.mark.parametrize(
    "model", [TINY, [*settings(model="deep-capsnet", width=8, batch_size=32)]], ids=["cnn", "capsules"]
)
def test_probabilities_follow_how_often_labels_are_right(tmp_path, model):
    """The classes are plain to see, but three labels in ten are wrong."""
    images, labels = patterns(3000, classes=2)
    labels ^= np.random.default_rng(1).random(3000) < 0.3
    data = write_npz(
        tmp_path / "data.npz", x_train=images[:2000], y_train=labels[:2000], x_test=images[2000:], y_test=labels[2000:]
    )
    succeed("train", "--data", data, "--out", tmp_path / "run", "--steps", 40, "--val-fraction", 0.4, *model)
    np.save(tmp_path / "test.npy", images[2000:])
    predictions = succeed("predict", tmp_path / "run", tmp_path / "test.npy")
    assert all(list(row["probabilities"]) == list(row["scores"]) for row in predictions)
    table = np.array([list(row["probabilities"].values()) for row in predictions])
    np.testing.assert_allclose(table.sum(1), 1, atol=1e-5)
    assert table[:, 0].mean() == pytest.approx(0.7, abs=0.05)

    gaps = table[:, 0] - (np.array([int(row["label"]) for row in predictions]) == labels[2000:])
    expected = np.abs(np.bincount((15 * table[:, 0]).astype(int), gaps)).sum() / 1000
    assert succeed("eval", tmp_path / "run", "--data", data)["calibration_error"] == pytest.approx(expected, abs=1e-3)


def test_other_images_are_unknown(tmp_path):
    images, labels = patterns(600, channels=3)
    data = write_npz(tmp_path / "data.npz", x=images[:400], y=labels[:400])
    succeed("train", "--data", data, "--out", tmp_path / "run", "--steps", 60, "--val-fraction", 0.3, *TINY)

    def unknown(images):
        np.save(tmp_path / "images.npy", images)
        return np.mean([row["unknown"] for row in succeed("predict", tmp_path / "run", tmp_path / "images.npy")])

    assert unknown(images[400:]) <= 0.05
    assert unknown(np.random.default_rng(2).integers(0, 256, (50, 16, 16, 3), np.uint8)) >= 0.95
    assert "unlike the training images" in run("predict", tmp_path / "run", tmp_path / "images.npy").stdout


@pytest.mark.parametrize("count", [12, 30, 100])
def test_a_handful_of_validation_images_does_not_make_noise_or_blanks_known(tmp_path, count):
    images, labels = sample_images("train")
    flashcaps.train((images[:count], labels[:count] % 2), out=tmp_path, model="cnn", width=8, steps=30, quiet=True)
    model, random = flashcaps.load(tmp_path), np.random.default_rng(0)
    blanks = np.ones((4, 28, 28)) * np.array([0, 60, 128, 255])[:, None, None]
    odd = [
        blanks,
        blanks + random.normal(0, 2, blanks.shape),
        random.integers(0, 256, (20, 28, 28)),
        random.normal(128, 40, (20, 28, 28)),
    ]
    assert all(row["unknown"] for row in model.predict(np.concatenate(odd).clip(0, 255).astype(np.uint8)))
    assert np.mean([row["unknown"] for row in model.predict(images[-300:])]) < 0.3


def test_without_held_out_images_both_are_null(data, tmp_path):
    succeed("train", "--data", data, "--out", tmp_path, "--steps", 1, "--val-fraction", 0, *TINY)
    for model in (tmp_path, SAMPLE.parents[1] / "tests/formats/v1"):
        (prediction,) = succeed("predict", model, SAMPLE.parent / "sneaker.png")
        assert (prediction["probabilities"], prediction["unknown"]) == (None, None)
        (row,) = csv.DictReader(run("predict", model, SAMPLE.parent / "sneaker.png", "--csv").stdout.splitlines())
        assert (row["probability"], row["unknown"]) == ("", "")
