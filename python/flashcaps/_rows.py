"""Python's collections of images, as rows: a Dataset, a list, a pandas table or a Hugging Face data set.

Pillow, pandas and `datasets` are optional. Whoever has one of their objects has imported them.
"""

import io
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from flashcaps._arrays import as_numpy

if TYPE_CHECKING:
    from PIL import Image


LABEL_KEYS = ("label", "labels", "target", "class", "y")

THIRD_VALUE = "value 3"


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


def _is_dataset(data: object) -> bool:
    """As opposed to a table, whose cells mean what they would in a file."""
    return not is_a(data, "pandas", "DataFrame") and not is_a(data, "datasets", "Dataset")


def _is_image(value: object) -> bool:
    return os.path.isfile(value) if isinstance(value, str | os.PathLike) else _is_picture(value)


def _is_picture(value: object) -> bool:
    if isinstance(value, np.ndarray | torch.Tensor):
        return value.ndim >= 2
    return isinstance(value, bytes) or is_a(value, "PIL.Image", "Image") or _is_encoded(value)


def _is_encoded(value: object) -> bool:
    """As Hugging Face and its Parquet files store an image."""
    return isinstance(value, Mapping) and value.keys() == {"bytes", "path"}


def _distinct(classes: Iterable[Any]) -> list[Any]:
    """Of a class's several names the first serves, and classes of one name are told apart by their indices."""
    names = [name[0] if isinstance(name, tuple | list) else name for name in classes]
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({index})" for index, name in enumerate(names)]


def _class_names(data: Any) -> dict[str, Any]:
    """For each column that holds indices of classes."""
    if is_a(data, "datasets", "Dataset"):
        return {
            key: _distinct(kind.names)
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
    return dict.fromkeys(LABEL_KEYS, _distinct(data.classes)) if has_names else {}


def index_columns(data: Any) -> dict[str, Any]:
    """The levels of a pandas index that may say something of their rows, such as whose they are."""
    if not (is_a(data, "pandas", "DataFrame") or is_a(data, "pandas", "Series")):
        return {}
    levels = (data.index.get_level_values(level) for level in range(data.index.nlevels))
    # Numbers without a name count rows, and start again where tables were joined.
    named = {
        str(level.name or f"index_{number}_id"): level.to_numpy()
        for number, level in enumerate(levels)
        if level.name or level.dtype.kind not in "iu"
    }
    return {name: values for name, values in named.items() if name not in getattr(data, "columns", ())}


def _items(data: Any) -> Iterator[Any]:
    if is_a(data, "pandas", "DataFrame"):
        data = data.assign(**index_columns(data))
        return iter(data.astype(object).where(data.notna(), None).to_dict("records"))
    if is_a(data, "pandas", "Series"):
        return iter(data)
    if is_a(data, "datasets", "Dataset"):
        # The stored files are smaller than their pixels, and quicker for us to decode.
        image = sys.modules["datasets"].Image
        for key in [key for key, feature in data.features.items() if isinstance(feature, image)]:
            data = data if data.format["type"] == "custom" else data.cast_column(key, image(decode=False))
    return (data[index] for index in range(len(data)))


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic | torch.Tensor):
        return as_numpy(value).tolist()
    return [_plain(part) for part in value] if isinstance(value, list | tuple) else value


def _named(value: object, names: list[Any] | None) -> object:
    if isinstance(value, list):
        return [_named(part, names) for part in value]
    if isinstance(value, float) and value.is_integer() and names is not None:
        value = int(value)
    if names is None or not isinstance(value, int) or value < 0:
        return value
    if value >= len(names):
        raise ValueError(f"the label {value} is no index of the data's {len(names)} classes, which count from 0")
    return names[value]


def _as_lists_of_classes(column: list[Any], names: list[Any] | None, argument: str) -> list[Any]:
    """A Dataset gives several labels as zeros and ones, or as indices. Only the whole column tells which."""
    if not all(isinstance(x, list) and all(isinstance(part, int | float) for part in x) for x in column):
        return column
    values, lengths = {part for x in column for part in x}, set(map(len, column))
    if fractions := [value for value in values if not float(value).is_integer()]:
        raise ValueError(f"{argument} has the label {fractions[0]}; labels are indices of classes, or zeros and ones")
    is_even = len(lengths) == 1 and lengths != {1}
    if is_even and values <= {0, 1} and (names is None or lengths == {len(names)}):
        return [np.flatnonzero(x).tolist() for x in column]
    for index, x in enumerate(column):
        if len(set(x)) < len(x) or min(x, default=0) < 0:
            raise ValueError(
                f"{argument}[{index}] has the labels {x}, which are neither indices of classes, nor a 0 or 1 for each "
                f"of {len(names) if names else 'the'} classes"
            )
    return [[int(part) for part in x] for x in column]


def rows_of(data: Any, argument: str, images_key: str | None = None) -> Iterator[tuple[Any, dict[str, object]]]:
    """Each item's image, as a Path, a file's bytes or an array; and its other columns. `argument` is for messages."""
    if len(data) == 0:
        raise ValueError(f"{argument} has no images")
    for index, item in enumerate(_items(data)):
        if isinstance(item, tuple | list):
            item = dict(zip(("image", "label", THIRD_VALUE), item, strict=False))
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
        yield image, {str(key): value for key, value in columns.items()}


def labelled_rows(
    data: Any, argument: str, images_key: str | None, keep: Callable[[int, Any], dict[str, object]]
) -> list[dict[str, object]]:
    """The rows of a table, with classes by their names. `keep` takes each image with its index, and gives its cells."""
    rows = []
    for index, (image, columns) in enumerate(rows_of(data, argument, images_key)):
        if THIRD_VALUE in columns:
            raise ValueError(
                f"{argument}[{index}] has more than an image and a label; leave the rest out, or name each value, "
                'as in {"image": image, "label": label, "group": patient}'
            )
        # A mask or a file's bytes are no cell of a table.
        if any(_is_picture(columns.get(key)) for key in LABEL_KEYS):
            raise ValueError(f"{argument}[{index}] has an image, such as a mask, where its label belongs")
        cells = {key: x for key, x in columns.items() if not isinstance(x, Mapping) and not _is_picture(x)}
        rows.append(keep(index, image) | {key: _plain(x) for key, x in cells.items() if key.lower() != "path"})
    names = _class_names(data)
    for key in {key for row in rows for key in row} & {*LABEL_KEYS, *names}:
        column: list[Any] = [row.get(key) for row in rows]
        if _is_dataset(data):
            column = _as_lists_of_classes(column, names.get(key), argument)
            if all(isinstance(x, list) and len(x) == 1 for x in column):
                column = [x[0] for x in column]
        for row, value in zip(rows, column, strict=True):
            row[key] = _named(value, names.get(key))
    return rows


def label_separator_of(data: Any, rows: list[dict[str, object]]) -> str | None:
    """The setting that keeps the labels of those rows what they were; None if their text must tell, as in a file."""
    if _is_dataset(data) and any(isinstance(row.get(key), list) for row in rows for key in LABEL_KEYS):
        return "|"
    cells = [row[key] for key in _class_names(data) for row in rows if key in row]
    return "none" if cells and not any(isinstance(cell, list) for cell in cells) else None
