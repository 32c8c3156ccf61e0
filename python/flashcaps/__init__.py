"""Fast capsule networks for PyTorch."""

from flashcaps._routing import dynamic_routing

__all__ = ["dynamic_routing"]
