"""What the layers of dynamic routing share."""

from typing import Any

import torch
from torch import Tensor, nn

from flashcaps._libraries import call
from flashcaps._routing import RoutingVariant, checked


def vote_deviation(children: int, parents: int, out_dims: int) -> float:
    """Of first weights at which parents start neither near zero nor saturated, whatever the shapes."""
    return float(torch.ops.flashcaps._vote_weight_deviation(children, parents, out_dims, False))


class Agreeing(nn.Module):
    """A layer of dynamic routing, which holds the keywords of `route_votes`."""

    iterations: int
    variant: dict[str, object] = {}  # noqa: RUF012 (it is replaced, never changed)
    has_bias = False

    def hold(
        self, iterations: int, bias: bool | Tensor | None, shape: tuple[int, int], variant: RoutingVariant
    ) -> None:
        """A tensor gives the bias its first values."""
        self.iterations, self.variant = iterations, checked(variant)
        self.has_bias = bias is not None and bias is not False
        if self.has_bias:
            self.bias = nn.Parameter(bias.detach().clone() if isinstance(bias, Tensor) else torch.zeros(shape))
        call("route_votes", torch.empty(0, shape[0], 1, shape[1], device="meta"), iterations, **self.variant)

    def keywords(self) -> dict[str, Any]:
        return {"bias": self.bias if self.has_bias else None, **self.variant}

    def keywords_repr(self) -> str:
        shown = self.variant | ({"bias": True} if self.has_bias else {})
        return "".join(f", {key}={value!r}" for key, value in shown.items())
