"""The products and convolutions that serve while no gradient is needed."""

import random

import pytest
import torch
import torch.nn.functional as F

from helpers import relative_error

ACTIVATIONS = [torch.clone, F.relu, F.elu, F.gelu, F.hardswish]
pytestmark = pytest.mark.usefixtures("simd_target")


def test_linear_matches_float64():
    torch.manual_seed(0)
    draw = random.Random(0).randint
    for case in range(40):
        rows, inputs, outputs = draw(1, 200), draw(1, 900), draw(1, 300)
        x, bias = torch.randn(rows, inputs) / inputs**0.5, torch.randn(outputs) if case % 3 else None
        weight = torch.randn(outputs, inputs) if case % 2 else torch.randn(inputs, outputs).T
        exact = F.linear(x.double(), weight.double()) + (0 if bias is None else bias)
        assert (
            relative_error(torch.ops.flashcaps._linear(x, weight, bias, case % 5), ACTIVATIONS[case % 5](exact)) < 1e-5
        )


@pytest.mark.parametrize("rows", [1, 7, 64, 99, 300])
def test_a_symmetric_product_is_whole(rows):
    x = torch.randn(rows, 500)
    assert relative_error(torch.ops.flashcaps._matrix_product(x, x.T, True), x.double() @ x.double().T) < 1e-5


@pytest.mark.parametrize("is_depthwise", [False, True])
def test_a_fixed_convolution_matches_float64(is_depthwise):
    torch.manual_seed(0)
    draw = random.Random(0).randint
    for case in range(120):
        inputs, kernel, stride = draw(2, 4 if case % 7 == 0 else 70), [1, 2, 3, 3, 5, 7][draw(0, 5)], draw(1, 2)
        groups, outputs = (inputs, inputs) if is_depthwise else (1, draw(1, 300))
        padding = draw(0, kernel - 1)
        x = torch.randn(draw(1, 3), inputs, *(draw(max(1, kernel - 2 * padding), 20) for _ in range(2)))
        weight, bias = torch.randn(outputs, inputs // groups, kernel, kernel), torch.randn(outputs)
        exact = F.conv2d(x.double(), weight.double(), bias.double(), stride, padding, groups=groups)
        residual = torch.randn(exact.shape) if case % 3 == 0 else None
        ours = torch.ops.flashcaps._fixed_conv2d(x, weight, bias, residual, stride, padding, case % 5)
        assert relative_error(ours, ACTIVATIONS[case % 5](exact + (0 if residual is None else residual))) < 1e-5
