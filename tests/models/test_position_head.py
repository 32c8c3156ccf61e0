"""The head that routes positions, against a statement in PyTorch."""

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

import capsules
import flashcaps
import rules
from flashcaps import _native
from helpers import patterns, relative_error

SMALL = {"width": 8, "head": "positions", "attention": "none", "primary_types": 3, "primary_dims": 16, "batch_size": 32}
IMAGES = torch.rand(5, 1, 24, 24, generator=torch.Generator().manual_seed(0))


def by_dynamic_routing(u, weights):
    return rules.dynamic_routing(u, weights["routing.weight"])


def by_variational_routing(u, weights):
    matrices = weights["routing.weight"].repeat(9, 1, 1, 1)
    pose, mass, _ = capsules.vb_routing(u.unflatten(-1, (4, 4)), u.norm(dim=-1), matrices)
    logits = (4 * (mass + 1e-6) / mass.sum(1, keepdim=True)).log() * weights["routing.gain"] + weights["routing.bias"]
    return F.normalize(pose.flatten(-2), dim=-1) * logits.sigmoid()[..., None]


@pytest.mark.parametrize(("rule", "route"), [("dynamic", by_dynamic_routing), ("variational", by_variational_routing)])
def test_is_the_described_head(tmp_path, rule, route):
    flashcaps.train(patterns(60, side=24), out=tmp_path, steps=8, routing=rule, **SMALL)
    weights = {name: x.double() for name, x in load_file(tmp_path / "best.safetensors").items()}
    assert weights["routing.weight"].shape[:2] == (3, 4)
    classifier = _native.Model(str(tmp_path))
    primary = F.conv2d(classifier.features(IMAGES).double(), weights["primary.weight"], weights["primary.bias"])
    expected = route(capsules.squash(primary.permute(0, 2, 3, 1).reshape(5, 27, 16)), weights)
    output = classifier.forward(IMAGES, intermediates=True)
    assert relative_error(output["capsules"], expected) < 1e-4
    assert output["coupling_map"].shape == (5, 4, 3, 3)


@pytest.mark.parametrize("rule", ["dynamic", "self", "inverted", "variational"])
def test_learns_with_each_rule(tmp_path, rule):
    summary = flashcaps.train(patterns(200), out=tmp_path, routing=rule, steps=60, **SMALL)
    assert summary["best"]["val_accuracy"] > 0.9


def test_a_users_rule_gets_a_matrix_for_each_child():
    flashcaps.routing_rule(capsules.dynamic_routing, "unshared")
    settings = {name: value for name, value in SMALL.items() if name != "batch_size"}
    ours, theirs = (
        flashcaps.create("deep-capsnet", 4, 1, image_size=24, routing=rule, **settings).eval()
        for rule in ("dynamic", "unshared")
    )
    theirs.load_state_dict(ours.state_dict())
    torch.testing.assert_close(theirs(IMAGES), ours(IMAGES), rtol=0, atol=1e-5)


def test_variational_routing_needs_poses():
    with pytest.raises(ValueError, match="needs primary_dims=16"):
        flashcaps.create("deep-capsnet", 4, 1, image_size=16, routing="variational")
