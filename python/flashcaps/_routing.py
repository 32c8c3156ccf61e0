"""The routing operators, which the C++ library registers with PyTorch."""

from pathlib import Path

import torch
from torch import Tensor

torch.ops.load_library(str(Path(__file__).with_name("libflashcaps_ops.so")))


def dynamic_routing(u: Tensor, weight: Tensor, iterations: int = 3) -> Tensor:
    """Route child capsules to their parents by agreement, without storing the votes.

    Args:
        u: The children, [batch, children, in_dims].
        weight: One matrix for each child and parent, [children, parents, out_dims, in_dims].
        iterations: At least 1, which couples every child equally to all parents.

    Returns:
        The squashed parents, [batch, parents, out_dims]. Gradients pass through all iterations.

    Raises:
        ValueError: The shapes, types or devices do not fit.
    """
    output: Tensor = torch.ops.flashcaps.dynamic_routing(u, weight, iterations)
    return output
