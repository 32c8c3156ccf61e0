"""Checks the CUDA kernels against the oracle, then times them against torch.compile. scripts/test-gpu runs this."""

import argparse
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

import capsules
from timing import median_seconds

TOLERANCES = {"dynamic": 1e-4, "em": 1e-3, "vb": 1e-3}
# batch, children, parents; for vectors also in_dims and out_dims
CHECKED = [
    *(("dynamic", sizes) for sizes in [(16, 1152, 10, 8, 16), (131, 41, 3, 5, 19), (1, 50, 100, 17, 4)]),
    *((rule, sizes) for rule in ("em", "vb") for sizes in [(4, 800, 32), (131, 41, 3), (1, 203, 100)]),
]
TIMED = [
    ("dynamic", (128, 1152, 10, 8, 16)),
    ("dynamic", (128, 1152, 100, 8, 16)),
    ("vb", (128, 800, 32)),
    ("em", (128, 800, 32)),
]


def inputs(rule: str, batch: int, children: int, parents: int, in_dims: int = 0, out_dims: int = 0) -> list[Tensor]:
    torch.manual_seed(0)
    if rule == "dynamic":
        scale = 0.7 * parents / (children * out_dims) ** 0.5
        u = capsules.squash(torch.randn(batch, children, in_dims))
        return [u, scale * torch.randn(children, parents, out_dims, in_dims)]
    costs = [torch.randn(parents) / 10, torch.randn(parents)] if rule == "em" else []
    pose, weight = torch.randn(batch, children, 4, 4), torch.randn(children, parents, 4, 4) / 2
    return [pose, torch.rand(batch, children), weight, *costs]


def results(route: Callable[..., Any], tensors: Sequence[Tensor]) -> list[Tensor]:
    """The outputs and all gradients."""
    leaves = [x.detach().requires_grad_() for x in tensors]
    routed = route(*leaves)
    outputs = [routed] if isinstance(routed, Tensor) else list(routed)
    return [*outputs, *torch.autograd.grad(outputs, leaves, [y.detach().cos() for y in outputs])]


def largest_error(ours: Sequence[Tensor], exact: Sequence[Tensor]) -> float:
    errors = [(x.cpu() - y).abs().max() / y.abs().max() for x, y in zip(ours, exact, strict=True)]
    return torch.stack(errors).max().item()


def routes(rule: str) -> list[Callable[..., Any]]:
    """Ours and the oracle's."""
    return [getattr(library, f"{rule}_routing") for library in (torch.ops.flashcaps, capsules)]


def check(device: str) -> bool:
    errors = []
    for rule, sizes in CHECKED:
        tensors, (ours, oracle) = inputs(rule, *sizes), routes(rule)
        exact = results(oracle, [x.double() for x in tensors])
        errors.append((rule, sizes, largest_error(results(ours, [x.to(device) for x in tensors]), exact)))

    # Windows that overlap, against the float64 twin.
    tensors = [torch.randn(3, 8, 7, 5, 4, 4), torch.rand(3, 8, 7, 5), torch.randn(3, 3, 5, 6, 4, 4) / 2]

    def windows(*leaves: Tensor) -> Any:
        return torch.ops.flashcaps._vb_windows(*leaves, 3, 2, False, 1e-3, 1.0, 16.0)

    exact = results(windows, [x.double() for x in tensors])
    errors.append(("vb", (3, 8, 7, 5), largest_error(results(windows, [x.to(device) for x in tensors]), exact)))
    for rule, sizes, error in errors:
        print(f"{rule} {sizes}: error {error:.1e}, tolerance {TOLERANCES[rule]:.0e}")
    return all(error < TOLERANCES[rule] for rule, _, error in errors)


def time(device: str) -> None:
    def step(route: Callable[..., Any], tensors: Sequence[Tensor]) -> None:
        results(route, tensors)[-1].sum().item()  # Reading a value back waits for the device.

    print("\n| Workload | Kernels | torch.compile | Ratio |\n" + "| --- " * 4 + "|")
    for rule, sizes in TIMED:
        tensors, (ours, oracle) = [x.to(device) for x in inputs(rule, *sizes)], routes(rule)
        contestants = ours, torch.compile(oracle, dynamic=False)
        own, theirs = median_seconds([partial(step, route, tensors) for route in contestants])
        print(f"| {rule} {sizes} | {1e3 * own:.2f} ms | {1e3 * theirs:.2f} ms | {theirs / own:.1f}× |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--no-timing", action="store_true")
    args = parser.parse_args()
    if args.device != "cpu" and not torch.cuda.is_available():
        sys.exit("this PyTorch sees no GPU; --device cpu checks the kernels' arithmetic on the host")
    torch.ops.load_library(args.library)
    torch.ops.flashcaps._use_cuda_kernels("host" if args.device == "cpu" else "on")
    if not check(args.device):
        sys.exit("the kernels are wrong here")
    if not args.no_timing:
        time(args.device)


if __name__ == "__main__":
    main()
