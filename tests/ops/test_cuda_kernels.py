"""What is particular to the CUDA kernels, with the host in place of the device. The fixture `routing_kernels` also puts
them through the other operators' tests."""

import random
import re
from functools import partial

import pytest
import torch

import capsules
import flashcaps
from flashcaps.check import operators
from helpers import relative_error

pytestmark = pytest.mark.usefixtures("cuda_on_host")
fused = torch.ops.flashcaps._matrix_routing_forward


def in_windows(rule, pose, activation, weight, coordinates, iterations, stride):
    """The oracle on each window, with the coordinates added to its votes."""
    unfolded = (
        x.unfold(1, weight.shape[0], stride).unfold(2, weight.shape[1], stride).movedim((-2, -1), (3, 4))
        for x in (pose, activation)
    )
    pose, activation = (x.flatten(3, 5).flatten(0, 2) for x in unfolded)
    votes = capsules.matrix_votes(pose.unflatten(-1, (4, 4)), weight.flatten(0, 2))
    votes = votes.index_add(3, torch.tensor([3, 7]), coordinates.flatten(0, 2).expand(*votes.shape[:3], 2))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(capsules, "matrix_votes", lambda *_: votes)
        if rule == "vb":
            return capsules.vb_routing(pose, activation, weight, iterations, 0.5, 2.0, 20.0)[0]
        return capsules.em_routing(pose, activation, weight, *betas(weight), iterations)[0]


def betas(weight):
    return torch.linspace(-1, 1, weight.shape[3], dtype=weight.dtype).expand(2, -1) * torch.tensor([[0.1], [1]])


def map_inputs(batch, sides, kernel, types, parents):
    torch.manual_seed(0)
    pose, weight = torch.randn(batch, *sides, types, 16), torch.randn(*kernel, types, parents, 4, 4) / 2
    return [pose, torch.rand(batch, *sides, types), weight], torch.rand(*kernel, types, 2)


@pytest.mark.parametrize("rule", ["em", "vb"])
def test_routes_windows_in_place(rule):
    draw = random.Random(0).randint
    for _ in range(12):
        kernel, stride, iterations, parents = (draw(2, 4), draw(2, 4)), draw(1, 3), draw(1, 3), draw(1, 40)
        tensors, coordinates = map_inputs(draw(1, 3), (draw(4, 8), draw(4, 8)), kernel, parents, parents)
        by_rule = (None, None, coordinates, [0.5, 2.0, 20.0]) if rule == "vb" else (*betas(tensors[2]), coordinates, [])
        leaves, doubles = [x.requires_grad_() for x in tensors], [x.double() for x in tensors]
        ours = fused(*leaves, *by_rule, iterations, stride)[0].flatten(0, 2)
        exact = in_windows(rule, *doubles, coordinates.double(), iterations, stride).flatten(2)
        grad = torch.randn(ours.shape)
        ours = ours, *torch.autograd.grad(ours, leaves, grad)
        exact = exact, *torch.autograd.grad(exact, doubles, grad.double())
        assert all(error < 1e-3 for error in map(relative_error, ours, exact))


@pytest.mark.parametrize(("rule", "sizes"), [("dynamic", (300, 2200, 2, 1, 1)), ("vb", (600, 300, 17))])
def test_a_block_sums_the_weights_gradient_over_several_tiles_of_samples(rule, sizes):
    torch.manual_seed(0)
    inputs = operators.vector_inputs(*sizes) if rule == "dynamic" else operators.matrix_inputs(rule, *sizes)
    ours, exact = (
        operators.with_gradients(partial(getattr(library, f"{rule}_routing"), iterations=1), inputs, "cpu", dtype)
        for library, dtype in ((flashcaps, torch.float32), (capsules, torch.float64))
    )
    assert operators.largest_error(ours, exact) < 1e-4


# Operators that only allocate or view, and so launch nothing.
NO_LAUNCH = re.compile(
    r"aten::(new_empty|empty.*|as_strided|view|_reshape_alias|to|detach|alias|flatten|narrow|promote_types)"
)


@pytest.mark.parametrize(
    ("rule", "sizes", "launches"),
    [("dynamic", (128, 1152, 10, 8, 16), 16), ("em", (16, 80, 32), 20), ("vb", (16, 80, 32), 16)],
)
def test_a_forward_and_backward_take_few_launches(rule, sizes, launches):
    inputs = operators.vector_inputs(*sizes) if rule == "dynamic" else operators.matrix_inputs(rule, *sizes)
    leaves, route = [x.requires_grad_() for x in inputs], getattr(flashcaps, f"{rule}_routing")
    seeds = [torch.ones_like(y) for y in operators.outputs_of(route, leaves)]
    with torch.profiler.profile(acc_events=True) as profile:
        torch.autograd.grad(operators.outputs_of(route, leaves), leaves, seeds)

    def launched(event):
        within = [name for child in event.cpu_children for name in launched(child)]
        is_work = event.name == "flashcaps::launch" or event.name.startswith("aten::")
        is_view = event.cpu_children and all(
            child.name in ("aten::as_strided", "aten::view") for child in event.cpu_children
        )
        return within or [event.name] * (is_work and not is_view and not NO_LAUNCH.fullmatch(event.name))

    names = [name for event in profile.events() if event.cpu_parent is None for name in launched(event)]
    assert len(names) == launches, " ".join(names)


def test_takes_a_view_that_is_not_aligned():
    u, weight = operators.vector_inputs(3, 20, 4, 8, 16)
    shifted = torch.cat([torch.zeros(1), u.flatten()])[1:].view_as(u)
    assert torch.equal(flashcaps.dynamic_routing(shifted, weight), flashcaps.dynamic_routing(u, weight))


@pytest.mark.slow
def test_matrix_routing_is_a_sound_operator():
    tensors, coordinates = map_inputs(2, (4, 5), (3, 2), 3, 5)
    leaves = [x.clone().requires_grad_() for x in (*tensors, *betas(tensors[2]))]
    outcome = torch.library.opcheck(fused.default, (*leaves, coordinates, [], 2, 1))
    assert set(outcome.values()) == {"SUCCESS"}
