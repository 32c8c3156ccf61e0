"""The layers that have CUDA kernels in bf16, against PyTorch's in float64."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import flashcaps
from flashcaps._libraries import native
from flashcaps.check.operators import Case, largest_error
from flashcaps.check.tables import print_head, print_row

# Rounding a result to bf16 moves it by up to 2^-8 of its size, and these round at most three times.
TOLERANCE = 3 * 2**-8
# Batch, channels, height and width. They end within tiles of every kind.
MAP_SIZES = [(64, 24, 31, 31), (5, 100, 7, 2), (2, 1024, 3, 3), (3, 4, 2, 5)]


def norm_gelu(x: Tensor, weight: Tensor, bias: Tensor, *, ours: bool) -> list[Tensor]:
    """The output, and the stored statistics after it."""
    mean, variance = torch.zeros_like(bias), torch.ones_like(bias)
    if ours:
        return [torch.ops.flashcaps._norm_gelu(x.bfloat16(), weight, bias, mean, variance, 0.3, 1e-5), mean, variance]
    return [F.gelu(F.batch_norm(x, mean, variance, weight, bias, True, 0.3, 1e-5)), mean, variance]


def max_pool(x: Tensor, *, keep_edge: bool, ours: bool) -> list[Tensor]:
    return [torch.ops.flashcaps._max_pool(x.bfloat16(), keep_edge) if ours else F.max_pool2d(x, 2, ceil_mode=keep_edge)]


def first_layer(weight: Tensor, bias: Tensor, *, images: Tensor, stride: int, padding: int, ours: bool) -> list[Tensor]:
    if not ours:
        return [F.elu(F.conv2d(images.to(weight), weight, bias, stride, padding))]
    with torch.autocast(weight.device.type, torch.bfloat16):
        return [native().conv2d_elu(images.to(weight), weight, bias, stride, padding)]


def cases() -> Iterator[Case]:
    def of(name: str, layer: Callable[..., Any], *inputs: Tensor, **options: object) -> Case:
        sides = (partial(layer, ours=ours, **options) for ours in (True, False))
        return Case(name, next(sides), next(sides), [x.bfloat16() for x in inputs], TOLERANCE)

    torch.manual_seed(0)
    for sizes in MAP_SIZES:
        x = torch.randn(sizes).contiguous(memory_format=torch.channels_last)
        yield of(f"norm and GELU {sizes}", norm_gelu, x + 5, *torch.randn(2, sizes[1]))
        for keep_edge in (False, True):
            yield of(f"pool with ties {sizes}, {keep_edge=}", max_pool, x.round(), keep_edge=keep_edge)
    for channels, kernel, stride, padding in ((1, 9, 1, 0), (3, 7, 2, 3), (3, 2, 1, 0)):
        images, weight = torch.rand(4, channels, 20, 23).bfloat16(), torch.randn(24, channels, kernel, kernel) / kernel
        geometry = {"images": images, "stride": stride, "padding": padding}
        yield of(f"a first layer of {kernel}×{kernel}", first_layer, weight, torch.randn(24), **geometry)


def with_gradients(layer: Callable[..., Any], inputs: list[Tensor], device: str, dtype: torch.dtype) -> list[Tensor]:
    leaves = [x.to(device, dtype).requires_grad_() for x in inputs]
    outputs = layer(*leaves)
    seed = torch.randn(outputs[0].shape, generator=torch.Generator().manual_seed(1)).bfloat16().to(outputs[0])
    return [*outputs, *torch.autograd.grad(outputs[0], leaves, seed)]


def error_of(case: Case, device: str) -> float:
    ours = with_gradients(case.ours, case.inputs, device, torch.float32)
    return largest_error(ours, with_gradients(case.oracle, case.inputs, device, torch.float64))


def random_dinov2(device: str, **sizes: int) -> Any:
    """No two of its values are equal, so that a mistake in folding its norms and scales shows."""
    settings: Any = {"backbone": "dinov2", "head": "tokens", "attention": "none", **sizes}
    network = flashcaps.create("attention-capsnet", seed=0, **settings)
    with torch.no_grad(), tempfile.TemporaryDirectory() as folder:
        for values in network.parameters():
            values.add_(torch.randn_like(values), alpha=0.2 * (values.dim() == 1))
        network.save(Path(folder, "model.safetensors"))
        return native().Model(Path(folder, "model.safetensors"), device)


def transformer_error(device: str, width: int) -> float:
    """Of two frozen blocks, against themselves in fp32."""
    model, images = random_dinov2(device, width=width, blocks=2, image_size=42), torch.rand(3, 3, 42, 42, device=device)
    with torch.no_grad():
        ours, exact = model.features_in_bf16()(images), model.features(images)
    return float((ours - exact).norm() / exact.norm())


def check(device: str) -> list[str]:
    """Returns what failed."""
    errors = {case.name: error_of(case, device) for case in cases()}
    errors |= {f"a frozen transformer of width {width}": transformer_error(device, width) for width in (64, 384, 1024)}
    print_head("Layer", "Error", "Tolerance")
    for name, error in errors.items():
        print_row(name, f"{error:.1e}", f"{TOLERANCE:.1e}")
    return [f"{name} is wrong here" for name, error in errors.items() if not error < TOLERANCE]
