"""Fast capsule networks for PyTorch."""

from flashcaps import nn
from flashcaps._build import VERSION as __version__
from flashcaps._command import main
from flashcaps._model import Model, load
from flashcaps._results import EpochMetrics, Prediction, TrainResult
from flashcaps._routing import EmRouted, VbRouted, dynamic_routing, em_routing, routing_rule, vb_routing
from flashcaps._settings import Settings
from flashcaps._training import train

__all__ = [
    "EmRouted",
    "EpochMetrics",
    "Model",
    "Prediction",
    "Settings",
    "TrainResult",
    "VbRouted",
    "__version__",
    "dynamic_routing",
    "em_routing",
    "load",
    "main",
    "nn",
    "routing_rule",
    "train",
    "vb_routing",
]
