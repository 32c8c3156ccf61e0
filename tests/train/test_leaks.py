"""No score is of images that the model has learnt from."""

import json

import numpy as np
import pytest
from PIL import Image

from helpers import TINY, fail, patterns, rows, run, settings, succeed, write_folders, write_npz

IMAGES, LABELS = patterns(240, side=28)


def train(data, out, *arguments):
    """The rows of the data in each of the run's splits."""
    model = [] if "--weights" in arguments else TINY
    succeed("train", "--data", data, "--out", out, "--steps", 1, *model, *arguments)
    splits = {"train": set(), "val": set(), "test": set()}
    for row in rows(out / "split.csv"):
        splits[row["split"]].add(int(row["index"]))
    return splits


def arrays(folder, name="data", part=slice(120), **others):
    return write_npz(folder / f"{name}.npz", x=IMAGES[part], y=LABELS[part], **others)


def with_own_test(folder, train_part, test_part, **others):
    parts = {"x_train": IMAGES[train_part], "y_train": LABELS[train_part]}
    return write_npz(folder / "own.npz", **parts, x_test=IMAGES[test_part], y_test=LABELS[test_part], **others)


@pytest.mark.parametrize("held_out", [["--test-fraction", 0.2], ["--fold", "1/5"]])
def test_fine_tuning_holds_out_only_what_no_ancestor_learnt(tmp_path, held_out):
    data = arrays(tmp_path)
    first = train(data, tmp_path / "a", "--test-fraction", 0.2)
    train(arrays(tmp_path, "other", slice(120, None)), tmp_path / "b", "--weights", tmp_path / "a")
    third = train(data, tmp_path / "c", "--weights", tmp_path / "b", *held_out, *settings(split_seed=3))
    assert third["test"]
    assert not (third["test"] | third["val"]) & first["train"]
    if "--fold" not in held_out:
        assert (third["test"], third["val"]) == (first["test"], first["val"])


def test_a_new_class_is_not_held_out_in_place_of_the_others(tmp_path):
    train(arrays(tmp_path, "old", LABELS < 3), tmp_path / "a", "--val-fraction", 0)
    split = train(arrays(tmp_path, part=...), tmp_path / "b", "--weights", tmp_path / "a", "--test-fraction", 0.2)
    assert (len(split["test"]), set(LABELS[list(split["test"])])) == (12, {3})


def test_refuses_a_test_that_the_weights_have_learnt(tmp_path):
    train(arrays(tmp_path), tmp_path / "a", "--val-fraction", 0)
    start = ["train", "--weights", tmp_path / "a", "--out", tmp_path / "b", "--data"]
    assert "learnt from them all" in fail(*start, tmp_path / "data.npz", "--test-fraction", 0.2)
    own = with_own_test(tmp_path, slice(120, None), slice(40))
    assert "learnt from all 40" in fail(*start, own, "--result", tmp_path / "result.json")
    assert not (tmp_path / "b").exists()


def test_a_result_leaves_out_what_the_weights_learnt(tmp_path):
    train(arrays(tmp_path), tmp_path / "a", "--val-fraction", 0)
    own = with_own_test(tmp_path, slice(160, None), slice(100, 160))
    train(own, tmp_path / "b", "--weights", tmp_path / "a", "--val-fraction", 0, "--result", tmp_path / "result.json")
    record, score = json.loads((tmp_path / "result.json").read_text()), succeed("eval", tmp_path / "b", "--data", own)
    assert (record["count"], record["seen"]) == (score["count"], score["seen"]) == (40, 20)
    assert "20 seen in training" in (tmp_path / "b/report.html").read_text()


def test_images_seen_without_labels_may_be_held_out(tmp_path):
    small = settings(model="infomax-capsnet", width=4, code_dims=16, label_fraction=0, val_fraction=0, steps=1)
    succeed("train", "--data", arrays(tmp_path), "--out", tmp_path / "a", *small)
    split = train(tmp_path / "data.npz", tmp_path / "b", "--weights", tmp_path / "a", "--test-fraction", 0.2)
    assert len(split["test"]) == 24


def test_copies_of_test_images_leave_training(tmp_path):
    own = with_own_test(tmp_path, slice(80), slice(60, 120))
    result = run("train", "--data", own, "--out", tmp_path / "a", "--steps", 1, *TINY)
    assert "20 training images are left out" in result.stderr
    assert {int(row["index"]) for row in rows(tmp_path / "a/split.csv")} == set(range(60))
    assert succeed("eval", tmp_path / "a", "--data", own)["count"] == 60


