"""Compares an exported model, fed as the example feeds it, with `predict` on the same files."""

import importlib.util
import json
import runpy
from pathlib import Path

import numpy as np

from flashcaps._libraries import native
from flashcaps._model import load

EXAMPLE = Path(__file__).with_name("examples") / "onnx_predict.py"


def check_onnx(path: Path, exported: bytes, data: Path) -> str:
    """Returns JSON. Without a calibration, it compares the scores."""
    if any(importlib.util.find_spec(name) is None for name in ("onnxruntime", "PIL")):
        raise ImportError("--check needs ONNX Runtime and Pillow: pip install onnxruntime pillow")
    example = runpy.run_path(str(EXAMPLE))
    session = example["onnxruntime"].InferenceSession(exported)
    model = load(path, device="cpu")
    predictions = model.predict(data, topk=len(model.classes))
    differing, gaps = [], []
    progress = native().Progress("checking image", len(predictions))
    for done, ours in enumerate(predictions):
        progress.advance(done)
        if not Path(ours["path"]).is_file() or ours["path"].endswith((".npy", ".npz")):
            raise ValueError(f"--check takes an image file or a folder of them, and {data} holds arrays")
        labels, outputs = example["predict"](session, ours["path"])
        own_labels = ours.get("labels", [ours["label"]])
        if set(labels) != set(own_labels):
            differing.append({"path": ours["path"], "predict": own_labels, "exported": labels})
        theirs = dict(zip(model.classes, outputs.get("probabilities", outputs["scores"]).tolist(), strict=True))
        own = ours["probabilities"] or ours["scores"]
        gaps.append(max(abs(theirs[label] - value) for label, value in own.items()))
    return json.dumps(
        {
            "count": len(predictions),
            "same_labels": len(predictions) - len(differing),
            "mean_difference": float(np.mean(gaps)),
            "largest_difference": max(gaps),
            "differing": differing,
        }
    )
