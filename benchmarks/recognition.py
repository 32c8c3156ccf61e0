"""How well a model knows its images again, as a Markdown table: recognition.py NAME=FILE.npz ...

Each file has x_train, y_train, x_test and y_test, with 8-bit images. A model takes one step on the training images.
`eval` then says how many it has seen of the test images, which should be none, and of converted training images.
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
from PIL import Image

CONVERTED = 2000


def as_jpeg(image: Image.Image, quality: int) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file)


def halved(image: Image.Image) -> Image.Image:
    return image.resize((image.width // 2, image.height // 2))


CONVERSIONS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "JPEG 90": lambda image: as_jpeg(image, 90),
    "JPEG 75": lambda image: as_jpeg(image, 75),
    "Half the size": halved,
    "Both, JPEG 75": lambda image: as_jpeg(halved(image), 75),
}


def flashcaps(*arguments: object) -> Any:
    command = ["flashcaps", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def measure(name: str, arrays: Any, folder: Path) -> str:
    def seen(images: Any, labels: Any) -> int:
        # One image that is surely new, since eval refuses data that it has seen whole.
        noise = np.random.default_rng(0).integers(256, size=images[:1].shape, dtype=np.uint8)
        np.savez(folder / "asked.npz", x=np.concatenate([images, noise]), y=np.append(labels, labels[0]))
        return int(flashcaps("eval", folder / "run", "--data", folder / "asked.npz")["seen"])

    images, labels = arrays["x_train"], arrays["y_train"]
    np.savez(folder / "train.npz", x=images, y=labels)
    small = ["--model", "cnn", "--set", "width=4", "--steps", 1, "--val-fraction", 0]
    flashcaps("train", "--data", folder / "train.npz", "--out", folder / "run", *small)
    cells = [name, f"{seen(arrays['x_test'], arrays['y_test'])} of {len(arrays['y_test']):,}"]
    for convert in CONVERSIONS.values():
        converted = np.stack([np.asarray(convert(Image.fromarray(x))) for x in images[:CONVERTED]])
        of = labels[:CONVERTED]
        # An array's image is named by its index, so reversing renames them.
        found = seen(converted, of), seen(converted[::-1], of[::-1])
        cells.append(" / ".join(f"{count / len(of):.1%}" for count in found))
    return f"| {' | '.join(cells)} |"


def main() -> None:
    print(f"| Data | Test images taken for seen | {' | '.join(CONVERSIONS)} |\n|{' --- |' * (2 + len(CONVERSIONS))}")
    for name, path in (argument.split("=", 1) for argument in sys.argv[1:]):
        with tempfile.TemporaryDirectory() as folder:
            print(measure(name, np.load(path), Path(folder)), flush=True)


if __name__ == "__main__":
    main()
