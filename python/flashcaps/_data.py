"""Puts Python's data into the cache, in a folder named after its contents, so that a run on it can be resumed."""

import csv
import hashlib
import io
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np
import numpy.typing as npt
import torch

from flashcaps._arrays import Array, as_numpy
from flashcaps._libraries import native
from flashcaps._rows import is_collection, rows_of


class Collection(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: Any, /) -> Any: ...


FilePath: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = FilePath | Array | Collection | torch.utils.data.Dataset[Any]
Replacement: TypeAlias = str | Callable[[re.Match[str]], str]


@dataclass
class Stored:
    path: FilePath
    names: dict[str, Replacement] = field(
        default_factory=dict
    )  # The user's name for each file, as a pattern and its replacement.
    has_taken_images_key: bool = False

    def in_users_words(self, text: str) -> str:
        for pattern, name in self.names.items():
            text = re.sub(f"(?:{re.escape(str(self.path))}/)?{pattern}", name, text)
        return text


def _holds(file: Path, array: npt.NDArray[Any]) -> bool:
    try:
        stored = np.load(file, mmap_mode="r")
    except (OSError, ValueError, EOFError):
        return False
    same_kind: bool = (stored.dtype, stored.shape) == (array.dtype, array.shape)
    return same_kind and hashlib.sha256(stored.data).digest() == hashlib.sha256(array.data).digest()


def _store_arrays(named: Mapping[str, Any], shown: Mapping[str, str], argument: str) -> Stored:
    arrays: dict[str, Any] = {}
    digest = hashlib.sha256()
    for name, values in named.items():
        array = as_numpy(values)
        # pandas holds text as objects.
        arrays[name] = array = np.ascontiguousarray(np.array(array.tolist()) if array.dtype == object else array)
        if array.dtype == object:
            raise ValueError(f"{shown[name]} must hold numbers or text, with none missing")
        digest.update(f"{name}{array.dtype.str}{array.shape}".encode())
        digest.update(array.data)
    folder: Path = native().cache_folder("arrays") / digest.hexdigest()[:24]
    folder.mkdir(exist_ok=True)
    for name, array in arrays.items():
        # Files of one array each are read in place, where an .npz would be unpacked into a second copy.
        file = folder / f"{name.replace('/', '_')}.npy"
        if not _holds(file, array):
            with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
                np.save(Path(scratch, file.name), array)
                Path(scratch, file.name).replace(file)
    names: dict[str, Replacement] = {
        re.escape(f"{name.replace('/', '_')}.npy"): shown[name].replace("\\", "/") for name in named
    }
    return Stored(folder, names | {re.escape(str(folder)): argument})


def _as_npy(array: npt.NDArray[Any]) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def _row_of_line(argument: str, found: re.Match[str]) -> str:
    return f"{argument}[{int(found[1]) - 2}]"


def _store_rows(splits: Mapping[str, Any], argument: str, images_key: str | None) -> Stored:
    """As a table, beside a file for each image that has none yet. One split may have the name ""."""
    cache: Path = native().cache_folder("arrays")
    digest = hashlib.sha256()
    names: dict[str, Replacement] = {}
    with tempfile.TemporaryDirectory(prefix=".", dir=cache) as scratch:
        folder = Path(scratch)
        for split, data in splits.items():
            shown = f"{argument}[{split!r}]" if split else argument
            stem = re.sub(r"\W", "_", split) or "table"
            rows = []
            for index, (image, columns) in enumerate(rows_of(data, shown, images_key)):
                if isinstance(image, Path):
                    path = str(image.absolute())
                else:
                    # Pictures are recognised by their contents, whatever their extension.
                    path = f"{stem}-{index}.{'png' if isinstance(image, bytes) else 'npy'}"
                    contents = image if isinstance(image, bytes) else _as_npy(image)
                    (folder / path).write_bytes(contents)
                    digest.update(hashlib.sha256(contents).digest())
                cells = {
                    key: json.dumps(x, ensure_ascii=False, default=str) if isinstance(x, list) else x
                    for key, x in columns.items()
                }
                kept = {
                    key: x for key, x in cells.items() if not isinstance(x, bytes | Mapping) and key.lower() != "path"
                }
                rows.append({"path": path, **kept})
            with (folder / f"{stem}.csv").open("w", newline="", encoding="utf-8") as table:
                writer = csv.DictWriter(table, list({key: None for row in rows for key in row}))
                writer.writeheader()
                writer.writerows(rows)
            digest.update(stem.encode() + (folder / f"{stem}.csv").read_bytes())
            if not any(len(row) > 1 for row in rows):
                _drop_table(folder, stem, rows)
            names |= {
                rf"{stem}-(\d+)\.\w+": rf"{shown}[\1]",
                rf"{stem}\.csv, line (\d+)": partial(_row_of_line, shown),
                rf"{stem}\.csv": shown,
            }
        final = cache / digest.hexdigest()[:24]
        # A copy that is there already may have lost files, and another process may be reading it.
        final.mkdir(exist_ok=True)
        for file in sorted(folder.iterdir()):
            _keep(file, final / file.name)
    return Stored(final, names | {re.escape(str(final)): argument}, has_taken_images_key=True)


