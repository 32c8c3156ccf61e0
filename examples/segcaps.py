"""A U-shaped network of convolutional capsules, after SegCaps (LaLonde and Bagci, 2018). It learns to find discs."""

import torch
from torch import Tensor, nn

from flashcaps.nn import ConvCapsules


def layer(in_types: int, in_dims: int, types: int, dims: int, stride: int = 1) -> nn.Module:
    return ConvCapsules(in_types, in_dims, types, dims, 5, stride, 2, 3 if in_types > 1 else 1, sets=1, bias=True)


def enlarging(in_types: int, in_dims: int, types: int, dims: int) -> nn.Module:
    return ConvCapsules(in_types, in_dims, types, dims, 4, 2, 1, transposed=True, sets=1, bias=True)


class SegCaps(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(1, 16, 5, padding=2), nn.ReLU())
        self.to_half = layer(1, 16, 2, 16, stride=2)
        self.to_quarter = nn.Sequential(layer(2, 16, 4, 16), layer(4, 16, 4, 32, stride=2))
        self.bottom = nn.Sequential(
            layer(4, 32, 8, 32), layer(8, 32, 8, 64, stride=2), layer(8, 64, 8, 32), enlarging(8, 32, 8, 32)
        )
        self.from_quarter = nn.Sequential(layer(12, 32, 4, 32), enlarging(4, 32, 4, 16))
        self.from_half = nn.Sequential(layer(6, 16, 4, 16), enlarging(4, 16, 2, 16))
        self.out = ConvCapsules(3, 16, 1, 16, 1, sets=1, bias=True)

    def forward(self, images: Tensor) -> Tensor:
        """[batch, 1, H, W] -> [batch, H, W], in 0..1. A skip connection joins two maps' types."""
        whole = self.stem(images).movedim(1, -1).unsqueeze(-2)
        half = self.to_half(whole)
        quarter = self.to_quarter(half)
        x = self.from_quarter(torch.cat([self.bottom(quarter), quarter], -2))
        x = self.from_half(torch.cat([x, half], -2))
        lengths: Tensor = self.out(torch.cat([x, whole], -2)).norm(dim=-1).squeeze(-1)
        return lengths


if __name__ == "__main__":
    torch.manual_seed(0)
    network, places = SegCaps(), torch.cartesian_prod(torch.arange(32), torch.arange(32)).view(32, 32, 2)
    optimizer = torch.optim.Adam(network.parameters(), 5e-3)
    for _ in range(40):
        discs = (places - 32 * torch.rand(2, 1, 1, 2)).norm(dim=-1) < 9
        found = network(discs[:, None] + 0.5 * torch.randn(2, 1, 32, 32))
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.binary_cross_entropy(found, discs.float()))
        optimizer.step()
    print(f"pixel accuracy {((found > 0.5) == discs).float().mean():.3f}")
