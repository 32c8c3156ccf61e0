"""Measures whether the default's maps point at the cause, and records that in results/photographs.

python benchmarks/maps.py SOURCES
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from flashcaps import load
from photograph_sets import as_folders, draw, flashcaps, hold_out, read_set
from photographs import write_record

GRID, PATCH = 16, 14


def trained_on(sources: Path, name: str, count: int, split: int, work: Path) -> Path:
    train = as_folders(draw(hold_out(read_set(sources, name))[0], split, count), work / f"{name}{split}")
    flashcaps("train", "--data", train, "--out", run := work / f"{name}{split}-run")
    return run


def faults_found(sources: Path, split: int, work: Path) -> dict[str, float]:
    """The share of faulty tiles whose peak is within a patch of the mask, and the share that chance would give."""
    masks = {}
    for tile in hold_out(read_set(sources, "tiles"))[1]:
        mask = torch.tensor(np.asarray(Image.open(tile.file.with_suffix(".png")).convert("L")) > 127)
        if tile.label == "faulty" and mask.any():
            masks[tile.file] = F.max_pool2d(F.adaptive_max_pool2d(mask[None].float(), GRID), 3, 1, 1)[0]
    run = trained_on(sources, "tiles", 400, split, work)
    shown = flashcaps("explain", run, *masks, "--label", "faulty", "--out", work / f"tiles{split}.png")
    peaks = [(int(GRID * of["peak"][1]), int(GRID * of["peak"][0])) for of in shown]
    return {
        "count": len(masks),
        "found": float(np.mean([near[peak] for near, peak in zip(masks.values(), peaks, strict=True)])),
        "chance": float(np.mean([near.mean() for near in masks.values()])),
    }


def cost_of_hiding(sources: Path, name: str, work: Path) -> dict[str, float]:
    """How far the predicted class's score falls on average, when a tenth of the patches take the mean colour."""
    run = trained_on(sources, name, 200, 0, work)
    files = [of.file for of in hold_out(read_set(sources, name))[1][:200]]
    shown = flashcaps("explain", run, *files, "--out", work / f"{name}.png")
    resized = [Image.open(file).convert("RGB").resize((GRID * PATCH,) * 2, Image.Resampling.BILINEAR) for file in files]
    images = torch.from_numpy(np.array(resized)).permute(0, 3, 1, 2) / 255
    model = load(run)

    def score(brightness: Tensor, count: int) -> float:
        hidden = torch.zeros_like(brightness).scatter(1, brightness.topk(count).indices, 1).view(-1, 1, GRID, GRID)
        seen = images.lerp(images.mean((2, 3), keepdim=True), F.interpolate(hidden, scale_factor=PATCH))
        predictions = model.predict(seen, topk=len(model.classes), axes="nchw")
        return float(np.mean([of["scores"][own["label"]] for of, own in zip(predictions, shown, strict=True)]))

    maps = torch.tensor([of["map"] for of in shown]).flatten(1)
    chance = torch.rand(maps.shape, generator=torch.Generator().manual_seed(0))
    whole, tenth = score(maps, 0), round(GRID**2 / 10)
    return {"brightest": whole - score(maps, tenth), "random": whole - score(chance, tenth)}


def main(sources: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        tiles = [faults_found(sources, split, Path(folder)) for split in range(3)]
        hiding = {name: cost_of_hiding(sources, name, Path(folder)) for name in ("waste", "mri", "hands", "eth80")}
    write_record("maps", tiles=tiles, hiding=hiding)
    print(tiles, hiding)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
