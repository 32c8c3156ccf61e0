"""Fast capsule networks for PyTorch."""

from flashcaps import nn
from flashcaps._build import VERSION as __version__
from flashcaps._command import main
from flashcaps._model import Model, evaluate, load
from flashcaps._network import Network, create
from flashcaps._results import EpochMetrics, FoldsResult, Prediction, TrainResult
from flashcaps._routing import (
    EmRouted,
    RoutingVariant,
    SelfRouted,
    VbRouted,
    conv_routing,
    dynamic_routing,
    em_routing,
    inverted_routing,
    route_votes,
    self_routing,
    vb_routing,
    vote_agreement,
    vote_sums,
)
from flashcaps._rules import routing_rule
from flashcaps._settings import Settings
from flashcaps._training import train

__all__ = [
    "EmRouted",
    "EpochMetrics",
    "FoldsResult",
    "Model",
    "Network",
    "Prediction",
    "RoutingVariant",
    "SelfRouted",
    "Settings",
    "TrainResult",
    "VbRouted",
    "__version__",
    "conv_routing",
    "create",
    "dynamic_routing",
    "em_routing",
    "evaluate",
    "inverted_routing",
    "load",
    "main",
    "nn",
    "route_votes",
    "routing_rule",
    "self_routing",
    "train",
    "vb_routing",
    "vote_agreement",
    "vote_sums",
]
