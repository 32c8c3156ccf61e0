"""Photographs start from a published backbone."""

import json
import os
import shutil
import signal
import subprocess

import pytest
import torch
from safetensors.torch import load_file

import dinov2
from flashcaps import _native
from helpers import (
    SMALL_DEFAULT,
    command,
    fail,
    patterns,
    relative_error,
    run,
    settings,
    succeed,
    write_folders,
    write_npz,
)

REPOSITORY = "hub/models--facebook--dinov2-small"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    write_folders(folder, *patterns(60, side=72, channels=3))
    return folder


@pytest.fixture
def backbone(tmp_path, monkeypatch):
    """The tiny one stands in the cache for the one that `auto` takes."""
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.setenv("FLASHCAPS_DATA", str(tmp_path / "cache"))
    folder = dinov2.write(tmp_path / REPOSITORY / "snapshots/abc")
    (tmp_path / REPOSITORY / "refs").mkdir()
    (tmp_path / REPOSITORY / "refs/main").write_text("abc")
    return folder


def train(data, out, *arguments):
    """Its config.json, and what it printed."""
    result = run("train", "--data", data, "--out", out, *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads((out / "config.json").read_text()), result.stderr


def test_photographs_get_the_backbone(photos, backbone, tmp_path):
    config, banner = train(photos, tmp_path / "run", "--test-fraction", 0.3)
    assert (config["weights"], config["head"]) == ("hf-hub:facebook/dinov2-small", "tokens")
    assert "chosen since the images are pictures of over 64 pixels" in banner
    assert "warning" not in banner
    assert succeed("eval", tmp_path / "run", "--data", photos)["accuracy"] > 0.9

    images = torch.rand(2, 3, 70, 45, generator=torch.Generator().manual_seed(0))
    patches, whole = dinov2.features(images)
    ours = _native.Classifier(str(tmp_path / "run")).features(images)
    assert relative_error(ours, torch.cat([patches, whole[..., None, None].expand_as(patches)], 1).double()) < 1e-4


def test_a_plain_run_keeps_its_name(photos, backbone, tmp_path):
    assert succeed("train", "--data", photos, "--steps", 1, cwd=tmp_path)["run"] == "runs/deep-capsnet-1"


@pytest.mark.parametrize(
    "named", [["--model", "deep-capsnet"], ["--image-size", 16], ["--set", "width=4"], ["--weights", "none"]]
)
def test_a_choice_of_the_user_s_turns_it_off(photos, backbone, tmp_path, named):
    assert train(photos, tmp_path / "run", "--steps", 1, "--limit", 8, *named)[0]["weights"] is None


@pytest.mark.parametrize(("side", "channels"), [(64, 3), (72, 5)], ids=["small", "many-bands"])
def test_other_images_start_from_nothing(backbone, tmp_path, side, channels):
    images, labels = patterns(8, side=side, channels=channels)
    assert (
        train(write_npz(tmp_path / "data.npz", x=images, y=labels), tmp_path / "run", "--steps", 1)[0]["weights"]
        is None
    )


def test_without_the_file_it_says_what_is_lost(photos, tmp_path):
    config, banner = train(photos, tmp_path / "run", "--steps", 1)
    assert (config["weights"], config["model"]) == (None, "deep-capsnet")
    assert all(words in banner for words in ("far less accurate", "facebook/dinov2-small", "as --weights"))
    assert succeed("inspect", tmp_path / "run")["preprocessing"]["height"] == 32


def test_a_stored_run_without_weights_stays_so(photos, backbone, tmp_path):
    config, _ = train(photos, tmp_path / "first", "--steps", 1, *SMALL_DEFAULT)
    assert train(photos, tmp_path / "again", "--config", tmp_path / "first/config.json")[0] == config


def test_features_serve_other_folds_and_survive_damage(photos, backbone, tmp_path):
    def computes(name, fold):
        return "features once" in train(photos, tmp_path / name, "--steps", 5, "--fold", fold)[1]

    assert [computes("a", "1/2"), computes("b", "2/2"), computes("c", "1/3")] == [True, False, False]
    (file,) = (path for path in (tmp_path / "cache/features").iterdir() if not path.suffix)
    contents = bytearray(file.read_bytes())
    contents[100] ^= 1
    file.write_bytes(contents[:-7])
    assert computes("d", "1/2")
    torch.testing.assert_close(
        load_file(tmp_path / "d/last.safetensors"), load_file(tmp_path / "a/last.safetensors"), rtol=0, atol=1e-4
    )


def test_time_goes_to_the_last_blocks(photos, backbone, tmp_path):
    config, _ = train(photos, tmp_path / "run", "--time", "8s")
    assert (config["unfreeze"], config["head_steps"]) == (1, 200)
    before, after = dinov2.tensors(), load_file(tmp_path / "run/last.safetensors")
    changed = {name for name in before if not torch.equal(before[name], after.get(f"dinov2.{name}", before[name]))}
    assert {name.split(".mlp")[0] for name in changed if ".mlp" in name} == {"encoder.layer.2"}


@pytest.mark.parametrize("line", ["epoch 2 ", "epoch 70 "], ids=["head", "blocks"])
def test_resumes_exactly_in_either_stage(photos, backbone, tmp_path, line):
    arguments = ["train", "--data", photos, *settings(views=2, unfreeze=1, head_steps=120, steps=170)]
    succeed(*arguments, "--out", tmp_path / "whole")
    with subprocess.Popen(command(*arguments, "--out", tmp_path / "cut"), stderr=subprocess.PIPE, text=True) as process:
        next(text for text in process.stderr if text.startswith(line))
        process.send_signal(signal.SIGINT)
        process.stderr.read()
    shutil.rmtree(backbone)
    succeed("train", "--resume", tmp_path / "cut")
    for name in ("last.safetensors", "best.safetensors"):
        torch.testing.assert_close(
            load_file(tmp_path / "cut" / name), load_file(tmp_path / "whole" / name), rtol=0, atol=0
        )


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (None, "needs its config.json"),
        ({"hidden_size": 64, "num_attention_heads": 1}, "has the shape"),
        ({"use_swiglu_ffn": True}, "does not have"),
        ({"hidden_size": "wide"}, "malformed"),
    ],
)
def test_a_copy_must_fit_its_config(photos, backbone, config, cause):
    (backbone / "config.json").unlink()
    if config:
        (backbone / "config.json").write_text(json.dumps(dinov2.CONFIG | config))
    assert cause in fail("train", "--data", photos, "--weights", backbone)