def _drop_table(folder: Path, stem: str, rows: list[dict[str, object]]) -> None:
    """Images without labels are a plain folder."""
    (folder / f"{stem}.csv").unlink()
    for index, row in enumerate(rows):
        if (path := Path(str(row["path"]))).is_absolute():
            shutil.copyfile(path, folder / f"{stem}-{index}{path.suffix}")


def _keep(file: Path, place: Path) -> None:
    """An equal file stays, so that its image need not be decoded again."""
    if not place.exists() or place.read_bytes() != file.read_bytes():
        file.replace(place)


def _is_images(value: object) -> bool:
    """As opposed to an array, or a nested list of numbers."""
    if not is_collection(value) or (isinstance(value, list | tuple) and not value):
        return False
    first = value[0] if isinstance(value, list | tuple) else None
    if isinstance(first, np.ndarray | torch.Tensor):
        return len({x.shape for x in value}) > 1  # type: ignore[attr-defined]
    return not isinstance(first, list | int | float)


def store(data: Data, argument: str, images_key: str | None = None) -> Stored:
    """`argument` is the user's name for the data."""
    if isinstance(data, str | os.PathLike):
        return Stored(data)
    if isinstance(data, np.ndarray | torch.Tensor) and not is_collection(data):
        return _store_arrays({"images": data}, {"images": argument}, argument)
    if isinstance(data, tuple) and len(data) == 2:
        images, labels = data
        if not _is_images(images):
            shown = {"images": "images", "labels": "labels"}
            return _store_arrays({"images": images, "labels": labels}, shown, argument)
        if len(images) != len(labels):
            raise ValueError(f"{argument} has {len(images)} images and {len(labels)} labels")
        return _store_rows({"": list(zip(images, labels, strict=True))}, "images", None)
    if isinstance(data, Mapping):
        if data and all(isinstance(x, tuple) and len(x) == 2 for x in data.values()):
            raise ValueError(
                f"{argument} has a pair for each split; give its arrays as x_train, y_train, x_test and so on"
            )
        if data and all(
            is_collection(x) and not isinstance(x, list | tuple) and not hasattr(x, "dtype") for x in data.values()
        ):
            return _store_rows({str(split): x for split, x in data.items()}, argument, images_key)
        return _store_arrays(data, {name: f"{argument}[{name!r}]" for name in data}, argument)
    if is_collection(data):
        return _store_rows({"": data}, argument, images_key)
    raise TypeError(
        f"expected {argument} to be a path, images, (images, labels), a map-style Dataset, a table or a dict, "
        f"got {type(data).__name__}"
    )


@contextmanager
def naming(*data: Stored) -> Iterator[None]:
    """Errors then name the user's arguments, and not our copies of them."""
    try:
        yield
    except (ValueError, OSError) as error:
        for stored in data:
            error.args = tuple(stored.in_users_words(x) if isinstance(x, str) else x for x in error.args)
            if isinstance(error, OSError) and error.strerror:
                error.strerror = stored.in_users_words(error.strerror)
        raise
