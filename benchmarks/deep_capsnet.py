"""The default model and its optimisers in plain PyTorch, for the baseline."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import capsules
from timing import Step

Route = Callable[[Tensor, Tensor], Tensor]


def layer(inputs: int, outputs: int, pool: bool = False) -> nn.Sequential:
    pools = [nn.MaxPool2d(2, ceil_mode=True)] if pool else []
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), *pools, nn.BatchNorm2d(outputs), nn.GELU()
    )


class Stage(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.first = layer(inputs, width, pool=True)
        self.block = nn.Sequential(layer(width, width), layer(width, width))

    def forward(self, x: Tensor) -> Tensor:
        x = self.first(x)
        residual: Tensor = self.block(x)
        return x + residual


class Cbam(nn.Module):
    def __init__(self, activation: nn.Module) -> None:
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(256, 16), activation, nn.Linear(16, 256))
        self.spatial = nn.Conv2d(2, 1, 7, padding=3, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        x = x * (self.mlp(x.mean((2, 3))) + self.mlp(x.amax((2, 3)))).sigmoid()[..., None, None]
        gate: Tensor = self.spatial(torch.stack([x.mean(1), x.amax(1)], 1)).sigmoid()
        return x * gate


def shared_routing(u: Tensor, weight: Tensor) -> Tensor:
    """Three iterations for u [B,N,I] and weight [T,K,O,I], in the order of sums that needs no votes."""
    children = u.unflatten(1, (-1, len(weight))).transpose(1, 2)  # [B,T,N/T,I]
    guide = parents = capsules.squash(torch.einsum("tkoi,bti->bko", weight, children.sum(2)) / weight.shape[1])
    for _ in range(2):
        couplings = (torch.einsum("tkoi,bko->btki", weight, guide) @ children.mT).softmax(2)
        parents = capsules.squash(torch.einsum("tkoi,btki->bko", weight, couplings @ children))
        guide = guide + parents
    return parents


def muon_step(weight: Tensor, gradient: Tensor, momentum: Tensor, size: float) -> None:
    """With the same few products as ours, on the Gram matrix."""
    momentum.lerp_(gradient, 0.15)
    matrix = gradient.lerp(momentum, 0.85).permute(0, 2, 3, 1).flatten(1)
    unit = matrix / matrix.norm().clamp_min(1e-12)
    gram = unit @ unit.T
    bound = gram.norm()
    gram /= bound
    product = bound.rsqrt()
    for iteration in range(4):
        factor = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        factor.diagonal().add_(3.4445)
        product = factor @ product if iteration else factor * product
        if iteration < 3:
            gram = factor @ gram @ factor
    norm = weight.norm()
    by_pixel = weight.permute(0, 2, 3, 1)
    by_pixel.addcmul_((product @ unit).view(by_pixel.shape), norm, value=-size / math.sqrt(len(unit)))
    weight.mul_(norm / weight.norm())


def training_step(route: Route, layout: torch.memory_format, bf16: bool) -> Step:
    stem = nn.Conv2d(3, 24, 2, bias=False).requires_grad_(False)
    stages = nn.Sequential(Stage(24, 64), Stage(64, 128), Stage(128, 256))
    network = nn.Sequential(stem, nn.BatchNorm2d(24), nn.GELU(), stages, Cbam(nn.ReLU()), nn.Conv2d(256, 256, 1))
    for parameter in network.parameters():
        if parameter.dim() == 4:
            parameter.data = parameter.data.to(memory_format=layout)
    weight = nn.Parameter(0.18 * torch.randn(32, 10, 16, 8))
    momenta = {x: torch.zeros_like(x) for x in stages.parameters() if x.dim() == 4}
    others = [x for x in network.parameters() if x.requires_grad and x not in momenta]
    optimizer = torch.optim.AdamW([weight, *others], 1e-4, fused=True)
    images, labels = torch.rand(128, 3, 32, 32).to(memory_format=layout), torch.randint(10, (128,))

    def step() -> None:
        network.zero_grad()
        weight.grad = None
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            features = network(images)
        children = capsules.squash(features.float().permute(0, 2, 3, 1).reshape(len(images), -1, 8))
        lengths = route(children, weight).norm(dim=-1)
        smoothed = F.cross_entropy(5 * lengths.sqrt(), labels, label_smoothing=0.2)
        (capsules.margin_loss(lengths, labels) + smoothed).backward()
        optimizer.step()
        with torch.no_grad():
            for parameter, momentum in momenta.items():
                assert parameter.grad is not None
                muon_step(parameter, parameter.grad, momentum, 1e-3)

    return step
