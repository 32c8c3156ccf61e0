"""`make docs` writes this file from the code."""

from os import PathLike
from typing import TypedDict


class Settings(TypedDict, total=False):
    """The keywords of `train`, which docs/settings.md explains. None is the default, or no `weights`."""

    label_fraction: float | None
    strict: bool | None
    model: str | None
    weights: str | PathLike[str] | None
    freeze: bool | None
    transfer_rate: float | None
    views: int | None
    cross_fit: bool | None
    unfreeze: int | None
    head_steps: int | None
    epochs: int | None
    steps: int | None
    time: str | float | None
    latency: str | None
    patience: int | None
    batch_size: int | None
    lr: float | None
    warmup: float | None
    weight_decay: float | None
    seed: int | None
    precision: str | None
    fast_conv: bool | None
    image_size: str | int | tuple[int, int] | None
    window: int | None
    resize: str | None
    augment: str | None
    shift: float | None
    erase: float | None
    decoys: float | None
    val_fraction: float | None
    test_fraction: float | None
    fold: str | tuple[int, int] | None
    fold_tests: bool | None
    split_seed: int | None
    limit: int | None
    balance: bool | None
    false_alarms: float | None
    best_metric: str | None
    device: str | None
    threads: int | None
    task: str | None
    ignore_value: str | None
    tile: int | None
    images_key: str | None
    labels_key: str | None
    label_pattern: str | None
    label_separator: str | None
    groups_key: str | None
    group_pattern: str | None
    axes: str | None
    layout: str | None
    backbone: str | None
    width: int | None
    variant: str | None
    blocks: int | None
    depths: int | None
    backbone_precision: str | None
    channels: int | None
    filters: int | None
    stages: int | None
    activation: str | None
    elu_gain: float | None
    batch_norm: bool | None
    muon: bool | None
    stem: str | None
    pyramid: bool | None
    mirror: bool | None
    attention: str | None
    head: str | None
    routed: bool | None
    grid: int | None
    pooling: str | None
    primary_types: int | None
    primary_dims: int | None
    class_dims: int | None
    iterations: int | None
    routing: str | None
    decoder: bool | None
    reconstruction_weight: float | None
    hidden: str | None
    hidden_types: int | None
    coordinates: bool | None
    form: str | None
    code_dims: int | None
    capsules: int | None
    global_weight: float | None
    local_weight: float | None
    prior_weight: float | None
    margin_weight: float | None
