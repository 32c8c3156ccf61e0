"""Times a model's forward pass in flashcaps, ONNX Runtime and OpenVINO, and DINOv2-small's in eager PyTorch.

    python benchmarks/backbone.py RUN [--avx2] [--batch N]

It needs the `openvino` package. `--avx2` holds all to AVX2 but ONNX Runtime, which has no such switch and is left out.
"""

import argparse
import importlib
import json
import multiprocessing
import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import torch
from torch import Tensor

import script
from baseline import keep_freed_pages
from flashcaps._libraries import native
from flashcaps._onnx import export_onnx
from timing import median_seconds

AVX2 = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
ROUNDS = 5
Forward = Callable[[Tensor], object]
LOADED: list[Forward] = []  # In a contestant's own process.


def ours(run: Path) -> Forward:
    forward: Forward = native().Model(run).forward
    return forward


def eager(in_bf16: bool) -> Forward:
    return partial(script.tokens, in_bf16=in_bf16)


def runtime(exported: bytes) -> Forward:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(exported, options)
    return lambda images: session.run(None, {"images": images.numpy()})


def openvino(exported: bytes, precision: str, shape: list[int]) -> Forward:
    core: Any = importlib.import_module("openvino").Core()
    model = core.read_model(exported, b"")
    model.reshape(shape)
    hints = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": torch.get_num_threads()}
    compiled = core.compile_model(model, "CPU", hints)
    return lambda images: compiled(images.numpy())


@cache
def scores_alone(run: Path, in_int8: bool) -> bytes:
    """Without the maps and the other outputs, which would only slow a rival."""
    whole = onnx.shape_inference.infer_shapes(onnx.load_from_string(export_onnx(run, in_int8)))
    return bytes(onnx.utils.Extractor(whole).extract_model(["images"], ["scores"]).SerializeToString())


def start(make: Callable[[], Forward]) -> None:
    keep_freed_pages()  # As the command does.
    LOADED.append(make())


def milliseconds(images: Tensor) -> float:
    with torch.no_grad():
        return 1e3 * median_seconds([lambda: LOADED[0](images)], 0.4)[0] / len(images)


def contestants(run: Path, shape: list[int], avx2: bool) -> dict[str, Callable[[], Forward]]:
    is_dinov2 = json.loads((run / "config.json").read_text())["weights"] == "hf-hub:facebook/dinov2-small"
    exported, has_bf16 = scores_alone(run, False), script.HAS_BF16 and not avx2
    found: dict[str, Callable[[], Forward]] = {"flashcaps": partial(ours, run)}
    for precision in ["f32", "bf16"][: 1 + has_bf16]:
        found[f"OpenVINO, {precision}"] = partial(openvino, exported, precision, shape)
        if is_dinov2:
            found[f"eager PyTorch, {precision}"] = partial(eager, precision == "bf16")
    if not avx2:
        found["ONNX Runtime, f32"] = partial(runtime, exported)
    if is_dinov2 and not avx2:
        found["ONNX Runtime, int8"] = partial(runtime, scores_alone(run, True))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--avx2", action="store_true")
    parser.add_argument("--batch", type=int, nargs="+", default=[8])
    arguments = parser.parse_args()
    os.environ |= AVX2 if arguments.avx2 else {}
    spawning = multiprocessing.get_context("spawn")
    for batch in arguments.batch:
        images = torch.rand(batch, *native().Model(arguments.run).input_shape)
        makers = contestants(arguments.run, list(images.shape), arguments.avx2)
        # A process for each, since one's threads and heap slow another by up to a half. They take turns, and each
        # one's best round counts.
        with ExitStack() as stack:
            pools = [stack.enter_context(spawning.Pool(1, start, (make,))) for make in makers.values()]
            rounds = [[pool.apply(milliseconds, (images,)) for pool in pools] for _ in range(ROUNDS)]
        for name, times in zip(makers, zip(*rounds, strict=True), strict=True):
            print(f"| {name} | {batch} | {min(times):.2f} ms |", flush=True)


if __name__ == "__main__":
    main()
