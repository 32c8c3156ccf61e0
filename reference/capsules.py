"""The capsule mathematics of docs/methods.md in plain PyTorch.

In float64 it is the oracle for the fused operators; in float32 it is their speed baseline.
Shapes: B samples, N child capsules, K parent capsules.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def squash(s: Tensor) -> Tensor:
    norm2 = (s * s).sum(-1, keepdim=True)
    return s * norm2 / ((1 + norm2) * (norm2 + 1e-8).sqrt())


def dynamic_routing(u: Tensor, weight: Tensor, iterations: int = 3) -> Tensor:
    """u [B,N,Din], weight [N,K,Dout,Din] -> [B,K,Dout]."""
    votes = torch.einsum("nkoi,bni->bkno", weight, u).contiguous()
    logits = votes.new_zeros(votes.shape[:3])
    for step in range(iterations):
        v = squash((logits.softmax(1)[:, :, None] @ votes).squeeze(2))
        if step + 1 < iterations:
            logits = logits + (votes @ v[..., None]).squeeze(-1)
    return v


def margin_loss(lengths: Tensor, labels: Tensor) -> Tensor:
    present = F.one_hot(labels, lengths.shape[1]).to(lengths.dtype)
    missed, spurious = (0.9 - lengths).relu() ** 2, (lengths - 0.1).relu() ** 2
    return (present * missed + 0.5 * (1 - present) * spurious).sum(1).mean()
