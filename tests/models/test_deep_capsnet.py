"""deep-capsnet against a statement in PyTorch, its optimiser, and its duties as the default model."""

import json

import numpy as np
import pytest
import scipy.fft
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

import capsules
import rules
from flashcaps import _native
from helpers import SAMPLE, patterns, relative_error, resave, rows, settings, succeed, write_idx, write_npz

SMALL = settings(width=8, primary_types=8)


def train_on_colours(folder, **given):
    data = write_idx(folder / "data", *patterns(60, side=22, channels=3))
    chosen = settings(attention="none", **given)
    succeed("train", "--data", data, "--out", folder / "run", "--steps", 8, *SMALL, *chosen)
    return folder / "run"


@pytest.fixture(scope="module")
def colour_run(tmp_path_factory):
    return train_on_colours(tmp_path_factory.mktemp("deep"))


@pytest.mark.parametrize("head", ["positions", "capsules"])
def test_is_the_described_network(colour_run, tmp_path, head):
    run = colour_run if head == "positions" else train_on_colours(tmp_path, head=head)
    weights = {name: x.double() for name, x in load_file(run / "best.safetensors").items()}
    images, labels = torch.rand(6, 3, 22, 22, generator=torch.Generator().manual_seed(0)), torch.arange(6) % 4

    def norm(x, name):
        return F.batch_norm(x, *(weights[f"{name}.norm.{part}"] for part in ("mean", "variance", "weight", "bias")))

    def unit(x, name, padding=1, pooled=False):
        x = F.conv2d(x, weights[f"residual.{name}.weight"], padding=padding)
        return F.gelu(norm(F.max_pool2d(x, 2, ceil_mode=True) if pooled else x, f"residual.{name}"))

    x = unit((images - weights["input.mean"][:, None, None]) / weights["input.std"][:, None, None], "stem", padding=0)
    for stage in range(3):
        x = unit(x, f"{stage}.0", pooled=True)
        x = x + unit(unit(x, f"{stage}.1"), f"{stage}.2")
    if head == "positions":
        primary = F.conv2d(x, weights["primary.weight"], weights["primary.bias"]).permute(0, 2, 3, 1)
    else:
        primary = norm(F.conv2d(x.mean((2, 3), keepdim=True), weights["primary.weight"]), "primary")
    parents = rules.dynamic_routing(capsules.squash(primary.reshape(6, -1, 8)), weights["routing.weight"])
    lengths = parents.norm(dim=-1)
    logits = lengths.sqrt() * np.log(0.85 / 0.05) / (0.85**0.5 - 0.05**0.5)  # The targets are 0.85 and 0.05.

    classifier = _native.Model(str(run))
    losses = classifier.losses(images, labels)
    assert relative_error(classifier.forward(images)["capsules"], parents) < 1e-4
    assert relative_error(losses["margin"], capsules.margin_loss(lengths, labels)) < 1e-4
    assert relative_error(losses["cross_entropy"], F.cross_entropy(logits, labels, label_smoothing=0.2)) < 1e-4


def test_the_first_layer_stays_a_cosine_transform(colour_run):
    patch = np.random.default_rng(0).normal(size=(3, 2, 2))
    responses = load_file(colour_run / "best.safetensors")["residual.stem.weight"].flatten(1).numpy() @ patch.ravel()
    expected = scipy.fft.dctn(patch, norm="ortho").ravel()
    np.testing.assert_allclose(responses, np.concatenate([expected, -expected]), atol=1e-5)


def test_mirror_averages_the_features_of_two_views(colour_run, tmp_path):
    images = torch.rand(5, 3, 22, 22, generator=torch.Generator().manual_seed(0))
    given = {"width": 8, "primary_types": 8, "attention": "none", "head": "positions", "mirror": True}
    both = _native.Model(str(resave(colour_run, tmp_path / "both.safetensors", settings=json.dumps(given))))
    one = _native.Model(str(colour_run))
    torch.testing.assert_close(both.forward(images)["scores"], both.forward(images.flip(3))["scores"])
    assert not torch.allclose(one.forward(images)["scores"], one.forward(images.flip(3))["scores"], atol=1e-3)


def test_muon_follows_the_gradients_singular_vectors_and_keeps_the_norm(data, tmp_path):
    def after_one_step(lr):
        out = tmp_path / str(lr)
        succeed("train", "--data", data, "--out", out, "--steps", 1, "--lr", lr, "--precision", "fp32", *SMALL)
        state = load_file(out / "resume.safetensors")
        return (state[f"{kind}residual.1.1.weight"].flatten(1).double() for kind in ("", "first_moment."))

    (before, _), (after, momentum) = after_one_step(1e-30), after_one_step(1e-3)
    assert after.norm().item() == pytest.approx(before.norm().item(), rel=1e-5)
    left, strengths, right = torch.linalg.svd(momentum, full_matrices=False)
    step = left.T @ (before - after) @ right.T
    assert step.diagonal().norm() > 0.98 * (before - after).norm()
    assert step.diagonal().max() / step.diagonal().min() < 2 < strengths.max() / strengths.min() / 2


@pytest.mark.parametrize(("classes", "side", "channels"), [(2, 8, 1), (10, 16, 7), (200, 16, 3)])
def test_accuracy_leaves_chance(tmp_path, classes, side, channels):
    images, labels = patterns(max(200, 5 * classes), classes, side, channels)
    data = write_npz(tmp_path / "data.npz", images=images, labels=labels)
    length = ["--batch-size", 32, "--steps", 150 if classes == 200 else 30, "--augment", "none"]
    summary = succeed("train", "--data", data, "--out", tmp_path / "run", *length, *settings(width=16, axes="nhwc"))
    assert summary["best"]["val_accuracy"] > 0.85


@pytest.mark.slow
def test_the_default_learns_from_a_few_hundred_images_in_a_few_steps(tmp_path):
    succeed("train", "--data", SAMPLE, "--out", tmp_path, "--limit", 300, "--epochs", 6)
    assert succeed("inspect", tmp_path)["model"] == "deep-capsnet"
    assert succeed("eval", tmp_path, "--data", SAMPLE)["accuracy"] > 0.65


def test_batches_are_even(tmp_path):
    data = write_idx(tmp_path / "data", *patterns(130))
    arguments = ["train", "--data", data, "--val-fraction", 0, "--epochs", 2, *SMALL]
    for size in (65, 128):
        succeed(*arguments, "--batch-size", size, "--out", tmp_path / str(size))
    assert [row["loss"] for row in rows(tmp_path / "128/metrics.csv")] == [
        row["loss"] for row in rows(tmp_path / "65/metrics.csv")
    ]
