"""Times what a user of the Python package writes against the same in plain PyTorch, or against our own loop."""

import copy
import statistics
import tempfile
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

import flashcaps
from baseline import capsules, keep_freed_pages, rules
from timing import median_seconds


class DeepCaps(nn.Module):
    """Convolutions, capsules that are routed in windows, and class capsules with a set of matrices for each type."""

    def __init__(self, fast: bool) -> None:
        super().__init__()
        conv = partial(flashcaps.nn.Conv2d if fast else nn.Conv2d, kernel_size=3, padding=1)
        self.convolutions = nn.Sequential(conv(3, 128, stride=2), nn.ReLU(), conv(128, 128), nn.ReLU(), conv(128, 128))
        self.windows = flashcaps.nn.ConvDynamicRouting(16, 8, 16, 8, kernel_size=3, stride=2, padding=1)
        self.classes = flashcaps.nn.DynamicRouting(8 * 8 * 16, 8, 10, 32, sets=16)
        self.fast = fast

    def forward(self, images: Tensor) -> Tensor:
        u = capsules.squash(self.convolutions(images).permute(0, 2, 3, 1).unflatten(-1, (16, 8)))
        if self.fast:
            return self.classes.forward(self.windows(u).flatten(1, 3))
        hidden = rules.conv_routing(u, self.windows.weight, stride=2, padding=1)
        return rules.dynamic_routing(hidden.flatten(1, 3), self.classes.weight)


def compare(name: str, ours: nn.Module, plain: nn.Module, *inputs: Tensor) -> None:
    def step(module: nn.Module) -> None:
        module(*inputs).square().sum().backward()

    error = (ours(*inputs) - plain(*inputs)).abs().max() / plain(*inputs).abs().max()
    fast, slow = median_seconds([partial(step, ours), partial(step, plain)])
    print(f"| {name} | {1e3 * fast:.1f} ms | {1e3 * slow:.1f} ms | {slow / fast:.1f}× | {error:.0e} |")


class PlainInterests(nn.Module):
    def __init__(self, weight: nn.Parameter) -> None:
        super().__init__()
        self.weight = copy.deepcopy(weight)

    def forward(self, u: Tensor, mask: Tensor) -> Tensor:
        return rules.dynamic_routing(u, self.weight, mask=mask)


def compare_loops(model: str) -> None:
    """With AdamW, on batches of 128. An epoch of ours is four steps."""
    images, labels = torch.randint(256, (512, 3, 32, 32), dtype=torch.uint8), torch.arange(512) % 10
    ends: list[float] = []
    with tempfile.TemporaryDirectory() as out:
        train = partial(flashcaps.train, model=model, epochs=8, val_fraction=0, precision="fp32", quiet=True)
        train((images, labels), out=out, on_epoch=lambda row: ends.append(row["seconds"]))
        network = flashcaps.load(out).module().train()
    optimiser = torch.optim.AdamW(network.parameters(), fused=True)

    def step() -> None:
        optimiser.zero_grad()
        network.loss(images[:128] / 255, labels[:128]).backward()
        optimiser.step()

    ours, (users,) = statistics.median(b - a for a, b in pairwise(ends)) / 4, median_seconds([step], 5)
    print(f"| `{model}` | {1e3 * users:.0f} ms | {1e3 * ours:.0f} ms | {users / ours:.2f} |")


def main() -> None:
    keep_freed_pages()
    print("| Network | flashcaps.nn | Plain PyTorch | Ratio | Difference |\n" + "| --- " * 5 + "|")
    ours, plain = DeepCaps(True), DeepCaps(False)
    plain.load_state_dict(ours.state_dict())
    compare("DeepCaps-style, 32 images", ours, plain, torch.rand(32, 3, 32, 32).to(memory_format=torch.channels_last))
    layer = flashcaps.nn.DynamicRouting(50, 64, 4, 64, sets=1)
    history, mask = (torch.randn(256, 50, 64) / 8).requires_grad_(), torch.rand(256, 50) < 0.7
    compare("Four interests of 256 masked histories", layer, PlainInterests(layer.weight), history, mask)
    print("\n| Model | A user's step | Our step | Ratio |\n" + "| --- " * 4 + "|")
    for model in ("capsnet", "cnn"):
        compare_loops(model)


if __name__ == "__main__":
    main()
