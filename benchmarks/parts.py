"""Splits a capsnet training step in fp32 into parts, and prints how near each comes to the machine's peak."""

import json
import math
import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import cast

import torch
from torch.autograd.profiler_util import FunctionEvent

import flashcaps
from baseline import conv_inputs, keep_freed_pages, operator_step, routing_inputs
from flashcaps import _native  # type: ignore[attr-defined]
from timing import Step

SAMPLE = Path(__file__).parent.parent / "examples" / "fashion-sample"
PEAK_PROGRAM = Path(flashcaps.__file__).parent.parent / "benchmarks" / "flashcaps_peak"
PLANES = {6: 36, 8: 64, 10: 121, 12: 196}
ROUNDS = 15


def shapes_of(event: FunctionEvent) -> list[list[int]]:
    return cast(list[list[int]], event.input_shapes)


def convolution(event: FunctionEvent) -> tuple[str, float]:
    """A part's name and its multiply-adds. They count the matrix products alone, not the transforms."""
    backward = event.name.endswith("backward")
    (batch, channels, side, _), (outputs, _, kernel, _) = shapes_of(event)[backward : backward + 2]
    stride, padding, _, tile = event.concrete_inputs[3 + backward : 7 + backward]
    out_side = (side + 2 * padding - kernel) // stride + 1
    name = f"{kernel}×{kernel} convolution, {channels} to {outputs} channels"
    if tile == 0:
        return name, batch * out_side**2 * kernel**2 * channels * outputs
    tiles = batch * math.ceil(out_side / (tile - math.ceil(kernel / stride) + 1)) ** 2
    return name, (1 + backward) * PLANES[tile] * tiles * stride**2 * channels * outputs


def routing(event: FunctionEvent) -> tuple[str, float]:
    """For three iterations: a first sweep, two that compute each vote once more, and in the backward the gradients."""
    backward = event.name.endswith("backward")
    (batch, _, _), (children, parents, out_dims, in_dims) = shapes_of(event)[3 * backward :][:2]
    vote = in_dims * out_dims
    each = 4 * vote + 10 * out_dims if backward else 3 * vote + 4 * out_dims
    return f"routing to {parents} classes", batch * children * parents * each


def part_of(event: FunctionEvent) -> tuple[str, float] | None:
    if event.name.startswith("flashcaps::_conv2d_"):
        return convolution(event)
    if event.name.startswith("flashcaps::_dynamic_routing_"):
        return routing(event)
    if event.name in ("aten::mm", "aten::addmm"):
        (rows, depth), (_, columns) = [shape for shape in shapes_of(event) if len(shape) == 2]
        return "decoder's matrix products", rows * depth * columns
    return None


def profile_parts(step: Step) -> dict[str, tuple[float, float]]:
    """Each part's seconds and multiply-adds in one step."""
    for _ in range(3):
        step()
    with torch.profiler.profile(record_shapes=True) as profile:
        for _ in range(ROUNDS):
            step()
    calls = defaultdict(list)
    for event in profile.events() or []:
        if part := part_of(event):
            calls[part[0], event.name, str(shapes_of(event))].append((event.cpu_time / 1e6, part[1]))
    parts: dict[str, tuple[float, float]] = defaultdict(lambda: (0, 0))
    for (name, *_), timed in calls.items():
        seconds, work = statistics.median_low(timed)
        parts[name] = parts[name][0] + seconds, parts[name][1] + work
    return parts


def print_parts(parts: dict[str, tuple[float, float]], peak: float) -> None:
    for name, (seconds, work) in parts.items():
        gflop = 2 * work / 1e9
        print(f"| {name} | {1e3 * seconds:.1f} ms | {gflop:.1f} | {gflop / seconds / peak:.0%} |")


def capsnet_step() -> Step:
    with tempfile.TemporaryDirectory() as run:
        command = ["flashcaps", "train", "--model", "capsnet", "--data", str(SAMPLE), "--out", run, "--steps", "1"]
        subprocess.run(command, check=True, capture_output=True)
        classifier = _native.Model(run)
    images, labels = torch.rand(128, 1, 28, 28), torch.randint(10, (128,))
    return lambda: torch.stack(list(classifier.losses(images, labels).values())).sum().backward()


def main() -> None:
    keep_freed_pages()
    peak = float(subprocess.check_output(PEAK_PROGRAM))
    print(f"Peak: {peak:.0f} GFLOP/s\n\n| Part | Time | GFLOP | Share of the peak |\n" + "| --- " * 4 + "|")
    (whole,) = json.loads(subprocess.check_output(["flashcaps", "bench", "capsnet", "--precision", "fp32", "--json"]))
    print_parts(profile_parts(capsnet_step()), peak)
    for name in ("optimiser", "data"):
        print(f"| {name} | {1e3 * whole['parts'][name]:.1f} ms | | |")
    print(f"| the whole step | {1e3 * whole['seconds']:.1f} ms | | |")

    conv3x3 = conv_inputs(64, 256, 16, 256, 3, torch.channels_last, bf16=False)
    print_parts(profile_parts(operator_step(lambda *x: torch.ops.flashcaps._conv2d(*x, 1, 1, 2), conv3x3)), peak)
    print_parts(profile_parts(operator_step(flashcaps.dynamic_routing, routing_inputs(100))), peak)


if __name__ == "__main__":
    main()
