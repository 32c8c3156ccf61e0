"""Times whole commands that do little but start."""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

from timing import median_seconds

EXAMPLES = Path(__file__).parent.parent / "examples"


def flashcaps(*arguments: object) -> None:
    subprocess.run(["flashcaps", *map(str, arguments)], capture_output=True, check=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as run:
        flashcaps(
            "train",
            "--model",
            "capsnet",
            "--data",
            EXAMPLES / "fashion-sample",
            "--out",
            run,
            "--steps",
            1,
            "--limit",
            100,
        )
        commands = {
            "--help": partial(flashcaps, "--help"),
            "predict, one image, a full-size capsnet": partial(flashcaps, "predict", run, EXAMPLES / "sneaker.png"),
        }
        for name, seconds in zip(commands, median_seconds(list(commands.values()), 5), strict=True):
            print(f"{seconds:.2f} s  {name}")


if __name__ == "__main__":
    main()
