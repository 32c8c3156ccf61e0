"""Attention and the extractor in plain PyTorch, as functions of a model file's tensors: the oracle for the networks."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

Weights = dict[str, Tensor]
Activation = Callable[[Tensor], Tensor]


def conv(x: Tensor, weights: Weights, name: str, training: bool, dilation: int = 1) -> Tensor:
    """A size-keeping convolution with its bias or batch norm."""
    kernel = weights[f"{name}.weight"]
    x = F.conv2d(x, kernel, weights.get(f"{name}.bias"), padding="same", dilation=dilation)
    if f"{name}.norm.weight" not in weights:
        return x
    mean, variance, scale, shift = (weights[f"{name}.norm.{part}"] for part in ("mean", "variance", "weight", "bias"))
    return F.batch_norm(x, mean, variance, scale, shift, training)


def cbam(x: Tensor, weights: Weights, activation: Activation, training: bool) -> Tensor:
    def perceptron(pooled: Tensor) -> Tensor:
        return conv(activation(conv(pooled, weights, "cbam.channel.0", training)), weights, "cbam.channel.1", training)

    x = x * (perceptron(F.adaptive_avg_pool2d(x, 1)) + perceptron(F.adaptive_max_pool2d(x, 1))).sigmoid()
    return x * conv(torch.stack([x.mean(1), x.amax(1)], 1), weights, "cbam.spatial", training).sigmoid()


def bam(x: Tensor, weights: Weights, activation: Activation, training: bool) -> Tensor:
    channel = activation(conv(F.adaptive_avg_pool2d(x, 1), weights, "bam.channel.0", training))
    spatial = x
    for layer, dilation in enumerate((1, 4, 4)):
        spatial = activation(conv(spatial, weights, f"bam.spatial.{layer}", training, dilation))
    gate = conv(channel, weights, "bam.channel.1", training) + conv(spatial, weights, "bam.spatial.3", training)
    return x * (1 + gate.sigmoid())


def extractor(images: Tensor, weights: Weights, activation: Activation, stages: int) -> Tensor:
    x = (images - weights["input.mean"][:, None, None]) / weights["input.std"][:, None, None]
    for stage in range(stages):
        for layer in range(3):
            x = activation(conv(x, weights, f"extractor.{stage}.{layer}", training=False))
        x = F.max_pool2d(x, 2)
    return x
