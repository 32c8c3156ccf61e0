import random
from functools import partial

import pytest
import torch
import torch.nn.functional as F

from helpers import relative_error

NONE, RELU, ELU = range(3)
PATCHES = 0
TILES = [6, 8, 10, 12]
ops = torch.ops.flashcaps


def plain(x, weight, bias, stride, padding, activation):
    return [torch.clone, F.relu, F.elu][activation](F.conv2d(x, weight, bias, stride, padding))


def by(method):
    return partial(ops._conv2d_forward, method=method)


def inputs(batch, channels, height, width, outputs, kernel):
    torch.manual_seed(0)
    weight = torch.randn(outputs, channels, kernel, kernel) / (kernel * channels**0.5)
    return torch.randn(batch, channels, height, width), weight, torch.randn(outputs)


def results(convolve, tensors, settings, wanted=(True, True, True)):
    """The output, and the wanted gradients."""
    tensors = [x.detach().requires_grad_(flag) for x, flag in zip(tensors, wanted, strict=True)]
    output = convolve(*tensors, *settings)
    grad = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).bfloat16().to(output.dtype)
    if settings[2] == RELU:
        # At ReLU's corner any rounding flips a gradient, so none is sent there.
        grad = grad * (F.conv2d(*(x.double() for x in tensors), *settings[:2]).abs() > 0.05)
    return output, *torch.autograd.grad(output, [x for x in tensors if x.requires_grad], grad)


def errors(convolve, tensors, settings, wanted=(True, True, True)):
    exact = results(plain, [x.double() for x in tensors], settings, wanted)
    return list(map(relative_error, results(convolve, tensors, settings, wanted), exact))


def random_cases(method, count):
    draw = random.Random(method).randint
    for _ in range(count):
        stride = draw(1, 3)
        kernel = draw(1, min(9, (method - 1) * stride) if method != PATCHES else 9)
        padding = draw(0, kernel - 1)
        height, width = (draw(max(1, kernel - 2 * padding), 24) for _ in range(2))
        channels = draw(1, 5 if method == PATCHES else 70)
        yield inputs(draw(1, 5), channels, height, width, draw(1, 70), kernel), (stride, padding, draw(NONE, ELU))


def in_autocast(convolve):
    return torch.autocast("cpu", torch.bfloat16)(lambda *arguments: convolve(*arguments))


@pytest.mark.usefixtures("simd_target")
@pytest.mark.parametrize("method", [PATCHES, *TILES])
def test_matches_float64_on_random_shapes(method):
    for tensors, settings in random_cases(method, 30):
        worst = max(errors(by(method), tensors, settings, (method != PATCHES, True, True)))
        assert worst < 1e-4, ([x.shape for x in tensors], settings)


@pytest.mark.usefixtures("simd_target")
@pytest.mark.parametrize("method", [PATCHES, *TILES])
def test_bf16_is_within_four_times_the_error_of_direct_bf16(method):
    wanted = (method != PATCHES, True, True)
    for tensors, settings in random_cases(method, 8):
        ours = errors(lambda x, *rest: by(method)(x.bfloat16(), *rest), tensors, settings, wanted)
        direct = errors(in_autocast(plain), tensors, settings, wanted)
        assert all(a <= 4 * b for a, b in zip(ours, direct, strict=True)), (ours, direct, settings)


@pytest.mark.usefixtures("simd_target")
@pytest.mark.parametrize(
    ("method", "shape", "settings"),
    [
        (6, (3, 8, 45, 45, 8, 3), (1, 1, ELU)),  # A chunk of tiles ends inside an image.
        (8, (2, 300, 9, 9, 40, 3), (1, 1, RELU)),  # Several chunks of channels.
        (10, (90, 70, 20, 30, 9, 9), (2, 0, NONE)),  # Both.
        (PATCHES, (9, 3, 32, 32, 40, 3), (1, 1, ELU)),  # Several slices of pixels.
    ],
)
def test_matches_float64_across_chunks(method, shape, settings):
    assert max(errors(by(method), inputs(*shape), settings, (method != PATCHES, True, True))) < 1e-4


@pytest.mark.parametrize("wanted", [(True, False, False), (False, True, False), (False, False, True)])
def test_gives_each_gradient_alone(wanted):
    assert max(errors(by(6), inputs(2, 20, 9, 9, 20, 3), (1, 1, ELU), wanted)) < 1e-4


