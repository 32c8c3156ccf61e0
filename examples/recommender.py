"""A recommender's multi-interest layer: histories of unequal length are routed to a few interests (Li et al., 2019)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import flashcaps

TOPICS, PER_TOPIC, LONGEST, INTERESTS, DIMS = 20, 25, 30, 4, 32


def users(count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Made-up users of three topics each: histories [count, LONGEST], their masks, and the next items [count]."""
    topics = torch.randint(TOPICS, (count, 3)).gather(1, torch.randint(3, (count, LONGEST + 1)))
    items = topics * PER_TOPIC + torch.randint(PER_TOPIC, topics.shape)
    return items[:, 1:], torch.arange(LONGEST) < torch.randint(8, LONGEST + 1, (count, 1)), items[:, 0]


class Recommender(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.items = nn.Embedding(TOPICS * PER_TOPIC, DIMS)
        nn.init.normal_(self.items.weight, std=0.1)
        # With one set of matrices, a history may have any length.
        self.routing = flashcaps.nn.DynamicRouting(LONGEST, DIMS, INTERESTS, DIMS, sets=1)

    def forward(self, history: Tensor, mask: Tensor) -> Tensor:
        """Each item's score with the interest that suits it best, [users, items]."""
        interests: Tensor = self.routing(self.items(history), mask)
        return (interests @ self.items.weight.T).amax(1)


torch.manual_seed(0)
model = Recommender()
optimizer = torch.optim.Adam(model.parameters(), 0.02)
for _ in range(300):
    history, mask, following = users(256)
    optimizer.zero_grad()
    F.cross_entropy(model(history, mask), following).backward()
    optimizer.step()

history, mask, following = users(2000)
best = model(history, mask).topk(3 * PER_TOPIC).indices
print(f"next items among the best 15% {(best == following[:, None]).any(1).float().mean():.3f}")
