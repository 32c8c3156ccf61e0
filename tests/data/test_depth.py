"""Images with more than eight bits, or more than three bands."""

import numpy as np
import pytest
import tifffile

from helpers import NARROW, TINY, fail, patterns, run, score_table, succeed, write_folders, write_npz

SETTINGS = ["--steps", 60, "--val-fraction", 0.25, *NARROW]


@pytest.mark.slow
def test_learns_from_the_lowest_bits_of_an_x_ray(tmp_path):
    """The classes differ by less than one level of eight bits, and the images are large enough to be resized."""
    images, labels = patterns(120, side=72)
    images = 2100 + images.astype(np.uint16) // 2
    paths = write_folders(tmp_path / "data", images, labels)
    summary = succeed("train", "--data", tmp_path / "data", "--out", tmp_path / "run", *SETTINGS)
    assert summary["best"]["val_accuracy"] > 0.9
    assert succeed("inspect", tmp_path / "run")["preprocessing"]["range"] == [2100, 2227]
    predictions = succeed("predict", tmp_path / "run", *(tmp_path / "data" / path for path in paths[:8]))
    assert [int(row["label"]) for row in predictions] == list(labels[:8])


@pytest.mark.slow
def test_learns_from_a_faint_band_among_a_hundred(tmp_path):
    signal, labels = patterns(160, channels=10)
    images = np.full((160, 16, 16, 100), -40, np.float32)
    images[..., 0] = np.random.default_rng(0).normal(0, 100, (160, 16, 16))
    images[..., 90:] = signal * 1e-3
    data = write_npz(tmp_path / "data.npz", x=images, y=labels)
    assert succeed("train", "--data", data, "--out", tmp_path / "run", *SETTINGS)["best"]["val_accuracy"] > 0.9


def test_a_tiff_keeps_all_its_bands(tmp_path):
    images, labels = patterns(8, classes=2, channels=5)
    images = images.astype(np.uint16) * 9
    for index, label in enumerate(labels):
        (tmp_path / f"data/{label}").mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(tmp_path / f"data/{label}/{index}.tif", images[index], photometric=1, planarconfig="contig")
    succeed("train", "--data", tmp_path / "data", "--out", tmp_path / "run", "--steps", 1, *NARROW)
    np.save(tmp_path / "first.npy", images[0])
    file, array = score_table(succeed("predict", tmp_path / "run", tmp_path / "data/0/0.tif", tmp_path / "first.npy"))
    np.testing.assert_allclose(file, array, atol=1e-6)
    (photo,) = write_folders(tmp_path, *patterns(1), "photo.png")
    assert "photo.png has 1 channels, and the model takes 5" in fail("predict", tmp_path / "run", tmp_path / photo)


@pytest.mark.parametrize(("scale", "warns"), [(np.uint16(16), True), (np.uint16(257), False), (-3.0, True)])
def test_warns_of_another_scale_than_the_model_s(fashion_run, tmp_path, scale, warns):
    np.save(tmp_path / "query.npy", patterns(3)[0] * scale)
    result = run("predict", fashion_run, tmp_path / "query.npy")
    assert (result.returncode, "check their depth" in result.stderr) == (0, warns)


def range_after_training(folder, images, *arguments):
    folder.mkdir()
    data = write_npz(folder / "data.npz", x=images, y=patterns(len(images))[1])
    summary = succeed("train", "--data", data, "--out", folder / "run", "--steps", 40, *TINY, *arguments)
    return succeed("inspect", folder / "run")["preprocessing"]["range"], summary["best"]["val_accuracy"]


@pytest.mark.parametrize(
    ("where", "value"),
    [
        (np.s_[:3, 0, 0], -3.4028235e38),
        (np.s_[:, 5, 5], 65535),
        (np.s_[:, :4], -9999),
        (np.s_[:2], -9999),
        (np.s_[:4, 0, :3, 0], [5e4, 6e4, 7e4]),
    ],
    ids=["least-float", "hot-pixel", "border", "whole-images", "spikes"],
)
def test_outliers_do_not_set_the_range(tmp_path, where, value):
    images = patterns(120)[0] * np.float32(16) + 8
    images[where] = value
    found, accuracy = range_after_training(tmp_path / "a", images)
    assert (found, accuracy > 0.9) == ([8, 4088], True)


def test_sparse_bright_spots_are_no_outliers(tmp_path):
    images = patterns(120)[0].astype(np.uint16)
    images[:, 3, 3, 0] = 3000 + 1000 * patterns(120)[1]
    assert range_after_training(tmp_path / "a", images)[0] == [0, 6000]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [(16, 8, [0, 4080]), (257, 30, []), (2, 16, [0, 4080])],
    ids=["kept", "usual", "far"],
)
def test_fine_tuning_keeps_the_range_that_most_pixels_fit(tmp_path, first, second, expected):
    images = patterns(120)[0].astype(np.uint16)
    range_after_training(tmp_path / "a", images * first)
    assert range_after_training(tmp_path / "b", images * second, "--weights", tmp_path / "a/run")[0] == expected
