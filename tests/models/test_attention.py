"""attention-capsnet and its parts against plain PyTorch."""

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

import capsules
import networks
from flashcaps import _native
from helpers import parameters_of, patterns, relative_error, settings, succeed, write_idx

ACTIVATIONS = {"elu": F.elu, "relu": F.relu}
SMALL = {"width": 12, "primary_types": 4, "decoder": "off", "batch_size": 16}


def attention_capsnet(data, out, steps=1, **chosen):
    succeed(
        "train", "--data", data, "--model", "attention-capsnet", "--out", out, "--steps", steps, *settings(**chosen)
    )
    return _native.Model(str(out))


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("kind", ["cbam", "bam"])
def test_values_and_gradients(data, tmp_path, kind, activation):
    classifier = attention_capsnet(data, tmp_path, attention=kind, activation=activation, head="linear", **SMALL)
    ours = {name: x for name, x in parameters_of(classifier).items() if name.startswith((kind, "linear"))}
    torch.manual_seed(0)
    for name, x in ours.items():  # Far from the first values, at which every gate is near a half.
        x.data.uniform_(0.5, 1.5) if name.endswith("variance") else x.data.normal_(0, x[0].numel() ** -0.5)
    exact = {name: x.detach().double().requires_grad_(x.requires_grad) for name, x in ours.items()}
    ours["x"] = torch.randn(5, 48, 11, 9, requires_grad=True)
    exact["x"] = ours["x"].detach().double().requires_grad_()
    learnt = [name for name, x in ours.items() if x.requires_grad]

    for training in (True, False):
        output = classifier.head(ours["x"], training)
        attended = getattr(networks, kind)(exact["x"], exact, ACTIVATIONS[activation], training)
        if training:  # Ours move less for so small a batch.
            exact |= {name: x.double() for name, x in ours.items() if name not in learnt}
        expected = F.linear(attended.mean((2, 3)), exact["linear.weight"], exact["linear.bias"]).softmax(1)
        assert relative_error(output, expected) < 1e-4
        direction = torch.randn_like(output)
        gradients = torch.autograd.grad(output, [ours[name] for name in learnt], direction)
        exact_gradients = torch.autograd.grad(expected, [exact[name] for name in learnt], direction.double())
        for name, gradient, exact_gradient in zip(learnt, gradients, exact_gradients, strict=True):
            assert relative_error(gradient, exact_gradient) < 1e-4, name


@pytest.mark.parametrize("batch_norm", ["off", "on"])
def test_is_the_published_network(tmp_path, batch_norm):
    images, labels = patterns(20, classes=10, side=32, channels=3)
    classifier = attention_capsnet(
        write_idx(tmp_path / "data", images, labels), tmp_path / "run", batch_norm=batch_norm
    )
    weights = {name: x.double() for name, x in load_file(tmp_path / "run/best.safetensors").items()}
    assert weights["routing.weight"].shape == (1152, 10, 16, 8)
    images = torch.tensor(images[:3]).permute(0, 3, 1, 2) / 255

    features = networks.extractor(images.double(), weights, F.elu, stages=2)
    assert features.shape == (3, 256, 8, 8)
    attended = networks.cbam(features, weights, F.elu, training=False)
    primary = F.elu(F.conv2d(attended, weights["primary.weight"], weights["primary.bias"]))
    children = capsules.squash(primary.permute(0, 2, 3, 1).reshape(3, -1, 8))
    output = classifier.forward(images, intermediates=True)
    assert relative_error(output["capsules"], capsules.dynamic_routing(children, weights["routing.weight"])) < 1e-4
    assert output["attention"].shape == (3, 8, 8)


@pytest.mark.slow
@pytest.mark.parametrize(
    "chosen",
    [
        {"model": "capsnet", "channels": 16, "primary_types": 4, "attention": "bam"},
        {"model": "capsnet", "channels": 16, "primary_types": 4, "attention": "cbam", "activation": "elu"},
        {"model": "attention-capsnet", **SMALL},
        {"model": "attention-capsnet", **SMALL, "stages": 3, "attention": "bam", "batch_norm": "on"},
        {"model": "attention-capsnet", **SMALL, "head": "linear", "precision": "bf16", "width": 4},
        {"model": "extractor", "width": 8, "batch_norm": "on"},
        {"model": "cnn"},
    ],
    ids=lambda chosen: "-".join(map(str, chosen.values())),
)
def test_learns_with_a_last_batch_of_one(tmp_path, chosen):
    data = write_idx(tmp_path / "data", *patterns(130))
    chosen = chosen | {"batch_size": 16, "steps": 70, "val_fraction": 33 / 130}
    assert (
        succeed("train", "--data", data, "--out", tmp_path / "run", *settings(**chosen))["best"]["val_accuracy"] > 0.8
    )


def test_a_linear_head_gives_a_softmax(data, tmp_path):
    scores = attention_capsnet(data, tmp_path, head="linear", **SMALL).forward(torch.rand(3, 1, 16, 16))["scores"]
    torch.testing.assert_close(scores.sum(1), torch.ones(3))
    assert succeed("inspect", tmp_path)["score_kind"] == "softmax"


@pytest.mark.parametrize(("pooling", "power"), [("mean", 1), ("rms", 2)])
def test_the_head_pools_as_asked(data, tmp_path, pooling, power):
    chosen = settings(model="attention-capsnet", width=2, attention="none", head="linear", pooling=pooling, steps=1)
    succeed("train", "--data", data, "--out", tmp_path, *chosen)
    classifier = _native.Model(str(tmp_path))
    images = torch.rand(2, 1, 16, 16, generator=torch.Generator().manual_seed(0))
    expected = classifier.features(images).double().pow(power).mean((2, 3)).pow(1 / power)
    assert relative_error(classifier.forward(images)["capsules"][:, 0], expected) < 1e-5
