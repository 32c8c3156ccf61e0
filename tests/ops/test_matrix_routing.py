import random

import pytest
import torch

import capsules
import flashcaps
from helpers import relative_error

pytestmark = pytest.mark.parametrize("kind", ["em", "vb"])


def inputs(kind, batch, children, parents):
    torch.manual_seed(0)
    tensors = [
        torch.randn(batch, children, 4, 4),
        torch.rand(batch, children),
        torch.randn(children, parents, 4, 4) / 2,
    ]
    return tensors + [torch.randn(parents) / 10, torch.randn(parents)] * (kind == "em")


def route(kind, library=flashcaps):
    return getattr(library, f"{kind}_routing")


def results(function, tensors, *options):
    """The outputs and all gradients."""
    tensors = [x.detach().requires_grad_() for x in tensors]
    outputs = function(*tensors, *options)
    generator = torch.Generator().manual_seed(1)
    grads = [torch.randn(y.shape, generator=generator).to(y.dtype) for y in outputs]
    return *outputs, *torch.autograd.grad(outputs, tensors, grads)


def assert_matches_oracle(kind, tensors, *options):
    fused = results(route(kind), tensors, *options)
    exact = results(route(kind, capsules), [x.double() for x in tensors], *options)
    errors = list(map(relative_error, fused, exact))
    assert all(error < 1e-3 for error in errors), (errors, tensors[0].shape, tensors[2].shape, options)


@pytest.mark.usefixtures("routing_kernels")
@pytest.mark.parametrize("shape", [(2, 800, 32), (1, 512, 10), (131, 41, 3), (3, 203, 100), (2, 7, 1)])
def test_matches_the_oracle(kind, shape):
    assert_matches_oracle(kind, inputs(kind, *shape))


@pytest.mark.usefixtures("routing_kernels")
def test_matches_the_oracle_on_random_shapes(kind):
    draw = random.Random(0).randint
    for _ in range(20):
        parents = draw(1, 20)
        assert_matches_oracle(kind, inputs(kind, draw(1, 9), draw(3 * parents, 120), parents), draw(1, 4))


@pytest.mark.usefixtures("routing_kernels")
def test_takes_any_strides(kind):
    tensors = inputs(kind, 12, 30, 5)
    tensors[:3] = tensors[0].mT[1::2], tensors[1][:1].expand(6, -1), tensors[2].mT
    assert_matches_oracle(kind, tensors)


def test_twin_is_the_oracle(kind):
    tensors = [x.double() for x in inputs(kind, 3, 20, 4)]
    options = (2, 0.5, 2.0, 20.0) if kind == "vb" else (2,)
    torch.testing.assert_close(
        results(route(kind), tensors, *options), results(route(kind, capsules), tensors, *options)
    )


def test_names_its_results(kind):
    fields = {"em": ("pose", "activation"), "vb": ("pose", "mass", "log_det")}
    assert route(kind)(*inputs(kind, 1, 2, 3))._fields == fields[kind]


@pytest.mark.parametrize("shape", [(0, 6, 3), (2, 0, 3), (2, 6, 0)])
def test_takes_empty_inputs(kind, shape):
    outcome = results(route(kind), inputs(kind, *shape))
    assert torch.equal(outcome[0], torch.zeros(shape[0], shape[2], 4, 4))
    assert all(x.isfinite().all() for x in outcome)


def zero_activations(pose, activation, weight):
    activation.zero_()


def faint_activations(pose, activation, weight):
    activation.mul_(1e-12)


def identical_votes(pose, activation, weight):
    pose[:], weight[:] = pose[0, 0].clone(), weight[0, 0].clone()


def zero_votes(pose, activation, weight):
    pose.zero_()


def parent_without_mass(pose, activation, weight):
    weight[:, 1] *= 1e3


def large_votes(pose, activation, weight):
    pose.mul_(1e4)


HARD_CASES = [zero_activations, faint_activations, identical_votes, zero_votes, parent_without_mass, large_votes]


@pytest.mark.usefixtures("routing_kernels")
def test_stays_finite_in_two_stacked_layers(kind):
    def stacked(pose, activation, weight, *betas):
        hidden = route(kind)(pose, activation, weight, *betas)
        return *hidden, *route(kind)(hidden[0], hidden[1], weight[: weight.shape[1]], *betas)

    draw = random.Random(0)
    for cases in [[case] for case in HARD_CASES] + [draw.sample(HARD_CASES, 2) for _ in range(15)]:
        parents = draw.randint(2, 18)
        tensors = inputs(kind, 3, draw.randint(parents, 100), parents)
        for case in cases:
            case(*tensors[:3])
        assert all(x.isfinite().all() for x in results(stacked, tensors)), cases


