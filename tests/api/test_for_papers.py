"""Tables of predictions, curves, folds and paired comparisons."""

import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

import flashcaps
from helpers import SHIRT_NAMES, TINY, fail, patterns, rows, run, succeed, write_npz


def test_predictions_and_curves_are_scikit_learns(shirt_run, shirts, tmp_path):
    score = succeed(
        "eval", shirt_run, "--data", shirts, "--predictions", tmp_path / "p.csv", "--curves", tmp_path / "c.csv"
    )
    given = flashcaps.evaluate(shirt_run, shirts, predictions=True, curves=True)
    table, written = pd.DataFrame(given["predictions"]), pd.read_csv(tmp_path / "p.csv")
    assert list(written) == list(table) == ["path", "truth", "prediction", *(f"p_{name}" for name in score["classes"])]
    assert set(written["truth"]) == {"'=1+1", "<b>shirt</b>"}
    np.testing.assert_allclose(written.iloc[:, 3:], table.iloc[:, 3:])
    assert (table["truth"] == table["prediction"]).mean() == score["accuracy"]

    assert [of["class"] for of in given["curves"]] == score["classes"]
    curves = given["curves"][1]
    own_rows = pd.read_csv(tmp_path / "c.csv").query("`class` != '<b>shirt</b>'")
    truth, probability = table["truth"] == curves["class"], table[f"p_{curves['class']}"]
    assert score["roc_auc"] == pytest.approx(metrics.roc_auc_score(truth, probability))
    assert metrics.auc(curves["roc"]["x"], curves["roc"]["y"]) == pytest.approx(score["roc_auc"])
    assert score["roc_auc_interval"][0] < score["roc_auc"] < score["roc_auc_interval"][1]
    for ours, (x, y) in {
        "roc": metrics.roc_curve(truth, probability, drop_intermediate=False)[:2],
        "precision_recall": metrics.precision_recall_curve(truth, probability)[1::-1],
        "reliability": calibration_curve(truth, probability, n_bins=10)[::-1],
    }.items():
        gaps = np.hypot(np.subtract.outer(curves[ours]["x"], x), np.subtract.outer(curves[ours]["y"], y))
        assert gaps.min(1).max() < 1e-6
        assert list(own_rows.query("curve == @ours")["y"]) == pytest.approx(curves[ours]["y"])


def test_a_table_replaces_only_its_own_kind(shirt_run, shirts, tmp_path):
    (tmp_path / "labels.csv").write_text("path,label\n")
    for flag in ("--predictions", "--curves"):
        assert "not replaced" in fail("eval", shirt_run, "--data", shirts, flag, tmp_path / "labels.csv")


def test_folds_leave_the_datas_own_splits_alone_and_resume(shirts, tmp_path):
    small = {"model": "cnn", "width": 8, "batch_size": 32, "epochs": 2, "folds": 3}
    whole = flashcaps.train(shirts, out=tmp_path / "whole", **small)
    pooled = pd.read_csv(whole["predictions"])
    assert sorted(pooled["path"]) == sorted(f"shirts.npz:x_train[{at}]" for at in range(200))
    assert whole["pooled"]["accuracy"] == (pooled["truth"] == pooled["prediction"]).mean()
    each = [succeed("eval", fold["run"], "--data", shirts, "--split", "fold") for fold in whole["folds"]]
    assert {(score["seen"], score["chose_epoch"]) for score in each} == {(0, 0)}
    areas = [score["roc_auc"] for score in each]
    assert whole["metrics"]["roc_auc"] == {
        "mean": pytest.approx(np.mean(areas)),
        "std": pytest.approx(np.std(areas, ddof=1)),
        "values": pytest.approx(areas),
    }

    epochs = iter(range(2))
    with pytest.raises(StopIteration):
        flashcaps.train(shirts, out=tmp_path / "stopped", on_epoch=lambda _: next(epochs) < 0, **small)
    assert not (tmp_path / "stopped/fold-3").exists()
    assert succeed("train", "--resume", tmp_path / "stopped")["metrics"] == whole["metrics"]
    (group,) = succeed("report", tmp_path / "whole", "--out", tmp_path / "c.html")["groups"]
    assert group["mean"] == pytest.approx(whole["metrics"]["accuracy"]["mean"])


