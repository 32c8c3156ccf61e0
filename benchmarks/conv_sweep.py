"""Times the convolution operator against LibTorch's over many shapes. Fails if it is ever more than 5% slower."""

import argparse
import itertools
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from baseline import conv_inputs, keep_freed_pages, operator_step
from flashcaps import _native  # type: ignore[attr-defined]
from timing import Step, median_seconds

ELU = 2
METHODS = [0, 6, 8, 10, 12]  # Patches, then the tile sizes.
LAYERS = [
    # inputs, side, outputs, kernel, stride, padding
    (1, 28, 256, 9, 1, 0),
    (1, 28, 16, 9, 1, 0),
    (1, 28, 32, 5, 2, 0),
    (3, 32, 64, 3, 1, 1),
    (3, 64, 256, 9, 1, 0),
    (3, 96, 64, 7, 2, 3),
    (16, 20, 32, 9, 2, 0),
    (64, 20, 64, 9, 2, 0),
    (256, 20, 256, 9, 2, 0),
    (32, 40, 256, 9, 2, 0),
    (256, 12, 256, 5, 2, 0),
    (32, 16, 64, 5, 1, 2),
    (64, 16, 64, 7, 1, 3),
    (16, 32, 16, 3, 1, 1),
    (32, 32, 32, 3, 1, 1),
    (64, 32, 64, 3, 1, 1),
    (100, 15, 72, 3, 1, 1),
    (128, 16, 128, 3, 1, 1),
    (64, 16, 256, 3, 1, 1),
    (256, 16, 256, 3, 1, 1),
    (256, 8, 256, 3, 1, 0),
    (512, 8, 512, 3, 1, 1),
    (512, 4, 512, 3, 1, 1),
    (128, 16, 256, 3, 2, 1),
    (256, 8, 256, 1, 1, 0),
]


@dataclass
class Case:
    batch: int
    layer: tuple[int, ...]
    bf16: bool
    training: bool

    def steps(self, operators: list[Callable[..., Tensor]]) -> list[Step]:
        channels, side, outputs, kernel, stride, padding = self.layer
        inputs = conv_inputs(self.batch, channels, side, outputs, kernel, torch.channels_last, self.bf16)
        for tensor in inputs:
            # Nothing asks for the gradient of an image.
            tensor.requires_grad_(self.training and (tensor is not inputs[0] or channels > 4))
        return [
            operator_step(lambda *tensors, call=operator: call(*tensors, stride, padding), inputs, self.bf16)
            for operator in operators
        ]


def libtorch(x: Tensor, weight: Tensor, bias: Tensor, stride: int, padding: int) -> Tensor:
    return F.elu(F.conv2d(x, weight, bias, stride, padding), inplace=True)


def by_method(method: int) -> Callable[..., Tensor]:
    return lambda *arguments: torch.ops.flashcaps._conv2d_forward.default(*arguments, ELU, method)


def cases() -> Iterator[Case]:
    """Prediction is always in fp32."""
    for batch, layer in itertools.product((1, 8, 64), LAYERS):
        for bf16, training in ((False, True), (True, True), (False, False)):
            yield Case(batch, layer, bf16, training)


def speed_up(case: Case) -> float:
    """A short look, and a longer one if that is close: equal work varies by several percent."""
    for seconds in (0.15, 3):
        theirs, own = median_seconds(case.steps([libtorch, _native.conv2d_elu]), seconds)
        if theirs / own > 0.97:
            break
    return theirs / own


def print_methods(case: Case) -> None:
    channels, _, _, kernel, stride, _ = case.layer
    methods = [method for method in METHODS if (method > -(-kernel // stride) if method else channels <= 4)]
    times = median_seconds(case.steps([libtorch, *map(by_method, methods)]), 0.1)
    print(case, {name: round(1e3 * time, 3) for name, time in zip(["libtorch", *methods], times, strict=True)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", action="store_true", help="print each method's milliseconds, to tune the rule")
    args = parser.parse_args()
    keep_freed_pages()
    ratios = []
    for case in cases():
        if args.methods:
            print_methods(case)
            continue
        ratios.append(speed_up(case))
        print(case, f"{ratios[-1]:.2f}×", flush=True)
    if ratios:
        print(f"{len(ratios)} cases: {min(ratios):.2f}× to {max(ratios):.1f}×,", end=" ")
        print(f"geometric mean {statistics.geometric_mean(ratios):.2f}×")
        sys.exit(min(ratios) < 1 / 1.05)


if __name__ == "__main__":
    main()
