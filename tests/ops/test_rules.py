"""Shared matrices, masks, first logits, windows, the two contractions and the rules made of them."""

import random
from functools import partial

import pytest
import torch

import capsules
import flashcaps
import rules
from helpers import relative_error
from routing_cases import children_and_weight, results, shapes


def assert_matches(name, tensors, call=lambda rule, *x: rule(*x), second_order=False):
    ours = results(partial(call, getattr(flashcaps, name)), tensors, second_order)
    exact = results(partial(call, getattr(rules, name)), [x.double() for x in tensors], second_order)
    errors = list(map(relative_error, ours, exact))
    assert all(error < 1e-4 for error in errors), (errors, [x.shape for x in tensors])


def arguments_of(name, shape):
    batch, children, _, parents, in_dims, out_dims = shape
    u, weight = children_and_weight(*shape)
    layers = torch.randn(children, parents, in_dims), torch.randn(children, parents)
    return {
        "dynamic_routing": [u, weight],
        "vote_sums": [u, weight, torch.rand(batch, parents, children)],
        "vote_agreement": [u, weight, torch.randn(batch, parents, out_dims)],
        "self_routing": [u, torch.rand(batch, children) + 0.1, weight, *layers],
        "inverted_routing": [u, weight, 1 + 0.2 * torch.randn(out_dims), 0.2 * torch.randn(out_dims)],
    }[name]


RULES = ["dynamic_routing", "vote_sums", "vote_agreement", "self_routing", "inverted_routing"]


@pytest.mark.usefixtures("routing_kernels")
@pytest.mark.parametrize("name", RULES)
def test_matches_the_oracle_on_random_shapes(name):
    for shape in shapes(30):
        assert_matches(name, arguments_of(name, shape))


@pytest.mark.parametrize("name", ["dynamic_routing", "inverted_routing"])
@pytest.mark.parametrize("iterations", [1, 3, 4])
def test_any_iterations(name, iterations):
    for shape in shapes(12):
        assert_matches(name, arguments_of(name, shape), lambda rule, *x: rule(*x, iterations))


@pytest.mark.parametrize("shape", [(128, 1152, 32, 30, 8, 16), (32, 256, 1, 20, 384, 16), (40, 30, 30, 4, 64, 64)])
def test_a_batch_of_several_groups(shape):
    torch.manual_seed(0)
    assert_matches("dynamic_routing", children_and_weight(*shape))


@pytest.mark.usefixtures("routing_kernels")
@pytest.mark.parametrize("one_matrix", [False, True])
def test_masks_and_first_logits(one_matrix):
    for shape in shapes(15):
        u, weight = children_and_weight(*shape)
        mask = torch.rand(u.shape[:2]) < 0.7
        mask[0, 0] = True
        u[~mask] = torch.nan
        assert_matches("dynamic_routing", [u, weight], lambda rule, *x, mask=mask: rule(*x, mask=mask))
        tensors = [u, weight[:, :1] if one_matrix else weight, torch.randn(shape[0], shape[3], shape[1])]
        assert_matches("dynamic_routing", tensors, lambda rule, u, w, x, mask=mask: rule(u, w, mask=mask, logits=x))


def test_padding_may_have_infinite_logits_and_fill_a_sample():
    u, weight = children_and_weight(2, 12, 1, 3, 8, 8)
    mask = torch.arange(12) < torch.tensor([[5], [0]])
    logits = torch.randn(2, 3, 12).masked_fill(~mask[:, None], -torch.inf)
    output = flashcaps.dynamic_routing(u, weight, mask=mask, logits=logits)
    torch.testing.assert_close(output[:1], flashcaps.dynamic_routing(u[:1, :5], weight, logits=logits[:1, :, :5]))
    assert not output[1].any()


