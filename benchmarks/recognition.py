"""How well copies of an image are known, as two Markdown tables: recognition.py NAME=FILE.npz ...

Each file has x_train, y_train, x_test and y_test, with 8-bit images. A model takes one step on the training images.
`eval` then says how many it has seen of the test images, and of converted training images. For the second table,
`inspect` says which images of two splits it takes for copies, with their pixels at hand.
"""

import io
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

CONVERTED = 2000

Conversion = Callable[[Image.Image], Image.Image]


def as_jpeg(image: Image.Image, quality: int) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file)


def halved(image: Image.Image) -> Image.Image:
    return image.resize((image.width // 2, image.height // 2))


def brightened(factor: float) -> Conversion:
    return lambda image: ImageEnhance.Brightness(image).enhance(factor)


CONVERSIONS: dict[str, Conversion] = {
    "JPEG 75": lambda image: as_jpeg(image, 75),
    "Half the size": halved,
    "Mirrored": ImageOps.mirror,
    "30% darker": brightened(0.7),
    "30% brighter": brightened(1.3),
}


def converted(images: Any, convert: Conversion) -> Any:
    return np.stack([np.asarray(convert(Image.fromarray(x))) for x in images[:CONVERTED]])


def flashcaps(*arguments: object) -> Any:
    command = ["flashcaps", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def known_by_a_model(arrays: Any, folder: Path) -> list[str]:
    def seen(images: Any, labels: Any) -> int:
        # One image that is surely new, since eval refuses data that it has seen whole.
        noise = np.random.default_rng(0).integers(256, size=images[:1].shape, dtype=np.uint8)
        np.savez(folder / "asked.npz", x=np.concatenate([images, noise]), y=np.append(labels, labels[0]))
        return int(flashcaps("eval", folder / "run", "--data", folder / "asked.npz")["seen"])

    images, labels = arrays["x_train"], arrays["y_train"]
    np.savez(folder / "train.npz", x=images, y=labels)
    small = ["--model", "cnn", "--set", "width=4", "--steps", 1, "--val-fraction", 0]
    flashcaps("train", "--data", folder / "train.npz", "--out", folder / "run", *small)
    cells = [f"{seen(arrays['x_test'], arrays['y_test'])} of {len(arrays['y_test']):,}"]
    for convert in CONVERSIONS.values():
        copies, of = converted(images, convert), labels[:CONVERTED]
        # An array's image is named by its index, so reversing renames them.
        cells.append(" / ".join(f"{count / len(of):.1%}" for count in (seen(copies, of), seen(copies[::-1], of[::-1]))))
    return cells


def known_within_the_data(arrays: Any, folder: Path) -> list[str]:
    def copies_among(images: Any, labels: Any) -> int:
        np.savez(
            folder / "both.npz", x_train=arrays["x_train"], y_train=arrays["y_train"], x_test=images, y_test=labels
        )
        sets = flashcaps("inspect", folder / "both.npz")["duplicates"]
        return sum(image["split"] == "test" for copies in sets for image in copies)

    cells = [f"{copies_among(arrays['x_test'], arrays['y_test'])} of {len(arrays['y_test']):,}"]
    for convert in CONVERSIONS.values():
        copies = converted(arrays["x_train"], convert)[::-1]
        cells.append(f"{copies_among(copies, arrays['y_train'][:CONVERTED][::-1]) / len(copies):.1%}")
    return cells


def main() -> None:
    for measure in (known_by_a_model, known_within_the_data):
        print(f"\n| Data | Test images taken for copies | {' | '.join(CONVERSIONS)} |")
        print(f"|{' --- |' * (2 + len(CONVERSIONS))}")
        for name, path in (argument.split("=", 1) for argument in sys.argv[1:]):
            with tempfile.TemporaryDirectory() as folder:
                print(f"| {name} | {' | '.join(measure(dict(np.load(path)), Path(folder)))} |", flush=True)


if __name__ == "__main__":
    main()
