"""Two objects in one image."""

import numpy as np
import pytest
import torch
from PIL import Image

from flashcaps import _native
from helpers import NARROW, SAMPLE, fail, patterns, rows, run, sample_images, settings, succeed, write_idx


def write_sample(folder, images, labels):
    write_idx(folder, images, labels)
    (folder / "classes.txt").write_text((SAMPLE / "classes.txt").read_text())
    return folder


@pytest.mark.parametrize("first", [0, 20, 40])
def test_scores_what_predict_and_the_whole_map_say(fashion_run, tmp_path, first):
    """With two images, and a copy of one, the pairs are known."""
    images, labels = sample_images("t10k")
    second = first + np.argmax(labels[first:] != labels[first])
    chosen = [first, first, second]
    pairs = np.concatenate([images[chosen], images[[second, second, first]]], 1)
    np.save(tmp_path / "pairs.npy", pairs)
    classes = succeed("inspect", fashion_run)["classes"]
    truth = {classes[labels[first]], classes[labels[second]]}

    def expected(answers):
        found = np.array([len(truth & set(answer)) for answer in answers])
        return pytest.approx({"accuracy": (found == 2).mean(), "labels_found": found.mean() / 2})

    data = write_sample(tmp_path / "data", images[chosen], labels[chosen])
    score = succeed("eval", fashion_run, "--data", data, "--pairs", "--batch-size", 2)
    slid = succeed("predict", fashion_run, tmp_path / "pairs.npy", "--topk", 2, "--image-size", "56x28")
    whole = _native.Model(str(fashion_run)).forward(torch.tensor(pairs)[:, None] / 255)["scores"].topk(2).indices
    assert (score["count"], score["singles"]["count"]) == (3, 3)
    assert {key: score[key] for key in ("accuracy", "labels_found")} == expected(row["scores"] for row in slid)
    assert score["whole_map"] == expected([classes[index] for index in row] for row in whole)


def test_pairs_are_seeded_and_beat_chance(fashion_run):
    arguments = ["eval", fashion_run, "--data", SAMPLE, "--pairs"]
    score = succeed(*arguments)
    assert succeed(*arguments, "--batch-size", 37)["labels_found"] == score["labels_found"]
    assert score["accuracy"] > 10 / 45
    assert f"on {score['count']} pairs" in run(*arguments).stdout


def test_halves_leave_out_the_windows_that_straddle(tmp_path):
    """Scores that sum to one cannot abstain, so a window between two objects often names a third."""
    succeed("train", "--data", SAMPLE, "--out", tmp_path, *settings(model="cnn", width=8, steps=200, batch_size=32))
    score = succeed("eval", tmp_path, "--data", SAMPLE, "--pairs")
    assert score["halves"]["accuracy"] > score["accuracy"] + 0.05
    assert score["halves"]["labels_found"] == pytest.approx(score["singles"]["accuracy"], abs=0.06)


def test_predict_names_both_objects(data, tmp_path):
    succeed("train", "--data", data, "--out", tmp_path / "run", "--steps", 100, *NARROW)
    images, _ = patterns(4)
    for axis, size in enumerate(["32x16", "16x32"]):
        Image.fromarray(np.concatenate(images[[3, 1]], axis).squeeze()).save(tmp_path / "two.png")
        (prediction,) = succeed("predict", tmp_path / "run", tmp_path / "two.png", "--topk", 2, "--image-size", size)
        assert set(prediction["scores"]) == {"1", "3"}


@pytest.mark.parametrize(
    "model",
    [
        NARROW,
        settings(model="cnn", width=8),
        settings(model="vb-capsnet", stem="deep", primary_types=2, hidden_types=4),
    ],
    ids=["length", "softmax", "share"],
)
def test_decoys_quieten_windows_between_objects(data, tmp_path, model):
    whole = torch.tensor(patterns(40)[0]).permute(0, 3, 1, 2) / 255
    straddling = torch.cat([whole[:-1, :, 8:], whole[1:, :, :8]], 2)

    def contrast(share):
        out = tmp_path / str(share)
        chosen = settings(decoys=share, steps=150, batch_size=32, lr=0.003, precision="fp32")
        succeed("train", "--data", data, "--out", out, *model, *chosen)
        assert float(rows(out / "metrics.csv")[-1]["accuracy"]) > 0.9, "decoys do not count as mistakes"
        forward = _native.Model(str(out)).forward
        return forward(whole)["scores"].amax(1).mean() - forward(straddling)["scores"].amax(1).mean()

    assert contrast(0.3) > contrast(0) + 0.1


@pytest.mark.parametrize("size", ["20", "56x27", "5000x28"])
def test_predict_names_the_sizes_it_takes(fashion_run, size):
    message = fail("predict", fashion_run, SAMPLE.parent / "sneaker.png", "--image-size", size, code=2)
    assert "28x28 up to 224x224" in message


def test_refuses_pairs_that_mean_nothing(fashion_run, tmp_path):
    images, labels = sample_images("t10k")
    alike = write_sample(tmp_path / "alike", images[labels == 3], labels[labels == 3])
    assert "two or more classes" in fail("eval", fashion_run, "--data", alike, "--pairs")
    two = write_idx(tmp_path / "two", *patterns(20, classes=2))
    succeed("train", "--data", two, "--out", tmp_path / "run", *settings(model="cnn", width=2, steps=1))
    assert "three or more classes" in fail("eval", tmp_path / "run", "--data", two, "--pairs")
