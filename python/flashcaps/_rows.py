"""Python's collections of images, as rows: a Dataset, a list, a pandas table or a Hugging Face data set.

Pillow, pandas and `datasets` are optional. Whoever has one of their objects has imported them.
"""

import io
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from flashcaps._arrays import as_numpy

if TYPE_CHECKING:
    from PIL import Image


def is_a(value: object, module: str, kind: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], kind))


def as_file(image: "Image.Image") -> bytes:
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


def is_collection(value: object) -> bool:
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "OU":
        return True  # Of paths, as a pandas column gives them.
    if isinstance(value, torch.utils.data.IterableDataset):
        return False
    is_plain = isinstance(value, str | bytes | np.ndarray | torch.Tensor | Mapping)
    return not is_plain and hasattr(value, "__len__") and hasattr(value, "__getitem__")


def _is_image(value: object) -> bool:
    if isinstance(value, str | os.PathLike):
        return os.path.isfile(value)
    if isinstance(value, np.ndarray | torch.Tensor):
        return value.ndim >= 2
    return isinstance(value, bytes) or is_a(value, "PIL.Image", "Image") or _is_encoded(value)


def _is_encoded(value: object) -> bool:
    """As Hugging Face and its Parquet files store an image."""
    return isinstance(value, Mapping) and value.keys() == {"bytes", "path"}


def _class_names(data: Any) -> dict[str, Any]:
    """For each column that holds indices of classes."""
    if is_a(data, "datasets", "Dataset"):
        return {
            key: kind.names
            for key, feature in data.features.items()
            if hasattr(kind := getattr(feature, "feature", feature), "names")
        }
    if isinstance(data, torch.utils.data.Subset):
        return _class_names(data.dataset)
    if isinstance(data, torch.utils.data.ConcatDataset):
        first, *others = map(_class_names, data.datasets)
        if any(other != first for other in others):
            raise ValueError("the parts of a ConcatDataset have different classes, so their indices do not agree")
        return first
    # A transform of the targets makes them other classes.
    has_names = hasattr(data, "classes") and not getattr(data, "target_transform", None)
    return {key: list(data.classes) for key in ("label", "labels", "target", "class", "y")} if has_names else {}


def _items(data: Any) -> Iterator[Any]:
    if is_a(data, "pandas", "DataFrame"):
        return iter(data.astype(object).where(data.notna(), None).to_dict("records"))
    if is_a(data, "pandas", "Series"):
        return iter(data)
    if is_a(data, "datasets", "Dataset"):
        # The stored files are smaller than their pixels, and quicker for us to decode.
        image = sys.modules["datasets"].Image
        for key in [key for key, feature in data.features.items() if isinstance(feature, image)]:
            data = data if data.format["type"] == "custom" else data.cast_column(key, image(decode=False))
    return (data[index] for index in range(len(data)))


def _cell(value: object, names: Any, takes_multi_hot: bool = False) -> object:
    if takes_multi_hot and isinstance(value, list | tuple) and names is not None and len(value) == len(names):
        value = np.array(value)
    if isinstance(value, np.ndarray | np.generic | torch.Tensor):
        array = as_numpy(value)
        is_multi_hot = (
            array.ndim == 1 and len(array) > 1 and array.dtype.kind in "biuf" and np.isin(array, (0, 1)).all()
        )
        # A Dataset gives several labels as zeros and ones, where a table lists them.
        value = np.flatnonzero(array).tolist() if is_multi_hot and takes_multi_hot else array.tolist()
    if isinstance(value, list | tuple):
        return [_cell(part, names) for part in value]
    if names is None or not isinstance(value, int) or value < 0:
        return value
    if value >= len(names):
        raise ValueError(f"the label {value} is no index of the data's {len(names)} classes, which count from 0")
    return names[value]


def rows_of(data: Any, argument: str, images_key: str | None = None) -> Iterator[tuple[Any, dict[str, object]]]:
    """Each item's image, as a Path, a file's bytes or an array; and its other columns. `argument` is for messages."""
    if len(data) == 0:
        raise ValueError(f"{argument} has no images")
    names = _class_names(data)
    is_dataset = not is_a(data, "pandas", "DataFrame") and not is_a(data, "datasets", "Dataset")
    for index, item in enumerate(_items(data)):
        if isinstance(item, tuple | list):
            item = dict(zip(("image", "label"), item, strict=False))
        columns = dict(item) if isinstance(item, Mapping) and not _is_encoded(item) else {"image": item}
        if not images_key:
            # An item may also have a mask or a map of depths.
            keys = [key for key, value in columns.items() if _is_image(value)]
            images_key = min(
                keys, key=lambda key: str(key).lower() not in ("image", "img", "pixel_values"), default=None
            )
        if images_key not in columns:
            shown = {
                key: value if isinstance(value, str | os.PathLike) else type(value).__name__
                for key, value in columns.items()
            }
            raise ValueError(f"{argument}[{index}] has no image, nor the path of a file that exists: {shown}")
        image = columns.pop(images_key)
        if _is_encoded(image):
            image = image["bytes"] or image["path"]
        if isinstance(image, str | os.PathLike):
            image = Path(image)
        elif is_a(image, "PIL.Image", "Image"):
            image = as_file(image)
        elif isinstance(image, np.ndarray | torch.Tensor):
            image = as_numpy(image)
        elif not isinstance(image, bytes):
            raise ValueError(f"{argument}[{index}] has {type(image).__name__} where its image belongs")
        yield image, {str(key): _cell(value, names.get(key), is_dataset) for key, value in columns.items()}
