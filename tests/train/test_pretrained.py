"""Photographs start from a published backbone."""

import json
import os
import shutil
import signal
import subprocess

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import dinov2
import flashcaps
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
    write_npz,
)


def train(data, out, *arguments):
    """Its config.json, and what it printed."""
    result = run("train", "--data", data, "--out", out, *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads((out / "config.json").read_text()), result.stderr


def test_photographs_get_the_backbone(photos, backbone, tmp_path):
    config, banner = train(photos, tmp_path / "run", "--test-fraction", 0.3)
    assert (config["weights"], config["head"]) == ("hf-hub:facebook/dinov2-small", "depths")
    assert "chosen since the images are pictures of over 64 pixels" in banner
    assert "warning" not in banner
    assert succeed("eval", tmp_path / "run", "--data", photos)["accuracy"] > 0.9


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("int16", 3e-3), ("int8", 4e-2)])
def test_the_features_are_dinov2s(photos, backbone, tmp_path, precision, tolerance):
    train(photos, tmp_path / "run", *settings(steps=1, head="tokens", backbone_precision=precision))
    images = torch.rand(2, 3, 70, 45, generator=torch.Generator().manual_seed(0))
    patches, whole = dinov2.features(images)
    exact = torch.cat([patches, whole[..., None, None].expand_as(patches)], 1).double()
    module, own_size = flashcaps.load(tmp_path / "run").module(), torch.rand(2, 3, dinov2.SIDE, dinov2.SIDE)
    while_learning = module(own_size)
    with torch.no_grad():
        error = relative_error(_native.Model(str(tmp_path / "run")).features(images), exact)
        # A module's weights may change, so it stays in fp32.
        torch.testing.assert_close(module(own_size), while_learning, atol=1e-6, rtol=1e-5)
    assert (precision != "fp32") * 1e-5 <= error < tolerance


def test_only_a_wholly_frozen_backbone_takes_integers(photos, backbone, tmp_path):
    integers = {"AVX3_ZEN4": "int8", "AVX3": "int16", "AVX2": "int16"}.get(_native.simd_targets()[0], "fp32")
    for at, (changed, taken) in enumerate(
        [({}, integers), ({"precision": "fp32"}, "fp32"), ({"unfreeze": 1}, "fp32"), ({"freeze": False}, "fp32")]
    ):
        assert config_of(photos, tmp_path / str(at), **changed)["backbone_precision"] == taken
    assert "wholly frozen" in fail("train", "--data", photos, *settings(unfreeze=1, backbone_precision="int8"), code=2)


def test_a_plain_run_keeps_its_name(photos, backbone, tmp_path):
    assert succeed("train", "--data", photos, "--steps", 1, cwd=tmp_path)["run"] == "runs/deep-capsnet-1"


@pytest.mark.parametrize(
    "named",
    [["--model", "deep-capsnet"], settings(backbone="residual", model="attention-capsnet"), ["--weights", "none"]],
)
def test_naming_another_network_turns_it_off(photos, backbone, tmp_path, named):
    assert train(photos, tmp_path / "run", "--steps", 1, "--limit", 8, *named)[0]["weights"] is None


def config_of(data, out, **keywords):
    flashcaps.train(data, out=out, quiet=True, **{"steps": 1} | keywords)
    return json.loads((out / "config.json").read_text())


def test_no_weights_in_python_means_none(photos, backbone, tmp_path):
    assert config_of(photos, tmp_path / "run", weights=None, limit=8)["weights"] is None
    assert flashcaps.train(resume=tmp_path / "run", weights=None)["steps"] == 1


def test_restating_any_default_changes_nothing(photos, backbone, tmp_path):
    plain = config_of(photos, tmp_path / "plain")
    restated = {key: x for key, x in plain.items() if key in flashcaps.Settings.__annotations__ and x is not None}
    restated["precision"] = "auto"  # A run stores what that became on its CPU, and naming fp32 turns the integers off.
    for at, (key, value) in enumerate([*restated.items(), ("model", "auto"), ("weights", "auto"), ("width", 64)]):
        assert config_of(photos, tmp_path / str(at), **{key: value}) == plain, key
    assert config_of(photos, tmp_path / "sized", image_size=dinov2.SIDE) == plain | {"image_size": str(dinov2.SIDE)}


@pytest.mark.parametrize(
    ("changed", "follows"),
    [({"routing": "self"}, {"head": "capsules"}), ({"augment": "flip"}, {"views": 4}), ({"erase": 0.2}, {"views": 4})],
)
def test_a_changed_default_can_act(photos, backbone, tmp_path, changed, follows):
    assert config_of(photos, tmp_path / "run", **changed).items() >= follows.items()


