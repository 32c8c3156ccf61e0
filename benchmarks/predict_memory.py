"""The peak memory of `predict --topk 1` with 1,000 classes, on 50,000 images and on ten times as many."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np


def peak_megabytes(*arguments: str | Path) -> float:
    # A child's peak starts from its parent's, so this process must never hold the images.
    with subprocess.Popen(["flashcaps", *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise RuntimeError(f"flashcaps {arguments[0]} failed")
    return usage.ru_maxrss * 1024 / 1e6


def write_noise(path: Path, count: int) -> None:
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": (count, 28, 28)})
        for _ in range(count // 1000):
            file.write(random.bytes(1000 * 28 * 28))


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_noise(folder / "images.npy", 2000)
        np.save(folder / "labels.npy", np.arange(2000) % 1000)
        small = ["--model", "cnn", "--set", "width=8", "--steps", "1"]
        peak_megabytes("train", "--data", folder / "images.npy", "--out", folder / "run", *small)
        for count in (50_000, 500_000):
            write_noise(folder / "asked.npy", count)
            peak = peak_megabytes("predict", folder / "run", folder / "asked.npy", "--topk", "1", "--json")
            print(f"{count:,} images: {peak:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
