"""Pixels as the decoder gives them, against Pillow's and against what was saved."""

import os
import struct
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
    **{f"{mode}.tif": Image.fromarray(RGBA).convert(mode).save for mode in ("1", "LA", "RGBA", "CMYK")},
    "P.tif": PHOTO.convert("P").save,  # A TIFF's palette has no opacity.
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


def bmp(bits, compression, table, rows, width=4, height=2):
    header = struct.pack("<I2i2H6I", 40, width, height, 1, bits, compression, 0, 0, 0, len(table) // 4 * (bits < 9), 0)
    return b"BM" + struct.pack("<3I", 0, 0, 54 + len(table)) + header + table + rows


PALETTE = bytes([0, 0, 0, 0, 10, 20, 30, 0, 255, 0, 99, 0])
WRITTEN_OUT = {
    "runs8.bmp": bmp(8, 1, PALETTE, bytes([4, 1, 0, 0, 0, 3, 2, 1, 2, 0, 1, 1, 0, 1])),
    "runs4.bmp": bmp(4, 2, PALETTE, bytes([4, 0x12, 0, 0, 0, 4, 0x21, 0x02, 0, 1])),
    "top-down.bmp": bmp(4, 0, PALETTE, bytes([0x01, 0x21, 0, 0, 0x22, 0x10, 0, 0]), height=-2),
    "555.bmp": bmp(16, 0, b"", bytes(range(3, 250, 16))),
    "565.bmp": bmp(16, 3, struct.pack("<3I", 0xF800, 0x7E0, 0x1F), bytes(range(3, 250, 16))),
    "unused-opacity.bmp": bmp(32, 0, b"", bytes([9, 99, 199, 0] * 8)),
    "stray-fourth-byte.bmp": bmp(32, 0, b"", bytes([9, 99, 199, 0, 1, 2, 3, 77] * 4)),
    "text.pbm": b"P1\n# a note\n3 2\n101\n0 1 0\n",
    "text.ppm": b"P3 2 1 # a note\n15\n0 5 15\n1 2 3\n",
}


@pytest.mark.parametrize("name", WRITTEN_OUT)
def test_forms_that_pillow_reads_but_does_not_write(tmp_path, name):
    (tmp_path / name).write_bytes(WRITTEN_OUT[name])
    assert_as_pillow_shows_it(tmp_path / name)
    (tmp_path / name).write_bytes(WRITTEN_OUT[name][:-5])
    with pytest.raises(ValueError, match="is truncated"):
        decoded(tmp_path / name)


@pytest.mark.parametrize("name", ["photo.heic", "photo.avif"])
def test_heif(tmp_path, name):
    smooth = PHOTO.resize((4, 3)).resize((128, 96), Image.Resampling.BICUBIC)
    smooth.save(tmp_path / "photo.png")
    subprocess.run(["vips", "heifsave", tmp_path / "photo.png", tmp_path / name, "--Q=95", "--bitdepth=8"], check=True)
    assert np.abs(decoded(tmp_path / name).astype(int) - np.array(smooth)).mean() < 2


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


def test_a_mask_for_missing_data_is_no_page(tmp_path):
    for pages in (1, 2):
        with tifffile.TiffWriter(tmp_path / f"{pages}.tif") as file:
            for _ in range(pages):
                file.write(RGBA[..., :3], photometric="rgb")
                file.write(np.ones(RGBA.shape[:2], bool), photometric="mask", subfiletype=4)
    np.testing.assert_array_equal(decoded(tmp_path / "1.tif"), RGBA[..., :3])
    with pytest.raises(ValueError, match="stack"):
        decoded(tmp_path / "2.tif")


@pytest.mark.parametrize(
    ("values", "cause"), [(np.ones((9, 11)), "over 32 bits"), (np.ones((6, 9, 11), "u2"), "stack")]
)
def test_says_why_a_tiff_is_refused(tmp_path, values, cause):
    tifffile.imwrite(tmp_path / "refused.tif", values)
    with pytest.raises(ValueError, match=cause):
        decoded(tmp_path / "refused.tif")
