"""`--weights RUN` starts from what that run knows."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import flashcaps
from helpers import patterns, run, sample_images, write_folders, write_npz

IMAGES, LABELS = (x[np.random.default_rng(0).permutation(1600)] for x in sample_images("train"))
TEST = sample_images("t10k")


def train(data, out, **keywords):
    return flashcaps.train(data, out=out, quiet=True, **keywords)


def config_of(result):
    return json.loads(Path(result["run"], "config.json").read_text())


def a_few_of_each(count):
    rows = np.concatenate([1200 + np.flatnonzero(LABELS[1200:] == label)[:count] for label in range(10)])
    return IMAGES[rows], LABELS[rows]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """Its classes are mere numbers, and it has not seen the last 400 images."""
    data = IMAGES[:1200], LABELS[:1200]
    return train(data, tmp_path_factory.mktemp("run"), model="cnn", width=8, batch_size=32, epochs=5)["run"]


@pytest.mark.parametrize("val_fraction", [0, 0.1])
def test_a_few_new_images_do_not_undo_many(first, tmp_path, val_fraction):
    result = train(a_few_of_each(3), tmp_path, weights=first, val_fraction=val_fraction)
    assert result["weights"]["new"] == []
    assert flashcaps.evaluate(tmp_path, TEST)["accuracy"] > flashcaps.evaluate(first, TEST)["accuracy"] - 0.04


def test_images_of_a_new_kind_are_learnt(first, tmp_path):
    """Two classes change places, which the model is sure enough to get wrong."""
    swapped = np.array([0, 8, 2, 3, 4, 5, 6, 7, 1, 9])
    images, labels = a_few_of_each(20)
    train((images, swapped[labels]), tmp_path, weights=first, val_fraction=0)
    per_class = flashcaps.evaluate(tmp_path, (TEST[0], swapped[TEST[1]]))["per_class"]
    assert min(per_class[1]["recall"], per_class[8]["recall"]) > 0.7


def test_the_first_weights_stay_unless_an_epoch_does_better(first, tmp_path):
    data = write_npz(tmp_path / "data.npz", x=IMAGES, y=LABELS)
    done = run("train", "--data", data, "--weights", first, "--steps", 3, "--lr", 1, "--out", tmp_path / "run")
    assert "the run keeps those" in done.stdout
    kept, given = (load_file(Path(folder, "best.safetensors")) for folder in (tmp_path / "run", first))
    assert all(torch.equal(x, kept[name]) for name, x in given.items() if not name.startswith(("prov", "calib")))


def test_a_pretrained_run_goes_on_as_it_began(photos, backbone, tmp_path):
    began = train(photos, tmp_path / "a", steps=2)
    shutil.rmtree(backbone)
    goes_on = run("train", "--data", photos, "--weights", tmp_path / "a", "--steps", 2, "--out", tmp_path / "b")
    assert "features once" not in goes_on.stderr
    third = train(photos, tmp_path / "c", weights=tmp_path / "b", steps=2)
    assert config_of(third) | {"weights": None} == config_of(began) | {"weights": None}


def test_other_classes_do_as_from_the_bare_backbone(photos, backbone, tmp_path):
    train(photos, tmp_path / "a", steps=20)
    images, labels = patterns(30, classes=3, side=80, channels=3)
    write_folders(tmp_path / "other", images, np.array(["ant", "bee", "cat"])[labels])
    bare, tuned = (
        train(tmp_path / "other", tmp_path / name, weights=x, steps=5)
        for name, x in {"b": "auto", "c": tmp_path / "a"}.items()
    )
    assert tuned["best"] | {"seconds": 0} == bare["best"] | {"seconds": 0}
