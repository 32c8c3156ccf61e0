"""Scores the default against script.py on six sets of photographs, and records that in results/photographs.

    python benchmarks/photographs.py SOURCES PROTOCOL [SET...]

photograph_sets.py says what SOURCES holds. `make docs` then writes the tables.
"""

import argparse
import json
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import load_file, save_file

from baseline import keep_freed_pages
from photograph_sets import as_folders, draw, flashcaps, hold_out, read_set
from script import Script

RECORDS = Path(__file__).parent.parent / "results/photographs"
SETS = ("waste", "mri", "solar", "hands", "steel", "eth80")
STRANGERS = 20  # From each other set.
Json = dict[str, Any]


@dataclass
class Protocol:
    sample: dict[str, int]
    splits: int
    flags: list[str] = field(default_factory=list)
    test_images: int | None = None
    first_split: int = 0


PROTOCOLS = {
    "usual": Protocol({"count": 200}, 3),
    "few": Protocol({"each": 5}, 3, test_images=400),
    "many": Protocol({"each": 200}, 1),
    "intervals": Protocol({"count": 200}, 3, first_split=3),
    "time": Protocol({"count": 200}, 1, ["--time", "10m"], 400),
    "fp32": Protocol({"count": 200}, 1, ["--precision", "fp32"], 400),
    # A seventh of the script's time for an image, on the machine of the records.
    "latency": Protocol({"count": 200}, 1, ["--latency", "4.2ms"]),
}


def without_routing(run: Path) -> Path:
    """The model with its linear term alone, which is a ridge on the same depths."""
    with safe_open(run / "best.safetensors", "pt") as model:
        tensors = load_file(run / "best.safetensors")
        tensors["routing.share"].zero_()
        save_file(tensors, run / "linear.safetensors", model.metadata())
    return run / "linear.safetensors"


def share_unknown(run: Path, folder: Path) -> float:
    predictions = flashcaps("predict", run, folder)
    return float(sum(prediction["unknown"] for prediction in predictions) / len(predictions))


def train_and_score(train: Path, test: Path, run: Path, flags: list[str]) -> Json:
    start = time.perf_counter()
    trained = flashcaps("train", "--data", train, "--out", run, *flags)
    seconds = time.perf_counter() - start
    scores = flashcaps("eval", run, "--data", test)
    config = json.loads((run / "config.json").read_text())
    return {key: scores[key] for key in ("accuracy", "count", "calibration_error")} | {
        "seconds": round(seconds, 1),
        "cross_validation": trained["cross_validation"],
        "chosen": {key: config.get(key) for key in ("weights", "blocks", "image_size", "views", "backbone_precision")},
    }


def measure(sources: Path, name: str, protocol_name: str, work: Path, script: Script) -> list[Json]:
    protocol = PROTOCOLS[protocol_name]
    pool, held_out = hold_out(read_set(sources, name))
    test = as_folders(held_out[: protocol.test_images], work / "test")
    runs = []
    for split in range(protocol.first_split, protocol.first_split + protocol.splits):
        train = as_folders(draw(pool, split, **protocol.sample), work / f"train{split}")
        run = work / f"run{split}"
        found = train_and_score(train, test, run, protocol.flags)
        if protocol.flags:
            found["without_flags"] = train_and_score(train, test, work / f"plain{split}", [])["accuracy"]
        if protocol_name not in ("time", "fp32", "intervals"):
            found["script"] = script.accuracy(train, test)
        if protocol_name == "usual":
            found["linear"] = flashcaps("eval", without_routing(run), "--data", test)["accuracy"]
        if protocol_name == "usual" and split == 0:
            others = [of for other in SETS if other != name for of in draw(read_set(sources, other), 0, STRANGERS)]
            found["own_unknown"] = share_unknown(run, test)
            found["others_unknown"] = share_unknown(run, as_folders(others, work / "others"))
        runs.append(found)
    return runs


def write_record(name: str, folder: Path = RECORDS, /, **fields: object) -> None:
    version = subprocess.run(["flashcaps", "--version"], capture_output=True, text=True, check=True).stdout.strip()
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.json").write_text(json.dumps({"version": version} | fields, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path)
    parser.add_argument("protocols", help=f"one or more of {', '.join(PROTOCOLS)}, with commas between")
    parser.add_argument("sets", nargs="*", default=SETS)
    arguments = parser.parse_args()
    keep_freed_pages()
    script = Script()
    for name in arguments.sets:
        for protocol in arguments.protocols.split(","):
            with tempfile.TemporaryDirectory() as work:
                runs = measure(arguments.sources, name, protocol, Path(work), script)
            write_record(f"{protocol}-{name}", runs=runs)
            print(protocol, name, *(f"{run['accuracy']:.1%}" for run in runs), flush=True)


if __name__ == "__main__":
    main()
