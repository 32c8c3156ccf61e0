"""Records the default on a few small images, beside training from scratch.

    python benchmarks/small_images.py NAME DATA COUNT...

DATA has its own test split, of which 1,000 images are scored.
"""

import sys
import tempfile
import time

from photograph_sets import flashcaps
from photographs import write_record


def measure(data: str, count: int, weights: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as run:
        start = time.perf_counter()
        flashcaps("train", "--data", data, "--limit", count, "--weights", weights, "--out", run)
        seconds = round(time.perf_counter() - start, 1)
        return {"accuracy": flashcaps("eval", run, "--data", data, "--limit", 1000)["accuracy"], "seconds": seconds}


if __name__ == "__main__":
    name, data, *counts = sys.argv[1:]
    runs = [
        {"count": count, "default": measure(data, count, "auto"), "scratch": measure(data, count, "none")}
        for count in map(int, counts)
    ]
    write_record(f"small-{name}", runs=runs)
    print(runs)
