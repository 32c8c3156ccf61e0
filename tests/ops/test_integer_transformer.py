"""A frozen transformer's blocks, in integers."""

import pytest
import torch
import torch.nn.functional as F

from flashcaps import _native
from helpers import relative_error

transform = torch.ops.flashcaps._integer_transformer
# The error of the largest value, beside the largest value.
TOLERANCES = {True: 4e-2, False: 5e-3}
both_widths = pytest.mark.parametrize("has_8_bits", [True, False], ids=["int8", "int16"])


def random_layers(width, blocks=2):
    torch.manual_seed(0)
    shapes = [(3 * width, width), (width, width), (4 * width, width), (width, 4 * width)] * blocks
    return [part for shape in shapes for part in (torch.randn(shape) / shape[1] ** 0.5, 0.1 * torch.randn(shape[0]))]


def exact(tokens, layers):
    x, rest = tokens.double(), (layer.double() for layer in layers)

    def linear(of):
        return F.linear(of, next(rest), next(rest))

    def norm(of):
        return F.layer_norm(of, of.shape[-1:], eps=1e-6)

    for _ in range(len(layers) // 8):
        heads = linear(norm(x)).unflatten(2, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        x = x + linear(F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))
        x = x + linear(F.gelu(linear(norm(x))))
    return norm(x)


@both_widths
@pytest.mark.usefixtures("simd_target")
@pytest.mark.parametrize(("tokens", "width"), [(1, 64), (16, 64), (17, 192), (101, 128)])
def test_matches_float64(has_8_bits, tokens, width):
    layers, x = random_layers(width), torch.randn(3, tokens, width)
    assert relative_error(transform(x, layers, has_8_bits), exact(x, layers)) < TOLERANCES[has_8_bits]


@both_widths
def test_a_huge_channel_leaves_the_others_their_bits(has_8_bits):
    layers, x = random_layers(128), torch.randn(2, 20, 128)
    layers[5][7] = 60  # One hidden unit of the first MLP, which the next layer hardly heeds.
    layers[6][:, 7] /= 60
    assert relative_error(transform(x, layers, has_8_bits), exact(x, layers)) < TOLERANCES[has_8_bits]


@pytest.fixture
def _restored_machine():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)
    _native.use_simd_target(_native.simd_targets()[0])


@both_widths
@pytest.mark.usefixtures("_restored_machine")
def test_the_bits_depend_on_no_batch_thread_or_instruction_set(has_8_bits):
    layers, x = random_layers(128), torch.randn(3, 70, 128)
    whole = transform(x, layers, has_8_bits)
    # SSE2 has no fused multiply-add.
    for threads, target in enumerate((of for of in _native.simd_targets() if of != "SSE2"), 2):
        _native.use_simd_target(target)
        torch.set_num_threads(threads)
        assert torch.equal(transform(x[1:2], layers, has_8_bits), whole[1:2]), target


@both_widths
@pytest.mark.usefixtures("simd_target")
@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_sums_do_not_overflow(has_8_bits, sign):
    """A rotation makes one channel into 64 of equal size, so these all round to the largest integer, with one sign.

    Equal tokens likewise give every key the largest weight, and every value its largest integer.
    """
    width, tokens = 768, 300
    layers = [torch.zeros_like(layer) for layer in random_layers(width, 1)]
    for bias in (layers[1], layers[5]):
        bias[::64] = 5
    layers[1][: 2 * width] = 5  # Queries and keys are not rotated.
    for weight in (layers[2], layers[6]):
        weight[::2, ::64] = sign / weight.shape[1]
    x = 0.05 * torch.randn(1, 1, width).expand(1, tokens, width)
    assert relative_error(transform(x, layers, has_8_bits), exact(x, layers)) < TOLERANCES[False]