def test_a_setting_that_the_backbone_cannot_have_is_refused(photos, backbone, data):
    assert "--weights none" in fail("train", "--data", photos, "--set", "width=4", code=2)
    assert "belongs to --model attention-capsnet" in fail("train", "--data", data, "--set", "blocks=2", code=2)


@pytest.mark.parametrize(
    ("count", "side", "channels", "changed", "is_pretrained"),
    [
        (8, 28, 1, {}, True),
        (3100, 20, 3, {}, True),
        (3100, 20, 1, {}, False),
        (3100, 20, 1, {"limit": 100}, True),
        (8, 16, 3, {}, False),
        (8, 72, 5, {}, False),
        (8, 28, 1, {"width": 8}, False),
        (8, 28, 1, {"image_size": 32}, False),
    ],
)
def test_few_small_images_get_it_too(backbone, tmp_path, count, side, channels, changed, is_pretrained):
    images = np.random.default_rng(0).integers(256, size=(count, side, side, channels), dtype=np.uint8)
    data = write_npz(tmp_path / "data.npz", x=images, y=np.arange(count) % 2)
    assert (config_of(data, tmp_path / "run", **changed)["weights"] is not None) == is_pretrained


def test_without_the_file_small_images_start_from_nothing(tmp_path):
    images, labels = patterns(8, side=28)
    config, banner = train(write_npz(tmp_path / "data.npz", x=images, y=labels), tmp_path / "run", "--steps", 1)
    assert (config["model"], config["weights"]) == ("deep-capsnet", None)
    assert "start  from scratch; so few images would do better on hf-hub:facebook/dinov2-small" in banner


def test_without_the_file_it_stops(photos, tmp_path):
    message = fail("train", "--data", photos, "--out", tmp_path / "run")
    assert all(words in message for words in ("facebook/dinov2-small", "as --weights", "--weights none"))
    assert not (tmp_path / "run").exists()


def test_a_stored_run_without_weights_stays_so(photos, backbone, tmp_path):
    config, _ = train(photos, tmp_path / "first", "--steps", 1, "--weights", "none", *SMALL_DEFAULT)
    assert train(photos, tmp_path / "again", "--config", tmp_path / "first/config.json")[0] == config


def test_features_serve_other_folds_and_survive_damage(photos, backbone, tmp_path):
    def computes(name, fold):
        return "features once" in train(photos, tmp_path / name, "--steps", 5, "--fold", fold)[1]

    assert [computes("a", "1/2"), computes("b", "2/2"), computes("c", "1/3")] == [True, False, False]
    file = max(path for path in (tmp_path / "cache/features").glob("*/**/*") if path.is_file() and not path.suffix)
    contents = bytearray(file.read_bytes())
    contents[100] ^= 1
    file.write_bytes(contents[:-7])
    assert computes("d", "1/2")
    torch.testing.assert_close(
        load_file(tmp_path / "d/last.safetensors"), load_file(tmp_path / "a/last.safetensors"), rtol=0, atol=1e-4
    )


def test_a_short_time_trains_as_no_flag_does(photos, backbone, tmp_path):
    assert train(photos, tmp_path / "short", "--time", "0.01s")[0] == train(photos, tmp_path / "plain")[0]


def test_a_full_cache_keeps_what_the_command_needs(photos, backbone, tmp_path, monkeypatch):
    monkeypatch.setenv("FLASHCAPS_DATA_GIB", "0")
    folds = run("train", "--data", photos, "--folds", 3, "--steps", 1, "--out", tmp_path / "folds")
    assert (folds.returncode, folds.stderr.count("features once")) == (0, 1)
    assert "features once" not in train(photos, tmp_path / "again", "--steps", 1)[1]


def test_a_callers_autocast_does_not_reach_the_features(photos, backbone, tmp_path):
    config_of(photos, tmp_path / "plain", precision="fp32")
    shutil.rmtree(tmp_path / "cache")
    with torch.autocast("cpu"):
        config_of(photos, tmp_path / "cast", precision="fp32")
    assert len({(tmp_path / name / "last.safetensors").read_bytes() for name in ("plain", "cast")}) == 1


def test_time_goes_to_the_last_blocks(photos, backbone, tmp_path):
    config, _ = train(photos, tmp_path / "run", "--time", "8s", "--set", "head=tokens")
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
        ({"patch_size": 16}, "does not have"),
        ({"image_size": 224}, "does not have"),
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
    assert relative_error(_native.Model(str(tmp_path / "run")).features(images), expected) < 1e-4
