"""Held-out images, and what keeps them from leaking into training."""

from collections import Counter

import numpy as np
import pytest
from PIL import Image

import flashcaps
from helpers import NARROW, fail, patterns, rows, run, succeed, write_folders, write_npz

IMAGES, LABELS = patterns(120)
PATIENTS = np.random.default_rng(0).integers(30, size=120)


def split_of(data, out, *arguments):
    succeed("train", "--data", data, "--out", out, "--steps", 1, *NARROW, *arguments)
    return rows(out / "split.csv")


def test_fractions_are_stratified(tmp_path):
    data = write_npz(tmp_path / "data.npz", x=IMAGES, y=LABELS)
    split = split_of(data, tmp_path / "run", "--test-fraction", 0.3, "--val-fraction", 0.2)
    sizes = {"train": 15, "val": 6, "test": 9}
    expected = {(name, label): size for name, size in sizes.items() for label in "0123"}
    assert Counter((row["split"], row["label"]) for row in split) == expected


@pytest.mark.parametrize("groups", [{}, {"groups": PATIENTS}], ids=["images", "groups"])
def test_folds_hold_each_image_once(tmp_path, groups):
    data = write_npz(tmp_path / "data.npz", x=IMAGES, y=LABELS, **groups)
    splits = [split_of(data, tmp_path / str(fold), "--fold", f"{fold}/3", "--seed", fold) for fold in (1, 2, 3)]
    folds = [[int(row["index"]) for row in split if row["split"] == "test"] for split in splits]
    assert sorted(np.concatenate(folds)) == list(range(120))
    assert all(abs(len(fold) - 40) <= (6 if groups else 0) for fold in folds)
    assert succeed("eval", tmp_path / "2", "--data", data)["count"] == len(folds[1])


@pytest.mark.parametrize("held_out", [["--test-fraction", 0.25], ["--fold", "2/4"]])
def test_a_group_never_straddles_two_splits(tmp_path, held_out):
    paths = write_folders(tmp_path / "data", IMAGES, LABELS)
    lines = [f"{path},{label},P{group}\n" for path, label, group in zip(paths, LABELS, PATIENTS, strict=True)]
    (tmp_path / "data/labels.csv").write_text("path,label,group\n" + "".join(lines))
    split = split_of(tmp_path / "data", tmp_path / "run", *held_out)
    assert [(row["path"], row["group"]) for row in split] == [
        (p, f"P{g}") for p, g in zip(paths, PATIENTS, strict=True)
    ]
    assert len({(row["group"], row["split"]) for row in split}) == len(set(PATIENTS))
    assert Counter(row["split"] for row in split) == pytest.approx({"train": 78, "val": 12, "test": 30}, abs=5)


def test_reports_a_group_in_two_of_the_data_s_own_splits(tmp_path):
    arrays = {"x": IMAGES, "y": LABELS, "group": PATIENTS}
    parts = {f"{key}_{name}": x[part] for key, x in arrays.items() for name, part in (("train", ...), ("test", [0]))}
    data = write_npz(tmp_path / "data.npz", **parts)
    assert succeed("inspect", data)["groups_in_two_splits"] == [str(PATIENTS[0])]
    assert "two of the data's own splits" in fail("train", "--data", data, "--out", tmp_path / "run", "--strict")


def test_copies_of_an_image_stay_together(tmp_path):
    data = write_npz(tmp_path / "data.npz", x=IMAGES.repeat(2, 0), y=LABELS.repeat(2))
    names = [row["split"] for row in split_of(data, tmp_path / "run", "--test-fraction", 0.3)]
    assert (names[::2], names.count("test")) == (names[1::2], 72)


def sides_by_path(data, out, **keywords):
    flashcaps.train(data, out=out, quiet=True, steps=1, **{"model": "cnn", "width": 2} | keywords)
    return {row["path"]: row["split"] for row in rows(out / "split.csv")}


@pytest.mark.parametrize(
    "held_out",
    [{"test_fraction": 0.2}, {"fold": "2/4"}, {"test_fraction": 0.2, "groups_key": "auto"}],
    ids=["test", "fold", "groups"],
)
def test_old_images_keep_their_sides_when_the_folder_grows(tmp_path, held_out):
    images, labels = patterns(440)
    has_groups = held_out.get("groups_key")
    settings = {key: x for key, x in held_out.items() if key != "groups_key"}
    # The new images sort among the old ones.
    names = [
        f"{y}/{f'patient{at // 8}-{y}/' if has_groups else ''}{at * 7919 % 1000}.png" for at, y in enumerate(labels)
    ]
    write_folders(tmp_path / "data", images[:400], names[:400], "{label}")
    before = sides_by_path(tmp_path / "data", tmp_path / "a", **settings)
    write_folders(tmp_path / "data", images[400:], names[400:], "{label}")
    after = sides_by_path(tmp_path / "data", tmp_path / "b", **settings)
    assert np.mean([after[path] == "test" for path, side in before.items() if side == "test"]) > 0.9
    assert np.mean([after[path] == side for path, side in before.items()]) > 0.94
    if "fold" not in held_out:
        going_on = sides_by_path(tmp_path / "data", tmp_path / "c", weights=tmp_path / "a", **settings)
        assert going_on.items() >= before.items()


def test_large_photographs_have_one_split_for_every_model(tmp_path):
    images, labels = patterns(20, classes=2, side=520)
    write_folders(tmp_path / "data", images, labels, "{label}/{index}.jpg")
    for name, data in {
        "folder": tmp_path / "data",
        "list": (list(map(Image.fromarray, images[..., 0])), labels),
    }.items():
        small, large = (
            sides_by_path(data, tmp_path / f"{name}{x}", image_size=x, test_fraction=0.4) for x in (16, 200)
        )
        assert list(small.values()) == list(large.values())


def test_too_few_groups(tmp_path):
    data = write_npz(tmp_path / "data.npz", x=IMAGES, y=LABELS, groups=LABELS)
    assert "too few images or groups" in fail("train", "--data", data, "--test-fraction", 0.2, cwd=tmp_path)
    assert "5 folds need" in fail("train", "--data", data, "--fold", "1/5", cwd=tmp_path)
    assert "from 1 to K" in fail("train", "--data", data, "--fold", "0/5", code=2, cwd=tmp_path)


def test_a_model_knows_its_held_out_images_after_the_folder_changes(tmp_path):
    write_folders(tmp_path / "data", IMAGES[:100], LABELS[:100])
    split_of(tmp_path / "data", tmp_path / "run", "--test-fraction", 0.2)
    before = succeed("eval", tmp_path / "run", "--data", tmp_path / "data")
    write_folders(tmp_path / "later", IMAGES[::-1], LABELS[::-1], "{label}/renamed {index}.bmp")
    after = succeed("eval", tmp_path / "run", "--data", tmp_path / "later")
    assert (after["split"], after["count"], after["confusion_matrix"]) == ("test", 20, before["confusion_matrix"])


def test_warns_of_training_images_among_other_data(tmp_path):
    split_of(write_npz(tmp_path / "a.npz", x=IMAGES[:60], y=LABELS[:60]), tmp_path / "run", "--val-fraction", 0)
    other = write_npz(tmp_path / "b.npz", x=IMAGES[55:], y=LABELS[55:])
    assert (
        "5 of these 65 images are training images"
        in run("eval", tmp_path / "run", "--data", other, "--split", "all").stderr
    )
