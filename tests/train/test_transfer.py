"""Starting from other weights."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from flashcaps import _native
from helpers import NARROW, command, fail, patterns, relative_error, resave, rows, run, settings, succeed, write_npz
from resnet import Resnet18, imagenet_normalised

HEAD = settings(primary_types=4, decoder="off", batch_size=16)
TRANSFERRED = [f"extractor.{stage}.{layer}" for stage in range(2) for layer in range(3)]
IMAGES = torch.rand(3, 3, 32, 32, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def extractor(tmp_path_factory):
    """Pretrained by the shipped recipes, narrowed, on files laid out as ImageNet32's are."""
    folder = tmp_path_factory.mktemp("extractor")
    images, labels = patterns(96, classes=6, side=32, channels=3)
    planar = images.transpose(0, 3, 1, 2).reshape(96, -1)
    (folder / "data").mkdir()
    for part, name in enumerate(["train_data_batch_1", "train_data_batch_2", "val_data"]):
        chosen = slice(32 * part, 32 * part + 32)
        write_npz(folder / f"data/{name}.npz", data=planar[chosen], labels=labels[chosen] + 1)
    recipes = Path(__file__).parents[2] / "recipes"
    common = ["train", "--data", folder / "data", *settings(width=8, steps=6)]
    succeed(*common, "--config", recipes / "extractor-tiny-imagenet-16.json", "--out", folder / "small")
    larger = ["--config", recipes / "extractor-tiny-imagenet.json", "--weights", folder / "small"]
    succeed(*common, *larger, "--out", folder / "run")
    return folder / "run"


def tensors(folder):
    return load_file(folder / "last.safetensors")


def train(data, weights, out, *arguments):
    return succeed("train", "--data", data, "--weights", weights, "--out", out, *arguments)


def test_says_what_it_loaded_left_and_started(data, extractor, tmp_path):
    result = run("train", "--data", data, "--weights", extractor, "--out", tmp_path, "--steps", 1, "--json", *HEAD)
    assert json.loads(result.stdout)["weights"] == {
        "loaded": ["input", *TRANSFERRED],
        "left": ["extractor.2.0", "extractor.2.1", "extractor.2.2", "linear"],
        "new": ["cbam.channel.0", "cbam.channel.1", "cbam.spatial", "primary", "routing"],
    }
    assert "loaded        input, extractor (6 layers)\n  left          extractor (3 layers), linear\n" in result.stderr
    model = succeed("inspect", tmp_path)
    assert model["model"] == "attention-capsnet"
    assert [model["preprocessing"][key] for key in ("channels", "height", "width")] == [3, 32, 32]


def test_the_extractor_goes_on_whole(extractor, tmp_path):
    report = train(extractor.parent / "data", extractor, tmp_path, "--model", "extractor", "--steps", 1)["weights"]
    assert report["left"] == report["new"] == []


def test_freezing_keeps_weights_and_statistics(data, extractor, tmp_path):
    train(data, extractor, tmp_path, *HEAD, *settings(freeze="on", steps=3))
    source = load_file(extractor / "best.safetensors")
    kept = {name: x for name, x in tensors(tmp_path).items() if name.startswith(("input", "extractor"))}
    assert len(kept) == 2 + 6 * 5
    assert all(torch.equal(x, source[name]) for name, x in kept.items())


def test_only_transferred_layers_take_the_lower_rate(data, extractor, tmp_path):
    for rate in (1, 0.1):
        chosen = settings(transfer_rate=rate, steps=1, weight_decay=0, muon="off")
        train(data, extractor, tmp_path / str(rate), *HEAD, *chosen)
    full, lowered, source = (
        tensors(tmp_path / "1"),
        tensors(tmp_path / "0.1"),
        load_file(extractor / "best.safetensors"),
    )
    name = "extractor.1.0.weight"
    torch.testing.assert_close(lowered[name] - source[name], 0.1 * (full[name] - source[name]), rtol=0, atol=1e-7)
    assert (full[name] - source[name]).abs().max() > 1e-4
    assert torch.equal(lowered["primary.weight"], full["primary.weight"])


@pytest.mark.parametrize(
    ("chosen", "keeps_norm"), [({}, True), ({"muon": "off"}, False), ({"batch_norm": "off"}, False)]
)
def test_weights_trained_by_muon_go_on_with_it_before_batch_norm(data, extractor, tmp_path, chosen, keeps_norm):
    train(data, extractor, tmp_path, *HEAD, *settings(steps=3, lr=0.01, **chosen))
    name = "extractor.1.1.weight"
    before, after = load_file(extractor / "best.safetensors")[name], tensors(tmp_path)[name]
    assert not torch.equal(before, after)
    assert (after.norm().item() == pytest.approx(before.norm().item(), rel=1e-5)) == keeps_norm


