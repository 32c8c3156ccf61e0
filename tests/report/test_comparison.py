"""`report` on several runs."""

import csv
import json
import shutil
import statistics

import pytest

from helpers import NARROW, SAMPLE, fail, run, succeed


def train(out, *arguments):
    succeed("train", "--data", SAMPLE, "--out", out, "--steps", 8, *NARROW, *arguments)
    return out


def compare(folder, *runs):
    return succeed("report", *runs, cwd=folder)["groups"]


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    root = tmp_path_factory.mktemp("seeds")
    return [train(root / str(seed), "--seed", seed) for seed in range(3)]


@pytest.mark.parametrize("width", [1280, 360])
def test_seeds_form_a_group(seeds, tmp_path, show, width):
    other = train(tmp_path / "<b>other", "--set", "iterations=1")
    usual, uniform = compare(tmp_path, seeds[0], other, *seeds)
    accuracies = [succeed("eval", folder, "--data", SAMPLE, "--split", "val")["accuracy"] for folder in seeds]
    assert [run["accuracy"] for run in usual["runs"]] == accuracies
    assert (usual["mean"], usual["std"]) == pytest.approx((statistics.mean(accuracies), statistics.stdev(accuracies)))
    assert (usual["std"] > 0, uniform["std"], uniform["settings"]) == (True, None, {"iterations": 1})

    page = show(tmp_path / "comparison.html", width)
    assert f"{usual['mean']:.2%}" in page.find_element("id", "groups").text
    assert "<b>other" in page.find_element("id", "runs").text
    assert len(page.find_elements("css selector", ".chart:first-child polyline")) == 4


def test_folds_form_a_group_even_if_their_steps_differ(data, tmp_path):
    arguments = ["--epochs", 2, "--val-fraction", 0, "--set", "batch_size=19"]
    folds = [tmp_path / str(fold) for fold in (1, 2, 3)]
    for folder in folds:
        succeed("train", "--data", data, "--out", folder, *NARROW[:-2], "--fold", f"{folder.name}/3", *arguments)
    (group,) = compare(tmp_path, *folds)
    assert len({run["steps"] for run in group["runs"]}) > 1
    assert group["split"] == "test"
    assert group["mean"] == pytest.approx(
        statistics.mean(succeed("eval", x, "--data", data)["accuracy"] for x in folds)
    )


def test_an_unfinished_run_stands_alone_and_an_older_one_does_not(seeds, tmp_path):
    older, unfinished = (shutil.copytree(seeds[1], tmp_path / name) for name in ("older", "unfinished"))
    for folder in (older, unfinished):
        (folder / "score.json").unlink()
    (unfinished / "metrics.csv").write_text("")
    config = json.loads((older / "config.json").read_text())
    del config["routing"]
    (older / "config.json").write_text(json.dumps(config))
    group, alone = compare(tmp_path, seeds[1], older, unfinished)
    assert (len(group["runs"]), group["std"]) == (2, pytest.approx(0, abs=1e-6))
    assert (alone["name"], alone["mean"]) == ("capsnet (unfinished)", None)


def test_csv_holds_no_formula(seeds, tmp_path):
    shutil.copytree(seeds[0], tmp_path / "=1+1,x")
    table = list(csv.DictReader(run("report", "=1+1,x", seeds[1], "--csv", cwd=tmp_path).stdout.splitlines()))
    assert [(row["run"], row["seed"]) for row in table] == [("'=1+1,x", "0"), (str(seeds[1]), "1")]


def test_wrong_calls(seeds, tmp_path):
    assert "not a run folder" in fail("report", seeds[0], tmp_path)
    (tmp_path / "mine.html").write_text("mine")
    assert "not replaced" in fail("report", *seeds, "--out", tmp_path / "mine.html")
    edited = shutil.copytree(seeds[0], tmp_path / "edited")
    for text, cause in {"step;loss\n1;0,5\n": "between commas", "step,loss\n1,high\n": 'line 2: "high"'}.items():
        (edited / "metrics.csv").write_text(text)
        assert cause in fail("report", edited)
