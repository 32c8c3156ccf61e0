"""flashcaps.load"""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

import flashcaps
from helpers import sample_images, score_table, succeed, write_folders

IMAGES = sample_images("t10k")[0][:6]


@pytest.fixture(scope="module")
def model(fashion_run):
    return flashcaps.load(fashion_run, batch_size=4)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("images")
    write_folders(root, IMAGES, range(6), "{index}.png")
    return root


def encoded(image, kind):
    file = io.BytesIO()
    Image.fromarray(image).save(file, kind)
    return file.getvalue()


def test_gives_what_the_command_gives(model, fashion_run, folder, tmp_path):
    assert model.predict(folder) == succeed("predict", fashion_run, folder, "--batch-size", 4)
    succeed("embed", fashion_run, "--data", folder, "--out", tmp_path / "out.npy", "--batch-size", 4)
    np.testing.assert_array_equal(model.embed(folder), np.load(tmp_path / "out.npy"))
    assert model.classes[7] == "Sneaker"


FORMS = {
    "array": lambda x: x,
    "list": list,
    "channels-last": lambda x: x[..., None],
    "colour": lambda x: np.stack([x] * 3, -1),
    "big-endian": lambda x: x.astype(">i4"),
    "strided": lambda x: np.asfortranarray(x[:, ::-1])[:, ::-1],
    "flattened": lambda x: x.reshape(6, -1),
    "floats": lambda x: x / 255,
    "tensor": lambda x: (torch.tensor(x)[:, None] / 255).requires_grad_(),
    "tensors": lambda x: tuple(torch.tensor(x)[:, None]),
    "bfloat16": lambda x: torch.tensor(x).bfloat16(),
    "files": lambda x: [encoded(image, kind) for image, kind in zip(x, ["png", "tiff", "bmp"] * 2, strict=True)],
}


@pytest.mark.parametrize("form", FORMS)
def test_takes_images_in_any_form(model, folder, form):
    expected = score_table(model.predict(folder, topk=10))
    np.testing.assert_allclose(score_table(model.predict(FORMS[form](IMAGES), topk=10)), expected, atol=1e-5)


def test_takes_one_image_a_mixed_list_and_named_axes(model, folder):
    expected = model.embed(IMAGES)
    np.testing.assert_allclose(model.embed(IMAGES[0]), expected[:1], atol=1e-5)
    np.testing.assert_allclose(model.embed([str(folder / "0.png"), IMAGES[1:]]), expected, atol=1e-5)
    np.testing.assert_allclose(model.embed(IMAGES.transpose(1, 2, 0), axes="hwn"), expected, atol=1e-5)


def test_computes_in_fp32_on_any_thread(model):
    expected = model.embed(IMAGES)
    with torch.autocast("cpu", torch.bfloat16):
        np.testing.assert_array_equal(model.embed(IMAGES), expected)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_allclose(list(pool.map(model.embed, [IMAGES] * 16)), [expected] * 16, atol=1e-6)


@pytest.mark.parametrize(
    ("mode", "name"),
    [("L", "a.jpg"), ("RGBA", "a.png"), ("P", "a.png"), ("I;16", "a.png"), ("F", "a.tif"), ("CMYK", "a.jpg")],
)
def test_a_pillow_image_is_taken_as_its_file_is(model, tmp_path, mode, name):
    pixels = {"I;16": IMAGES[0] * np.uint16(257), "F": IMAGES[0] / np.float32(255)}.get(mode, IMAGES[0])
    image = Image.fromarray(pixels).convert(mode)
    if mode == "RGBA":
        image.putalpha(Image.fromarray(IMAGES[1]))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.save(tmp_path / name, exif=exif)
    of_image, of_file = score_table(model.predict([Image.open(tmp_path / name), tmp_path / name], topk=10))
    np.testing.assert_allclose(of_image, of_file, atol=1e-3)


def test_errors_are_pythons(model, folder, tmp_path):
    with pytest.raises(FileNotFoundError, match="nothing"):
        flashcaps.load(tmp_path / "nothing")
    with pytest.raises(FileNotFoundError, match=r"caf.\.png"):
        model.predict(tmp_path / "caf\udce9.png")
    with pytest.raises(ValueError, match="safetensors"):
        flashcaps.load(folder / "0.png")
    with pytest.raises(TypeError, match="got int"):
        model.predict(7)
    wrong = {
        r"input\[1\] is not a PNG": [IMAGES[0], b"text"],
        "NaN": np.full((28, 28), np.nan),
        "5 channels": np.zeros((2, 28, 28, 5)),
        "real numbers": np.array([["a"]], object),
        "no images": [],
    }
    for cause, images in wrong.items():
        with pytest.raises(ValueError, match=cause):
            model.predict(images)
