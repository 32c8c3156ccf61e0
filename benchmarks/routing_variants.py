"""Times a forward and backward of routing in the forms that public code has.

python benchmarks/routing_variants.py votes [--compiled]   route_votes at 50 seeded shapes and mixes of keywords
python benchmarks/routing_variants.py keywords             dynamic_routing with mixes, against itself without any
"""

import argparse
import random
import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import flashcaps
from baseline import Operator, keep_freed_pages, operator_step, rules
from routing_sweep import inputs_of
from timing import median_seconds

CHOICES: dict[str, list[Any]] = {
    "squash": ["sabour", "half", "exp", "unit"],
    "softmax": ["parents", "children"],
    "leaky": [False, True],
    "agreement": ["dot", "cosine"],
    "accumulate": [True, False],
    "detach": [False, True],
    "bias": [False, True],
}
SHAPES = [
    (128, 1152, 1152, 10, 8, 16),
    (32, 1152, 1152, 100, 8, 16),
    (8, 256, 256, 10, 32, 32),
    (128, 1152, 32, 10, 8, 16),
]


def draw_mix(draw: random.Random) -> dict[str, Any]:
    """Only the keywords that differ from their defaults."""
    return {key: value for key, values in CHOICES.items() if (value := draw.choice(values)) != values[0]}


def with_mix(rule: Operator, mix: dict[str, Any], bias: Tensor) -> Operator:
    return partial(rule, **mix | ({"bias": bias} if "bias" in mix else {}))


def vote_cases(count: int) -> Iterator[tuple[tuple[int, int, int, int], dict[str, Any]]]:
    """Half are classifiers' last layers, and half the many small windows of a map. The votes stay under 64 MiB."""
    draw = random.Random(0)
    while count > 0:
        batches, children = ([1, 8, 32, 128], [32, 256, 1152]) if count % 2 else ([256, 4096, 65536], [2, 4, 8, 32, 72])
        shape = (
            draw.choice(batches),
            draw.choice([2, 4, 10, 32]),
            draw.choice(children),
            draw.choice([4, 8, 16, 32, 64]),
        )
        if torch.Size(shape).numel() <= 16 << 20:
            count -= 1
            yield shape, draw_mix(draw)


def given_votes(compiled: bool) -> None:
    ratios = []
    for shape, mix in vote_cases(50):
        torch.compiler.reset()
        contestants = [flashcaps.route_votes, rules.route_votes]
        contestants += [torch.compile(rules.route_votes, dynamic=False)] if compiled else []
        votes, bias = (torch.randn(shape) / 4).requires_grad_(), torch.randn(shape[1], shape[3]).requires_grad_()
        ours, *others = median_seconds([operator_step(with_mix(rule, mix, bias), [votes]) for rule in contestants], 0.1)
        ratios.append(min(others) / ours)
        print(f"| {shape} | {mix} | {1e3 * ours:.2f} ms | {ratios[-1]:.1f}× |", flush=True)
    print(f"\nLeast {min(ratios):.2f}×, geometric mean {statistics.geometric_mean(ratios):.1f}×")


def keywords() -> None:
    """Detached couplings only save work, so they are left out."""
    draw = random.Random(0)
    mixes = [{key: values[-1]} for key, values in CHOICES.items()] + [draw_mix(draw) for _ in range(6)]
    mixes = [{key: value for key, value in mix.items() if key != "detach"} for mix in mixes]
    for shape in SHAPES:
        inputs, bias = inputs_of("dynamic_routing", shape), torch.randn(shape[3], shape[5]).requires_grad_()
        steps = [operator_step(with_mix(flashcaps.dynamic_routing, mix, bias), inputs) for mix in [{}, *mixes]]
        plain, *others = median_seconds(steps, 2)
        for mix, seconds in zip(mixes, others, strict=True):
            print(f"| {shape} | {mix} | {1e3 * seconds:.2f} ms | {seconds / plain:.2f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["votes", "keywords"])
    parser.add_argument("--compiled", action="store_true", help="compile the baselines too, which takes ten minutes")
    given = parser.parse_args()
    keep_freed_pages()
    given_votes(given.compiled) if given.what == "votes" else keywords()
