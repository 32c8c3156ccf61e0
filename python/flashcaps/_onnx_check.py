"""Compares an exported model, fed as the example feeds it, with `predict` on the same files."""

import importlib.util
import json
import runpy
from pathlib import Path
from typing import Any

import numpy as np

from flashcaps._libraries import native
from flashcaps._model import Model, load
from flashcaps._results import Prediction

EXAMPLES = Path(__file__).with_name("examples")
COMPARED = {"numbers": "values", "masks": "shares", "anomalies": "anomaly scores"}


def _compare(
    model: Model, ours: Prediction, labels: list[str], outputs: dict[str, Any]
) -> tuple[list[str], list[str], float]:
    """The labels from `predict` and from the export, and the largest difference between their numbers."""
    if model.task == "anomalies":
        names = ["good", "anomalous"]
        gap = abs(ours["anomaly_score"] - outputs["anomaly_score"])
        return [names[ours["anomalous"]]], [names[int(outputs["anomalous"])]], float(gap)
    if model.task == "numbers":
        return [], [], float(np.abs(outputs["values"] - list(ours["values"].values())).max())
    if model.task == "masks":
        shares = np.bincount(outputs["mask"].ravel(), minlength=len(model.classes)) / outputs["mask"].size
        return [], [], float(np.abs(shares - list(ours["shares"].values())).max())
    theirs = dict(zip(model.classes, outputs.get("probabilities", outputs["scores"]).tolist(), strict=True))
    own = ours["probabilities"] or ours["scores"]
    return ours.get("labels", [ours["label"]]), labels, max(abs(theirs[label] - own[label]) for label in own)


def check_onnx(path: Path, exported: bytes, data: Path) -> str:
    """Returns JSON. Without a calibration, it compares the scores."""
    if any(importlib.util.find_spec(name) is None for name in ("onnxruntime", "PIL")):
        raise ImportError("--check needs ONNX Runtime and Pillow: pip install onnxruntime pillow")
    model = load(path, device="cpu")
    takes_signals = model._loaded.input_shape[1] == 1
    example = runpy.run_path(str(EXAMPLES / ("onnx_signal.py" if takes_signals else "onnx_predict.py")))
    session = example["onnxruntime"].InferenceSession(exported)
    if model._loaded.tile > 0:
        raise ValueError("--check feeds whole images, and this model takes tiles")
    predictions = model.predict(data, topk=len(model.classes))
    differing, gaps = [], []
    progress = native().Progress("checking image", len(predictions))
    for done, ours in enumerate(predictions):
        progress.advance(done)
        if not Path(ours["path"]).is_file() or ours["path"].endswith((".npy", ".npz")):
            raise ValueError(f"--check takes an image or WAV file, or a folder of them, and {data} holds arrays")
        labels, outputs = example["predict"](session, ours["path"])
        own_labels, labels, gap = _compare(model, ours, labels, outputs)
        if set(labels) != set(own_labels):
            differing.append({"path": ours["path"], "predict": own_labels, "exported": labels})
        gaps.append(gap)
    return json.dumps(
        {
            "count": len(predictions),
            "same_labels": len(predictions) - len(differing),
            "compared": COMPARED.get(model.task, "probabilities"),
            "mean_difference": float(np.mean(gaps)),
            "largest_difference": max(gaps),
            "differing": differing,
        }
    )
