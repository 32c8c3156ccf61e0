"""Benchmarks. They fail only where a count or a size is over its limit, since times depend on the machine."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

import capsules
import flashcaps
from flashcaps.check.operators import Route, matrix_inputs, outputs_of, vector_inputs
from flashcaps.check.tables import print_head, print_row

Step = Callable[[], object]

MIB = 2**20
# Those of `flashcaps bench`: the rule, the sizes, and the most launches.
WORKLOADS = {
    "dynamic10": ("dynamic", (128, 1152, 10, 8, 16), 16),
    "dynamic100": ("dynamic", (128, 1152, 100, 8, 16), 16),
    "vb": ("vb", (128, 800, 32), 32),
    "em": ("em", (128, 800, 32), 32),
}
# Of a step of em-capsnet, by the images' side.
MOST_MIB = {28: 2048, 64: 6144}


def routing_step(route: Route, workload: str) -> Step:
    """A forward and backward."""
    rule, sizes, _ = WORKLOADS[workload]
    torch.manual_seed(0)
    inputs = vector_inputs(*sizes) if rule == "dynamic" else matrix_inputs(rule, *sizes)
    leaves = [x.cuda().requires_grad_() for x in inputs]
    seeds = [torch.randn_like(y) for y in outputs_of(route, leaves)]
    return lambda: torch.autograd.grad(outputs_of(route, leaves), leaves, seeds)


def median_seconds(step: Step, calls_at_once: int = 10) -> float:
    """As in a training loop, the host may queue the next call while the GPU works."""
    times = []
    for _ in range(15):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls_at_once):
            step()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / calls_at_once)
    return statistics.median(times)


def peak_mib(step: Step) -> float:
    """Beyond what was allocated before."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return (torch.cuda.max_memory_allocated() - before) / MIB


def launches(step: Step) -> int:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA], acc_events=True) as profile:
        step()
        torch.cuda.synchronize()
    return sum(event.device_type.name == "CUDA" for event in profile.events())


def can_compile() -> bool:
    has_compiler = bool(os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang"))
    if not has_compiler:
        print("Skipped: torch.compile needs a C compiler on CUDA. Install gcc, or name one in CC.")
    return has_compiler


def routing(_device: str) -> list[str]:
    """Against torch.compile of the oracle. Returns what failed."""
    if not can_compile():
        return []
    rows = {}
    for name, (rule, _, _) in WORKLOADS.items():
        ours, oracle = (getattr(library, f"{rule}_routing") for library in (flashcaps, capsules))
        steps = [routing_step(route, name) for route in (ours, torch.compile(oracle, dynamic=False))]
        rows[name] = steps[0], [median_seconds(step) for step in steps], [peak_mib(step) for step in steps]
    failures = []
    print_head("Workload", "flashcaps", "torch.compile", "Speed", "Memory", "Launches")
    # Last, since launches are slower once the profiler has run.
    for name, (step, times, peaks) in rows.items():
        count = launches(step)
        both = (f"{1e3 * seconds:.2f} ms, {peak:.0f} MiB" for seconds, peak in zip(times, peaks, strict=True))
        print_row(name, *both, f"{times[1] / times[0]:.1f}×", f"1/{peaks[1] / peaks[0]:.1f}", count)
        if not 0 < count <= WORKLOADS[name][2]:
            failures.append(f"the profiler counts {count} launches for {name}")
    return failures


def write_noise(path: Path, shape: tuple[int, ...], **counts: int) -> Path:
    """Random images of ten classes, so many for each split."""
    random = np.random.default_rng(0)
    images = {f"x_{split}": random.integers(256, size=(n, *shape), dtype=np.uint8) for split, n in counts.items()}
    labels = {f"y_{split}": np.arange(n) % 10 for split, n in counts.items()}
    np.savez(path, allow_pickle=False, **images, **labels)
    return path


def training(device: str) -> list[str]:
    """Whole runs, on noise. Returns what failed."""
    failures = []
    print_head("Run", "Takes")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["FLASHCAPS_DATA"] = str(folder / "cache")

        def train(data: Path, model: str, epochs: int) -> list[float]:
            """When each epoch ended."""
            ends: list[float] = []
            out = tempfile.mkdtemp(dir=folder)
            settings = flashcaps.Settings(model=model, epochs=epochs, device=device, val_fraction=0)
            flashcaps.train(data, out=out, on_epoch=lambda row: ends.append(row["seconds"]), quiet=True, **settings)
            return ends

        ends = train(write_noise(folder / "digits.npz", (28, 28), train=60_000), "capsnet", 6)
        print_row("An epoch of capsnet on 60,000 images of 28×28", f"{statistics.median(np.diff(ends)):.2f} s")
        print_row("The first such epoch", f"{ends[0]:.2f} s")

        data = write_noise(folder / "photographs.npz", (32, 32, 3), train=50_000, test=10_000)
        command = [sys.executable, "-m", "flashcaps", "reproduce", "deep-capsnet-cifar10", "--device", device]
        start = time.perf_counter()
        recipe = subprocess.run([*command, "--data", data], cwd=folder, capture_output=True, text=True)
        print_row("The recipe deep-capsnet-cifar10, as a whole command", f"{time.perf_counter() - start:.1f} s")
        if recipe.returncode != 0:
            failures.append(f"reproduce: {recipe.stderr.splitlines()[-1]}")

        for side, most in MOST_MIB.items():
            data = write_noise(folder / f"{side}.npz", (side, side), train=128)
            for kernels in ("off", "on"):
                torch.ops.flashcaps._use_cuda_kernels(kernels)
                peak = peak_mib(partial(train, data, "em-capsnet", 1))
                run = f"A step of em-capsnet on 128 images of {side}×{side}, with the kernels {kernels}"
                print_row(run, f"{peak:.0f} MiB")
                if peak >= most:
                    failures.append(f"{run} takes over {most} MiB")
    return failures
