"""Layers of vector capsules."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from flashcaps._layers.windows import kernel_of
from flashcaps._libraries import call
from flashcaps._routing import Sizes


class Squash(nn.Module):
    """Shrinks each vector along the last axis to a length below one, keeping its direction."""

    def forward(self, vectors: Tensor) -> Tensor:
        # Squared lengths overflow fp16.
        squashed: Tensor = call("_squash", vectors.to(torch.promote_types(vectors.dtype, torch.float32)))
        return squashed.to(vectors.dtype)


class PrimaryCapsules(nn.Module):
    """A convolution whose outputs at each position are `types` capsules of `dims`.

    A `kernel_size` of one, two or three sizes gives the map that many axes, and a plain number gives it two.
    """

    as_map = False

    def __init__(
        self,
        in_channels: int,
        types: int,
        dims: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        *,
        dilation: Sizes = 1,
        as_map: bool = False,
    ) -> None:
        super().__init__()
        self.dims, self.as_map = dims, as_map
        kernel = kernel_of(kernel_size)
        convolution: Callable[..., nn.Module] = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[len(kernel) - 1]
        self.conv = convolution(in_channels, types * dims, kernel, stride, padding, dilation)
        self.squash = Squash()

    def forward(self, features: Tensor) -> Tensor:
        """[batch, in_channels, H, W] -> [batch, height × width × types, dims], squashed.

        With `as_map`, they are [batch, height, width, types, dims].
        """
        capsules: Tensor = self.squash(self.conv(features).movedim(1, -1).unflatten(-1, (-1, self.dims)))
        return capsules if self.as_map else capsules.flatten(1, -2)


class Decoder(nn.Module):
    """Draws an image of `shape`, in 0..1, from one class capsule."""

    def __init__(self, classes: int, dims: int, shape: Sequence[int]) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(classes * dims, 512),
            nn.ReLU(),
            nn.Linear(512, 1024),
            nn.ReLU(),
            nn.Linear(1024, math.prod(shape)),
            nn.Sigmoid(),
            nn.Unflatten(1, tuple(shape)),
        )

    def forward(self, capsules: Tensor, labels: Tensor | None = None) -> Tensor:
        """capsules [batch, classes, dims] -> [batch, *shape], from the labels' capsules or else the longest."""
        chosen = capsules.square().sum(-1).argmax(1) if labels is None else labels.long()
        mask = torch.zeros_like(capsules[..., 0]).scatter(1, chosen[:, None], 1.0)
        images: Tensor = self.layers((capsules * mask[..., None]).flatten(1))
        return images
