"""Grad-CAM through a hook on the backbone. Each garment lies in one half of a wide, empty picture."""

import torch
import torch.nn.functional as F
from torch import Tensor

import fashion
import flashcaps


def placed(split: str) -> tuple[Tensor, Tensor, Tensor]:
    images, labels = fashion.tensors(split)
    on_right = torch.rand(len(images)) < 0.5
    return torch.where(on_right[:, None, None, None], F.pad(images, (28, 0)), F.pad(images, (0, 28))), labels, on_right


torch.manual_seed(0)
run = flashcaps.train(placed("train")[:2], width=16, attention="none", epochs=3, batch_size=32, quiet=True)
network = flashcaps.load(run["run"]).module()

maps: list[Tensor] = []
network.backbone.register_forward_hook(lambda _module, _inputs, output: maps.append(output))
images, _, on_right = placed("t10k")
(gradient,) = torch.autograd.grad(network(images).amax(1).sum(), maps[0])
heat = (gradient.mean((2, 3), keepdim=True) * maps[0]).sum(1).relu()  # [images, height, width]

left, right = (half.sum((1, 2)) for half in heat.chunk(2, dim=2))
print(f"share of maps that are hotter on the garment's side {((right > left) == on_right).float().mean():.3f}")