def test_copies_stay_together_in_any_format(tmp_path):
    for name in ("a.png", "b.png", "c.jpg"):
        write_folders(tmp_path / "data", IMAGES[:40], LABELS[:40], "{label}/{index:02}" + name)
    split = train(tmp_path / "data", tmp_path / "a", "--test-fraction", 0.3)
    assert [len({row // 3 for row in split[name]}) for name in ("train", "val", "test")] == [24, 4, 12]


def test_a_blank_image_does_not_join_all_groups(tmp_path):
    images = IMAGES.copy()
    images[::8] = 0
    data = write_npz(tmp_path / "data.npz", x=images, y=LABELS, groups=np.arange(240) // 8)
    split = train(data, tmp_path / "a", "--test-fraction", 0.2)
    assert len(split["test"]) == 48
    assert not any(row % 8 == 0 for row in split["train"])


@pytest.mark.parametrize(
    "convert",
    [lambda image: image, lambda image: image.resize((14, 14), Image.Resampling.BILINEAR)],
    ids=["jpeg", "shrunk"],
)
def test_knows_its_images_after_a_conversion(tmp_path, convert):
    paths = write_folders(tmp_path / "data", IMAGES[:120], LABELS[:120])
    train(tmp_path / "data", tmp_path / "a", "--test-fraction", 0.2)
    for path in paths:
        convert(Image.open(tmp_path / "data" / path)).save((tmp_path / "data" / path).with_suffix(".jpg"), quality=80)
        (tmp_path / "data" / path).unlink()
    score = succeed("eval", tmp_path / "a", "--data", tmp_path / "data")
    assert (score["split"], score["count"]) == ("test", 24)


def test_eval_leaves_out_copies_but_not_namesakes(tmp_path):
    write_folders(tmp_path / "data", IMAGES[:120], LABELS[:120])
    train(tmp_path / "data", tmp_path / "a", "--val-fraction", 0)
    write_folders(tmp_path / "other", IMAGES[120:], LABELS[120:])
    write_folders(tmp_path / "other", IMAGES[:9], LABELS[:9], "{label}/renamed {index}.jpg")
    (tmp_path / "other/0/broken.png").touch()
    arguments = ["eval", tmp_path / "a", "--data", tmp_path / "other"]
    score, whole = succeed(*arguments), succeed(*arguments, "--split", "all")
    assert (score["count"], score["seen"], score["skipped"], whole["count"], whole["seen"]) == (120, 9, 1, 129, 0)
    assert "left out 9 images" in run(*arguments).stdout
    assert "--split all" in fail("eval", tmp_path / "a", "--data", tmp_path / "data")


def test_a_new_image_of_a_learnt_group_is_left_out(tmp_path):
    groups = np.arange(240) // 4 % 40
    train(arrays(tmp_path, groups=groups[:120]), tmp_path / "a", "--val-fraction", 0)
    score = succeed("eval", tmp_path / "a", "--data", arrays(tmp_path, "more", ..., groups=groups))
    assert (score["count"], score["seen"]) == (40, 200)


def test_a_score_on_validation_images_says_so(tmp_path):
    train(arrays(tmp_path), tmp_path / "a")
    arguments = ["eval", tmp_path / "a", "--data", tmp_path / "data.npz"]
    assert succeed(*arguments)["chose_epoch"] == 12
    assert "chose the best epoch" in run(*arguments).stdout
    assert "chose the best epoch" in (tmp_path / "a/report.html").read_text()


def test_groups_in_the_test_split_leave_training_up_to_a_fifth(tmp_path):
    def data(shared):
        ids = {"subject_train": np.arange(120) // 4, "subject_test": np.arange(40) // 4 + 30 - shared}
        return with_own_test(tmp_path, slice(120), slice(120, 160), **ids)

    assert train(data(5), tmp_path / "a", "--val-fraction", 0)["train"] == set(range(100))
    assert "groups_key=none" in fail("train", "--data", data(6), "--out", tmp_path / "b")
    assert len(train(data(6), tmp_path / "b", *settings(groups_key="none", val_fraction=0))["train"]) == 120
    assert succeed("eval", tmp_path / "b", "--data", data(6))["count"] == 40


def test_the_interval_resamples_groups(tmp_path):
    """Half the groups are labelled wrongly throughout, so the accuracy rests on 12 groups and not on 120 images."""
    succeed("train", "--data", arrays(tmp_path), "--out", tmp_path / "a", "--steps", 40, *TINY)
    groups = np.arange(120) // 10
    data = write_npz(tmp_path / "other.npz", x=IMAGES[120:], y=(LABELS[120:] + groups % 2) % 4, groups=groups)
    grouped = succeed("eval", tmp_path / "a", "--data", data)
    alone = succeed("eval", tmp_path / "a", "--data", data, *settings(groups_key="none"))
    assert grouped["accuracy_interval"] == pytest.approx([0.25, 0.75], abs=0.09)
    assert alone["accuracy_interval"] == pytest.approx([0.41, 0.59], abs=0.01)


def test_a_limit_keeps_each_class_s_share(tmp_path):
    labels = np.repeat([0, 1, 2], [180, 58, 2])
    data = write_npz(tmp_path / "data.npz", x=IMAGES, y=labels)
    split = train(data, tmp_path / "a", "--limit", 21, "--val-fraction", 0)
    assert list(np.bincount(labels[list(split["train"])])) == [15, 5, 1]
    score = succeed("eval", tmp_path / "a", "--data", data, "--split", "all", "--limit", 21)
    assert [of["count"] for of in score["per_class"]] == [15, 5, 1]
