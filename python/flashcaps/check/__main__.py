"""Checks flashcaps on a GPU, and times it. It needs no data and no network."""

import argparse
import os
import sys
import time

import torch

from flashcaps.check import backbone, commands, layers, operators, speed

PARTS = {
    "commands": commands.check,
    "operators": operators.check,
    "layers": layers.check,
    "backbone": backbone.check,
    "training": speed.training,
    "routing": speed.routing,  # Last, since launches are slower once its profiler has run.
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m flashcaps.check", description=__doc__)
    parser.add_argument("--device", default="cuda", help="cuda[:N]; or cpu, where the operators can be checked")
    parser.add_argument("--only", nargs="+", choices=list(PARTS), default=list(PARTS), help="The parts to run")
    args = parser.parse_args()
    if args.device == "cpu":
        args.only = ["operators"]
    elif not torch.cuda.is_available():
        sys.exit("error: this PyTorch sees no GPU; for the cause, run: flashcaps bench --device cuda")
    else:
        torch.cuda.set_device(torch.device(args.device).index or 0)
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    os.environ["FLASHCAPS_CUDA_KERNELS"] = "host" if args.device == "cpu" else "on"
    start = time.perf_counter()
    failures = []
    for part in filter(args.only.__contains__, PARTS):
        print(f"\n## {part}\n", flush=True)
        failures += PARTS[part](args.device)
    print(f"\n{len(failures)} checks failed, in {time.perf_counter() - start:.0f} s")
    sys.exit("\n".join(f"error: {failure}" for failure in failures) or 0)


if __name__ == "__main__":
    main()
