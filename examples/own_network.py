"""Capsule layers in a network and a training loop of your own."""

import torch
from torch import nn

import fashion
import flashcaps

torch.manual_seed(0)
network = nn.Sequential(
    nn.Conv2d(1, 32, 9),
    nn.ReLU(),
    flashcaps.nn.PrimaryCapsules(32, types=8, dims=8, kernel_size=9, stride=2),
    flashcaps.nn.DynamicRouting(children=6 * 6 * 8, in_dims=8, parents=10, out_dims=16),
)
criterion = flashcaps.nn.MarginLoss()
optimizer = torch.optim.Adam(network.parameters(), 0.003)

images, labels = fashion.tensors("train")
for _ in range(3):
    for batch in torch.randperm(len(images)).split(32):
        optimizer.zero_grad()
        criterion(network(images[batch]).norm(dim=-1), labels[batch]).backward()
        optimizer.step()

images, labels = fashion.tensors("t10k")
with torch.no_grad():
    print(f"test accuracy {(network(images).norm(dim=-1).argmax(1) == labels).float().mean():.3f}")
