"""Settings mean what they say."""

import json

import numpy as np
import pytest
from PIL import Image

from helpers import TINY, fail, patterns, run, settings, succeed, write_folders, write_npz


def warnings_of(data, out, **chosen):
    result = run("train", "--data", data, "--out", out, *settings(steps=1, limit=20, **chosen))
    assert result.returncode == 0, result.stderr
    return [line.split()[1] for line in result.stderr.splitlines() if line.startswith("warning")]


@pytest.mark.parametrize(
    ("chosen", "named"),
    [
        ({"width": 4, "augment": "none", "erase": 0.5, "shift": 0.1}, ["shift", "erase"]),
        ({"width": 4, "head": "linear", "iterations": 5, "decoder": "on"}, ["iterations", "decoder"]),
        ({"width": 4, "mirror": "on", "freeze": "on"}, ["freeze", "mirror"]),
        ({"width": 4, "val_fraction": 0, "best_metric": "f1"}, ["best_metric"]),
        ({"model": "attention-capsnet", "backbone": "resnet18", "width": 4, "decoder": "off"}, ["width"]),
        ({"model": "attention-capsnet", "width": 4, "muon": "on", "decoder": "off"}, ["muon"]),
        ({"model": "capsnet", "channels": 4, "muon": "on", "decoder": "off"}, []),
        ({"width": 4, "mirror": "on", "augment": "flip", "erase": 0.5}, []),
        ({"width": 4, "augment": "none", "erase": 0, "head": "linear", "iterations": 3}, []),
    ],
    ids=["augment", "head", "mirror", "validation", "backbone", "muon-idle", "muon-acts", "all-act", "presets"],
)
def test_names_a_setting_that_cannot_act(data, tmp_path, chosen, named):
    assert warnings_of(data, tmp_path, **chosen) == named


def test_a_setting_does_not_choose_the_model(data):
    assert "belongs to --model capsnet" in fail("train", "--data", data, "--set", "channels=3", code=2)


def test_weights_none_overrules_a_config_file(data, tmp_path):
    (tmp_path / "recipe.json").write_text('{"weights": "gone", "steps": 1}')
    succeed("train", "--data", data, "--config", "recipe.json", "--weights", "none", "--out", "a", *TINY, cwd=tmp_path)
    assert json.loads((tmp_path / "a/config.json").read_text())["weights"] is None


def input_size(run):
    return [succeed("inspect", run)["preprocessing"][side] for side in ("height", "width")]


def test_one_odd_image_leaves_the_others_their_size(tmp_path):
    paths = write_folders(tmp_path / "data", *patterns(20, side=48))
    odd = tmp_path / "data" / paths[0]
    Image.fromarray(patterns(1, side=200)[0].squeeze()).save(odd)
    succeed("train", "--data", tmp_path / "data", "--out", tmp_path / "run", "--steps", 1, *TINY)
    assert input_size(tmp_path / "run") == [48, 48]
    assert succeed("train", "--resume", tmp_path / "run")["steps"] == 1


def test_tiny_images_grow_to_eight(tmp_path):
    data = write_npz(tmp_path / "data.npz", x=np.random.default_rng(0).random((20, 5, 12)), y=np.arange(20) % 2)
    succeed("train", "--data", data, "--out", tmp_path / "run", "--steps", 1, *TINY)
    assert input_size(tmp_path / "run") == [8, 12]
