"""Times a model's forward pass in flashcaps and in ONNX Runtime, and its backbone alone in eager PyTorch.

    python benchmarks/backbone.py RUN

RUN must have started from `hf-hub:OWNER/NAME`. This needs timm or transformers, whichever that model is of.
"""

import importlib
import json
import multiprocessing
import sys
from collections.abc import Callable
from pathlib import Path

import onnxruntime
import torch
from torch import Tensor

import flashcaps
from baseline import keep_freed_pages
from flashcaps._libraries import native
from flashcaps._onnx import export_onnx
from timing import median_seconds

BATCH = 8
Forward = Callable[[Tensor], object]


def source_of(run: Path) -> str:
    return str(json.loads((run / "config.json").read_text())["weights"]).removeprefix("hf-hub:")


def ours(run: Path, _exported: bytes) -> Forward:
    keep_freed_pages()  # As the command does.
    judge: Forward = native().Model(run).judge
    return judge


def eager(run: Path, _exported: bytes) -> Forward:
    keep_freed_pages()
    name = source_of(run)
    forward: Forward
    if name.startswith("timm/"):
        network = importlib.import_module("timm").create_model(f"hf-hub:{name}", pretrained=True)
        forward = network.eval().to(memory_format=torch.channels_last).forward_features
    else:
        forward = importlib.import_module("transformers").AutoModel.from_pretrained(name, use_kernels=False).eval()
    return forward


def runtime(_run: Path, exported: bytes) -> Forward:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(exported, options)
    return lambda images: session.run(None, {"images": images.numpy()})


def milliseconds(make: Callable[[Path, bytes], Forward], run: Path, exported: bytes, images: Tensor) -> float:
    forward = make(run, exported)
    with torch.no_grad():
        return 1e3 * median_seconds([lambda: forward(images)], 4)[0] / len(images)


def main(run: Path) -> None:
    images = torch.rand(BATCH, *flashcaps.load(run).module().input_shape)
    exported = export_onnx(run)
    # A process for each, since one's threads and heap slow another by up to a half.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        times = [pool.apply(milliseconds, (make, run, exported, images)) for make in (ours, eager, runtime)]
    print(f"| `{source_of(run)}` |", *(f"{time:.1f} ms |" for time in times))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