def test_batch_norm_can_be_dropped_and_added(data, extractor, tmp_path):
    def features(name, weights, batch_norm):
        train(data, weights, tmp_path / name, *HEAD, *settings(freeze="on", steps=1, batch_norm=batch_norm))
        return _native.Model(str(tmp_path / name)).features(IMAGES).double()

    kept = features("kept", extractor, "on")
    assert relative_error(features("dropped", extractor, "off"), kept) < 1e-5
    assert relative_error(features("added", tmp_path / "dropped", "on"), kept) < 1e-4


@pytest.mark.parametrize(
    ("names", "other_names", "side", "kept"),
    [("abcd", "abcd", 28, True), ("abcd", "abce", 16, False), ("0123", "0123", 16, True), ("0123", "0123", 28, False)],
    ids=["same-words", "other-words", "numbers-of-shared-images", "numbers-of-other-images"],
)
def test_fine_tuning_restarts_only_what_belongs_to_the_classes(tmp_path, names, other_names, side, kept):
    def data(file, classes, side):
        images, labels = patterns(40, side=side)
        # At the other size, the same names stand for classes that have nothing to do with the first ones.
        labels = labels if side == 16 else np.arange(40) // 10
        return write_npz(tmp_path / file, x=images, y=np.array(list(classes))[labels])

    first = ["--data", data("first.npz", names, 16), "--steps", 1, *NARROW, "--set", "decoder=on"]
    succeed("train", *first, "--out", tmp_path / "source")
    report = train(data("second.npz", other_names, side), tmp_path / "source", tmp_path / "run", "--steps", 1)
    assert report["weights"]["new"] == ([] if kept else ["routing", "decoder.0"])


def test_other_bands_restart_the_first_layer(extractor, tmp_path):
    images, labels = patterns(24, side=40, channels=5)
    bands = write_npz(tmp_path / "bands.npz", x_train=images, y_train=labels)
    report = train(bands, extractor, tmp_path / "run", *HEAD, *settings(freeze="on", augment="none", steps=1))[
        "weights"
    ]
    assert report["loaded"] == TRANSFERRED[1:]
    assert succeed("inspect", tmp_path / "run")["preprocessing"]["height"] == 40


@pytest.mark.parametrize(
    ("chosen", "cause"),
    [
        ({"width": 5}, "extractor.0.0.weight has the shape [8, 3, 3, 3], and the model's [5, 3, 3, 3]"),
        ({"model": "capsnet"}, "they have no features.weight"),
    ],
)
def test_fails_if_nothing_fits(data, extractor, tmp_path, chosen, cause):
    assert cause in fail(
        "train", "--data", data, "--weights", extractor, "--out", tmp_path / "run", *settings(**chosen)
    )
    assert not (tmp_path / "run").exists()


def test_offers_the_nearest_shipped_name(data):
    assert "did you mean 'tiny-imagenet'" in fail("train", "--data", data, "--weights", "tiny_imagenet")


def test_shipped_weights_tell_shapes_apart(data, tmp_path):
    """Frozen, so that it is their features which do."""
    chosen = settings(freeze="on", augment="none", steps=40, limit=80, val_fraction=0.25)
    summary = train(data, "tiny-imagenet", tmp_path, *HEAD, *chosen)
    assert summary["weights"]["loaded"] == ["input", *TRANSFERRED]
    assert summary["best"]["val_accuracy"] > 0.8


def test_kept_features_train_as_computed_ones_do(data, extractor, tmp_path):
    """A shift of zero changes no image, but is an augmentation."""
    common = [
        "train",
        "--data",
        data,
        "--weights",
        extractor,
        *HEAD,
        *settings(freeze="on", steps=15, precision="fp32"),
    ]
    assert "features once" in run(*common, "--out", tmp_path / "kept", "--augment", "none").stderr
    assert "features once" not in run(*common, "--out", tmp_path / "computed", "--set", "shift=0").stderr
    with_decoys = run(*common, "--out", tmp_path / "decoys", *settings(augment="none", decoys=0.2))
    assert (with_decoys.returncode, "features once" in with_decoys.stderr) == (0, False)
    kept, computed = (
        [[float(row["loss"]), float(row["val_loss"])] for row in rows(tmp_path / name / "metrics.csv")]
        for name in ("kept", "computed")
    )
    np.testing.assert_allclose(kept, computed, rtol=1e-3)


