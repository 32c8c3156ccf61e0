"""The losses of class capsules."""

import torch
from torch import Tensor, nn

from flashcaps._libraries import call


def _present(scores: Tensor, labels: Tensor) -> Tensor:
    """[batch, classes]: one at each label."""
    if scores.dim() != 2 or labels.shape != scores.shape[:1]:
        raise ValueError(
            f"expected scores [batch, classes] and labels [batch], got {list(scores.shape)} and {list(labels.shape)}"
        )
    return torch.zeros_like(scores).scatter(1, labels.long()[:, None], 1.0)


class MarginLoss(nn.Module):
    """Draws the label's capsule above the length `upper`, and the others below `lower` with `absent_weight`."""

    def __init__(self, upper: float = 0.9, lower: float = 0.1, absent_weight: float = 0.5) -> None:
        super().__init__()
        self.upper, self.lower, self.absent_weight = upper, lower, absent_weight

    def forward(self, lengths: Tensor, labels: Tensor) -> Tensor:
        """lengths [batch, classes], labels [batch] -> the mean over the batch.

        For several labels an image, give zeros and ones [batch, classes].
        """
        is_multi_hot = lengths.dim() == 2 and labels.shape == lengths.shape
        present = labels.to(lengths.dtype) if is_multi_hot else _present(lengths, labels)
        losses: Tensor = call("_margin_loss", lengths, present, self.upper, self.lower, self.absent_weight)
        return losses.mean()


class SpreadLoss(nn.Module):
    """Draws the label's score above every other by `margin`, which is usually raised from 0.2 to 0.9 in training."""

    def __init__(self, margin: float = 0.9) -> None:
        super().__init__()
        self.margin = margin

    def forward(self, scores: Tensor, labels: Tensor) -> Tensor:
        """scores [batch, classes], labels [batch] -> the mean over the batch."""
        losses: Tensor = call("_spread_loss", scores, _present(scores, labels), self.margin)
        return losses.mean()