@pytest.mark.skipif("FLASHCAPS_TEST_TIMM" not in os.environ, reason="needs timm")
@pytest.mark.parametrize(
    "name", ["convnext_tiny", "mobilenetv3_small_100", "mobilenetv3_large_100", "resnet34", "resnet50", "inception_v3"]
)
def test_features_match_timm(photos, tmp_path, name):
    import timm

    torch.manual_seed(0)
    theirs = timm.create_model(name).eval()
    for norm in theirs.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):  # Fresh ones are all alike, and would hide a mix-up.
            norm.running_var.uniform_(0.5, 1.5), norm.running_mean.normal_(0, 0.1), norm.bias.data.normal_(0, 0.1)
    images = torch.rand(2, 3, 128, 96)
    timm.models._hub.save_for_hf(theirs, tmp_path / "copy", safe_serialization=True)
    train(photos, tmp_path / "run", "--weights", tmp_path / "copy", *settings(steps=1, limit=8, val_fraction=0))
    mean, std = torch.tensor([theirs.pretrained_cfg["mean"], theirs.pretrained_cfg["std"]])[..., None, None]
    expected = theirs.forward_features((images - mean) / std).double()
    assert relative_error(_native.Classifier(str(tmp_path / "run")).features(images), expected) < 1e-4
