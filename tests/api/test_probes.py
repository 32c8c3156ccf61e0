"""`eval --probes`, against scikit-learn."""

import json

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from helpers import SAMPLE, patterns, succeed, write_idx


def embedded(model, split, folder):
    succeed("embed", model, "--data", SAMPLE, "--split", split, "--out", folder / "out.npy")
    return np.load(folder / "out.npy").astype(np.float64), np.array(
        json.loads((folder / "out.npy.json").read_text())["labels"]
    )


def test_probes_are_scikit_learns(fashion_run, tmp_path):
    (known, labels), (queries, answers) = (embedded(fashion_run, split, tmp_path) for split in ("train", "test"))
    probes = succeed("eval", fashion_run, "--data", SAMPLE, "--probes")["probes"]
    assert (probes["fitted_on"], probes["features"]) == (1440, "capsules")

    linear = make_pipeline(StandardScaler(), LogisticRegression(max_iter=5000, tol=1e-6)).fit(known, labels)
    assert probes["linear_accuracy"] == pytest.approx(linear.score(queries, answers), abs=3 / 400)

    nearest = labels[NearestNeighbors(n_neighbors=9).fit(known).kneighbors(queries)[1]].tolist()
    votes = [max(row, key=row.count) for row in nearest]  # Of equals, the nearer.
    assert probes["knn_accuracy"] == pytest.approx(np.mean(votes == answers), abs=1 / 400)


def test_probes_never_see_the_images_that_they_score(tmp_path):
    """The labels are random, and every image is there twice. Any leak would lift the scores far above chance."""
    images = np.tile(patterns(100)[0], (2, 1, 1, 1))
    labels = np.tile(np.random.default_rng(1).integers(4, size=100, dtype=np.int32), 2)
    data = write_idx(tmp_path / "data", images, labels)
    succeed("train", "--data", data, "--out", tmp_path / "run", "--model", "cnn", "--steps", 1)
    probes = succeed("eval", tmp_path / "run", "--data", data, "--split", "all", "--probes")["probes"]
    assert probes["fitted_on"] is None
    assert max(probes["linear_accuracy"], probes["knn_accuracy"]) < 0.4
