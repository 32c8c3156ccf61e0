"""Uses an installed flashcaps as a user would. It needs Pillow and the `onnx` extra."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from PIL import Image

import flashcaps

ROOT = Path(__file__).resolve().parent.parent
SNEAKER = ROOT / "examples/sneaker.png"
FORMATS = ["png", "jpg", "mpo", "tiff", "webp", "avif", "gif", "bmp", "pgm"]


def run(*arguments: object) -> Any:
    command = [str(Path(sys.executable).with_name("flashcaps")), *map(str, arguments), "--json"]
    return json.loads(subprocess.check_output(command))


def main(work: Path) -> None:
    assert flashcaps.__file__.startswith(sys.prefix)
    model = work / "run"
    start = ["--weights", "tiny-imagenet", "--steps", 60, "--batch-size", 32]
    run("train", "--data", ROOT / "examples/fashion-sample", "--out", model, *start)
    run("report", model)
    run("export", model, "--out", work / "model.onnx")
    assert (model / "report.html").exists()
    assert (work / "model.onnx").exists()

    images = [ROOT / "tests/io/sneaker.heic", *(work / f"sneaker.{extension}" for extension in FORMATS)]
    for path in images[1:]:
        Image.open(SNEAKER).save(path, quality=100) if path.suffix != ".tiff" else Image.open(SNEAKER).save(path)
    (expected,) = flashcaps.load(model).predict(SNEAKER)
    assert expected["label"] == "Sneaker", expected
    for path, found in zip(images, run("predict", model, *images, "--strict"), strict=True):
        assert abs(found["scores"]["Sneaker"] - expected["scores"]["Sneaker"]) < 0.02, path
    print(f"flashcaps {flashcaps.__version__} works with PyTorch {torch.__version__}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
