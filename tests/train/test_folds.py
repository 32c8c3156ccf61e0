"""Folds fix their data, their weights and their division once."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import dinov2
import flashcaps
from helpers import TINY, fail, patterns, succeed, write_folders, write_npz

IMAGES, LABELS = patterns(90, classes=3)
SMALL = {"model": "cnn", "width": 4, "epochs": 1, "folds": 3, "quiet": True}


def test_a_class_within_one_group_is_refused_before_the_first(tmp_path):
    patients = np.where(LABELS == 2, 99, np.arange(90) // 6)
    data = write_npz(tmp_path / "data.npz", x=IMAGES, y=LABELS, subject=patients)
    assert "of 5 cannot run" in fail("train", "--data", data, "--folds", 5, "--out", tmp_path / "run", *TINY)
    assert not (tmp_path / "run").exists()


def test_images_that_arrive_meanwhile_are_in_no_fold(tmp_path):
    paths = write_folders(tmp_path / "data", IMAGES[:60], LABELS[:60])

    def add_images(_):
        write_folders(tmp_path / "data", IMAGES[60:], LABELS[60:], "{label}/new{index}.png")

    result = flashcaps.train(tmp_path / "data", out=tmp_path / "run", on_epoch=add_images, **SMALL)
    assert sorted(pd.read_csv(result["predictions"])["path"]) == sorted(paths)
    shutil.rmtree(tmp_path / "run/fold-3")
    assert "the data has changed" in fail("train", "--resume", tmp_path / "run")


def test_later_folds_take_the_same_weights_or_none_start(photos, backbone, tmp_path):
    whole = flashcaps.train(photos, out=tmp_path / "run", folds=2, steps=2)
    shutil.rmtree(tmp_path / "run/fold-2")
    copy = shutil.move(backbone, tmp_path / "copy")
    assert "HF_HUB_OFFLINE" in fail("train", "--resume", tmp_path / "run")
    dinov2.write(backbone)
    (backbone / "preprocessor_config.json").write_text(json.dumps(dinov2.PROCESSOR | {"image_mean": [0, 0, 0]}))
    assert "the weights have changed" in fail("train", "--resume", tmp_path / "run")
    resumed = succeed("train", "--resume", tmp_path / "run", "--weights", copy)
    assert resumed["folds"][1]["best"] | {"seconds": 0} == whole["folds"][1]["best"] | {"seconds": 0}


def test_a_time_gives_every_fold_the_same_length(tmp_path):
    result = flashcaps.train((IMAGES, LABELS), out=tmp_path, **SMALL | {"epochs": None, "time": "5s"})
    assert len({fold["steps"] for fold in result["folds"]}) == 1


@pytest.mark.parametrize("flags", [["--set", "seed=1"], ["--weights", "none"]])
def test_resuming_changes_no_setting(tmp_path, flags):
    flashcaps.train((IMAGES, LABELS), out=tmp_path, **SMALL)
    shutil.rmtree(tmp_path / "fold-1")
    assert "--resume" in fail("train", "--resume", tmp_path, *flags, code=2)
