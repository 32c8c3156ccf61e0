"""From a WAV file of whole numbers to its label, with ONNX Runtime alone: onnx_signal.py MODEL.onnx SOUND.wav"""

import json
import sys
import wave
from typing import Any

import numpy as np
import numpy.typing as npt
import onnxruntime

Values = npt.NDArray[Any]


def read(path: str, rate: int) -> Values:
    """[channels, length], from -1 to 1. `rate` is the model's, or 0 if it has none."""
    try:
        with wave.open(path) as sound:
            channels, width, own_rate, count, *_ = sound.getparams()
            frames = np.frombuffer(sound.readframes(count), np.uint8).reshape(-1, width)
    except wave.Error as error:
        raise ValueError(f"{path} is not a WAV file of whole numbers: {error}") from error
    if rate not in (0, own_rate):
        raise ValueError(f"{path} has {own_rate} values a second, and the model takes {rate}")
    # Only values of one byte have no sign.
    whole = np.pad(frames ^ 128 if width == 1 else frames, [(0, 0), (4 - width, 0)]).view("<i4")
    return (whole.reshape(-1, channels).T / 2**31).astype(np.float32)


def windows_of(signal: Values, window: int) -> Values:
    """[windows, channels, 1, window]. A short signal is filled out with zeros, and a long one cut."""
    length = signal.shape[1]
    count, spare = max(1, (length + window // 2) // window), max(0, length - window)
    starts = [spare // 2] if count == 1 else [spare * at // (count - 1) for at in range(count)]
    filled = np.pad(signal, [(0, 0), (0, max(0, window - length))])
    return np.stack([filled[:, None, start : start + window] for start in starts])


def predict(session: onnxruntime.InferenceSession, path: str) -> tuple[list[str], dict[str, Values]]:
    """The recording's labels, and the means of the model's outputs over its windows."""
    metadata = session.get_modelmeta().custom_metadata_map
    windows = windows_of(read(path, int(metadata.get("rate", 0))), session.get_inputs()[0].shape[3])
    each = zip(*(session.run(None, {"images": window[None]}) for window in windows), strict=True)
    found = {
        port.name: np.concatenate(values).mean(0) for port, values in zip(session.get_outputs(), each, strict=True)
    }
    chosen = np.flatnonzero(found["labels"] > 0.5) if "labels" in found else [found["scores"].argmax()]
    return [json.loads(metadata["classes"])[label] for label in chosen], found


if __name__ == "__main__":
    print("|".join(predict(onnxruntime.InferenceSession(sys.argv[1]), sys.argv[2])[0]))