@pytest.mark.usefixtures("routing_kernels")
def test_keeps_the_spread_of_votes_that_agree(kind):
    """Their variance is a millionth of their square, which raw fp32 moments would lose."""
    tensors = inputs(kind, 2, 100, 3)
    tensors[0] = 30 + tensors[0] / 30
    tensors[2] = tensors[2][:1].expand(100, -1, -1, -1)
    tensors[3:] = [2.5 + x for x in tensors[3:4]] + tensors[4:]
    exact = route(kind, capsules)(*(x.double() for x in tensors), 1)
    assert max(map(relative_error, route(kind)(*tensors, 1), exact)) < 1e-3


@pytest.mark.usefixtures("routing_kernels")
def test_keeps_samples_apart(kind):
    tensors = inputs(kind, 70, 50, 10)
    alone = route(kind)(tensors[0][66:67], tensors[1][66:67], *tensors[2:])
    tensors[0][65] = torch.nan
    together = route(kind)(*tensors)
    torch.testing.assert_close([y[66:67] for y in together], alone)
    assert together.pose[65].isnan().all()


def test_the_slices_of_a_large_batch_add_up(kind):
    assert_matches_oracle(kind, inputs(kind, 1100, 20, 5))


@pytest.mark.parametrize("shape", [(70, 200, 10), (1100, 20, 5)])
def test_does_not_depend_on_the_thread_count(kind, shape):
    tensors = inputs(kind, *shape)
    threads = torch.get_num_threads()
    outcomes = []
    for count in (1, 3):
        torch.set_num_threads(count)
        outcomes.append(results(route(kind), tensors))
    torch.set_num_threads(threads)
    torch.testing.assert_close(*outcomes, rtol=0, atol=0)


@pytest.mark.usefixtures("routing_kernels")
def test_has_second_derivatives(kind):
    def penalty_gradient(function, tensors):
        pose, _, weight, *_ = tensors = [x.requires_grad_() for x in tensors]
        (grad,) = torch.autograd.grad(function(*tensors)[0].square().sum(), pose, create_graph=True)
        return torch.autograd.grad(grad.square().sum(), weight)[0]

    tensors = inputs(kind, 3, 40, 4)
    exact = penalty_gradient(route(kind, capsules), [x.double() for x in tensors])
    assert relative_error(penalty_gradient(route(kind), tensors), exact) < 1e-3


def test_routes_in_fp32_under_autocast(kind):
    pose, *others = inputs(kind, 3, 20, 4)
    with torch.autocast("cpu", torch.bfloat16):
        outputs = route(kind)(pose.bfloat16(), *others)
    torch.testing.assert_close(outputs, route(kind)(pose.bfloat16().float(), *others), rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.usefixtures("routing_kernels")
def test_compiles_as_one_graph(kind):
    tensors = inputs(kind, 3, 20, 4)
    torch.compiler.reset()  # A graph holds the kernels that it was traced with.
    compiled = torch.compile(route(kind), backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(results(compiled, tensors), results(route(kind), tensors))


@pytest.mark.parametrize(
    ("position", "wrong", "cause"),
    [
        (0, torch.ones(2, 6, 16), r"shapes \[2, 6, 16\], \[2, 6\] and \[6, 3, 4, 4\]"),
        (1, torch.ones(2, 6, 1), r"\[2, 6, 1\]"),
        (2, torch.ones(5, 3, 4, 4), r"\[5, 3, 4, 4\]"),
        (1, torch.ones(2, 6).long(), "floating-point"),
        (2, torch.ones(6, 3, 4, 4).double(), "one type, got Float and Double"),
        (0, torch.ones(2, 6, 4, 4, device="meta"), "one device"),
    ],
)
def test_names_a_wrong_tensor(kind, position, wrong, cause):
    tensors = inputs(kind, 2, 6, 3)
    tensors[position] = wrong
    with pytest.raises(ValueError, match=f"{kind}_routing: .*{cause}"):
        route(kind)(*tensors)


def test_names_a_wrong_option(kind):
    tensors = inputs(kind, 2, 6, 3)
    with pytest.raises(ValueError, match="iterations"):
        route(kind)(*tensors, 0)
    last, cause = {"em": ([*tensors[:4], torch.ones(4)], "one for each parent"), "vb": ([*tensors, 3, 0.0], "alpha0")}[
        kind
    ]
    with pytest.raises(ValueError, match=cause):
        route(kind)(*last)
