"""Capsule layers and losses, for a network and a training loop of your own.

Vector capsules are [batch, capsules, dims]. Matrix capsules are a pose [batch, capsules, 4, 4] and an activation
[batch, capsules]; on a map, `capsules` is three axes: height, width and types.
"""

from flashcaps._layers.losses import MarginLoss, SpreadLoss
from flashcaps._layers.matrices import EmRouting, PrimaryMatrixCapsules, VbRouting
from flashcaps._layers.vectors import Decoder, DynamicRouting, PrimaryCapsules, Squash

__all__ = [
    "Decoder",
    "DynamicRouting",
    "EmRouting",
    "MarginLoss",
    "PrimaryCapsules",
    "PrimaryMatrixCapsules",
    "SpreadLoss",
    "Squash",
    "VbRouting",
]
