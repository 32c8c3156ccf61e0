"""A trained model, for use from Python."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import numpy.typing as npt
import torch

from flashcaps._arrays import Array, as_numpy
from flashcaps._calls import as_texts, in_float32
from flashcaps._data import Collection, Data, naming, store
from flashcaps._libraries import native
from flashcaps._network import Contents, Network
from flashcaps._results import Prediction
from flashcaps._rows import as_file, is_a, is_collection, rows_of

if TYPE_CHECKING:
    from PIL import Image

Input: TypeAlias = "str | os.PathLike[str] | bytes | Array | Image.Image"
Inputs: TypeAlias = "Input | Sequence[Input] | Collection | torch.utils.data.Dataset[Any]"


NativeInput: TypeAlias = Path | bytes | tuple[str, tuple[int, ...], bytes]  # The last is an array.

# Of the inputs that the library is given at once.
PIECE_IMAGES = 512
PIECE_BYTES = 32 << 20


def _for_native(image: Input) -> NativeInput:
    if isinstance(image, str | os.PathLike):
        return Path(image)
    if isinstance(image, np.ndarray | torch.Tensor):
        array = as_numpy(image)
        return array.dtype.str, array.shape, array.tobytes()
    if isinstance(image, bytes):
        return image
    if is_a(image, "PIL.Image", "Image"):
        return as_file(image)
    raise TypeError(
        f"expected a path, a file's bytes, a Pillow image, an array or a tensor, got {type(image).__name__}"
    )


def _pieces(images: Any) -> Iterator[tuple[list[NativeInput], int | None]]:
    """Inputs for the library, few enough to hold at once; and unless one was given alone, the index of the first."""
    is_list = isinstance(images, list | tuple)
    if is_list and not images:
        raise ValueError("there are no images")
    if not is_collection(images) or (is_list and len(images) == 1):
        yield [_for_native(images[0] if is_list else images)], None
        return
    piece: list[NativeInput] = []
    size = 0
    progress = native().Progress("image", len(images))
    for count, image in enumerate(images if is_list else (x for x, _ in rows_of(images, "images")), 1):
        piece.append(given := _for_native(image))
        size += 0 if isinstance(given, Path) else len(given if isinstance(given, bytes) else given[2])
        if len(piece) == PIECE_IMAGES or size >= PIECE_BYTES or count == len(images):
            yield piece, count - len(piece)
            piece, size = [], 0
            progress.advance(count)


class Model:
    """What `load` gives. Several threads may use one at once.

    Its methods take one input or a list of them: the path of an image file, a folder or a file of arrays; an image
    file's bytes; a Pillow image; or an array or tensor of one image or of many. They also take a Dataset, a pandas
    table of paths or a Hugging Face data set. Colour arrays are RGB. Images are prepared as in training.
    Integers of 8 bits run to 255, and floats to 1 or, if they pass 2, to 255. The order of the axes is recognised from
    the shape, or given as `axes`, such as "nchw" or "hwc". An image that cannot be read is an error.
    A model of signals takes arrays of one signal or of many in their own units, and the paths of their files.

    Attributes:
        classes: The class names. There are none if it was trained without labels. For numbers they name the
            columns, and for masks the values.
        task: "label", "labels", "numbers", "masks", "anomalies", or "none" if it was trained without labels.
    """

    def __init__(self, source: str | os.PathLike[str] | Contents, device: str, batch_size: int) -> None:
        with torch.inference_mode(False):
            self._loaded = native().Model(source, device, batch_size)
        self._device, self._batch_size = device, batch_size
        self._folds = Path(source).resolve() if self._loaded.has_folds and not isinstance(source, tuple) else None
        self.classes: list[str] = self._loaded.classes
        self.task: str = self._loaded.task

    def __reduce__(self) -> tuple[type, tuple[Path | Contents, str, int]]:
        return Model, (self._folds or self._loaded.contents, self._device, self._batch_size)

    def module(self) -> Network:
        """A copy of it as a `torch.nn.Module`, on the CPU and in eval mode."""
        with torch.inference_mode(False):
            return Network(self._loaded.contents).eval()

    def predict(self, images: Inputs, topk: int = 5, *, axes: str | None = None) -> list[Prediction]:
        """A prediction for each image, in order, with its `topk` best scores."""
        if topk < 1:
            raise ValueError(f"topk must be at least 1, got {topk}")
        reading = as_texts({"axes": axes})
        predictions: list[Prediction] = []
        for piece in _pieces(images):
            text, masks = self._loaded.predict(*piece, reading, topk)
            rows = json.loads(text)
            for row, mask in zip(rows, masks, strict=False):
                row["mask"] = mask.numpy()
            predictions += rows
        return predictions

    def embed(self, images: Inputs, features: str | None = None, *, axes: str | None = None) -> npt.NDArray[np.float32]:
        """A row for each image, as `flashcaps embed` writes it. `features` is "capsules" or "global"."""
        reading = as_texts({"axes": axes})
        return as_numpy(torch.cat([self._loaded.embed(*piece, reading, features) for piece in _pieces(images)]))


def load(model: str | os.PathLike[str], *, device: str | torch.device = "auto", batch_size: int = 128) -> Model:
    """Open a .safetensors file, a run folder, or a folder of folds, which predicts by the mean of its models.

    Raises:
        OSError: It cannot be read.
        ValueError: It is not a model, or is damaged.
    """
    if batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, got {batch_size}")
    return Model(model, str(device), batch_size)


def evaluate(
    model: str | os.PathLike[str] | Model | Network,
    data: Data,
    *,
    split: str | None = None,
    limit: int | None = None,
    pairs: bool = False,
    robustness: bool = False,
    probes: bool = False,
    strict: bool = False,
    predictions: bool = False,
    curves: bool = False,
    **reading: str,
) -> dict[str, Any]:
    """Score a model as `flashcaps eval` does.

    Args:
        model: A .safetensors file, a run folder, what `load` gives, or a `Network` as it now is.
        data: As for `train`.
        split, limit, pairs, robustness, probes, strict: As the flags of these names.
        predictions, curves: Add a field of that name, with what the flag writes into a file. `predictions` has a list
            for each column, which `pandas.DataFrame` takes.
        reading: Where things are in the data, such as `images_key`, `labels_key`, `groups_key`, `axes` and `layout`.

    Returns:
        What `--json` prints.
    """
    if limit is not None and limit < 1:
        raise ValueError(f"limit must be at least 1, got {limit}")
    if isinstance(model, Network):
        model = Model(model._contents(), "auto", 128)
    elif isinstance(model, torch.nn.Module):
        raise TypeError(f"expected a flashcaps.Network, got {type(model).__name__}; give the network inside it")
    loaded = (model if isinstance(model, Model) else load(model))._loaded
    stored = store(data, "data", reading, lambda: loaded.geometry_to_keep)
    asked = split, limit or 0, pairs, robustness, probes, strict, predictions, curves
    with in_float32(), naming(stored):
        scores: dict[str, Any] = json.loads(loaded.evaluate(stored.path, as_texts(stored.reading(reading)), *asked))
    if predictions:
        scores["predictions"]["path"] = [stored.in_users_words(path) for path in scores["predictions"]["path"]]
    return scores
