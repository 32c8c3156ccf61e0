"""The forms of dynamic routing that public code has, on given votes, on matrices, and on maps of one to three axes."""

import itertools
import random
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import flashcaps
import rules
from flashcaps import nn
from helpers import relative_error
from routing_cases import children_and_weight, results, shapes

CHOICES = {
    "squash": ["sabour", "half", "exp", "unit"],
    "softmax": ["parents", "children"],
    "leaky": [False, True],
    "agreement": ["dot", "cosine"],
    "accumulate": [True, False],
    "detach": [False, True],
}
VARIANTS = [dict(zip(CHOICES, values, strict=True)) for values in itertools.product(*CHOICES.values())]
random.Random(0).shuffle(VARIANTS)


def assert_agree(ours, oracle, tensors, about=None, within=1e-4):
    exact = results(oracle, [x.double() for x in tensors])
    errors = list(map(relative_error, results(ours, tensors), exact))
    assert all(error < within for error in errors), (errors, [x.shape for x in tensors], about)


def with_bias(rule, *arguments, **variant):
    """Takes the bias as its last tensor, if that has two axes."""
    return lambda *x: (
        rule(*x[:-1], *arguments, bias=x[-1], **variant) if x[-1].dim() == 2 else rule(*x, *arguments, **variant)
    )


def by_votes(u, weight, *arguments, **variant):
    return rules.route_votes(rules.cast_votes(u, weight), *arguments, **variant)


def given_cases():
    torch.manual_seed(0)
    draw = random.Random(1)
    for variant in VARIANTS:
        batch, parents, children = draw.choice([1, 3, 40, 150]), draw.randint(1, 12), draw.choice([1, 2, 5, 17, 70])
        votes = torch.randn(batch, parents, children, draw.choice([2, 4, 8, 16, 21, 35])) / 3
        bias = [torch.randn(parents, votes.shape[3]) / 4] * draw.randint(0, 1)
        yield [votes, *bias], draw.choice([1, 2, 3, 3, 4]), variant


@pytest.mark.usefixtures("simd_target")
def test_given_votes_match_the_oracle_in_every_variant():
    for tensors, iterations, variant in given_cases():
        ours, oracle = (with_bias(module.route_votes, iterations, **variant) for module in (flashcaps, rules))
        assert_agree(ours, oracle, tensors, (iterations, variant))


def test_the_twin_matches_the_oracle_in_float64():
    for tensors, iterations, variant in given_cases():
        ours, oracle = (with_bias(module.route_votes, iterations, **variant) for module in (flashcaps, rules))
        assert_agree(ours, oracle, [x.double() for x in tensors], variant, within=1e-9)


@pytest.mark.usefixtures("routing_kernels")
def test_dynamic_routing_matches_the_oracle_in_every_variant():
    draw = random.Random(2)
    for variant, shape in zip(VARIANTS, shapes(len(VARIANTS)), strict=True):
        tensors = children_and_weight(*shape) + [torch.randn(shape[3], shape[5]) / 4] * draw.randint(0, 1)
        iterations = draw.choice([1, 2, 3, 3, 4])
        ours, oracle = (with_bias(rule, iterations, **variant) for rule in (flashcaps.dynamic_routing, by_votes))
        assert_agree(ours, oracle, tensors, (iterations, variant))


@pytest.mark.parametrize("shape", [(70, 200, 200, 5, 8, 16), (3, 600, 600, 5, 8, 16), (70, 200, 2, 5, 8, 16)])
@pytest.mark.parametrize("leaky", [False, True])
def test_a_softmax_over_children_takes_logits_that_would_overflow(shape, leaky):
    torch.manual_seed(0)
    u, weight = children_and_weight(*shape)
    u[::2] *= 500
    tensors = [u, weight, 200 * torch.randn(5, 16) * (torch.arange(5)[:, None] == 0)]
    assert (rules.cast_votes(u, weight).norm(dim=-1) > 90).any()
    ours, oracle = (
        with_bias(rule, 2, softmax="children", leaky=leaky) for rule in (flashcaps.dynamic_routing, by_votes)
    )
    assert_agree(ours, oracle, tensors)


@pytest.mark.usefixtures("simd_target")
def test_wide_children_of_shared_matrices_keep_their_couplings_for_the_backward():
    draw = random.Random(3)
    for variant in VARIANTS[:40]:
        sets = draw.randint(1, 3)
        shape = draw.choice([1, 7, 40]), sets * draw.choice([4, 19, 100]), sets, draw.randint(1, 12), 40, 5
        tensors = [*children_and_weight(*shape), torch.randn(shape[0], shape[3], shape[1])][: draw.randint(2, 3)]
        variant = variant | {"iterations": draw.randint(1, 4), "agreement": "dot"}
        ours, oracle = (
            partial(lambda rule, u, w, x=None, **k: rule(u, w, logits=x, **k), rule, **variant)
            for rule in (flashcaps.dynamic_routing, by_votes)
        )
        assert_agree(ours, oracle, tensors if not variant["detach"] else tensors[:2], variant)