def train_whole_and_cut(data, weights, folder, **chosen):
    arguments = ["train", "--data", data, "--weights", weights, *HEAD, *settings(steps=60, limit=40, **chosen)]
    succeed(*arguments, "--out", folder / "whole")
    with subprocess.Popen(command(*arguments, "--out", folder / "cut"), stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("epoch 1"))
        process.send_signal(signal.SIGINT)
        process.stderr.read()


LEARNING_OR_KEPT = pytest.mark.parametrize(
    "chosen", [{}, {"freeze": "on", "augment": "none"}], ids=["batch-norm", "kept-features"]
)


@LEARNING_OR_KEPT
def test_resumes_exactly_without_the_weights(data, extractor, tmp_path, chosen):
    source = shutil.copytree(extractor, tmp_path / "source")
    train_whole_and_cut(data, source, tmp_path, **chosen)
    shutil.rmtree(source)
    succeed("train", "--resume", tmp_path / "cut")
    torch.testing.assert_close(tensors(tmp_path / "cut"), tensors(tmp_path / "whole"), rtol=0, atol=0)


@LEARNING_OR_KEPT
def test_a_run_of_format_1_takes_nothing_from_weights_that_have_been_replaced(data, extractor, tmp_path, chosen):
    """Such a run opens its weights again, since it does not record its transferred layers. It predates `muon` too."""
    source, cut = shutil.copytree(extractor, tmp_path / "source"), tmp_path / "cut"
    train_whole_and_cut(data, source, tmp_path, muon="off", **chosen)
    with safe_open(cut / "last.safetensors", "pt") as model:
        metadata = {key: value for key, value in model.metadata().items() if key != "transferred"}
    save_file({name: x.clone() for name, x in tensors(cut).items()}, cut / "last.safetensors", metadata)
    config = json.loads((cut / "config.json").read_text())
    del config["muon"]
    (cut / "config.json").write_text(json.dumps(config))
    others = {name: 2 * x for name, x in load_file(extractor / "best.safetensors").items()}
    resave(extractor, source / "best.safetensors", others)
    succeed("train", "--resume", cut)
    torch.testing.assert_close(tensors(cut), tensors(tmp_path / "whole"), rtol=0, atol=0)


@pytest.mark.parametrize("model", ["attention-capsnet", "resnet18"])
def test_resnet_features_match_pytorch(data, timm_file, tmp_path, model):
    report = train(data, timm_file.parent, tmp_path, "--model", model, "--steps", 1, "--limit", 8, "--val-fraction", 0)
    assert report["weights"]["left"] == ["fc"]
    assert succeed("inspect", tmp_path)["preprocessing"]["height"] == 224
    images = torch.rand(2, 3, 70, 61, generator=torch.Generator().manual_seed(0))
    second, third, last = (x.double() for x in Resnet18()(images))

    def halved(x):
        return torch.nn.functional.avg_pool2d(x.square(), 2, ceil_mode=True).sqrt()

    ours = _native.Model(str(tmp_path)).features(images).split([128, 256, 512], 1)
    for part, expected in zip(ours, [halved(halved(second)), halved(third), last], strict=True):
        assert relative_error(part, expected) < 1e-4


@pytest.mark.skipif("FLASHCAPS_TEST_TIMM" not in os.environ, reason="needs timm, and a copy of its weights")
def test_resnet_features_match_timm(data, tmp_path):
    import timm

    path = os.environ["FLASHCAPS_TEST_TIMM"]
    train(data, path, tmp_path, *settings(steps=1, limit=8, val_fraction=0, pyramid="off"))
    theirs = timm.create_model("resnet18.a1_in1k").eval()
    theirs.load_state_dict(load_file(path))
    images = torch.nn.functional.interpolate(IMAGES, 224, mode="bilinear")
    expected = theirs.forward_features(imagenet_normalised(images))
    torch.testing.assert_close(_native.Model(str(tmp_path)).features(images), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"layer1.0.conv1.weight": torch.zeros(64, 64, 1, 1)}, "has the shape [64, 64, 1, 1], expected [64, 64, 3, 3]"),
        ({"layer1.2.conv1.weight": torch.zeros(1)}, 'it has a tensor "layer1.2.conv1.weight"'),
        ({"bn1.running_var": None}, "nothing for resnet.conv1.norm.variance"),
        ({"bn1.bias": torch.full([64], torch.nan)}, "NaN"),
    ],
    ids=["wrong-shape", "deeper", "incomplete", "nan"],
)
def test_refuses_another_resnet(data, timm_file, tmp_path, change, cause):
    save_file({name: x for name, x in (load_file(timm_file) | change).items() if x is not None}, tmp_path / "other")
    assert cause in fail("train", "--data", data, "--weights", tmp_path / "other")
