"""`flashcaps train` as a function."""

import json
from collections.abc import Callable
from typing import Any, Unpack, overload

from flashcaps._calls import as_texts, in_float32
from flashcaps._data import Data, FilePath, naming, store
from flashcaps._libraries import native
from flashcaps._results import EpochMetrics, FoldsResult, TrainResult
from flashcaps._settings import Settings


def _is_true(answer: Any) -> bool:
    """A logger's own result, such as a loss or a count of bytes, must not end the run."""
    return (answer.item() if getattr(answer, "shape", None) == () else answer) is True


@overload
def train(
    data: Data | None = None,
    *,
    out: FilePath | None = None,
    config: FilePath | None = None,
    resume: FilePath | None = None,
    result: FilePath | None = None,
    unlabeled: Data | None = None,
    on_epoch: Callable[[EpochMetrics], bool | None] | None = None,
    quiet: bool = False,
    folds: None = None,
    **settings: Unpack[Settings],
) -> TrainResult: ...
@overload
def train(
    data: Data | None = None,
    *,
    out: FilePath | None = None,
    config: FilePath | None = None,
    resume: FilePath | None = None,
    result: FilePath | None = None,
    unlabeled: Data | None = None,
    on_epoch: Callable[[EpochMetrics], bool | None] | None = None,
    quiet: bool = False,
    folds: int,
    **settings: Unpack[Settings],
) -> FoldsResult: ...
def train(
    data: Data | None = None,
    *,
    out: FilePath | None = None,
    config: FilePath | None = None,
    resume: FilePath | None = None,
    result: FilePath | None = None,
    unlabeled: Data | None = None,
    on_epoch: Callable[[EpochMetrics], bool | None] | None = None,
    quiet: bool = False,
    folds: int | None = None,
    **settings: Unpack[Settings],
) -> Any:
    """Train as the command does. Ctrl-C saves the run, then raises KeyboardInterrupt.

    Args:
        data: A path or known name; `(images, labels)`; images alone; a dict of arrays with the keys of an .npz file,
            such as x_train and y_train; a map-style Dataset, a pandas table of paths or a Hugging Face data set; or a
            dict of those by split. Colour arrays are RGB.
        out, config, resume, result, unlabeled, quiet, folds: As the flags of these names.
        on_epoch: Gets each epoch's metrics. If it returns True, the run ends there, with its report.
        settings: Any key of `Settings`, such as `epochs=5`, `time="2m"` or `image_size=(56, 28)`.

    Returns:
        What `--json` prints: a `TrainResult`, or for folds a `FoldsResult`.

    Raises:
        OSError: A file cannot be read or written.
        ValueError: The settings or the data are wrong, or training diverges.
    """
    images_key = settings.get("images_key")
    given = {name: x for name, x in {"data": data, "unlabeled": unlabeled}.items() if x is not None}
    stored = {name: store(x, name, images_key) for name, x in given.items()}
    texts = as_texts({**settings, **{name: x.path for name, x in stored.items()}})
    if "data" in stored and stored["data"].has_taken_images_key:
        texts.pop("images_key", None)
    callback = None if on_epoch is None else lambda metrics: _is_true(on_epoch(json.loads(metrics)))
    with in_float32(), naming(*stored.values()):
        return json.loads(native().train(texts, config, out, resume, result, quiet, folds, callback))
