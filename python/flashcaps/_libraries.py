"""Loads the compiled parts, which work only with the PyTorch that they were built against."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from flashcaps._build import TORCH_VERSION

_REINSTALL = "pip install --force-reinstall --no-deps --no-cache-dir SOURCE"

if torch.__version__.split(".")[:2] != TORCH_VERSION.split("."):
    raise ImportError(
        f"this flashcaps was built for PyTorch {TORCH_VERSION}, and PyTorch {torch.__version__} is installed; "
        f"install torch=={TORCH_VERSION}.*, or the flashcaps wheel for your PyTorch, or build one with: {_REINSTALL}"
    )
try:
    torch.ops.load_library(str(Path(__file__).with_name("libflashcaps_ops.so")))
except OSError as error:
    raise ImportError(
        f"this flashcaps was built against other libraries or another PyTorch; build it again with: {_REINSTALL}"
    ) from error


def native() -> Any:
    """All but the operators. It brings in the image and archive libraries, so it waits until it is needed."""
    return importlib.import_module("flashcaps._native")


def call(name: str, *arguments: object, **keywords: object) -> Any:
    """Call one of our operators. ONNX and torch.func know nothing of them, so they get the plain ones inside it."""
    operator = getattr(torch.ops.flashcaps, name).default
    if torch.compiler.is_dynamo_compiling():
        return operator(*arguments, **keywords)
    if torch.onnx.is_in_onnx_export() or torch._C._are_functorch_transforms_active():
        return plainly(lambda: operator.decompose(*arguments, **keywords))
    return operator(*arguments, **keywords)


def plainly(work: Callable[[], Any]) -> Any:
    """With each fused operator replaced by its definition."""
    with torch._C.DisableTorchFunction():
        return native().with_twins(work)
