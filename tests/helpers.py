"""Runs the command, and makes inputs for it."""

import csv
import json
import struct
import subprocess
import threading
import zlib
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import command_server
import fashion
from flashcaps import _native

EXAMPLES = Path(__file__).parent.parent / "examples"
SAMPLE = EXAMPLES / "fashion-sample"
# The model for signals has tests of its own.
IMAGE_MODELS = [name for name in _native.model_names() if name != "signal-capsnet"]

# A capsnet that takes a step in a few milliseconds.
NARROW = [
    "--model",
    "capsnet",
    "--set",
    "channels=16",
    "--set",
    "primary_types=4",
    "--set",
    "decoder=off",
    "--batch-size",
    "32",
]
TINY = ["--model", "cnn", "--set", "width=8", "--batch-size", "32"]
# The default model, narrowed.
SMALL_DEFAULT = ["--set", "width=4", "--set", "primary_types=4", "--batch-size", "32"]
SMALL_INFOMAX = ["--model", "infomax-capsnet", "--set", "width=8", "--set", "code_dims=32", "--batch-size", "32"]
# Of the fixture `shirts`. A spreadsheet or a page must keep them as text.
SHIRT_NAMES = np.array(["=1+1", "<b>shirt</b>"])


def command(*arguments):
    return ["flashcaps", *map(str, arguments)]


def run(*arguments, **options):
    """Any option but `cwd` gets the real executable, as does `export`, which that hands to Python."""
    is_plain = options.keys() <= {"cwd"} and "export" not in arguments[:1]
    if is_plain and threading.current_thread() is threading.main_thread() and command_server.can_run():
        return command_server.run(command(*arguments), **options)
    return subprocess.run(command(*arguments), capture_output=True, text=True, timeout=600, **options)


def succeed(*arguments, **options):
    """The command's result as JSON."""
    result = run(*arguments, "--json", **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def fail(*arguments, code=1, **options):
    """The command's error message, which must be one line, and the last."""
    result = run(*arguments, **options)
    assert (result.returncode, result.stdout) == (code, ""), result.stderr
    lines = result.stderr.splitlines()
    assert [line for line in lines if line.startswith("error: ")] == lines[-1:]
    return lines[-1]


def parameters_of(model):
    """The live tensors of a `_native.Model`, by name."""
    return {name: values for name, values, *_ in model.parameters}


def idx_bytes(array):
    code = {"uint8": 0x08, "int32": 0x0C, "float32": 0x0D}[array.dtype.name]
    header = struct.pack(f">4B{array.ndim}I", 0, 0, code, array.ndim, *array.shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def write_idx(folder, images, labels, split="train"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{split}-images-idx3-ubyte").write_bytes(idx_bytes(images))
    (folder / f"{split}-labels-idx1-ubyte").write_bytes(idx_bytes(labels))
    return folder


def write_folders(root, images, labels, name="{label}/{index:04}.png"):
    """Returns the files' paths, relative to the root."""
    paths = [name.format(label=label, index=index) for index, label in enumerate(labels)]
    for path, image in zip(paths, images, strict=True):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.squeeze()).save(root / path)
    return paths


def png_bytes(width, height, bits, colour_type, lines):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = struct.pack(">2I5B", width, height, bits, colour_type, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(lines)) + chunk(b"IEND", b"")


def deep_png(pixels):
    """Of 16 bits and two to four bands, which Pillow cannot write."""
    lines = b"".join(b"\0" + line.astype(">u2").tobytes() for line in pixels)
    return png_bytes(pixels.shape[1], pixels.shape[0], 16, {2: 4, 3: 2, 4: 6}[pixels.shape[2]], lines)


def write_npz(path, **arrays):
    np.savez(path, **arrays)
    return path


def resave(run, path, tensors=None, **metadata):
    """A run's best model, with some tensors or metadata replaced."""
    with safe_open(run / "best.safetensors", "pt") as model:
        save_file(load_file(run / "best.safetensors") | (tensors or {}), path, model.metadata() | metadata)
    return path


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def score_table(predictions, field="scores"):
    """[images, classes], the classes in sorted order."""
    return np.array([[score for _, score in sorted(row[field].items())] for row in predictions])


sample_images = fashion.read


def patterns(count, classes=4, side=16, channels=1):
    """Images [count, side, side, channels] and labels. A class is a coarse random pattern, under heavy noise."""
    random = np.random.default_rng(0)
    cells = np.arange(side) * 4 // side
    templates = random.uniform(40, 215, (classes, 4, 4, channels))[:, cells][:, :, cells]
    labels = np.arange(count) % classes
    images = templates[labels] + random.normal(0, 30, (count, side, side, channels))
    return images.clip(0, 255).astype(np.uint8), labels.astype(np.int32)


def relative_error(actual, exact):
    """The largest error, as a share of the largest exact magnitude."""
    assert actual.shape == exact.shape
    return ((actual.double() - exact).abs().max() / exact.abs().max().clamp_min(1e-300)).item()


def settings(**values):
    """As arguments of the command."""
    return [word for name, value in values.items() for word in ("--set", f"{name}={value}")]


def scenes(count, side=16):
    """Images [count, side, side, 1] and zeros and ones [count, 4]. Each label is a texture in its own quarter."""
    random = np.random.default_rng(0)
    present = random.random((count, 4)) < [0.5, 0.4, 0.3, 0.2]
    y, x = np.mgrid[:side, :side]
    textures = np.stack([y % 2, x % 2, (x + y) % 2, np.ones_like(x)])
    textures = textures * (2 * (2 * y // side) + 2 * x // side == np.arange(4)[:, None, None])
    images = 40 + 150 * np.tensordot(present, textures, 1) + random.normal(0, 15, (count, side, side))
    return images.clip(0, 255).astype(np.uint8)[..., None], present.astype(np.uint8)
