"""Measures the time and the peak memory of `eval` on 100,000 images with 1,000 labels."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def write(folder: Path, count: int) -> Path:
    random = np.random.default_rng(count)
    labels = np.zeros((count, 1000), np.uint8)
    np.put_along_axis(labels, random.integers(1000, size=(count, 5)), 1, 1)
    folder.mkdir()
    np.save(folder / "images.npy", random.integers(256, size=(count, 8, 8), dtype=np.uint8))
    np.save(folder / "labels.npy", labels)
    return folder


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        run, small, large = (
            Path(scratch, "run"),
            write(Path(scratch, "small"), 5000),
            write(Path(scratch, "large"), 100_000),
        )
        train = ["flashcaps", "train", "--data", str(small), "--out", str(run), "--model", "cnn", "--steps", "20", "-q"]
        subprocess.run(train, check=True, stdout=sys.stderr)
        start = time.perf_counter()
        process = subprocess.Popen(["flashcaps", "eval", str(run), "--data", str(large)], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        print(f"{time.perf_counter() - start:.0f} s, {usage.ru_maxrss * 1024 / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
