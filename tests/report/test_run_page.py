"""A run's report.html, in a browser."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import flashcaps
from helpers import (
    NARROW,
    SAMPLE,
    SMALL_INFOMAX,
    fail,
    patterns,
    rows,
    run,
    sample_images,
    scenes,
    settings,
    succeed,
    write_folders,
    write_idx,
)


def texts(page, selector):
    return page.execute_script("return [...document.querySelectorAll(arguments[0])].map(x => x.textContent)", selector)


@pytest.mark.parametrize("width", [1280, 360])
def test_shows_what_eval_finds(fashion_run, show, width):
    page = show(fashion_run / "report.html", width)
    score = succeed("eval", fashion_run, "--data", SAMPLE, "--split", "val")
    assert texts(page, "#scores b")[0] == f"{score['accuracy']:.2%}"
    assert list(map(int, texts(page, "#confusion td"))) == np.ravel(score["confusion_matrix"]).tolist()
    assert texts(page, "#classes td:nth-child(4)") == [f"{of['recall']:.3f}" for of in score["per_class"]]


def test_curves_follow_the_metrics(fashion_run, show):
    page = show(fashion_run / "report.html")
    ticks, dots = page.execute_script("""const chart = document.querySelector(".chart");
        const tick = line => [line.y1.baseVal.value, parseFloat(line.nextSibling.textContent)];
        return [[...chart.querySelectorAll("line")].map(tick),
                [...chart.querySelectorAll(".s1 circle")].map(x => x.cy.baseVal.value)]""")
    read_off = np.polyval(np.polyfit(*np.transpose(ticks), 1), dots)
    recorded = [100 * float(row["val_accuracy"]) for row in rows(fashion_run / "metrics.csv")]
    np.testing.assert_allclose(read_off, recorded, atol=0.1)


def test_mistakes_are_the_most_confident(fashion_run, show):
    held_out = [row for row in rows(fashion_run / "split.csv") if row["split"] == "val"]
    predictions = flashcaps.load(fashion_run).predict(
        sample_images("train")[0][[int(row["index"]) for row in held_out]]
    )
    wrong = [
        (-max(prediction["scores"].values()), row["path"])
        for row, prediction in zip(held_out, predictions, strict=True)
        if prediction["label"] != row["label"]
    ]
    assert texts(show(fashion_run / "report.html"), "#mistakes small") == [path for _, path in sorted(wrong)[:16]]


@pytest.mark.parametrize(
    ("arguments", "pictures", "dimensions"),
    [
        (
            settings(model="attention-capsnet", width=8, class_dims=5, image_size=32),
            ["reconstruction", "couplings", "evidence"],
            5,
        ),
        (
            settings(model="em-capsnet", primary_types=2, hidden_types=2, decoder="on", image_size=28),
            ["reconstruction", "couplings", "evidence"],
            16,
        ),
        (settings(model="vb-capsnet", primary_types=2, hidden_types=2, image_size=28), ["couplings", "evidence"], 0),
        (settings(model="deep-capsnet", width=8, image_size=32), ["couplings", "evidence"], 0),
        (settings(head="capsules", width=8, image_size=32), ["evidence"], 0),  # Its capsules have one place.
        ([*SMALL_INFOMAX, *settings(label_fraction=0, image_size=32)], ["reconstruction", "couplings"], 16),
        (settings(model="cnn", image_size="130x100"), ["evidence"], 0),
        (settings(model="cnn"), [], 0),  # Its map has four cells.
    ],
    ids=["attention", "em", "vb", "deep", "pooled", "unlabelled", "cnn", "no-map"],
)
def test_shows_what_each_model_has(data, tmp_path, show, arguments, pictures, dimensions):
    page = show(succeed("train", "--data", data, "--out", tmp_path, "--steps", 2, *arguments)["report"], 360)
    first_row = page.find_elements("css selector", "#examples .row:first-child img")
    assert [image.get_attribute("alt") for image in first_row[1:]] == pictures
    assert len(texts(page, "#variations img")) == dimensions
    assert len(texts(page, "#neighbors img")) == 6 * 7


def test_names_stay_text(tmp_path, show):
    names = ["<img src=x onerror=alert(1)>", "\"' onmouseover='x' {{ model }} &amp;", "=1+1", "w" * 200]
    images, labels = patterns(40)
    write_folders(tmp_path / "<i>data", images, [names[label] for label in labels], '{label}/"><script>{index}.png')
    out = tmp_path / "<script>run"
    succeed("train", "--data", tmp_path / "<i>data", "--out", out, "--steps", 1, "--val-fraction", 0.5, *NARROW)
    page = show(out / "report.html", 360)
    assert sorted(texts(page, "#classes tbody th")) == sorted(names)
    assert (texts(page, "h1"), texts(page, "i")) == ([out.name], [])
    assert all('"><script>' in path for path in texts(page, "#mistakes small"))


def test_many_classes_get_a_picture(tmp_path, show):
    data = write_idx(tmp_path / "data", *patterns(400, classes=40))
    page = show(succeed("train", "--data", data, "--out", tmp_path / "run", "--steps", 1, *NARROW)["report"], 360)
    assert page.find_element("css selector", ".heat").get_property("naturalWidth") == 40
    assert (len(texts(page, "#confusion tbody tr")), len(texts(page, "#classes tbody tr"))) == (15, 40)


@pytest.mark.parametrize(
    ("arguments", "split"),
    [
        (["--test-fraction", 0.2], "val"),
        (["--test-fraction", 0.2, "--val-fraction", 0], "test"),
        (["--fold", "1/4"], "test"),
        (["--val-fraction", 0], "train"),
    ],
)
def test_says_which_images_it_shows(data, tmp_path, arguments, split):
    succeed("train", "--data", data, "--out", tmp_path, "--steps", 1, *NARROW, *arguments)
    page = (tmp_path / "report.html").read_text()
    assert (f"“{split}”" in page, "flatter the model" in page) == (True, split == "train")
    score = succeed("eval", tmp_path, "--data", data, "--split", split)
    assert json.loads((tmp_path / "score.json").read_text())["accuracy"] == score["accuracy"]


def test_is_written_again_and_survives_the_loss_of_its_data(data, tmp_path, show):
    copy, out = shutil.copytree(data, tmp_path / "data"), tmp_path / "run"
    page = Path(succeed("train", "--data", copy, "--out", out, "--steps", 8, *NARROW)["report"])
    first = page.read_text()
    shutil.rmtree(copy)
    assert "stays as it is" in run("report", out).stderr
    assert page.read_text() == first

    page.unlink()
    succeed("report", out)
    assert (len(texts(show(page), ".chart")), "<img" in page.read_text()) == (2, False)
    assert "does not hold the images" in fail("report", out, "--data", SAMPLE)
    succeed("report", out, "--data", data)
    assert page.read_text() == first


@pytest.mark.parametrize("width", [1280, 360])
def test_several_labels_and_folds(show, tmp_path, width):
    images, present = scenes(120)
    names = np.array(["<script>a</script>", "b", "c" * 200, "d"])
    labels = ["|".join(names[row > 0]) or "d" for row in present]
    summary = flashcaps.train((images, labels), out=tmp_path, model="cnn", width=4, steps=3, folds=2)
    page = show(summary["report"], width)
    assert texts(page, "#scores b")[0] == f"{summary['pooled']['mean_average_precision']:.3f}"
    assert texts(page, "#curves .legend bdi") == 3 * list(names)
    assert texts(page, "#suspects td")[0] == rows(tmp_path / "suspects.csv")[0]["path"]
    page = show(summary["folds"][0]["report"], width)
    assert (texts(page, "#classes th.name")[1:], texts(page, "#confusion")) == (list(names), [])
