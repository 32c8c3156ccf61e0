"""Times whole `neighbors` commands over a saved embedding, and compares their answers with NumPy's."""

import argparse
import json
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from timing import median_seconds

SIDE = 16
CLASSES = 10
NEIGHBORS = 10
QUERIES = 100


def flashcaps(*arguments: object) -> Any:
    command = ["flashcaps", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, check=True).stdout)


def numpy_nearest(query: np.ndarray, vectors: np.ndarray) -> list[int]:
    distances = np.linalg.norm(vectors.astype(np.float64) - query, axis=1)
    return [int(index) for index in np.argsort(distances, kind="stable")[:NEIGHBORS]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=100_000)
    args = parser.parse_args()
    images = np.random.default_rng(0).integers(256, size=(args.images + QUERIES, SIDE, SIDE), dtype=np.uint8)
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        os.environ["FLASHCAPS_DATA"] = str(root / "cache")
        run, saved = root / "run", root / "saved.npy"
        np.savez(root / "data.npz", images=images[QUERIES:], labels=np.arange(args.images) % CLASSES)
        narrow = ["--model", "capsnet", "--set", "channels=8", "--set", "primary_types=2"]
        flashcaps("train", "--data", root / "data.npz", "--out", run, "--steps", 1, "--limit", 500, *narrow)
        flashcaps("embed", run, "--data", root / "data.npz", "--out", saved)
        vectors = np.load(saved)
        print(f"{len(vectors):,} rows of {vectors.shape[1]} values\n")
        print("| Queries | Time | Equal to NumPy's |\n" + "| --- " * 3 + "|")
        for count in (1, QUERIES):
            queries = root / f"queries{count}.npy"
            np.save(queries, images[:count])
            flashcaps("embed", run, "--data", queries, "--out", root / "wanted.npy")
            search = partial(flashcaps, "neighbors", run, queries, "--data", saved, "--topk", NEIGHBORS)
            equal = sum(
                [row["index"] for row in found["neighbors"]] == numpy_nearest(wanted, vectors)
                for found, wanted in zip(search(), np.load(root / "wanted.npy"), strict=True)
            )
            print(f"| {count} | {median_seconds([search])[0]:.2f} s | {equal} |", flush=True)


if __name__ == "__main__":
    main()
