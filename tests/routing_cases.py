"""Inputs for the rules of vector capsules, and all that a rule gives for them."""

import random

import torch

import capsules


def children_and_weight(batch, children, sets, parents, in_dims, out_dims):
    scale = 0.7 * parents / (children * out_dims) ** 0.5
    return [
        capsules.squash(torch.randn(batch, children, in_dims)),
        scale * torch.randn(sets, parents, out_dims, in_dims),
    ]


def shapes(count):
    """As B, N, T, K, I, O. A child shares with none, a few or many others."""
    torch.manual_seed(0)
    draw = random.Random(0)
    for _ in range(count):
        sets, sharers = draw.randint(1, 20), draw.choice([1, 1, 2, 4, 9, 100])
        sets = sets % 3 + 1 if sharers == 100 else sets
        batch = draw.choice([1, 2, 3, 7, 16, 35, 70])
        yield batch, sets * sharers, sets, draw.randint(2, 13), draw.randint(2, 40), draw.randint(3, 35)


def results(route, tensors, second_order=False):
    """The outputs, and the gradients of all inputs."""
    tensors = [x.detach().requires_grad_() for x in tensors]
    outputs = route(*tensors)
    outputs = list(outputs) if isinstance(outputs, tuple) else [outputs]
    seeds = [torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y.dtype) for y in outputs]
    grads = torch.autograd.grad(outputs, tensors, seeds, create_graph=second_order)
    if second_order:
        grads = torch.autograd.grad(sum(grad.square().sum() for grad in grads), tensors)
    return [*outputs, *grads]
