"""Layers that a release has pickled still load, and give the same. Never regenerate this file."""

from pathlib import Path

import torch


def test_pickled_layers_give_the_same():
    for layer, x, expected in torch.load(Path(__file__).with_name("layers-v1.pt"), weights_only=False):
        torch.testing.assert_close(layer(x), expected)
        assert type(layer).__name__ in repr(layer)
