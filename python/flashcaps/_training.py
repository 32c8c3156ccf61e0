"""`flashcaps train` as a function."""

import hashlib
import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias, Unpack

import numpy as np
import numpy.typing as npt
import torch

from flashcaps._arrays import Array, as_numpy
from flashcaps._libraries import native
from flashcaps._results import TrainResult
from flashcaps._settings import Settings

FilePath: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = FilePath | Array | tuple[Array, Array | npt.ArrayLike] | Mapping[str, Array | npt.ArrayLike]


def _holds(file: Path, array: npt.NDArray[Any]) -> bool:
    try:
        stored = np.load(file, mmap_mode="r")
    except (OSError, ValueError, EOFError):
        return False
    same_kind: bool = (stored.dtype, stored.shape) == (array.dtype, array.shape)
    return same_kind and hashlib.sha256(stored.data).digest() == hashlib.sha256(array.data).digest()


def _as_path(data: Data) -> FilePath:
    """Arrays go to a folder in the cache that is named after their contents, so that the run can be resumed."""
    if isinstance(data, str | os.PathLike):
        return data
    named: Mapping[str, Any]
    if isinstance(data, np.ndarray | torch.Tensor):
        named = {"images": data}
    elif isinstance(data, tuple) and len(data) == 2:
        named = {"images": data[0], "labels": data[1]}
    elif isinstance(data, Mapping):
        named = data
    else:
        raise TypeError(f"expected a path, images, (images, labels) or a dict of arrays, got {type(data).__name__}")
    arrays: dict[str, Any] = {}
    digest = hashlib.sha256()
    for name, values in named.items():
        array = as_numpy(values)
        # pandas holds text as objects.
        arrays[name] = array = np.ascontiguousarray(np.array(array.tolist()) if array.dtype == object else array)
        if array.dtype == object:
            raise ValueError(f"{name} must hold numbers or text, with none missing")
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
    return folder


def _as_text(name: str, value: object) -> bytes:
    if isinstance(value, tuple | list):
        value = ("/" if name == "fold" else "x").join(map(str, value))
    return os.fsencode(value if isinstance(value, os.PathLike) else str(value))


def train(
    data: Data | None = None,
    *,
    out: FilePath | None = None,
    config: FilePath | None = None,
    resume: FilePath | None = None,
    result: FilePath | None = None,
    unlabeled: Data | None = None,
    **settings: Unpack[Settings],
) -> TrainResult:
    """Train as the command does. Ctrl-C saves the run, then raises KeyboardInterrupt.

    Args:
        data: A path or known name; `(images, labels)`; images alone; or a dict of arrays with the keys of an .npz
            file, such as x_train, y_train, x_test and y_test.
        out, config, resume, result, unlabeled: As the flags of these names.
        settings: Any key of `Settings`, such as `epochs=5`, `time="2m"` or `image_size=(56, 28)`.

    Returns:
        What `--json` prints: the `run` folder, `steps`, the `best` epoch's metrics, and the `report`.

    Raises:
        OSError: A file cannot be read or written.
        ValueError: The settings or the data are wrong, or training diverges.
    """
    paths = {name: _as_path(x) for name, x in {"data": data, "unlabeled": unlabeled}.items() if x is not None}
    texts = {name: _as_text(name, value) for name, value in {**settings, **paths}.items() if value is not None}
    threads = torch.get_num_threads()
    try:
        summary: TrainResult = json.loads(native().train(texts, config, out, resume, result))
    finally:
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
    return summary
