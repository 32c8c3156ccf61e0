"""Scores the default for signals against MiniRocket, and records that in results/signals.

    python benchmarks/signals.py ucr FOLDER PYTHON     FOLDER holds NAME/NAME_TRAIN.ts and so on, and PYTHON has aeon
    python benchmarks/signals.py bearings FOLDER       FOLDER is Data/12k_DE of the repository XiongMeijing/CWRU-1

`make docs` then writes the tables. The bearings need the package scipy.
"""

import argparse
import importlib
import json
import os
import subprocess
import tempfile
import time
import wave
from pathlib import Path

import numpy as np

from photograph_sets import flashcaps
from photographs import Json, without_routing, write_record

RECORDS = Path(__file__).parent.parent / "results/signals"
SEEDS = range(3)


def train_and_score(train: Path, test: Path, seed: int) -> Json:
    """The time is that of both commands, from an empty cache."""
    with tempfile.TemporaryDirectory() as work:
        os.environ["FLASHCAPS_DATA"], run = work, Path(work, "run")
        start = time.perf_counter()
        flashcaps("train", "--data", train, "--out", run, "--seed", seed)
        scores = flashcaps("eval", run, "--data", test)
        seconds = round(time.perf_counter() - start, 2)
        linear = flashcaps("eval", without_routing(run), "--data", test)["accuracy"]
    return {"accuracy": scores["accuracy"], "count": scores["count"], "linear": linear, "seconds": seconds}


def archive_sets(folder: Path, python: str) -> None:
    for own in sorted(folder.iterdir()):
        train, test = (next(own.glob(f"*_{split}.*")) for split in ("TRAIN", "TEST"))
        runs = []
        for seed in SEEDS:
            start = time.perf_counter()
            rival = subprocess.check_output([python, Path(__file__).with_name("minirocket.py"), train, test, str(seed)])
            theirs = json.loads(rival) | {"seconds": round(time.perf_counter() - start, 2)}
            runs.append(train_and_score(train, test, seed) | {"minirocket": theirs})
        write_record(own.name, RECORDS, runs=runs)
        print(own.name, runs, flush=True)


def bearings(folder: Path) -> None:
    """Each load in turn is the test. A file such as B007_2.mat holds one fault under load 2."""
    with tempfile.TemporaryDirectory() as work:
        for file in sorted(folder.glob("*.mat")):
            fault, load = file.stem.split("_")
            arrays = importlib.import_module("scipy.io").loadmat(file)
            values = next(x for name, x in arrays.items() if name.endswith("DE_time"))
            for tested in "0123":
                path = Path(work, tested, "test" if load == tested else "train", fault, f"{load}.wav")
                path.parent.mkdir(parents=True, exist_ok=True)
                with wave.open(str(path), "w") as sound:
                    sound.setparams((1, 4, 12_000, 0, "NONE", ""))
                    sound.writeframes(np.round(values * 2**31 / 16).astype("<i4").tobytes())
        runs = [train_and_score(Path(work, load, "train"), Path(work, load, "test"), 0) for load in "0123"]
    write_record("bearings", RECORDS, runs=runs)
    print(runs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["ucr", "bearings"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("python", nargs="?", default="python")
    given = parser.parse_args()
    archive_sets(given.folder, given.python) if given.what == "ucr" else bearings(given.folder)
