"""Layers that route vector capsules."""

from typing import Unpack

import torch
from torch import Tensor, nn

from flashcaps._layers.agreeing import Agreeing, vote_deviation
from flashcaps._layers.windows import ConvDynamicRouting as ConvDynamicRouting  # Stored pickles name it here.
from flashcaps._libraries import call
from flashcaps._routing import RoutingVariant, SelfRouted, dynamic_routing, inverted_routing, self_routing


class _Voting(nn.Module):
    """Holds the matrices, [sets, parents, out_dims, in_dims]."""

    def __init__(self, children: int, in_dims: int, parents: int, out_dims: int, sets: int | None) -> None:
        super().__init__()
        if sets is not None and (sets < 1 or children % sets != 0):
            raise ValueError(f"sets must divide children, got {sets} and {children}")
        self.child_count = children
        self.weight = nn.Parameter(torch.empty(sets or children, parents, out_dims, in_dims))

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=vote_deviation(self.child_count, *self.weight.shape[1:3]))

    def extra_repr(self) -> str:
        sets, parents, out_dims, in_dims = self.weight.shape
        sharing = "" if sets == self.child_count else f", {sets=}"
        iterations = f", iterations={self.iterations}" if hasattr(self, "iterations") else ""
        return f"children={self.child_count}, {in_dims=}, {parents=}, {out_dims=}{iterations}{sharing}"


class DynamicRouting(_Voting, Agreeing):
    """`flashcaps.dynamic_routing` with its weights. With `bias=True`, it learns one.

    With `sets`, child n votes with the matrices of set n % sets. The layer then takes any multiple of that many
    children, and `children` is their usual number.
    """

    def __init__(
        self,
        children: int,
        in_dims: int,
        parents: int,
        out_dims: int,
        iterations: int = 3,
        *,
        sets: int | None = None,
        bias: bool | Tensor | None = False,
        **variant: Unpack[RoutingVariant],
    ) -> None:
        super().__init__(children, in_dims, parents, out_dims, sets)
        self.reset_parameters()
        self.hold(iterations, bias, (parents, out_dims), variant)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.has_bias:
            nn.init.zeros_(self.bias)

    def extra_repr(self) -> str:
        return super().extra_repr() + self.keywords_repr()

    def forward(self, u: Tensor, mask: Tensor | None = None, logits: Tensor | None = None) -> Tensor:
        """[batch, children, in_dims] -> [batch, parents, out_dims]. `mask` and `logits` are the operator's."""
        return dynamic_routing(u, self.weight, self.iterations, mask=mask, logits=logits, **self.keywords())

    def couplings(self, u: Tensor, mask: Tensor | None = None, logits: Tensor | None = None) -> Tensor:
        """The last iteration's, [batch, parents, children]. This may store the votes."""
        couplings: Tensor = call(
            "_dynamic_couplings", u, self.weight, self.iterations, mask=mask, logits=logits, **self.keywords()
        )
        return couplings


class SelfRouting(_Voting):
    """`flashcaps.self_routing` with its weights. `sets` is as in `DynamicRouting`, and shares the routes too."""

    def __init__(self, children: int, in_dims: int, parents: int, out_dims: int, *, sets: int | None = None) -> None:
        super().__init__(children, in_dims, parents, out_dims, sets)
        self.route = nn.Parameter(torch.empty(len(self.weight), parents, in_dims))
        self.bias = nn.Parameter(torch.empty(len(self.weight), parents))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """A pose is a mean of votes, so those start with the children's spread."""
        for matrices in (self.weight, self.route):
            nn.init.normal_(matrices, std=matrices.shape[-1] ** -0.5)
        nn.init.zeros_(self.bias)

    def forward(self, u: Tensor, activation: Tensor) -> SelfRouted:
        """[batch, children, in_dims] and [batch, children] -> [batch, parents, out_dims] and [batch, parents]"""
        return self_routing(u, activation, self.weight, self.route, self.bias)

    def couplings(self, u: Tensor) -> Tensor:
        """[batch, parents, children]; a child's sum to one."""
        couplings: Tensor = call("_self_couplings", u, self.route, self.bias)
        return couplings


class InvertedRouting(_Voting):
    """`flashcaps.inverted_routing` with its weights. `sets` is as in `DynamicRouting`."""

    def __init__(
        self, children: int, in_dims: int, parents: int, out_dims: int, iterations: int = 2, *, sets: int | None = None
    ) -> None:
        super().__init__(children, in_dims, parents, out_dims, sets)
        self.iterations = iterations
        self.gain = nn.Parameter(torch.empty(out_dims))
        self.bias = nn.Parameter(torch.empty(out_dims))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        nn.init.ones_(self.gain)
        nn.init.zeros_(self.bias)

    def forward(self, u: Tensor) -> Tensor:
        """[batch, children, in_dims] -> [batch, parents, out_dims]"""
        return inverted_routing(u, self.weight, self.gain, self.bias, self.iterations)

    def couplings(self, u: Tensor) -> Tensor:
        """The last iteration's, [batch, parents, children]; a child's sum to one. This may store the votes."""
        couplings: Tensor = call("_inverted_couplings", u, self.weight, self.gain, self.bias, self.iterations)
        return couplings


class PatchRouting(nn.Module):
    """Each class routes over the patches of a map, as in the default head for photographs.

    A patch votes for each class through one vector. A class's couplings are the softmax of its votes over the patches,
    and its logit is their coupled sum, so a few patches can decide it.
    """

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(classes, channels))
        self.bias = nn.Parameter(torch.empty(classes))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=0.1 / self.weight.shape[1] ** 0.5)
        nn.init.zeros_(self.bias)

    def extra_repr(self) -> str:
        classes, channels = self.weight.shape
        return f"{channels=}, {classes=}"

    def parts(self, x: Tensor) -> Tensor:
        """[batch, patches, channels] -> [batch, classes, patches], which with the bias sum to the logits."""
        parts: Tensor = call("patch_routing", x, self.weight)
        return parts

    def forward(self, x: Tensor) -> Tensor:
        """[batch, patches, channels] -> logits [batch, classes]"""
        return self.parts(x).sum(2) + self.bias
