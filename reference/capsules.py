"""The capsule mathematics of docs/methods.md in plain PyTorch.

In float64 it is the oracle for the fused operators; in float32 it is their speed baseline.
Shapes: B samples, N child capsules, K parent capsules.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

POSE = 16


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


def matrix_votes(pose: Tensor, weight: Tensor) -> Tensor:
    """pose [B,N,4,4], weight [N,K,4,4] -> [B,K,N,16]."""
    return torch.einsum("bnij,nkjl->bknil", pose, weight).flatten(3)


def _moments(r: Tensor, votes: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Mass [B,K,1], mean and scatter [B,K,16], and squared deviations [B,K,N,16]."""
    mass = r.sum(-1, keepdim=True)
    mean = (r[:, :, None] @ votes).squeeze(2) / (mass + 1e-9)
    deviation2 = (votes - mean[:, :, None]) ** 2
    return mass, mean, (r[:, :, None] @ deviation2).squeeze(2), deviation2


def em_routing(
    pose: Tensor, activation: Tensor, weight: Tensor, beta_u: Tensor, beta_a: Tensor, iterations: int = 3
) -> tuple[Tensor, Tensor]:
    """activation [B,N], beta_u and beta_a [K] -> pose [B,K,4,4], activation [B,K]."""
    votes = matrix_votes(pose, weight)
    parents, children = votes.shape[1:3]
    assignment = votes.new_full(votes.shape[:3], 1 / parents)
    for step in range(1, iterations + 1):
        mass, mean, scatter, deviation2 = _moments(assignment * activation[:, None], votes)
        variance = scatter / (mass + 1e-9) + 1e-4
        log_sigma = 0.5 * variance.log().sum(-1, keepdim=True)
        cost = mass * (parents / children) * (POSE * beta_u[:, None] + log_sigma)
        logit = (1 - 0.95**step) * (beta_a[:, None] - cost)
        if step < iterations:
            distance = (deviation2 @ variance.reciprocal()[..., None]).squeeze(-1)
            assignment = (F.logsigmoid(logit) - log_sigma - 0.5 * distance).softmax(1)
    return mean.unflatten(-1, (4, 4)), logit.sigmoid().squeeze(-1)


def vb_routing(
    pose: Tensor,
    activation: Tensor,
    weight: Tensor,
    iterations: int = 3,
    alpha0: float = 1e-3,
    beta0: float = 1.0,
    nu0: float = 16.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """-> posterior mean [B,K,4,4], mass [B,K], expected log-determinant of the precision [B,K]."""
    votes = matrix_votes(pose, weight)
    squares = votes * votes
    dims = torch.arange(POSE, dtype=votes.dtype, device=votes.device)
    assignment = votes.new_full(votes.shape[:3], 1 / votes.shape[1])
    for step in range(1, iterations + 1):
        r = (assignment * activation[:, None])[:, :, None]
        mass = r.sum(-1)
        alpha, beta, nu = alpha0 + mass, beta0 + mass, nu0 + mass + 1
        # With a zero prior mean the posterior needs only raw moments, so nothing divides by the mass.
        mean = (r @ votes).squeeze(2) / beta
        inverse_scale = 1 + (r @ squares).squeeze(2) - beta * mean * mean + 1e-4
        log_det = (((nu - dims) / 2).digamma() + math.log(2) - inverse_scale.log()).sum(-1, keepdim=True)
        if step < iterations:
            log_pi = alpha.digamma() - alpha.sum(1, keepdim=True).digamma()
            distance = (((votes - mean[:, :, None]) ** 2) @ (nu / inverse_scale)[..., None]).squeeze(-1)
            assignment = (log_pi + 0.5 * (log_det - POSE / beta - distance)).softmax(1)
    return mean.unflatten(-1, (4, 4)), mass.squeeze(-1), log_det.squeeze(-1)


def margin_loss(lengths: Tensor, labels: Tensor) -> Tensor:
    present = F.one_hot(labels, lengths.shape[1]).to(lengths.dtype)
    missed, spurious = (0.9 - lengths).relu() ** 2, (lengths - 0.1).relu() ** 2
    return (present * missed + 0.5 * (1 - present) * spurious).sum(1).mean()


def spread_loss(activations: Tensor, labels: Tensor, margin: float) -> Tensor:
    target = labels[:, None]
    shortfall = (margin - (activations.gather(1, target) - activations)).relu()
    return (shortfall.scatter(1, target, 0.0) ** 2).sum(1).mean()
