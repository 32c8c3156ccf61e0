"""A folder that grows or moves: what is computed again, and what the run says has changed."""

import os
import re
import shutil

import numpy as np
import pytest
from safetensors.torch import load_file

import flashcaps
from helpers import NARROW, TINY, patterns, run, score_table, succeed, write_folders

pytestmark = pytest.mark.usefixtures("backbone")


def computed(*arguments):
    result = run("train", *arguments)
    assert result.returncode == 0, result.stderr
    return sum(map(int, re.findall(r"features once, for (\d+)", result.stderr)))


def feature_files(tmp_path):
    """A file that is written anew gets a new inode."""
    return {file: file.stat().st_ino for file in tmp_path.glob("cache/features/*/*")}


def test_only_new_images_are_computed(tmp_path):
    images, labels = patterns(60, side=72, channels=3)
    write_folders(tmp_path / "first", images[:40], labels[:40])
    assert computed("--data", tmp_path / "first", "--out", tmp_path / "a") == 40
    write_folders(tmp_path / "second", images[::-1], 3 - labels[::-1], "{label}/other-{index}.png")
    assert computed("--data", tmp_path / "second", "--out", tmp_path / "b") == 20
    kept = feature_files(tmp_path)
    succeed("predict", tmp_path / "a", tmp_path / "second")
    succeed("eval", tmp_path / "b", "--data", tmp_path / "first", "--split", "all")
    assert len(kept) == 60
    assert feature_files(tmp_path) == kept


@pytest.mark.parametrize("side", [72, 512])
def test_kept_features_predict_as_fresh_ones_do(photos, tmp_path, side):
    succeed("train", "--data", photos, "--out", tmp_path / "run")
    images, labels = patterns(20, side=side, channels=3)
    write_folders(tmp_path / "new", 255 - images, labels)
    fresh = succeed("predict", tmp_path / "run", tmp_path / "new")
    assert len(feature_files(tmp_path)) == 80
    assert succeed("predict", tmp_path / "run", tmp_path / "new") == fresh
    alone = [flashcaps.load(tmp_path / "run").predict(fresh[0]["path"])[0]]
    assert score_table(alone) == pytest.approx(score_table(fresh[:1]), abs=1e-6)
    assert computed("--data", tmp_path / "new", "--out", tmp_path / "next") == 0

    for at, file in enumerate(feature_files(tmp_path)):
        contents = file.read_bytes()
        file.write_bytes(contents[:-9] if at % 2 else contents[:99] + bytes(99) + contents[198:])
    assert succeed("predict", tmp_path / "run", tmp_path / "new") == fresh
    assert computed("--data", photos, "--out", tmp_path / "again") == 60


def test_large_photographs_that_have_moved_give_the_same_model(tmp_path):
    write_folders(tmp_path / "here", *patterns(12, side=520, channels=3))
    succeed("train", "--data", tmp_path / "here", "--out", tmp_path / "a")
    shutil.move(tmp_path / "here", tmp_path / "there")
    shutil.rmtree(tmp_path / "cache/features")
    succeed("train", "--data", tmp_path / "there", "--out", tmp_path / "b")
    first, second = (load_file(tmp_path / name / "best.safetensors") for name in "ab")
    assert all(first[name].equal(second[name]) for name in first)


def test_predicting_needs_no_cache_and_leaves_no_trace_of_arrays(photos, tmp_path, monkeypatch):
    succeed("train", "--data", photos, "--out", tmp_path / "run")
    usual = succeed("predict", tmp_path / "run", photos)
    flashcaps.load(tmp_path / "run").predict(255 - patterns(20, side=72, channels=3)[0])
    assert len(feature_files(tmp_path)) == 60
    monkeypatch.setenv("FLASHCAPS_DATA", os.devnull)
    assert succeed("predict", tmp_path / "run", photos) == usual


def test_the_cache_drops_the_features_that_have_gone_unused(photos, tmp_path, monkeypatch):
    succeed("train", "--data", photos, "--out", tmp_path / "run")
    old = feature_files(tmp_path)
    images, labels = patterns(20, side=72, channels=3)
    write_folders(tmp_path / "new", 255 - images, labels)
    monkeypatch.setenv("FLASHCAPS_DATA_GIB", "0")
    succeed("train", "--data", tmp_path / "new", "--out", tmp_path / "next")
    assert len(feature_files(tmp_path)) == 20
    assert not feature_files(tmp_path).keys() & old.keys()


def test_an_update_says_what_has_changed(tmp_path):
    images, labels = patterns(80, side=72, channels=3)
    names = np.array(["a", "b", "c", "new"])[labels]
    first, second = (np.arange(80) < 60) & (labels < 3), np.arange(80) >= 4
    write_folders(tmp_path / "first", images[first], names[first])
    write_folders(tmp_path / "second", images[second], names[second])
    assert "changes" not in succeed("train", "--data", tmp_path / "first", "--out", tmp_path / "a")
    update = "train", "--data", tmp_path / "second", "--weights", tmp_path / "a"
    changes = succeed(*update, "--out", tmp_path / "b")["changes"]
    assert (changes["new_images"], changes["gone_images"], changes["count"]) == (34, 3, 76)
    assert (changes["new_classes"], changes["gone_classes"]) == (["new"], [])
    assert (changes["accuracy_before"], changes["accuracy_after"]) == (0.75, 1)
    assert [row["recall_before"] for row in changes["per_class"]] == [1, 1, 1, None]
    assert succeed("train", "--resume", tmp_path / "b")["changes"] == changes
    assert "new classes: new" in run(*update, "--out", tmp_path / "c").stdout


def test_the_earlier_model_is_not_scored_on_what_it_has_learnt(tmp_path):
    images = np.random.default_rng(0).integers(0, 255, (80, 8, 8, 3), np.uint8).repeat(9, 1).repeat(9, 2)
    write_folders(tmp_path / "data", images, np.arange(80) % 2)
    succeed("train", "--data", tmp_path / "data", "--out", tmp_path / "a")
    result = succeed("train", "--data", tmp_path / "data", "--out", tmp_path / "b", "--weights", tmp_path / "a")
    assert result["changes"]["accuracy_before"] < 0.7


@pytest.mark.parametrize("model", [TINY, NARROW], ids=["cnn", "capsnet"])
def test_old_classes_keep_their_weights_beside_a_new_one(tmp_path, model):
    images, labels = patterns(200, side=20)
    names = np.array(["a", "b", "c", "d"])[labels]
    write_folders(tmp_path / "first", images[labels != 1], names[labels != 1])
    write_folders(tmp_path / "second", images, names)
    succeed("train", "--data", tmp_path / "first", "--out", tmp_path / "a", "--epochs", 8, *model)
    barely = "--steps", 1, "--lr", 1e-9
    result = succeed(
        "train", "--data", tmp_path / "second", "--out", tmp_path / "b", "--weights", tmp_path / "a", *barely
    )
    assert result["weights"]["new"] == []
    scores = score_table(succeed("predict", tmp_path / "b", tmp_path / "first"))[:, [0, 2, 3]]
    assert (scores.argmax(1) == np.arange(3).repeat(50)).mean() > 0.95


def test_the_report_says_whether_more_labels_would_help(photos, tmp_path):
    succeed("train", "--data", photos, "--out", tmp_path / "run")
    section = (tmp_path / "run/report.html").read_text().partition('id="more-labels"')[2].partition("</section>")[0]
    points = re.findall(r"(\d+) images: <b>([\d.]+)%", section)
    assert [int(count) for count, _ in points] == [6, 12, 24, 48]
    assert float(points[-1][1]) > 90
