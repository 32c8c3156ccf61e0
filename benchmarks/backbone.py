"""Times a model's forward pass in flashcaps and in ONNX Runtime, and its backbone alone in eager PyTorch.

    python benchmarks/backbone.py RUN

RUN must have started from `hf-hub:OWNER/NAME`. This needs timm or transformers, whichever that model is of.
"""

import importlib
import json
import sys
from pathlib import Path

import onnxruntime
import torch

from baseline import keep_freed_pages
from flashcaps._libraries import native
from flashcaps._onnx import export_onnx
from timing import Step, median_seconds


def main(run: Path) -> None:
    name = json.loads((run / "config.json").read_text())["weights"].removeprefix("hf-hub:")
    if name.startswith("timm/"):
        network = importlib.import_module("timm").create_model(f"hf-hub:{name}", pretrained=True)
        eager = network.eval().to(memory_format=torch.channels_last).forward_features
    else:
        eager = importlib.import_module("transformers").AutoModel.from_pretrained(name, use_kernels=False).eval()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(export_onnx(run), options)
    ours = native().Classifier(run)
    images = torch.rand(8, *session.get_inputs()[0].shape[1:])

    def milliseconds(call: Step) -> float:
        return 1e3 * median_seconds([call], 3)[0] / len(images)

    # One after the other: in turns, PyTorch's waiting threads take ONNX Runtime's cores.
    runtimes = milliseconds(lambda: session.run(None, {"images": images.numpy()}))
    keep_freed_pages()  # As the command does.
    with torch.no_grad():
        own, torchs = milliseconds(lambda: ours.judge(images)), milliseconds(lambda: eager(images))
        error = abs(ours.judge(images)[0].numpy() - session.run(None, {"images": images.numpy()})[0]).max()
    print(f"| `{name}` | {own:.1f} ms | {torchs:.1f} ms | {runtimes:.1f} ms | {error:.0e} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
