"""infomax-capsnet with all labels, some and none."""

import json
import shutil
import signal
import subprocess

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import flashcaps
from flashcaps import _native
from helpers import SMALL_INFOMAX, command, fail, patterns, rows, run, settings, succeed, write_folders, write_idx

TERMS = {
    "contrastive": ["global", "view_margin", "prior", "margin", "reconstruction"],
    "paper": ["global", "local", "prior", "margin", "reconstruction"],
}
IMAGES, LABELS = patterns(300)
BATCH, TARGETS = torch.tensor(IMAGES[:32]).permute(0, 3, 1, 2) / 255, torch.tensor(LABELS[:32]).long()


def train(data, out, *arguments):
    return succeed("train", "--data", data, "--out", out, *SMALL_INFOMAX, *arguments)


@pytest.fixture(scope="module")
def flat(tmp_path_factory):
    """Images that `data` does not have."""
    folder = tmp_path_factory.mktemp("flat")
    write_folders(folder, IMAGES[200:], LABELS[200:], "{index:03}.png")
    return folder


@pytest.fixture(scope="module", params=TERMS)
def form(request):
    return request.param


@pytest.fixture(scope="module")
def unlabelled_run(flat, form, tmp_path_factory):
    out = tmp_path_factory.mktemp("unlabelled")
    train(flat, out, *settings(steps=60, form=form))
    return out


def test_learns_labels_and_has_a_column_for_each_term(data, form, tmp_path):
    assert train(data, tmp_path, *settings(steps=60, form=form))["best"]["val_accuracy"] > 0.9
    first, *_, last = rows(tmp_path / "metrics.csv")
    assert all(float(first[term]) > 0 for term in TERMS[form])
    assert sum(float(last[term]) for term in TERMS[form]) == pytest.approx(float(last["loss"]), rel=1e-4)


def test_each_weight_scales_its_own_term(data, form, tmp_path):
    def first_step(name, **weights):
        train(data, tmp_path / name, *settings(steps=1, form=form, **weights))
        return [float(rows(tmp_path / name / "metrics.csv")[0][term]) for term in TERMS[form]]

    changed = first_step(
        "changed", global_weight=2, local_weight=0, prior_weight=0.03, margin_weight=120, reconstruction_weight=0.0025
    )
    expected = [2, 0 if form == "paper" else 4, 3, 4, 5]
    np.testing.assert_allclose(np.divide(changed, first_step("usual")), expected, rtol=1e-4)


def small_network():
    return flashcaps.create("infomax-capsnet", 4, 1, image_size=16, width=8, code_dims=32, decoder=False, seed=0)


def test_only_undistorted_images_move_the_stored_statistics():
    scored, taught = small_network(), small_network()
    scored(BATCH)
    taught.loss(BATCH, TARGETS).backward()
    torch.testing.assert_close(taught.state_dict(), scored.state_dict())


def test_a_loop_of_ones_own_gets_new_views_only_in_training():
    network = small_network()
    assert network.train().loss(BATCH, TARGETS) != network.loss(BATCH, TARGETS)
    assert network.eval().loss(BATCH, TARGETS) == network.loss(BATCH, TARGETS)


def test_the_loss_has_the_true_gradient_through_both_views():
    network = small_network().double()
    network(BATCH.double())  # Its stored statistics start empty.
    network.eval()
    weight = network.get_parameter("backbone.residual.2.2.weight")
    (gradient,) = torch.autograd.grad(network.loss(BATCH.double(), TARGETS), weight)
    losses = []
    for step in (1e-6, -2e-6):
        weight.data += step * gradient / gradient.norm()
        losses.append(network.loss(BATCH.double(), TARGETS).item())
    assert (losses[0] - losses[1]) / 2e-6 == pytest.approx(gradient.norm().item(), rel=1e-3)


def test_only_confident_answers_teach_the_routing_without_labels(data, tmp_path):
    def routing_learns(network):
        loss = network.loss(BATCH, torch.full_like(TARGETS, -1))
        return torch.autograd.grad(loss, network.get_parameter("head.routing.weight"))[0].any()

    train(data, tmp_path, *settings(steps=60, decoder="off"))
    trained = flashcaps.load(tmp_path).module()
    assert routing_learns(trained.train())
    assert not routing_learns(trained.eval())
    assert not routing_learns(small_network())