@pytest.mark.usefixtures("routing_kernels")
def test_windows_match_the_oracle():
    torch.manual_seed(0)
    draw = random.Random(0).randint
    for _ in range(20):
        kernel, stride, padding, types, parents, in_dims = (
            draw(1, 4),
            draw(1, 3),
            draw(0, 3),
            draw(1, 5),
            draw(2, 6),
            draw(2, 9),
        )
        u = capsules.squash(torch.randn(draw(1, 3), draw(kernel, 9), draw(kernel, 9), types, in_dims))
        weight = 0.3 * torch.randn(kernel, kernel, types, parents, draw(2, 17), in_dims)
        assert_matches(
            "conv_routing", [u, weight], partial(lambda rule, *x, **k: rule(*x, **k), stride=stride, padding=padding)
        )


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("sets", [2, 20])
def test_strides_second_derivatives_and_threads(name, sets):
    torch.manual_seed(0)
    tensors = arguments_of(name, (18, 20, sets, 4, 5, 6))
    assert_matches(name, [x.transpose(0, -1).contiguous().transpose(0, -1) for x in tensors])
    assert_matches(name, tensors, second_order=True)
    tensors = arguments_of(name, (5, 300, 15 * sets, 7, 8, 16))
    threads = torch.get_num_threads()
    outcomes = []
    for count in (1, 3):
        torch.set_num_threads(count)
        outcomes.append(results(getattr(flashcaps, name), tensors))
    torch.set_num_threads(threads)
    torch.testing.assert_close(*outcomes, rtol=0, atol=0 if name.endswith("c_routing") else 1e-4)


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("sets", [1, 8])
def test_takes_an_empty_batch(name, sets):
    assert len(results(getattr(flashcaps, name), arguments_of(name, (0, 8, sets, 3, 4, 5)))[0]) == 0


def test_the_twin_forms_no_vote_where_matrices_are_shared():
    u, weight = (x.double() for x in children_and_weight(3, 40, 2, 5, 4, 16))
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.numel()), lambda _: None):
        flashcaps.dynamic_routing(u.requires_grad_(), weight)
    assert max(saved) < 3 * 40 * 5 * 16 / 4


@pytest.mark.slow
def test_are_sound_operators():
    ops = torch.ops.flashcaps
    u, weight = children_and_weight(3, 8, 8, 4, 5, 6)
    window = [2, 2, 1, 1, 1] * 2
    for operator, arguments in [
        (ops._vote_sums, [u, weight, torch.rand(3, 4, 8)]),
        (ops._vote_agreement, [u, weight, torch.rand(3, 4, 6)]),
        (ops._dynamic_routing_forward, [u, weight[:1].clone(), 2, torch.rand(3, 4, 8)]),
        (ops._dynamic_routing_forward, [torch.rand(2, 3, 4, 2, 5), weight, 2, None, torch.rand(2, 6), window]),
        (ops._dynamic_routing_forward, [u, weight, 3, None, None, [], torch.rand(4, 6), 0b0111100]),
        (ops._dynamic_routing_forward, [torch.rand(2, 3, 5, 4, 6).transpose(1, 3), None, 3]),
    ]:
        leaves = tuple(x.requires_grad_() if torch.is_tensor(x) else x for x in arguments)
        assert set(torch.library.opcheck(operator.default, leaves).values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda u, w: flashcaps.dynamic_routing(u[:, :5], w), "sets divides children"),
        (lambda u, w: flashcaps.dynamic_routing(u, w, mask=torch.ones(2, 6)), "mask of booleans"),
        (lambda u, w: flashcaps.dynamic_routing(u, w, mask=torch.ones(6, 2).bool()), r"mask of shape \[2, 6\]"),
        (lambda u, w: flashcaps.dynamic_routing(u, w, logits=torch.ones(2, 6, 3)), r"logits of shape \[2, 3, 6\]"),
        (lambda u, w: flashcaps.vote_sums(u, w, torch.ones(2, 6, 3)), "couplings of shape"),
        (lambda u, w: flashcaps.vote_agreement(u, w, torch.ones(2, 3, 4)), "parents of shape"),
        (lambda u, w: flashcaps.inverted_routing(u, w, torch.ones(4), torch.ones(5)), "gain of shape"),
        (
            lambda u, w: flashcaps.self_routing(u, torch.ones(2, 6), w, torch.ones(6, 3, 4), torch.ones(3)),
            "bias of shape",
        ),
        (flashcaps.conv_routing, "height, width, types"),
    ],
)
def test_names_what_is_wrong(call, cause):
    with pytest.raises(ValueError, match=cause):
        call(*children_and_weight(2, 6, 2, 3, 4, 5))
