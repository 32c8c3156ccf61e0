"""The embedded sample as arrays, for the examples beside this file."""

import gzip
from pathlib import Path

import numpy as np
import numpy.typing as npt
import torch

SAMPLE = Path(__file__).with_name("fashion-sample")


def read(split: str) -> tuple[npt.NDArray[np.uint8], npt.NDArray[np.uint8]]:
    """Images [count, 28, 28] and labels of "train" or "t10k"."""
    images, labels = (
        gzip.decompress((SAMPLE / f"{split}-{name}-ubyte.gz").read_bytes()) for name in ("images-idx3", "labels-idx1")
    )
    return np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28), np.frombuffer(labels, np.uint8, offset=8)


def tensors(split: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Images [count, 1, 28, 28] in 0..1, and labels [count]."""
    images, labels = map(torch.tensor, read(split))
    return images[:, None] / 255, labels.long()
