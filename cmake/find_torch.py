"""Finds the PyTorch to build against, for CMake and for the wheel's metadata.

The wheel is built against the PyTorch that its environment already has, and then requires that version. So installing
never replaces a user's PyTorch.
"""

import re
import subprocess
import sys
from pathlib import Path

LEAST = "torch>=2.11,<3"
# It does not import torch, which takes seconds.
PROBE = """
import importlib.metadata, importlib.util
print(".".join(importlib.metadata.version("torch").split(".")[:2]))
print(importlib.util.find_spec("torch").submodule_search_locations[0])
"""


def find() -> list[str]:
    """Its version, such as 2.14, and its folder; or nothing."""
    # -E looks past pip's build isolation, which works through environment variables.
    for flags in ([], ["-E"]):
        probe = subprocess.run([sys.executable, *flags, "-c", PROBE], capture_output=True, text=True)
        if probe.returncode == 0:
            return probe.stdout.splitlines()
    return []


def get_requires_for_dynamic_metadata(_settings: object) -> list[str]:
    return [] if find() else [LEAST]


def dynamic_metadata(_settings: object, _project: object) -> dict[str, object]:
    """Wheels for different versions of PyTorch differ in their names, as in 0.1.0+torch2.11."""
    (version,) = re.findall(r"project\(flashcaps VERSION ([\d.]+)", Path("CMakeLists.txt").read_text())
    if found := find():
        return {"version": f"{version}+torch{found[0]}", "dependencies": ["numpy", f"torch=={found[0]}.*"]}
    return {"version": version, "dependencies": ["numpy", LEAST]}


def dynamic_wheel(_settings: object) -> dict[str, bool]:
    return {"dependencies": True}


if __name__ == "__main__":
    print(*find(), sep=";", end="")
