"""Joins the process group that the C++ training loop then uses."""

import os
import sys

import torch
import torch.distributed as dist


def join_ranks(url: str | None) -> str:
    """Returns the group's name. RANK and WORLD_SIZE come from torchrun, or from whatever else starts the ranks."""
    if not {"RANK", "WORLD_SIZE"} <= os.environ.keys():
        raise ValueError("--dist-url needs RANK and WORLD_SIZE in the environment")
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if not 0 <= rank < size:
        raise ValueError(f"RANK must be from 0 to WORLD_SIZE - 1, got {rank} of {size}")
    backend = "gloo"
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", rank)) % torch.cuda.device_count())
        backend = "cpu:gloo,cuda:nccl"
    if dist.is_torchelastic_launched() and os.environ.get("OMP_NUM_THREADS") == "1":
        # torchrun sets that, which would leave most cores idle.
        torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // int(os.environ["LOCAL_WORLD_SIZE"])))
    dist.init_process_group(backend, url, rank=rank, world_size=size)
    return str(dist.distributed_c10d._get_default_group().group_name)


def leave_ranks(exit_code: int) -> None:
    """After a failure it ends the process, since NCCL's clean-up would wait for the other ranks for ever."""
    if not dist.is_initialized():
        return
    if exit_code != 0:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(exit_code)
    dist.destroy_process_group()
