"""The speed of DINOv2-small's features, against the same network in PyTorch."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from flashcaps.check.layers import random_dinov2
from flashcaps.check.speed import can_compile, median_seconds
from flashcaps.check.tables import print_head, print_row

WIDTH, BLOCKS, HEADS, PATCH, GRID = 384, 12, 6, 14, 16


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query_key_value = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.output = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )
        self.scales = nn.Parameter(torch.rand(2, WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.query_key_value(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.scales[0] * self.output(
            F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        )
        return torch.addcmul(x, self.scales[1], self.mlp(x))


class Baseline(nn.Module):
    """Written for speed: its positions need no resizing, and one product gives the queries, keys and values."""

    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Linear(3 * PATCH**2, WIDTH)
        self.positions = nn.Parameter(torch.randn(1 + GRID**2, WIDTH))
        self.blocks = nn.Sequential(*(Block() for _ in range(BLOCKS)), nn.LayerNorm(WIDTH))

    def forward(self, images: Tensor) -> Tensor:
        patches = images.bfloat16().reshape(-1, 3, GRID, PATCH, GRID, PATCH).permute(0, 2, 4, 1, 3, 5)
        tokens: Tensor = self.blocks(
            F.pad(self.patches(patches.flatten(3).flatten(1, 2)), (0, 0, 1, 0)) + self.positions
        )
        return tokens


@torch.no_grad()
def check(device: str) -> list[str]:
    """Nothing can fail, since times depend on the machine."""
    if not can_compile():
        return []
    ours = random_dinov2(device, width=WIDTH, blocks=BLOCKS, image_size=GRID * PATCH).features_in_bf16()
    compiled = torch.compile(Baseline().to(device, torch.bfloat16), dynamic=False)
    print_head("Batch", "flashcaps", "torch.compile in bf16", "Speed")
    for batch in (32, 128):
        images = torch.rand(batch, 3, GRID * PATCH, GRID * PATCH, device=device)
        times = [median_seconds(partial(forward, images), 3) for forward in (ours, compiled)]
        print_row(batch, *(f"{batch / seconds:,.0f} images/s" for seconds in times), f"{times[1] / times[0]:.2f}×")
    return []
