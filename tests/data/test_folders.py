"""Folders as people keep them, and the cache of their images."""

import os
import re
import shutil
import unicodedata
import zipfile

import numpy as np
import pytest
from PIL import Image

from helpers import NARROW, fail, patterns, run, succeed, write_folders

IMAGES, LABELS = patterns(12, classes=2)
NAMES = np.array(["café au lait", "猫"])


@pytest.fixture
def photos(tmp_path):
    write_folders(tmp_path / "photos", IMAGES, NAMES[LABELS])
    return tmp_path / "photos"


def test_clutter_changes_nothing(photos):
    clean = run("inspect", photos, "--json")
    for name in (".DS_Store", "notes.txt", "results.csv", "test_scores.npy", "猫/Thumbs.db", "猫/._0001.png"):
        (photos / name).write_text("clutter")
    for name in ("__MACOSX/猫", ".ipynb_checkpoints", "猫/.thumbnails"):
        shutil.copytree(photos / NAMES[0], photos / name)
    (photos / "empty").mkdir()
    (photos / "猫/loop").symlink_to(photos)
    (photos / "猫/0001.png").rename(photos / "猫/写真 [1].PNG")
    messy = run("inspect", photos, "--json")
    assert (messy.stdout, messy.stderr) == (clean.stdout, "")


def test_a_zip_keeps_its_names_in_any_locale(photos, tmp_path):
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        for path in photos.glob("*/*"):
            archive.write(path, path.relative_to(tmp_path))
    assert succeed("inspect", tmp_path / "photos.zip", env=os.environ | {"LC_ALL": "C"})["classes"] == list(NAMES)


def test_classes_are_matched_by_name_between_splits(tmp_path):
    write_folders(tmp_path / "TRAIN", IMAGES, NAMES[LABELS])
    write_folders(tmp_path / "Valid", IMAGES[:2], ["猫", "猫"])
    write_folders(tmp_path / "test", IMAGES[:1], [unicodedata.normalize("NFD", NAMES[0])])  # As macOS spells it.
    assert succeed("inspect", tmp_path)["class_counts"] == {"train": [6, 6], "val": [0, 2], "test": [1, 0]}


@pytest.mark.parametrize(("train", "test"), [("TrainingSet", "eval"), ("train2017", "test1"), ("train/Train", "test")])
def test_other_names_of_splits(tmp_path, train, test):
    write_folders(tmp_path / train, IMAGES, LABELS)
    write_folders(tmp_path / test, IMAGES[:2], LABELS[:2])
    write_folders(tmp_path / "val", IMAGES[:2], ["val", "val"])  # Unzipped into a folder of its own name.
    assert succeed("inspect", tmp_path)["class_counts"] == {"train": [6, 6], "test": [1, 1]}


def test_looks_inside_a_wrapping_whatever_is_beside_it(photos, tmp_path):
    expected = succeed("inspect", photos)
    (tmp_path / "meta").mkdir()
    (tmp_path / "meta/README.txt").write_text("notes")
    shutil.make_archive(tmp_path / "meta/photos", "zip", photos)
    assert succeed("inspect", tmp_path) == succeed("inspect", tmp_path / "meta") == expected


def test_no_picture_is_passed_over_in_silence(photos):
    shutil.copy(photos / "猫/0001.png", photos / "猫/download")
    Image.new("L", (16, 16)).save(photos / "猫/raw.dng", "TIFF")
    summary = succeed("inspect", photos)
    assert (summary["splits"], [image["path"] for image in summary["unreadable"]]) == ({"train": 13}, ["猫/raw.dng"])


def test_a_class_may_be_called_train(tmp_path):
    write_folders(tmp_path, IMAGES, np.array(["bus", "train"])[LABELS], "{label}/2020/{index}.png")
    assert succeed("inspect", tmp_path)["classes"] == ["bus", "train"]


@pytest.mark.parametrize("name", ["{index}.png", "t{label}/{index}.png"])
def test_says_when_there_are_no_labels(tmp_path, name):
    write_folders(tmp_path, IMAGES, np.array(["rain", "est"])[LABELS], name)
    assert "images but no labels" in fail("inspect", tmp_path)


