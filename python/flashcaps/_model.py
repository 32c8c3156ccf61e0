"""A trained model, for use from Python."""

import io
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import numpy.typing as npt
import torch

from flashcaps._arrays import Array, as_numpy
from flashcaps._libraries import native
from flashcaps._results import Prediction

if TYPE_CHECKING:
    from PIL import Image

Input: TypeAlias = "str | os.PathLike[str] | bytes | Array | Image.Image"
Inputs: TypeAlias = "Input | Sequence[Input]"


def _as_file(image: "Image.Image") -> bytes:
    """As a lossless file, so that transparency and depth are treated exactly as those of files are."""
    from PIL import ImageOps

    image = ImageOps.exif_transpose(image)
    is_deep = image.mode.startswith(("I", "F"))
    file = io.BytesIO()
    if is_deep or image.mode in ("CMYK", "LAB"):
        image.save(file, "TIFF", compression="raw")
    else:
        kept = image.mode in ("1", "L", "LA", "P", "RGB", "RGBA")
        (image if kept else image.convert("RGBA")).save(file, "PNG", compress_level=0)
    return file.getvalue()


def _for_native(image: Input) -> object:
    if isinstance(image, str | os.PathLike):
        return Path(image)
    if isinstance(image, np.ndarray | torch.Tensor):
        array = as_numpy(image)
        return array.dtype.str, array.shape, array.tobytes()
    if isinstance(image, bytes):
        return image
    # Pillow is optional, and whoever has one of its images has imported it.
    if "PIL.Image" in sys.modules and isinstance(image, sys.modules["PIL.Image"].Image):
        return _as_file(image)
    raise TypeError(
        f"expected a path, a file's bytes, a Pillow image, an array or a tensor, got {type(image).__name__}"
    )


def _arguments(images: Inputs, axes: str | None) -> tuple[list[object], dict[str, str]]:
    items: Any = images if isinstance(images, list | tuple) else [images]
    if not items:
        raise ValueError("there are no images")
    return [_for_native(item) for item in items], {"axes": axes} if axes else {}


class Model:
    """What `load` gives. Several threads may use one at once.

    Its methods take one input or a list of them: the path of an image file, a folder or a file of arrays; an image
    file's bytes; a Pillow image; or an array or tensor of one image or of many. Images are prepared as in training.
    Integers of 8 bits run to 255, and floats to 1 or, if they pass 2, to 255. The order of the axes is recognised from
    the shape, or given as `axes`, such as "nchw" or "hwc". An image that cannot be read is an error.

    Attributes:
        classes: The class names. There are none if it was trained without labels.
    """

    def __init__(self, loaded: Any) -> None:
        self._loaded = loaded
        self.classes: list[str] = json.loads(loaded.describe())["classes"]

    def predict(self, images: Inputs, topk: int = 5, *, axes: str | None = None) -> list[Prediction]:
        """A prediction for each image, in order, with its `topk` best scores."""
        if topk < 1:
            raise ValueError(f"topk must be at least 1, got {topk}")
        predictions: list[Prediction] = json.loads(self._loaded.predict(*_arguments(images, axes), topk))
        return predictions

    def embed(self, images: Inputs, features: str | None = None, *, axes: str | None = None) -> npt.NDArray[np.float32]:
        """A row for each image, as `flashcaps embed` writes it. `features` is "capsules" or "global"."""
        return as_numpy(self._loaded.embed(*_arguments(images, axes), features))


def load(model: str | os.PathLike[str], *, device: str | torch.device = "auto", batch_size: int = 128) -> Model:
    """Open a .safetensors file or a run folder.

    Raises:
        OSError: It cannot be read.
        ValueError: It is not a model, or is damaged.
    """
    if batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, got {batch_size}")
    return Model(native().LoadedModel(model, str(device), batch_size))