def test_first_logits_work_in_every_variant():
    for variant, shape in zip(VARIANTS[:40], shapes(40), strict=True):
        logits = torch.randn(shape[0], shape[3], shape[1])
        ours, oracle = (
            partial(lambda rule, u, w, x, **k: rule(u, w, logits=x, **k) + 0 * x.sum(), rule, **variant)
            for rule in (flashcaps.dynamic_routing, by_votes)
        )
        assert_agree(ours, oracle, [*children_and_weight(*shape), logits], variant)


@pytest.mark.parametrize("sets", [1, 12])
def test_masked_children_have_no_say_in_any_variant(sets):
    torch.manual_seed(0)
    u, weight = children_and_weight(2, 12, sets, 3, 4, 5)
    mask = torch.arange(12) < torch.tensor([[5], [0]])
    for variant in VARIANTS[:40]:
        output = flashcaps.dynamic_routing(u, weight, mask=mask, **variant)
        assert relative_error(output[:1], by_votes(u[:1, :5].double(), weight[:5].double(), **variant)) < 1e-4
        assert not output[1].any()


@pytest.mark.parametrize("order", [(0, 3, 1, 2, 4), (0, 1, 3, 2, 4), (4, 3, 2, 1, 0)])
def test_votes_may_lie_in_any_order_and_have_places(order):
    torch.manual_seed(0)

    def view(x):
        return x.permute(order).contiguous().permute(*torch.tensor(order).argsort())

    for part in (lambda x: x, lambda x: x[:, :, 1:, ::2], lambda x: x[:, :, :1].expand(x.shape)):
        assert_agree(
            lambda x, part=part: flashcaps.route_votes(part(view(x)), agreement="cosine"),
            lambda x, part=part: rules.route_votes(part(x).flatten(0, 1), agreement="cosine").unflatten(0, (3, 50)),
            [torch.randn(3, 50, 4, 5, 6)],
        )


def test_given_votes_give_the_same_bits_on_any_threads_and_take_an_empty_batch():
    tensors = [torch.randn(300, 4, 30, 16), torch.randn(4, 16)]
    threads, outcomes = torch.get_num_threads(), []
    for count in (1, 3):
        torch.set_num_threads(count)
        outcomes.append(results(with_bias(flashcaps.route_votes), tensors))
    torch.set_num_threads(threads)
    torch.testing.assert_close(*outcomes, rtol=0, atol=0)
    assert flashcaps.route_votes(torch.zeros(0, 4, 3, 2), softmax="children").shape == (0, 4, 2)


@pytest.mark.parametrize("squash", CHOICES["squash"])
@pytest.mark.parametrize("size", [0, 1e-12, 1e12])
def test_gradients_stay_finite_at_any_size(squash, size):
    route = partial(flashcaps.route_votes, squash=squash, agreement="cosine")
    assert all(x.isfinite().all() for x in results(route, [size * torch.randn(2, 3, 4, 5)]))


def maps(count):
    torch.manual_seed(0)
    draw = random.Random(0)
    for variant in VARIANTS[:count]:
        axes = draw.randint(1, 3)
        kernel = [draw.randint(1, 5 - axes) for _ in range(axes)]
        window = {"stride": draw.randint(1, 3), "padding": draw.randint(0, 2), "dilation": draw.randint(1, 2)}
        sizes = [window["dilation"] * side + draw.randint(3, 4) for side in kernel]
        types, in_dims = draw.randint(1, 3), draw.randint(2, 5)
        u = torch.randn(draw.randint(1, 2), *sizes, types, in_dims) / 2
        yield u, torch.randn(*kernel, types, draw.randint(2, 4), draw.randint(2, 9), in_dims) / 3, window, variant


@pytest.mark.parametrize("kind", [torch.float32, torch.float64])
def test_windows_of_any_axes_match_the_oracle(kind):
    for u, weight, window, variant in maps(40):
        ours, oracle = (partial(module.conv_routing, **window, **variant) for module in (flashcaps, rules))
        assert_agree(ours, oracle, [u.to(kind), weight.to(kind)], (window, variant))


