"""A folder of folds as a model, and the figures of groups."""

import pickle
import shutil

import numpy as np
import onnxruntime
import pytest
import torch

import flashcaps
from flashcaps._onnx import export_onnx
from helpers import TINY, fail, patterns, rows, score_table, succeed, write_folders, write_npz


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """Three folds on labels that mean nothing, which each fold learns by heart."""
    folder = tmp_path_factory.mktemp("folds")
    images = np.random.default_rng(0).integers(0, 255, (150, 4, 4), np.uint8).repeat(4, 1).repeat(4, 2)
    write_folders(folder / "data", images[:120], np.array(["a", "b"])[np.arange(120) % 2])
    write_folders(folder / "new", images[120:], np.array(["a", "b"])[np.arange(30) % 2])
    succeed("train", "--data", folder / "data", "--out", folder / "cv", "--folds", 3, "--epochs", 30, *TINY)
    return folder


def test_it_predicts_by_the_mean_of_its_folds(work):
    found = succeed("predict", work / "cv", work / "new")
    each = [succeed("predict", work / f"cv/fold-{fold}", work / "new") for fold in (1, 2, 3)]
    for field in ("scores", "probabilities"):
        assert score_table(found, field) == pytest.approx(np.mean([score_table(of, field) for of in each], 0), abs=1e-6)
    model = pickle.loads(pickle.dumps(flashcaps.load(work / "cv")))
    assert model.predict(work / "new") == found
    assert succeed("eval", work / "cv", "--data", work / "new")["accuracy"] == pytest.approx(
        np.mean([row["label"] == row["path"].split("/")[-2] for row in found])
    )
    assert len(succeed("explain", work / "cv", work / "new", "--out", work / "maps.png")) == 30


@pytest.mark.parametrize("split", [[], ["--split", "train"], ["--split", "all"]])
def test_an_image_is_scored_by_the_fold_that_held_it_out(work, tmp_path, split):
    scored = succeed("eval", work / "cv", "--data", work / "data", "--predictions", tmp_path / "p.csv", *split)
    assert (scored["count"], scored["folds"]) == (120, 3)
    pooled, again = (
        {row["path"]: float(row["p_a"]) for row in rows(file)}
        for file in (work / "cv/predictions.csv", tmp_path / "p.csv")
    )
    assert again == pytest.approx(pooled, abs=1e-5)


def test_its_export_agrees(work):
    images = torch.rand(3, 1, 16, 16)
    scores = onnxruntime.InferenceSession(export_onnx(work / "cv")).run(["scores"], {"images": images.numpy()})[0]
    assert scores == pytest.approx(score_table(flashcaps.load(work / "cv").predict(images)), abs=1e-4)


@pytest.mark.usefixtures("backbone")
def test_folds_on_a_frozen_backbone(photos, tmp_path):
    succeed("train", "--data", photos, "--out", tmp_path / "cv", "--folds", 2)
    each = [score_table(succeed("predict", tmp_path / f"cv/fold-{fold}", photos)) for fold in (1, 2)]
    assert score_table(succeed("predict", tmp_path / "cv", photos)) == pytest.approx(np.mean(each, 0), abs=1e-6)
    assert (
        succeed("predict", tmp_path / "cv", photos, "--sort-into", tmp_path / "out", "--precision", 0.9)["sorted"] > 50
    )


def test_what_needs_one_model_says_so(work, tmp_path):
    assert "fold-1" in fail("eval", work / "cv", "--data", work / "new", "--robustness")
    with pytest.raises(ValueError, match="fold-1"):
        flashcaps.load(work / "cv").module()
    shutil.copytree(work / "cv", tmp_path / "cv", ignore=shutil.ignore_patterns("fold-3"))
    assert "--resume" in fail("predict", tmp_path / "cv", work / "new")


def test_its_charts_have_the_pooled_curves_of_both_classes(work, tmp_path):
    succeed("report", work / "cv", "--out", tmp_path / "page.html", "--svg", tmp_path)
    assert {"roc.svg", "precision-and-recall.svg", "reliability.svg"} <= {file.name for file in tmp_path.iterdir()}
    assert (tmp_path / "roc.svg").read_text().count("<polyline") >= 2


def test_a_group_is_scored_as_a_whole(tmp_path):
    images, labels = patterns(200, classes=2)
    succeed(
        "train",
        "--data",
        write_npz(tmp_path / "a.npz", x=images[:120], y=labels[:120]),
        "--out",
        tmp_path / "run",
        *TINY,
    )
    # Twenty groups of four, in each of which one image looks like the other class. One has two labels.
    order = np.r_[120:200:2, 121:200:2]
    images, labels = images[order], labels[order]
    images[::4] = images[::4][::-1].copy()
    labels[1] = 1
    data = write_npz(tmp_path / "b.npz", x=images, y=labels, patient=np.arange(80) // 4)
    scored = succeed("eval", tmp_path / "run", "--data", data)
    assert scored["accuracy"] == pytest.approx(59 / 80)
    assert [scored["groups"][key] for key in ("count", "mixed", "accuracy", "roc_auc")] == [19, 1, 1, 1]
