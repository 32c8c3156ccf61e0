"""Layers of matrix capsules."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from flashcaps._libraries import call
from flashcaps._routing import EmRouted, VbRouted


class PrimaryMatrixCapsules(nn.Module):
    """A convolution whose outputs at each position are `types` capsules."""

    def __init__(self, in_channels: int, types: int, kernel_size: int = 1, stride: int = 1, padding: int = 0) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, types * 17, kernel_size, stride, padding)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, in_channels, H, W] -> pose [batch, height, width, types, 4, 4], and activation in 0..1."""
        values = self.conv(features).permute(0, 2, 3, 1).unflatten(-1, (-1, 17))
        return values[..., :16].unflatten(-1, (4, 4)), values[..., 16].sigmoid()


class _MatrixRouting(nn.Module):
    """Routes all children at once, as one window; or in each window of a map, where the counts are of types."""

    def __init__(
        self, children: int, parents: int, iterations: int, kernel_size: int | None, stride: int, padding: int
    ) -> None:
        super().__init__()
        if padding < 0 or (padding > 0 and kernel_size is None):
            raise ValueError(f"padding needs kernel_size, and must be at least 0; got {padding}")
        self.iterations, self.kernel_size, self.stride, self.padding = iterations, kernel_size, stride, padding
        window = () if kernel_size is None else (kernel_size, kernel_size)
        self.weight = nn.Parameter(torch.empty(*window, children, parents, 4, 4))

    def reset_parameters(self) -> None:
        """Votes start with the poses' spread."""
        nn.init.normal_(self.weight, std=0.5)

    def _in_windows(self, *arguments: object) -> list[Tensor]:
        raise NotImplementedError

    def _route(self, pose: Tensor, activation: Tensor, with_couplings: bool) -> list[Tensor]:
        """-> pose, mass, evidence and any couplings"""
        options = self.iterations, self.stride, with_couplings
        if self.padding > 0 and (pose.dim(), activation.dim()) == (6, 4):
            # A child without activation has no say.
            sides = (0, 0) + (self.padding,) * 4
            pose, activation = F.pad(pose, (0, 0, 0, 0, *sides)), F.pad(activation, sides)
        if self.kernel_size is not None:
            return self._in_windows(pose, activation, self.weight, *options)
        if pose.dim() != 4 or pose.shape[1] != self.weight.shape[0]:
            raise ValueError(
                f"expected pose [batch, {self.weight.shape[0]}, 4, 4], got {list(pose.shape)}; a map needs kernel_size"
            )
        results = self._in_windows(pose[:, None, None], activation[:, None, None], self.weight[None, None], *options)
        return [result.flatten(0, 2) for result in results]

    def couplings(self, pose: Tensor, activation: Tensor) -> Tensor:
        """The last iteration's, [batch, parents, children]; a child's sum to one. This stores the votes.

        On a map they are [batch, height, width, parents, kernel_size × kernel_size × types].
        """
        return self._route(pose, activation, True)[3]

    def extra_repr(self) -> str:
        children, parents = self.weight.shape[-4:-2]
        window = "" if self.kernel_size is None else f", kernel_size={self.kernel_size}, stride={self.stride}"
        window += f", padding={self.padding}" if self.padding else ""
        return f"{children=}, {parents=}, iterations={self.iterations}{window}"


class EmRouting(_MatrixRouting):
    """`flashcaps.em_routing` with its weights. With `kernel_size`, it routes in each window of a map."""

    def __init__(
        self,
        children: int,
        parents: int,
        iterations: int = 3,
        *,
        kernel_size: int | None = None,
        stride: int = 1,
        padding: int = 0,
    ) -> None:
        super().__init__(children, parents, iterations, kernel_size, stride, padding)
        self.beta_u = nn.Parameter(torch.empty(parents))
        self.beta_a = nn.Parameter(torch.empty(parents))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        nn.init.zeros_(self.beta_u)
        nn.init.zeros_(self.beta_a)

    def _in_windows(self, *arguments: object) -> list[Tensor]:
        return list(call("_em_windows", *arguments, self.beta_u, self.beta_a))

    def forward(self, pose: Tensor, activation: Tensor) -> EmRouted:
        """[batch, children, 4, 4] and [batch, children], or a map of them -> the parents, in the same form"""
        parents, _, logit = self._route(pose, activation, False)
        return EmRouted(parents, logit.sigmoid())


class VbRouting(_MatrixRouting):
    """`flashcaps.vb_routing` with its weights. With `kernel_size`, it routes in each window of a map."""

    def __init__(
        self,
        children: int,
        parents: int,
        iterations: int = 3,
        *,
        kernel_size: int | None = None,
        stride: int = 1,
        padding: int = 0,
        alpha0: float = 1e-3,
        beta0: float = 1.0,
        nu0: float = 16.0,
    ) -> None:
        super().__init__(children, parents, iterations, kernel_size, stride, padding)
        self.alpha0, self.beta0, self.nu0 = alpha0, beta0, nu0
        self.reset_parameters()

    def _in_windows(self, *arguments: object) -> list[Tensor]:
        return list(call("_vb_windows", *arguments, self.alpha0, self.beta0, self.nu0))

    def forward(self, pose: Tensor, activation: Tensor) -> VbRouted:
        """[batch, children, 4, 4] and [batch, children], or a map of them -> the parents, in the same form"""
        return VbRouted(*self._route(pose, activation, False))
