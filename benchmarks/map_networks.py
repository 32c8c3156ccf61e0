"""The examples' networks of convolutional capsules against the same in plain PyTorch, in a forward and backward.

python benchmarks/map_networks.py [--memory]
"""

import argparse
import copy
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from baseline import keep_freed_pages, rules
from flashcaps.nn import ConvCapsules
from memory import release_freed_blocks, resident_mib
from timing import median_seconds

sys.path.append(str(Path(__file__).parent.parent / "examples"))
from segcaps import SegCaps
from volumes import VolumeCaps


def by_products(votes: Tensor, iterations: int, bias: Tensor) -> Tensor:
    """votes [B,N,K,O,the map's axes] -> [B,the map's axes,K,O]"""
    by_place = votes.flatten(4).permute(0, 4, 2, 1, 3).flatten(0, 1).contiguous()
    return rules.route_votes(by_place, iterations, bias=bias).reshape(len(votes), *votes.shape[4:], *bias.shape)


def by_broadcasts(votes: Tensor, iterations: int, bias: Tensor) -> Tensor:
    """The same, with the map's axes last, as most public code has them."""
    logits = torch.zeros_like(votes[:, :, :, :1])
    for step in range(iterations):
        sums = (logits.softmax(2) * votes).sum(1, keepdim=True) + bias.view(*bias.shape, *[1] * (votes.dim() - 4))
        square = sums.square().sum(3, keepdim=True) + 1e-12
        parents = sums * (square.sqrt() / (1 + square))
        if step + 1 < iterations:
            logits = logits + (votes * parents).sum(3, keepdim=True)
    return parents.squeeze(1).movedim((1, 2), (-2, -1))


def plain_forward(layer: ConvCapsules, route: Callable[[Tensor, int, Tensor], Tensor], u: Tensor) -> Tensor:
    sets, parents, dims = layer.weight.shape[-4:-1]
    filters = layer.weight.flatten(-3, -2).movedim((-3, -2, -1), (0, 2, 1) if layer.transposed else (0, 1, 2))
    maps = u.movedim((-2, -1), (1, 2)).flatten(*((0, 1) if sets == 1 else (1, 2)))
    stride, padding, dilation = map(layer.each_axis, (layer.stride, layer.padding, layer.dilation))
    votes = torch.convolution(
        maps, filters.flatten(0, 1), None, stride, padding, dilation, layer.transposed, layer.each_axis(0), sets
    )
    return route(votes.reshape(len(u), -1, parents, dims, *votes.shape[2:]), layer.iterations, layer.bias)


def in_plain_pytorch(network: nn.Module, route: Callable[[Tensor, int, Tensor], Tensor]) -> nn.Module:
    plain = copy.deepcopy(network)
    for layer in plain.modules():
        if isinstance(layer, ConvCapsules):
            layer.forward = partial(plain_forward, layer, route)  # type: ignore[method-assign]
    return plain


def step(network: nn.Module, images: Tensor) -> tuple[Tensor, ...]:
    output = network(images)
    return output.detach(), *torch.autograd.grad(output.square().mean(), list(network.parameters()))


def largest_error(results: tuple[Tensor, ...], exact: tuple[Tensor, ...]) -> float:
    return max(float((x - y).abs().max() / y.abs().max()) for x, y in zip(results, exact, strict=True))


def peak_mib(work: Callable[[], object]) -> float:
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = resident_mib("VmRSS")
    work()
    return resident_mib("VmHWM") - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory", action="store_true")
    of_memory = parser.parse_args().memory
    release_freed_blocks() if of_memory else keep_freed_pages()
    torch.manual_seed(0)
    print(
        "| Network | flashcaps | By products | By broadcasts | Ratio | Errors against float64 |\n" + "| --- " * 6 + "|"
    )
    for network, images in ((SegCaps(), torch.rand(1, 1, 256, 256)), (VolumeCaps(), torch.rand(2, 1, 32, 32, 32))):
        forms = network, in_plain_pytorch(network, by_products), in_plain_pytorch(network, by_broadcasts)
        steps: list[Callable[[], object]] = [partial(step, form, images) for form in forms]
        exact = step(in_plain_pytorch(network, by_broadcasts).double(), images.double())
        errors = ", ".join(f"{largest_error(step(form, images), exact):.0e}" for form in forms)
        figures = list(map(peak_mib, steps)) if of_memory else [1e3 * x for x in median_seconds(steps)]
        cells = " | ".join(f"{figure:.0f} {'MiB' if of_memory else 'ms'}" for figure in figures)
        print(f"| {type(network).__name__} | {cells} | {min(figures[1:]) / figures[0]:.1f}× | {errors} |")


if __name__ == "__main__":
    main()
