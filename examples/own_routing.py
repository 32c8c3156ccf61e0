"""The command, with one more routing rule.

python own_routing.py train --data fashion-sample --set routing=self_attention --out runs/mine
flashcaps train --data fashion-sample --out runs/dynamic
flashcaps report runs/mine runs/dynamic
"""

import torch
from torch import Tensor

import flashcaps


@flashcaps.routing_rule
def self_attention(u: Tensor, weight: Tensor, iterations: int) -> Tensor:
    """In one pass: a child goes to the parents where its vote agrees with the mean vote."""
    votes = torch.einsum("nkoi,bni->bkno", weight, u)
    agreement = (votes * votes.mean(2, keepdim=True)).sum(-1, keepdim=True)
    parents: Tensor = flashcaps.nn.Squash()((agreement.softmax(1) * votes).sum(2))
    return parents


if __name__ == "__main__":
    flashcaps.main()
