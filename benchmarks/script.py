"""What a user would write in our place: a frozen DINOv2-small in plain PyTorch, and a ridge on its class token.

    python benchmarks/script.py TRAIN TEST      two folders of class folders; prints the accuracy

It needs Pillow, safetensors, scikit-learn and huggingface_hub.
"""

import functools
import importlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import load_file
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from baseline import keep_freed_pages

SIDE, WIDTH, BLOCKS, BATCH = 224, 384, 12, 8
MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
# Elsewhere bf16 is emulated, and slower than fp32.
HAS_BF16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text() and os.environ.get("ATEN_CPU_CAPABILITY") != "avx2"


@functools.cache
def weights() -> dict[str, Tensor]:
    hub = importlib.import_module("huggingface_hub")
    return load_file(hub.hf_hub_download("facebook/dinov2-small", "model.safetensors"))


def pixels(files: Sequence[Path]) -> Tensor:
    resized = [Image.open(file).convert("RGB").resize((SIDE, SIDE), Image.Resampling.BICUBIC) for file in files]
    return torch.from_numpy(np.stack(resized)).permute(0, 3, 1, 2) / 255


@torch.no_grad()
def class_tokens(images: Tensor, in_bf16: bool = HAS_BF16) -> Tensor:
    """[batch, 3, SIDE, SIDE] in 0..1 -> [batch, WIDTH]"""
    given = weights()

    def of(name: str) -> tuple[Tensor, Tensor]:
        return given[f"{name}.weight"], given[f"{name}.bias"]

    def norm(x: Tensor, name: str) -> Tensor:
        return F.layer_norm(x, (WIDTH,), *of(name), 1e-6)

    first, places = given["embeddings.position_embeddings"].tensor_split([1], 1)
    with torch.autocast("cpu", torch.bfloat16, enabled=in_bf16):
        x = F.conv2d((images - MEAN) / STD, *of("embeddings.patch_embeddings.projection"), stride=14)
        x = x + F.interpolate(places.mT.unflatten(2, (37, 37)), x.shape[2:], mode="bicubic")
        x = torch.cat([(given["embeddings.cls_token"] + first).expand(len(x), -1, -1), x.flatten(2).mT], 1)
        for at in (f"encoder.layer.{block}." for block in range(BLOCKS)):
            y = norm(x, at + "norm1")
            parts = (F.linear(y, *of(f"{at}attention.attention.{part}")) for part in ("query", "key", "value"))
            query, key, value = (part.unflatten(2, (-1, 64)).transpose(1, 2) for part in parts)
            y = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
            x = x + F.linear(y, *of(at + "attention.output.dense")) * given[at + "layer_scale1.lambda1"]
            y = F.gelu(F.linear(norm(x, at + "norm2"), *of(at + "mlp.fc1")))
            x = x + F.linear(y, *of(at + "mlp.fc2")) * given[at + "layer_scale2.lambda1"]
        return norm(x, "layernorm")[:, 0].float()


class Script:
    """It computes each file's features once."""

    def __init__(self) -> None:
        self._kept: dict[Path, Tensor] = {}

    def features(self, folder: Path) -> tuple[Tensor, list[str]]:
        """With each image's class."""
        files = sorted(file for file in folder.rglob("*") if file.is_file())
        new = [file.resolve() for file in files if file.resolve() not in self._kept]
        for batch in (new[first : first + BATCH] for first in range(0, len(new), BATCH)):
            self._kept |= zip(batch, class_tokens(pixels(batch)), strict=True)
        labels = [file.relative_to(folder).parts[0] for file in files]
        return torch.stack([self._kept[file.resolve()] for file in files]), labels

    def accuracy(self, train: Path, test: Path) -> float:
        """The penalty is chosen by leaving one out."""
        (x, labels), (new, truth) = self.features(train), self.features(test)
        names, indices = np.unique(labels, return_inverse=True)
        ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(0, 5, 11)))
        answers = names[ridge.fit(x.numpy(), np.eye(len(names))[indices]).predict(new.numpy()).argmax(1)]
        return float(np.mean(answers == np.array(truth)))


if __name__ == "__main__":
    keep_freed_pages()
    print(f"{Script().accuracy(Path(sys.argv[1]), Path(sys.argv[2])):.1%}")