def test_an_unreadable_image_is_named_on_every_run(photos, tmp_path):
    (photos / "猫/bad.jpg").write_bytes(b"\xff\xd8\xff broken")
    for out in ("first", "second"):
        result = run("train", "--data", photos, "--out", tmp_path / out, "--steps", 1, *NARROW)
        assert result.returncode == 0
        assert re.search(r"bad.jpg cannot be decoded: .*(?i:jpeg).*; skipped", result.stderr)
    assert [image["path"] for image in succeed("inspect", photos)["unreadable"]] == ["猫/bad.jpg"]
    assert "bad.jpg" in fail("train", "--data", photos, "--out", tmp_path / "strict", "--strict")
    assert "bad.jpg" in fail("eval", tmp_path / "first", "--data", photos, "--strict")


def test_mixed_sizes_and_colours_train_in_colour(photos, tmp_path):
    Image.new("RGB", (300, 200), "red").save(photos / "猫/red.jpg")
    assert succeed("inspect", photos)["shapes"] == {"16x16x1": 12, "200x300x3": 1}
    succeed("train", "--data", photos, "--out", tmp_path / "run", "--steps", 1, "--val-fraction", 0, *NARROW)
    preprocessing = succeed("inspect", tmp_path / "run")["preprocessing"]
    assert (preprocessing["height"], preprocessing["channels"]) == (16, 3)


def test_lists_identical_images_in_two_splits(tmp_path):
    write_folders(tmp_path, IMAGES, LABELS, "train/{label}/{index}.png")
    write_folders(tmp_path, [IMAGES[4], 255 - IMAGES[5]], [0, 1], "test/{label}/{index}.bmp")
    (same,) = succeed("inspect", tmp_path)["duplicates"]
    assert same == [{"path": "test/0/0.bmp", "split": "test"}, {"path": "train/0/4.png", "split": "train"}]
    assert "test/0/0.bmp (test) = train/0/4.png (train)" in run("inspect", tmp_path).stdout


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FLASHCAPS_DATA", str(tmp_path / "cache"))
    return lambda: [path for path in (tmp_path / "cache/images").iterdir() if path.suffix != ".lock"]


def test_the_cache_is_written_once(photos, cache, tmp_path):
    (photos / "猫/bad.png").touch()
    succeed("inspect", photos)
    (file,) = cache()
    written = file.stat()
    succeed("train", "--data", photos, "--out", tmp_path / "run", "--steps", 1, *NARROW)
    succeed("eval", tmp_path / "run", "--data", photos)
    assert (cache(), file.stat().st_ino, file.stat().st_mtime_ns) == ([file], written.st_ino, written.st_mtime_ns)


def test_the_cache_notices_a_change_that_keeps_size_and_time(tmp_path):
    paths = write_folders(tmp_path, IMAGES // 2, LABELS, "{label}/{index}.pgm")
    assert succeed("inspect", tmp_path)["value_range"][1] < 200
    before = (tmp_path / paths[0]).stat()
    Image.new("L", (16, 16), 200).save(tmp_path / paths[0])
    os.utime(tmp_path / paths[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert succeed("inspect", tmp_path)["value_range"][1] == 200
    (tmp_path / paths[0]).unlink()
    assert succeed("inspect", tmp_path)["splits"] == {"train": 11}


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-8], lambda b: b[8:], lambda b: b[:-30] + b"x" + b[-29:], lambda b: b""]
)
def test_a_damaged_cache_is_made_again(photos, cache, damage):
    expected = succeed("inspect", photos)
    (file,) = cache()
    file.write_bytes(damage(file.read_bytes()))
    assert succeed("inspect", photos) == expected


def test_says_how_to_move_a_cache_that_cannot_be_written(photos, monkeypatch):
    monkeypatch.setenv("FLASHCAPS_DATA", str(photos / "猫/0001.png"))
    assert "set FLASHCAPS_DATA" in fail("inspect", photos)
