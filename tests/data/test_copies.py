"""The copies of a picture stay on one side of a split, and pictures that only look alike do not."""

import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageEnhance, ImageOps

import flashcaps
from helpers import patterns, sample_images


def picture(seed, side=64):
    """Smooth colours with a little grain, as a photograph has."""
    random = np.random.default_rng(seed)
    coarse = Image.fromarray(random.integers(30, 240, (6, 6, 3), np.uint8)).resize(
        (side, side), Image.Resampling.BICUBIC
    )
    return Image.fromarray((np.asarray(coarse) + random.normal(0, 3, (side, side, 3))).clip(0, 255).astype(np.uint8))


def saved(image, quality):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file)


def brightened(image, factor):
    return ImageEnhance.Brightness(image).enhance(factor)


def sides_of(images, labels, out):
    flashcaps.train((images, labels), out=out, model="cnn", width=2, steps=1, test_fraction=0.4, quiet=True)
    return pd.read_csv(out / "split.csv")["split"].to_numpy()


CHANGES = {
    "mirrored": ImageOps.mirror,
    "upside down": ImageOps.flip,
    "turned": lambda image: image.rotate(90),
    "turned and brighter": lambda image: brightened(image.rotate(270), 1.4),
    "darker": lambda image: brightened(image, 0.6),
    "burnt out": lambda image: brightened(image, 1.5),
    "gamma": lambda image: image.point(lambda value: 255 * (value / 255) ** 0.6),
    "all at once": lambda image: saved(brightened(ImageOps.mirror(image), 1.3).resize((48, 48)), 80),
}


@pytest.mark.parametrize("change", CHANGES)
def test_an_altered_copy_stays_with_its_picture(tmp_path, change):
    pictures = [picture(seed) for seed in range(40)]
    sides = sides_of([*pictures, *map(CHANGES[change], pictures)], np.arange(80) % 2, tmp_path)
    assert list(sides[:40]) == list(sides[40:])
    assert (sides == "test").sum() == 32


@pytest.mark.parametrize("savings", [9, 70])
def test_any_number_of_savings_stay_together_and_are_known_again(tmp_path, savings):
    images = [saved(picture(seed), 95 - at) for seed in range(10) for at in range(savings)]
    sides = sides_of(images, np.arange(10).repeat(savings) % 2, tmp_path).reshape(10, savings)
    assert (sides == sides[:, :1]).all()
    again = [picture(seed).resize((50, 50)) for seed in range(11)]
    assert flashcaps.evaluate(tmp_path, (again, np.arange(11) % 2))["seen"] == (sides[:, 0] == "train").sum()


def test_eval_leaves_out_mirror_images_of_what_was_learnt(tmp_path):
    pictures = [picture(seed) for seed in range(40)]
    sides = sides_of(pictures, np.arange(40) % 2, tmp_path)
    others = [brightened(ImageOps.mirror(image), 0.8) for image in pictures[::-1]]
    score = flashcaps.evaluate(tmp_path, (others, np.arange(40)[::-1] % 2))
    assert (score["split"], score["count"]) == ("test", (sides == "test").sum())


@pytest.mark.parametrize("classes", [4, 2], ids=["a look for each class", "two looks for each"])
def test_look_alikes_are_no_copies(tmp_path, classes):
    images, looks = patterns(120, side=96)
    sides = sides_of(list(map(Image.fromarray, images[..., 0])), looks % classes, tmp_path)
    assert all(0 < (sides[looks == look] == "test").sum() < 30 for look in range(4))


def test_few_different_garments_are_taken_for_copies(tmp_path):
    flashcaps.train(sample_images("train"), out=tmp_path, model="cnn", width=2, steps=1, val_fraction=0, quiet=True)
    assert flashcaps.evaluate(tmp_path, sample_images("t10k"))["seen"] <= 1