def test_the_global_code_is_routed_with_the_local_map(unlabelled_run):
    couplings = _native.Model(str(unlabelled_run)).forward(torch.rand(2, 1, 16, 16), True)["couplings"]
    assert couplings.shape == (2, 10, (2 * 2 * 32 + 32) // 8)


def test_learns_from_a_flat_folder(unlabelled_run, form, data):
    first, *_, last = rows(unlabelled_run / "metrics.csv")
    assert all(float(last[term]) < 0.8 * float(first[term]) for term in {"global", "local"} & set(TERMS[form]))
    assert (float(last["margin"]), "accuracy" in last) == (0, False)
    score = succeed("eval", unlabelled_run, "--data", data)
    assert score["accuracy"] == score["probes"]["linear_accuracy"] > 0.9
    assert score["probes"]["features"] == "global"


def test_without_labels_there_is_nothing_to_predict(unlabelled_run, flat, data):
    assert "trained without labels" in fail("predict", unlabelled_run, flat)
    assert "trained without labels" in fail("eval", unlabelled_run, "--data", data, "--pairs")


def test_hidden_labels_change_nothing(tmp_path):
    for name, labels in {"true": LABELS, "wrong": np.roll(LABELS, 7) % 3}.items():
        data = write_idx(tmp_path / f"{name}-data", IMAGES, labels)
        train(data, tmp_path / name, "--steps", 4, "--val-fraction", 0, "--set", "label_fraction=0")
    torch.testing.assert_close(
        *(load_file(tmp_path / name / "last.safetensors") for name in ("true", "wrong")), rtol=0, atol=0
    )


# The patterns differ in where they are bright, which a cropped view hides, so the contrastive form learns them slowly.
@pytest.mark.parametrize(("model", "steps", "unlabelled"), [(SMALL_INFOMAX, 200, 172), (["--model", "cnn"], 60, 0)])
def test_keeps_a_share_of_the_labels(data, tmp_path, model, steps, unlabelled):
    result = run("train", "--data", data, "--out", tmp_path, *model, *settings(steps=steps, label_fraction=0.05))
    expected = f"8 images with labels and {unlabelled} without" if unlabelled else "8 training and 20 validation"
    assert expected in result.stderr
    assert float(rows(tmp_path / "metrics.csv")[-1]["val_accuracy"]) > 0.8


def test_unlabeled_images_join_but_copies_of_the_data_do_not(data, flat, tmp_path):
    more = shutil.copytree(flat, tmp_path / "more")
    write_folders(more, patterns(200)[0][:30], LABELS[:30], "copy-{index}.png")
    result = run("train", "--data", data, "--unlabeled", more, "--out", tmp_path / "run", *SMALL_INFOMAX, "--epochs", 1)
    assert "180 images with labels and 100 without" in result.stderr
    assert "30 unlabeled images are left out" in result.stderr
    assert rows(tmp_path / "run/metrics.csv")[0]["step"] == "9"


def test_resumes_a_mixed_run_exactly(data, flat, tmp_path):
    arguments = ["--unlabeled", flat, "--steps", 120, "--set", "label_fraction=0.2"]
    train(data, tmp_path / "whole", *arguments)
    stopped = command("train", "--data", data, "--out", tmp_path / "stopped", *SMALL_INFOMAX, *arguments)
    with subprocess.Popen(stopped, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("epoch 1"))
        process.send_signal(signal.SIGINT)
        assert "--resume" in process.stderr.read()
    succeed("train", "--resume", tmp_path / "stopped", "--unlabeled", shutil.copytree(flat, tmp_path / "moved"))
    assert len({(tmp_path / name / "last.safetensors").read_bytes() for name in ("whole", "stopped")}) == 1


def test_a_last_image_without_negatives_does_no_harm(form, tmp_path):
    arguments = settings(form=form, val_fraction=0, epochs=100)
    train(write_idx(tmp_path / "data", *patterns(33)), tmp_path / "run", *arguments)
    assert succeed("eval", tmp_path / "run", "--data", tmp_path / "data", "--split", "all")["accuracy"] > 0.9


@pytest.mark.parametrize("model", ["infomax-capsnet", "attention-capsnet", None])
def test_its_encoder_starts_another_run(unlabelled_run, form, data, tmp_path, model):
    owner, layer = {"contrastive": ("deep-capsnet", "residual.2.2.weight"), "paper": ("cnn", "cnn.2.weight")}[form]
    arguments = settings(model=model or owner, weights=unlabelled_run, freeze="on", steps=60, lr=0.003)
    assert succeed("train", "--data", data, "--out", tmp_path, *arguments)["best"]["val_accuracy"] > 0.9
    source, trained = (load_file(folder / "best.safetensors") for folder in (unlabelled_run, tmp_path))
    assert torch.equal(source[layer], trained[layer])


def test_a_flag_picks_the_features(unlabelled_run, fashion_run, flat, tmp_path):
    embed = ["embed", unlabelled_run, "--data", flat, "--out", tmp_path / "out.npy"]
    assert succeed(*embed)["dims"] == 32
    assert succeed(*embed, "--features", "capsules")["dims"] == 160
    assert json.loads((tmp_path / "out.npy.json").read_text())["features"] == "capsules"
    search = ["neighbors", unlabelled_run, flat / "005.png", "--data", tmp_path / "out.npy"]
    assert succeed(*search)[0]["neighbors"][0]["index"] == 5
    assert "holds the features" in fail(*search, "--features", "global", code=2)
    assert "no global code" in fail("embed", fashion_run, *embed[2:], "--features", "global", code=2)


def test_wrong_calls(data, flat, tmp_path):
    (tmp_path / "empty").mkdir()
    start = ["train", "--out", tmp_path / "run", "--data"]
    assert "found no data set" in fail(*start, tmp_path / "empty", *SMALL_INFOMAX)
    assert "found no data set" in fail(*start, data, "--unlabeled", tmp_path / "empty", *SMALL_INFOMAX)
    assert "--model infomax-capsnet" in fail(*start, flat)
    assert "--model infomax-capsnet" in fail(*start, data, "--unlabeled", flat, code=2)
    assert "multiple of 8" in fail(*start, data, *SMALL_INFOMAX, "--set", "code_dims=12", code=2)
    assert not (tmp_path / "run").exists()
