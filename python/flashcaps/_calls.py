"""What the calls into the C++ library have in common."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch


def as_texts(settings: Mapping[str, object]) -> dict[str, bytes]:
    """As they would be typed after --set. None leaves a setting out."""

    def as_text(name: str, value: object) -> bytes:
        if isinstance(value, tuple | list):
            value = ("/" if name == "fold" else "x").join(map(str, value))
        return os.fsencode(value if isinstance(value, os.PathLike) else str(value))

    return {name: as_text(name, value) for name, value in settings.items() if value is not None}


@contextmanager
def in_float32() -> Iterator[None]:
    """Whatever the caller's default type. That and the caller's threads are put back afterwards."""
    dtype, threads = torch.get_default_dtype(), torch.get_num_threads()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(dtype)
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
