"""`flashcaps train` as a function."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Unpack, overload

from flashcaps._calls import as_texts, in_float32
from flashcaps._data import Data, FilePath, Geometry, geometry_in_name, naming, store
from flashcaps._libraries import native
from flashcaps._results import EpochMetrics, FoldsResult, TrainResult
from flashcaps._settings import Settings


def _is_true(answer: Any) -> bool:
    """A logger's own result, such as a loss or a count of bytes, must not end the run."""
    return (answer.item() if getattr(answer, "shape", None) == () else answer) is True


def _kept_geometry(run: Path) -> Geometry | None:
    """Images that are given again must be shrunk as they were at first."""
    has_folds = (run / "folds.json").exists()
    stored = json.loads((run / ("folds.json" if has_folds else "config.json")).read_text(encoding="utf-8"))
    settings = stored["settings"] if has_folds else stored
    return geometry_in_name(settings["data"]) or geometry_in_name(settings.get("unlabeled") or "")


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
            `weights=None` means no weights.

    Returns:
        What `--json` prints: a `TrainResult`, or for folds a `FoldsResult`.

    Raises:
        OSError: A file cannot be read or written.
        ValueError: The settings or the data are wrong, or training diverges.
    """
    # Elsewhere None leaves a setting out, but a run that resumes has its weights already.
    if settings.get("weights", "") is None and resume is None:
        settings["weights"] = "none"

    def geometry() -> Geometry | None:
        with in_float32():
            return _kept_geometry(Path(resume)) if resume else native().geometry_to_keep(as_texts(settings), config)

    given = {name: x for name, x in {"data": data, "unlabeled": unlabeled}.items() if x is not None}
    stored = {name: store(x, name, settings, geometry) for name, x in given.items()}
    asked = stored["data"].reading(settings) if "data" in stored and not resume else settings
    texts = as_texts({**asked, **{name: x.path for name, x in stored.items()}})
    if resume and "data" in stored and stored["data"].is_table:
        texts.pop("images_key", None)
    callback = None if on_epoch is None else lambda metrics: _is_true(on_epoch(json.loads(metrics)))
    with in_float32(), naming(*stored.values()):
        return json.loads(native().train(texts, config, out, resume, result, quiet, folds, callback))
