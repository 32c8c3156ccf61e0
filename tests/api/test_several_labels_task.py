"""Training, predicting and scoring where an image may have several labels."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from sklearn import metrics

import dinov2
import flashcaps
from helpers import (
    NARROW,
    SMALL_DEFAULT,
    SMALL_INFOMAX,
    TINY,
    fail,
    run,
    scenes,
    score_table,
    settings,
    succeed,
    write_npz,
)

IMAGES, PRESENT = scenes(500)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    splits = {"x_train": IMAGES[:400], "y_train": PRESENT[:400], "x_test": IMAGES[400:], "y_test": PRESENT[400:]}
    return write_npz(tmp_path_factory.mktemp("data") / "scenes.npz", **splits)


@pytest.fixture(scope="module")
def half_trained(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    succeed("train", "--data", data, "--out", out, "--steps", 8, *TINY)
    return out


EM = [
    "--model",
    "em-capsnet",
    "--batch-size",
    32,
    "--lr",
    0.01,
    *settings(channels=8, primary_types=4, hidden_types=6, coordinates="on"),
]


@pytest.mark.parametrize(
    "flags",
    [
        TINY,
        SMALL_DEFAULT,
        [*NARROW, *settings(decoder="on", decoys=0.1)],
        [*SMALL_INFOMAX, *settings(margin_weight=30, label_fraction=0.8)],
        [*SMALL_DEFAULT[:2], "--batch-size", 32, *settings(head="tokens")],
        EM,
    ],
    ids=["linear", "default", "capsnet", "infomax", "tokens", "em"],
)
def test_every_model_with_independent_scores_learns(data, tmp_path, flags):
    summary = succeed(
        "train", "--data", data, "--out", tmp_path / "run", "--steps", 120, "--result", tmp_path / "r.json", *flags
    )
    assert summary["result"]["mean_average_precision"] > 0.85
    assert summary["best"]["val_average_precision"] > 0.85


def test_trains_on_a_backbones_kept_features(data, tmp_path):
    weights = dinov2.write(tmp_path / "backbone")
    succeed("train", "--data", data, "--out", tmp_path / "run", "--weights", weights, "--image-size", 28)
    assert succeed("eval", tmp_path / "run", "--data", data)["micro_f1"] > 0.8


def test_scores_are_scikit_learns_of_what_predict_says(half_trained, data, tmp_path):
    predictions = flashcaps.load(half_trained).predict(IMAGES[400:])
    probabilities = score_table(predictions, "probabilities")
    decided = np.array([[str(label) in row["labels"] for label in range(4)] for row in predictions])
    score = succeed("eval", half_trained, "--data", data, "--predictions", tmp_path / "p.csv")
    truth = PRESENT[400:]
    assert (
        0.3
        < score["mean_average_precision"]
        == pytest.approx(metrics.average_precision_score(truth, probabilities), abs=1e-3)
    )
    assert score["micro_f1"] == pytest.approx(metrics.f1_score(truth, decided, average="micro"))
    assert score["exact_match"] == pytest.approx(metrics.accuracy_score(truth, decided))
    written = pd.read_csv(tmp_path / "p.csv", keep_default_na=False, dtype={"truth": str, "prediction": str})
    np.testing.assert_allclose(written.iloc[:, 3:], probabilities, atol=1e-5)
    assert list(written["prediction"]) == ["|".join(sorted(row["labels"])) for row in predictions]
    assert "mean average precision" in run("eval", half_trained, "--data", data).stdout
    assert run("predict", half_trained, data, "--csv").stdout.splitlines()[0].endswith(",labels")


def test_calibration_mends_a_model_that_has_hardly_learnt(half_trained, data):
    raw = succeed("eval", half_trained / "last.safetensors", "--data", data)
    fitted = succeed("eval", half_trained, "--data", data)
    assert fitted["macro_f1"] > raw["macro_f1"]
    assert fitted["calibration_error"] < 0.12


def test_other_data_may_have_one_label_or_fewer_classes(half_trained, tmp_path):
    alone = PRESENT[400:].sum(1) == 1
    one_label = write_npz(tmp_path / "one.npz", x=IMAGES[400:][alone], y=PRESENT[400:][alone].argmax(1))
    assert succeed("eval", half_trained, "--data", one_label)["count"] == alone.sum()
    fewer = write_npz(tmp_path / "fewer.npz", x=IMAGES[400:], y=PRESENT[400:] * [0, 1, 1, 1])
    counts = [of["count"] for of in succeed("eval", half_trained, "--data", fewer)["per_class"]]
    assert counts == [0, *PRESENT[400:, 1:].sum(0)]


def test_explain_draws_each_label(half_trained, tmp_path):
    np.save(tmp_path / "few.npy", IMAGES[:8])
    drawn = succeed("explain", half_trained, tmp_path / "few.npy", "--out", tmp_path / "maps.png")
    wanted = [sorted(row["labels"]) or [row["label"]] for row in flashcaps.load(half_trained).predict(IMAGES[:8])]
    assert [row["label"] for row in drawn] == [label for labels in wanted for label in labels]
    assert len(drawn) > 8


@pytest.mark.slow
def test_onnx_gives_the_labels(half_trained, tmp_path):
    succeed("export", half_trained, "--out", tmp_path / "model.onnx")
    batch = IMAGES[:20].transpose(0, 3, 1, 2) / np.float32(255)
    (labels,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["labels"], {"images": batch})
    predictions = flashcaps.load(half_trained).predict(IMAGES[:20])
    assert [list(map(str, np.flatnonzero(row))) for row in labels] == [sorted(row["labels"]) for row in predictions]


def test_a_dataset_and_a_module_take_zeros_and_ones(tmp_path):
    images, present = torch.tensor(IMAGES[:64]).permute(0, 3, 1, 2) / 255, torch.tensor(PRESENT[:64]).float()
    flashcaps.train(torch.utils.data.TensorDataset(images, present), out=tmp_path, model="cnn", width=4, steps=2)
    network = flashcaps.load(tmp_path).module()
    expected = torch.nn.functional.binary_cross_entropy(network(images), present) * 4
    torch.testing.assert_close(network.loss(images, present), expected)


def test_what_cannot_take_several_labels_says_so(half_trained, data, fashion_run, tmp_path):
    assert "sum to one" in fail("train", "--data", data, "--out", tmp_path, "--model", "vb-capsnet")
    assert "one label an image" in fail("eval", half_trained, "--data", data, "--pairs", code=2)
    assert "one label an image" in fail("eval", half_trained, "--data", data, "--probes")
