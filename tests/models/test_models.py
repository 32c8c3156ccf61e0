"""What every model of images must do."""

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

import capsules
from flashcaps import _native
from helpers import IMAGE_MODELS, NARROW, patterns, relative_error, settings, succeed, write_idx


@pytest.fixture(scope="module", params=IMAGE_MODELS)
def model_run(request, data, tmp_path_factory):
    out = tmp_path_factory.mktemp("model")
    succeed("train", "--data", data, "--model", request.param, "--out", out, "--steps", 3, "--batch-size", 16)
    return out


@pytest.fixture(scope="module")
def classifier(model_run):
    return _native.Model(str(model_run))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:A model attribute")  # The weights become constants, as they should.
def test_export_traces_a_dynamic_batch(classifier):
    class Scores(torch.nn.Module):
        def forward(self, images):
            return classifier.forward(images)["scores"]

    batch = {"images": {0: torch.export.Dim("batch")}}
    program = _native.with_twins(
        lambda: torch.export.export(Scores(), (torch.rand(3, 1, 16, 16),), dynamic_shapes=batch)
    )
    assert "flashcaps" not in program.graph_module.code
    for size in (1, 7):
        images = torch.rand(size, 1, 16, 16)
        torch.testing.assert_close(program.module()(images), Scores()(images), rtol=0, atol=1e-4)


def test_scores_do_not_depend_on_the_batch(classifier):
    images = torch.rand(70, 1, 16, 16, generator=torch.Generator().manual_seed(0))
    scores = classifier.forward(images)["scores"]
    assert ((scores >= 0) & (scores <= 1)).all()
    torch.testing.assert_close(classifier.forward(images[5:6])["scores"], scores[5:6], rtol=0, atol=1e-5)


def test_takes_pairs(model_run, data):
    score = succeed("eval", model_run, "--data", data, "--pairs")
    assert score["count"] == 20
    assert all(0 < reading["labels_found"] >= reading["accuracy"] for reading in (score, score["whole_map"]))


def test_capsnet_is_the_published_network(tmp_path):
    images, labels = patterns(40, classes=10, side=28)
    data = write_idx(tmp_path / "data", images, labels)
    succeed("train", "--data", data, "--model", "capsnet", "--out", tmp_path / "run", "--steps", 2)
    weights = {name: x.double() for name, x in load_file(tmp_path / "run/best.safetensors").items()}
    assert weights["routing.weight"].shape == (1152, 10, 16, 8)
    images, labels = torch.tensor(images[:6]).permute(0, 3, 1, 2) / 255, torch.tensor(labels[:6]).long()

    def layer(name):
        return weights[f"{name}.weight"], weights[f"{name}.bias"]

    features = F.conv2d((images - weights["input.mean"]) / weights["input.std"], *layer("features")).relu()
    primary = F.conv2d(features, *layer("primary"), stride=2).permute(0, 2, 3, 1).reshape(6, -1, 8)
    parents = capsules.dynamic_routing(capsules.squash(primary), weights["routing.weight"])
    hidden = F.linear((parents * F.one_hot(labels, 10)[..., None]).flatten(1), *layer("decoder.0")).relu()
    drawn = F.linear(F.linear(hidden, *layer("decoder.1")).relu(), *layer("decoder.2")).sigmoid()

    classifier = _native.Model(str(tmp_path / "run"))
    output, losses = classifier.forward(images, intermediates=True), classifier.losses(images, labels)
    assert relative_error(output["capsules"], parents) < 1e-4
    assert relative_error(losses["margin"], capsules.margin_loss(parents.norm(dim=-1), labels)) < 1e-4
    assert relative_error(losses["reconstruction"], 0.0005 * (drawn - images.flatten(1)).square().sum(1).mean()) < 1e-4
    torch.testing.assert_close(output["couplings"].sum(1), torch.ones(6, 1152))


@pytest.mark.parametrize("activation", ["relu", "elu"])
def test_muon_trains_both_of_capsnet_s_convolutions(data, tmp_path, activation):
    def trained(muon, lr):
        out = tmp_path / f"{muon}-{lr}"
        chosen = settings(channels=16, muon=muon, activation=activation, lr=lr, steps=30, batch_size=16)
        summary = succeed("train", "--data", data, "--model", "capsnet", "--out", out, *chosen)
        weights = load_file(out / "last.safetensors")
        return summary["best"]["val_accuracy"], [weights[f"{name}.weight"] for name in ("features", "primary")]

    for muon in (True, False):
        (_, first), (accuracy, last) = trained(muon, 1e-30), trained(muon, 0.003)
        assert accuracy > 0.8
        pairs = list(zip(first, last, strict=True))
        assert all((after - before).norm() > 0.1 * before.norm() for before, after in pairs)
        assert all(after.norm().isclose(before.norm(), rtol=1e-4) for before, after in pairs) == muon


@pytest.mark.parametrize(("muon", "factor"), [(False, 24), (True, 4)])
def test_elu_enlarges_capsnet_s_first_convolution_and_shrinks_its_second(data, tmp_path, muon, factor):
    def one_step(name, lr, **others):
        out = tmp_path / f"{name}-{lr}"
        chosen = settings(channels=16, muon=muon, lr=lr, steps=1, batch_size=16, val_fraction=0, **others)
        succeed("train", "--data", data, "--model", "capsnet", "--out", out, *chosen)
        weights = load_file(out / "last.safetensors")
        return [weights[f"{layer}.weight"] for layer in ("features", "primary")]

    relu, elu = one_step("relu", 1e-30), one_step("elu", 1e-30, activation="elu")
    torch.testing.assert_close(elu, [relu[0] * factor, relu[1] / factor])
    torch.testing.assert_close(one_step("plain", 1e-30, activation="elu", elu_gain=1), relu)

    # The rates follow the weights, so a step moves each layer by the same share under either activation.
    def shares(first, last):
        return [float((after - before).norm() / before.norm()) for before, after in zip(first, last, strict=True)]

    by_relu = shares(relu, one_step("relu", 0.001))
    assert shares(elu, one_step("elu", 0.001, activation="elu")) == pytest.approx(by_relu, rel=0.2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("classes", "side", "channels"),
    [(2, 28, 1), (26, 28, 1), (200, 28, 1), (10, 16, 1), (10, 48, 3), (10, 64, 1)],
)
def test_accuracy_leaves_chance(tmp_path, classes, side, channels):
    """With the real count of child capsules, which is what the first weights are scaled by."""
    data = write_idx(tmp_path / "data", *patterns(max(400, 5 * classes), classes, side, channels))
    chosen = settings(model="capsnet", channels=32, batch_size=16, steps=150 if classes == 200 else 40)
    summary = succeed("train", "--data", data, "--out", tmp_path / "run", "--val-fraction", 0.2, *chosen)
    assert summary["best"]["val_accuracy"] > (0.8 if classes == 2 else 0.5)


def test_learns_with_a_last_batch_of_one(tmp_path):
    data = write_idx(tmp_path / "data", *patterns(130))
    summary = succeed("train", "--data", data, "--out", tmp_path / "run", "--val-fraction", 33 / 130, *NARROW)
    assert (tmp_path / "run/split.csv").read_text().count(",train\n") == 3 * 32 + 1
    assert summary["best"]["val_accuracy"] > 0.8
