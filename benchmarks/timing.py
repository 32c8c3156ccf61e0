"""Timing that treats its contestants alike on a machine whose speed wavers."""

import statistics
import time
from collections.abc import Callable

import torch

# PyTorch's cache of compiled graphs ignores ATEN_CPU_CAPABILITY, and a kernel for other vectors corrupts memory.
torch.compiler.config.cache_key_tag = torch.backends.cpu.get_cpu_capability()

Step = Callable[[], object]


def median_seconds(steps: list[Step], least_seconds: float = 1.0) -> list[float]:
    """Each step's median time. They take turns, five times or more, after two turns to warm up."""
    for step in 2 * steps:
        step()
    times: list[list[float]] = [[] for _ in steps]
    deadline = time.perf_counter() + least_seconds
    while len(times[0]) < 5 or time.perf_counter() < deadline:
        for step, own in zip(steps, times, strict=True):
            start = time.perf_counter()
            step()
            own.append(time.perf_counter() - start)
    return [statistics.median(own) for own in times]
