"""The data sets that are generated from another."""

import json

import numpy as np
import pytest
from PIL import Image

from helpers import SAMPLE, SMALL_DEFAULT, fail, patterns, succeed, write_idx


@pytest.fixture
def generate(tmp_path, monkeypatch):
    """Gives the arrays of a generated data set, by name."""
    monkeypatch.setenv("FLASHCAPS_DATA", str(tmp_path / "cache"))

    def arrays(data):
        succeed("inspect", data)
        newest = max((tmp_path / "cache").rglob("classes.npy"), key=lambda path: path.stat().st_mtime_ns)
        return {path.stem: np.load(path).squeeze() for path in newest.parent.iterdir()}

    return arrays


def write_digits(folder, images, labels, tested):
    write_idx(folder, images[:-tested], labels[:-tested].astype(np.int32))
    return write_idx(folder, images[-tested:], labels[-tested:].astype(np.int32), "t10k")


def moments(image):
    """The ink, its centre as (x, y), and its covariance."""
    places = np.mgrid[: len(image), : len(image)][::-1].reshape(2, -1)
    ink = image.ravel().astype(float)
    return ink.sum(), places @ ink / ink.sum(), np.cov(places, aweights=ink, ddof=0)


def test_affine_digits_train_unwarped_and_test_on_warps_of_the_stated_ranges(generate, tmp_path):
    bars = np.zeros((54, 28, 28), np.uint8)
    bars[:, 4:24, 12:16] = 150 + np.arange(54)[:, None, None]
    made = generate(f"affnist:{write_digits(tmp_path / 'bars', bars, np.arange(54) % 3, 30)}")
    assert np.array_equal(made["train_images"], np.pad(bars[:22], [(0, 0), (6, 6), (6, 6)]))
    assert made["val_images"].max((1, 2)).tolist() == [172, 173] * 2
    assert made["test_labels"].tolist() == (np.arange(24, 54) % 3).tolist() * 32
    assert len(np.unique(made["test_images"], axis=0)) == 32 * 30
    assert (made["test_groups"].reshape(32, 30) == made["test_groups"][:30]).all()

    inks, centres, spreads = map(np.array, zip(*map(moments, made["test_images"]), strict=True))
    areas = inks / np.tile(bars[24:].sum((1, 2)), 32)
    assert 0.8**2 - 0.05 < areas.min() < 0.72 < 1.35 < areas.max() < 1.2**2 + 0.05
    # The greatest lean has all of the rotation, the shear and the two scales.
    leans = np.abs(spreads[:, 0, 1] / spreads[:, 1, 1])
    assert 0.55 < leans.max() < (np.tan(np.radians(20)) + 0.2) * 1.2 / 0.8
    assert (centres.min(0) < 12).all()
    assert (centres.max(0) > 27).all()

    small = generate(f"affnist-small:{tmp_path / 'bars'}")
    assert np.array_equal(small["test_images"], made["test_images"][:30])


def test_overlapping_digits_are_two_of_one_split_and_of_two_classes(generate, tmp_path):
    dots = np.zeros((120, 28, 28), np.uint8)
    dots[:, 10, 12] = 136 + np.arange(120)
    made = generate(f"multimnist:{write_digits(tmp_path / 'dots', dots, np.arange(120) % 4, 24)}")
    for split, copies, own in (("train", 8, range(88)), ("val", 2, range(88, 96)), ("test", 10, range(96, 120))):
        images, labels = made[f"{split}_images"], made[f"{split}_labels"]
        assert images.shape == (copies * len(own), 36, 36)
        assert (labels.sum(1) == 2).all()
        for image, present in zip(images, labels, strict=True):
            digits = image[image > 0].astype(int) - 136
            if len(digits) == 1:  # They coincide, and their sum is clipped.
                assert image.max() == 255
            else:
                assert set(digits) <= set(own)
                assert sorted(digits % 4) == np.flatnonzero(present).tolist()
    rows, columns = np.nonzero(made["train_images"].any(0))
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (10, 18, 12, 20)


def test_new_viewpoints_hold_out_both_objects_and_elevations(generate, tmp_path):
    (tmp_path / "eth/maps").mkdir(parents=True)
    for kind, name in enumerate(["cow", "dog"]):
        for number in range(1, 11):
            for angle in (0, 45, 90):
                image = Image.new("RGB", (64, 64), (100 * kind, 20 * number, angle))
                image.save(tmp_path / f"eth/{name}{number}-{angle:03}-000.png")
                image.convert("L").save(tmp_path / f"eth/maps/{name}{number}-{angle:03}-000-map.png")
    made = generate(f"eth80:{tmp_path / 'eth'}")
    assert made["classes"].tolist() == [b"cow", b"dog"]
    for split, numbers, angles in (
        ("train", {1, 2, 3, 4, 5}, {90}),
        ("val", {6, 7}, {0, 45}),
        ("test", {8, 9, 10}, {0, 45}),
    ):
        red, green, blue = made[f"{split}_images"][:, 24, 24].T
        assert (set(green // 20), set(blue)) == (numbers, angles)
        assert np.array_equal(red // 100, made[f"{split}_labels"])


def test_follows_a_change_of_its_source(generate, tmp_path):
    images, labels = patterns(60, side=28)
    data = f"affnist-small:{write_digits(tmp_path / 'digits', images, labels, 12)}"
    before = generate(data)["train_images"]
    write_digits(tmp_path / "digits", 255 - images, labels, 12)
    assert np.array_equal(generate(data)["train_images"][:, 6:-6, 6:-6], 255 - before[:, 6:-6, 6:-6])


def test_a_recipe_generates_from_a_copy_and_its_run_is_found_from_anywhere(tmp_path):
    recipe = {"data": "multimnist-small", "model": "cnn", "width": 8, "steps": 20, "batch_size": 32, "val_fraction": 0}
    (tmp_path / "pairs.json").write_text(json.dumps(recipe))
    (tmp_path / "copy").symlink_to(SAMPLE)
    (row,) = succeed("reproduce", "pairs.json", "--data", "copy", cwd=tmp_path)
    record = json.loads((tmp_path / "results/pairs.json").read_text())
    assert (record["dataset"], record["ranked_accuracy"]) == ("multimnist-small", row["mean"])
    assert record["accuracy"] < record["ranked_accuracy"]
    stored = json.loads((tmp_path / "runs/pairs/config.json").read_text())["data"]
    assert stored == f"multimnist-small:{SAMPLE.resolve()}"
    assert succeed("eval", tmp_path / "runs/pairs", "--data", stored)["ranked_accuracy"] == row["mean"]


def test_says_what_its_source_lacks(data, tmp_path):
    assert "give it as eth80:FOLDER" in fail("train", "--data", "eth80", *SMALL_DEFAULT, code=2, cwd=tmp_path)
    assert "has no views of ETH-80" in fail("inspect", f"eth80:{tmp_path}")
    assert "needs a train and a test split" in fail("inspect", f"affnist:{data}")
    assert "No such file" in fail("inspect", f"affnist:{tmp_path / 'absent'}")
