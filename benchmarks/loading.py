"""Times the loading of image folders: photographs against Pillow, a second run, and ten times the images."""

import argparse
import io
import os
import re
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

SIDE = 224
TINY_SETTINGS = [
    "model=capsnet",
    "channels=1",
    "primary_types=1",
    "primary_dims=2",
    "class_dims=2",
    "decoder=off",
    "batch_size=2",
]
TINY_MODEL = ["--model", "capsnet", *(argument for setting in TINY_SETTINGS for argument in ("--set", setting))]


def photograph(size: tuple[int, int], file_format: str) -> bytes:
    """Noise at several scales. At 12 megapixels it makes a JPEG of a camera's size, about 5 MB."""
    random = np.random.default_rng(0)
    layers = [Image.fromarray(random.integers(256, size=(n, n, 3), dtype=np.uint8)).resize(size) for n in (8, 64, 512)]
    grain = random.normal(0, 5, (size[1], size[0], 1))
    image = Image.fromarray((np.array(layers).mean(0) + grain).clip(0, 255).astype(np.uint8))
    file = io.BytesIO()
    image.filter(ImageFilter.DETAIL).save(file, file_format, quality=88)
    return file.getvalue()


def fill(folder: Path, content: bytes, count: int) -> Path:
    for index in range(count):
        (folder / str(index % 10)).mkdir(parents=True, exist_ok=True)
        (folder / f"{index % 10}/{index}.jpg").write_bytes(content)
    return folder


def one_step(data: Path, side: int) -> tuple[float, float]:
    """Seconds and peak private MiB of a whole command that loads the data and takes one step of a tiny model."""
    with tempfile.TemporaryDirectory() as out:
        arguments = ["--data", str(data), "--out", out, "--image-size", str(side), "--steps", "1", "--limit", "20"]
        start, peak = time.perf_counter(), 0
        with subprocess.Popen(
            ["flashcaps", "train", *arguments, *TINY_MODEL], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as process:
            while process.poll() is None:
                with suppress(IndexError):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peak = max(peak, int(re.findall(r"RssAnon:\s*(\d+)", status)[0]))
                time.sleep(0.01)
        if process.returncode != 0:
            raise SystemExit(f"training on {data} failed")
        return time.perf_counter() - start, peak / 1024


def pillow_seconds(data: Path, draft: bool) -> float:
    """On all cores; Pillow releases Python's lock."""

    def load(path: Path) -> None:
        image = Image.open(path)
        if draft:
            image.draft("RGB", (SIDE, SIDE))
        image.convert("RGB").resize((SIDE, SIDE), Image.Resampling.BILINEAR)

    start = time.perf_counter()
    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        list(pool.map(load, data.glob("*/*")))
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=200)
    parser.add_argument("--images", type=int, default=5000, help="the smaller of the two large folders")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        os.environ["FLASHCAPS_DATA"] = str(root / "cache")
        content = photograph((4000, 3000), "JPEG")
        photos = fill(root / "photos", content, args.photos)
        os.sync()
        ours = one_step(photos, SIDE)[0]
        print(f"{args.photos} JPEGs of 12 megapixels and {len(content) / 1e6:.1f} MB to {SIDE}: {ours:.2f} s")
        for draft in (False, True):
            theirs = pillow_seconds(photos, draft)
            print(f"Pillow{' with draft' * draft}: {theirs:.2f} s; ours is {theirs / ours:.2f}× as fast")
        print("\n| Images | First run | Private memory | Second run |\n" + "| --- " * 4 + "|")
        content = photograph((160, 120), "JPEG")
        for count in (args.images, 10 * args.images):
            folder = fill(root / str(count), content, count)
            os.sync()
            (first, memory), (second, _) = one_step(folder, 64), one_step(folder, 64)
            print(f"| {count:,} | {first:.1f} s | {memory:.0f} MiB | {second:.2f} s |", flush=True)


if __name__ == "__main__":
    main()
