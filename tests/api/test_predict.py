import csv
import shutil

import pytest
from PIL import Image

from helpers import SAMPLE, fail, run, sample_images, succeed

SNEAKER = SAMPLE.parent / "sneaker.png"


def test_agrees_with_eval(fashion_run, tmp_path):
    images, labels = sample_images("t10k")
    for index, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{index:03}.png")
    classes = succeed("inspect", fashion_run)["classes"]
    predictions = succeed("predict", fashion_run, tmp_path)
    right = sum(row["label"] == classes[label] for row, label in zip(predictions, labels, strict=True))
    assert right / len(labels) == succeed("eval", fashion_run, "--data", SAMPLE)["accuracy"]


def test_lists_the_top_scores_best_first(fashion_run):
    (prediction,) = succeed("predict", fashion_run, SNEAKER, "--topk", 3)
    scores = list(prediction["scores"].values())
    assert (prediction["path"], prediction["label"], len(scores)) == (str(SNEAKER), "Sneaker", 3)
    assert scores == sorted(scores, reverse=True)


def test_csv_keeps_names_as_text(fashion_run, tmp_path):
    shutil.copy(SNEAKER, tmp_path / '=1+1,"a".png')
    (row,) = csv.DictReader(run("predict", fashion_run, '=1+1,"a".png', "--csv", cwd=tmp_path).stdout.splitlines())
    assert (row["path"], row["label"]) == ('\'=1+1,"a".png', "Sneaker")


def test_skips_an_unreadable_image_in_a_folder(fashion_run, tmp_path):
    shutil.copy(SNEAKER, tmp_path / "good.PNG")
    for name in ("bad.png", "._good.png", "notes.txt"):
        (tmp_path / name).write_text("no image")
    result = run("predict", fashion_run, tmp_path)
    assert [len(text.splitlines()) for text in (result.stdout, result.stderr)] == [1, 1]
    assert "bad.png" in result.stderr
    assert "bad.png" in fail("predict", fashion_run, tmp_path, "--strict")
    assert len(succeed("predict", fashion_run, tmp_path / "good.PNG", tmp_path / "bad.png")) == 1


@pytest.mark.parametrize(("name", "cause"), [("missing.png", "No such file"), (".", "found no images")])
def test_names_a_missing_input(fashion_run, tmp_path, name, cause):
    assert cause in fail("predict", fashion_run, tmp_path / name)
