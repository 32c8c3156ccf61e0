"""The networks' parts in plain PyTorch, as functions of a model file's tensors: the oracle for the networks."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

import capsules

Weights = dict[str, Tensor]
Activation = Callable[[Tensor], Tensor]


def normalised(images: Tensor, weights: Weights) -> Tensor:
    return (images - weights["input.mean"][:, None, None]) / weights["input.std"][:, None, None]


def batch_norm(x: Tensor, weights: Weights, name: str, training: bool = False) -> Tensor:
    mean, variance, scale, shift = (weights[f"{name}.{part}"] for part in ("mean", "variance", "weight", "bias"))
    return F.batch_norm(x, mean, variance, scale, shift, training)


def conv(x: Tensor, weights: Weights, name: str, training: bool, dilation: int = 1) -> Tensor:
    """A size-keeping convolution with its bias or batch norm."""
    kernel = weights[f"{name}.weight"]
    x = F.conv2d(x, kernel, weights.get(f"{name}.bias"), padding="same", dilation=dilation)
    if f"{name}.norm.weight" not in weights:
        return x
    return batch_norm(x, weights, f"{name}.norm", training)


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
    x = normalised(images, weights)
    for stage in range(stages):
        for layer in range(3):
            x = activation(conv(x, weights, f"extractor.{stage}.{layer}", training=False))
        x = F.max_pool2d(x, 2)
    return x


def conv_capsules(x: Tensor, weights: Weights, name: str, stride: int) -> Tensor:
    """[B,channels,H,W] -> [B,H,W,types,17], a capsule's activation after its pose."""
    x = batch_norm(F.conv2d(x, weights[f"{name}.weight"], stride=stride), weights, f"{name}.norm")
    x = x.permute(0, 2, 3, 1).unflatten(-1, (-1, 17))
    return torch.cat([x[..., :16], x[..., 16:].sigmoid()], -1)


def routed(children: Tensor, weights: Weights, name: str, iterations: int) -> tuple[Tensor, Tensor]:
    """[B,H,W,types,17] -> poses [B,K,16], and EM's activations or the variational shares [B,K]."""
    matrices = weights[f"{name}.weight"].expand(*children.shape[1:3], -1, -1, -1, -1).flatten(0, 2)
    children = children.flatten(1, 3)
    inputs = children[..., :16].unflatten(-1, (4, 4)), children[..., 16], matrices
    if f"{name}.beta_u" in weights:
        pose, score = capsules.em_routing(*inputs, weights[f"{name}.beta_u"], weights[f"{name}.beta_a"], iterations)
        return pose.flatten(2), score
    pose, mass, _ = capsules.vb_routing(*inputs, iterations)
    return pose.flatten(2), mass / mass.sum(1, keepdim=True)


def matrix_stem(x: Tensor, weights: Weights) -> Tensor:
    if "matrix.features.weight" in weights:
        return F.leaky_relu(F.conv2d(x, weights["matrix.features.weight"], weights["matrix.features.bias"], 2), 0.02)
    for layer in range(3):
        name = f"matrix.features.{layer}"
        x = batch_norm(F.conv2d(x, weights[f"{name}.weight"]), weights, f"{name}.norm").relu()
        x = F.max_pool2d(x, 2) if layer == 0 else x
    return x


def matrix_capsnet(images: Tensor, weights: Weights, iterations: int) -> tuple[Tensor, Tensor]:
    """The class poses and scores of vb-capsnet or em-capsnet, whichever the weights are."""
    primary = conv_capsules(matrix_stem(normalised(images, weights), weights), weights, "matrix.primary", 1)
    if "matrix.hidden.norm.weight" in weights:
        scaled = torch.cat([primary[..., :16] * primary[..., 16:], primary[..., 16:]], -1)
        hidden = conv_capsules(scaled.flatten(3).permute(0, 3, 1, 2), weights, "matrix.hidden", 2)
        return routed(hidden, weights, "classes", iterations)
    windows = primary.unfold(1, 5, 2).unfold(2, 5, 2).permute(0, 1, 2, 5, 6, 3, 4)
    pose, score = routed(windows.flatten(0, 2), weights, "matrix.hidden", iterations)
    pose = batch_norm(pose.flatten(1), weights, "matrix.hidden_pose").view_as(pose)
    if "matrix.hidden.beta_u" in weights:
        activation = batch_norm(score.logit(), weights, "matrix.hidden_logit").sigmoid()
    else:
        activation = score * score.shape[1]
    hidden = torch.cat([pose, activation[..., None]], -1).unflatten(0, windows.shape[:3])
    return routed(hidden, weights, "classes", iterations)
