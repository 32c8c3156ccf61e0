"""The scores of `eval` against scikit-learn's, and the settings for classes of unequal size."""

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics

from helpers import NARROW, patterns, rows, run, sample_images, succeed, write_npz


@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
@pytest.mark.parametrize("absent", [6, None])
def test_equal_to_scikit_learn_s(fashion_run, tmp_path, absent):
    """With classes of unequal size, perhaps one without images, and tied scores."""
    images, labels = sample_images("t10k")
    keep = np.flatnonzero((labels != absent) & (np.arange(400) % 10 <= labels))
    images, labels = images[[*keep, *keep[:30]]], labels[[*keep, *keep[30:60]]]
    names = succeed("inspect", fashion_run)["classes"]
    data = write_npz(tmp_path / "data.npz", x=images, y=np.array(names)[labels])
    one_by_one = ["--batch-size", 1]  # So that equal images get exactly equal scores.
    predictions = succeed("predict", fashion_run, data, "--topk", 10, *one_by_one)
    scores = np.array([[row["probabilities"][name] for name in names] for row in predictions])
    guesses = scores.argmax(1)
    score = succeed("eval", fashion_run, "--data", data, *one_by_one)

    assert score["confusion_matrix"] == metrics.confusion_matrix(labels, guesses, labels=range(10)).tolist()
    precision, recall, f1, count = metrics.precision_recall_fscore_support(
        labels, guesses, labels=range(10), zero_division=0
    )
    areas = [metrics.roc_auc_score(labels == k, scores[:, k]) if count[k] else None for k in range(10)]
    for k, name in enumerate(names):
        specificity = metrics.recall_score(labels != k, guesses != k)
        expected = {"count": count[k], "precision": precision[k], "recall": recall[k], "f1": f1[k], "roc_auc": areas[k]}
        expected["average_precision"] = metrics.average_precision_score(labels == k, scores[:, k]) if count[k] else 0
        score["per_class"][k].pop("roc_auc_interval")
        assert score["per_class"][k] == pytest.approx({"class": name, "specificity": specificity} | expected)
    interval = binomtest((labels == guesses).sum(), len(labels)).proportion_ci(method="wilson")
    assert score["accuracy_interval"] == pytest.approx(list(interval))
    assert score["accuracy"] == pytest.approx(metrics.accuracy_score(labels, guesses))
    assert score["majority_share"] == pytest.approx(count.max() / len(labels))
    means = {
        "balanced_accuracy": recall.mean(),
        "macro_f1": metrics.f1_score(labels, guesses, average="macro", zero_division=0),
        "roc_auc": None if None in areas else np.mean(areas),
    }
    assert {name: score[name] for name in means} == (pytest.approx(means) if absent is None else dict.fromkeys(means))


def test_balancing_lifts_a_rare_class(tmp_path):
    """Where the images say nothing, a model should answer by how often it saw each class."""
    data = write_npz(tmp_path / "data.npz", x=patterns(1)[0].repeat(100, 0), y=np.arange(100) < 5)
    rare = {}
    for balance in ("off", "on"):
        settings = ["--steps", 60, "--lr", 0.01, "--val-fraction", 0, "--set", f"balance={balance}", *NARROW]
        succeed("train", "--data", data, "--out", tmp_path / balance, *settings)
        rare[balance] = succeed("predict", tmp_path / balance, data)[0]["scores"]["1"]
    assert rare["off"] < 0.3 < 0.5 < rare["on"]
    assert 'predicts "0" for every image' in run("eval", tmp_path / "off", "--data", data, "--split", "all").stderr


@pytest.mark.parametrize(("metric", "best"), [("balanced_accuracy", max), ("f1", max), ("auc", max), ("loss", min)])
def test_the_chosen_metric_picks_the_best_epoch(tmp_path, metric, best):
    """On random labels, where the metrics disagree. The last epoch stays unless that one is clearly better."""
    labels = np.random.default_rng(0).choice(3, 120, p=[0.6, 0.3, 0.1])
    data = write_npz(tmp_path / "data.npz", x=patterns(120)[0], y=labels)
    settings = ["--epochs", 25, "--lr", 0.01, "--val-fraction", 0.4, "--set", f"best_metric={metric}", *NARROW]
    summary = succeed("train", "--data", data, "--out", tmp_path / "run", *settings)
    values = [float(row[f"val_{metric}"]) for row in rows(tmp_path / "run/metrics.csv")]
    peak, share = best(values), (48 * best(values) + 2) / 52
    chance = 2 * (2 * peak if metric == "loss" else (share * (1 - share)) ** 0.5) / 48**0.5
    expected = peak if abs(peak - values[-1]) >= chance else values[-1]
    assert summary["best"][f"val_{metric}"] == pytest.approx(expected, rel=1e-5)
    # A run that ends early has no last epoch to prefer.
    early = succeed("train", "--data", data, "--out", tmp_path / "early", *settings, "--patience", 4)
    values = [float(row[f"val_{metric}"]) for row in rows(tmp_path / "early/metrics.csv")]
    assert len(values) < 25
    assert early["best"][f"val_{metric}"] == pytest.approx(best(values), rel=1e-5)
    assert succeed("inspect", tmp_path / "run")["steps"] == summary["best"]["step"]
