"""Checks that each folder of src/ includes only from itself and from those before it."""

import re
import sys
from pathlib import Path

SOURCES = Path(__file__).resolve().parent.parent / "src"
LAYERS = "flashcaps base kernels ops io data config devices nn tasks models store search eval train report api".split()  # noqa: SIM905
# So that a model can predict without the code that trains one.
PREDICTING = ("api/loaded_model", "api/predictor", "api/inputs")


def layer_of(name: str) -> int:
    """A task with a folder of its own also owns its network, its fit and its pictures."""
    folder, *rest = name.split("/")
    return LAYERS.index("report" if folder == "tasks" and len(rest) > 1 else folder)


faults = [
    f"src/{name} includes from {folder}/"
    for path in sorted(SOURCES.glob("*/**/*.*"))
    for name in [path.relative_to(SOURCES).as_posix()]
    for folder in re.findall(r'^#include "(\w+)/', path.read_text(), re.MULTILINE)
    if (folder in LAYERS and LAYERS.index(folder) > layer_of(name))
    or (folder == "train" and name.startswith(PREDICTING))
]
sys.exit("\n".join(faults) or 0)
