"""Fast capsule networks for PyTorch."""

from flashcaps._routing import EmRouted, VbRouted, dynamic_routing, em_routing, vb_routing

__all__ = ["EmRouted", "VbRouted", "dynamic_routing", "em_routing", "vb_routing"]
