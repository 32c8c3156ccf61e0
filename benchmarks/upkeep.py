"""Measures what follows a first run: updating, sorting, and labelling from the review's list.

    python benchmarks/upkeep.py SOURCES MEASUREMENT...

photograph_sets.py says what SOURCES holds. The records go to results/photographs.
"""

import argparse
import hashlib
import os
import random
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from photograph_sets import as_folders, draw, flashcaps, hold_out, read_set, write_crops
from photographs import write_record
from script import HAS_BF16

SETS = ("waste", "mri", "hands")
Json = dict[str, Any]


def timed_run(*arguments: object) -> float:
    start = time.perf_counter()
    flashcaps("train", *arguments)
    return round(time.perf_counter() - start, 2)


def update(sources: Path, work: Path) -> Json:
    """1,000 photographs of five classes gain 100, half of them of a sixth, in a folder of another name."""
    os.environ["FLASHCAPS_DATA"] = str(work / "empty-cache")
    pool, test = hold_out(read_set(sources, "waste"))
    old, new = [of for of in pool if of.label != "trash"], [of for of in pool if of.label == "trash"]
    first, grown = as_folders(old[:1000], work / "first"), as_folders(old[:1050] + new[:50], work / "grown")
    found = {
        "first_seconds": timed_run("--data", first, "--out", work / "a"),
        "update_seconds": timed_run("--data", grown, "--out", work / "update", "--weights", work / "a"),
    }
    timed_run("--data", grown, "--out", work / "fresh")
    folder = as_folders(test, work / "test")
    return found | {name: flashcaps("eval", work / name, "--data", folder)["accuracy"] for name in ("update", "fresh")}


def precision(sources: Path, work: Path) -> Json:
    """Asks for 95%, after 200 training images."""
    found = {}
    for name in SETS:
        pool, test = hold_out(read_set(sources, name))
        flashcaps(
            "train", "--data", as_folders(draw(pool, 0, 200), work / name / "train"), "--out", work / name / "run"
        )
        inbox, out = as_folders(test, work / name / "inbox"), work / name / "sorted"
        result = flashcaps("predict", work / name / "run", inbox, "--sort-into", out, "--precision", "95%")
        right = sum(test[int(file.stem)].label == file.parent.name for file in out.glob("*/*"))
        found[name] = {"share": result["sorted"] / result["count"], "precision": right / result["sorted"]}
    return found


def killed(sources: Path, work: Path) -> Json:
    """Sorts 10,000 crops of photographs, of which several share each name, and is killed halfway."""
    photographs = read_set(sources, "waste")
    flashcaps("train", "--data", as_folders(draw(photographs, 0, 200), work / "train"), "--out", work / "run")
    write_crops(photographs, work / "inbox", 10_000)

    def digests(folder: str) -> Counter[bytes]:
        return Counter(hashlib.md5(file.read_bytes()).digest() for file in (work / folder).rglob("*") if file.is_file())

    before = digests("inbox")
    sorting = "predict", work / "run", work / "inbox", "--sort-into", work / "sorted"
    start = time.perf_counter()
    with subprocess.Popen(["flashcaps", *map(str, sorting)]) as process:
        while process.poll() is None and len(list(work.glob("sorted/*/*"))) < 5000:
            time.sleep(1)
        process.kill()
    result = flashcaps(*sorting)
    return {
        "seconds": round(time.perf_counter() - start, 1),
        "count": result["count"],
        "already_there": result["already_there"],
        "each_once": digests("sorted") == before,
        "source_unchanged": digests("inbox") == before,
    }


def labelling(sources: Path, work: Path) -> Json:
    """From 30 labelled photographs: three rounds of the review's first 30 of 600, against 90 at random."""
    found: Json = {}
    for name in SETS:
        pool, held_out = hold_out(read_set(sources, name))
        pool, test = pool[:600], as_folders(held_out[:400], work / name / "test")
        inbox = as_folders(pool, work / name / "inbox")
        for seed in range(3):
            here = work / name / str(seed)
            # Every class needs an image, or the test images could not be scored.
            shuffled = random.Random(seed).sample(pool, len(pool))
            shuffled = list(dict.fromkeys(draw(pool, seed, each=1) + shuffled))
            chosen = shuffled[:30]
            for round_ in range(4):
                run = here / f"run{round_}"
                flashcaps("train", "--data", as_folders(chosen, here / f"data{round_}"), "--out", run)
                if round_ < 3:
                    listed = flashcaps(
                        "review", run, "--unlabeled", inbox, "--count", 30, "--out", here / "review.html"
                    )
                    chosen += [pool[int(Path(image["path"]).stem)] for image in listed["unlabeled"]]
            flashcaps("train", "--data", as_folders(shuffled[:120], here / "any"), "--out", here / "random")
            runs = {"review": run, "random": here / "random"}
            found.setdefault(name, []).append(
                {way: flashcaps("eval", of, "--data", test)["accuracy"] for way, of in runs.items()}
            )
    return found


def main() -> None:
    measurements = {function.__name__: function for function in (precision, killed, labelling, update)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path)
    parser.add_argument("names", nargs="+", choices=measurements)
    arguments = parser.parse_args()
    for name in arguments.names:
        with tempfile.TemporaryDirectory() as work:
            found = measurements[name](arguments.sources, Path(work))
        write_record(name if HAS_BF16 or name != "update" else "update-avx2", **found)
        print(name, found, flush=True)


if __name__ == "__main__":
    main()
