"""Each routing operator and its gradients, against the oracle in float64."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

import capsules
import flashcaps
import rules
from flashcaps.check.tables import print_head, print_row

Route = Callable[..., Any]

# Batch, children, parents, and for vectors their dimensions in and out. They end within tiles of every kind.
VECTOR_SIZES = [(16, 1152, 10, 8, 16), (131, 41, 3, 5, 19), (1, 50, 100, 17, 4), (300, 2200, 2, 4, 4)]
MATRIX_SIZES = [(4, 800, 32), (131, 41, 3), (3, 203, 100), (600, 301, 17)]


class Case(NamedTuple):
    name: str
    ours: Route
    oracle: Route
    inputs: list[Tensor]
    tolerance: float = 1e-4


def vector_inputs(batch: int, children: int, parents: int, in_dims: int, out_dims: int) -> list[Tensor]:
    """Of ordinary scale: parents end neither near zero nor saturated."""
    scale = 0.7 * parents / (children * out_dims) ** 0.5
    u = capsules.squash(torch.randn(batch, children, in_dims))
    return [u, scale * torch.randn(children, parents, out_dims, in_dims)]


def matrix_inputs(rule: str, batch: int, children: int, parents: int) -> list[Tensor]:
    costs = [torch.randn(parents) / 10, torch.randn(parents)] if rule == "em" else []
    pose, weight = torch.randn(batch, children, 4, 4), torch.randn(children, parents, 4, 4) / 2
    return [pose, torch.rand(batch, children), weight, *costs]


def in_windows(route: Route, pose: Tensor, activation: Tensor, weight: Tensor) -> list[Tensor]:
    """Windows of 3×3 at stride 2, each routed as a sample."""
    unfolded = (x.unfold(1, 3, 2).unfold(2, 3, 2).movedim((-2, -1), (3, 4)) for x in (pose, activation))
    return list(route(*(x.flatten(3, 5).flatten(0, 2) for x in unfolded), weight.flatten(0, 2)))


def cases() -> Iterator[Case]:
    def of_rule(name: str, sizes: object, inputs: list[Tensor], **options: int) -> Case:
        ours, oracle = (partial(getattr(library, name), **options) for library in (flashcaps, rules))
        return Case(f"{name} {sizes}", ours, oracle, inputs)

    torch.manual_seed(0)
    for sizes in VECTOR_SIZES:
        yield of_rule("dynamic_routing", sizes, vector_inputs(*sizes))
    batch, children, parents, in_dims, out_dims = sizes = (70, 42, 11, 9, 20)
    u, weight = vector_inputs(*sizes)
    yield of_rule("dynamic_routing", "with shared matrices", [u, weight[:3]])
    yield of_rule("vote_sums", sizes, [u, weight, torch.rand(batch, parents, children)])
    yield of_rule("vote_agreement", sizes, [u, weight, torch.randn(batch, parents, out_dims)])
    yield of_rule("inverted_routing", sizes, [u, weight, torch.rand(out_dims), torch.randn(out_dims)])
    layer = [torch.randn(children, parents, in_dims), torch.randn(children, parents)]
    yield of_rule("self_routing", sizes, [u, torch.rand(batch, children), weight, *layer])
    maps = [u[:6].unflatten(1, (7, 3, 2)), weight[:18].unflatten(0, (3, 3, 2))]
    yield of_rule("conv_routing", "at stride 2", maps, stride=2, padding=1)

    for rule in ("em", "vb"):
        ours, oracle = (getattr(library, f"{rule}_routing") for library in (flashcaps, capsules))
        for counts in MATRIX_SIZES:
            yield Case(f"{rule}_routing {counts}", ours, oracle, matrix_inputs(rule, *counts), 1e-3)

    def fused_windows(*inputs: Tensor) -> list[Tensor]:
        return [x.flatten(0, 2) for x in torch.ops.flashcaps._vb_windows(*inputs, 3, 2, False, 1e-3, 1.0, 16.0)]

    maps = [torch.randn(3, 8, 7, 5, 4, 4), torch.rand(3, 8, 7, 5), torch.randn(3, 3, 5, 6, 4, 4) / 2]
    yield Case("vb_routing in windows", fused_windows, partial(in_windows, capsules.vb_routing), maps, 1e-3)


def outputs_of(route: Route, inputs: Sequence[Tensor]) -> list[Tensor]:
    routed = route(*inputs)
    return [routed] if isinstance(routed, Tensor) else list(routed)


def with_gradients(route: Route, inputs: Sequence[Tensor], device: str, dtype: torch.dtype) -> list[Tensor]:
    leaves = [x.to(device, dtype, copy=True).requires_grad_() for x in inputs]
    outputs = outputs_of(route, leaves)
    generator = torch.Generator().manual_seed(1)
    seeds = [torch.randn(y.shape, generator=generator).to(y) for y in outputs]
    return [*outputs, *torch.autograd.grad(outputs, leaves, seeds)]


def largest_error(ours: Sequence[Tensor], exact: Sequence[Tensor]) -> float:
    """As a share of each tensor's largest exact magnitude. NaN anywhere gives NaN."""
    return torch.stack([(x - y).abs().max() / y.abs().max() for x, y in zip(ours, exact, strict=True)]).max().item()


def check(device: str) -> list[str]:
    """Returns what failed, and leaves the kernels on. On the CPU, the host runs the CUDA kernels' arithmetic."""
    failures = []
    print_head("Operator", "Error without the kernels", "With them", "Tolerance")
    for case in cases():
        exact = with_gradients(case.oracle, case.inputs, device, torch.float64)
        errors = []
        for kernels in ("off", "host" if device == "cpu" else "on"):
            torch.ops.flashcaps._use_cuda_kernels(kernels)
            errors.append(largest_error(with_gradients(case.ours, case.inputs, device, torch.float32), exact))
        print_row(case.name, *(f"{error:.1e}" for error in errors), f"{case.tolerance:.0e}")
        if not all(error < case.tolerance for error in errors):
            failures.append(f"{case.name} is wrong here")
    return failures
