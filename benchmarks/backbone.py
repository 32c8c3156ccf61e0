"""Times a model's forward pass in flashcaps and in ONNX Runtime, and its backbone alone in eager PyTorch.

    python benchmarks/backbone.py RUN

RUN must have started from `hf-hub:OWNER/NAME`. This needs timm or transformers, whichever that model is of.
"""

import importlib
import json
import sys
from pathlib import Path
from typing import Any

import onnxruntime
import torch

from baseline import keep_freed_pages
from flashcaps._libraries import native
from flashcaps._onnx import export_onnx
from timing import median_seconds


def main(run: Path) -> None:
    name = json.loads((run / "config.json").read_text())["weights"].removeprefix("hf-hub:")
    if name.startswith("timm/"):
        network = importlib.import_module("timm").create_model(f"hf-hub:{name}", pretrained=True)
        eager = network.eval().to(memory_format=torch.channels_last).forward_features
    else:
        eager = importlib.import_module("transformers").AutoModel.from_pretrained(name, use_kernels=False).eval()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its threads would otherwise spin through the others' turns.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(export_onnx(run), options)
    ours = native().Classifier(run)
    images = torch.rand(8, *session.get_inputs()[0].shape[1:])
    calls: list[Any] = [
        lambda: ours.judge(images),
        lambda: eager(images),
        lambda: session.run(None, {"images": images.numpy()}),
    ]
    with torch.no_grad():
        error = abs(ours.judge(images)[0].numpy() - calls[2]()[0]).max()
        # As the command does. ONNX Runtime has its arena by now, and is slower in one that is allocated afterwards.
        calls[2]()
        keep_freed_pages()
        own, torchs, runtimes = (1e3 * seconds / len(images) for seconds in median_seconds(calls, 5))
    print(f"| `{name}` | {own:.1f} ms | {torchs:.1f} ms | {runtimes:.1f} ms | {error:.0e} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