def test_takes_no_bias_and_any_strides():
    x, weight, _ = inputs(2, 20, 18, 9, 20, 3)
    x, weight = x[:, :, ::2], weight.mT
    assert relative_error(by(6)(x, weight, None, 1, 1, NONE), F.conv2d(x.double(), weight.double(), padding=1)) < 1e-4


def operators_called(call):
    with torch.profiler.profile() as profile:
        call()
    return {event.name for event in profile.events()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "settings"),
    [((32, 256, 20, 20, 256, 9), (2, 0, NONE)), ((32, 256, 16, 16, 256, 3), (1, 1, ELU))],
)
def test_takes_our_kernels_for_the_large_layers(shape, settings):
    tensors = inputs(*shape)
    assert "flashcaps::_conv2d_backward" in operators_called(lambda: results(ops._conv2d, tensors, settings))
    assert max(errors(ops._conv2d, tensors, settings)) < 1e-4


@pytest.mark.parametrize(
    "tensors",
    [
        [x.requires_grad_() for x in inputs(4, 64, 8, 8, 64, 1)],
        inputs(0, 64, 8, 8, 64, 3),
        [x.double() for x in inputs(16, 64, 16, 16, 64, 3)],
        (torch.ones(16, 64, 16, 16), torch.ones(64, 64, 3, 5), None),
    ],
    ids=["nothing to save", "empty", "float64", "not square"],
)
def test_leaves_the_rest_to_libtorch(tensors):
    assert torch.equal(ops._conv2d(*tensors, 1, 0, ELU), plain(*tensors, 1, 0, ELU))


@pytest.mark.parametrize("method", [PATCHES, 6])
@pytest.mark.parametrize("activation", [NONE, RELU, ELU])
def test_nan_stays_in_its_image(method, activation):
    x, weight, bias = inputs(3, 3, 8, 8, 5, 3)
    x[1, 0, 4, 4] = torch.nan
    assert by(method)(x, weight, bias, 1, 1, activation).isnan().flatten(1).any(1).tolist() == [False, True, False]


@pytest.mark.parametrize("method", [PATCHES, 8])
def test_does_not_depend_on_the_thread_count(method):
    threads = torch.get_num_threads()
    outcomes = []
    for count in (1, 3):
        torch.set_num_threads(count)
        outcomes.append(results(by(method), inputs(9, 40, 30, 30, 40, 3), (1, 1, ELU), (method != PATCHES, True, True)))
    torch.set_num_threads(threads)
    torch.testing.assert_close(*outcomes, rtol=0, atol=0)


def test_has_second_derivatives():
    def penalty_gradient(convolve, tensors):
        x, weight, bias = (x.requires_grad_() for x in tensors)
        (grad,) = torch.autograd.grad(convolve(x, weight, bias, 1, 1, ELU).square().sum(), x, create_graph=True)
        return torch.autograd.grad(grad.square().sum(), weight)[0]

    tensors = inputs(2, 5, 8, 8, 6, 3)
    exact = penalty_gradient(plain, [x.double() for x in tensors])
    assert relative_error(penalty_gradient(by(6), tensors), exact) < 1e-4


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x": torch.ones(1, 4, 8, 8)}, r"shapes \[1, 4, 8, 8\] and \[5, 3, 3, 3\]"),
        ({"x": torch.ones(1, 3, 8, 8).double()}, "types Double and Float"),
        ({"x": torch.ones(1, 3, 2, 8)}, "larger than the padded input"),
        ({"bias": torch.ones(4)}, "a bias of 5"),
        ({"stride": 0}, "stride of at least 1"),
        ({"activation": 3}, "activation"),
        ({"method": 7}, "method 7"),
    ],
)
def test_names_what_is_wrong(change, cause):
    call = dict(zip(("x", "weight", "bias"), inputs(1, 3, 8, 8, 5, 3), strict=True))
    with pytest.raises(ValueError, match=cause):
        ops._conv2d_forward(**call | {"stride": 1, "padding": 0, "activation": NONE, "method": 6} | change)


@pytest.mark.usefixtures("simd_target")
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("shape", [(3, 32, 9, 14, 64), (70, 24, 8, 8, 35), (1, 288, 5, 3, 32)])
def test_the_compiled_transforms_match_float64(shape, bias):
    tensors, wanted = inputs(*shape, 3), (True, True, bias)
    assert max(errors(by(6), tensors, (1, 1, NONE), wanted)) < 1e-4
    assert max(errors(lambda x, *rest: by(6)(x.bfloat16(), *rest), tensors, (1, 1, NONE), wanted)) < 2e-2
