"""Routing of vector capsules in general form, as public code writes it: the votes are stored.

In float64 it is the oracle; in float32, under `torch.compile` if that is faster, it is the speed baseline.
Shapes: B samples, N children, K parents, T sets of matrices. Child n votes with set n % T, so T = N shares nothing
and T = 1 shares one set among all children.
"""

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


def conv_routing(u: Tensor, weight: Tensor, iterations: int = 3, *, stride: int = 1, padding: int = 0) -> Tensor:
    """u [B,H,W,types,I], weight [k,k,types,K,O,I] -> [B,OH,OW,K,O]."""
    side = len(weight)
    windows = F.pad(u, (0, 0, 0, 0) + (padding,) * 4).unfold(1, side, stride).unfold(2, side, stride)
    children = windows.permute(0, 1, 2, 5, 6, 3, 4).flatten(3, 5).flatten(0, 2)
    return dynamic_routing(children, weight.flatten(0, 2), iterations).reshape(*windows.shape[:3], *weight.shape[3:5])
