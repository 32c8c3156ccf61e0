"""`export`, against ONNX Runtime."""

import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import flashcaps
from flashcaps._onnx import export_onnx
from helpers import (
    EXAMPLES,
    IMAGE_MODELS,
    NARROW,
    SMALL_INFOMAX,
    deep_png,
    fail,
    patterns,
    score_table,
    succeed,
    write_idx,
    write_npz,
)

pytestmark = pytest.mark.slow

MATRICES = {"channels": 8, "primary_types": 4, "hidden_types": 4}
VARIANTS = [
    {"model": "deep-capsnet", "width": 8, "mirror": True},
    {"model": "deep-capsnet", "width": 8, "head": "positions", "routing": "variational", "primary_dims": 16},
    {"model": "deep-capsnet", "width": 8, "head": "capsules"},
    {"model": "capsnet", "channels": 16, "primary_types": 4, "attention": "bam"},
    {"model": "attention-capsnet", "width": 8, "primary_types": 4, "grid": 3},
    {"model": "attention-capsnet", "backbone": "resnet18", "pyramid": True, "grid": 1, "pooling": "rms"},
    {"model": "attention-capsnet", "backbone": "dinov2", "blocks": 1, "head": "tokens"},
    {"model": "vb-capsnet", "hidden": "routed", "coordinates": True, "iterations": 3, **MATRICES},
    {"model": "em-capsnet", **MATRICES},
    {"model": "infomax-capsnet", "width": 8},
    {"model": "infomax-capsnet", "width": 8, "form": "paper"},
    {"model": "extractor", "width": 8},
    {"model": "cnn"},
    {"model": "resnet18"},
    # So deep a network gives every image the same scores until batch norm's statistics have settled.
    {"model": "inception-v3", "steps": 45, "batch_size": 18},
]


def test_every_model_has_a_variant():
    assert {variant["model"] for variant in VARIANTS} == set(IMAGE_MODELS)


@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: variant["model"])
def test_scores_match_for_any_batch(variant, tmp_path):
    images, labels = patterns(60, side=20, channels=3)
    flashcaps.train((images, labels), out=tmp_path, **{"steps": 12, "batch_size": 8} | variant)
    (tmp_path / "model.onnx").write_bytes(export_onnx(tmp_path))
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    images[1] = 0
    predictions = flashcaps.load(tmp_path).predict(images)
    ours = score_table(predictions)
    assert ours.std(0).min() > 1e-3
    for count in (1, 37):
        scores, probabilities, unknown = session.run(
            None, {"images": images[:count].transpose(0, 3, 1, 2) / np.float32(255)}
        )
        np.testing.assert_allclose(scores, ours[:count], rtol=0, atol=1e-4)
        np.testing.assert_allclose(probabilities, score_table(predictions[:count], "probabilities"), rtol=0, atol=1e-3)
        assert list(unknown) == [row["unknown"] for row in predictions[:count]]


@pytest.mark.parametrize("resize", ["stretch", "crop", "pad"])
def test_the_example_goes_from_a_jpeg_to_our_label(tmp_path, resize):
    images, labels = patterns(100, channels=3)
    data = write_idx(tmp_path / "data", images, labels)
    succeed("train", "--data", data, "--out", tmp_path / "run", "--steps", 40, "--set", f"resize={resize}", *NARROW)
    model = tmp_path / "new/model.onnx"
    assert succeed("export", tmp_path / "run", "--format", "onnx", "--out", model)["out"] == str(model)
    session = onnxruntime.InferenceSession(model)
    assert [(x.name, x.shape) for x in session.get_inputs()] == [("images", ["batch", 3, 16, 16])]
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["0", "1", "2", "3"]
    assert sys.prefix.encode() not in model.read_bytes()

    Image.fromarray(images[2]).resize((128, 96)).save(tmp_path / "photo.jpg", quality=95)
    example = [sys.executable, EXAMPLES / "onnx_predict.py", model, tmp_path / "photo.jpg"]
    label, score = subprocess.check_output(example, text=True).split()
    (ours,) = succeed("predict", tmp_path / "run", tmp_path / "photo.jpg")
    assert (label, float(score)) == (ours["label"], pytest.approx(ours["scores"][label], abs=0.01))


