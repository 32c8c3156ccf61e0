"""Puts Python's data into the cache, in a folder named after its contents, so that a run on it can be resumed."""

import csv
import hashlib
import io
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, Protocol, TypeAlias, TypeGuard

import numpy as np
import numpy.typing as npt
import torch

from flashcaps._arrays import Array, as_numpy
from flashcaps._libraries import native
from flashcaps._rows import index_columns, is_collection, label_separator_of, labelled_rows


class Collection(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: Any, /) -> Any: ...


FilePath: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = FilePath | Array | Collection | torch.utils.data.Dataset[Any]
Replacement: TypeAlias = str | Callable[[re.Match[str]], str]
Geometry: TypeAlias = tuple[int, int, str]  # The height, width and `resize` to which large images are shrunk.

CHECKSUMS = "source_sha256"  # The column by which an image keeps its side of a split, whatever it is shrunk to.
LARGE_BYTES = 100_000


@dataclass
class Stored:
    path: FilePath
    names: dict[str, Replacement] = field(
        default_factory=dict
    )  # The user's name for each file, as a pattern and its replacement.
    is_table: bool = False
    label_separator: str | None = None

    def reading(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The user's settings, as they apply to the copy."""
        kept = {name: x for name, x in settings.items() if not (self.is_table and name == "images_key")}
        return kept | {"label_separator": kept.get("label_separator") or self.label_separator}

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


def geometry_in_name(folder: str) -> Geometry | None:
    """Of a folder in which some images are shrunk."""
    found = re.search(r"/[0-9a-f]{24}-(\d+)x(\d+)-([a-z]+)$", folder)
    return (int(found[1]), int(found[2]), found[3]) if found else None


class _ImageFiles:
    """Writes images into a folder, the large ones shrunk, and names that folder after them."""

    def __init__(self, folder: Path, axes: str, geometry: Callable[[], Geometry | None]) -> None:
        self.digest = hashlib.sha256()
        self._folder, self._axes, self._geometry = folder, axes.lower().replace("n", ""), cache(geometry)
        self._suffix = ""

    def name(self) -> str:
        return self.digest.hexdigest()[:24] + self._suffix

    def add(self, stem: str, index: int, image: Any) -> dict[str, object]:
        """Returns the cells that name it in a table."""
        if isinstance(image, Path):
            return {"path": str(image.absolute())}
        # Pictures are recognised by their contents, whatever their extension.
        extension, contents = ("png", image) if isinstance(image, bytes) else ("npy", _as_npy(image))
        checksum = hashlib.sha256(contents)
        self.digest.update(checksum.digest())
        cells = {CHECKSUMS: checksum.hexdigest()} if len(contents) > LARGE_BYTES else {}
        if cells and (shrunk := self._shrunk(contents)):
            extension, contents = "npy", shrunk
        name = f"{stem}-{index}.{extension}"
        (self._folder / name).write_bytes(contents)
        return {"path": name, **cells}

    def _shrunk(self, contents: bytes) -> bytes | None:
        geometry = self._geometry()
        pixels = geometry and native().shrunk_image(contents, self._axes, geometry)
        if geometry is None or pixels is None or 2 * pixels.nbytes > len(contents):
            return None
        self._suffix = "-{}x{}-{}".format(*geometry)
        axes = self._axes or "hwc"
        array = pixels.numpy() if "c" in axes else pixels.numpy()[..., 0]
        return _as_npy(np.ascontiguousarray(array.transpose(["hwc".index(axis) for axis in axes])))


def _store_rows(
    splits: Mapping[str, Any], argument: str, reading: Mapping[str, Any], geometry: Callable[[], Geometry | None]
) -> Stored:
    """As a table, beside a file for each image that has none yet. One split may have the name ""."""
    arrays: Path = native().cache_folder("arrays")
    names: dict[str, Replacement] = {}
    separators = set()
    with tempfile.TemporaryDirectory(prefix=".", dir=arrays) as scratch:
        folder = Path(scratch)
        files = _ImageFiles(folder, reading.get("axes") or "", geometry)
        for split, data in splits.items():
            shown = f"{argument}[{split!r}]" if split else argument
            stem = re.sub(r"\W", "_", split) or "table"
            rows = labelled_rows(data, shown, reading.get("images_key"), partial(files.add, stem))
            separators.add(label_separator_of(data, rows))
            for row in rows:
                row |= {
                    key: json.dumps(x, ensure_ascii=False, default=str) for key, x in row.items() if isinstance(x, list)
                }
            with (folder / f"{stem}.csv").open("w", newline="", encoding="utf-8") as table:
                writer = csv.DictWriter(table, list({key: None for row in rows for key in row}))
                writer.writeheader()
                writer.writerows(rows)
            files.digest.update(stem.encode() + (folder / f"{stem}.csv").read_bytes())
            if all(row.keys() <= {"path", CHECKSUMS} for row in rows):
                _drop_table(folder, stem, rows)
            names |= {
                rf"{stem}-(\d+)\.\w+": rf"{shown}[\1]",
                rf"{stem}\.csv, line (\d+)": partial(_row_of_line, shown),
                rf"{stem}\.csv": shown,
            }
        final = arrays / files.name()
        # A copy that is there already may have lost files, and another process may be reading it.
        final.mkdir(exist_ok=True)
        for file in sorted(folder.iterdir()):
            _keep(file, final / file.name)
    separator = "|" if "|" in separators else "none" if separators == {"none"} else None
    return Stored(final, names | {re.escape(str(final)): argument}, True, separator)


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


def _is_images_and_labels(data: object) -> TypeGuard[Sequence[Any]]:
    """A list of two is such a pair only if it cannot be two images, or two items."""
    if not isinstance(data, tuple | list) or len(data) != 2:
        return False
    if isinstance(data, tuple):
        return True
    images, labels = data
    if isinstance(images, np.ndarray | torch.Tensor) and images.ndim >= 2:
        return np.ndim(labels) == 1 or (np.ndim(labels) == 2 < images.ndim and len(labels) == len(images))
    return (
        is_collection(images)
        and not isinstance(images, tuple)
        and hasattr(labels, "__len__")
        and len(images) == len(labels) > 2
    )


def store(data: Data, argument: str, reading: Mapping[str, Any], geometry: Callable[[], Geometry | None]) -> Stored:
    """`argument` is the user's name for the data, and `reading` has their settings for it.

    `geometry` is asked only if there is a large image.
    """
    if isinstance(data, str | os.PathLike):
        return Stored(data)
    if isinstance(data, np.ndarray | torch.Tensor) and not is_collection(data):
        return _store_arrays({"images": data}, {"images": argument}, argument)
    if _is_images_and_labels(data):
        images, labels = data
        index = index_columns(labels) or index_columns(images)
        if not _is_images(images):
            named = {"images": images, "labels": labels, **index}
            return _store_arrays(named, {name: name for name in named}, argument)
        if len(images) != len(labels):
            raise ValueError(f"{argument} has {len(images)} images and {len(labels)} labels")
        columns = {"image": images, "label": labels, **index}
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        return _store_rows({"": rows}, "images", {**reading, "images_key": "image"}, geometry)
    if isinstance(data, Mapping):
        if data and all(isinstance(x, tuple) and len(x) == 2 for x in data.values()):
            raise ValueError(
                f"{argument} has a pair for each split; give its arrays as x_train, y_train, x_test and so on"
            )
        if data and all(
            is_collection(x) and not isinstance(x, list | tuple) and not hasattr(x, "dtype") for x in data.values()
        ):
            return _store_rows({str(split): x for split, x in data.items()}, argument, reading, geometry)
        return _store_arrays(data, {name: f"{argument}[{name!r}]" for name in data}, argument)
    if is_collection(data):
        return _store_rows({"": data}, argument, reading, geometry)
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
