import random

import pytest
import torch
import torch.nn.functional as F

from helpers import relative_error

EPSILON = 1e-5
ops = torch.ops.flashcaps


def random_maps(count):
    draw = random.Random(0).randint
    torch.manual_seed(0)
    for _ in range(count):
        yield torch.randn(draw(2, 5), draw(2, 9), draw(2, 9), draw(1, 70)).permute(0, 3, 1, 2)


def output_and_gradients(function, *tensors):
    tensors = [tensor.detach().requires_grad_() for tensor in tensors]
    output = function(*tensors)
    grad = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).bfloat16().to(output.dtype)
    return output, *torch.autograd.grad(output, tensors, grad)


def plain_pool(x, keep_edge):
    return F.max_pool2d(x, 2, ceil_mode=keep_edge)


def plain_norm(x, weight, bias, mean, variance, momentum, epsilon):
    return F.gelu(F.batch_norm(x, mean, variance, weight, bias, momentum is not None, momentum or 0, epsilon))


def norm_values(x):
    """A weight, a bias, a mean and a variance."""
    return [*torch.randn(3, x.size(1)) * 2, torch.rand(x.size(1)) + 0.5]


def training_errors(x):
    def results(norm, x, values):
        weight, bias, *stored = (value.clone() for value in values)
        return *output_and_gradients(lambda *given: norm(*given, *stored, 0.3, EPSILON), x, weight, bias), *stored

    values = norm_values(x)
    ours = results(ops._norm_gelu, x, values)
    assert "NormGelu" in ours[0].grad_fn.name()
    return list(map(relative_error, ours, results(plain_norm, x.double(), [value.double() for value in values])))


@pytest.mark.usefixtures("simd_target")
@pytest.mark.parametrize("keep_edge", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_pooling_equals_pytorch_even_in_ties(keep_edge, dtype):
    for x in random_maps(20):
        tied = x.round().to(dtype)
        ours = output_and_gradients(lambda x: ops._max_pool(x, keep_edge), tied)
        assert "CppNode" in ours[0].grad_fn.name()
        assert all(map(torch.equal, ours, output_and_gradients(lambda x: plain_pool(x, keep_edge), tied)))


@pytest.mark.usefixtures("simd_target")
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 1e-2)])
def test_norm_in_training_matches_float64(dtype, tolerance):
    for x in random_maps(20):
        assert max(training_errors(x.to(dtype))) < tolerance, x.shape


@pytest.mark.usefixtures("simd_target")
def test_norm_by_stored_statistics_matches_float64():
    for x in random_maps(10):
        values = norm_values(x)
        exact = plain_norm(x.double(), *(value.double() for value in values), None, EPSILON)
        assert relative_error(ops._norm_gelu(x, *values, None, EPSILON), exact) < 1e-6


def test_stored_statistics_pass_a_gradient():
    x = next(random_maps(1))
    values = norm_values(x)
    ours, plain = (
        output_and_gradients(lambda x, norm=norm: norm(x, *values, None, EPSILON), x)
        for norm in (ops._norm_gelu, plain_norm)
    )
    torch.testing.assert_close(ours, plain)


def test_a_large_mean_does_not_swamp_the_variance():
    assert max(training_errors(next(random_maps(1)) + 1000)) < 1e-3


@pytest.mark.usefixtures("simd_target")
@pytest.mark.parametrize("pixel", range(4))
def test_nan_comes_through(pixel):
    x = torch.randn(2, 2, 2, 3).permute(0, 3, 1, 2)
    x[0, 1, pixel // 2, pixel % 2] = torch.nan
    assert torch.equal(ops._max_pool(x, True).isnan(), plain_pool(x, True).isnan())
    assert torch.equal(ops._norm_gelu(x, *norm_values(x), None, EPSILON).isnan(), x.isnan())
    assert ops._norm_gelu(x, *norm_values(x), 0.1, EPSILON)[:, 1].isnan().all()


def test_second_derivatives_match_pytorch():
    x = next(random_maps(1)).requires_grad_()
    values = norm_values(x)

    def curvature(pool, norm):
        output = norm(pool(x, True), *(value.clone() for value in values), 0.1, EPSILON)
        (slope,) = torch.autograd.grad(output.square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)[0]

    assert relative_error(curvature(ops._max_pool, ops._norm_gelu), curvature(plain_pool, plain_norm)) < 1e-4


def test_other_layouts_and_types_give_pytorchs_results():
    x = next(random_maps(1))
    for other in (x.contiguous(), x.double(), x[:, :, :1], x[:, ::2]):
        assert torch.equal(ops._max_pool(other, True), plain_pool(other, True))
        values = [value.to(other.dtype) for value in norm_values(other)]
        torch.testing.assert_close(*(norm(other, *values, None, EPSILON) for norm in (ops._norm_gelu, plain_norm)))
