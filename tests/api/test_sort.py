"""`predict --sort-into`."""

import os
import shutil
import subprocess
import time
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

from helpers import TINY, command, fail, patterns, resave, run, succeed, write_folders, write_npz

NAMES = np.array(["../up", "_unknown", "Cat", "cat"])


def contents_of(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sorter")
    images, labels = patterns(400)
    data = write_npz(folder / "data.npz", x=images, y=NAMES[labels])
    succeed("train", "--data", data, "--out", folder / "run", "--epochs", 6, "--val-fraction", 0.3, *TINY)
    return folder / "run"


@pytest.fixture
def inbox(tmp_path):
    """Forty images under ten names, two of them twice, and a blank one."""
    images, labels = (part[400:] for part in patterns(440))
    for at, (image, label) in enumerate(zip(images, labels, strict=True)):
        write_folders(tmp_path / "inbox" / str(at // 10), [image], [label], f"{at % 10}.png")
    shutil.copytree(tmp_path / "inbox/0", tmp_path / "inbox/copies", ignore=shutil.ignore_patterns("[2-9].png"))
    Image.new("L", (16, 16)).save(tmp_path / "inbox/blank.png")
    return tmp_path / "inbox"


def test_each_file_is_copied_once_into_a_safe_folder(model, inbox, tmp_path):
    before, out = contents_of(inbox), tmp_path / "deep/sorted"
    result = succeed("predict", model, inbox, inbox / "blank.png", "--sort-into", out)
    copies = contents_of(out)
    assert Counter(copies.values()) == Counter(before.values())
    assert contents_of(inbox) == before
    assert list((tmp_path / "deep").iterdir()) == [out]
    assert result["sorted"] + result["doubtful"] + result["unknown"] == result["count"] == 43
    assert (out / "_unknown/blank.png").exists()

    folders = dict(zip(NAMES, ["_._up", "_unknown (2)", "Cat", "cat (2)"], strict=True))
    place_of = {contents: path.parent.name for path, contents in copies.items()}
    for row in succeed("predict", model, inbox):
        is_sure = row["probabilities"][row["label"]] >= 0.7
        expected = "_unknown" if row["unknown"] else folders[row["label"]] if is_sure else "_doubtful"
        assert place_of[(inbox / row["path"]).read_bytes()] == expected
    assert result["sorted"] > 30


def test_a_second_call_keeps_the_users_changes(model, inbox, tmp_path):
    out = inbox / "sorted"
    (out / "Cat").mkdir(parents=True)
    (out / "Cat/2.png").write_text("the user's own")
    succeed("predict", model, inbox, "--sort-into", out)
    assert (out / "Cat/2.png").read_text() == "the user's own"
    (out / "_unknown/blank.png").rename(out / "Cat/blank.png")
    before = contents_of(out)
    assert succeed("predict", model, inbox, "--sort-into", out)["already_there"] == 43
    assert contents_of(out) == before


def test_it_goes_on_after_being_killed(model, tmp_path):
    images, labels = patterns(1500)
    write_folders(tmp_path / "inbox", images, labels)
    sorting = "predict", model, tmp_path / "inbox", "--sort-into", tmp_path / "out", "--batch-size", 4
    with subprocess.Popen(command(*sorting), stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and len(list(tmp_path.glob("out/*/*"))) < 20:
            time.sleep(0.002)
        process.kill()
    assert succeed(*sorting)["already_there"] >= 20
    assert Counter(contents_of(tmp_path / "out").values()) == Counter(contents_of(tmp_path / "inbox").values())


def test_held_out_predictions_set_the_doubtful_for_a_precision(model, inbox, tmp_path):
    # The surest hundred are right, and then every other one.
    sure = torch.linspace(0.999, 0.5, 200)
    probabilities = torch.stack([sure, 1 - sure, 0 * sure, 0 * sure], 1)
    truth = torch.eye(4)[torch.where(torch.arange(200) < 100, 0, torch.arange(200) % 2)]
    known = resave(model, tmp_path / "known.safetensors", {"calibration.held_out": torch.stack([probabilities, truth])})
    results = [
        succeed("predict", known, inbox, "--sort-into", tmp_path / str(at), "--precision", precision)
        for at, precision in enumerate(["95%", "0.95", "95", "0.8"])
    ]
    # Of 107 images, 3 are wrong: Wilson's bound is 95.1%, and with one more it is 94.1%.
    assert [result["least_confidence"] for result in results[:3]] == [sure[106].item()] * 3
    assert (results[0]["held_out_share"], results[0]["held_out_precision"]) == (107 / 200, 104 / 107)
    assert results[3]["least_confidence"] < results[0]["least_confidence"]
    assert "ask for less" in fail("predict", known, inbox, "--sort-into", tmp_path / "none", "--precision", "99.9%")
    assert not (tmp_path / "none").exists()


def test_wrong_calls_are_refused(model, inbox, tmp_path):
    assert "within the folder" in fail("predict", model, inbox / "0", "--sort-into", inbox, code=2)
    assert "above 0" in fail("predict", model, inbox, "--sort-into", tmp_path / "out", "--precision", "100%", code=2)
    assert "--sort-into" in fail("predict", model, inbox, "--precision", "0.9", code=2)
    assert "image files" in fail("predict", model, model.parent / "data.npz", "--sort-into", tmp_path / "out")


def test_names_need_not_be_text_or_short(model, inbox, tmp_path):
    for folder in "01":
        for stem in (os.fsdecode(b"\xff"), "é" * 125):
            shutil.copy(inbox / "0/0.png", inbox / folder / f"{stem}.png")
    for already_there in (0, 47):
        assert succeed("predict", model, inbox, "--sort-into", tmp_path / "out")["already_there"] == already_there
    assert len(contents_of(tmp_path / "out")) == 47
    assert "sorted" in run("predict", model, inbox, "--sort-into", tmp_path / "out").stdout
