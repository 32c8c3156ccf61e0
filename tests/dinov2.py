"""A tiny DINOv2 with random weights, as `transformers` would store it, and its features in plain PyTorch."""

import json

import torch
import torch.nn.functional as F
from safetensors.torch import save_file

WIDTH, BLOCKS, SIDE = 128, 3, 56
CONFIG = {"model_type": "dinov2", "hidden_size": WIDTH, "num_hidden_layers": BLOCKS, "num_attention_heads": 2}
PROCESSOR = {"crop_size": {"height": SIDE, "width": SIDE}, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}


def tensors():
    layers = {"embeddings.patch_embeddings.projection": (WIDTH, 3, 14, 14), "layernorm": (WIDTH,)}
    shapes = {
        "embeddings.cls_token": (1, 1, WIDTH),
        "embeddings.position_embeddings": (1, 1370, WIDTH),
        "embeddings.mask_token": (1, WIDTH),
    }
    for block in (f"encoder.layer.{number}" for number in range(BLOCKS)):
        layers |= {
            f"{block}.attention.{name}": (WIDTH, WIDTH)
            for name in ("attention.query", "attention.key", "attention.value", "output.dense")
        }
        layers |= {
            f"{block}.norm1": (WIDTH,),
            f"{block}.norm2": (WIDTH,),
            f"{block}.mlp.fc1": (4 * WIDTH, WIDTH),
            f"{block}.mlp.fc2": (WIDTH, 4 * WIDTH),
        }
        shapes |= {f"{block}.layer_scale{number}.lambda1": (WIDTH,) for number in (1, 2)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    random = torch.Generator().manual_seed(0)
    return {
        name: 0.08 * torch.randn(shape, generator=random) + (len(shape) == 1 and "bias" not in name)
        for name, shape in shapes.items()
    }


def write(folder):
    folder.mkdir(parents=True)
    save_file(tensors(), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(CONFIG))
    (folder / "preprocessor_config.json").write_text(json.dumps(PROCESSOR))
    return folder


def features(images):
    """The patch tokens, averaged two by two, and the class token."""
    given = tensors()

    def of(name):
        return given[f"{name}.weight"], given[f"{name}.bias"]

    def norm(x, name):
        return F.layer_norm(x, [WIDTH], *of(name), eps=1e-6)

    mean, std = torch.tensor([PROCESSOR["image_mean"], PROCESSOR["image_std"]])[..., None, None]
    patches = F.conv2d((images - mean) / std, *of("embeddings.patch_embeddings.projection"), stride=14)
    positions = given["embeddings.position_embeddings"]
    patches += F.interpolate(positions[:, 1:].mT.unflatten(2, (37, 37)), patches.shape[2:], mode="bicubic")
    first = (given["embeddings.cls_token"] + positions[:, :1]).expand(len(images), -1, -1)
    x = torch.cat([first, patches.flatten(2).mT], 1)
    for block in (f"encoder.layer.{number}" for number in range(BLOCKS)):
        q, k, v = (
            F.linear(norm(x, f"{block}.norm1"), *of(f"{block}.attention.attention.{name}")).unflatten(2, (2, 64))
            for name in ("query", "key", "value")
        )
        attended = torch.einsum("bhnm,bmhd->bnhd", (torch.einsum("bnhd,bmhd->bhnm", q, k) / 8).softmax(3), v)
        x = (
            x
            + F.linear(attended.flatten(2), *of(f"{block}.attention.output.dense"))
            * given[f"{block}.layer_scale1.lambda1"]
        )
        hidden = F.gelu(F.linear(norm(x, f"{block}.norm2"), *of(f"{block}.mlp.fc1")))
        x = x + F.linear(hidden, *of(f"{block}.mlp.fc2")) * given[f"{block}.layer_scale2.lambda1"]
    x = norm(x, "layernorm")
    return F.avg_pool2d(x[:, 1:].mT.unflatten(2, patches.shape[2:]), 2, ceil_mode=True), x[:, 0]