def transposed_by_zeros(u, weight, stride, padding, dilation, output_padding, **variant):
    """A plain window over the map with zeros between its places, and with the kernel mirrored."""
    axes = u.dim() - 3
    spread = u.new_zeros(len(u), *[(size - 1) * stride + 1 for size in u.shape[1:-2]], *u.shape[-2:])
    spread[(slice(None), *[slice(None, None, stride)] * axes)] = u
    margins = [dilation * (side - 1) - padding for side in reversed(weight.shape[:axes])]
    spread = F.pad(spread, (0, 0, 0, 0, *(x for margin in margins for x in (margin, margin + output_padding))))
    return rules.conv_routing(spread, weight.flip(*range(axes)), dilation=dilation, **variant)


@pytest.mark.parametrize("kind", [torch.float32, torch.float64])
def test_transposed_windows_match_the_oracle(kind):
    for at, (u, weight, window, variant) in enumerate(maps(40)):
        keywords = window | variant | {"softmax": "parents", "output_padding": at % window["stride"]}
        ours = partial(flashcaps.conv_routing, transposed=True, **keywords)
        assert_agree(ours, partial(transposed_by_zeros, **keywords), [u.to(kind), weight.to(kind)], keywords)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("sets", [None, 1])
def test_a_convolution_casts_the_sum_of_a_windows_votes(transposed, sets):
    """With uniform couplings, the two layers of maps are therefore one function."""
    for u, weight, window, _ in maps(12):
        *kernel, types, parents, out_dims, in_dims = weight.shape
        sizes = types, in_dims, parents, out_dims, kernel
        each, summed = (
            layer(*sizes, iterations=1, transposed=transposed, sets=sets, **window)
            for layer in (nn.ConvDynamicRouting, nn.ConvCapsules)
        )
        summed.load_state_dict(each.state_dict())
        torch.testing.assert_close(summed(u), each(u), rtol=1e-4, atol=1e-5)
        assert summed.couplings(u).shape == (*each(u).shape[:-1], types)


def test_large_votes_are_cast_again_in_the_backward(monkeypatch):
    layer, u = nn.ConvCapsules(2, 4, 3, 5, 3, padding=1, bias=True), torch.randn(3, 6, 6, 2, 4)
    others = {name: torch.randn_like(x) for name, x in layer.named_parameters()}
    route = partial(torch.func.functional_call, layer, others)
    kept, saved = results(route, [u]), []
    monkeypatch.setattr("flashcaps._layers.windows.MOST_KEPT_VOTES", 100)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.numel()) or x, lambda x: x):
        again = results(route, [u])
    torch.testing.assert_close(again, kept)
    assert max(saved) <= u.numel()


def test_sizes_may_be_numpys_integers():
    three, one = np.int64(3), np.int64(1)
    u = nn.PrimaryCapsules(1, 2, 4, three, one, as_map=True)(torch.randn(1, 1, 6, 6))
    for layer in (nn.ConvDynamicRouting, nn.ConvCapsules):
        assert layer(2, 4, 3, 5, three, one, one)(u).shape == (1, 4, 4, 3, 5)


def test_a_transposed_window_couples_only_the_taps_that_reach_a_place():
    layer = nn.ConvDynamicRouting(1, 4, 3, 5, (3,), stride=2, transposed=True)
    totals = layer.couplings(torch.randn(1, 4, 1, 4))[0].sum(1)
    torch.testing.assert_close(totals[2:4], torch.tensor([[1.0, 0, 1], [0, 1, 0]]))


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (partial(flashcaps.route_votes, squash="tanh"), ValueError, "one of sabour, half, exp, unit, got 'tanh'"),
        (partial(flashcaps.route_votes, bias=torch.ones(5)), ValueError, r"bias of shape \[3, 5\]"),
        (partial(flashcaps.route_votes, leak=True), TypeError, "unexpected keyword 'leak'"),
        (lambda votes: flashcaps.route_votes(votes[0]), ValueError, "batch, parents, children, dims"),
        (lambda _: nn.DynamicRouting(4, 4, 4, 4, softmax="both"), ValueError, "one of parents, children"),
        (lambda _: nn.ConvCapsules(4, 4, 4, 4, (1, 1, 1, 1)), ValueError, "one to three"),
        (lambda u: nn.ConvCapsules(4, 5, 4, 4, 1)(u), ValueError, "2 axes of a map"),
        (lambda u: nn.ConvDynamicRouting(4, 5, 4, 4, (1,), (1, 1))(u), ValueError, "for all axes or for each"),
        (lambda u: nn.ConvDynamicRouting(4, 5, 4, 4, (1,), output_padding=1)(u), ValueError, "needs transposed"),
    ],
)
def test_names_what_is_wrong(call, error, cause):
    with pytest.raises(error, match=cause):
        call(torch.ones(2, 3, 4, 5))
