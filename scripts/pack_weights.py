"""Packs the first two stages of a trained extractor, in half precision, as weights to ship.

pack_weights.py RUN weights/NAME.safetensors
"""

import argparse
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import save_file

KEPT = ("input.", "extractor.0.", "extractor.1.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    with safe_open(arguments.run / "best.safetensors", "pt") as model:
        names = [name for name in model.keys() if name.startswith(KEPT)]  # noqa: SIM118, since it is no dict
        tensors = {name: model.get_tensor(name).half() for name in names}
        metadata = {key: model.metadata()[key] for key in ("model", "settings", "preprocessing")}
    save_file(tensors, arguments.out, {"flashcaps": "weights", "format_version": "1", **metadata})


if __name__ == "__main__":
    main()
