"""Layers of feature maps."""

import torch
from torch import Tensor, nn

from flashcaps._libraries import call


class Conv2d(nn.Conv2d):
    """`torch.nn.Conv2d`, on our CPU kernels where they are expected to be faster.

    It takes [batch, in_channels, H, W], and its result may be in channels-last order.
    """

    def _conv_forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self._reversed_padding_repeated_twice
        is_plain = self.groups == 1 and self.dilation == (1, 1) and self.padding_mode == "zeros" and x.dim() == 4
        if not is_plain or min(padding) != max(padding) or self.stride[0] != self.stride[1]:
            output: Tensor = super()._conv_forward(x, weight, bias)
            return output
        output = call("_conv2d", x, weight, bias, self.stride[0], padding[0], 0)
        return output


def _normed(inputs: int, outputs: int, kernel_size: int = 1, dilation: int = 1) -> list[nn.Module]:
    conv = nn.Conv2d(inputs, outputs, kernel_size, padding=dilation * (kernel_size // 2), dilation=dilation, bias=False)
    return [conv, nn.BatchNorm2d(outputs), nn.ReLU()]


class CBAM(nn.Module):
    """Gates a map's channels, and then its positions (Woo et al., 2018)."""

    def __init__(self, channels: int, reduction: int = 16, kernel_size: int = 7) -> None:
        super().__init__()
        hidden = max(1, channels // reduction)
        self.channel = nn.Sequential(nn.Conv2d(channels, hidden, 1), nn.ReLU(), nn.Conv2d(hidden, channels, 1))
        self.spatial = nn.Conv2d(2, 1, kernel_size, padding="same", bias=False)

    def forward(self, x: Tensor) -> Tensor:
        """[batch, channels, H, W] -> the same shape"""
        x = x * torch.sigmoid(self.channel(x.mean((2, 3), True)) + self.channel(x.amax((2, 3), True)))
        return x * torch.sigmoid(self.spatial(torch.stack([x.mean(1), x.amax(1)], 1)))


class BAM(nn.Module):
    """Multiplies a map by one plus a gate, from a branch for channels and one for positions (Park et al., 2018)."""

    def __init__(self, channels: int, reduction: int = 16, dilation: int = 4) -> None:
        super().__init__()
        hidden = max(1, channels // reduction)
        self.channel = nn.Sequential(*_normed(channels, hidden), nn.Conv2d(hidden, channels, 1))
        dilated = [*_normed(hidden, hidden, 3, dilation), *_normed(hidden, hidden, 3, dilation)]
        self.spatial = nn.Sequential(*_normed(channels, hidden), *dilated, nn.Conv2d(hidden, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        """[batch, channels, H, W] -> the same shape"""
        return x * (1 + torch.sigmoid(self.channel(x.mean((2, 3), True)) + self.spatial(x)))
