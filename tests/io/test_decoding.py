"""Pixels as the decoder gives them, against Pillow's and against what was saved."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from flashcaps import _native
from helpers import patterns

RGBA = patterns(1, side=40, channels=4)[0][0, :30]
PHOTO = Image.fromarray(RGBA[..., :3])


def decoded(path):
    return _native.read_image(str(path)).numpy()


def assert_as_pillow_shows_it(path):
    image = ImageOps.exif_transpose(Image.open(path)).convert("RGBA")
    shown = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    assert np.abs(decoded(path).astype(int) - np.array(shown)).max() <= 1, path


def with_orientation(number):
    exif = Image.Exif()
    exif[0x0112] = number
    return lambda path: PHOTO.save(path, exif=exif)


SAVERS = {
    **{f"{mode}.png": Image.fromarray(RGBA).convert(mode).save for mode in ("1", "L", "LA", "P", "RGB", "RGBA")},
    **{f"{mode}.tif": Image.fromarray(RGBA).convert(mode).save for mode in ("1", "LA", "P", "RGBA", "CMYK")},
    **{f"{mode}.bmp": PHOTO.convert(mode).save for mode in ("1", "L", "P", "RGB")},
    **{f"{number}.jpg": with_orientation(number) for number in range(1, 9)},
    "progressive.jpg": lambda path: PHOTO.save(path, progressive=True),
    "CMYK.jpg": PHOTO.convert("CMYK").save,
    "clear.gif": lambda path: PHOTO.quantize(16).save(path, transparency=3),
    "clear.webp": Image.fromarray(RGBA).save,
    "turned.webp": with_orientation(6),
    "colour.ppm": PHOTO.save,
    "bits.pbm": PHOTO.convert("1").save,
}


@pytest.mark.parametrize("name", SAVERS)
def test_eight_bits_are_within_a_level_of_pillow(tmp_path, name):
    SAVERS[name](tmp_path / name)
    assert_as_pillow_shows_it(tmp_path / name)


def test_heic(tmp_path):
    smooth = PHOTO.resize((4, 3)).resize((128, 96), Image.Resampling.BICUBIC)
    smooth.save(tmp_path / "photo.png")
    subprocess.run(
        ["vips", "heifsave", tmp_path / "photo.png", tmp_path / "photo.heic", "--Q=95", "--bitdepth=8"], check=True
    )
    assert np.abs(decoded(tmp_path / "photo.heic").astype(int) - np.array(smooth)).mean() < 2


@pytest.mark.parametrize("dtype", ["u2", "i2", "i4", "f4"])
@pytest.mark.parametrize("bands", [1, 2, 4, 7])
def test_a_deep_tiff_keeps_its_values(tmp_path, dtype, bands):
    values = np.random.default_rng(0).uniform(0 if dtype == "u2" else -1000, 4095, (9, 11, bands)).astype(dtype)
    tifffile.imwrite(
        tmp_path / "deep.tif", values.squeeze(), photometric=1, planarconfig="contig" if bands > 1 else None
    )
    np.testing.assert_array_equal(decoded(tmp_path / "deep.tif"), values)


@pytest.mark.parametrize("name", ["deep.png", "deep.pgm"])
def test_sixteen_bits_keep_their_values(tmp_path, name):
    values = np.arange(4096, dtype=np.uint16).reshape(64, 64)
    Image.fromarray(values).save(tmp_path / name)
    np.testing.assert_array_equal(decoded(tmp_path / name)[..., 0], values)


@pytest.mark.skipif("FLASHCAPS_TEST_IMAGES" not in os.environ, reason="FLASHCAPS_TEST_IMAGES names no folder of images")
def test_a_folder_of_real_files():
    paths = [path for path in Path(os.environ["FLASHCAPS_TEST_IMAGES"]).rglob("*") if path.suffix in (".png", ".jpg")]
    shallow = [path for path in paths if decoded(path).dtype == np.uint8]
    assert shallow
    for path in shallow:
        assert_as_pillow_shows_it(path)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_a_fourth_band_is_opacity_only_if_the_tiff_says_so(tmp_path, dtype):
    tifffile.imwrite(tmp_path / "infrared.tif", RGBA.astype(dtype), photometric="rgb", extrasamples=["unspecified"])
    np.testing.assert_array_equal(decoded(tmp_path / "infrared.tif"), RGBA)


@pytest.mark.parametrize(
    ("values", "cause"), [(np.ones((9, 11)), "over 32 bits"), (np.ones((6, 9, 11), "u2"), "stack")]
)
def test_says_why_a_tiff_is_refused(tmp_path, values, cause):
    tifffile.imwrite(tmp_path / "refused.tif", values)
    with pytest.raises(ValueError, match=cause):
        decoded(tmp_path / "refused.tif")
