"""Public sets of photographs, and seeded samples of them as class folders.

SOURCES is a folder that holds a checkout of each repository that docs/results.md lists, under its own name.
"""

import json
import os
import random
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

MOST_TEST_IMAGES = 1000


@dataclass(frozen=True)
class Photograph:
    file: Path
    label: str
    group: str = ""


def _in_class_folders(root: Path, pattern: str) -> list[Photograph]:
    return [Photograph(file, file.parent.name) for file in sorted(root.glob(pattern))]


def _without_copies(photographs: list[Photograph]) -> list[Photograph]:
    """By a hash that owes nothing to flashcaps: which of 12×12 cells are brighter than their mean."""
    first_of: dict[bytes, Photograph] = {}
    for photograph in photographs:
        cells = np.asarray(Image.open(photograph.file).convert("L").resize((12, 12)), float)
        first_of.setdefault((cells > cells.mean()).tobytes(), photograph)
    return list(first_of.values())


def read_set(sources: Path, name: str) -> list[Photograph]:
    match name:
        case "waste":
            return _in_class_folders(sources, "Trash-Classification-/dataset-resized/*/*.jpg")
        case "mri":
            return _without_copies(_in_class_folders(sources, "Brain-Tumor-Classification-DataSet/*/*/*.jpg"))
        case "solar":
            table = next(sources.glob("elpv-dataset/src/*/data/labels.csv"))
            rows = (line.split() for line in table.read_text().splitlines())
            return [Photograph(table.parent / path, f"grade{round(3 * float(defect))}") for path, defect, _ in rows]
        case "hands":
            return _in_class_folders(sources, "Sign-Language-Digits-Dataset/Dataset/*/*.JPG")
        case "steel":
            files = sorted(sources.glob("YOLOv3_PyTorch/NEU-DET/IMAGES/*.jpg"))
            return [Photograph(file, file.stem.rpartition("_")[0]) for file in files]
        case "eth80":
            objects = {file: file.stem.split("-")[0] for file in sorted(sources.glob("ETH-80/*/*/*.png"))}
            return [Photograph(file, group.rstrip("0123456789"), group) for file, group in objects.items()]
        case "tiles":
            files = sorted(sources.glob("Magnetic-tile-defect-datasets./MT_*/Imgs/*.jpg"))
            return [Photograph(file, "good" if "MT_Free" in file.parts else "faulty") for file in files]
    raise ValueError(f"unknown set {name}")


def hold_out(photographs: list[Photograph]) -> tuple[list[Photograph], list[Photograph]]:
    """Those to train on, and those to test on in random order: two fifths, or the last three objects of ten."""
    shuffled = random.Random("test").sample(photographs, len(photographs))
    if shuffled[0].group:
        test = [of for of in shuffled if int(of.group.removeprefix(of.label)) > 7]
    else:
        test = shuffled[: min(MOST_TEST_IMAGES, 2 * len(shuffled) // 5)]
    held_out = set(test)
    return [of for of in shuffled if of not in held_out], test


def draw(
    photographs: list[Photograph], seed: int, count: int | None = None, each: int | None = None
) -> list[Photograph]:
    """A sample of `count` in all, or of up to `each` of every class."""
    taken: Counter[str] = Counter()
    sample = []
    for photograph in random.Random(seed).sample(photographs, len(photographs)):
        taken[photograph.label] += 1
        if each is None or taken[photograph.label] <= each:
            sample.append(photograph)
    return sample[:count]


def as_folders(photographs: list[Photograph], folder: Path) -> Path:
    """Of links, CLASS/N.jpg or CLASS/GROUP/N.jpg."""
    for number, photograph in enumerate(photographs):
        link = folder / photograph.label / photograph.group / f"{number}{photograph.file.suffix}"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(photograph.file.resolve())
    return folder


def write_crops(photographs: list[Photograph], folder: Path, count: int, size: tuple[int, int] | None = None) -> Path:
    """So many different files, as CLASS/CROP/N.jpg, enlarged to any `size`.

    Enlarging is slow, so it is done once for each photograph. Its further files differ only in a last byte.
    """

    def write(number: int) -> None:
        for crop in range(len(range(number, count, len(photographs)))):
            file = folder / photographs[number].label / f"crop{crop}" / f"{number}.jpg"
            file.parent.mkdir(parents=True, exist_ok=True)
            if size and crop > 0:
                file.write_bytes((file.parent.with_name("crop0") / file.name).read_bytes() + bytes([crop]))
                continue
            with Image.open(photographs[number].file) as image:
                cropped = image.crop((8 * crop, 0, *image.size))
            (cropped.resize(size) if size else cropped).save(file)

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(write, range(min(count, len(photographs)))))
    return folder


def flashcaps(*arguments: object) -> Any:
    """What the command prints as JSON."""
    done = subprocess.run(["flashcaps", *map(str, arguments), "--json"], capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout)
