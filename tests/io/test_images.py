"""The same picture, however it is saved, gets the same scores."""

import numpy as np
import pytest
from PIL import Image

from helpers import SAMPLE, fail, succeed

PIXELS = np.array(Image.open(SAMPLE.parent / "sneaker.png"))
GREY = Image.fromarray(PIXELS)


def rotated(path):
    exif = Image.Exif()
    exif[0x0112] = 6  # Viewers turn it a quarter clockwise.
    GREY.rotate(90).save(path, exif=exif)


def translucent(path):
    """Black ink whose opacity draws the picture on white."""
    Image.fromarray(np.stack([0 * PIXELS, 255 - PIXELS], -1)).save(path)


def ten_bit_pgm(path):
    path.write_bytes(b"P5 28 28 1020\n" + (4 * PIXELS.astype(int)).astype(">u2").tobytes())


LOSSLESS = {
    "colour.png": GREY.convert("RGB").save,
    "palette.png": GREY.convert("P").save,
    "alpha.png": translucent,
    "deep.png": Image.fromarray(PIXELS.astype(np.uint16) * 257).save,
    "float.tiff": Image.fromarray(PIXELS.astype(np.float32) / 255).save,
    "rotated.png": rotated,
    "plain.pgm": GREY.save,
    "deep.pgm": ten_bit_pgm,
    "plain.bmp": GREY.convert("RGB").save,
    "plain.gif": GREY.save,
    "plain.webp": lambda path: GREY.save(path, lossless=True),
    "名前 with[1]": lambda path: GREY.save(path, "PNG"),
}


def scores(model, path):
    return succeed("predict", model, path, "--topk", 10)[0]["scores"]


@pytest.mark.parametrize("name", LOSSLESS)
def test_same_scores(fashion_run, tmp_path, name):
    LOSSLESS[name](tmp_path / name)
    expected = scores(fashion_run, SAMPLE.parent / "sneaker.png")
    assert scores(fashion_run, tmp_path / name) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("size", [(14, 20), (100, 70), (1400, 1120)])
def test_resizes_as_pillow_does(fashion_run, tmp_path, size):
    GREY.resize(size).save(tmp_path / "photo.jpg", progressive=True)
    Image.open(tmp_path / "photo.jpg").resize((28, 28), Image.Resampling.BILINEAR).save(tmp_path / "small.png")
    expected = scores(fashion_run, tmp_path / "small.png")
    assert scores(fashion_run, tmp_path / "photo.jpg") == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("name", ["cut.png", "cut.jpg"])
def test_refuses_a_truncated_image(fashion_run, tmp_path, name):
    path = tmp_path / name
    GREY.resize((300, 300)).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert f"{name} is truncated" in fail("predict", fashion_run, path)


def test_does_not_render_an_svg(fashion_run, tmp_path):
    (tmp_path / "drawing.jpg").write_text('<svg xmlns="http://www.w3.org/2000/svg" width="28" height="28"/>')
    assert "is not a PNG" in fail("predict", fashion_run, tmp_path / "drawing.jpg")
