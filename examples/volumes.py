"""Capsules in three dimensions, after 3D-UCaps (Nguyen et al., 2021). They learn to find balls in a volume."""

import torch
from torch import Tensor, nn

from flashcaps.nn import ConvCapsules, PrimaryCapsules

CUBE = (3, 3, 3)


class VolumeCaps(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.primary = PrimaryCapsules(1, 4, 8, CUBE, padding=1, as_map=True)
        self.lower = nn.Sequential(
            ConvCapsules(4, 8, 8, 8, CUBE, stride=2, padding=1, bias=True),
            ConvCapsules(8, 8, 8, 16, CUBE, padding=2, dilation=2, bias=True),
            ConvCapsules(8, 16, 4, 8, (2, 2, 2), stride=2, transposed=True, bias=True),
        )
        self.out = ConvCapsules(8, 8, 2, 16, (1, 1, 1), bias=True)

    def forward(self, volumes: Tensor) -> Tensor:
        """[batch, 1, D, H, W] -> each class's length, [batch, D, H, W, 2]"""
        primary = self.primary(volumes)
        lengths: Tensor = self.out(torch.cat([self.lower(primary), primary], -2)).norm(dim=-1)
        return lengths


if __name__ == "__main__":
    torch.manual_seed(0)
    network, places = VolumeCaps(), torch.cartesian_prod(*[torch.arange(12)] * 3).view(12, 12, 12, 3)
    optimizer = torch.optim.Adam(network.parameters(), 5e-3)
    for _ in range(40):
        balls = (places - 12 * torch.rand(2, 1, 1, 1, 3)).norm(dim=-1) < 6
        lengths = network(balls[:, None] + 0.5 * torch.randn(2, 1, 12, 12, 12))
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(8 * lengths.movedim(-1, 1), balls.long()))
        optimizer.step()
    print(f"voxel accuracy {(lengths.argmax(-1) == balls).float().mean():.3f}")
