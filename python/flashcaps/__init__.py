"""Fast capsule networks for PyTorch."""

from flashcaps import nn
from flashcaps._build import VERSION as __version__
from flashcaps._command import main
from flashcaps._model import Model, load
from flashcaps._results import EpochMetrics, Prediction, TrainResult
from flashcaps._routing import EmRouted, VbRouted, dynamic_routing, em_routing, routing_rule, vb_routing
from flashcaps._settings import Settings
from flashcaps._training import train
from flashcaps._routing import SelfRouted, conv_routing, inverted_routing, self_routing, vote_agreement, vote_sums

__all__ = [
    "EmRouted",
    "EpochMetrics",
    "Model",
    "Prediction",
    "SelfRouted",
    "Settings",
    "TrainResult",
    "VbRouted",
    "__version__",
    "conv_routing",
    "dynamic_routing",
    "em_routing",
    "inverted_routing",
    "load",
    "main",
    "nn",
    "routing_rule",
    "self_routing",
    "train",
    "vb_routing",
    "vote_agreement",
    "vote_sums",
]
