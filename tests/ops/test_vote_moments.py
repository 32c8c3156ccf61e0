"""The pass that both matrix routings share, on windows that overlap."""

import random

import pytest
import torch

from helpers import relative_error

fused = torch.ops.flashcaps._vote_moments_forward


def plain(pose, activation, weight, gaussians, coordinates, stride, even):
    rows = []
    height, width = weight.shape[:2]
    for y in range(gaussians.shape[1]):
        for x in range(gaussians.shape[2]):
            window = slice(None), slice(y * stride, y * stride + height), slice(x * stride, x * stride + width)
            votes = torch.einsum(
                "byxtij,yxtjlk->byxtilk", pose[window].unflatten(-1, (4, 4)), weight.unflatten(3, (4, 4))
            )
            votes[..., :2, 3, :] += coordinates[..., None]
            centre, sharpness, bias = gaussians[:, y, x, None].split(16, 2)
            if even:
                centre, sharpness, bias = centre.detach(), 0, torch.zeros_like(bias)
            deviation = votes.flatten(4, 5).flatten(1, 3) - centre
            share = (bias - (sharpness * deviation**2).sum(2, keepdim=True)).softmax(-1)
            share = share * activation[window].flatten(1)[..., None, None]
            rows.append(torch.cat([share * deviation, share * deviation**2, share], 2).sum(1))
    return torch.stack(rows, 1).view_as(gaussians)


def inputs(batch, windows, kernel, stride, types, parents):
    torch.manual_seed(0)
    # A row and a column are left over whenever the stride allows it.
    sides = [count * stride + side - 1 for count, side in zip(windows, kernel, strict=True)]
    tensors = [
        torch.randn(batch, *sides, types, 16),
        torch.rand(batch, *sides, types),
        torch.randn(*kernel, types, 16, parents) / 2,
        torch.rand(batch, *windows, 33, parents) / 4,
    ]
    return [*(x.requires_grad_() for x in tensors), torch.rand(*kernel, types, 2)]


@pytest.mark.usefixtures("simd_target")
@pytest.mark.parametrize("even", [False, True])
def test_reads_windows_in_place(even):
    draw = random.Random(0).randint
    for _ in range(12):
        stride = draw(1, 3)
        tensors = inputs(
            draw(1, 9), (draw(1, 4), draw(1, 4)), (draw(1, 4), draw(1, 4)), stride, draw(1, 9), draw(1, 20)
        )
        doubles = [x.double() for x in tensors]
        ours, exact = fused(*tensors, stride, even), plain(*doubles, stride, even)
        grad = torch.randn(ours.shape)
        ours = ours, *torch.autograd.grad(ours, tensors[: 4 - even], grad)
        exact = exact, *torch.autograd.grad(exact, doubles[: 4 - even], grad.double())
        assert max(map(relative_error, ours, exact)) < 1e-4


@pytest.mark.parametrize("even", [False, True])
def test_twin_reads_the_same_windows(even):
    tensors = inputs(2, (2, 3), (3, 2), 2, 3, 5)
    moments = fused(*tensors, 2, even)
    grad = torch.randn(moments.shape)
    of_twin = torch.autograd.grad(moments, tensors[: 4 - even], grad, create_graph=True)
    assert max(map(relative_error, torch.autograd.grad(moments, tensors[: 4 - even], grad), of_twin)) < 1e-4


def test_refuses_shapes_that_do_not_fit():
    with pytest.raises(ValueError, match="do not fit at stride 1"):
        fused(*inputs(2, (2, 3), (3, 2), 2, 3, 5), 1)


@pytest.mark.slow
def test_is_a_sound_operator():
    outcome = torch.library.opcheck(fused.default, (*inputs(2, (2, 3), (3, 2), 2, 3, 5), 2))
    assert set(outcome.values()) == {"SUCCESS"}
