"""From a photograph to its label, with ONNX Runtime and Pillow alone: onnx_predict.py MODEL.onnx IMAGE"""

import json
import sys
from typing import Any

import numpy as np
import numpy.typing as npt
import onnxruntime
from PIL import Image, ImageOps

Pixels = npt.NDArray[Any]  # [height, width, bands]


def bytes_of(path: str, layout: str) -> Pixels:
    """Pillow keeps one byte of a 16-bit colour value. The layout that it is told decides which."""
    image = Image.open(path)
    image.tile = [tile._replace(args=layout) for tile in image.tile]
    return np.asarray(ImageOps.exif_transpose(image), np.float32)


def shrunk(image: Image.Image, wanted_side: int) -> Image.Image:
    """As flashcaps reads a large photograph: by a whole factor first, and as far as it can within the JPEG decoder."""

    def spare_factor() -> int:
        return max(1, min(image.size) // max(3 * wanted_side // 2, 256))

    def in_whole_blocks(size: tuple[int, int]) -> Image.Image:
        return image if size == image.size else image.crop((0, 0, *size))

    if image.format in ("JPEG", "MPO") and spare_factor() > 1:
        factor = min(8, 2 ** (spare_factor().bit_length() - 1))
        size = image.width // factor, image.height // factor
        image.draft(None, size)
        image = in_whole_blocks(size)
    if (factor := spare_factor()) == 1 or image.mode not in ("L", "RGB"):
        return image
    width, height = (min(side, (side + factor // 2) // factor * factor) for side in image.size)
    return in_whole_blocks((width, height)).reduce((1, factor)).reduce((factor, 1))


def read(path: str, wanted_side: int) -> tuple[Pixels, float]:
    """The image upright and on white, and the value of white by convention."""
    image = Image.open(path)
    layout = image.tile[0].args if image.format == "PNG" else None
    if layout in ("RGB;16B", "RGBA;16B"):
        pixels, white = 256 * bytes_of(path, f"{image.mode};16B") + bytes_of(path, f"{image.mode};16L"), 65535
    elif layout == "LA;16B":
        both = bytes_of(path, "RGBA")
        pixels, white = 256 * both[..., ::2] + both[..., 1::2], 65535
    elif image.mode.startswith(("I", "F")):
        pixels = np.atleast_3d(np.asarray(ImageOps.exif_transpose(image), np.float32))
        wide = image.mode.startswith("I;16") or pixels.max() > 511
        white = 65535 if wide else 1 if image.mode == "F" and pixels.max() <= 2 else 255
    else:
        pixels, white = np.asarray(ImageOps.exif_transpose(shrunk(image, wanted_side)).convert("RGBA"), np.float32), 255
    if pixels.shape[2] in (2, 4):
        opacity = pixels[..., -1:] / white
        pixels = np.round(pixels[..., :-1] * opacity + white * (1 - opacity))
    is_deep = white != 255 or image.mode in ("I", "F")
    return pixels if is_deep else pixels.astype(np.uint8), white


def fitted(band: Pixels, size: tuple[int, int], how: str) -> Pixels:
    """In floats, since Pillow would round bytes after each axis."""
    image = Image.fromarray(band.astype(np.float32))
    resize = {"crop": ImageOps.fit, "pad": ImageOps.contain, "stretch": Image.Image.resize}[how]
    resized = np.asarray(resize(image, size, Image.Resampling.BILINEAR), np.float32)  # type: ignore[operator]
    return resized.round() if band.dtype == np.uint8 else resized


def prepare(path: str, shape: list[int], metadata: dict[str, str]) -> Pixels:
    """[channels, height, width], as the model takes it."""
    channels, height, width = shape
    pixels, white = read(path, max(height, width))
    stored_range = json.loads(metadata["preprocessing"])["range"]
    low, high = stored_range if stored_range and pixels.dtype != np.uint8 else (0, white)
    planes = np.stack([fitted(band, (width, height), metadata["resize"]) for band in pixels.transpose(2, 0, 1)])
    planes = ((planes - low) / (high - low)).clip(-1, 2)
    if len(planes) != channels:
        planes = planes.repeat(3, 0) if channels == 3 else np.tensordot([[0.299, 0.587, 0.114]], planes, 1)
    rows, columns = height - planes.shape[1], width - planes.shape[2]
    padding = [(0, 0), (rows // 2, rows - rows // 2), (columns // 2, columns - columns // 2)]
    return np.pad(planes, padding).astype(np.float32)


def predict(session: onnxruntime.InferenceSession, path: str) -> tuple[list[str], dict[str, Pixels]]:
    """The image's labels, and all the model's outputs by name."""
    metadata = session.get_modelmeta().custom_metadata_map
    outputs = session.run(None, {"images": prepare(path, session.get_inputs()[0].shape[1:], metadata)[None]})
    found = {output.name: values[0] for output, values in zip(session.get_outputs(), outputs, strict=True)}
    if "task" in metadata:  # Numbers, masks and anomalies have no labels.
        return [], found
    # A model with thresholds gives its own decision, which need not be the best score.
    chosen = np.flatnonzero(found["labels"]) if "labels" in found else [found["scores"].argmax()]
    return [json.loads(metadata["classes"])[label] for label in chosen], found


if __name__ == "__main__":
    model = onnxruntime.InferenceSession(sys.argv[1])
    labels, answers = predict(model, sys.argv[2])
    if "scores" not in answers:
        print({name: values.tolist() if values.size < 100 else values.shape for name, values in answers.items()})
        sys.exit()
    scores = dict(zip(json.loads(model.get_modelmeta().custom_metadata_map["classes"]), answers["scores"], strict=True))
    print("|".join(labels), *(f"{scores[label]:.4f}" for label in labels), sep="\t")
