"""A threshold promises only what its images can show, and then decides everywhere."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import flashcaps
from helpers import EXAMPLES, SHIRT_NAMES, TINY, command, fail, patterns, run, scenes, succeed, write_npz

SHIRT = SHIRT_NAMES[0]


@pytest.fixture
def own_run(shirt_run, tmp_path):
    return shutil.copytree(shirt_run, tmp_path / "run")


def choose(model, data, *wanted):
    return ["threshold", model, "--data", data, "--label", SHIRT, *wanted]


@pytest.mark.parametrize(("wanted", "field"), [("sensitivity", "recall"), ("specificity", "specificity")])
@pytest.mark.parametrize("label", SHIRT_NAMES)
def test_a_threshold_is_stored_and_decides(shirt_run, shirts, tmp_path, wanted, field, label):
    model = tmp_path / "model.safetensors"
    arguments = ["--data", shirts, f"--{wanted}", 0.9, "--label", label, "--out", model]
    (chosen,) = succeed("threshold", shirt_run, *arguments)["thresholds"]
    (scores,) = (x for x in flashcaps.evaluate(model, shirts, split="val")["per_class"] if x["class"] == label)
    # Of n images, that many must pass for a new one to have this chance.
    count = scores["count"] if wanted == "sensitivity" else 100 - scores["count"]
    assert scores[field] == pytest.approx(chosen[wanted]) == np.ceil(0.9 * (count + 1) - 1e-9) / count
    assert succeed("inspect", model)["thresholds"] == {label: pytest.approx(chosen["threshold"])}
    for row in flashcaps.load(model).predict(np.load(shirts)["x_test"]):
        assert (row["label"] == label) == (row["probabilities"][label] >= chosen["threshold"])


def test_wrong_calls_are_named(shirt_run, shirts, fashion_run):
    assert "--label" in fail("threshold", shirt_run, "--data", shirts, "--sensitivity", 0.9, code=2)
    assert "two classes" in fail("threshold", fashion_run, "--data", shirts, "--sensitivity", 0.9)
    for share in (95, 1):
        assert "below 1" in fail(*choose(shirt_run, shirts, "--sensitivity", share), code=2)


def test_too_few_images_or_groups_are_refused_with_the_number_needed(own_run, shirts, tmp_path):
    assert "needs 99 validation images with" in fail(*choose(own_run, shirts, "--sensitivity", 0.99))
    assert "needs 199 validation images without" in fail(*choose(own_run, shirts, "--specificity", 0.995))
    given = np.load(shirts)
    few = write_npz(tmp_path / "few.npz", x_val=given["x_val"], y_val=given["y_val"], group_val=np.arange(100) // 20)
    assert "needs 9 validation groups" in fail(*choose(own_run, few, "--sensitivity", 0.9))
    assert succeed("inspect", own_run)["thresholds"] is None


@pytest.mark.parametrize("name", ["", "_val"])
def test_test_images_never_choose_a_threshold(own_run, shirts, tmp_path, name):
    given = np.load(shirts)
    other = write_npz(tmp_path / "other.npz", **{f"x{name}": given["x_test"][:, :, ::-1], f"y{name}": given["y_test"]})
    assert "no validation images" in fail(*choose(own_run, other, "--sensitivity", 0.9))


def test_images_that_chose_are_counted_ever_after(own_run, shirts, tmp_path):
    images, labels = patterns(60, classes=2, side=28)
    new = write_npz(tmp_path / "new.npz", x_val=images, y_val=SHIRT_NAMES[labels])
    assert flashcaps.evaluate(own_run, new)["chose_epoch"] == 0
    succeed(*choose(own_run, new, "--sensitivity", 0.9))
    flashcaps.train(shirts, weights=own_run, steps=1, out=tmp_path / "later")
    assert [flashcaps.evaluate(x, new)["chose_epoch"] for x in (own_run, tmp_path / "later")] == [60, 60]
    assert (
        json.loads((own_run / "score.json").read_text())["accuracy"]
        == flashcaps.evaluate(own_run, shirts, split="val")["accuracy"]
    )


def test_every_command_follows_it(own_run, shirt_run, shirts, tmp_path):
    succeed(*choose(own_run, shirts, "--sensitivity", 0.2))
    before, after = (flashcaps.evaluate(x, shirts, split="val", robustness=True) for x in (shirt_run, own_run))
    assert after["accuracy"] < before["accuracy"] - 0.1
    assert after["robustness"]["rotate"][0]["accuracy"] != before["robustness"]["rotate"][0]["accuracy"]
    assert f"{after['accuracy']:.2%}" in (own_run / "report.html").read_text()
    (group,) = succeed("report", own_run, shirt_run, "--out", tmp_path / "both.html")["groups"]
    assert [of["accuracy"] for of in group["runs"]] == [after["accuracy"], before["accuracy"]]

    images = np.load(shirts)["x_val"]
    rows = flashcaps.load(own_run).predict(images)
    moved = next(at for at, row in enumerate(rows) if row["label"] != next(iter(row["scores"])))
    Image.fromarray(images[moved]).save(tmp_path / "moved.png")
    succeed("export", own_run, "--out", tmp_path / "model.onnx")
    example = [sys.executable, EXAMPLES / "onnx_predict.py", tmp_path / "model.onnx", tmp_path / "moved.png"]
    assert subprocess.check_output(example, text=True).split()[0] == rows[moved]["label"]
    np.save(tmp_path / "wide.npy", np.tile(images, 2))
    plain, strict = (
        succeed("predict", x, tmp_path / "wide.npy", "--image-size", "28x56") for x in (shirt_run, own_run)
    )
    assert sum(row["label"] == SHIRT for row in strict) < sum(row["label"] == SHIRT for row in plain)


def test_thresholds_that_are_set_at_once_are_all_kept(tmp_path):
    images, present = scenes(200)
    data = write_npz(tmp_path / "data.npz", x=images, y=present)
    succeed("train", "--data", data, "--out", tmp_path / "run", "--steps", 3, "--val-fraction", 0.3, *TINY)
    arguments = ["threshold", tmp_path / "run", "--data", data, "--specificity", 0.6, "--json", "--label"]
    started = [subprocess.Popen(command(*arguments, label), stdout=subprocess.PIPE) for label in range(4)]
    chosen = [json.loads(process.communicate()[0])["thresholds"][0] for process in started]
    assert succeed("inspect", tmp_path / "run")["thresholds"] == {
        x["label"]: pytest.approx(x["threshold"]) for x in chosen
    }
    assert "its threshold stays" in run("threshold", tmp_path / "run", "--data", data, "--sensitivity", 0.95).stderr
