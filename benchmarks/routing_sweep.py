"""Times a forward and backward of routing against the baseline, at many shapes B, N, T, K, I, O.

python benchmarks/routing_sweep.py            the sweep, against eager PyTorch
python benchmarks/routing_sweep.py --named    the named layers, against the faster of eager and compiled
"""

import argparse
import math
import random
import statistics
from pathlib import Path

import torch
from torch import Tensor

import flashcaps
from baseline import capsules, keep_freed_pages, operator_step, rules
from timing import median_seconds

Shape = tuple[int, int, int, int, int, int]
NAMED: list[tuple[str, Shape]] = [
    ("dynamic_routing", (128, 1152, 32, 10, 8, 16)),
    ("dynamic_routing", (128, 1152, 32, 100, 8, 16)),
    ("dynamic_routing", (128, 1152, 1, 10, 8, 16)),
    ("dynamic_routing", (256, 50, 1, 4, 64, 64)),
    ("dynamic_routing", (32, 256, 1, 20, 384, 16)),
    ("self_routing", (128, 1152, 1152, 10, 8, 16)),
    ("inverted_routing", (128, 1152, 1152, 10, 8, 16)),
]


def inputs_of(rule: str, shape: Shape) -> list[Tensor]:
    batch, children, sets, parents, in_dims, out_dims = shape
    u = capsules.squash(torch.randn(batch, children, in_dims))
    weight = torch.randn(sets, parents, out_dims, in_dims) * (0.7 * parents / (children * out_dims) ** 0.5)
    inputs = [u, weight]
    if rule == "self_routing":
        inputs = [
            u,
            torch.rand(batch, children),
            weight,
            torch.randn(children, parents, in_dims),
            torch.randn(children, parents),
        ]
    if rule == "inverted_routing":
        inputs += [torch.ones(out_dims), torch.zeros(out_dims)]
    return [x.requires_grad_() for x in inputs]


def seconds(rule: str, shape: Shape, compiled: bool, least_seconds: float) -> tuple[float, float]:
    """Ours, and the baseline's."""
    # The general form is slower where nothing is shared.
    plain = getattr(capsules if rule == "dynamic_routing" and shape[1] == shape[2] else rules, rule)
    variants = [getattr(flashcaps, rule), plain] + ([torch.compile(plain, dynamic=False)] if compiled else [])
    inputs = inputs_of(rule, shape)
    ours, *others = median_seconds([operator_step(variant, inputs) for variant in variants], least_seconds)
    return ours, min(others)


def sweep_shapes(count: int) -> list[Shape]:
    """A third each share nothing, share by type and share all. The baseline's votes and weights stay under 128 MiB."""
    draw = random.Random(0).choice
    shapes: list[Shape] = []
    while len(shapes) < count:
        batch, children, parents = (
            draw([1, 2, 4, 8, 16, 32, 64, 128]),
            draw([16, 64, 256, 1152]),
            draw([2, 4, 10, 32, 100]),
        )
        in_dims, out_dims = draw([4, 8, 16, 32, 64]), draw([4, 8, 16, 32, 64])
        sets = (children, draw([4, 8, 16]), 1)[len(shapes) % 3]
        if max(batch * children, sets * in_dims) * parents * out_dims <= 32 << 20:
            shapes.append((batch, children, sets, parents, in_dims, out_dims))
    return shapes


def plot(ratios: dict[Shape, float]) -> str:
    """Each shape's ratio against its votes' count, both on logarithmic axes."""

    def x(votes: float) -> float:
        return 60 + 100 * (math.log10(votes) - 2)

    def y(ratio: float) -> float:
        return 270 - 40 * math.log2(ratio)

    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for level in (1, 2, 4, 8, 16, 32, 64):
        parts.append(f'<path d="M60 {y(level)}h560" stroke="#ddd"/><text x="24" y="{y(level) + 4}">{level}×</text>')
    parts += [f'<text x="{x(10**power) - 8}" y="305">1e{power}</text>' for power in range(2, 8)]
    parts.append('<text x="200" y="325">Values in the votes: batch × children × parents × out_dims</text>')
    parts.append('<text x="70" y="18" fill="#0072b2">● shared matrices</text>')
    parts.append('<text x="200" y="18" fill="#d55e00">● a matrix for each child</text>')
    for (batch, children, sets, parents, _, out_dims), ratio in ratios.items():
        place = f'cx="{x(batch * children * parents * out_dims):.0f}" cy="{y(ratio):.0f}"'
        parts.append(f'<circle {place} r="3.5" fill="{"#d55e00" if sets == children else "#0072b2"}" opacity=".8"/>')
    head = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 335" font-family="sans-serif" font-size="12">'
    return "\n".join([head, *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--named", action="store_true")
    parser.add_argument(
        "--compiled", action="store_true", help="compile the sweep's baselines too, which takes an hour"
    )
    parser.add_argument("--plot", type=Path, help="an SVG file to write")
    args = parser.parse_args()
    keep_freed_pages()
    print("| Rule | B, N, T, K, I, O | flashcaps | Baseline | Ratio |\n" + "| --- " * 5 + "|")
    ratios = {}
    for rule, shape in NAMED if args.named else [("dynamic_routing", shape) for shape in sweep_shapes(120)]:
        torch.compiler.reset()
        ours, baseline = seconds(rule, shape, args.named or args.compiled, 1 if args.named else 0.1)
        ratios[shape] = baseline / ours
        sizes = ", ".join(map(str, shape))
        print(
            f"| `{rule}` | {sizes} | {1e3 * ours:.2f} ms | {1e3 * baseline:.2f} ms | {baseline / ours:.1f}× |",
            flush=True,
        )
    if not args.named:
        print(f"\nLeast {min(ratios.values()):.2f}×, geometric mean {statistics.geometric_mean(ratios.values()):.1f}×")
    if args.plot:
        args.plot.write_text(plot(ratios))


if __name__ == "__main__":
    main()
