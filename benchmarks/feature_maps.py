"""Times what follows a convolution in deep-capsnet against LibTorch: forward and backward, in training."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

import flashcaps  # noqa: F401  # Registers the operators.
from baseline import keep_freed_pages
from timing import Step, median_seconds

BATCH, SIDE, CHANNELS = 128, 16, 64
MOMENTUM, EPSILON = 0.3, 1e-5
Operator = Callable[[Tensor], Tensor]


def step_of(operator: Operator, x: Tensor) -> Step:
    grad = torch.randn_like(operator(x))

    def step() -> None:
        torch.autograd.grad(operator(x), x, grad)

    return step


def main() -> None:
    keep_freed_pages()
    weight, bias = (torch.randn(CHANNELS, requires_grad=True) for _ in range(2))
    mean, variance = torch.zeros(CHANNELS), torch.ones(CHANNELS)
    ops = torch.ops.flashcaps
    contestants: dict[str, list[Operator]] = {
        "max-pool": [lambda x: F.max_pool2d(x, 2), lambda x: ops._max_pool(x, True)],
        "batch norm and GELU": [
            lambda x: F.gelu(F.batch_norm(x, mean, variance, weight, bias, True, MOMENTUM, EPSILON)),
            lambda x: ops._norm_gelu(x, weight, bias, mean, variance, MOMENTUM, EPSILON),
        ],
    }
    for name, operators in contestants.items():
        for dtype in (torch.float32, torch.bfloat16):
            x = torch.randn(BATCH, SIDE, SIDE, CHANNELS, dtype=dtype).permute(0, 3, 1, 2).requires_grad_()
            theirs, own = median_seconds([step_of(operator, x) for operator in operators])
            print(f"{name}, {dtype}: {1e3 * own:.1f} ms against {1e3 * theirs:.1f} ms, {theirs / own:.1f}×")


if __name__ == "__main__":
    main()