def test_a_model_too_large_for_one_file_is_refused(fashion_run, monkeypatch):
    monkeypatch.setattr(flashcaps._onnx, "MOST_BYTES", 1000)
    with pytest.raises(ValueError, match="an ONNX file holds 2"):
        flashcaps._onnx.export_onnx(fashion_run)


def test_the_example_agrees_on_deep_and_transparent_images(tmp_path):
    images, labels = patterns(100, channels=3)
    data = write_npz(tmp_path / "data.npz", x=images * np.uint16(16), y=labels)
    succeed("train", "--data", data, "--out", tmp_path / "run", "--steps", 40, *NARROW)
    succeed("export", tmp_path / "run", "--out", tmp_path / "model.onnx")
    deep, opacity = images[1] * np.uint16(16), np.full((16, 16, 1), 65535, np.uint16)
    opacity[:2] = 64000
    Image.fromarray(deep[..., 0]).resize((40, 30)).save(tmp_path / "grey.png")
    Image.fromarray(np.float32(deep[..., 1])).save(tmp_path / "float.tif")
    Image.fromarray(np.dstack([images[2], images[3, ..., 0]])).save(tmp_path / "transparent.png")
    for name, pixels in {
        "rgb": deep,
        "rgba": np.dstack([deep, opacity]),
        "la": np.dstack([deep[..., 0], opacity]),
    }.items():
        (tmp_path / f"{name}.png").write_bytes(deep_png(pixels))
    for path in [*tmp_path.glob("*.png"), tmp_path / "float.tif"]:
        example = [sys.executable, EXAMPLES / "onnx_predict.py", tmp_path / "model.onnx", path]
        label, score = subprocess.check_output(example, text=True).split()
        (ours,) = succeed("predict", tmp_path / "run", path)
        assert (label, float(score)) == (ours["label"], pytest.approx(ours["scores"][label], abs=0.002)), path


def test_wrong_calls(fashion_run, data, tmp_path):
    assert "must end in .onnx" in fail("export", fashion_run, "--out", fashion_run / "best.safetensors", code=2)
    assert "onnx" in fail("export", fashion_run, "--format", "tflite", "--out", tmp_path / "a.onnx", code=2)
    assert "No such file" in fail("export", tmp_path / "nothing", "--out", tmp_path / "a.onnx")
    succeed("train", "--data", data, "--out", tmp_path, *SMALL_INFOMAX, "--steps", 1, "--set", "label_fraction=0")
    assert "without labels" in fail("export", tmp_path, "--out", tmp_path / "a.onnx")


def test_check_compares_large_photographs(photos, backbone, tmp_path):
    """Fine noise makes any other way of shrinking them show."""
    succeed("train", "--data", photos, "--out", tmp_path / "run", "--precision", "fp32")
    random = np.random.default_rng(0)
    (tmp_path / "large").mkdir()
    for at, (size, kind) in enumerate([((2100, 2500), "jpg"), ((1031, 777), "jpg"), ((803, 1000), "png")]):
        pixels = np.asarray(Image.open(next(photos.glob(f"{at}/*"))).resize(size)) // 2
        Image.fromarray(pixels + random.integers(128, size=pixels.shape, dtype=np.uint8)).save(
            tmp_path / f"large/{at}.{kind}"
        )
    exact = succeed("export", tmp_path / "run", "--check", tmp_path / "large", "--out", tmp_path / "fp32.onnx")["check"]
    assert (exact["count"], exact["same_labels"], exact["differing"]) == (3, 3, [])
    assert exact["largest_difference"] < 0.005
    narrow = succeed("export", tmp_path / "run", "--check", photos, "--precision", "int8", "--out", tmp_path / "8.onnx")
    assert narrow["check"]["same_labels"] == 60
    assert 1e-5 < narrow["check"]["largest_difference"] < 0.1
    assert (tmp_path / "8.onnx").stat().st_size < 0.6 * (tmp_path / "fp32.onnx").stat().st_size
