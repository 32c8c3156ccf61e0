"""Routing of vector capsules in general form, as public code writes it: the votes are stored.

In float64 it is the oracle; in float32, under `torch.compile` if that is faster, it is the speed baseline.
Shapes: B samples, N children, K parents, T sets of matrices. Child n votes with set n % T, so T = N shares nothing
and T = 1 shares one set among all children.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from capsules import squash


def cast_votes(u: Tensor, weight: Tensor) -> Tensor:
    """u [B,N,I], weight [T,K,O,I] -> [B,K,N,O]."""
    return torch.einsum("tkoi,bpti->bkpto", weight, u.unflatten(1, (-1, len(weight)))).flatten(2, 3).contiguous()


def vote_sums(u: Tensor, weight: Tensor, couplings: Tensor) -> Tensor:
    """couplings [B,K,N] -> each parent's weighted sum of votes, [B,K,O]."""
    return (couplings[:, :, None] @ cast_votes(u, weight)).squeeze(2)


def vote_agreement(u: Tensor, weight: Tensor, parents: Tensor) -> Tensor:
    """parents [B,K,O] -> each vote's dot product with its parent, [B,K,N]."""
    return (cast_votes(u, weight) @ parents[..., None]).squeeze(-1)


def dynamic_routing(
    u: Tensor, weight: Tensor, iterations: int = 3, *, mask: Tensor | None = None, logits: Tensor | None = None
) -> Tensor:
    """`mask` [B,N] is false for padding. `logits` [B,K,N] replace the first zeros; with them, weight's K may be 1."""
    if mask is not None:
        u = u.where(mask[..., None], 0)
    votes = cast_votes(u, weight)
    if logits is None:
        logits = votes.new_zeros(votes.shape[:3])
    for step in range(iterations):
        v = squash((logits.softmax(1)[:, :, None] @ votes).squeeze(2))
        if step + 1 < iterations:
            logits = logits + (votes @ v[..., None]).squeeze(-1)
    return v


def self_routing(u: Tensor, activation: Tensor, weight: Tensor, route: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Hahn et al., 2019. activation [B,N], route [N,K,I], bias [N,K] -> poses [B,K,O], activations [B,K]."""
    sent = (torch.einsum("nki,bni->bkn", route, u) + bias.T).softmax(1) * activation[:, None]
    mass = sent.sum(-1)
    return vote_sums(u, weight, sent) / (mass[..., None] + 1e-9), mass / (activation.sum(1, keepdim=True) + 1e-9)


def inverted_routing(u: Tensor, weight: Tensor, gain: Tensor, bias: Tensor, iterations: int = 2) -> Tensor:
    """Tsai et al., 2020, for one layer. `gain` and `bias` [O] belong to its layer norm."""
    votes = cast_votes(u, weight)
    logits = votes.new_zeros(votes.shape[:3])
    for step in range(iterations):
        v = F.layer_norm((logits.softmax(1)[:, :, None] @ votes).squeeze(2), gain.shape, gain, bias)
        if step + 1 < iterations:
            logits = (votes @ v[..., None]).squeeze(-1) / len(gain) ** 0.5
    return v


SQUASHES: dict[str, Callable[[Tensor], Tensor]] = {  # A parent's length, from its sum's.
    "sabour": lambda length: length**2 / (1 + length**2),
    "half": lambda length: length**2 / (0.5 + length**2),
    "exp": lambda length: 1 - torch.exp(-length),
    "unit": torch.ones_like,
}


def route_votes(
    votes: Tensor,
    iterations: int = 3,
    *,
    logits: Tensor | None = None,
    squash: str = "sabour",
    bias: Tensor | None = None,
    softmax: str = "parents",
    leaky: bool = False,
    agreement: str = "dot",
    accumulate: bool = True,
    detach: bool = False,
) -> Tensor:
    """Dynamic routing in the usual forms that public code has. votes [B,K,N,O], bias [K,O] -> [B,K,O].

    The keywords are those of `flashcaps.route_votes`, and `logits` [B,K,N] replace the first zeros.
    """

    def length(x: Tensor) -> Tensor:
        return (x.square().sum(-1, keepdim=True) + 1e-12).sqrt()

    axis = {"parents": 1, "children": 2}[softmax]
    if logits is None:
        logits = votes.new_zeros(votes.shape[:3])
    for step in range(iterations):
        total = logits.logsumexp(axis, keepdim=True)
        couplings = (logits - (F.softplus(total, threshold=40) if leaky else total)).exp()
        sums = ((couplings.detach() if detach else couplings)[:, :, None] @ votes).squeeze(2)
        sums = sums if bias is None else sums + bias
        v = sums * SQUASHES[squash](length(sums)) / length(sums)
        if step + 1 < iterations:
            pair = (votes / length(votes), v / length(v)) if agreement == "cosine" else (votes, v)
            logits = logits * accumulate + (pair[0] @ pair[1][..., None]).squeeze(-1)
    return v


def conv_routing(
    u: Tensor,
    weight: Tensor,
    iterations: int = 3,
    *,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
    **variant: Any,
) -> Tensor:
    """u [B,H,W,types,I], weight [kH,kW,types,K,O,I] -> [B,OH,OW,K,O], or the same with one or three axes."""
    axes = u.dim() - 3
    windows = F.pad(u, (0, 0, 0, 0) + (padding,) * 2 * axes)
    for axis, side in enumerate(weight.shape[:axes], 1):
        windows = windows.unfold(axis, dilation * (side - 1) + 1, stride)[..., ::dilation]
    children = windows.movedim((axes + 1, axes + 2), (-2, -1)).flatten(axes + 1, -2).flatten(0, axes)
    if variant:
        parents = route_votes(cast_votes(children, weight.flatten(0, axes)), iterations, **variant)
    else:
        parents = dynamic_routing(children, weight.flatten(0, axes), iterations)
    return parents.reshape(*windows.shape[: axes + 1], *weight.shape[-3:-1])
