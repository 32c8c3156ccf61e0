"""Records a step of the C++ training loop as a CUDA graph."""

from collections.abc import Callable

import torch


def record(device: str, work: Callable[[], None]) -> Callable[[], None]:
    """Returns what queues the kernels of `work` again."""
    graph = torch.cuda.CUDAGraph()
    # The mode leaves the program's other threads free to use the GPU meanwhile.
    with (
        torch.cuda.device(device),
        torch.cuda.graph(graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"),
    ):
        work()
    # The base class's method runs no Python, so Ctrl-C is left for the loop, which saves the run.
    return super(torch.cuda.CUDAGraph, graph).replay
