"""What the package's functions return. Each is the JSON that the command prints with `--json`."""

from typing import Any, NotRequired, TypedDict

import numpy.typing as npt


class Prediction(TypedDict):
    """Of one image. `scores` has the best classes, best first, and `probabilities` the same classes.

    `unknown` says whether the image is unlike all that the model learnt from. It and `probabilities` are None if the
    model had no validation images to fit them on. Where an image may have several, `labels` has them, the best first.

    Other tasks have their own fields in place of those. Numbers have `values` and 90% `intervals`, by column. Anomalies
    have an `anomaly_score`, and are `anomalous` above 1. Masks have the `mask` itself, at the image's size and in the
    values of the training masks, and each value's `shares` of it.
    """

    path: str
    label: str
    labels: NotRequired[list[str]]
    scores: dict[str, float]
    probabilities: dict[str, float] | None
    unknown: bool | None
    values: NotRequired[dict[str, float]]
    intervals: NotRequired[dict[str, list[float]]]
    anomaly_score: NotRequired[float]
    anomalous: NotRequired[bool]
    mask: NotRequired[npt.NDArray[Any]]
    shares: NotRequired[dict[str, float]]


class EpochMetrics(TypedDict):
    """A row of metrics.csv. It also has a key for each term of the loss."""

    epoch: int
    step: int
    lr: float
    loss: float
    accuracy: NotRequired[float]
    val_loss: NotRequired[float]
    val_accuracy: NotRequired[float]
    val_balanced_accuracy: NotRequired[float | None]
    val_f1: NotRequired[float | None]
    val_auc: NotRequired[float | None]
    val_average_precision: NotRequired[float]
    seconds: float


class TransferredLayers(TypedDict):
    """The layers that came from the first weights, those that were left there, and those that started anew."""

    loaded: list[str]
    left: list[str]
    new: list[str]


class TrainResult(TypedDict):
    """Of a finished run. `best` is the epoch that validation chose, and `result` any record that was asked for.

    `cross_validation` has the `folds`, `count`, `accuracy` and `accuracy_interval` of a head that was cross-validated.
    `changes` compares it with the model that it went on from.
    `scores` are the held-out ones of numbers, masks or anomalies.
    """

    run: str
    device: str
    steps: int
    best: EpochMetrics
    weights: NotRequired[TransferredLayers]
    cross_validation: NotRequired[dict[str, Any]]
    scores: NotRequired[dict[str, Any]]
    changes: NotRequired[dict[str, Any]]
    result: NotRequired[dict[str, Any]]
    report: str


class FoldsResult(TypedDict):
    """Of a cross-validation. `metrics` has each one's `mean`, `std` and `values` over the folds.

    `pooled` are the scores of all held-out predictions together. `predictions` and `suspects` are the paths of tables.
    """

    run: str
    folds: list[TrainResult]
    metrics: dict[str, dict[str, Any]]
    pooled: dict[str, Any]
    predictions: str
    suspects: str | None
    report: str