def test_a_fold_without_the_rare_class_has_no_balanced_accuracy(tmp_path):
    data = write_npz(tmp_path / "data.npz", x=patterns(90)[0], y=(np.arange(90) < 3).astype(int))
    result = succeed("train", "--data", data, "--out", tmp_path / "run", "--folds", 4, "--steps", 1, *TINY)
    assert [result["metrics"][name]["values"].count(None) for name in ("accuracy", "balanced_accuracy")] == [0, 1]
    assert succeed("eval", tmp_path / "run", "--data", data)["accuracy"] == result["pooled"]["accuracy"]
    kept = (tmp_path / "run/suspects.csv").read_text()
    fail("eval", tmp_path / "run/fold-1", "--data", data, "--predictions", tmp_path / "run/suspects.csv")
    assert (tmp_path / "run/suspects.csv").read_text() == kept


def test_folds_find_swapped_labels(tmp_path):
    images, labels = patterns(200)
    labels[::20] = (labels[::20] + 1) % 4
    data = write_npz(tmp_path / "data.npz", x=images, y=labels)
    assert "did you mean" in fail(
        "train", "--data", data, "--out", tmp_path / "run", "--folds", 2, "--model", "cnm", code=2
    )
    result = run("train", "--data", data, "--out", tmp_path / "run", "--folds", 2, "--steps", 30, *TINY)
    assert "pooled" in result.stdout, result.stderr
    assert {row["path"] for row in rows(tmp_path / "run/suspects.csv")[:20]} >= {
        f"data.npz:x[{at}]" for at in range(0, 200, 20)
    }


def test_runs_compare_on_any_metric_and_on_the_test_split(shirt_run, shirts, tmp_path):
    poor = succeed("train", "--data", shirts, "--out", tmp_path / "poor", "--steps", 1, "--lr", 1e-6, *TINY)["run"]
    flags = ["--out", tmp_path / "both.html", "--metric", "roc_auc"]
    for split, asked in {"val": [], "test": ["--split", "test"]}.items():
        found = succeed("report", poor, shirt_run, *flags, *asked)
        expected = [succeed("eval", x, "--data", shirts, "--split", split)["roc_auc"] for x in (poor, shirt_run)]
        assert [(group["split"], group["mean"]) for group in found["groups"]] == [
            (split, pytest.approx(x)) for x in expected
        ]
    (difference,) = found["differences"]
    assert difference["difference"] == pytest.approx(expected[1] - expected[0])
    assert difference["p_value"] < 0.05
    assert "did you mean 'roc_auc'" in fail("report", poor, shirt_run, "--metric", "roc-auc", code=2)


def test_the_page_gives_the_test_command_and_saves_its_charts(shirt_run, shirts, tmp_path):
    folder = shutil.copytree(shirt_run, tmp_path / "run")
    before = json.loads((folder / "score.json").read_text())
    charts = succeed("report", folder, "--svg", tmp_path / "charts")["charts"]
    assert f"flashcaps eval {folder} --data {shirts}" in (folder / "report.html").read_text()
    assert {"accuracy", "loss", "roc", "precision-and-recall", "reliability"} == {
        x.stem for x in (tmp_path / "charts").iterdir()
    }
    texts = [x.text for x in ElementTree.parse(charts[-1]).iter("{http://www.w3.org/2000/svg}text")]
    assert set(texts) & set(SHIRT_NAMES)
    succeed("report", folder, "--svg", tmp_path / "charts", "--split", "test")
    assert json.loads((folder / "score.json").read_text()) == before
