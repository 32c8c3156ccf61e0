"""The `flashcaps` command of a wheel. It is outside the package, since importing that imports PyTorch."""

import ctypes
import importlib.util
import os
import runpy
import sys
from pathlib import Path

PACKAGES = Path(__file__).parent


def executable_is_enough() -> bool:
    """Whether the executable, which starts several times sooner, would load just what `import torch` does."""
    torch = importlib.util.find_spec("torch")
    if torch is None or torch.origin != str(PACKAGES / "torch/__init__.py"):
        return False
    version = runpy.run_path(str(PACKAGES / "torch/version.py"))
    built_for = runpy.run_path(str(PACKAGES / "flashcaps/_build.py"))["TORCH_VERSION"]
    if not version["__version__"].startswith(f"{built_for}.") or (
        version["cuda"] and not (PACKAGES / "nvidia").exists()
    ):
        return False
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return True
    return False  # Only `import torch` preloads the CUDA libraries that a GPU needs.


def main() -> None:
    if executable_is_enough():
        executable = str(PACKAGES / "flashcaps/bin/flashcaps")
        os.execve(executable, [executable, *sys.argv[1:]], os.environ | {"FLASHCAPS_PYTHON": sys.executable})
    try:
        import flashcaps
    except ImportError as error:
        sys.exit(f"error: {error}")
    flashcaps.main()
