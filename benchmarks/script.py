"""What a user would write in our place: a frozen DINOv2-small in plain PyTorch, and a ridge on its class token.

    python benchmarks/script.py TRAIN TEST      two folders of class folders; prints the accuracy

It needs Pillow, safetensors, scikit-learn and huggingface_hub.
"""

import functools
import importlib
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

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
PATCHES = slice(1, None)
Predictor = Callable[[Sequence[Path]], Any]


@functools.cache
def weights() -> dict[str, Tensor]:
    hub = importlib.import_module("huggingface_hub")
    return load_file(hub.hf_hub_download("facebook/dinov2-small", "model.safetensors"))


def pixels(files: Sequence[Path]) -> Tensor:
    resized = [Image.open(file).convert("RGB").resize((SIDE, SIDE), Image.Resampling.BICUBIC) for file in files]
    return torch.from_numpy(np.array(resized)).permute(0, 3, 1, 2) / 255


@torch.no_grad()
def tokens(images: Tensor, in_bf16: bool = HAS_BF16) -> Tensor:
    """[batch, 3, SIDE, SIDE] in 0..1 -> [batch, 1 + patches, WIDTH], the class token first"""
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
        return norm(x, "layernorm").float()


def features(files: Sequence[Path], part: int | slice = 0) -> Tensor:
    return torch.cat([tokens(pixels(files[first : first + BATCH]))[:, part] for first in range(0, len(files), BATCH)])


def ridge(x: Tensor, targets: Any) -> Any:
    """The penalty is chosen by leaving one out."""
    return make_pipeline(StandardScaler(), RidgeCV(np.logspace(0, 5, 11))).fit(x.numpy(), targets)


def fit_numbers(files: Sequence[Path], values: Any) -> Predictor:
    fitted = ridge(features(files), values)
    return lambda new: fitted.predict(features(new).numpy())


def fit_anomalies(files: Sequence[Path], _: Any) -> Predictor:
    """The score is the mean of the three largest distances from a patch to its nearest good one."""
    bank = F.normalize(features(files, PATCHES), dim=-1).flatten(0, 1)
    return lambda new: [
        (1 - (image @ bank.T).amax(1)).topk(3).values.mean() for image in F.normalize(features(new, PATCHES), dim=-1)
    ]


def fit_masks(files: Sequence[Path], truth: Any) -> Predictor:
    """A linear layer on each patch, enlarged. 255 is unlabelled."""
    names = np.setdiff1d(truth, [255]).astype(np.uint8)
    fractions = torch.stack(
        [F.adaptive_avg_pool2d(torch.tensor(of == names[:, None, None]).float(), 16) for of in truth]
    )
    fitted = ridge(features(files, PATCHES).flatten(0, 1), fractions.permute(0, 2, 3, 1).flatten(0, 2).numpy())

    def predict(new: Sequence[Path]) -> Any:
        found = torch.from_numpy(fitted.predict(features(new, PATCHES).flatten(0, 1).numpy()))
        maps = found.view(len(new), 16, 16, -1).permute(0, 3, 1, 2)
        return names[F.interpolate(maps, truth.shape[1:], mode="bilinear").argmax(1).numpy()]

    return predict


class Script:
    """It computes each file's features once."""

    def __init__(self) -> None:
        self._kept: dict[Path, Tensor] = {}

    def features(self, folder: Path) -> tuple[Tensor, list[str]]:
        """With each image's class."""
        files = sorted(file for file in folder.rglob("*") if file.is_file())
        new = [file.resolve() for file in files if file.resolve() not in self._kept]
        self._kept |= zip(new, features(new) if new else [], strict=True)
        labels = [file.relative_to(folder).parts[0] for file in files]
        return torch.stack([self._kept[file.resolve()] for file in files]), labels

    def accuracy(self, train: Path, test: Path) -> float:
        (x, labels), (new, truth) = self.features(train), self.features(test)
        names, indices = np.unique(labels, return_inverse=True)
        answers = names[ridge(x, np.eye(len(names))[indices]).predict(new.numpy()).argmax(1)]
        return float(np.mean(answers == np.array(truth)))


if __name__ == "__main__":
    keep_freed_pages()
    print(f"{Script().accuracy(Path(sys.argv[1]), Path(sys.argv[2])):.1%}")
