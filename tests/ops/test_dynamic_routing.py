import random

import pytest
import torch

import capsules
import flashcaps
from helpers import relative_error


def inputs(batch, children, parents, in_dims, out_dims):
    """Of ordinary scale: parents end neither near zero nor saturated."""
    torch.manual_seed(0)
    scale = 0.7 * parents / (children * out_dims) ** 0.5
    return capsules.squash(torch.randn(batch, children, in_dims)), scale * torch.randn(
        children, parents, out_dims, in_dims
    )


def results(route, u, weight, iterations=3):
    """The output and both gradients."""
    u, weight = u.detach().requires_grad_(), weight.detach().requires_grad_()
    output = route(u, weight, iterations)
    grad = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).to(output.dtype)
    return output, *torch.autograd.grad(output, (u, weight), grad)


def assert_matches_oracle(u, weight, iterations=3):
    fused = results(flashcaps.dynamic_routing, u, weight, iterations)
    exact = results(capsules.dynamic_routing, u.double(), weight.double(), iterations)
    assert max(map(relative_error, fused, exact)) < 1e-4, (u.shape, weight.shape, iterations)


@pytest.mark.usefixtures("routing_kernels")
@pytest.mark.parametrize(
    "shape", [(5, 1152, 10, 8, 16), (1, 300, 10, 8, 16), (131, 40, 3, 8, 16), (33, 50, 100, 8, 16), (1, 1, 1, 1, 1)]
)
def test_matches_the_oracle(shape):
    assert_matches_oracle(*inputs(*shape))


@pytest.mark.usefixtures("routing_kernels")
def test_matches_the_oracle_on_random_shapes():
    draw = random.Random(0).randint
    for _ in range(40):
        assert_matches_oracle(*inputs(draw(1, 70), draw(1, 70), draw(1, 13), draw(1, 20), draw(1, 35)), draw(1, 4))


@pytest.mark.slow
def test_matches_the_oracle_when_the_backward_takes_smaller_groups():
    assert_matches_oracle(*inputs(70, 1400, 100, 2, 2))


@pytest.mark.usefixtures("routing_kernels")
def test_takes_any_strides():
    u, weight = inputs(12, 30, 5, 8, 16)
    assert_matches_oracle(u.permute(2, 1, 0).contiguous().permute(2, 1, 0)[1::2], weight.mT.contiguous().mT)
    assert_matches_oracle(u[:1].expand(7, -1, -1), weight)


@pytest.mark.parametrize(("batch", "children", "parents"), [(0, 6, 3), (2, 0, 3), (2, 6, 0)])
def test_takes_empty_inputs(batch, children, parents):
    u, weight = torch.ones(batch, children, 8), torch.ones(children, parents, 16, 8)
    expected = torch.zeros(batch, parents, 16), torch.zeros_like(u), torch.zeros_like(weight)
    torch.testing.assert_close(results(flashcaps.dynamic_routing, u, weight), expected)


@pytest.mark.usefixtures("routing_kernels")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("u_scale", "weight_scale"), [(0, 1), (1, 0), (1e-20, 1), (1e6, 1), (1, 1e6), (1e6, 1e6)])
def test_stays_finite(dtype, u_scale, weight_scale):
    u, weight = inputs(9, 100, 10, 8, 16)
    u[0] = 0
    for result in results(flashcaps.dynamic_routing, u_scale * u.to(dtype), weight_scale * weight.to(dtype)):
        assert result.isfinite().all()


@pytest.mark.usefixtures("routing_kernels")
def test_keeps_samples_apart():
    u, weight = inputs(40, 100, 10, 8, 16)
    alone = flashcaps.dynamic_routing(u[7:8], weight)
    u[8] = torch.nan
    together = flashcaps.dynamic_routing(u, weight)
    torch.testing.assert_close(together[7:8], alone)
    assert together[8].isnan().all()


def test_does_not_depend_on_the_thread_count():
    u, weight = inputs(70, 200, 10, 8, 16)
    threads = torch.get_num_threads()
    outcomes = []
    for count in (1, 3):
        torch.set_num_threads(count)
        outcomes.append(results(flashcaps.dynamic_routing, u, weight))
    torch.set_num_threads(threads)
    torch.testing.assert_close(*outcomes, rtol=0, atol=0)


def test_twin_is_the_oracle():
    u, weight = (x.double() for x in inputs(3, 20, 4, 5, 6))
    torch.testing.assert_close(
        results(flashcaps.dynamic_routing, u, weight), results(capsules.dynamic_routing, u, weight)
    )


def test_has_second_derivatives():
    def penalty_gradient(route, u, weight):
        u, weight = u.requires_grad_(), weight.requires_grad_()
        (grad,) = torch.autograd.grad(route(u, weight).square().sum(), u, create_graph=True)
        return torch.autograd.grad(grad.square().sum(), weight)[0]

    u, weight = inputs(3, 20, 4, 5, 6)
    exact = penalty_gradient(capsules.dynamic_routing, u.double(), weight.double())
    assert relative_error(penalty_gradient(flashcaps.dynamic_routing, u, weight), exact) < 1e-4


def test_routes_in_fp32_under_autocast():
    u, weight = inputs(3, 20, 4, 8, 16)
    with torch.autocast("cpu", torch.bfloat16):
        output = flashcaps.dynamic_routing(u.bfloat16(), weight)
    assert torch.equal(output, flashcaps.dynamic_routing(u.bfloat16().float(), weight))


@pytest.mark.slow
def test_is_a_sound_operator():
    u, weight = (x.requires_grad_() for x in inputs(3, 20, 4, 8, 16))
    outcome = torch.library.opcheck(torch.ops.flashcaps._dynamic_routing_forward.default, (u, weight, 3))
    assert set(outcome.values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    ("u", "weight", "iterations", "cause"),
    [
        (torch.ones(2, 6), torch.ones(6, 3, 4, 8), 3, r"shapes \[2, 6\] and \[6, 3, 4, 8\]"),
        (torch.ones(2, 5, 8), torch.ones(6, 3, 4, 8), 3, r"shapes \[2, 5, 8\]"),
        (torch.ones(2, 6, 4), torch.ones(6, 3, 4, 8), 3, r"shapes \[2, 6, 4\]"),
        (torch.ones(2, 6, 8).long(), torch.ones(6, 3, 4, 8), 3, "floating-point"),
        (torch.ones(2, 6, 8).double(), torch.ones(6, 3, 4, 8), 3, "one type, got Double and Float"),
        (torch.ones(2, 6, 8, device="meta"), torch.ones(6, 3, 4, 8), 3, "one device"),
        (torch.ones(2, 6, 8), torch.ones(6, 3, 4, 8), 0, "iterations"),
    ],
)
def test_names_what_is_wrong(u, weight, iterations, cause):
    with pytest.raises(ValueError, match=cause) as error:
        flashcaps.dynamic_routing(u, weight, iterations)
    assert len(str(error.value).splitlines()) == 1
