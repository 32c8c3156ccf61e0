"""Attacks a capsule network with one signed gradient step, and detects the attack by its poor reconstructions."""

import torch
from torch import Tensor

import fashion
import flashcaps

run = flashcaps.train(
    fashion.read("train"), model="capsnet", channels=32, primary_types=8, epochs=8, batch_size=32, lr=0.003, quiet=True
)
network = flashcaps.load(run["run"]).module()
images, labels = fashion.tensors("t10k")

(gradient,) = torch.autograd.grad(network.loss(images.requires_grad_(), labels), images)
attacked = (images + 0.2 * gradient.sign()).clamp(0, 1)


def error(batch: Tensor) -> Tensor:
    return (network.reconstruct(batch) - batch).square().sum((1, 2, 3))


with torch.no_grad():
    for name, batch in {"clean": images, "attacked": attacked}.items():
        print(f"accuracy on {name} images {(network(batch).argmax(1) == labels).float().mean():.3f}")
    # An attack is more likely the worse the winning capsule redraws the image.
    print(f"ROC AUC of the detector {(error(attacked)[:, None] > error(images)).float().mean():.3f}")
