"""Times whole commands and calls on photographs.

    python benchmarks/interfaces.py SOURCES script          train and eval on 500, against script.py
    python benchmarks/interfaces.py SOURCES COUNT [--large] [--kept] [--predictor PROGRAM]

The second form starts each row from an empty cache, unless `--kept`. `--large` enlarges the files to 12 megapixels.
PROGRAM is the build's `benchmarks/flashcaps_predictor`, which adds a row for C++.
photograph_sets.py says what SOURCES holds.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import flashcaps as package
from photograph_sets import as_folders, draw, flashcaps, hold_out, read_set, write_crops

MOST_EXPLAINED = 250


def seconds_of(work: Callable[[], object], empties: Path | None = None) -> float:
    if empties:
        shutil.rmtree(empties, ignore_errors=True)
        os.environ["FLASHCAPS_DATA"] = str(empties)
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def against_the_script(sources: Path, work: Path) -> None:
    pool, held_out = hold_out(read_set(sources, "waste"))
    train, test = as_folders(pool[:250], work / "train"), as_folders(held_out[:250], work / "test")

    def ours() -> None:
        flashcaps("train", "--data", train, "--out", work / "run")
        flashcaps("eval", work / "run", "--data", test)

    command = [sys.executable, str(Path(__file__).with_name("script.py")), str(train), str(test)]
    theirs = seconds_of(partial(subprocess.run, command, check=True, capture_output=True))
    print(f"| {theirs:.1f} s | {(own := seconds_of(ours, work / 'cache')):.1f} s | {theirs / own:.1f} |")


def each_interface(
    sources: Path, work: Path, count: int, is_large: bool, is_kept: bool, predictor: Path | None
) -> None:
    photographs, run = read_set(sources, "waste"), work / "run"
    flashcaps("train", "--data", as_folders(draw(photographs, 0, 200), work / "train"), "--out", run)
    listed = photographs if count > len(photographs) else draw(photographs, 1)
    data = write_crops(listed, work / "data", count, (4000, 3000) if is_large else None)
    model = package.load(run)
    rows: dict[str, Callable[[], object]] = {
        "predict": partial(flashcaps, "predict", run, data),
        "Model.predict": partial(model.predict, data),
        "embed": partial(flashcaps, "embed", run, "--data", data, "--out", work / "vectors.npy"),
    }
    if count <= MOST_EXPLAINED:
        rows["explain"] = partial(flashcaps, "explain", run, data, "--out", work / "maps.png")
    if count > 1:
        reading = "--data", data, "--set", "groups_key=none", "--set", "layout=folders"
        rows["eval"] = partial(flashcaps, "eval", run, *reading, "--split", "all")
        rows["train"] = partial(flashcaps, "train", *reading, "--out", work / "next")
        rows["report"] = partial(flashcaps, "report", work / "next")
    else:
        model.predict(data)  # The first call rounds the weights.
    for name, row in rows.items():
        print(f"| `{name}` | {seconds_of(row, None if is_kept else work / 'cache'):.3f} s |", flush=True)
    if predictor:
        print(f"| `Predictor` | {float(subprocess.check_output([predictor, run, data])):.3f} s |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path)
    parser.add_argument("what")
    parser.add_argument("--large", action="store_true")
    parser.add_argument("--kept", action="store_true")
    parser.add_argument("--predictor", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        if given.what == "script":
            against_the_script(given.sources, Path(work))
        else:
            each_interface(given.sources, Path(work), int(given.what), given.large, given.kept, given.predictor)


if __name__ == "__main__":
    main()
