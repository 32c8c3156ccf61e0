"""Capsule layers and losses, for a network and a training loop of your own.

Vector capsules are [batch, capsules, dims]. Matrix capsules are a pose [batch, capsules, 4, 4] and an activation
[batch, capsules]; on a map, `capsules` is the map's axes and then the types.
"""

from flashcaps._layers.losses import MarginLoss, SpreadLoss
from flashcaps._layers.maps import BAM, CBAM, Conv2d
from flashcaps._layers.matrices import EmRouting, PrimaryMatrixCapsules, VbRouting
from flashcaps._layers.routing import DynamicRouting, InvertedRouting, PatchRouting, SelfRouting
from flashcaps._layers.vectors import Decoder, PrimaryCapsules, Squash
from flashcaps._layers.windows import ConvCapsules, ConvDynamicRouting

__all__ = [
    "BAM",
    "CBAM",
    "Conv2d",
    "ConvCapsules",
    "ConvDynamicRouting",
    "Decoder",
    "DynamicRouting",
    "EmRouting",
    "InvertedRouting",
    "MarginLoss",
    "PatchRouting",
    "PrimaryCapsules",
    "PrimaryMatrixCapsules",
    "SelfRouting",
    "SpreadLoss",
    "Squash",
    "VbRouting",
]
