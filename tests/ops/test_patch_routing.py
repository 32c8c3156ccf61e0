"""Each class routes over the patches."""

import random

import pytest
import torch

from flashcaps import nn
from helpers import relative_error

route = torch.ops.flashcaps.patch_routing


def exact(x, weight):
    votes = torch.einsum("bnc,kc->bkn", x.double(), weight.double())
    return votes.softmax(2) * votes


@pytest.mark.usefixtures("simd_target")
def test_values_and_gradients_match_float64():
    torch.manual_seed(0)
    draw = random.Random(0).randint
    for case in range(30):
        batch, patches, channels, classes = draw(1, 5), draw(1, 150), draw(1, 300), draw(1, 40)
        wider = torch.randn(batch, patches, channels + case % 3 * 7).to([torch.float, torch.half][case % 2])
        x = wider[..., :channels].requires_grad_(case % 2 == 0)
        weight = (3 * torch.randn(classes, channels) / channels**0.5).requires_grad_()
        inputs, given = [of for of in (x, weight) if of.requires_grad], torch.randn(batch, classes, patches)
        ours, wanted = route(x, weight), exact(x, weight)
        assert relative_error(ours, wanted) < 1e-4
        for pair in zip(*(torch.autograd.grad((of * given).sum(), inputs) for of in (ours, wanted)), strict=True):
            assert relative_error(pair[0], pair[1].double()) < 1e-4


def test_it_has_second_derivatives():
    torch.manual_seed(0)
    x, weight = torch.randn(2, 5, 3), torch.randn(4, 3, requires_grad=True)

    def curvature(function):
        (slope,) = torch.autograd.grad(function(x, weight).square().sum(), weight, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), weight)[0]

    assert relative_error(curvature(route), curvature(exact).double()) < 1e-4


def test_the_layer_finds_one_patch_among_many():
    torch.manual_seed(0)
    x, labels, places = torch.randn(256, 40, 8), torch.arange(256) % 2, torch.randint(40, (256,))
    x[torch.arange(256), places, 0] += 6 * labels
    layer = nn.PatchRouting(8, 2)
    optimizer = torch.optim.Adam(layer.parameters(), 0.1)
    for _ in range(60):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(layer(x), labels).backward()
        optimizer.step()
    assert (layer.parts(x)[:, 1].argmax(1) == places)[labels == 1].float().mean() > 0.9
    torch.testing.assert_close(torch.func.vmap(layer)(x[:4, None])[:, 0], layer(x[:4]))
    torch.testing.assert_close(torch.compile(layer, backend="aot_eager", fullgraph=True)(x), layer(x))


def test_shapes_must_fit():
    with pytest.raises(ValueError, match="got shapes"):
        route(torch.ones(2, 3, 4), torch.ones(5, 3))
