"""The command, with one more routing rule. It is written from the two contractions, so it stores no votes.

python own_routing.py train --data fashion-sample --set routing=Consensus --out runs/mine
flashcaps train --data fashion-sample --out runs/dynamic
flashcaps report runs/mine runs/dynamic
"""

import torch
from torch import Tensor, nn

import flashcaps


@flashcaps.routing_rule
class Consensus(nn.Module):
    """In one pass: a child goes to the parents where its vote agrees with the mean vote."""

    def __init__(self, parents: int) -> None:
        super().__init__()
        self.sharpness = nn.Parameter(torch.ones(parents, 1))
        self.squash = flashcaps.nn.Squash()

    def couplings(self, u: Tensor, weight: Tensor, iterations: int) -> Tensor:
        children, parents = weight.shape[:2]
        mean = flashcaps.vote_sums(
            u, weight, u.new_full((1, parents, children), 1 / children).expand(u.shape[0], -1, -1)
        )
        return flashcaps.vote_agreement(u, weight, self.sharpness * mean).softmax(1)

    def forward(self, u: Tensor, weight: Tensor, iterations: int) -> Tensor:
        parents: Tensor = self.squash(flashcaps.vote_sums(u, weight, self.couplings(u, weight, iterations)))
        return parents


if __name__ == "__main__":
    flashcaps.main()
