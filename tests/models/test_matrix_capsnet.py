import pytest
import torch
from safetensors.torch import load_file

import capsules
import networks
from flashcaps import _native
from helpers import fail, parameters_of, patterns, relative_error, resave, rows, settings, succeed, write_idx

NARROW = settings(channels=8, primary_types=3, hidden_types=5, batch_size=16, precision="fp32")
VARIANTS = [(f"{kind}-capsnet", hidden, "paper") for kind in ("vb", "em") for hidden in ("plain", "routed")]
VARIANTS += [("vb-capsnet", "plain", "deep")]


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    return write_idx(tmp_path_factory.mktemp("data"), *patterns(200, side=28))


@pytest.fixture(scope="module", params=VARIANTS, ids="-".join)
def trained(request, digits, tmp_path_factory):
    model, hidden, stem = request.param
    out = tmp_path_factory.mktemp("run")
    succeed(
        "train", "--data", digits, "--out", out, *NARROW, *settings(model=model, hidden=hidden, stem=stem, steps=60)
    )
    return out


def test_learns(trained):
    assert float(rows(trained / "metrics.csv")[-1]["val_accuracy"]) > 0.8


@pytest.mark.parametrize("size", [(28, 28), (56, 33)])
def test_is_the_published_network(trained, size):
    images = torch.rand(3, 1, *size, generator=torch.Generator().manual_seed(0))
    labels = torch.tensor([0, 3, 1])
    weights = {
        name: x.double().requires_grad_(x.dim() > 1) for name, x in load_file(trained / "best.safetensors").items()
    }
    poses, scores = networks.matrix_capsnet(images.double(), weights, iterations=2)
    loss = capsules.spread_loss(scores, labels, 0.9)

    classifier = _native.Model(str(trained))
    output, ours = classifier.forward(images), classifier.losses(images, labels)["spread"]
    assert relative_error(output["capsules"], poses) < 1e-3
    assert relative_error(output["scores"], scores) < 1e-3
    assert relative_error(ours, loss) < 1e-3
    first = "matrix.features.weight" if "matrix.features.weight" in weights else "matrix.features.0.weight"
    names = [first, "matrix.hidden.weight", "classes.weight"]
    gradients = torch.autograd.grad(ours, [parameters_of(classifier)[name] for name in names])
    exact = torch.autograd.grad(loss, [weights[name] for name in names])
    assert max(map(relative_error, gradients, exact)) < 1e-3


def test_a_neighbour_leaves_an_objects_features_alone(trained):
    upper, lower = torch.rand(2, 3, 1, 28, 28, generator=torch.Generator().manual_seed(0))
    features = _native.Model(str(trained)).features
    alone, beside = features(lower), features(torch.cat([upper, lower], 2))
    assert relative_error(beside[:, :, 7:], alone.double()) < 1e-4


def test_eval_counts_the_parents_that_carry_mass(trained, digits):
    layers = {row["layer"]: row for row in succeed("eval", trained, "--data", digits)["mass"]}
    routed = succeed("inspect", trained)["settings"]["hidden"] == "routed"
    assert {name: row["parents"] for name, row in layers.items()} == {"classes": 4} | ({"hidden": 5} if routed else {})
    assert all(1 <= row["mean_carrying"] <= row["ever_carrying"] <= row["parents"] for row in layers.values())


@pytest.mark.parametrize(("iterations", "carrying"), [(1, 4), (2, 3)], ids=["uniform", "routed"])
def test_a_parent_with_scattered_votes_loses_its_mass(digits, tmp_path, iterations, carrying):
    succeed(
        "train",
        "--data",
        digits,
        "--out",
        tmp_path,
        *NARROW,
        *settings(model="vb-capsnet", iterations=iterations, steps=1),
    )
    matrices = load_file(tmp_path / "best.safetensors")["classes.weight"]
    matrices[:] = matrices[:, :, :, :1].clone()
    matrices[:, :, :, 2] *= 100
    model = resave(tmp_path, tmp_path / "model.safetensors", {"classes.weight": matrices})
    (layer,) = succeed("eval", model, "--data", digits)["mass"]
    assert layer["mean_carrying"] == layer["ever_carrying"] == carrying


@pytest.mark.parametrize("coordinates", ["off", "on"])
def test_only_coordinates_tell_the_class_layer_where_a_child_is(digits, tmp_path, coordinates):
    chosen = settings(model="vb-capsnet", coordinates=coordinates, decoder="on", steps=2)
    succeed("train", "--data", digits, "--out", tmp_path, *NARROW, *chosen)
    classifier = _native.Model(str(tmp_path))
    images = torch.rand(2, 1, 28, 28, generator=torch.Generator().manual_seed(0))
    features = classifier.features(images)
    change = classifier.head(features, False) - classifier.head(features.flip(2), False)
    assert (change.abs().max() > 1e-4) == (coordinates == "on")
    assert classifier.forward(images, intermediates=True)["reconstruction"].shape == images.shape


@pytest.mark.parametrize("model", ["vb-capsnet", "em-capsnet"])
def test_trains_on_single_tiny_images(tmp_path, model):
    """Batch norm then meets one value a channel."""
    data = write_idx(tmp_path / "data", *patterns(20, side=8))
    chosen = settings(model=model, primary_types=2, hidden_types=2, batch_size=1, steps=5)
    succeed("train", "--data", data, "--out", tmp_path / "run", *chosen)
    assert all(x.isfinite().all() for x in load_file(tmp_path / "run/last.safetensors").values())


def test_the_deep_stem_names_its_smallest_image(data, tmp_path):
    arguments = ["train", "--data", data, *NARROW, *settings(model="vb-capsnet", stem="deep", channels=2, steps=2)]
    assert "at least 12" in fail(*arguments, "--image-size", "11x16", "--out", tmp_path / "small", code=2)
    succeed(*arguments, "--image-size", 12, "--out", tmp_path / "fits")
